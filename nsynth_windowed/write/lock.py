"""The right to change a folder on a disk, which the system releases if its holder dies."""

import errno
import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from nsynth_windowed.errors import DiskError, writing_to
from nsynth_windowed.progress import say

LOCK = ".lock"
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS)


@contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[None]:
    """Hold a folder's lock. Folders that were made for it and have stayed empty are removed."""
    with writing_to(folder):
        made = [path for path in (folder, *folder.parents) if not path.exists()]
        try:
            lock = _acquire(folder / LOCK, wait)
        except (NotImplementedError, OSError) as error:
            if isinstance(error, OSError) and error.errno not in _NO_LOCKS:
                raise
            raise incapable(folder, "lock files") from None
    try:
        yield
    finally:
        with suppress(OSError):
            (folder / LOCK).unlink()
        lock.release()
        with suppress(OSError):
            for empty in made:
                empty.rmdir()


def _acquire(path: Path, wait: bool) -> filelock.BaseFileLock:
    while True:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(path, mode=0o666)
        with suppress(FileNotFoundError):
            try:
                lock.acquire(blocking=False)
            except filelock.Timeout:
                if not wait:
                    raise
                if _is_taken(path):
                    say(f"Another process is preparing {path.parent}; waiting for it.")
                lock.acquire()
            # The last holder removes the file, which NFS and FUSE do by renaming it.
            if path.exists() and _is_taken(path):
                return lock
            lock.release()


def _is_taken(path: Path) -> bool:
    """Whether a file is locked. An error where none can be, which filelock would hide."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in _NO_LOCKS:
                raise
            return True
    return False


def incapable(folder: Path, ability: str) -> DiskError:
    """The error for a file system that lacks something."""
    return DiskError(
        f"The file system of {folder} cannot {ability}, which a safe build needs. Build on a local "
        "disk and copy the result; for a mounted bucket, give its URL as the data folder."
    )
