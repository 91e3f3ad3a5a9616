"""Writes one split: its shards, a task each, and its index. One writer serves notes and windows."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from nsynth_windowed.config import Config
from nsynth_windowed.errors import Error
from nsynth_windowed.plan.order import share
from nsynth_windowed.plan.windows import Plan
from nsynth_windowed.schema import Schema
from nsynth_windowed.store.files import FileEntry, describe, write_blocks
from nsynth_windowed.store.fingerprint import split_fingerprint
from nsynth_windowed.store.folder import shard_name
from nsynth_windowed.store.gather import example_bytes
from nsynth_windowed.store.manifest import SplitEntry
from nsynth_windowed.store.mapping import SampleFile, SampleMap
from nsynth_windowed.store.recordings import Recordings
from nsynth_windowed.store.records import RecordEncoder
from nsynth_windowed.store.tables import columns_of, plan_in, read_table, write_table
from nsynth_windowed.write.options import Options
from nsynth_windowed.write.spool import free_spool_file
from nsynth_windowed.write.staging import Staging

# Until a shard of notes is finished, its samples are on disk twice. This bounds how many are.
_MOST_SHARDS_FROM_SPOOL = 4


@dataclass(frozen=True)
class _Job:
    """All that a worker is sent. The tables, which may be large, it reads from the staging."""

    staging: Staging
    dataset: str
    split: str
    shards: int
    schema: Schema
    config: Config
    fingerprint: str
    files: tuple[SampleFile, ...]

    @property
    def from_spool(self) -> bool:
        return self.files[0][1] is None

    @property
    def recordings_path(self) -> Path:
        return self.staging.out / f"{self.split}.recordings.arrow"

    @property
    def windows_path(self) -> Path:
        return self.staging.out / f"{self.split}.windows.arrow"

    @property
    def places_path(self) -> Path:
        return self.staging.done / f"{self.split}.places.arrow"

    def shard_path(self, number: int) -> Path:
        return self.staging.out / shard_name(self.dataset, self.split, number, self.shards)

    def receipt_path(self, number: int) -> Path:
        return self.staging.done / f"{self.shard_path(number).name}.json"

    def finished(self, number: int) -> FileEntry | None:
        receipt = self.staging.recall(self.receipt_path(number))
        return FileEntry(**receipt) if receipt and self.shard_path(number).exists() else None


class _ShardWriter:
    """Called with a shard's number, from any thread or process."""

    def __init__(self, job: _Job, encoder: RecordEncoder | None = None) -> None:
        self._job = job
        self._encoder = encoder or RecordEncoder(
            job.schema, job.config, read_table(job.recordings_path), job.fingerprint
        )
        self._plan = plan_in(read_table(job.windows_path), {})
        self._file, self._offset = columns_of(read_table(job.places_path)).values()
        if not job.from_spool:
            scattered = example_bytes(job.schema, job.config)
            self._notes = SampleMap(job.files, job.schema.audio.dtype, scattered)

    def __reduce__(self) -> tuple[Any, ...]:
        return _ShardWriter, (self._job,)

    def _part(self, number: int) -> Plan:
        return self._plan.take(share(len(self._plan), self._job.shards, number))

    def __call__(self, number: int) -> None:
        job = self._job
        if not job.finished(number):
            entry = self._write(number)
            job.staging.note(job.receipt_path(number), dataclasses.asdict(entry))
        if job.from_spool:
            self._free_spool(number)

    def _write(self, number: int) -> FileEntry:
        job, part = self._job, self._part(number)
        file = self._file[part.recording]
        if job.from_spool:
            # A deleted file keeps its blocks while it is mapped, so a task maps only its own.
            used, file = np.unique(file, return_inverse=True)
            source = SampleMap([job.files[n] for n in used], job.schema.audio.dtype, None)
        else:
            source = self._notes
        position = source.position(file, self._offset[part.recording])
        position += part.start.astype(np.int64) * job.schema.audio.channels
        blocks = self._encoder.encode(part, source, position)
        return write_blocks(job.shard_path(number), blocks, job.staging.scratch, len(part))

    def _free_spool(self, number: int) -> None:
        job, file_of_row = self._job, self._file[self._plan.recording]
        ends = [share(len(self._plan), job.shards, n).stop for n in range(job.shards)]
        for file in np.unique(self._file[self._part(number).recording]).tolist():
            users = np.unique(np.searchsorted(ends, np.flatnonzero(file_of_row == file), "right"))
            if all(job.receipt_path(user).exists() for user in users.tolist()):
                free_spool_file(job.files[file][0])


def write_split(
    staging: Staging,
    dataset: str,
    config: Config,
    split: str,
    recordings: Recordings,
    plan: Plan,
    options: Options,
) -> SplitEntry:
    fingerprint = split_fingerprint(recordings.fingerprint, config, plan)
    schema = recordings.schema
    encoder = RecordEncoder(schema, config, recordings.table, fingerprint)
    total = int(np.bincount(plan.recording, minlength=len(recordings)) @ encoder.record_bytes)
    shards = options.sharding.choose(len(plan), int(encoder.record_bytes.max()), total, split)

    job = _Job(staging, dataset, split, shards, schema, config, fingerprint, recordings.files)
    write_table(job.recordings_path, recordings.table)
    write_table(job.windows_path, pa.table(plan.columns | encoder.locate(plan, shards)))
    write_table(job.places_path, pa.table({"file": recordings.file, "offset": recordings.offset}))

    todo = [number for number in range(shards) if not job.finished(number)]
    options.executor.run(
        f"Writing {config.name} {split}",
        _ShardWriter(job, encoder),
        todo,
        [total // shards] * len(todo),
        _MOST_SHARDS_FROM_SPOOL if job.from_spool else None,
    )
    entries = tuple(filter(None, map(job.finished, range(shards))))
    if len(entries) < shards:
        raise Error(f"Workers left shards out of {staging.out}. They must share that folder.")
    return SplitEntry(
        fingerprint,
        recordings.fingerprint,
        plan.dropped,
        describe(job.recordings_path, records=len(recordings)),
        describe(job.windows_path, records=len(plan)),
        entries,
    )


def has_finished_shards(staging: Staging) -> bool:
    return any(staging.done.glob("*.tfrecord-*"))
