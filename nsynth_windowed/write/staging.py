"""Where a folder is built out of sight, under its dataset's lock, to be put in place by renaming.

.<version>.staging/
    out/       becomes the folder
    done/      a record of each finished file, and the tables that tasks work from
    spool/     decoded samples that wait for their shard
    scratch/   files that are still being written
    replaced/  the folder that was there, for the instant in which `out` takes its place
"""

import errno
import fcntl
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import filelock

from nsynth_windowed.errors import DiskError
from nsynth_windowed.progress import say
from nsynth_windowed.store.catalog import REPLACED, staging_name
from nsynth_windowed.store.directory import Disk, discard, empty_trash, sync
from nsynth_windowed.store.folder import Folder
from nsynth_windowed.store.manifest import FileEntry

# Where a build unpacks its source, in the dataset's folder.
SCRATCH = ".scratch"
_LOCK = ".lock"


@dataclass(frozen=True)
class Staging:
    """The hidden folder in which `target` is built. It keeps finished work for the next try."""

    target: Path

    @classmethod
    def open(cls, target: Path) -> "Staging":
        """The staging of a target, with what an earlier build finished. The lock must be held."""
        staging = cls.of(target)
        staging.restore()
        discard(staging.scratch)
        for folder in (staging.done, staging.spool, staging.out.path, staging.scratch):
            folder.mkdir(parents=True, exist_ok=True)
        _require_capable(staging.scratch)
        return staging

    @classmethod
    def of(cls, target: Path) -> "Staging":
        # A link to another disk stays a link.
        return cls(target.resolve() if target.is_symlink() else target)

    @property
    def root(self) -> Path:
        return self.target.with_name(staging_name(self.target.name))

    @property
    def out(self) -> Disk:
        return Disk(self.root / "out")

    @property
    def done(self) -> Path:
        return self.root / "done"

    @property
    def spool(self) -> Path:
        return self.root / "spool"

    @property
    def scratch(self) -> Path:
        return self.root / "scratch"

    def bytes_held(self) -> int:
        return sum(path.stat().st_size for path in self.root.rglob("*") if path.is_file())

    def link(self, folder: Folder, files: Iterable[FileEntry]) -> None:
        """Share checked files of another folder, or copy them where the file system cannot."""
        files = list(files)
        folder.require_whole(files)
        for entry in files:
            source, copy = folder.disk.file(entry.name), self.out.file(entry.name)
            copy.unlink(missing_ok=True)
            try:
                os.link(source, copy)
            except OSError:
                self.out.write(entry.name, folder.disk.blocks(entry.name))
            else:
                with suppress(OSError):  # Release 1.0.0 left its files writable.
                    copy.chmod(copy.stat().st_mode & 0o444)
        folder.remember(files)  # A new link changes a file's identity.

    def keep_only(self, names: Iterable[str]) -> None:
        """Delete what earlier tries left in `out` beside these files."""
        wanted = {self.out.file(name) for name in names}
        for path in set(self.out.path.iterdir()) - wanted:
            path.unlink(missing_ok=True)

    def commit(self) -> None:
        """Put `out` in the target's place. Readers find the old folder until that instant."""
        sync(self.out.path)
        if self.target.exists():
            self.target.rename(self.root / REPLACED)
        self.out.path.rename(self.target)
        sync(self.target.parent)

    def restore(self) -> None:
        """Undo a commit that was cut between its two renames, and clear one that was not."""
        replaced = self.root / REPLACED
        if replaced.exists() and not self.target.exists():
            replaced.rename(self.target)
        elif replaced.exists():
            discard(self.root)

    def close(self) -> None:
        """Delete the staging, unless it holds finished work that is not yet in place."""
        self.restore()
        has_work = any(self.done.glob("*.json")) or any(self.spool.glob("*.msgpack"))
        if not (self.out.path.exists() and (has_work or self.out.find(0))):
            discard(self.root)
            with suppress(OSError):
                self.root.parent.rmdir()


def sweep(dataset_folder: Path) -> None:
    """Clear what killed builds left in a dataset's folder. The lock must be held."""
    for name in Disk(dataset_folder).find(0):
        with suppress(OSError):  # Another user's config is theirs to clear.
            config_folder = Disk(dataset_folder).file(name)
            for root in config_folder.glob(staging_name("*")):
                Staging(root.with_name(root.name[1:].removesuffix(".staging"))).close()
            empty_trash(config_folder)
    discard(dataset_folder / SCRATCH)
    for partial in dataset_folder.glob(".config/.*.partial"):
        partial.unlink()


@contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[None]:
    """Hold the right to change a folder, which the system releases if its holder dies.

    Folders that were made for it and have stayed empty are removed again.
    """
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    path = folder / _LOCK
    with _explained(folder):
        lock = _acquire(path, wait)
        try:
            yield
        finally:
            with suppress(OSError):
                path.unlink()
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
                say(f"Another process is preparing {path.parent}; waiting for it.")
                lock.acquire()
            # The last holder removes the file, which NFS and FUSE do by renaming it.
            if path.exists() and _is_taken(path):
                return lock
            lock.release()


def _is_taken(path: Path) -> bool:
    with suppress(FileNotFoundError), path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError:
            return True
    return False


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    """Turn the disk's errors into ours."""
    try:
        yield
    except NotImplementedError:
        raise _lacking(folder, "lock files") from None
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DiskError(
                f"The disk filled up while making {folder}. Nothing partial will load, and "
                "finished work is kept: free some space and run this again."
            ) from error
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise DiskError(
                f"Cannot make {folder}: {error.strerror}: {error.filename}. "
                "Change the permissions, or choose another data folder."
            ) from error
        if error.errno == errno.ENOLCK:
            raise _lacking(folder, "lock files") from None
        raise


def _require_capable(scratch: Path) -> None:
    """Try what a commit will need, so that a file system's lack shows before the work."""
    probe = scratch / "probe"
    probe.mkdir()
    with (probe / "file").open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            raise _lacking(scratch.parents[1], "lock files") from None
    attempts: dict[str, Callable[[], object]] = {
        "sync a folder": lambda: sync(probe),
        "rename a folder": lambda: probe.rename(scratch / "renamed"),
    }
    for ability, attempt in attempts.items():
        try:
            attempt()
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise _lacking(scratch.parents[1], ability) from None
    shutil.rmtree(scratch / "renamed", ignore_errors=True)


def _lacking(folder: Path, ability: str) -> DiskError:
    return DiskError(
        f"The file system of {folder} cannot {ability}, which a safe build needs. Build on a local "
        "disk and copy the result; for a mounted bucket, give its URL as the data folder."
    )
