"""Runs the window rule over a split's recordings, and remembers the result."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa

from nsynth_windowed.config import VERSION, Config
from nsynth_windowed.errors import UsageError
from nsynth_windowed.plan.cut import Cut, count_marks, count_windows, cut, energy_floor
from nsynth_windowed.plan.index import Plan, kept_windows, require_windows, shuffle
from nsynth_windowed.plan.order import id_keys
from nsynth_windowed.progress import bar, size_text
from nsynth_windowed.schema import MOST_RECORDING_BYTES, Array, Schema
from nsynth_windowed.store.cache import Cache
from nsynth_windowed.store.fingerprint import digest_of_blocks
from nsynth_windowed.store.notes import Notes
from nsynth_windowed.store.records import estimate_record_bytes
from nsynth_windowed.store.tables import column, plan_in, read_table, table_blocks, table_of
from nsynth_windowed.threads import thread_map

# A group of recordings is large enough to hide NumPy's overhead and small enough for the cache.
_GROUP_SAMPLES = 1 << 23
_GROUP_ROWS = 1 << 18
_BYTES_PER_PLANNED_WINDOW = 64
_MOST_WINDOWS = 2**31 - 1


def require_plannable(length: Array, schema: Schema, config: Config) -> None:
    """Refuse at once a config that cannot be cut, or whose plan could not be held in memory."""
    if config.is_notes:
        return
    schema.require_fit(config)
    window_bytes = estimate_record_bytes(schema, config, config.window)
    if window_bytes > MOST_RECORDING_BYTES:
        raise UsageError(
            f"A window of {config.name} takes {size_text(window_bytes)}, and a record holds "
            f"{size_text(MOST_RECORDING_BYTES)}. Take a shorter window."
        )
    windows = int(count_windows(length, length, config).sum())
    rows = max(windows, int(count_marks(length, config).max()))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if rows > min(_MOST_WINDOWS, memory // _BYTES_PER_PLANNED_WINDOW):
        raise UsageError(
            f"{config.name} would have up to {windows:,} windows "
            f"({size_text(windows * window_bytes)}). Planning them could take "
            f"{size_text(rows * _BYTES_PER_PLANNED_WINDOW)} of memory, and this machine has "
            f"{size_text(memory)}. Take a longer hop or window, or a subset such as _test. To "
            "train on every offset, use nw.windows with a long hop and Augment(jitter=...)."
        )


def cut_groups(notes: Notes, rows: Array, config: Config) -> Iterator[tuple[Array, Cut]]:
    """Cut these recordings in the order given, a group at a time, on all cores."""
    length, schema = notes.length[rows], notes.schema
    require_plannable(length, schema, config)
    mapped = notes.map()
    samples = mapped.file_map.data.view(schema.audio.dtype)
    origin = mapped.position // samples.itemsize
    work = count_windows(length, length, config) + count_marks(length, config)
    group = np.cumsum(np.maximum(length / _GROUP_SAMPLES, work / _GROUP_ROWS)).astype(np.int64)

    def cut_group(some: Array) -> tuple[Array, Cut]:
        channels = schema.audio.channels
        return some, cut(samples, origin[some], notes.length[some], channels, config, schema.grid)

    return thread_map(cut_group, np.split(rows, np.flatnonzero(np.diff(group)) + 1))


def _cut_all(notes: Notes, config: Config, title: str) -> Iterator[tuple[Array, Cut]]:
    """Cut every recording, in stored order, which reads each shard once from front to back."""
    with bar(title, len(notes), " recordings") as progress:
        for rows, result in cut_groups(notes, notes.whole.recording, config):
            yield rows, result
            progress.update(len(rows))


def make_plan(notes: Notes, config: Config, split: str) -> Plan:
    """The windows that a config keeps of a split, in their stored order."""
    if config.is_notes:
        return notes.whole
    require_plannable(notes.length, notes.schema, config)
    values = config.window * notes.schema.audio.channels
    groups = _cut_all(notes, config, f"Planning {split}")
    parts = (kept_windows(result, rows, values) for rows, result in groups)
    most = int(count_windows(notes.length, notes.length, config).sum())
    plan = shuffle(parts, most, id_keys(notes.ids))
    require_windows(plan, config, split)
    return plan


def remembered_plan(notes: Notes, config: Config, split: str, cache: Cache) -> Plan:
    """The plan from the cache, which is made and kept if it is not there."""
    if config.is_notes:
        return notes.whole

    def make() -> pa.Table:
        plan = make_plan(notes, config, split)
        return table_of(plan.columns, {"dropped": json.dumps(plan.dropped)})

    table = _remembered(cache, f"plan-{config.rule}-{VERSION}-{notes.fingerprint}.arrow", make)
    return plan_in(table, json.loads(table.schema.metadata[b"dropped"]))


def remembered_thresholds(notes: Notes, config: Config, cache: Cache) -> Array:
    """For each recording, the energy that the config makes a window of it exceed."""
    floor = energy_floor(config, notes.schema.audio.channels)
    if config.silence_threshold_db is None:
        return np.full(len(notes), floor)

    def make() -> pa.Table:
        threshold = np.empty(len(notes), np.int64)
        for rows, result in _cut_all(notes, config, "Measuring levels"):
            threshold[rows] = np.maximum(result.spans.threshold, floor)
        return table_of({"threshold": threshold}, {})

    name = f"thresholds-{config.rule}-{VERSION}-{notes.fingerprint}.arrow"
    return column(_remembered(cache, name, make), "threshold")


def _remembered(cache: Cache, name: str, make: Callable[[], pa.Table]) -> pa.Table:
    for path in cache.paths(name):
        table = _recall(path)
        if table is not None:
            return table
    table = make()
    table = table.replace_schema_metadata(_metadata(table) | {b"digest": _digest(table)})
    kept = cache.write(name, table_blocks(table))
    # The mapped file is shared between processes, where the arrays would be private.
    return (kept and _recall(kept)) or table


def _recall(path: Path) -> pa.Table | None:
    """A cached table. The cache is disposable, so a damaged file is the same as none."""
    with suppress(OSError, pa.ArrowException, LookupError, TypeError, ValueError):
        table = read_table(path)
        if _digest(table) == _metadata(table)[b"digest"]:
            return table
    return None


def _metadata(table: pa.Table) -> dict[bytes, bytes]:
    return table.schema.metadata or {}


def _digest(table: pa.Table) -> bytes:
    names = " ".join(table.column_names).encode()
    columns = [column(table, name).view(np.uint8).data for name in table.column_names]
    return digest_of_blocks([names, _metadata(table).get(b"dropped", b""), *columns]).encode()
