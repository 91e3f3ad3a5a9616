"""Folders of files, wherever they lie. This is the interface, and the folder on a disk."""

import errno
import fcntl
import mmap
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Protocol

from nsynth_windowed.errors import DataError, UsageError
from nsynth_windowed.threads import stop_if_cancelled

Block = bytes | memoryview
PathLike = str | os.PathLike[str]

_READ_BYTES = 1 << 20
_WRITE_BYTES = 1 << 21
_SECTOR_BYTES = 4096


class Directory(Protocol):
    """A folder on a disk or at a URL. A file that is not there is a FileNotFoundError."""

    is_remote: ClassVar[bool]

    def __truediv__(self, name: str) -> Directory: ...

    @property
    def parent(self) -> Directory: ...

    def read(self, name: str) -> bytes:
        """All of a small file."""

    def blocks(self, name: str) -> Iterator[Block]:
        """All of a file of any size, in order. Each block is valid until the next."""

    def read_into(self, name: str, start: int, buffer: memoryview) -> None:
        """Fill the buffer with the file's bytes from `start` on. DataError if it has too few."""

    def find(self, depth: int) -> list[str] | None:
        """The paths of the files that lie this many folders down, or None if it cannot list."""

    def write(self, name: str, blocks: Iterable[Block]) -> None:
        """Make a file that appears whole and durable, or not at all."""

    def delete(self, names: Iterable[str]) -> None:
        """Delete those of these files that exist."""


@dataclass(frozen=True)
class Disk:
    """A local or mounted folder."""

    path: Path
    is_remote: ClassVar[bool] = False

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: str) -> Disk:
        return Disk(self.file(name))

    @property
    def parent(self) -> Disk:
        return Disk(self.path.parent)

    def file(self, name: str) -> Path:
        """The path of a file. Names are UTF-8 on disk, whatever the locale."""
        return self.path / os.fsdecode(name.encode(errors="surrogateescape"))

    def read(self, name: str) -> bytes:
        return self.file(name).read_bytes()

    def blocks(self, name: str) -> Iterator[Block]:
        return file_blocks(self.file(name))

    def read_into(self, name: str, start: int, buffer: memoryview) -> None:
        with self.file(name).open("rb") as file:
            file.seek(start)
            if file.readinto(buffer) != len(buffer):
                raise changed_file_error(self.file(name))

    def find(self, depth: int) -> list[str]:
        # An unreadable folder is somebody else's, and must not stop work on the others.
        with suppress(OSError), os.scandir(self.path) as entries:
            shown = [entry for entry in entries if not entry.name.startswith(".")]
            if not depth:
                return [_text_of(entry.name) for entry in shown]
            return [
                f"{_text_of(entry.name)}/{below}"
                for entry in shown
                for below in Disk(Path(entry.path)).find(depth - 1)
            ]
        return []

    def write(self, name: str, blocks: Iterable[Block]) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        write_file(self.file(name), blocks)

    def delete(self, names: Iterable[str]) -> None:
        for name in names:
            self.file(name).unlink(missing_ok=True)


def changed_file_error(file: object, how: str = "cut") -> DataError:
    """The error for a file that has become shorter since it was opened, or differs otherwise."""
    return DataError(
        f"{file} is {how}, or was replaced while it was being read. Open it again; if this stays, "
        "`nsynth-windowed verify` lists the bad files."
    )


def _text_of(file_name: str) -> str:
    return os.fsencode(file_name).decode(errors="surrogateescape")


def is_url(location: PathLike) -> bool:
    return "://" in os.fspath(location)


def local_path(location: PathLike) -> Path:
    """The absolute path that a user typed."""
    if is_url(location):
        scheme = os.fspath(location).partition("://")[0]
        raise UsageError(f"A {scheme}:// URL cannot be used here. Give a local or mounted path.")
    return Path(location).expanduser().absolute()


