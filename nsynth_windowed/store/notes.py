"""The whole recordings of one split and where they lie, in `notes` or in a build's spool."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from nsynth_windowed.config import NOTES, Config
from nsynth_windowed.errors import DataError, call, listing
from nsynth_windowed.plan.index import Plan
from nsynth_windowed.plan.order import recording_keys
from nsynth_windowed.schema import Array, Schema
from nsynth_windowed.store.fingerprint import notes_fingerprint
from nsynth_windowed.store.folder import Folder
from nsynth_windowed.store.mapping import FileMap
from nsynth_windowed.store.samples import Layout, Located, longest_read
from nsynth_windowed.store.tables import column


@dataclass(frozen=True)
class Notes:
    """Whole recordings on a local disk, to cut windows from.

    Attributes:
        table: A row per recording, sorted by id.
        file, offset: Row i has its samples at byte `offset[i]` of `paths[file[i]]`.
        folders: The prepared folders that the paths lie in, if any.
    """

    schema: Schema
    table: pa.Table
    rms: Array
    paths: tuple[Path, ...]
    file: Array
    offset: Array
    folders: tuple[Folder, ...] = ()
    known_fingerprint: str | None = None

    @classmethod
    def in_folder(cls, folder: Folder, split: str) -> Notes:
        """A split of a `notes` folder, once its files have passed their check."""
        entry = folder.splits[split]
        folder.require_whole(entry.files)
        index = folder.table(entry.windows)
        by_id = np.argsort(column(index, "recording"))
        rms, file, offset = (column(index, name)[by_id] for name in ("rms", "shard", "offset"))
        paths = tuple(folder.disk.file(shard.name) for shard in entry.shards)
        table = folder.table(entry.recordings)
        return cls(folder.schema, table, rms, paths, file, offset, (folder,), entry.fingerprint)

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def fingerprint(self) -> str:
        return self.known_fingerprint or notes_fingerprint(self.schema, self.table)

    @cached_property
    def ids(self) -> list[str]:
        return self.table["id"].to_pylist()

    @cached_property
    def length(self) -> Array:
        return column(self.table, "length")

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.schema, NOTES, self.table)

    @cached_property
    def whole(self) -> Plan:
        """Each recording as a window that spans itself, in stored order."""
        order = np.argsort(recording_keys(self.ids), kind="stable").astype(np.int32)
        return Plan(order, np.zeros_like(order), self.rms[order])

    def map(self, config: Config | None = None, only: Array | None = None) -> MappedNotes:
        """Map the files, to read a config's examples at random, or with none to read through.

        Args:
            only: The recordings that will be read. The others' files need not exist.
        """
        used = np.arange(len(self.paths)) if only is None else np.unique(self.file[only])
        scattered_bytes = longest_read(self.schema, config) if config else 0

        def map_files() -> FileMap:
            return FileMap([self.paths[number] for number in used], scattered_bytes)

        file_map = self.folders[0].while_in_place(map_files) if self.folders else map_files()
        file_start = np.zeros(len(self.paths), np.int64)
        file_start[used] = file_map.file_start
        return MappedNotes(file_map, self.layout, file_start[self.file] + self.offset)

    def take(self, rows: Array) -> Notes:
        """These recordings alone."""
        return dataclasses.replace(
            self,
            table=self.table.take(rows),
            rms=self.rms[rows],
            file=self.file[rows],
            offset=self.offset[rows],
            known_fingerprint=None,
        )


@dataclass(frozen=True)
class MappedNotes:
    """Whole recordings in memory. `position` is that of each one's samples."""

    file_map: FileMap
    layout: Layout
    position: Array

    def locate(self, recording: Any, start: Any) -> Located:
        """The examples that begin at these starts: one, or an array of them."""
        position = self.position[recording]
        return Located(self.file_map.data, self.layout, position, recording, start, self.file_map)


def pick_notes(parts: Sequence[Notes], ids: Sequence[str]) -> Notes:
    """The recordings with these ids, from whichever part has them."""
    first_file = np.cumsum([0] + [len(part.paths) for part in parts])
    joined = Notes(
        parts[0].schema,
        pa.concat_tables(part.table for part in parts),
        np.concatenate([part.rms for part in parts]),
        tuple(path for part in parts for path in part.paths),
        np.concatenate([part.file + first for part, first in zip(parts, first_file, strict=False)]),
        np.concatenate([part.offset for part in parts]),
        tuple(folder for part in parts for folder in part.folders),
    )
    row = {name: number for number, name in enumerate(joined.ids)}
    unknown = set(ids) - row.keys()
    if unknown:
        raise DataError(
            f"The note {min(unknown)} is in none of {listing(joined.folders)}. Make them again "
            f"from the official archives: {call('build', 'notes', overwrite=True)}"
        )
    return joined.take(np.array([row[name] for name in sorted(ids)], np.int64))
