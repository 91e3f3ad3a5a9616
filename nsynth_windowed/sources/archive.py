"""Streams the files out of a tar archive, once, writing nothing."""

import hashlib
import io
import tarfile
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import PurePosixPath
from typing import Any, Protocol

from isal import igzip_threaded, isal_zlib

from nsynth_windowed.errors import SourceError
from nsynth_windowed.progress import bar, size_text

# The examples.json of NSynth's train split, by far its largest member, is under 200 MB.
MOST_JSON_BYTES = 400_000_000
MOST_MEMBER_BYTES = 64_000_000
_BLOCK = 1 << 20
_TAR_BUFFER = 1 << 16
_DAMAGE: tuple[Any, ...] = (tarfile.TarError, EOFError, OSError, isal_zlib.error, zlib.error)


class Readable(Protocol):
    def read(self, size: int, /) -> bytes | None: ...


class _Tap(io.RawIOBase):
    """Passes a stream on, counting it and hashing it on a thread beside the inflating one."""

    def __init__(self, stream: Readable, advance: Callable[[int], object], hashed: bool) -> None:
        self._stream, self._advance = stream, advance
        self._hasher = hashlib.sha256() if hashed else None
        self._pool = ThreadPoolExecutor(1)
        self._hashing: Future[None] = self._pool.submit(lambda: None)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        block = self._stream.read(min(len(buffer), _BLOCK)) or b""
        if self._hasher:
            self._hashing.result()
            self._hashing = self._pool.submit(self._hasher.update, block)
        buffer[: len(block)] = block
        self._advance(len(block))
        return len(block)

    def sha256(self) -> str | None:
        self._hashing.result()
        return self._hasher.hexdigest() if self._hasher else None

    def close(self) -> None:
        self._pool.shutdown()
        super().close()


class _CheckedMember(tarfile.TarInfo):
    """Refuses an absurd size as soon as it is read: tarfile loads extended headers by itself."""

    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        _require_sane_size(self)
        return super()._proc_member(archive)  # type: ignore[misc]


def _require_sane_size(member: tarfile.TarInfo) -> None:
    most = MOST_JSON_BYTES if member.name.endswith(".json") else MOST_MEMBER_BYTES
    if not 0 <= member.size <= most:
        raise _Unsafe(member, f"claims {size_text(member.size)}; the limit is {size_text(most)}")


class _Unsafe(Exception):
    def __init__(self, member: tarfile.TarInfo, reason: str) -> None:
        super().__init__(f"its member {member.name!r} {reason}")


def tar_members(
    stream: Readable, name: str, size: int | None, sha256: str | None = None
) -> Iterator[tuple[PurePosixPath, bytes]]:
    """Each regular file's path and content. Ends only if the whole archive was sound."""
    try:
        with ExitStack() as stack:
            progress = stack.enter_context(bar(f"Reading {PurePosixPath(name).name}", size, "B"))
            tap = _Tap(stream, progress.update, hashed=sha256 is not None)
            packed = stack.enter_context(io.BufferedReader(tap))
            data: Any = packed
            if packed.peek(2)[:2] == b"\x1f\x8b":
                # ISA-L on a thread of its own: this inflate is what limits a build.
                data = stack.enter_context(igzip_threaded.open(packed))
            with tarfile.open(None, "r|*", data, _TAR_BUFFER, tarinfo=_CheckedMember) as archive:
                yield from _files(archive)
            while data.read(_BLOCK):  # Both checksums need the very end.
                pass
            if (found := tap.sha256()) != sha256:
                raise SourceError(
                    f"{name} has the SHA-256 {found}, not the official {sha256}. Get it again, or "
                    "build it under a name of your own with `nsynth-windowed build --source`."
                )
    except _Unsafe as reason:
        raise SourceError(
            f"{name} is refused: {reason}. Pack it again with only plain files and folders."
        ) from None
    except _DAMAGE as error:
        raise SourceError(
            f"{name} is cut, damaged or no tar archive ({error}). Get it again."
        ) from error


def _files(archive: Any) -> Iterator[tuple[PurePosixPath, bytes]]:
    while member := archive.next():
        archive.members.clear()  # It would grow by a header per note.
        path = PurePosixPath(member.name)
        _require_sane_size(member)
        if path.is_absolute() or ".." in path.parts:
            raise _Unsafe(member, "points outside the archive")
        if member.isfile() and not member.issparse():
            yield path, archive.extractfile(member).read()
        elif not member.isdir():
            raise _Unsafe(member, "is a link or another special file")
