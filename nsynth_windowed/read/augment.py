"""Random changes to windows, each decided by the seed and the window's position in the run."""

import functools
import math
import numbers
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nsynth_windowed.errors import UsageError, choices, whole_number
from nsynth_windowed.plan.order import combine, hash_texts, unit_interval
from nsynth_windowed.schema import Array

NORMALIZATIONS = ("peak", "rms")
NORMAL_RMS = 0.1
_NOISE_OFFSETS = 1 << 20


@dataclass(frozen=True, kw_only=True)
class Augment:
    """Applied in this order, after which samples are clipped to [-1, 1].

    Attributes:
        jitter: Move each window by up to this many samples either way, inside its recording.
        gain_db: 6 draws each gain from -6 to 6 dB. A pair gives the lowest and the highest.
        polarity: Flip the sign of half of the windows.
        noise_db: -60 adds white Gaussian noise with an RMS of -60 dBFS.
    """

    jitter: int = 0
    gain_db: float | tuple[float, float] = 0
    polarity: bool = False
    noise_db: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "jitter", whole_number("jitter", self.jitter, 0, 2**31))
        gains = self._gain_range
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
    def _gain_range(self) -> tuple[float, ...]:
        gain = self.gain_db
        if isinstance(gain, tuple | list):
            return tuple(gain)
        return (-gain, gain) if _is_level(gain) else ()

    @property
    def changes_samples(self) -> bool:
        return any(self._gain_range) or self.polarity or self.noise_db is not None

    def moved(self, start: Array, room: Array, position: Array, seed: int) -> Array:
        """New starts, uniform over what `jitter` allows. `room` is the last start that fits."""
        start = start.astype(np.int64)
        first = np.maximum(start - self.jitter, 0)
        last = np.minimum(start + self.jitter, np.maximum(room, start))
        return first + (_draw("jitter", position, seed) * (last - first + 1)).astype(np.int64)

    def apply(self, audio: Array, position: Array, seed: int) -> None:
        """Change `audio`, a row of float32 per window, in place."""
        lowest, highest = self._gain_range
        gain = 10 ** ((lowest + _draw("gain", position, seed) * (highest - lowest)) / 20)
        if self.polarity:
            gain[_draw("polarity", position, seed) < 0.5] *= -1
        audio *= gain.astype(np.float32)[:, None]
        if self.noise_db is not None:
            offsets = (_draw("noise", position, seed) * _NOISE_OFFSETS).astype(np.intp)
            noise = _noise(seed, audio.shape[1], self.noise_db)
            for row, offset in zip(audio, offsets.tolist(), strict=True):
                row += noise[offset]
        if highest > 0 or self.noise_db is not None:
            audio.clip(-1, 1, out=audio)


def _is_level(value: object) -> bool:
    return isinstance(value, numbers.Real) and abs(float(value)) <= 200


def _draw(purpose: str, position: Array, seed: int) -> Array:
    return unit_interval(combine(hash_texts(purpose, [seed]), position))


@functools.lru_cache(maxsize=2)
def _noise(seed: int, values: int, level_db: float) -> Array:
    """Every stretch of one long noise. Fresh noise would cost ten times the rest of a batch."""
    count = np.arange(_NOISE_OFFSETS + values)
    radius = np.sqrt(-2 * np.log1p(-_draw("noise radius", count, seed)))
    noise = radius * np.cos(2 * math.pi * _draw("noise angle", count, seed)) * 10 ** (level_db / 20)
    return sliding_window_view(noise.astype(np.float32), values)


def check_normalize(normalize: str | None) -> None:
    if normalize not in (None, *NORMALIZATIONS):
        raise UsageError(f"normalize cannot be {normalize!r}. {choices(normalize, NORMALIZATIONS)}")


def apply_normalize(audio: Array, normalize: str) -> None:
    """Scale each row in place: its peak to 1, or its RMS to NORMAL_RMS if its peak allows."""
    level = np.maximum(audio.max(axis=1), -audio.min(axis=1))
    if normalize == "rms":
        level = np.maximum(level, row_rms(audio) / np.float32(NORMAL_RMS))
    audio /= np.where(level > 0, level, np.float32(1))[:, None]


def row_rms(audio: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->i", audio, audio) / np.float32(audio.shape[1]))
