"""The prepared records of one split: mapped from a disk, or fetched in runs from anywhere."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from google_crc32c import value as crc_of

from nsynth_windowed.schema import Array
from nsynth_windowed.store.directory import changed_file_error
from nsynth_windowed.store.folder import Folder
from nsynth_windowed.store.mapping import FileMap, keep_freed_memory
from nsynth_windowed.store.records import (
    FOOTER_BYTES,
    HEADER_BYTES,
    STAMP_BYTES,
    STAMP_OFFSET,
    mask,
)
from nsynth_windowed.store.samples import Layout, Located, longest_read
from nsynth_windowed.store.tables import column, plan_in
from nsynth_windowed.threads import thread_map

REQUESTS_AT_ONCE = 32
# Reading over a gap of this size is quicker than asking twice.
_WORTH_SKIPPING_BYTES = 1 << 16
_MOST_WASTE_PER_BYTE = 2
_MOST_REQUEST_BYTES = 1 << 22
_BEFORE_ID_BYTES = 64


@dataclass(frozen=True)
class Fetched:
    """Some records in memory, in the order of their rows. `begin` and `end` bound their content."""

    data: Array
    rows: Array
    begin: Array
    end: Array


class Shards:
    """A split of a prepared folder, with its index."""

    def __init__(self, folder: Folder, split: str) -> None:
        self.folder, self.entry = folder, folder.splits[split]
        tables = (self.entry.windows, self.entry.recordings)
        is_remote = folder.directory.is_remote
        index, self.table = thread_map(folder.table, tables, len(tables), may_stall=is_remote)
        self.plan = plan_in(index, self.entry.dropped)
        self.shard, self._offset = column(index, "shard"), column(index, "offset")
        self.layout = Layout(folder.schema, folder.config, self.table)
        self.stamp = bytes.fromhex(self.entry.fingerprint)[:STAMP_BYTES]

    def require_whole(self) -> None:
        self.folder.require_whole(self.entry.shards)

    @cached_property
    def file_map(self) -> FileMap:
        """The map of local shards, once they have passed their check."""
        self.require_whole()
        paths = [self.folder.disk.file(shard.name) for shard in self.entry.shards]
        scattered_bytes = longest_read(self.folder.schema, self.folder.config)
        return self.folder.while_in_place(lambda: FileMap(paths, scattered_bytes))

    def extents(self, rows: Any) -> tuple[Any, Any]:
        """Where these records begin and end in their shards, with their framing."""
        follows_another = (rows > 0) & (self.shard[rows - 1] == self.shard[rows])
        return np.where(follows_another, self._end(rows - 1), 0), self._end(rows)

    def _end(self, rows: Any) -> Any:
        audio_bytes = self.layout.size["audio"][self.plan.recording[rows]]
        return self._offset[rows] + audio_bytes + FOOTER_BYTES

    def locate(self, rows: Any, fetched: Fetched | None = None) -> Located:
        """The records of one row or of an array of them, in what was fetched or in their files."""
        recording = self.plan.recording[rows]
        if not fetched and self.folder.directory.is_remote:
            fetched = self.fetch(np.atleast_1d(rows))
        if fetched:
            end = fetched.end[np.searchsorted(fetched.rows, rows)]
            position = end - self.layout.size["audio"][recording]
            return Located(fetched.data, self.layout, position, recording, recording * 0)
        position = self.file_map.file_start[self.shard[rows]] + self._offset[rows]
        data = self.file_map.data
        return Located(data, self.layout, position, recording, recording * 0, self.file_map)

    def fetch(self, rows: Array) -> Fetched:
        """Read these records into memory, with one request for each run of neighbours."""
        keep_freed_memory()
        rows = np.unique(rows)
        begin, end = self.extents(rows)
        ends = np.cumsum(end - begin)
        data = np.empty(np.sum(end - begin), np.uint8)
        fetched = Fetched(data, rows, ends - (end - begin) + HEADER_BYTES, ends - FOOTER_BYTES)

        def fetch_run(run: slice) -> None:
            name = self.entry.shards[self.shard[rows[run.start]]].name
            target = data[fetched.begin[run.start] - HEADER_BYTES : ends[run.stop - 1]]
            self._read_run(name, begin[run], end[run], target)
            self._check(fetched, run, name)

        runs, is_remote = _runs(self.shard[rows], begin, end), self.folder.directory.is_remote
        if len(runs) == 1 and not is_remote:
            fetch_run(runs[0])
        else:
            list(thread_map(fetch_run, runs, REQUESTS_AT_ONCE, may_stall=is_remote))
        data.flags.writeable = False
        return fetched

    def _read_run(self, name: str, begin: Array, end: Array, target: Array) -> None:
        """Read some records of a shard at once, and keep nothing of what lies between them."""
        first, size = int(begin[0]), int(end[-1] - begin[0])
        run = target if size == len(target) else np.empty(size, np.uint8)
        try:
            self.folder.directory.read_into(name, first, run.data)
        except FileNotFoundError:
            raise self.folder.complaint({name: "missing"}) from None
        if run is not target:
            records = map(slice, (begin - first).tolist(), (end - first).tolist())
            np.concatenate([run[record] for record in records], out=target)

    def _check(self, fetched: Fetched, run: slice, name: str) -> None:
        """Refuse records that are damaged, or that are not the ones that the index means."""
        data, begin, end = fetched.data, fetched.begin[run], fetched.end[run]
        stamps = data[begin[:, None] + np.arange(STAMP_OFFSET, STAMP_OFFSET + STAMP_BYTES)]
        # The shards of a split have one stamp, and are told apart by an id.
        first_id = self.table["id"][self.plan.recording[fetched.rows[run.start]]].as_py().encode()
        head = data[begin[0] : begin[0] + _BEFORE_ID_BYTES + len(first_id)].tobytes()
        if stamps.tobytes() != self.stamp * len(begin) or first_id not in head:
            raise changed_file_error(f"{self.folder}/{name}", "changed")
        if self.folder.directory.is_remote:
            contents = map(data.data.__getitem__, map(slice, begin.tolist(), end.tolist()))
            found = mask(np.fromiter(map(crc_of, contents), np.uint32))
            stored = data[end[:, None] + np.arange(FOOTER_BYTES)].view("<u4").ravel()
            if not np.array_equal(found, stored):
                raise self.folder.complaint({name: "damaged: a record fails its CRC"})


def _runs(shard: Array, begin: Array, end: Array) -> list[slice]:
    """Records in stored order, cut into the runs that are each read with one request.

    A run goes on over a gap where that is quicker than asking twice, the smallest gaps first, for
    as long as the bytes read in vain stay within their limit.
    """
    gap = begin[1:] - end[:-1]
    small = np.flatnonzero((shard[1:] == shard[:-1]) & (gap <= _WORTH_SKIPPING_BYTES))
    small = small[np.argsort(gap[small], kind="stable")]
    bridged = small[np.cumsum(gap[small]) <= _MOST_WASTE_PER_BYTE * np.sum(end - begin)]
    is_first = np.ones(len(begin), bool)
    is_first[bridged + 1] = False
    run_begin = begin[is_first][np.cumsum(is_first) - 1]
    is_first[1:] |= np.diff((begin - run_begin) // _MOST_REQUEST_BYTES) != 0
    bounds = [*np.flatnonzero(is_first).tolist(), len(begin)]
    return list(itertools.starmap(slice, itertools.pairwise(bounds)))
