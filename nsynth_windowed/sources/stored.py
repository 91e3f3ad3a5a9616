"""Prepared recordings, read again for another build. Each is checked against its digests."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nsynth_windowed.errors import DataError
from nsynth_windowed.schema import Array, Frames
from nsynth_windowed.sources.recording import Arrays
from nsynth_windowed.store.fingerprint import digest_of
from nsynth_windowed.store.folder import Folder
from nsynth_windowed.store.manifest import MAPPED_TABLE, SOURCE_TABLE
from nsynth_windowed.store.origin import Origin
from nsynth_windowed.store.shards import Shards
from nsynth_windowed.store.split import Split

_BLOCK_FRAMES = 1 << 16


@dataclass(frozen=True, slots=True)
class StoredRecording:
    """One whole recording of a prepared split."""

    split: Split
    row: int

    @property
    def digests(self) -> dict[str, str]:
        """The digest of each track."""
        tracks, table = self.split.schema.tracks.items(), self.split.table
        return {name: table[one.column("digest")][self.row].as_py().hex() for name, one in tracks}

    def tracks(self) -> dict[str, Array]:
        located = self.split.locate_recording(self.row)
        return {name: located.view(track) for name, track in self.split.schema.tracks.items()}

    def read(self) -> tuple[list[Array], Arrays] | None:
        """Its blocks of samples, and its arrays. None if they have decayed on the disk."""
        schema, values = self.split.schema, self.tracks()
        found = {
            name: digest_of(one.reshape(-1).view(np.uint8).data) for name, one in values.items()
        }
        if found != self.digests:
            return None
        samples = values["audio"].reshape(-1, schema.audio.channels)
        blocks = [samples[n : n + _BLOCK_FRAMES] for n in range(0, len(samples), _BLOCK_FRAMES)]
        return blocks, {
            track.name: Frames(values[track.name], track.hop) if track.hop else values[track.name]
            for track in schema.arrays
        }


@dataclass(frozen=True)
class Earlier:
    """A dataset's last build, for the next to take from. Its notes are opened if need be.

    Attributes:
        last: A folder of the version, or of the one before it.
        notes: Those on this disk, if there are any.
    """

    last: Folder | None = None
    notes: Folder | None = None

    @property
    def origin(self) -> Origin | None:
        return self.last.manifest.origin if self.last else None

    @cached_property
    def recordings(self) -> Mapping[str, Mapping[str, StoredRecording]]:
        """By id and then by split. Damaged notes give none: they may be why this build runs."""
        found: dict[str, dict[str, StoredRecording]] = defaultdict(dict)
        with suppress(DataError):
            for name in self.notes.splits if self.notes else ():
                assert self.notes
                split = Split.of_shards(Shards(self.notes, name), name)
                for row, id_ in enumerate(split.table["id"].to_pylist()):
                    found[id_][name] = StoredRecording(split, row)
        return dict(found)

    @cached_property
    def inventory(self) -> Mapping[str, str]:
        return self._pairs(SOURCE_TABLE)

    @cached_property
    def mapped(self) -> Mapping[str, bytes]:
        """What a map made of each of its inputs, by that one's key."""
        return self._pairs(MAPPED_TABLE)

    def _pairs[Value](self, name: str) -> Mapping[str, Value]:
        with suppress(DataError):
            return self.notes.pairs(name) if self.notes else {}
        return {}
