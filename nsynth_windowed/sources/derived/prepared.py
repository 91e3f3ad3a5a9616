"""Recordings that are already prepared, as a source: a whole dataset, or a selection from one."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nsynth_windowed.errors import UsageError, option
from nsynth_windowed.schema import Array, Frames, Track
from nsynth_windowed.sources.audio.decode import Excerpt, Header
from nsynth_windowed.sources.collection import Collection, Entry
from nsynth_windowed.sources.layout.splits import by_ratios
from nsynth_windowed.sources.settings import Settings
from nsynth_windowed.store.fingerprint import digest_of
from nsynth_windowed.store.split import Split
from nsynth_windowed.store.tables import column

_BLOCK_FRAMES = 1 << 16


@dataclass(frozen=True)
class Picked:
    """Some whole recordings of a prepared split, by their rows in its table."""

    split: Split
    recordings: Array
    fingerprint: str


@dataclass(frozen=True, slots=True)
class StoredSound:
    """One recording of a prepared split.

    Attributes:
        rate: The rate that it is going to have, which its frames' hop follows.
    """

    split: Split
    recording: int
    header: Header
    digest: str
    rate: int

    def read(self, doubts: list[str], arrays: dict[str, Any]) -> Iterator[Excerpt]:
        located, schema = self.split.locate_recording(self.recording), self.split.schema
        for track in schema.arrays:
            values = located.view(track)
            hop = _hop_at(track, schema.audio.rate, self.rate)
            arrays[track.name] = Frames(values, hop) if hop else values
        samples = located.view(schema.tracks["audio"]).reshape(-1, schema.audio.channels)
        for first in range(0, len(samples), _BLOCK_FRAMES):
            yield Excerpt(samples[first : first + _BLOCK_FRAMES], schema.audio.rate)


def _hop_at(track: Track, own_rate: int, rate: int) -> int:
    hop, rest = divmod(track.hop * rate, own_rate)
    if rest:
        raise UsageError(
            f"The frames {track.name!r} come every {track.hop} samples at {own_rate} Hz, which is "
            f"no whole number at {rate} Hz. Choose another {option('rate')}, or start from the "
            "dataset that they were computed from."
        )
    return hop


def stored_sounds(split: Split, recordings: Sequence[int], rate: int | None) -> list[StoredSound]:
    """These recordings of a split."""
    audio = split.schema.audio
    digests = [
        column(split.table, track.column("digest")) for track in split.schema.tracks.values()
    ]
    return [
        StoredSound(
            split,
            row,
            Header(audio.rate, audio.channels, int(split.length[row])),
            digest_of(b"".join(digest[row].tobytes() for digest in digests)),
            rate or audio.rate,
        )
        for row in recordings
    ]


def picked_entries(picked: Picked, split_name: str | None, settings: Settings) -> list[Entry]:
    """A selection's recordings, in the split given, in those of the ratios, or in their own."""
    split, rows = picked.split, picked.recordings.tolist()
    table = split.table.take(picked.recordings)
    ids = table["id"].to_pylist()
    splits = [split_name or split.name] * len(rows)
    if settings.splits:
        # Identical recordings go where the first of them does.
        first_id: dict[bytes, str] = {}
        keys = list(map(first_id.setdefault, table["digest"].to_pylist(), ids))
        splits = by_ratios(keys, settings.splits)
    names = [label.name for label in split.schema.labels]
    values = [
        split.label_values(label)[picked.recordings].tolist() for label in split.schema.labels
    ]
    labels = [dict(zip(names, row[1:], strict=True)) for row in zip(ids, *values, strict=True)]
    sounds = stored_sounds(split, rows, settings.rate)
    return [
        Entry(f"{split_name or split.name}/{name}", name, split_name, values, sound)
        for name, split_name, values, sound in zip(ids, splits, labels, sounds, strict=True)
    ]


def provenance(picked: Picked) -> dict[str, Any]:
    """What the manifest says of a selection that a dataset came from."""
    manifest = picked.split.folder.manifest
    return {
        "dataset": f"{manifest.name}/{picked.split.config.name}:{manifest.version}",
        "split": picked.split.name,
        "fingerprint": picked.fingerprint,
        "recordings": len(picked.recordings),
    }


def reuse_decoded(
    source: Collection, earlier: Sequence[Split], inventory: Mapping[str, str]
) -> None:
    """Take the samples of unchanged files from an earlier build's notes, and not from the files."""
    stored: dict[str, StoredSound] = {}
    origin = earlier[0].folder.manifest.source
    is_comparable = origin.get("decoder") == source.origin["decoder"] and "map" not in origin
    if not is_comparable or earlier[0].schema.audio != source.audio or "from" in source.origin:
        return
    for split in earlier:
        sounds = stored_sounds(split, range(len(split.table)), None)
        stored |= zip(split.table["id"].to_pylist(), sounds, strict=True)
    # What was noticed in decoding a file shows only by decoding it again.
    noticed = {*origin.get("doubts", ()), *origin.get("clipped", ())}
    is_unique = len(stored) == sum(len(split.table) for split in earlier)
    for number, entry in enumerate(source.entries if is_unique else ()):
        is_unchanged = inventory.get(entry.name) == entry.sound.digest
        if is_unchanged and entry.id in stored and entry.id not in noticed:
            source.entries[number] = dataclasses.replace(entry, sound=stored[entry.id])
