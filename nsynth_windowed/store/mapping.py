"""Many files as one flat array, so that a batch from a hundred shards is a single NumPy gather."""

import ctypes
import functools
import mmap
import os
import resource
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nsynth_windowed.store.files import FileEntry, mismatch, refuse

# A path, and what the manifest says of it if it is a shard.
SampleFile = tuple[Path, FileEntry | None]

_MAP_FIXED = 0x10  # On Linux and macOS alike. Python's own mmap cannot place a map.
_MOST_ADVICE_BYTES = 1 << 17  # Linux ignores advice beyond the disk's read-ahead size.
_LONG_READ_BYTES = 1 << 20
_CALLS_UNTIL_WARM = 4

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class SampleMap:
    """Maps files side by side into one reserved range of addresses, and keeps none of them open.

    Args:
        scattered_bytes: The size of the scattered reads to come, or None to read files through.
            That much past the last file is readable too.

    Attributes:
        samples: The whole range, read-only.
    """

    def __init__(
        self, files: Sequence[SampleFile], dtype: np.dtype[Any], scattered_bytes: int | None
    ) -> None:
        _keep_freed_memory()
        sizes = np.array([entry.size if entry else path.stat().st_size for path, entry in files])
        rooms = (sizes // mmap.PAGESIZE + 1) * mmap.PAGESIZE
        self._file_start = np.cumsum(rooms) - rooms
        total = int(rooms.sum()) + (scattered_bytes or 0)
        # Unmapping this reservation, once nothing refers to it, unmaps the files laid over it.
        reservation = mmap.mmap(-1, total, flags=mmap.MAP_PRIVATE, prot=mmap.PROT_READ)
        self.samples = np.frombuffer(reservation, dtype)
        self._address = self.samples.ctypes.data
        for file, start, size in zip(files, self._file_start.tolist(), sizes.tolist(), strict=True):
            _map_at(self._address + start, size, *file)

        self._scattered = scattered_bytes is not None and scattered_bytes < _LONG_READ_BYTES
        if self._scattered:
            reservation.madvise(mmap.MADV_RANDOM)
        self._disk_reads = self._cold_calls = 0

    def position(self, file: Any, offset: Any) -> Any:
        """The index into `samples` of a byte offset in a file."""
        return (self._file_start[file] + offset) // self.samples.itemsize

    def prefetch(self, position: Any, size: Any) -> None:
        """Ask for `size` bytes at all of these positions at once, if reads have been cold.

        A page fault waits for one page at a time, which is far below what a disk gives with a
        full queue. Asking costs more than a cached read, though, so it is done only while this
        process has lately read from the disk.
        """
        if not self._scattered:
            return
        usage = resource.getrusage(resource.RUSAGE_SELF)
        if (disk_reads := usage.ru_majflt + usage.ru_inblock + 1) != self._disk_reads:
            self._disk_reads, self._cold_calls = disk_reads, _CALLS_UNTIL_WARM
        if self._cold_calls <= 0:
            return
        self._cold_calls -= 1
        begins = self._address + np.atleast_1d(position) * self.samples.itemsize
        for begin, end in zip(begins.tolist(), (begins + size).tolist(), strict=True):
            for page in range(begin - begin % mmap.PAGESIZE, end, _MOST_ADVICE_BYTES):
                _libc.madvise(page, min(end - page, _MOST_ADVICE_BYTES), mmap.MADV_WILLNEED)


@functools.cache
def _keep_freed_memory() -> None:
    """Let the arrays that are read from maps reuse each other's memory.

    glibc hands freed memory back to the system once it exceeds twice the largest block yet freed
    (counting up to 32 MiB). Each batch would then fault in fresh pages, which halves the rate.
    """
    np.empty(31 << 20, np.uint8)


def _map_at(address: int, size: int, path: Path, entry: FileEntry | None) -> None:
    if entry and not path.exists():
        refuse(path, "missing")
    with path.open("rb", buffering=0) as file:
        if entry:
            refuse(path, mismatch(file, entry))
        flags = mmap.MAP_SHARED | _MAP_FIXED
        if _libc.mmap(address, size, mmap.PROT_READ, flags, file.fileno(), 0) != address:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))
