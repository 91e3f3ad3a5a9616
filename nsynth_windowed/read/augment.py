"""Random changes to windows, each decided by a seed and the window's position in the run."""

import functools
import math
import numbers
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nsynth_windowed.errors import UsageError, choices, whole_number
from nsynth_windowed.plan.order import combine, hash_texts, unit_interval
from nsynth_windowed.schema import Array

NORMALIZATIONS = ("peak", "rms")
_JITTER_DRAWS = 12
_NOISE_OFFSETS = 1 << 20


@dataclass(frozen=True, kw_only=True)
class Augment:
    """Random changes to each window of `Windows.batches`, applied in this order.

    Attributes:
        jitter: Move it by up to this many samples either way, to a place inside its recording
            that meets the config's thresholds and the selection's bounds on the level.
        gain_db: 6 draws each gain from -6 to 6 dB. A pair gives the lowest and the highest. A
            gain stops where the window's peak reaches full scale.
        polarity: Flip the sign of half of the windows.
        noise_db: -60 adds white Gaussian noise with an RMS of -60 dBFS, and clips to [-1, 1].
        seed: By default that of the batches. Two runs that differ only in this one give two views
            of the same windows.
    """

    jitter: int = 0
    gain_db: float | tuple[float, float] = 0
    polarity: bool = False
    noise_db: float | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "jitter", whole_number("jitter", self.jitter, 0, 2**31))
        if self.seed is not None:
            object.__setattr__(self, "seed", whole_number("seed", self.seed, 0))
        gains = self.gain_range
        if len(gains) != 2 or not all(map(_is_level, gains)) or gains[0] > gains[1]:
            raise UsageError(
                f"gain_db must be from 0 to 200, or (lowest, highest), not {self.gain_db!r}."
            )
        if self.noise_db is not None and not (_is_level(self.noise_db) and self.noise_db < 0):
            raise UsageError(
                f"noise_db is a level below full scale, such as -60, not {self.noise_db!r}."
            )
        if self.polarity not in (False, True):
            raise UsageError(f"polarity must be True or False, not {self.polarity!r}.")

    @property
    def gain_range(self) -> tuple[float, ...]:
        gain = self.gain_db
        if isinstance(gain, tuple | list):
            return tuple(gain)
        return (-gain, gain) if _is_level(gain) else ()

    @property
    def changes_samples(self) -> bool:
        return any(self.gain_range) or self.polarity or self.noise_db is not None

    def offers(self, start: Array, room: Array, position: Array, grid: int) -> Array:
        """For each window, a row of starts to try: some that `jitter` draws, and last its own.

        Args:
            room: The last start that fits in each window's recording.
            grid: Starts are rounded down to multiples of this.
        """
        first = np.maximum(start - self.jitter, 0)
        last = np.minimum(start + self.jitter, np.maximum(room, start))
        purposes = ["jitter", *(f"jitter {attempt}" for attempt in range(1, _JITTER_DRAWS))]
        places = (last - first + 1).astype(np.float64)
        shifts = (_draw(purpose, position, self.seed) * places for purpose in purposes)
        drawn = [(first + shift.astype(np.int64)) // grid * grid for shift in shifts]
        return np.stack([*drawn, start], axis=1)

    def changes(self, normalize: str | None, position: Array, values: int) -> Changes:
        """What is to happen to the windows at these positions, which have `values` samples each."""
        lowest, highest = self.gain_range
        gain = 10 ** ((lowest + _draw("gain", position, self.seed) * (highest - lowest)) / 20)
        if self.polarity:
            gain[_draw("polarity", position, self.seed) < 0.5] *= -1
        changes = Changes(normalize == "peak", normalize == "rms", gain.astype(np.float32))
        if self.noise_db is None:
            return changes
        noise_begin = (_draw("noise", position, self.seed) * _NOISE_OFFSETS).astype(np.int64)
        noise = _noise(self.seed, values, self.noise_db)
        return changes._replace(noise=noise, noise_begin=noise_begin)


class Changes(NamedTuple):
    """What happens to the samples of some windows: the last arguments of `kernel.convert`."""

    by_peak: bool = False
    by_rms: bool = False
    gain: Array = np.empty(0, np.float32)
    noise: Array = np.empty(0, np.float32)
    noise_begin: Array = np.empty(0, np.int64)

    def take(self, some: slice) -> Changes:
        return self._replace(gain=self.gain[some], noise_begin=self.noise_begin[some])


def check_normalize(normalize: str | None) -> None:
    if normalize not in (None, *NORMALIZATIONS):
        raise UsageError(f"normalize cannot be {normalize!r}. {choices(normalize, NORMALIZATIONS)}")


def _is_level(value: object) -> bool:
    return isinstance(value, numbers.Real) and abs(float(value)) <= 200


@functools.lru_cache(256)
def _key(purpose: str, seed: int | None) -> Array:
    return hash_texts(purpose, [seed])


def _draw(purpose: str, position: Array, seed: int | None) -> Array:
    return unit_interval(combine(_key(purpose, seed), position))


@functools.lru_cache(maxsize=4)
def _noise(seed: int | None, values: int, level_db: float) -> Array:
    """A long noise that each window gets a part of. Fresh noise would cost ten times the rest."""
    count = np.arange(_NOISE_OFFSETS + values)
    radius = np.sqrt(-2 * np.log1p(-_draw("noise radius", count, seed)))
    noise = radius * np.cos(2 * math.pi * _draw("noise angle", count, seed)) * 10 ** (level_db / 20)
    return noise.astype(np.float32)
