"""What is remembered between runs, all of which may be deleted: plans, indexes, and checks."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from nsynth_windowed.store.directory import Block, Disk, is_own

_CHECKED = "checked.json"
_is_frozen = False


@contextmanager
def frozen_caches() -> Iterator[None]:
    """Remember nothing, in any thread, as a dry run must."""
    global _is_frozen
    before, _is_frozen = _is_frozen, True
    try:
        yield
    finally:
        _is_frozen = before


@dataclass(frozen=True)
class Cache:
    """The cache of one dataset: beside its data, where all hosts find it, and in the user's own.

    Only the dataset's owner writes beside the data. Anybody else's files could not be removed by
    the owner.
    """

    dataset: str
    dataset_folder: Path | None

    @property
    def _own(self) -> Path:
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        return Path(home) / "nsynth_windowed" / self.dataset

    def paths(self, name: str) -> list[Path]:
        """The places where a file may be."""
        shared = [self.dataset_folder / ".cache" / name] if self.dataset_folder else []
        return [*shared, self._own / name]

    def writable_folders(self) -> Iterator[Path]:
        """The folders that this user may write to, the best first."""
        if _is_frozen:
            return
        if self.dataset_folder and is_own(self.dataset_folder):
            yield self.dataset_folder / ".cache"
        yield self._own

    def write(self, name: str, blocks: Sequence[Block]) -> Path | None:
        """Keep a file in the first place that takes it, if any does."""
        for folder in self.writable_folders():
            with suppress(OSError):
                Disk(folder).write(name, blocks)
                return folder / name
        return None

    def forget_plans(self, notes_fingerprints: Iterable[str]) -> None:
        """Delete all that was worked out from these notes."""
        for fingerprint in notes_fingerprints:
            for pattern in self.paths(f"*{fingerprint}.arrow"):
                with suppress(OSError):
                    Disk(pattern.parent).delete(p.name for p in pattern.parent.glob(pattern.name))

    def checks(self) -> list[dict[str, str]]:
        """The results of earlier checks of files, from each place that has some."""
        return list(map(_read_checks, self.paths(_CHECKED)))

    def add_checks(self, results: Mapping[str, str]) -> None:
        """Remember results. Of two processes that do so at once, one may have to check again."""
        for folder in self.writable_folders() if results else ():
            merged = _read_checks(folder / _CHECKED) | dict(results)
            with suppress(OSError):
                Disk(folder).write(_CHECKED, [json.dumps(merged).encode()])
                return


def _read_checks(path: Path) -> dict[str, str]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return {}
