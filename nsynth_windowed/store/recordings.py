"""The recordings of one split and where their samples lie, be that in `notes` or in a spool."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from nsynth_windowed.plan.order import recording_keys
from nsynth_windowed.plan.windows import Plan
from nsynth_windowed.schema import Array, Schema
from nsynth_windowed.store.fingerprint import notes_fingerprint
from nsynth_windowed.store.mapping import SampleFile, SampleMap


@dataclass(frozen=True)
class Recordings:
    """`table` is sorted by id. Row i has its samples at byte `offset[i]` of `files[file[i]]`."""

    schema: Schema
    table: pa.Table
    rms: Array
    files: tuple[SampleFile, ...]
    file: Array
    offset: Array
    known_fingerprint: str | None = None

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
        return self.table["length"].to_numpy()

    def whole(self) -> Plan:
        """Each recording as a window that spans itself, in stored order."""
        order = np.argsort(recording_keys(self.ids), kind="stable").astype(np.int32)
        return Plan(order, np.zeros_like(order), self.rms[order])

    def open(self, scattered_bytes: int | None = None) -> tuple[SampleMap, Array]:
        """A map of the files, and where each recording begins in it."""
        source = SampleMap(self.files, self.schema.audio.dtype, scattered_bytes)
        return source, source.position(self.file, self.offset)

    def take(self, rows: Array) -> "Recordings":
        return dataclasses.replace(
            self,
            table=self.table.take(rows),
            rms=self.rms[rows],
            file=self.file[rows],
            offset=self.offset[rows],
            known_fingerprint=None,
        )


def pick_recordings(parts: Sequence[Recordings], ids: Sequence[str]) -> Recordings:
    """The recordings with these ids, from whichever part has them. KeyError if none does."""
    first_file = np.cumsum([0] + [len(part.files) for part in parts])
    joined = Recordings(
        parts[0].schema,
        pa.concat_tables(part.table for part in parts),
        np.concatenate([part.rms for part in parts]),
        tuple(file for part in parts for file in part.files),
        np.concatenate([part.file + first for part, first in zip(parts, first_file, strict=False)]),
        np.concatenate([part.offset for part in parts]),
    )
    row = {name: number for number, name in enumerate(joined.ids)}
    return joined.take(np.array([row[name] for name in sorted(ids)], np.int64))
