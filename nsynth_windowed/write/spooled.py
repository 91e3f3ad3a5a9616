"""From what was read of a source to its schema, its notes, and what the manifest says of it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from nsynth_windowed.config import SPLITS
from nsynth_windowed.errors import SourceError, listing
from nsynth_windowed.plan.energy import rms_of
from nsynth_windowed.progress import size_text
from nsynth_windowed.schema import MOST_RECORDING_BYTES, Schema, Track
from nsynth_windowed.sources.label_types import require_distinct_paths
from nsynth_windowed.sources.recording import Notices, Outcome, Source, Topic
from nsynth_windowed.store.fingerprint import DIGEST_BYTES, canonical_json, digest_of
from nsynth_windowed.store.manifest import MAPPED_TABLE, SOURCE_TABLE
from nsynth_windowed.store.notes import Notes
from nsynth_windowed.store.origin import Origin
from nsynth_windowed.store.tables import label_array
from nsynth_windowed.write.ingest import PartResult, Spooled

# Frames that are not centred leave out up to the length of their analysis window.
_MOST_UNCOVERED_SAMPLES = 16384


def notices_of(results: Sequence[PartResult]) -> Notices:
    """The details of all notices, by topic and subject."""
    notices: dict[Topic, dict[str, Any]] = defaultdict(dict)
    for topic, subject, detail in sorted(n for result in results for n in result.notices):
        notices[topic][subject] = detail
    return dict(notices)


def origin_and_tables(
    source: Source, results: Sequence[PartResult]
) -> tuple[Origin, dict[str, pa.Table]]:
    """What the manifest says of a source that has been read, and the side tables about it."""
    notices = notices_of(results)
    origin = source.origin.replace(
        skipped=dict(sorted({**source.origin.skipped, **notices.get("skipped", {})}.items())),
        absent={**source.origin.absent, **notices.get("absent", {})},
        doubts=notices.get("doubts", {}),
        clipped=notices.get("clipped", {}),
        dropped_by_map=sum(n.topic == "dropped" for result in results for n in result.notices),
    )
    tables = {}
    if inventory := notices.get("input") or source.inventory():
        paths, digests = zip(*sorted(inventory.items()), strict=True)
        tables[SOURCE_TABLE] = pa.table({"path": paths, "digest": digests})
        identical = _identical_recordings([r for result in results for r in result.recordings])
        origin = origin.replace(digest=digest_of(canonical_json(inventory)), **identical)
    if origin.map:
        outcomes = [
            Outcome({r.id: r.labels for r in one.recordings}, one.notices) for one in results
        ]
        packed = pa.array(map(msgspec.msgpack.encode, outcomes), pa.large_binary())
        tables[MAPPED_TABLE] = pa.table({"key": [one.key for one in results], "outcome": packed})
    return origin, tables


def _identical_recordings(recordings: Sequence[Spooled]) -> dict[str, list[list[str]]]:
    """The groups of recordings with the same samples: across splits, and within one."""
    alike = defaultdict(list)
    for recording in recordings:
        alike[recording.tracks[-1].digest].append(recording)
    found: dict[str, list[list[str]]] = {"in_two_splits": [], "in_one_split": []}
    for group in alike.values():
        if len(group) > 1:
            topic = "in_two_splits" if len({r.split for r in group}) > 1 else "in_one_split"
            found[topic].append(sorted(f"{r.id} ({r.split})" for r in group))
    return {topic: sorted(groups) for topic, groups in found.items()}


def spooled_notes(spool: Path, source: Source, results: Sequence[PartResult]) -> dict[str, Notes]:
    """The recordings of each split, where they lie in the spool."""
    recordings = [recording for result in results for recording in result.recordings]
    if not recordings:
        raise SourceError("The map dropped every recording. It must return those that it keeps.")
    recordings.sort(key=lambda r: (SPLITS.index(r.split), r.id))
    for (split, name), count in Counter((r.split, r.id) for r in recordings).items():
        if count > 1:
            raise SourceError(f"{count} recordings of {split} are called {name}. Ids must differ.")
    arrays, rows = _array_tracks(recordings), [r.labels for r in recordings]
    source.label_rules.require_used(set().union(*rows))
    columns = source.label_rules.columns([r.id for r in recordings], rows)
    labels = tuple(column.label for column in columns)
    require_distinct_paths([*(label.name for label in labels), *(track.name for track in arrays)])
    schema = Schema(source.audio, labels, _common([r.tracks[-1].items for r in recordings]), arrays)

    notes, first = {}, 0
    for split, count in Counter(r.split for r in recordings).items():
        some, first = slice(first, first + count), first + count
        values = {label.name: label_array(label, values[some]) for label, values in columns}
        notes[split] = _notes(spool, schema, recordings[some], values)
    return notes


def _notes(
    spool: Path, schema: Schema, recordings: Sequence[Spooled], labels: dict[str, pa.Array]
) -> Notes:
    table = {"id": pa.array([r.id for r in recordings], pa.string())}
    for number, track in [*enumerate(schema.tracks.values())][::-1]:
        spooled = [r.tracks[number] for r in recordings]
        table[track.column("length")] = pa.array([t.items for t in spooled], pa.int64())
        table[track.column("digest")] = pa.array(
            [t.digest for t in spooled], pa.binary(DIGEST_BYTES)
        )
    lengths = np.array([r.tracks[-1].items for r in recordings])
    rms = rms_of(np.array([r.energy for r in recordings]), lengths * schema.audio.channels)
    offset = np.array([r.tracks[-1].offset for r in recordings])
    names, file = np.unique([r.file for r in recordings], return_inverse=True)
    paths = tuple(spool / name for name in names)
    return Notes(schema, pa.table(table | labels), rms, paths, file, offset)


def _common(values: Sequence[int]) -> int | None:
    return values[0] if len(set(values)) == 1 else None


def _array_tracks(recordings: Sequence[Spooled]) -> tuple[Track, ...]:
    """The tracks beside the audio, which must be alike in all recordings."""

    def forms(recording: Spooled) -> list[tuple[str, str, tuple[int, ...], int]]:
        return [(t.name, t.dtype, tuple(t.shape), t.hop) for t in recording.tracks[:-1]]

    def described(recording: Spooled) -> str:
        parts = (
            f"{name}: {dtype} {'frames of ' if hop else ''}{shape}{f' at hop {hop}' if hop else ''}"
            for name, dtype, shape, hop in forms(recording)
        )
        return f"{recording.id} has {listing(parts, separator='; ') or 'none'}"

    first, expected = recordings[0], forms(recordings[0])
    for recording in recordings if any(len(r.tracks) > 1 for r in recordings) else ():
        if forms(recording) != expected:
            raise SourceError(
                f"The recordings' arrays differ: {described(first)}, and {described(recording)}. "
                "Give all the same ones. One that grows with the recording must be nw.Frames, "
                "with time on its first axis."
            )
        _require_plausible(recording)
    return tuple(
        Track(*form, _common([r.tracks[number].items for r in recordings]))
        for number, form in enumerate(expected)
    )


def _require_plausible(recording: Spooled) -> None:
    length = recording.tracks[-1].items
    for track in (track for track in recording.tracks[:-1] if track.hop):
        uncovered = length - track.items * track.hop
        most_uncovered = max(min(_MOST_UNCOVERED_SAMPLES, length * 0.45), 8 * track.hop)
        if not -2 * track.hop <= uncovered <= most_uncovered:
            raise SourceError(
                f"{recording.id} has {length:,} samples, which is {length / track.hop:,.1f} frames "
                f"at hop {track.hop}, but {track.name!r} has {track.items:,}. Check the hop, and "
                "that time is on the first axis."
            )
    size = sum(track.size for track in recording.tracks)
    if size > MOST_RECORDING_BYTES:
        raise SourceError(
            f"{recording.id} takes {size_text(size)} with its arrays, and a record holds "
            f"{size_text(MOST_RECORDING_BYTES)}. Split it, or store smaller arrays."
        )
