"""The one read: from records, wherever they lie, to arrays of samples and frames.

A record holds a whole recording or one window. Either way its tracks lie side by side, with the
audio last, so the position of the audio is enough to find them all.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from nsynth_windowed.config import Config
from nsynth_windowed.schema import Array, Schema, Track
from nsynth_windowed.store.mapping import FileMap
from nsynth_windowed.store.tables import column


def gap_bytes(track_name: str) -> int:
    """The bytes that announce a track in a record: its name, and four lengths with their tags."""
    name_bytes = len(track_name.encode())
    return 24 + 2 + (name_bytes > 127) + name_bytes


class Layout:
    """Where the tracks lie in the records of a config.

    Attributes:
        size: By track, its bytes in a record of each recording.
        lead: By track, how many bytes before the audio it begins in such a record.
    """

    def __init__(self, schema: Schema, config: Config, table: pa.Table) -> None:
        self.holds_recordings = config.is_notes
        self.size: dict[str, Array] = {}
        self.lead: dict[str, Array] = {}
        lead, following = np.zeros(len(table), np.int64), None
        for track in reversed(schema.tracks.values()):
            items = track.items(config)
            counts = column(table, track.column("length")) if items is None else np.int64(items)
            self.size[track.name] = np.broadcast_to(counts * track.item_bytes, len(table))
            if following:
                lead = lead + gap_bytes(following) + self.size[track.name]
            self.lead[track.name], following = lead, track.name


@dataclass(slots=True)
class Located:
    """Some examples, and where their records lie in an array of bytes.

    Attributes:
        position: Of the audio of each example's record.
        start: Of each example in its recording, in samples.
        file_map: What `data` is of, if it is of mapped files.
    """

    data: Array
    layout: Layout
    position: Any
    recording: Any
    start: Any
    file_map: FileMap | None = None

    def extent(self, track: Track) -> tuple[Any, Any]:
        """Where each example's part of a track begins, and the bytes from there to its end."""
        begin, left = self.position, self.layout.size[track.name][self.recording]
        if track.name != "audio":
            begin = begin - self.layout.lead[track.name][self.recording]
        if self.layout.holds_recordings and track.hop:
            skipped = np.minimum(self.start // track.hop * np.int64(track.item_bytes), left)
            begin, left = begin + skipped, left - skipped
        return begin, left

    def rows(self, track: Track, items: int) -> Rows:
        """The first `items` of each example, ready to be copied into records."""
        begin, left = self.extent(track)
        size = items * track.item_bytes
        if self.file_map:
            self.file_map.prefetch(begin, size)
        every_stretch = np.ndarray(
            (len(self.data) - size + 1, size), np.uint8, self.data, 0, (1, 1)
        )
        short = np.flatnonzero(left < size)
        return Rows(
            every_stretch, begin, dict(zip(short.tolist(), left[short].tolist(), strict=True))
        )

    def view(self, track: Track, items: int | None = None) -> Array:
        """A single example's items, or all that it has, without a copy and without padding."""
        begin, left = self.extent(track)
        size = int(left) if items is None else min(int(left), items * track.item_bytes)
        if self.file_map:
            self.file_map.prefetch(begin, size)
        return self.data[begin : begin + size].view(track.dtype).reshape(track.example_shape(-1))

    def one(self, index: int) -> Located:
        """A single example of these."""
        position, recording, start = self.position[index], self.recording[index], self.start[index]
        return Located(self.data, self.layout, position, recording, start, self.file_map)


@dataclass(slots=True)
class Rows:
    """Stretches of equal size, which can be copied a few at a time so as to stay in the cache.

    Attributes:
        short: For the rows that pass their recording's end, how many bytes lie inside it.
    """

    every_stretch: Array
    begin: Array
    short: dict[int, int]

    def copy(self, first: int, end: int) -> Array:
        """A new matrix of the bytes of these rows."""
        rows = self.every_stretch[self.begin[first:end]]
        if self.short:
            for row in self.short.keys() & range(first, end):
                rows[row - first, self.short[row] :] = 0
        return rows


def longest_read(schema: Schema, config: Config) -> int:
    """The bytes of a config's largest track, or 0 if its examples differ in length."""
    sizes = [(track.items(config) or 0) * track.item_bytes for track in schema.tracks.values()]
    return max(sizes) if sizes[-1] else 0
