"""Recordings that are already prepared, as a source: a whole dataset, or a selection from one."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from nsynth_windowed.errors import DataError
from nsynth_windowed.schema import UNLABELLED, Array, Label
from nsynth_windowed.sources.audio.decode import Excerpt, Header
from nsynth_windowed.sources.collection import Entry
from nsynth_windowed.sources.label_types import Value
from nsynth_windowed.sources.recording import Arrays
from nsynth_windowed.sources.stored import StoredRecording
from nsynth_windowed.store.fingerprint import digest_of
from nsynth_windowed.store.manifest import repair_advice
from nsynth_windowed.store.origin import Parent
from nsynth_windowed.store.split import Split


@dataclass(frozen=True)
class Picked:
    """Some whole recordings of a prepared split, by their rows in its table."""

    split: Split
    recordings: Array
    fingerprint: str

    @property
    def parent(self) -> Parent:
        manifest = self.split.folder.manifest
        name = f"{manifest.name}/{self.split.config.name}:{manifest.version}"
        return Parent(name, self.split.name, self.fingerprint, len(self.recordings))

    def entries(self, split_name: str | None) -> list[Entry]:
        """The recordings: in the split given, or in their own."""
        split, schema = self.split, self.split.schema
        table, own_split = split.table.take(self.recordings), split_name or split.name
        ids, digests = table["id"].to_pylist(), table["digest"].to_pylist()
        columns = {label.name: self._values(label) for label in schema.labels}
        forms = ascii((schema.audio, [(t.name, t.dtype, t.shape, t.hop) for t in schema.arrays]))
        entries = []
        for number, row in enumerate(self.recordings.tolist()):
            stored = StoredRecording(split, row)
            header = Header(schema.audio.rate, schema.audio.channels, int(split.length[row]))
            sound = _PreparedSound(stored, header, digest_of(f"{forms}{stored.digests}".encode()))
            labels = {name: values[number] for name, values in columns.items()}
            name = ids[number]
            entries.append(
                Entry(f"{own_split}/{name}", name, own_split, labels, sound, digests[number])
            )
        return entries

    def _values(self, label: Label) -> list[Value]:
        """A label's values, with classes by name."""
        values = self.split.label_values(label)
        if label.kind == "classes":
            rows = (np.flatnonzero(values[row]) for row in self.recordings)
            return [[label.names[number] for number in numbers] for numbers in rows]
        picked = values[self.recordings].tolist()
        if label.names:
            return [label.names[n] if n != UNLABELLED else None for n in picked]
        return picked


@dataclass(frozen=True, slots=True)
class _PreparedSound:
    stored: StoredRecording
    header: Header
    digest: str

    def read(self) -> tuple[Iterable[Excerpt], Arrays]:
        stored, found = self.stored, self.stored.read()
        if not found:
            name = stored.split.table["id"][stored.row]
            raise DataError(
                f"In {stored.split.folder}, {name} is not as it was stored. {repair_advice()}"
            )
        blocks, arrays = found
        return [Excerpt(block, self.header.rate) for block in blocks], arrays
