"""Finds what one split can best be read from: `notes` if they are there, else prepared windows."""

from dataclasses import dataclass
from pathlib import Path

from nsynth_windowed.config import Config, WindowConfig
from nsynth_windowed.errors import DataError
from nsynth_windowed.plan.windows import Plan
from nsynth_windowed.sources.official import GANSYNTH_FILE, OfficialFile
from nsynth_windowed.store.dataset import Dataset
from nsynth_windowed.store.fingerprint import dataset_fingerprint, is_quoted, require_quoted
from nsynth_windowed.store.folder import Folder
from nsynth_windowed.store.gather import Gather
from nsynth_windowed.store.plans import cache_folders, remembered_plan
from nsynth_windowed.store.recordings import Recordings
from nsynth_windowed.write.from_notes import notes_folders, open_recordings
from nsynth_windowed.write.options import Options
from nsynth_windowed.write.prepare import prepare_notes


def open_folder(path: Path, split: str) -> Gather:
    folder = Folder(path)
    folder.require_whole(folder.manifest.side_files)
    return Gather.from_shards(folder, split)


def require_folder_fingerprint(folder: Folder, quoted: str, splits: list[str]) -> None:
    found = {split: folder.splits[split].fingerprint for split in splits}
    require_quoted(quoted, {"all splits": folder.manifest.fingerprint} | found, folder.path)


@dataclass(frozen=True)
class Opener:
    """A config of a dataset, which need not have been built."""

    dataset: Dataset
    config: Config
    options: Options

    def _has_notes(self, split: str) -> bool:
        folders = notes_folders(self.dataset, self.config, split)
        if len(folders) > 1:
            return OfficialFile(GANSYNTH_FILE, self.options.places).local() is not None
        return bool(folders)

    def _is_there(self, split: str) -> bool:
        return self._has_notes(split) or any(self.dataset.holders(self.config, split))

    def provide(self, split: str, download: bool, *, need_notes: bool = False) -> None:
        """See to it that the split can be opened."""
        if self._has_notes(split) if need_notes else self._is_there(split):
            return
        # A folder that is there but damaged is the thing to mention.
        for config in self.dataset.configs():
            if config.rule in ("notes", self.config.rule) and config.subset in (
                self.config.subset,
                split,
            ):
                self.dataset.folder(config)
        if not download:
            raise DataError(
                f"{self.dataset.root} has neither notes nor windows for the {split} split of "
                f"{self.dataset.title(self.config)}. Check data_dir, or allow download=True."
            )
        prepare_notes(self.dataset, self.config, split, self.options)
        self.recordings(split)  # GANSynth also needs its list of notes.

    def recordings(self, split: str) -> Recordings:
        return open_recordings(self.dataset, self.config, split, self.options.places)

    def open(self, split: str) -> Gather:
        if not self._has_notes(split):
            self.provide(split, download=False)
            folder = next(self.dataset.holders(self.config, split))
            return open_folder(folder.path, split).served_as(self.config)
        recordings = self.recordings(split)
        return Gather.from_notes(recordings, self.config, self._plan(recordings, split))

    def _plan(self, recordings: Recordings, split: str) -> Plan:
        if not isinstance(self.config, WindowConfig):
            return recordings.whole()
        for folder in self.dataset.holders(self.config, split):
            if folder.splits[split].notes_fingerprint == recordings.fingerprint:
                return folder.index(split)[0]
        caches = cache_folders(self.dataset.directory)
        return remembered_plan(recordings, self.config, split, caches)

    def require_fingerprint(self, quoted: str, split: str, gather: Gather) -> None:
        """The split's own fingerprint will do, and so will the dataset's if all splits are here."""
        found = {split: gather.fingerprint}
        splits = self.dataset.splits(self.config)
        if not is_quoted(quoted, gather.fingerprint) and all(map(self._is_there, splits)):
            each = {s: found.get(s) or self.open(s).fingerprint for s in splits}
            found["all splits"] = dataset_fingerprint(each)
        require_quoted(quoted, found, self.dataset.title(self.config))
