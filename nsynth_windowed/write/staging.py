"""Where a folder is built out of sight, under its dataset's lock, to be put in place by renaming.

.<version>.staging/
    out/       becomes the folder
    done/      a record of each finished file, and the tables that tasks work from
    spool/     decoded samples that wait for their shard
    scratch/   files that are still being written
    replaced/  the folder that was there, until the commit is over
"""

import errno
import fcntl
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nsynth_windowed.errors import writing_to
from nsynth_windowed.store.directory import Directory, Disk, discard, sync
from nsynth_windowed.store.locations import REPLACED, staging_of
from nsynth_windowed.write.lock import incapable

# In the spool: a try has run a map that may differ from the one that made the stored data.
MAPPED_ANEW = ".mapped-anew"


@dataclass(frozen=True)
class Staging:
    """The hidden folder in which a version is built. It keeps finished work for the next try."""

    root: Path

    @classmethod
    def of(cls, directory: Directory) -> Staging:
        assert isinstance(directory, Disk)
        return cls(staging_of(directory).path)

    def open(self) -> Staging:
        """Make it ready, with what an earlier build finished."""
        with writing_to(self.target):
            discard(self.scratch)
            for folder in (self.done, self.spool, self.out.path, self.scratch):
                folder.mkdir(parents=True, exist_ok=True)
            _require_capable(self.scratch)
        return self

    @property
    def target(self) -> Path:
        return self.root.with_name(self.root.name[1:].removesuffix(".staging"))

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

    @property
    def replaced(self) -> Path:
        return self.root / REPLACED

    def bytes_held(self) -> int:
        return sum(path.stat().st_size for path in self.root.rglob("*") if path.is_file())

    def commit(self) -> None:
        """Put `out` in the target's place. Readers find the old folder until that instant."""
        sync(self.out.path)
        if self.target.exists():
            self.target.rename(self.replaced)
        self.out.path.rename(self.target)
        sync(self.target.parent)

    def undo_commit(self) -> None:
        if self.target.exists():
            self.target.rename(self.out.path)
        self.replaced.rename(self.target)

    def close(self) -> None:
        """Delete the staging, unless it holds finished work that is not yet in place."""
        has_work = any(self.done.glob("*.json")) or any(self.spool.glob("*.msgpack"))
        has_work = has_work or (self.spool / MAPPED_ANEW).exists()
        if (
            self.replaced.exists()
            or not self.out.path.exists()
            or not (has_work or self.out.find(0))
        ):
            self.delete()

    def delete(self) -> None:
        discard(self.root)
        with suppress(OSError):
            self.root.parent.rmdir()


def _require_capable(scratch: Path) -> None:
    """Try what a commit will need, so that a file system's lack shows before the work."""
    probe = scratch / "probe"
    probe.mkdir()
    with (probe / "file").open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            raise incapable(scratch.parents[1], "lock files") from None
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
            raise incapable(scratch.parents[1], ability) from None
    shutil.rmtree(scratch / "renamed", ignore_errors=True)
