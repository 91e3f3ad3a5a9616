"""Whether a source would give the data that was built from it. Old data is never served as new.

Equal inputs, settings and code show that it would. Where the code may differ, as a user's map
always may, every recording is read again and compared.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from nsynth_windowed.errors import SourceError, call, listing, option
from nsynth_windowed.label_names import ID
from nsynth_windowed.names import version_numbers
from nsynth_windowed.schema import Array, Frames, Label, Track, to_float32
from nsynth_windowed.sources.recording import Item, Notice, Part, Reader, Recording, Source
from nsynth_windowed.sources.stored import Earlier
from nsynth_windowed.store.catalog import Catalog
from nsynth_windowed.store.fingerprint import canonical_json, digest_of
from nsynth_windowed.store.folder import Folder
from nsynth_windowed.store.manifest import SOURCE_TABLE
from nsynth_windowed.store.origin import Origin
from nsynth_windowed.write.executors import Executor
from nsynth_windowed.write.ingest import read_digests
from nsynth_windowed.write.spooled import notices_of, spooled_notes

# Whether these have changed anything shows in the labels that they lead to.
_LABEL_SETTINGS = ("columns", "classes")
_READING_SETTINGS = ("splits", "split_of", "labels", "header", "pattern", "ignore")


def known_changes(source: Source, built: Folder) -> list[str]:
    """What shows to have changed, with no recording read."""
    old, new = built.manifest.origin, source.origin
    states = [
        dataclasses.asdict(audio)
        | {name: origin.all_settings.get(name) for name in _READING_SETTINGS}
        | {"map": "given" if origin.map else None, "split_by": _split_by(origin, source)}
        for audio, origin in ((built.schema.audio, old), (source.audio, new))
    ]
    changes = [
        f"{name} was {was} and is now {states[1][name]}"
        for name, was in states[0].items()
        if was != states[1][name]
    ]
    before, now = built.pairs(SOURCE_TABLE), source.inventory()
    changed = {path for path in before.keys() & now.keys() if before[path] != now[path]}
    if new.parents and old.decoder != new.decoder:
        changed = set()  # The digests of objects are the decoder's own.
    inputs = {"added": now.keys() - before, "removed": before.keys() - now, "changed": changed}
    if new.parents:  # The inventory of files has those that cannot be read too.
        inputs["cannot be used"] = new.skipped.keys() - old.skipped.keys()
    changes += _counted(inputs)
    if not old.map and not new.map:
        changes += _form_changes(built.schema.labels, source.label_rules.known)
    return changes


def require_same_reading(source: Source, last: Folder) -> None:
    """Refuse to make other rows than the last build's of the very same folder and settings."""
    old, new = last.manifest.origin, source.origin
    is_comparable = old.decided and new.decided and old.asked == new.asked
    if not is_comparable or old.rows_digest == new.rows_digest:
        return
    if old.digest == digest_of(canonical_json(source.inventory())):
        raise SourceError(
            f"The source is as it was when {last.manifest.full_name} was built, but this release "
            "would give it other labels or splits. Write its table with "
            f"{call('scan', 'FOLDER', out='recordings.csv')}, check that, and build from it."
        )


def _split_by(origin: Origin, source: Source) -> str:
    if origin.group is None and origin.all_settings.get("splits"):
        return ID
    return origin.group_among([label.name for label in source.label_rules.known]) or ID


def is_known_unchanged(source: Source, built: Folder) -> bool:
    """Whether inputs that have not changed are certain to give the same recordings."""
    old, new = built.manifest.origin, source.origin
    are_typed_alike = all(
        old.all_settings.get(name) == new.all_settings.get(name) for name in _LABEL_SETTINGS
    )
    is_same_code = (old.decoder, old.map) == (new.decoder, new.map) and source.is_repeatable
    return is_same_code and are_typed_alike and old.rows_digest == new.rows_digest


