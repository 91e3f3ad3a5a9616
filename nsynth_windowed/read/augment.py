"""Random changes to windows, each decided by a seed and the window's position in the run."""

import functools
import math
import numbers
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nsynth_windowed.errors import UsageError, choices, whole_number
from nsynth_windowed.plan.order import combine, hash_texts, unit_interval
from nsynth_windowed.schema import FLOAT_STEP, Array

NORMALIZATIONS = ("peak", "rms")
NORMAL_RMS = 0.1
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

    def moved(self, start: Array, room: Array, position: Array, attempt: int) -> Array:
        """New starts, uniform over what `jitter` allows. `room` is the last start that fits."""
        first = np.maximum(start - self.jitter, 0)
        last = np.minimum(start + self.jitter, np.maximum(room, start))
        draw = _draw(f"jitter {attempt}" if attempt else "jitter", position, self.seed)
        return first + (draw * (last - first + 1)).astype(np.int64)


class Changes:
    """What is to happen to the samples of some windows, which is then done a few at a time."""

    def __init__(
        self, augment: Augment, normalize: str | None, position: Array, values: int
    ) -> None:
        self._normalize, seed = normalize, augment.seed
        lowest, highest = augment.gain_range
        gain = 10 ** ((lowest + _draw("gain", position, seed) * (highest - lowest)) / 20)
        if augment.polarity:
            gain[_draw("polarity", position, seed) < 0.5] *= -1
        self._gain = gain.astype(np.float32)
        self._needs_peak = highest > 0 or augment.noise_db is not None or normalize
        self._noise: Array | None = None
        if augment.noise_db is not None:
            self._noise, self._noise_peak = _noise(seed, values, augment.noise_db)
            self._offsets = (_draw("noise", position, seed) * _NOISE_OFFSETS).astype(np.intp)

    def apply(self, stored: Array, audio: Array, rows: slice) -> None:
        """Fill `audio` with some of the windows, changed. `stored` holds their samples."""
        step = FLOAT_STEP if stored.dtype == np.int16 else np.float32(1)
        audio[:], gain = stored, self._gain[rows]
        if self._needs_peak:
            peak = np.maximum(stored.max(axis=1), -stored.min(axis=1).astype(np.float32)) * step
        if self._normalize:
            level = peak
            if self._normalize == "rms":
                rms = np.sqrt(np.einsum("ij,ij->i", audio, audio) / np.float32(audio.shape[1]))
                level = np.maximum(peak, rms * step / np.float32(NORMAL_RMS))
            level = np.where(level > 0, level, np.float32(1))
            audio /= (level / step)[:, None]
            peak, step = peak / level, np.float32(1)
        if self._needs_peak:
            most = np.float32(1) / np.maximum(peak, FLOAT_STEP**4)
            gain = np.clip(gain, -most, most)
        audio *= (gain * step)[:, None]
        if self._noise is not None:
            audio += self._noise[self._offsets[rows]]
            near_full_scale = np.flatnonzero(peak * np.abs(gain) + self._noise_peak > 1)
            if len(near_full_scale):
                audio[near_full_scale] = audio[near_full_scale].clip(-1, 1)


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
def _noise(seed: int | None, values: int, level_db: float) -> tuple[Array, float]:
    """Every stretch of one long noise, and its peak. Fresh noise would cost ten times the rest."""
    count = np.arange(_NOISE_OFFSETS + values)
    radius = np.sqrt(-2 * np.log1p(-_draw("noise radius", count, seed)))
    noise = radius * np.cos(2 * math.pi * _draw("noise angle", count, seed)) * 10 ** (level_db / 20)
    return sliding_window_view(noise.astype(np.float32), values), 1.001 * float(np.abs(noise).max())
