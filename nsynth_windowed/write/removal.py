"""Deleting prepared folders, and saying beforehand what that frees and what it takes away."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nsynth_windowed.config import Config
from nsynth_windowed.errors import listing
from nsynth_windowed.progress import size_text
from nsynth_windowed.store.bucket import Bucket
from nsynth_windowed.store.catalog import Catalog
from nsynth_windowed.store.directory import Disk, discard
from nsynth_windowed.store.folder import Folder
from nsynth_windowed.write.draft import delete_others, withdraw
from nsynth_windowed.write.staging import Staging, locked


@dataclass(frozen=True)
class Removal:
    """Some configs of one version of a dataset, which are to be deleted."""

    catalog: Catalog
    configs: Sequence[Config]

    @property
    def _going(self) -> list[Folder]:
        return [folder for folder in self.catalog.folders() if folder.config in self.configs]

    @property
    def _staying(self) -> list[Folder]:
        return [folder for folder in self.catalog.folders() if folder.config not in self.configs]

    def freed_bytes(self) -> int:
        """The size of the files that no other folder shares."""
        if self.catalog.root.is_remote:
            return sum(folder.size for folder in self._going)
        statuses = [path.stat() for c in self.configs for path in self._path(c).iterdir()]
        links = Counter(status.st_ino for status in statuses)
        return sum(
            {s.st_ino: s.st_size for s in statuses if links[s.st_ino] == s.st_nlink}.values()
        )

    def last_copies(self) -> list[str]:
        """The splits whose audio, or some of it, no other folder here has."""
        kept = {
            (entry.fingerprint, folder.config.is_notes)
            for folder in self._staying
            for entry in folder.splits.values()
            if not folder.quick_faults(entry.shards)[0]
        }
        splits = [
            split
            for folder in self._going
            for split, entry in folder.splits.items()
            if (entry.notes_fingerprint, True) not in kept
            and (entry.fingerprint, False) not in kept
        ]
        unreadable = set(self.configs) - {folder.config for folder in self._going}
        return [*dict.fromkeys(splits), *(c.name for c in unreadable if c.is_notes)]

    def describe(self) -> str:
        titles = listing(map(self.catalog.full_title, self.configs))
        parts = [
            f"Removing {titles} from {self.catalog.root} frees {size_text(self.freed_bytes())}."
        ]
        last = self.last_copies()
        if last:
            parts.append(f"It is the only copy here of the audio of: {listing(last)}.")
        notes = {e.fingerprint for f in self._going if f.config.is_notes for e in f.splits.values()}
        notes -= {e.fingerprint for f in self._staying for e in f.splits.values()}
        dependent = [
            folder.config.name
            for folder in self._staying
            if any(entry.notes_fingerprint in notes for entry in folder.splits.values())
        ]
        if notes:
            parts.append("Jitter and new window configs need these notes.")
        if dependent:
            parts.append(f"These were cut from them, and will still load: {listing(dependent)}.")
        return " ".join(parts)

    def _path(self, config: Config) -> Path:
        directory = self.catalog.directory(config)
        assert isinstance(directory, Disk)
        return directory.path

    def run(self) -> None:
        root = self.catalog.root
        if not isinstance(root, Disk):
            for bucket in map(self.catalog.directory, self.configs):
                assert isinstance(bucket, Bucket)
                bucket.require_writable()
                withdraw(bucket)
                delete_others(bucket, [])
            self.catalog.record_change()
            return
        dataset_folder = root.file(self.catalog.name)
        with locked(dataset_folder):
            # Deleting a link changes the identity of a file that another folder shares.
            known = {f: f.passed_files() for f in self._staying}
            for path in map(self._path, self.configs):
                staging = Staging.of(path)
                discard(staging.root)
                discard(staging.target)
                path.unlink(missing_ok=True)
                with suppress(OSError):
                    path.parent.rmdir()
            for folder, files in known.items():
                folder.remember(files)
            self.catalog.record_change()
            if not self.catalog.at_version(self.catalog.version).listed:
                discard(dataset_folder / ".cache")
                discard(dataset_folder / ".config")
        with suppress(OSError):
            dataset_folder.rmdir()
