"""Many files as one array of bytes, so that a batch from a hundred shards is one gather."""

import ctypes
import functools
import mmap
import os
import resource
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from nsynth_windowed.schema import Array
from nsynth_windowed.store.directory import changed_file_error

_MAP_FIXED = 0x10  # On Linux and macOS alike. Python's own mmap cannot place a map.
_MOST_ADVICE_BYTES = 1 << 17  # Linux ignores advice beyond the disk's read-ahead size.
_LONG_READ_BYTES = 1 << 20
_CALLS_UNTIL_WARM = 4
_LEAST_SIZE_CHECK_PAUSE_SECONDS = 0.1
_MOST_SIZE_CHECK_SHARE = 0.05
# `struct rusage`, and two of its fields.
_Usage, _MAJOR_FAULTS, _BLOCKS_READ = ctypes.c_long * 18, 9, 11

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class FileMap:
    """Files mapped side by side into one reserved range of addresses. None of them is kept open.

    Args:
        scattered_bytes: The size of the scattered reads to come, or 0 to read files through.
            That much past the last file is readable too.

    Attributes:
        data: The whole range, read-only.
        file_start: Where each file begins in it.
    """

    def __init__(self, paths: Sequence[Path], scattered_bytes: int = 0) -> None:
        keep_freed_memory()
        self._mapped = [(os.fspath(path), path.stat()) for path in paths]
        sizes = np.array([status.st_size for _, status in self._mapped])
        rooms = (sizes // mmap.PAGESIZE + 1) * mmap.PAGESIZE
        self.file_start: Array = np.cumsum(rooms) - rooms
        total = int(rooms.sum()) + -(-scattered_bytes // mmap.PAGESIZE) * mmap.PAGESIZE
        # Unmapping this reservation, once nothing refers to it, unmaps the files laid over it.
        reservation = mmap.mmap(-1, total, flags=mmap.MAP_PRIVATE, prot=mmap.PROT_READ)
        self.data: Array = np.frombuffer(reservation, np.uint8)
        self._address = self.data.ctypes.data
        for path, start, size in zip(paths, self.file_start.tolist(), sizes.tolist(), strict=True):
            _map_at(self._address + start, size, path)

        self._scattered = 0 < scattered_bytes < _LONG_READ_BYTES
        if self._scattered:
            reservation.madvise(mmap.MADV_RANDOM)
        self._disk_reads = self._cold_calls = 0
        self._next_size_check = 0.0

    def require_uncut(self) -> None:
        """Refuse to read on if a file has shrunk, since touching its lost part kills the process.

        A call is skipped if looking so often would take a noticeable share of the time.
        """
        began = time.monotonic()
        if began < self._next_size_check:
            return
        for path, mapped in self._mapped:
            # A file that was removed or replaced stays whole for as long as it is mapped.
            with suppress(OSError):
                now = os.stat(path)
                if os.path.samestat(now, mapped) and now.st_size < mapped.st_size:
                    raise changed_file_error(path)
        pause = (time.monotonic() - began) / _MOST_SIZE_CHECK_SHARE
        self._next_size_check = began + max(pause, _LEAST_SIZE_CHECK_PAUSE_SECONDS)

    def prefetch(self, position: Any, size: Any) -> None:
        """Ask for `size` bytes at all of these positions at once, if reads have been cold.

        A page fault waits for one page at a time, which is far below what a disk gives with a
        full queue. Asking costs more than a cached read, though, so it is done only while this
        process has lately read from the disk.
        """
        if not self._scattered:
            return
        disk_reads = _disk_reads() + 1
        if disk_reads != self._disk_reads:
            self._disk_reads, self._cold_calls = disk_reads, _CALLS_UNTIL_WARM
        if self._cold_calls <= 0:
            return
        self._cold_calls -= 1
        begins = self._address + np.atleast_1d(position)
        for begin, end in zip(begins.tolist(), (begins + size).tolist(), strict=True):
            for page in range(begin - begin % mmap.PAGESIZE, end, _MOST_ADVICE_BYTES):
                _libc.madvise(page, min(end - page, _MOST_ADVICE_BYTES), mmap.MADV_WILLNEED)


def _disk_reads() -> int:
    """How often this process has read from a disk.

    The system tends to switch threads in this call, and Python's own would hold the GIL meanwhile.
    """
    usage = _Usage()
    _libc.getrusage(resource.RUSAGE_SELF, usage)
    return usage[_MAJOR_FAULTS] + usage[_BLOCKS_READ]


@functools.cache
def keep_freed_memory() -> None:
    """Let the arrays that are read reuse each other's memory.

    glibc hands freed memory back to the system once it exceeds twice the largest block yet freed
    (counting up to 32 MiB). Each batch would then fault in fresh pages, which halves the rate.
    """
    np.empty(31 << 20, np.uint8)


def _map_at(address: int, size: int, path: Path) -> None:
    with path.open("rb", buffering=0) as file:
        flags = mmap.MAP_SHARED | _MAP_FIXED
        if _libc.mmap(address, size, mmap.PROT_READ, flags, file.fileno(), 0) != address:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))
