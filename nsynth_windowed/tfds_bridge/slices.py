"""From a TFDS split expression to the runs of stored records that it means."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nsynth_windowed.errors import UsageError, command
from nsynth_windowed.plan.order import share
from nsynth_windowed.store.folder import Folder, choose_split
from nsynth_windowed.store.shards import Shards
from nsynth_windowed.tfds_bridge import internals


@dataclass(frozen=True)
class Slice:
    """Some rows of a prepared split."""

    name: str
    shards: Shards
    rows: range


def slices_of(folder: Folder, info: Any, split: Any, context: Any = None) -> list[Slice]:
    """The rows that a split expression names, or with an `InputContext`, one host's share."""
    manifest, written = folder.manifest, list(internals.split_slices(split))
    for part in written:
        choose_split(part.split_name, folder.splits, f"{manifest.name}/{manifest.config}")
    ranges = internals.split_ranges(info, split)
    shards = {name: Shards(folder, name) for name in dict(ranges)}
    for part in written:
        if part.unit == "%" and part.from_:
            _require_no_leak(shards[part.split_name], part)
    if context:
        ranges = _host_share(ranges, split, context)
    return [Slice(name, shards[name], rows) for name, rows in ranges if rows]


def _require_no_leak(shards: Shards, part: Any) -> None:
    if np.bincount(shards.plan.recording).max() == 1:
        return
    manifest, config = shards.folder.manifest, shards.folder.config
    rest = round(part.from_ % 100)
    notes = config.notes if config.collection else config.notes.replace(subset=part.split_name)
    build = command(
        "build",
        config.replace(subset=None).name,
        source=f"{manifest.name}/{notes.name}",
        name="my_notes",
        splits=f"{rest},{100 - rest}",
    )
    raise UsageError(
        f"The slice {part.split_name}[{part.from_:g}%:] is refused: each recording's overlapping "
        "windows are shuffled over the whole split, so the rest of the split has nearly all of "
        "the same recordings, and validation on it would leak. Use an official split such as "
        f"'valid', or make splits by recording: {build}"
    )


def _host_share(
    ranges: list[tuple[str, range]], split: Any, context: Any
) -> list[tuple[str, range]]:
    """This host's run of the examples. The stock reader deals out whole files, unevenly."""
    total, hosts = sum(len(rows) for _, rows in ranges), context.num_input_pipelines
    if hosts > total:
        raise UsageError(f"{split} has {total} examples, too few for {hosts} hosts. Use fewer.")
    own, passed, parts = share(total, hosts, context.input_pipeline_id), 0, []
    for name, rows in ranges:
        parts.append((name, rows[max(0, own.start - passed) : max(0, own.stop - passed)]))
        passed += len(rows)
    return parts