def file_blocks(path: Path) -> Iterator[Block]:
    """A file's bytes. Each block is valid until the next."""
    with path.open("rb", buffering=0) as file:
        buffer = memoryview(bytearray(min(_READ_BYTES, os.fstat(file.fileno()).st_size + 1)))
        while size := file.readinto(buffer):
            stop_if_cancelled()
            yield buffer[:size]


def is_own(path: Path) -> bool:
    """Whether something is there, and belongs to this user."""
    with suppress(OSError):
        return path.stat().st_uid == os.geteuid()
    return False


def file_identity(path: Path) -> str:
    """A text that changes whenever the file does, and that costs no read."""
    status = path.stat()
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def write_file(
    path: Path, blocks: Iterable[Block], scratch: Path | None = None, *, cached: bool = True
) -> None:
    """Make a read-only file that appears whole and durable, or not at all.

    Args:
        scratch: Where it lies while it is written. By default, beside its final place.
        cached: Whether it will be read soon. If not it bypasses the page cache, where the file
            system can do that, which takes a fraction of the time and hardly any CPU.
    """
    partial = (scratch or path.parent) / f".{uuid.uuid4().hex}.partial"
    try:
        with partial.open("xb", buffering=0) as file:
            if not cached and hasattr(os, "O_DIRECT"):
                with suppress(OSError):
                    fcntl.fcntl(file, fcntl.F_SETFL, os.O_DIRECT)
            _write_sectors(file.fileno(), blocks)
            with suppress(OSError):  # Mounts of buckets have no modes.
                os.fchmod(file.fileno(), os.fstat(file.fileno()).st_mode & 0o444)
            _sync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _write_sectors(descriptor: int, blocks: Iterable[Block]) -> None:
    """Write whole sectors from aligned memory, as direct writes must, and then the rest."""
    buffer, filled = memoryview(mmap.mmap(-1, _WRITE_BYTES, flags=mmap.MAP_PRIVATE)), 0
    for block in blocks:
        stop_if_cancelled()
        rest = memoryview(block)
        while rest:
            part = rest[: _WRITE_BYTES - filled]
            buffer[filled : filled + len(part)] = part
            filled, rest = filled + len(part), rest[len(part) :]
            if filled == _WRITE_BYTES:
                _write_all(descriptor, buffer)
                filled = 0
    whole = filled - filled % _SECTOR_BYTES
    _write_all(descriptor, buffer[:whole])
    fcntl.fcntl(descriptor, fcntl.F_SETFL, 0)
    _write_all(descriptor, buffer[whole:filled])


def _write_all(descriptor: int, data: memoryview) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except OSError as error:
            is_direct = fcntl.fcntl(descriptor, fcntl.F_GETFL) & getattr(os, "O_DIRECT", 0)
            if error.errno != errno.EINVAL or not is_direct:
                raise
            # Some file systems take the flag and then refuse the write.
            fcntl.fcntl(descriptor, fcntl.F_SETFL, 0)


def _sync(descriptor: int) -> None:
    if hasattr(fcntl, "F_FULLFSYNC"):  # On macOS, fsync leaves the data in the drive's cache.
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    else:
        os.fsync(descriptor)


def sync(path: Path) -> None:
    """Make a file, or a folder's list of names, outlast a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        _sync(descriptor)
    finally:
        os.close(descriptor)


def discard(path: Path) -> None:
    """Take a folder away at once, and delete what can be deleted of it.

    NFS and FUSE keep a deleted file that is still open under a hidden name, so its folder stays.
    It is renamed first so that it is in nobody's way, and the next call beside it clears it.
    """
    with suppress(FileNotFoundError):
        path.rename(path.with_name(f".{uuid.uuid4().hex}.trash"))
    empty_trash(path.parent)


def empty_trash(folder: Path) -> None:
    """Delete what `discard` had to leave in a folder."""
    for trash in folder.glob(".*.trash"):
        shutil.rmtree(trash, ignore_errors=True)
