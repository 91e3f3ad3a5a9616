"""Reads the files of a tar or zip archive, and refuses what is unsafe or past the limits."""

import hashlib
import io
import lzma
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, Protocol

from isal import igzip_threaded, isal_zlib

from nsynth_windowed.errors import SourceError, call, reading_from, writing_to
from nsynth_windowed.progress import bar, size_text
from nsynth_windowed.store.directory import Disk

Members = Iterator[tuple[PurePosixPath, bytes]]
# Gets a member's name, its size and a stream that begins with it, and gives what is to be yielded.
type _Take = Callable[[str, int, Any], bytes]

# The examples.json of NSynth's train split, by far its largest member, is under 200 MB.
MOST_JSON_BYTES = 400_000_000
MOST_MEMBER_BYTES = 64_000_000
_BLOCK = 1 << 20
_TAR_BUFFER = 1 << 16
_MAGIC = re.compile(rb"PK\x03\x04|PK\x05\x06|\x1f\x8b|BZh[1-9]|\xfd7zXZ|.{257}ustar", re.DOTALL)
_SUFFIXES = (".tar", ".gz", ".tgz", ".bz2", ".xz", ".zip")
_DAMAGE: tuple[Any, ...] = (
    *(tarfile.TarError, zipfile.BadZipFile, NotImplementedError, EOFError, OSError),
    *(isal_zlib.error, zlib.error, lzma.LZMAError),
)


class Readable(Protocol):
    def read(self, size: int, /) -> bytes | None: ...


class _Unsafe(Exception):
    def __init__(self, member: str, reason: str) -> None:
        super().__init__(f"its member {member!r} {reason}")


def is_archive(path: Path) -> bool:
    """Whether a regular file is an archive, or is meant to be one."""
    with reading_from(path), path.open("rb") as file:
        return bool(_MAGIC.match(file.read(512))) or path.suffix.lower() in _SUFFIXES


def _content(name: str, size: int, stream: Any) -> bytes:
    _require_small(name, size)
    return _exactly(size, stream)


def _exactly(size: int, stream: Any) -> bytes:
    content = stream.read(size)
    if len(content) < size:
        raise EOFError("unexpected end of data")
    return content


def unpack(path: Path, folder: Path) -> None:
    """Write an archive's files into a new folder, a block at a time."""

    def write(name: str, size: int, stream: Any) -> bytes:
        if size > (free := shutil.disk_usage(folder).free):
            raise _Unsafe(name, f"claims {size_text(size)}, and {size_text(free)} are free")
        target = Disk(folder).file(str(PurePosixPath(name)))
        if target.exists():
            raise SourceError(f"{path} holds {name} twice. Pack it again with one of them.")
        with writing_to(folder):
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as file:
                for done in range(0, size, _BLOCK):
                    file.write(_exactly(min(_BLOCK, size - done), stream))
        return b""

    with writing_to(folder):
        folder.mkdir(parents=True)
    deque(archive_members(path, write), maxlen=0)


def archive_members(path: Path, take: _Take = _content) -> Members:
    """Each regular file's path and content. Ends only if the whole archive was sound."""
    with reading_from(path), path.open("rb") as file:
        if not (path.is_file() and file.peek(2).startswith(b"PK")):
            yield from tar_members(file, str(path), path.stat().st_size or None, take=take)
            return
        with _explained(str(path)), zipfile.ZipFile(file) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            for member in members:
                is_plain = stat.S_IFMT(member.external_attr >> 16) in (0, stat.S_IFREG)
                _require_safe(member.filename.replace("\\", "/"), is_plain)
                if member.flag_bits & 1:
                    raise _Unsafe(member.filename, "is encrypted")
            with bar(f"Reading {path.name}", len(members), " files") as progress:
                for member in members:
                    with archive.open(member) as stream:
                        name = _zip_name(member)
                        yield PurePosixPath(name), take(name, member.file_size, stream)
                    progress.update()


def _zip_name(member: zipfile.ZipInfo) -> str:
    """A member's name. Most archivers write UTF-8 without a flag or field that says so."""
    name = member.filename.replace("\\", "/")
    if member.flag_bits & 0x800 or member.filename != member.orig_filename:
        return name
    return name.encode("cp437").decode(errors="backslashreplace")


def tar_members(
    stream: Readable, name: str, size: int | None, sha256: str | None = None, take: _Take = _content
) -> Members:
    """The members of a tar stream, which must have this checksum if one is given."""
    with _explained(name), ExitStack() as stack:
        progress = stack.enter_context(bar(f"Reading {PurePosixPath(name).name}", size, "B"))
        tap = _Tap(stream, progress.update, hashed=sha256 is not None)
        packed = stack.enter_context(io.BufferedReader(tap))
        data: Any = packed
        if packed.peek(2)[:2] == b"\x1f\x8b":
            # ISA-L on a thread of its own: this inflate is what limits a build.
            data = stack.enter_context(igzip_threaded.open(packed))
        with tarfile.open(None, "r|*", data, _TAR_BUFFER, tarinfo=_CheckedMember) as archive:
            yield from _files(archive, take)
        while data.read(_BLOCK):  # Both checksums need the very end.
            pass
        if tap.sha256() != sha256:
            raise SourceError(
                f"{name} has the SHA-256 {tap.sha256()}, not the official {sha256}. Get it again, "
                "or build it under a name of your own: "
                f"{call('build', 'notes', source=name, name='my_notes')}"
            )


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        with reading_from(name):
            yield
    except _Unsafe as reason:
        raise SourceError(
            f"{name} is refused: {reason}. If you trust it, extract it and give the folder."
        ) from None
    except _DAMAGE as error:
        raise SourceError(
            f"{name} is cut, damaged or no tar or zip archive ({error}). Get it again."
        ) from error


def _require_small(name: str, size: int) -> None:
    """Refuse too large a thing to hold in memory."""
    most = MOST_JSON_BYTES if name.endswith(".json") else MOST_MEMBER_BYTES
    if not 0 <= size <= most:
        raise _Unsafe(name, f"claims {size_text(size)}; the limit is {size_text(most)}")


def _require_safe(name: str, is_plain: bool) -> None:
    if name.startswith("/") or ".." in name.split("/"):
        raise _Unsafe(name, "points outside the archive")
    if not is_plain:
        raise _Unsafe(name, "is a link or another special file")


def _files(archive: Any, take: _Take) -> Members:
    while member := archive.next():
        archive.members.clear()  # It would grow by a header per note.
        is_file = member.isfile() and not member.issparse()
        _require_safe(member.name, is_file or member.isdir())
        if is_file:
            yield PurePosixPath(member.name), take(member.name, member.size, archive.fileobj)


class _CheckedMember(tarfile.TarInfo):
    """A member whose size is refused as soon as it is read: tarfile loads long headers itself."""

    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        if not self.isfile() or self.issparse() or self.size < 0:
            _require_small(self.name, self.size)
        return super()._proc_member(archive)  # type: ignore[misc]


class _Tap(io.RawIOBase):
    """Passes a stream on, counting it and hashing it on a thread beside the inflating one."""

    def __init__(self, stream: Readable, advance: Callable[[int], object], hashed: bool) -> None:
        self._stream, self._advance = stream, advance
        self._hasher = hashlib.sha256() if hashed else None
        self._pool = ThreadPoolExecutor(1)
        # No thread starts before `close` can end it, or a Ctrl-C here would hang Python's exit.
        self._hashing: Future[None] = Future()
        self._hashing.set_result(None)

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
        self._pool.shutdown(wait=False)
        super().close()
