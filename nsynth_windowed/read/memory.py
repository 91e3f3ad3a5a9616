"""Memory for served samples: aligned for TensorFlow, and used again once nobody refers to it."""

import ctypes
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nsynth_windowed.schema import Array

Allocate = Callable[[int], Array]

_ALIGNMENT = 64
_WORTH_SHARING_BYTES = 1 << 15


def aligned_bytes(size: int) -> Array:
    """A new array of bytes that TensorFlow takes without a copy."""
    room = np.empty(size + _ALIGNMENT, np.uint8)
    skipped = -_address(room) % _ALIGNMENT
    return room[skipped : skipped + size]


def joined(parts: Sequence[Array]) -> Array:
    """Arrays of one shape, end to end. If they are neighbours in one array, nothing is copied."""
    first = parts[0]
    if len(parts) == 1:
        return first
    if first.nbytes < _WORTH_SHARING_BYTES or not all(map(_are_neighbours, parts, parts[1:])):
        return np.concatenate(parts)
    return as_strided(first, (len(parts) * len(first), *first.shape[1:]))


def _are_neighbours(first: Array, second: Array) -> bool:
    is_one_array = first.base is not None and first.base is second.base
    return is_one_array and _address(first) + first.nbytes == _address(second)


def _address(array: Array) -> int:
    """As `array.ctypes.data`, in a third of the time."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array.data))


class Recycler:
    """Gives arrays of up to `size` bytes, in the memory of earlier ones that have been let go.

    The system's allocator gives large buffers back, and fresh pages cost as much as filling them.

    Args:
        buffers: How many of the latest arrays it keeps track of.
    """

    def __init__(self, size: int, buffers: int) -> None:
        self._size, self._lock = size, threading.Lock()
        self._lent: deque[tuple[Array, weakref.ref[Array]]] = deque(maxlen=buffers)

    def __call__(self, size: int) -> Array:
        with self._lock:
            is_free = self._lent and self._lent[0][1]() is None
            buffer = self._lent.popleft()[0] if is_free else aligned_bytes(self._size)
            # Every view of an array that is made from a buffer refers to that very array.
            array = np.frombuffer(buffer.data, np.uint8, size)
            self._lent.append((buffer, weakref.ref(array)))
        return array
