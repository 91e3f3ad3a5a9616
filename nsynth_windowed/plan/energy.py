"""Energy: the sum of squared int16 samples. Integers are exact, so every machine decides alike."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nsynth_windowed.schema import FULL_SCALE, Array, to_int16

# Values handled at a time, so that a recording of hours needs no more memory than a note.
_BLOCK = 1 << 18
# Values converted at a time, to stay in the cache; and the longest sum that BLAS does on one core.
_DOT_BLOCK = 1 << 18
_DOT_WIDTH = 8000


def row_energy(rows: Array) -> Array:
    """The energy of each row of a matrix of stored samples."""
    rows = to_int16(rows)
    energy = np.zeros(len(rows), np.int64)
    at_once = max(1, _DOT_BLOCK // min(rows.shape[1], _DOT_WIDTH))
    for first in range(0, len(rows), at_once):
        for column in range(0, rows.shape[1], _DOT_WIDTH):
            # These sums stay below 2**53, where floats are exact, and far quicker than integers.
            block = rows[first : first + at_once, column : column + _DOT_WIDTH].astype(np.float64)
            energy[first : first + at_once] += np.vecdot(block, block).astype(np.int64)
    return energy


def total_energy(samples: Array) -> int:
    """The energy of a flat array of stored samples."""
    whole = len(samples) // _DOT_WIDTH * _DOT_WIDTH
    rest = to_int16(samples[whole:]).astype(np.float64)
    return int(row_energy(samples[:whole].reshape(-1, _DOT_WIDTH)).sum()) + int(rest @ rest)


def rms_of(energy: Array, values: Array | int) -> Array:
    """The RMS, with full scale at 1, of `values` samples (over all channels) with this energy."""
    return (np.sqrt(energy / values) / FULL_SCALE).astype(np.float32)


class Energy:
    """Answers "how much energy lies in this stretch?" for some recordings, from one pass over them.

    It keeps a running sum at every `spacing` samples. Stretches that begin and end on those marks
    cost two look-ups; others also read the samples since the last mark.

    Args:
        samples: A flat array in which the recordings lie, channels interleaved.
        origin: Where each recording begins in `samples`.
        length: Each recording's length, in samples per channel.
    """

    def __init__(
        self, samples: Array, origin: Array, length: Array, channels: int, spacing: int
    ) -> None:
        self._samples, self._origin, self._length = samples, origin, length
        self._channels, self._spacing = channels, spacing
        self._first_mark = np.concatenate([[0], np.cumsum(-(-length // spacing))])
        self._running = np.zeros(self._first_mark[-1] + 1, np.int64)
        for begin, size, mark in zip(
            origin.tolist(), length.tolist(), self._first_mark.tolist(), strict=False
        ):
            self._sum_between_marks(
                samples[begin : begin + size * channels], self._running[mark + 1 :]
            )
        np.cumsum(self._running, out=self._running)

    def _sum_between_marks(self, recording: Array, sums: Array) -> None:
        width = self._spacing * self._channels
        whole, rest = divmod(len(recording), width)
        stretches = recording[: whole * width].reshape(whole, width)
        at_once = max(1, _BLOCK // width)
        for first in range(0, whole, at_once):
            block = stretches[first : first + at_once]
            sums[first : first + len(block)] = row_energy(block)
        if rest:
            sums[whole] = row_energy(recording[None, -rest:])[0]

    def of(self, recording: Array, start: Array, size: int) -> Array:
        """The energy of `size` samples from each start. Beyond a recording's ends lie zeros."""
        energy = np.empty(len(start), np.int64)
        for first in range(0, len(start), _BLOCK):
            part = slice(first, first + _BLOCK)
            owner, begin = recording[part], start[part]
            energy[part] = self._before(owner, begin + size) - self._before(owner, begin)
        return energy

    def _before(self, recording: Array, position: Array) -> Array:
        length = self._length[recording]
        marks, rest = np.divmod(position.clip(0, length), self._spacing)
        # The last stretch is summed even if it is short, so the end is always a mark.
        ends = (position >= length) & (rest > 0)
        marks[ends] += 1
        rest[ends] = 0
        energy = self._running[self._first_mark[recording] + marks]
        between = np.flatnonzero(rest)
        width = self._spacing * self._channels
        at_once = max(1, _BLOCK // width)
        for first in range(0, len(between), at_once):
            some = between[first : first + at_once]
            begin = self._origin[recording[some]] + marks[some] * width
            energy[some] += self._short_stretches(begin, rest[some] * self._channels)
        return energy

    def _short_stretches(self, begin: Array, size: Array) -> Array:
        width = int(size.max())
        # Rows are read whole, so one at the array's very end begins early and is masked there too.
        early = np.maximum(begin + width - len(self._samples), 0)
        rows = sliding_window_view(self._samples, width)[begin - early]
        column = np.arange(width)
        rows *= column < (early + size)[:, None]
        if early.any():
            rows *= column >= early[:, None]
        return row_energy(rows)
