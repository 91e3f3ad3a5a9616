"""The prepared records of one split: mapped from a disk, or fetched in runs from anywhere."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from google_crc32c import value as crc_of

from nsynth_windowed.errors import DataError
from nsynth_windowed.schema import Array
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
        index, self.table = thread_map(folder.table, tables, len(tables))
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
        if not len(rows):
            room = longest_read(self.folder.schema, self.folder.config)
            return Fetched(np.empty(room, np.uint8), rows, rows, rows)
        begin, end = self.extents(rows)
        shard = self.shard[rows]
        is_first = np.ones(len(rows), bool)
        is_first[1:] = (shard[1:] != shard[:-1]) | (begin[1:] - end[:-1] > _WORTH_SKIPPING_BYTES)
        run_begin = begin[is_first][np.cumsum(is_first) - 1]
        is_first[1:] |= np.diff((begin - run_begin) // _MOST_REQUEST_BYTES) != 0
        firsts = np.flatnonzero(is_first)
        lasts = np.append(firsts[1:], len(rows)) - 1
        sizes = end[lasts] - begin[firsts]
        shift = (np.cumsum(sizes) - sizes - begin[firsts])[np.cumsum(is_first) - 1]
        data = np.empty(sizes.sum(), np.uint8)
        fetched = Fetched(data, rows, begin + shift + HEADER_BYTES, end + shift - FOOTER_BYTES)

        def fetch_run(run: tuple[int, int]) -> None:
            first, last = run
            name = self.entry.shards[shard[first]].name
            buffer = data.data[begin[first] + shift[first] : end[last] + shift[last]]
            try:
                self.folder.directory.read_into(name, int(begin[first]), buffer)
            except FileNotFoundError:
                raise self.folder.complaint({name: "missing"}) from None
            self._check(fetched, slice(first, last + 1), name)

        runs = list(zip(firsts.tolist(), lasts.tolist(), strict=True))
        if len(runs) == 1:
            fetch_run(runs[0])
        else:
            list(thread_map(fetch_run, runs, REQUESTS_AT_ONCE))
        return fetched

    def _check(self, fetched: Fetched, run: slice, name: str) -> None:
        """Refuse records that are damaged, or that are not the ones that the index means."""
        data, begin, end = fetched.data, fetched.begin[run], fetched.end[run]
        first_id = self.table["id"][self.plan.recording[fetched.rows[run.start]]].as_py().encode()
        head = data[begin[0] : begin[0] + _BEFORE_ID_BYTES + len(first_id)].tobytes()
        if not head.startswith(self.stamp, STAMP_OFFSET) or first_id not in head:
            raise DataError(
                f"{self.folder}/{name} is changed, or was replaced while it was being read. "
                "Open it again; if this stays, `nsynth-windowed verify` lists the bad files."
            )
        if self.folder.directory.is_remote:
            contents = map(data.data.__getitem__, map(slice, begin.tolist(), end.tolist()))
            found = mask(np.fromiter(map(crc_of, contents), np.uint32))
            stored = data[end[:, None] + np.arange(FOOTER_BYTES)].view("<u4").ravel()
            if not np.array_equal(found, stored):
                raise self.folder.complaint({name: "damaged: a record fails its CRC"})
