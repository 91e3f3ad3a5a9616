"""Files that can be recognised again: their size, digest and seal, and writing them whole."""

import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from blake3 import blake3

from nsynth_windowed.errors import DataError

Block = bytes | memoryview

DIGEST_BYTES = 16
_SEAL_BYTES = 256
_BLOCK = 1 << 20
COPY_AGAIN = (
    "Copy the folder again, or rebuild it with --overwrite. "
    "`nsynth-windowed verify` lists every bad file."
)


@dataclass(frozen=True)
class FileEntry:
    """A file as the manifest lists it.

    `digest` covers every byte. `seal` covers only the two ends, so it can be checked at each
    opening; since each record carries its split's fingerprint, that tells one shard from any other.
    """

    name: str
    size: int
    digest: str
    seal: str
    records: int = 0


def digest_of(data: Block) -> str:
    return blake3(data).hexdigest(DIGEST_BYTES)


def file_digest(path: Path, advance: Callable[[int], object] = lambda size: None) -> str:
    hasher = blake3()
    block = memoryview(bytearray(min(_BLOCK, path.stat().st_size + 1)))
    with path.open("rb", buffering=0) as file:
        while size := file.readinto(block):
            hasher.update(block[:size])
            advance(size)
    return hasher.hexdigest(DIGEST_BYTES)


def describe(path: Path, digest: str | None = None, records: int = 0) -> FileEntry:
    size = path.stat().st_size
    with path.open("rb") as file:
        return FileEntry(path.name, size, digest or file_digest(path), _seal(file, size), records)


def _seal(file: BinaryIO, size: int) -> str:
    ends = (os.pread(file.fileno(), _SEAL_BYTES, at) for at in (0, max(0, size - _SEAL_BYTES)))
    return digest_of(b"".join(ends))


def mismatch(file: BinaryIO, entry: FileEntry) -> str | None:
    """How an open file differs from its entry, as far as its size and seal show."""
    size = os.fstat(file.fileno()).st_size
    if size < entry.size:
        return f"cut: {size:,} of {entry.size:,} bytes"
    if size > entry.size or _seal(file, size) != entry.seal:
        return "changed, or from another build"
    return None


def fault(
    path: Path, entry: FileEntry, *, thorough: bool, advance: Callable[[int], object] = int
) -> str | None:
    """What is wrong with a file, if anything. `thorough` reads all of it."""
    try:
        with path.open("rb", buffering=0) as file:
            problem = mismatch(file, entry)
        if thorough and not problem and file_digest(path, advance) != entry.digest:
            return "changed"
    except FileNotFoundError:
        return "missing"
    except OSError as error:
        return f"unreadable: {error.strerror}"
    return problem


def refuse(path: Path, problem: str | None) -> None:
    if problem:
        raise DataError(f"{path} is {problem}. {COPY_AGAIN}")


@contextmanager
def whole_file(path: Path, scratch: Path | None = None) -> Iterator[BinaryIO]:
    """Write a file that appears complete and durable, or not at all.

    Writers that may race give a `scratch` folder, and get a name of their own in it. Otherwise
    the name is fixed, so that the next attempt replaces what a killed one left.
    """
    partial = scratch / uuid.uuid4().hex if scratch else path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_blocks(path: Path, blocks: Iterable[Block], scratch: Path, records: int) -> FileEntry:
    hasher = blake3()
    with whole_file(path, scratch) as file:
        for block in blocks:
            hasher.update(block)
            file.write(block)
    return describe(path, hasher.hexdigest(DIGEST_BYTES), records)


def sync(path: Path) -> None:
    """Make a file, or a folder's list of names, outlast a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
