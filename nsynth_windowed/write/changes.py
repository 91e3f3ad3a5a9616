"""Whether a source would give the data that was built from it. Old data is never served as new."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

from nsynth_windowed.errors import SourceError, listing, option
from nsynth_windowed.names import version_numbers
from nsynth_windowed.schema import Label, Schema
from nsynth_windowed.sources import columns
from nsynth_windowed.sources.recording import Source
from nsynth_windowed.store.catalog import Catalog
from nsynth_windowed.store.folder import Folder
from nsynth_windowed.store.tables import label_array
from nsynth_windowed.threads import thread_map
from nsynth_windowed.write.ingest import SAMPLED_PARTS, Spooled, read_part


def stored_inventory(folder: Folder) -> dict[str, str]:
    """The digest of each input that a user's dataset was built from."""
    if not folder.source_table:
        return {}
    table = folder.table(folder.source_table)
    return dict(zip(table["path"].to_pylist(), table["digest"].to_pylist(), strict=True))


def require_unchanged(source: Source, built: Sequence[Folder], catalog: Catalog) -> None:
    """Refuse a source that differs from the one that these folders were built from."""
    changes = _setting_changes(source, built[0]) + _input_changes(source, built[0])
    if not changes or source.origin.get("decoder") != built[0].manifest.source.get("decoder"):
        changes += _content_changes(source, built, is_enough_known=bool(changes))
    if changes:
        major, minor, _ = version_numbers(catalog.versions[-1])
        raise SourceError(
            f"The source has changed since {catalog.name}:{catalog.version} was built: "
            f"{listing(changes, 8, '; ')}. Give {option('version', f'{major}.{minor + 1}.0')} to "
            f"keep both, or {option('overwrite', True)} to replace this version with all its "
            "configs."
        )


def _setting_changes(source: Source, built: Folder) -> list[str]:
    stored = built.manifest.source
    old = dataclasses.asdict(built.schema.audio) | stored.get("settings", {})
    new = dict(source.origin["settings"])
    for settings, origin in ((old, stored), (new, source.origin)):
        settings["map"] = "given" if "map" in origin else None
    return [
        f"{name} was {old.get(name)} and is now {new.get(name)}"
        for name in dict.fromkeys([*new, *old])
        if old.get(name) != new.get(name)
    ]


def _input_changes(source: Source, built: Folder) -> list[str]:
    old, new = stored_inventory(built), source.inventory()
    return _counted(
        {
            "added": new.keys() - old.keys(),
            "removed": old.keys() - new.keys(),
            "changed": {path for path in old.keys() & new.keys() if old[path] != new[path]},
        }
    )


def _counted(groups: dict[str, Any]) -> list[str]:
    return [
        f"{len(names):,} {words}: {listing(sorted(names), 3)}"
        for words, names in groups.items()
        if names
    ]


def _content_changes(source: Source, built: Sequence[Folder], is_enough_known: bool) -> list[str]:
    """What the same inputs would now give otherwise, through another decoder or function."""
    stored, schema = built[0].manifest.source, built[0].schema
    changes = []
    if "map" not in stored and "map" not in source.origin:
        changes = _label_changes(schema.labels, source.labels)
    is_same_code = all(stored.get(key) == source.origin.get(key) for key in ("decoder", "map"))
    if is_enough_known or (is_same_code and "map" not in stored):
        return changes
    parts = source.parts()[: SAMPLED_PARTS if is_same_code else None]
    tables = {s: folder.table(e.recordings) for folder in built for s, e in folder.splits.items()}
    rows = {(s, name): n for s, t in tables.items() for n, name in enumerate(t["id"].to_pylist())}
    old_ids = {name for _, name in rows}
    differences = defaultdict(set)
    for result in thread_map(read_part, parts, 1 if "map" in stored else None):
        for topic, name, _ in result.remarks:
            if topic in ("skipped", "dropped_by_map") and name in old_ids:
                differences["would now be left out"].add(name)
        for recording in result.recordings:
            row = rows.get((recording.split, recording.id))
            if row is not None:
                table = tables[recording.split].slice(row, 1)
                for feature in _differing_features(recording, schema, table):
                    differences[f"would now have another {feature}"].add(recording.id)
            elif recording.id in old_ids:
                differences["would now be in another split"].add(recording.id)
            elif recording.split in tables or built[0].config.subset is None:
                differences["would now be added"].add(recording.id)
    among = f" (of {len(parts)} that were tried)" if is_same_code else ""
    return changes + [change + among for change in _counted(differences)]


def _label_changes(old: Iterable[Label], new: Iterable[Label]) -> list[str]:
    def described(label: Label | None) -> str:
        if not label:
            return "absent"
        return f"{label.kind} ({listing(label.names, 4)})" if label.names else label.kind

    before, now = ({label.name: label for label in labels} for labels in (old, new))
    return [
        f"the label {name} was {described(before.get(name))} and is now {described(now.get(name))}"
        for name in sorted(before | now)
        if before.get(name) != now.get(name)
    ]


def _differing_features(recording: Spooled, schema: Schema, row: pa.Table) -> set[str]:
    new = {track.name: track for track in recording.tracks}
    labels = {label.name: label for label in schema.labels}
    differing = (new.keys() ^ schema.tracks.keys()) | (recording.labels.keys() - labels.keys())
    for name in new.keys() & schema.tracks.keys():
        track, found = schema.tracks[name], new[name]
        is_same_form = name == "audio" or (track.dtype, track.shape, track.hop) == (
            found.dtype,
            tuple(found.shape),
            found.hop,
        )
        if not is_same_form or row[track.column("digest")][0].as_py() != found.digest:
            differing.add(name)
    for name, label in labels.items():
        if not _is_stored_as(label, recording.labels.get(name), row[name][0].as_py()):
            differing.add(name)
    return differing


def _is_stored_as(label: Label, value: Any, stored: Any) -> bool:
    values = columns.stored_values(label, [value])
    if values is None and label.kind in ("class", "classes", "text"):
        values = columns.stored_values(
            label, columns.from_values(label.name, [value], label.kind)[1]
        )
    if isinstance(stored, float) and math.isnan(stored):
        return value is None or value != value
    return values is not None and label_array(label, values)[0].as_py() == stored
