"""What the commands say about prepared folders."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from nsynth_windowed.config import DATASET
from nsynth_windowed.errors import counted, listing
from nsynth_windowed.plan.index import describe_dropped
from nsynth_windowed.progress import size_text
from nsynth_windowed.schema import Label, Track
from nsynth_windowed.store.folder import Folder
from nsynth_windowed.store.locations import data_dir_argument
from nsynth_windowed.store.origin import Origin
from nsynth_windowed.store.split import Split
from nsynth_windowed.write.split_facts import SplitFacts

_MOST_LABELS = 16
_MOST_LACKING_LABELS = 4


def summary(folder: Folder) -> str:
    """A folder's contents, and all that was noticed in reading its source."""
    manifest, facts = folder.manifest, SplitFacts(folder)
    lines = [folder.config.description]
    lines.append(f"Stored as {folder.schema.audio.precision}, {folder.schema.audio}.")
    for name, split in folder.splits.items():
        count = f"{counted(split.recordings.records, 'recording')} of {facts.duration(name)}"
        if not folder.config.is_notes:
            count = f"{counted(split.examples, 'window')} from {count}"
        lines.append(
            f"{name}: {count}, {counted(len(split.shards), 'shard')}, "
            f"{size_text(split.shard_bytes)}, fingerprint {split.fingerprint}"
        )
        if not folder.config.is_notes:
            lines.append(f"  dropped: {describe_dropped(split.dropped)}")
        lacking = listing(facts.lacking_classes(name), _MOST_LACKING_LABELS, "\n    ")
        lines += [f"  {lacking}"] if lacking else []
    lines += _features(folder)
    lines += facts.groups()
    lines += findings(manifest.origin)
    lines.append(f"Fingerprint: {manifest.fingerprint}")
    heading = f"{manifest.full_name}, {size_text(folder.size)}, in {folder}"
    return "\n  ".join([heading, *lines])


def _features(folder: Folder) -> Iterator[str]:
    origin, labels = folder.manifest.origin, folder.schema.labels
    if not labels:
        yield "Labels: none"
    elif origin.kind == "audio" or origin.map:
        where = f" from {origin.labels_from}" if origin.labels_from else ""
        yield f"Labels{where}:\n    " + listing(map(_label, labels), _MOST_LABELS, "\n    ")
    if folder.schema.arrays:
        yield f"Arrays: {listing(map(_track, folder.schema.arrays), separator='; ')}"


def _label(label: Label) -> str:
    if not label.classes:
        return f"{label.name}: {'float64' if label.kind == 'double' else label.kind}"
    kind = "any of " if label.kind == "classes" else ""
    names = f" ({listing((name[:30] for name in label.names), 4)})" if label.names else ""
    return f"{label.name}: {kind}{label.classes:,} class{'' if label.classes == 1 else 'es'}{names}"


def _track(track: Track) -> str:
    every = f" every {track.hop} samples" if track.hop else ""
    return f"{track.name}, {track.dtype} {track.shape}{every}"


def findings(origin: Origin) -> Iterator[str]:
    """A line for each thing that was noticed in reading a source."""

    def pairs(found: Mapping[str, object], form: str) -> str:
        return listing((form.format(*pair) for pair in found.items()), 5)

    if origin.parents:
        parents = (
            p if isinstance(p, str) else f"{p.dataset} {p.split} ({p.fingerprint[:8]})"
            for p in origin.parents
        )
        yield f"Made from: {listing(parents)}"
    if origin.map:
        yield f"Mapped by {origin.map.function}, which dropped {origin.dropped_by_map:,}"
    if origin.splits_from:
        yield f"Splits come from {origin.splits_from}"
    elif origin.splits_from is not None:
        yield "The source has no splits, so all is train"
    if origin.name_with_fields:
        yield f"Names such as {origin.name_with_fields} may hold labels, which a pattern can take"
    if origin.renamed:
        yield f"Renamed columns whose names are ours: {pairs(origin.renamed, '{} to {}')}"
    if origin.passed_over:
        counts = sorted(origin.passed_over.items(), key=lambda pair: -pair[1])
        yield f"Passed over: {listing(f'{count:,} {suffix}' for suffix, count in counts)}"
    if origin.absent:
        yield f"Entries of examples.json with no file: {pairs(origin.absent, '{1:,} of {0}')}"
    if skipped := origin.skipped:
        yield f"Skipped {counted(len(skipped), 'bad file')}: {pairs(skipped, '{} ({})')}"
    if doubts := origin.doubts:
        yield f"Worth a listen, {counted(len(doubts), 'file')}: {pairs(doubts, '{} {}')}"
    if origin.clipped:
        samples = sum(origin.clipped.values())
        yield f"Clipped {samples:,} samples beyond full scale, in: {pairs(origin.clipped, '{}')}"
    for groups, words in ((origin.in_two_splits, "two splits"), (origin.in_one_split, "one split")):
        if groups:
            texts = (listing(group, 3, " = ") for group in groups)
            yield f"Identical audio in {words}, {counted(len(groups), 'time')}: {listing(texts, 3)}"


def build_report(folder: Folder) -> str:
    """The summary, and the line that loads this very folder."""
    manifest = folder.manifest
    name = f"{manifest.name}/{manifest.config}" if manifest.name == DATASET else manifest.full_name
    split, where = next(iter(folder.splits)), data_dir_argument(folder.directory)
    return f"{summary(folder)}\nLoad it with: tfds.load({name!r}, split={split!r}{where})"


def loss_report(split: Split) -> str:
    """What a build's summary would say of the recordings that an unbuilt config loses."""
    plan, recordings = split.plan, len(split.table)
    return (
        f"{split.folder.manifest.name}/{split.config.name} {split.name}: "
        f"{counted(len(plan), 'window')} from {recordings - plan.lost_recordings:,} of "
        f"{counted(recordings, 'recording')}\n  dropped: {describe_dropped(plan.dropped)}"
    )


def total_size(folders: Iterable[Folder]) -> int:
    """The bytes that folders take together. Shards that are linked count once."""
    sizes: dict[object, int] = {}
    for folder in folders:
        for entry in folder.manifest.files:
            if folder.directory.is_remote:
                sizes[str(folder), entry.name] = entry.size
            else:
                status = folder.disk.file(entry.name).stat()
                sizes[status.st_dev, status.st_ino] = entry.size
    return sum(sizes.values())


def as_json(folder: Folder) -> dict[str, Any]:
    manifest = folder.manifest
    splits = {
        name: {
            "examples": split.examples,
            "recordings": split.recordings.records,
            "shards": len(split.shards),
            "bytes": split.shard_bytes,
            "dropped": split.dropped,
            "fingerprint": split.fingerprint,
        }
        for name, split in folder.splits.items()
    }
    return {
        "name": manifest.name,
        "config": manifest.config,
        "version": manifest.version,
        "path": str(folder),
        "recipe": manifest.recipe,
        "audio": vars(folder.schema.audio),
        "source": manifest.source,
        "bytes": folder.size,
        "fingerprint": manifest.fingerprint,
        "splits": splits,
    }
