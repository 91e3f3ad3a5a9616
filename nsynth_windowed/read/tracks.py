"""A track of some examples, made ready for the kernel, so that serving any of them is one call."""

import functools
import importlib
import math
from typing import Any

import numpy as np

from nsynth_windowed.read.augment import Changes
from nsynth_windowed.read.memory import Allocate, aligned_bytes
from nsynth_windowed.schema import Array, Track
from nsynth_windowed.store.samples import Located

# The kernel is compiled for a tuple of this many, which is filled up if there are fewer.
MOST_BUFFERS = 16
_NO_CHANGES = Changes()


class TrackReader:
    """Serves `items` of a track for each of the located examples, with zeros past its end.

    Args:
        unpadded: For audio that is to become float32, how many samples of each example are no
            padding. With None, the values are served as they are stored.
    """

    def __init__(
        self,
        located: Located,
        track: Track,
        items: int,
        unpadded: Any = None,
        changes: Changes | None = None,
    ) -> None:
        self._file_map, self._stored_bytes = located.file_map, items * track.item_bytes
        self._shape, self._changes = track.example_shape(items), changes
        position, left = located.extent(track)
        self._position = np.array(position, np.int64, ndmin=1)
        self._is_converted = unpadded is not None
        if self._is_converted:
            self._stored, self._dtype = located.data.view(track.dtype), np.dtype(np.float32)
            self._begin = self._position // self._stored.itemsize
            inside = unpadded * math.prod(track.shape)
        else:
            self._stored, self._dtype = located.data, np.dtype(track.dtype)
            self._begin, inside = self._position, np.minimum(left, self._stored_bytes)
        self._inside = np.array(inside, np.int64, ndmin=1)
        self._served_bytes = math.prod(self._shape) * self._dtype.itemsize

    def all(self) -> Array:
        """A new array of all the examples."""
        return self.in_buffers(slice(None), max(1, len(self._begin)), aligned_bytes)[0]

    def in_buffers(self, rows: slice, buffer_rows: int, allocate: Allocate) -> list[Array]:
        """Some of the examples, in up to `MOST_BUFFERS` new arrays of `buffer_rows` each.

        One call of the kernel fills them all, yet whoever keeps one array keeps no other.
        """
        if self._file_map:
            self._file_map.require_uncut()
            self._file_map.prefetch(self._position[rows], self._stored_bytes)
        begin, inside = self._begin[rows], self._inside[rows]
        buffers = []
        for first in range(0, len(begin), buffer_rows) or [0]:
            size = min(buffer_rows, len(begin) - first)
            buffers.append(allocate(size * self._served_bytes).reshape(size, self._served_bytes))
        served = (*buffers, *buffers[:1] * (MOST_BUFFERS - len(buffers)))
        if self._is_converted:
            changes = self._changes.take(rows) if self._changes else _NO_CHANGES
            load_kernel().convert(self._stored, begin, inside, served, *changes)
        else:
            load_kernel().copy(self._stored, begin, inside, served)
        return [np.ndarray((len(buffer), *self._shape), self._dtype, buffer) for buffer in buffers]


@functools.cache
def load_kernel() -> Any:
    """The module `kernel`, whose import only those who read samples wait for."""
    return importlib.import_module("nsynth_windowed.read.kernel")


@functools.cache
def compile_kernel(stored_dtype: str) -> None:
    """Do now what serving the first example of such audio would wait for."""
    stored, no_rows = np.frombuffer(b"", stored_dtype), np.empty(0, np.int64)
    served = (np.empty((0, 1), np.uint8),) * MOST_BUFFERS
    load_kernel().convert(stored, no_rows, no_rows, served, *_NO_CHANGES)
    load_kernel().copy(stored.view(np.uint8), no_rows, no_rows, served)
