"""One split of a config, open for reading, from `notes` or from its own shards."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from nsynth_windowed.config import Config
from nsynth_windowed.errors import DataError, UsageError
from nsynth_windowed.schema import Array, Label
from nsynth_windowed.store.directory import Directory
from nsynth_windowed.store.fingerprint import split_fingerprint
from nsynth_windowed.store.folder import Folder
from nsynth_windowed.store.notes import Notes
from nsynth_windowed.store.plans import remembered_plan, remembered_thresholds
from nsynth_windowed.store.samples import Located
from nsynth_windowed.store.shards import Fetched, Shards
from nsynth_windowed.store.tables import column, label_column


class Split:
    """The examples of one split. It pickles as the way to open it again, whatever its size.

    Args:
        notes: The whole recordings, if they are on a local disk. Then any start can be read.
        shards: The config's own records, if they are prepared. At least one of the two is given.
        reopen: Opens the same split in another process.
    """

    def __init__(
        self,
        name: str,
        config: Config,
        notes: Notes | None,
        shards: Shards | None,
        reopen: Callable[[], Split],
    ) -> None:
        self.name, self.config, self.notes, self.shards = name, config, notes, shards
        self._reopen = reopen
        self._columns: dict[str, Array] = {}
        if notes:
            self.folder, self.table = notes.folders[0], notes.table
            self._mapped = notes.map(config)
        if shards:
            self.plan, self.fingerprint = shards.plan, shards.entry.fingerprint
        elif notes:
            self.plan = remembered_plan(notes, config, name, self.folder.cache)
            self.fingerprint = split_fingerprint(notes.fingerprint, config, self.plan)
        if shards and not notes:
            self.folder, self.table = shards.folder, shards.table
            if not self.is_remote:
                _ = shards.file_map
        self.schema = self.folder.schema

    @classmethod
    def of_shards(cls, shards: Shards, name: str) -> Split:
        """A split of one prepared folder, without regard to any other."""
        folder = shards.folder
        has_local_notes = folder.config.is_notes and not folder.directory.is_remote
        notes = Notes.in_folder(folder, name) if has_local_notes else None
        reopen = partial(_open_folder, folder.directory, name)
        return cls(name, folder.config, notes, shards, reopen)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self._reopen, self.fingerprint)

    @property
    def notes_fingerprint(self) -> str:
        """The fingerprint of the whole recordings that the examples are cut from."""
        if self.shards:
            return self.shards.entry.notes_fingerprint
        assert self.notes
        return self.notes.fingerprint

    @property
    def is_remote(self) -> bool:
        return self.folder.directory.is_remote

    @cached_property
    def length(self) -> Array:
        """The length of each recording."""
        return column(self.table, "length")

    @cached_property
    def window(self) -> int | None:
        """The length of every example, or None for whole recordings of different lengths."""
        return self.schema.tracks["audio"].items(self.config)

    @cached_property
    def thresholds(self) -> Array:
        """For each recording, the energy that a window of it must exceed. It needs `notes`."""
        assert self.notes
        if self.config.is_notes:
            return np.full(len(self.table), -1)
        return remembered_thresholds(self.notes, self.config, self.folder.cache)

    def require_window(self) -> int:
        if self.window is None:
            raise UsageError(
                "These recordings differ in length, so they cannot be stacked. Take them one by "
                "one, or use a window config; one with _pad keeps every sample."
            )
        return self.window

    def label_values(self, label: Label) -> Array:
        """A label's value for each recording. Text is bytes, as from TFDS."""
        if label.name not in self._columns:
            self._columns[label.name] = label_column(self.table, label)
        return self._columns[label.name]

    def locate(
        self, rows: Any, recording: Any, start: Any, fetched: Fetched | None = None
    ) -> Located:
        """Where some rows of the plan lie. With `notes`, `start` may differ from the plan's."""
        if self.shards and (fetched or not self.notes):
            return self.shards.locate(rows, fetched)
        return self._mapped.locate(recording, start)

    def locate_recording(self, recording: int) -> Located:
        """Where a whole recording lies. It needs `notes`, or a config that is `notes`."""
        row = None if self.notes else self._row_of_recording[recording]
        return self.locate(row, recording, 0)

    @cached_property
    def _row_of_recording(self) -> Array:
        return np.argsort(self.plan.recording)


def _open_folder(directory: Directory, name: str) -> Split:
    return Split.of_shards(Shards(Folder(directory), name), name)


def _reopen(reopen: Callable[[], Split], fingerprint: str) -> Split:
    split = reopen()
    if split.fingerprint != fingerprint:
        raise DataError(
            f"The data changed after these windows were pickled: its fingerprint was {fingerprint} "
            f"and is {split.fingerprint}. Call nw.windows again."
        )
    return split
