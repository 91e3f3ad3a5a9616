"""The one way from stored samples to served ones: loops that Numba compiles, free of the GIL.

A row is the `inside[row]` values from `stored[begin[row]]` on, with its channels interleaved, and
is padded with zeros. It stays in the processor's cache from its first step to its last, and comes
out the same on any thread and beside any other rows.

Importing Numba takes half a second, so this module is imported only when samples are read.
"""

import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np

from nsynth_windowed.schema import FULL_SCALE, Array

# Matrices of bytes that hold the served rows in turn. Only the last one in use may be shorter.
Buffers = tuple[Array, ...]

_NORMAL_RMS = np.float32(0.1)
_ONE = np.float32(1)


class _Compiled:
    """A function that is compiled at its first call, and kept on the disk where that works."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = self._uncached = numba.njit(function, nogil=True, error_model="numpy")
        with suppress(RuntimeError):  # Numba finds no folder that it may write to.
            self._function = numba.njit(function, nogil=True, error_model="numpy", cache=True)

    def __call__(self, *arguments: Any) -> Any:
        try:
            return self._function(*arguments)
        except OSError, EOFError, pickle.UnpicklingError:  # The cache is full or damaged.
            with suppress(OSError):
                self._function.recompile()  # This empties it, for the next process.
            self._function = self._uncached
            return self._function(*arguments)


@_Compiled
def copy(stored: Array, begin: Array, inside: Array, served: Buffers) -> None:
    """Fill the rows of `served` with values as they are stored."""
    for row in range(len(begin)):
        source, target = stored[begin[row] : begin[row] + inside[row]], _row_of(served, row)
        for i in range(len(source)):
            target[i] = source[i]
        target[len(source) :] = 0


@_Compiled
def convert(
    stored: Array,
    begin: Array,
    inside: Array,
    served: Buffers,
    by_peak: bool,
    by_rms: bool,
    gain: Array,
    noise: Array,
    noise_begin: Array,
) -> None:
    """Fill the rows of `served` with float32 samples: normalized, then scaled, then with noise.

    Args:
        by_peak, by_rms: How to normalize, if at all. Padding does not count.
        gain: A factor for each row, or empty. It stops where the row's peak reaches full scale.
        noise: Each row gets the part that starts at its `noise_begin`, and is clipped. Or empty.
    """
    step = np.float32(1 / FULL_SCALE if stored.itemsize == 2 else 1)
    is_normalized = by_peak or by_rms
    for row in range(len(begin)):
        source = stored[begin[row] : begin[row] + inside[row]]
        target = _row_of(served, row).view(np.float32)
        factor, level = gain[row] if len(gain) else _ONE, _ONE
        if is_normalized or abs(factor) > 1:
            peak = _peak(source) * step
            if is_normalized and peak:
                level = max(peak, _rms(source) * step / _NORMAL_RMS) if by_rms else peak
            most = _ONE / (peak / level)
            factor = min(max(factor, -most), most)
        if is_normalized:
            for i in range(len(source)):
                # Only a division makes the peak exactly 1.
                target[i] = np.float32(source[i]) / (level / step) * factor
        else:
            for i in range(len(source)):
                target[i] = np.float32(source[i]) * (factor * step)
        if len(noise):
            added = noise[noise_begin[row] :]
            for i in range(len(source)):
                target[i] = min(max(target[i] + added[i], -_ONE), _ONE)
        target[len(source) :] = 0


@_Compiled
def first_fitting(
    stored: Array,
    begin: Array,
    inside: Array,
    offers: Array,
    channels: int,
    window: int,
    threshold: Array,
    least_rms: float,
    most_rms: float,
) -> tuple[Array, Array]:
    """For each recording, the first start whose window has a fitting level, and that window's RMS.

    Here a row is a whole recording. If none of the starts that it `offers` fits, it gets the last.
    A window's energy must exceed the row's `threshold`, and is that of `plan/energy.py`.
    """
    start, rms = np.empty(len(offers), np.int64), np.empty(len(offers), np.float32)
    for row in range(len(offers)):
        recording = stored[begin[row] : begin[row] + inside[row]]
        for offer in offers[row]:
            energy = _energy(recording[offer * channels : (offer + window) * channels])
            start[row], rms[row] = offer, np.sqrt(energy / (window * channels)) / FULL_SCALE
            if energy > threshold[row] and least_rms <= rms[row] <= most_rms:
                break
    return start, rms


@numba.njit()
def _row_of(buffers: Buffers, row: int) -> Array:
    return buffers[row // len(buffers[0])][row % len(buffers[0])]


@numba.njit(fastmath=True)
def _peak(samples: Array) -> np.float32:
    lowest = highest = samples.dtype.type(0)
    for i in range(len(samples)):
        # Unlike `min` and `max`, these become vector instructions for floats too.
        lowest = samples[i] if samples[i] < lowest else lowest
        highest = samples[i] if samples[i] > highest else highest
    return max(np.float32(highest), -np.float32(lowest))


@numba.njit(fastmath={"reassoc"})
def _rms(samples: Array) -> np.float32:
    """The RMS in the samples' own unit. Rounding to float32 hides the order of the float64 sum."""
    total = 0.0
    for i in range(len(samples)):
        total += np.float64(samples[i]) * np.float64(samples[i])
    return np.float32(np.sqrt(total / len(samples)))


@numba.njit()
def _energy(samples: Array) -> int:
    """The exact sum of the squares of the samples, as int16."""
    total = 0
    for i in range(len(samples)):
        if samples.itemsize == 2:
            value = np.int32(samples[i])
        else:
            scaled = np.rint(samples[i] * np.float32(FULL_SCALE))
            value = np.int32(min(max(scaled, np.float32(-FULL_SCALE)), np.float32(FULL_SCALE - 1)))
        total += int(np.uint32(value * value))
    return total
