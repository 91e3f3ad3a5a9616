"""Writes one split: its shards, a task each, and its index. One writer serves notes and windows."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from nsynth_windowed.config import Config
from nsynth_windowed.errors import Error, writing_to
from nsynth_windowed.plan.index import Plan
from nsynth_windowed.plan.order import share
from nsynth_windowed.schema import Schema
from nsynth_windowed.store.directory import Disk
from nsynth_windowed.store.fingerprint import split_fingerprint
from nsynth_windowed.store.folder import shard_name
from nsynth_windowed.store.manifest import FileEntry, SplitEntry
from nsynth_windowed.store.notes import MappedNotes, Notes
from nsynth_windowed.store.records import RecordEncoder
from nsynth_windowed.store.tables import column, plan_in, read_table, table_blocks, table_of
from nsynth_windowed.write.draft import Draft
from nsynth_windowed.write.executors import Executor, Tasks
from nsynth_windowed.write.ingest import free_spool_file
from nsynth_windowed.write.sharding import Sharding
from nsynth_windowed.write.staging import Staging

# Until a shard of notes is finished, its samples are on disk twice. This bounds how many are.
_MOST_SHARDS_FROM_SPOOL = 4


class _Finished(msgspec.Struct):
    """A shard that was written, and how to tell that it is still that file."""

    fingerprint: str
    entry: FileEntry
    identity: str


@dataclass(frozen=True)
class _Job:
    """All that a worker process is sent. The tables, which may be large, go by way of files."""

    draft: Draft
    staging: Staging
    split: str
    shards: int
    schema: Schema
    fingerprint: str
    paths: tuple[Path, ...]
    frees_spool: bool

    @property
    def config(self) -> Config:
        return self.draft.config

    def table_path(self, name: str) -> Path:
        return self.staging.done / f"{self.split}.{name}.arrow"

    def shard_name(self, number: int) -> str:
        return shard_name(self.draft.place.name, self.split, number, self.shards)

    def finished_path(self, number: int) -> Path:
        return self.staging.done / f"{self.shard_name(number)}.json"

    def finished(self, number: int) -> FileEntry | None:
        """The shard's entry, if this try or an earlier one has written it."""
        with suppress(OSError, msgspec.MsgspecError):
            found = msgspec.json.decode(self.finished_path(number).read_bytes(), type=_Finished)
            identity = self.draft.identity(found.entry.name)
            if (found.fingerprint, found.identity) == (self.fingerprint, identity):
                return found.entry
        return None


