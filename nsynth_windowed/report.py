"""What the commands say about a prepared folder."""

from typing import Any

from nsynth_windowed.config import DATASET, WindowConfig
from nsynth_windowed.errors import listing
from nsynth_windowed.plan.windows import DROP_REASONS
from nsynth_windowed.progress import size_text
from nsynth_windowed.store.dataset import Dataset, data_root
from nsynth_windowed.store.folder import Folder


def summary(folder: Folder) -> str:
    manifest = folder.manifest
    lines = [f"{manifest.full_name}, {size_text(folder.size)}, in {folder.path}"]
    lines.append(f"  {folder.config.description}")
    lines.append(f"  Stored as {folder.schema.audio.precision}, {folder.schema.audio}.")
    for name, split in folder.splits.items():
        count = _counted(split.recordings.records, "recording")
        if isinstance(folder.config, WindowConfig):
            count = f"{_counted(split.examples, 'window')} from {count}"
        lines.append(
            f"  {name}: {count}, {_counted(len(split.shards), 'shard')}, "
            f"{size_text(split.shard_bytes)}, fingerprint {split.fingerprint}"
        )
        dropped = [f"{n:,} {DROP_REASONS.get(key, [key])[0]}" for key, n in split.dropped.items()]
        if isinstance(folder.config, WindowConfig):
            lines.append(f"    dropped: {'; '.join(dropped) or 'nothing'}")
    lines += (f"  {remark}" for remark in _remarks(folder))
    lines.append(f"  Fingerprint: {manifest.fingerprint}")
    return "\n".join(lines)


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _remarks(folder: Folder) -> list[str]:
    source, remarks = folder.manifest.source, []
    if source["kind"] == "audio":
        labels = (f"{label.name} ({label.kind})" for label in folder.schema.labels)
        remarks.append(f"Labels: {listing(labels, 100) or 'none'}")
    if skipped := source.get("skipped"):
        files = (f"{name} ({problem})" for name, problem in skipped.items())
        remarks.append(f"Skipped {len(skipped):,} bad files: {listing(files, 5)}")
    if clipped := source.get("clipped"):
        samples = sum(clipped.values())
        remarks.append(f"Clipped {samples:,} samples beyond full scale, in: {listing(clipped, 5)}")
    if leaks := source.get("in_two_splits"):
        groups = (" = ".join(group) for group in leaks)
        remarks.append(f"Identical audio in two splits, {len(leaks):,} times: {listing(groups, 5)}")
    return remarks


def build_report(folder: Folder, dataset: Dataset) -> str:
    """The summary, and the line that loads this very folder."""
    name = dataset.title(folder.config)
    if dataset.name != DATASET:
        name += f":{dataset.version}"
    arguments = [repr(name), f"split={next(iter(folder.splits))!r}"]
    if dataset.root != data_root(None):
        arguments.append(f"data_dir={str(dataset.root)!r}")
    return f"{summary(folder)}\nLoad it with: tfds.load({', '.join(arguments)})"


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
        "path": str(folder.path),
        "recipe": manifest.recipe,
        "audio": vars(folder.schema.audio),
        "source": manifest.source,
        "bytes": folder.size,
        "fingerprint": manifest.fingerprint,
        "splits": splits,
    }
