"""Where a folder is built out of sight, under a lock, to be put in place by one rename.

.<target>.staging/
    out/      becomes the target; with no out/, all the rest is stale
    done/     a receipt for each finished task, and the plans that tasks work from
    spool/    decoded samples that wait for their shard
    scratch/  files that are still being written
"""

import ctypes
import errno
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nsynth_windowed.errors import DiskError
from nsynth_windowed.locks import locked
from nsynth_windowed.store.files import sync, whole_file

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@dataclass(frozen=True)
class Staging:
    target: Path

    @property
    def root(self) -> Path:
        return self.target.with_name(f".{self.target.name}.staging")

    @property
    def out(self) -> Path:
        return self.root / "out"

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

    def begin(self, stamp: str) -> None:
        """Keep the finished work only if it was for the same stamp. The spool checks itself."""
        stamp_file = self.done / "stamp"
        if self.recall(stamp_file) != stamp:
            stamp_file.unlink(missing_ok=True)
            _empty(self.done)
            _empty(self.out)
            self.note(stamp_file, stamp)

    def note(self, path: Path, value: Any) -> None:
        with whole_file(path, self.scratch) as file:
            file.write(json.dumps(value).encode())

    def recall(self, path: Path) -> Any:
        return json.loads(path.read_bytes()) if path.exists() else None

    def commit(self) -> None:
        """Put `out` in the target's place. What was there stays whole until that instant."""
        sync(self.out)
        if self.target.exists() and any(self.target.iterdir()):
            # Under another name first, so that old data is never taken for finished work.
            ready = self.out.rename(self.root / "ready")
            if not _exchange(ready, self.target):
                self.target.rename(self.root / "displaced")
                ready.rename(self.target)
        else:
            self.out.rename(self.target)
        sync(self.target.parent)

    def discard(self) -> None:
        if (self.root / "displaced").exists() and not self.target.exists():
            # Killed between the two renames of a commit, when the new folder was already whole.
            (self.root / "ready").rename(self.target)
        if self.out.exists():
            self.out.rename(self.root / "discarded")
        if self.root.exists():
            shutil.rmtree(self.root)

    def _holds_work(self) -> bool:
        work = (*self.out.glob("*"), *self.spool.glob("*.json"))
        return self.out.exists() and bool(work)


@contextmanager
def staged(target: Path) -> Iterator[Staging]:
    """Lock the target and open its staging folder, with whatever an earlier build finished."""
    # A link to another disk stays a link.
    staging = Staging(target.resolve() if target.is_symlink() else target)
    try:
        with locked(staging.target):
            try:
                if not staging.out.exists():
                    staging.discard()
                for folder in (staging.done, staging.spool, staging.out):
                    folder.mkdir(parents=True, exist_ok=True)
                _empty(staging.scratch)
                yield staging
            finally:
                if not staging._holds_work():
                    staging.discard()
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DiskError(
                f"The disk filled up while making {target}. Nothing partial will load, and "
                "finished work is kept: free some space and run this again."
            ) from error
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise DiskError(
                f"Cannot make {target}: {error.strerror}: {error.filename}. "
                "Change the permissions, or choose another data folder."
            ) from error
        raise


def sweep(target: Path) -> None:
    """Remove what a killed build left beside a target that is whole, unless one is at work."""
    staging = Staging(target.resolve())
    if any(staging.target.parent.glob(f".{staging.target.name}.*")):
        with suppress(OSError), locked(staging.target, wait=False):
            staging.discard()


def link(source: str | Path, copy: str | Path) -> None:
    """Share a file's bytes under a second name, or copy it where the file system cannot."""
    try:
        os.link(source, copy)
    except OSError:
        shutil.copyfile(source, copy)
        sync(Path(copy))


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()


def _empty(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for path in folder.iterdir():
        remove(path)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step. False where that cannot be done, as on NFS and macOS."""
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
    paths = (_AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second))
    return renameat2 is not None and renameat2(*paths, _RENAME_EXCHANGE) == 0