class SplitWriter:
    """Writes a split's shards. Call it with a shard's number, from any thread or process."""

    def __init__(self, job: _Job, notes: Notes, plan: Plan, encoder: RecordEncoder) -> None:
        self._job, self._notes, self._plan, self._encoder = job, notes, plan, encoder

    @classmethod
    def of(
        cls,
        draft: Draft,
        staging: Staging,
        split: str,
        notes: Notes,
        plan: Plan,
        sharding: Sharding,
        *,
        frees_spool: bool = False,
    ) -> SplitWriter:
        """A writer that keeps its record of finished shards in a local staging folder.

        Args:
            frees_spool: Delete each of the notes' files as soon as no shard needs it.
        """
        fingerprint = split_fingerprint(notes.fingerprint, draft.config, plan)
        encoder = RecordEncoder(notes.schema, draft.config, notes.table, fingerprint)
        largest = int(encoder.record_bytes.max())
        shards = sharding.choose(len(plan), largest, _total_bytes(encoder, plan), split)
        job = _Job(
            draft, staging, split, shards, notes.schema, fingerprint, notes.paths, frees_spool
        )
        return cls(job, notes, plan, encoder)

    def __reduce__(self) -> tuple[Any, ...]:
        job, notes = self._job, self._notes
        tables = {
            "recordings": notes.table,
            "plan": table_of(self._plan.columns),
            "positions": table_of({"file": notes.file, "offset": notes.offset}),
        }
        for name, table in tables.items():
            with writing_to(job.staging.target):
                Disk(job.staging.done).write(job.table_path(name).name, table_blocks(table))
        return _rebuilt, (job,)

    def _part(self, number: int) -> Plan:
        return self._plan.take(share(len(self._plan), self._job.shards, number))

    @cached_property
    def _unfinished(self) -> list[int]:
        return [number for number in range(self._job.shards) if not self._job.finished(number)]

    @cached_property
    def _mapped(self) -> MappedNotes:
        return self._notes.map(self._job.config)

    @cached_property
    def _shards_using(self) -> dict[int, set[int]]:
        """For each file of the notes, the shards that have recordings of it."""
        users: dict[int, set[int]] = {}
        for number in range(self._job.shards):
            for file in np.unique(self._notes.file[self._part(number).recording]).tolist():
                users.setdefault(file, set()).add(number)
        return users

    def has_its_files(self) -> bool:
        """Whether the unfinished shards' samples are all still in the spool."""
        return all(
            self._notes.paths[file].exists() or users.isdisjoint(self._unfinished)
            for file, users in self._shards_using.items()
        )

    def __call__(self, number: int) -> None:
        job = self._job
        if not job.finished(number):
            self._write(number)
        if job.frees_spool:
            for file, users in self._shards_using.items():
                if number in users and all(map(job.finished, users)):
                    free_spool_file(job.paths[file])

    def _write(self, number: int) -> None:
        job, part = self._job, self._part(number)
        # A deleted file keeps its blocks while it is mapped, so then a task maps only its own.
        notes = self._notes.map(only=part.recording) if job.frees_spool else self._mapped
        entry = job.draft.write(
            job.shard_name(number), self._encoder.encode(part, notes), len(part)
        )
        finished = _Finished(job.fingerprint, entry, job.draft.identity(entry.name))
        with writing_to(job.staging.target):
            job.finished_path(number).write_bytes(msgspec.json.encode(finished))

    def run(self, executor: Executor) -> SplitEntry:
        """Write all that is unfinished, and give the split's entry for the manifest."""
        job, notes, plan, draft = self._job, self._notes, self._plan, self._job.draft
        sizes = [_total_bytes(self._encoder, plan) // job.shards] * len(self._unfinished)
        limit = {"most_at_once": _MOST_SHARDS_FROM_SPOOL} if job.frees_spool else {}
        title = f"Writing {job.config.name} {job.split}"
        executor.run(Tasks(title, self, self._unfinished, sizes, **limit))  # type: ignore[arg-type]
        shards = tuple(filter(None, map(job.finished, range(job.shards))))
        if len(shards) < job.shards:
            raise Error(f"Workers left shards out of {job.staging.root}. They must share it.")
        index = table_of(plan.columns | self._encoder.locate(plan, job.shards))
        return SplitEntry(
            job.fingerprint,
            notes.fingerprint,
            plan.dropped,
            draft.write(f"{job.split}.recordings.arrow", table_blocks(notes.table), len(notes)),
            draft.write(f"{job.split}.windows.arrow", table_blocks(index), len(plan)),
            shards,
        )


def _total_bytes(encoder: RecordEncoder, plan: Plan) -> int:
    windows = np.bincount(plan.recording, minlength=len(encoder.record_bytes))
    return int(windows @ encoder.record_bytes)


def _rebuilt(job: _Job) -> SplitWriter:
    table, positions = (read_table(job.table_path(name)) for name in ("recordings", "positions"))
    file, offset = column(positions, "file"), column(positions, "offset")
    notes = Notes(job.schema, table, np.zeros(len(table)), job.paths, file, offset)
    plan = plan_in(read_table(job.table_path("plan")), {})
    return SplitWriter(
        job, notes, plan, RecordEncoder(job.schema, job.config, table, job.fingerprint)
    )
