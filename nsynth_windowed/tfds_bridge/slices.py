"""From a TFDS split expression to the runs of stored records that it means."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nsynth_windowed.errors import UsageError
from nsynth_windowed.plan.order import share
from nsynth_windowed.store.folder import Folder, choose_split
from nsynth_windowed.store.locations import data_dir_argument
from nsynth_windowed.store.shards import Shards
from nsynth_windowed.tfds_bridge import internals


@dataclass(frozen=True)
class Slice:
    """Some rows of a prepared split."""

    name: str
    shards: Shards
    rows: range


def split_names(folder: Folder, info: Any, splits: Sequence[Any]) -> list[str]:
    """The splits that some split expressions read. An error if the folder lacks one."""
    manifest = folder.manifest
    for part in (part for split in splits for part in internals.split_slices(split)):
        choose_split(part.split_name, folder.splits, f"{manifest.name}/{manifest.config}")
    return [name for split in splits for name, _ in internals.split_ranges(info, split)]


def slices_of(folder: Folder, info: Any, split: Any, context: Any = None) -> list[Slice]:
    """The rows that a split expression names, or with an `InputContext`, one host's share."""
    ranges = internals.split_ranges(info, split)
    shards = {name: Shards(folder, name) for name in dict(ranges)}
    if context:
        ranges = _host_share(ranges, split, context)
    return [Slice(name, shards[name], rows) for name, rows in ranges if rows]


def require_no_leak(folder: Folder, info: Any, splits: Sequence[Any]) -> None:
    """Refuse the split expressions of one call if they set a part of a split against its rest.

    That is a slice which begins at a percentage or is counted from the end, and different slices
    of one split as different datasets. `train[40:]` alone skips what a run has had, and
    `even_splits` deals a split out to hosts.
    """
    for name in folder.splits:
        each = {
            tuple(part for part in internals.split_slices(split) if _is_part_of(part, name))
            for split in splits
        }
        parts = [part for slices in each for part in slices]
        are_several = len(each - {()}) > 1
        refused = [part for part in parts if are_several or _is_tail(part)]
        if refused and np.bincount(Shards(folder, name).plan.recording).max() > 1:
            raise _leak_error(folder, info, name, refused)


def _is_part_of(part: Any, name: str) -> bool:
    return part.split_name == name and (bool(part.from_) or part.to is not None)


def _is_tail(part: Any) -> bool:
    return bool(part.from_) and (part.unit == "%" or part.from_ < 0)


def _leak_error(folder: Folder, info: Any, name: str, parts: Sequence[Any]) -> UsageError:
    ranges = [rows for part in parts for _, rows in internals.split_ranges(info, part)]
    cut = max(rows.start for rows in ranges) or min(rows.stop for rows in ranges)
    percent = int(np.clip(round(100 * cut / folder.splits[name].examples), 1, 99))
    if parts[0].unit == "%" and parts[0].from_:
        percent = round(parts[0].from_ % 100) or 1
    config = folder.config
    notes = f"{folder.manifest.name}/{config.notes.name}:{folder.manifest.version}"
    where = data_dir_argument(folder.directory)
    build = (
        f"nw.build({config.replace(subset=None).name!r}, "
        f"source=nw.windows({notes!r}, {name!r}{where}), name='my_notes', "
        f"splits='{percent},{100 - percent}'{where})"
    )
    return UsageError(
        f"Slicing {' and '.join(sorted(set(map(_spelling, parts))))} is refused: each recording's "
        "overlapping windows are shuffled over the whole split, so the rest of the split has "
        "nearly all of the same recordings, and validation on it would leak. Use an official "
        f"split such as 'valid', or make splits by recording: {build}"
    )


def _spelling(part: Any) -> str:
    """A slice as it is typed."""
    unit = "" if part.unit == "abs" else part.unit
    first, end = ("" if bound is None else f"{bound:.12g}{unit}" for bound in (part.from_, part.to))
    return f"{part.split_name}[{first}:{end}]"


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