def content_changes(
    source: Source, built: Sequence[Folder], earlier: Earlier, executor: Executor, scratch: Path
) -> list[str]:
    """What differs from these folders, when all of a source is read again."""
    reader = _ComparingReader(source.reader(), earlier) if source.origin.map else source.reader()
    results = read_digests(scratch / "compared", source, reader, executor)
    notes = spooled_notes(scratch, source, results)
    stored = {split: folder for folder in reversed(built) for split in folder.splits}
    ids: dict[str, set[str]] = defaultdict(set)
    sizes = [*notices_of(results).get("difference", {}).values()]
    for split in stored.keys() | (() if built[0].config.subset else notes.keys()):
        folder, new = stored.get(split), notes.get(split)
        if folder and new and folder.splits[split].notes_fingerprint == new.fingerprint:
            continue
        before = _rows(folder.table(folder.splits[split].recordings)) if folder else {}
        now = _rows(new.table) if new else {}
        ids["would now be added"] |= now.keys() - before.keys()
        ids["would now be left out"] |= before.keys() - now.keys()
        for id_ in before.keys() & now.keys():
            for name in before[id_].keys() & now[id_].keys():
                was, value = before[id_][name], now[id_][name]
                if repr(was) != repr(value):  # NaN is not equal to itself.
                    ids[f"would now have another {name}"].add(id_)
                    if isinstance(was, float) and isinstance(value, float):
                        sizes.append((name, abs(value - was)))
    old, schema = built[0].schema, next(iter(notes.values())).schema
    changes = _form_changes((*old.labels, *old.arrays), (*schema.labels, *schema.arrays))
    largest = dict(sorted(map(tuple, sizes)))
    rounding = [f"{name} differs by up to {size:.2g}" for name, size in largest.items()]
    return changes + _counted(ids) + rounding


def version_error(
    changes: Sequence[str], catalog: Catalog, *, may_be_rounding: bool = False
) -> SourceError:
    """The error for a source that would give a version other content."""
    major, minor, _ = version_numbers(catalog.versions[-1])
    reuse = option("reuse_mapped", True)
    advice = f" If the map is unchanged and this is only rounding, {reuse} keeps what is stored."
    return SourceError(
        f"The source has changed since {catalog.name}:{catalog.version} was built: "
        f"{listing(changes, 12, '; ')}. Give {option('version', f'{major}.{minor + 1}.0')} to keep "
        f"both, or {option('overwrite', True)} to replace this version with all its configs."
        f"{advice if may_be_rounding else ''}"
    )


def _rows(table: pa.Table) -> dict[str, dict[str, Any]]:
    """Each recording's labels and digests, by its id and the feature's name."""
    table = table.drop_columns([n for n in table.column_names if n.partition(":")[0] == "length"])
    names = ["audio" if n == "digest" else n.removeprefix("digest:") for n in table.column_names]
    return {row.pop("id"): row for row in table.rename_columns(names).to_pylist()}


def _counted(groups: Mapping[str, Any]) -> list[str]:
    return [
        f"{len(names):,} {words}: {listing(sorted(names), 3)}"
        for words, names in groups.items()
        if names
    ]


def _form_changes(old: Iterable[Label | Track], new: Iterable[Label | Track]) -> list[str]:
    """The features whose type, classes or shape differ."""
    before, now = ({one.name: one for one in features} for features in (old, new))
    return [
        f"the feature {name} was {_form(before.get(name))} and is now {_form(now.get(name))}"
        for name in sorted(before | now)
        if before.get(name) != now.get(name)
    ]


def _form(feature: Label | Track | None) -> str:
    if isinstance(feature, Track):
        return f"{feature.dtype} {feature.example_shape(feature.length)} at hop {feature.hop}"
    if not feature:
        return "absent"
    return f"{feature.kind} ({listing(feature.names, 4)})" if feature.names else feature.kind


@dataclasses.dataclass(frozen=True)
class _ComparingReader:
    """A reader that also notices by how much a map's samples and arrays differ from the stored."""

    read: Reader
    earlier: Earlier

    def __call__(self, parts: Sequence[Part]) -> Iterator[Iterable[Item]]:
        for items in map(list, self.read(parts)):
            made = [item for item in items if isinstance(item, Recording)]
            yield [*items, *(notice for one in made for notice in self._differences(one))]

    def _differences(self, recording: Recording) -> Iterator[Notice]:
        stored = self.earlier.recordings.get(recording.id, {}).get(recording.split)
        if not stored:
            return
        samples = np.concatenate([b for b in recording.blocks if not isinstance(b, Notice)])
        tracks: dict[str, Array] = {"audio": samples}
        for name, one in recording.arrays.items():
            tracks[name] = one.values if isinstance(one, Frames) else one
        for name, old in stored.tracks().items():
            new = tracks.get(name)
            if new is not None and new.size == old.size and new.tobytes() != old.tobytes():
                if name == "audio":
                    old, new = to_float32(old), to_float32(new)
                size = np.nanmax(np.abs(new.ravel().astype(complex) - old.ravel()), initial=0)
                yield Notice(
                    "difference", f"{recording.split}/{recording.id}:{name}", (name, float(size))
                )
