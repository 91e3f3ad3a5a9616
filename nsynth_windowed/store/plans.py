"""Runs the window rule over a split's recordings, and remembers the result."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa

from nsynth_windowed.config import VERSION, Config, WindowConfig
from nsynth_windowed.errors import UsageError
from nsynth_windowed.locks import locked
from nsynth_windowed.plan.cut import Cut, count_marks, count_windows, cut
from nsynth_windowed.plan.order import id_keys
from nsynth_windowed.plan.windows import Plan, kept_windows, require_windows, shuffle
from nsynth_windowed.progress import bar, size_text
from nsynth_windowed.schema import MOST_RECORDING_BYTES, Array, AudioFormat
from nsynth_windowed.store.fingerprint import plan_digest
from nsynth_windowed.store.recordings import Recordings
from nsynth_windowed.store.tables import plan_in, read_table, write_table
from nsynth_windowed.threads import thread_map

# A group of recordings is large enough to hide NumPy's overhead and small enough for the cache.
_GROUP_SAMPLES = 1 << 23
_GROUP_ROWS = 1 << 18
_BYTES_PER_PLANNED_WINDOW = 64
_MOST_WINDOWS = 2**31 - 1


def require_plannable(length: Array, audio: AudioFormat, config: WindowConfig) -> None:
    """Refuse at once a config whose plan could not be held in memory."""
    window_bytes = config.window_size * audio.frame_bytes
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


def cut_groups(
    recordings: Recordings, rows: Array, config: WindowConfig
) -> Iterator[tuple[Array, Cut]]:
    """Cut these recordings in the order given, a group at a time, on all cores."""
    length, audio = recordings.length[rows], recordings.schema.audio
    require_plannable(length, audio, config)
    source, origin = recordings.open()
    work = count_windows(length, length, config) + count_marks(length, config)
    group = np.cumsum(np.maximum(length / _GROUP_SAMPLES, work / _GROUP_ROWS)).astype(np.int64)

    def cut_group(some: Array) -> tuple[Array, Cut]:
        lengths = recordings.length[some]
        return some, cut(source.samples, origin[some], lengths, audio.channels, config)

    return thread_map(cut_group, np.split(rows, np.flatnonzero(np.diff(group)) + 1))


def make_plan(recordings: Recordings, config: Config, split: str) -> Plan:
    whole = recordings.whole()
    if not isinstance(config, WindowConfig):
        return whole
    # The stored order reads each shard of `notes` once, from front to back.
    groups = cut_groups(recordings, whole.recording, config)
    values = config.window_size * recordings.schema.audio.channels

    def parts() -> Iterator[Plan]:
        with bar(f"Planning {split}", len(recordings), " recordings") as progress:
            for rows, result in groups:
                yield kept_windows(result, rows, values)
                progress.update(len(rows))

    most = int(count_windows(recordings.length, recordings.length, config).sum())
    plan = shuffle(parts(), most, id_keys(recordings.ids))
    require_windows(plan, config, split)
    return plan


def cache_folders(dataset_directory: Path) -> list[Path]:
    """Beside the data, where all hosts find it; failing that, in the user's own cache."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return [dataset_directory / ".plans", Path(home) / "nsynth_windowed" / "plans"]


def remembered_plan(
    recordings: Recordings, config: Config, split: str, caches: Sequence[Path]
) -> Plan:
    """The plan from the first cache that has it. A new one goes to the first that takes it."""
    name = f"{config.rule}-{VERSION}-{recordings.fingerprint}.arrow"
    paths = [cache / name for cache in caches]
    if plan := next(filter(None, map(_recall, paths)), None):
        return plan
    for path in paths:
        with suppress(OSError), locked(path):
            if recalled := _recall(path):
                return recalled
            plan = plan or make_plan(recordings, config, split)
            metadata = {"dropped": json.dumps(plan.dropped), "digest": plan_digest(plan)}
            write_table(path, pa.table(plan.columns, metadata=metadata))
            # The mapped file is shared between processes, where the arrays would be private.
            return _recall(path) or plan
    return plan or make_plan(recordings, config, split)


def _recall(path: Path) -> Plan | None:
    """The cache is disposable, so a damaged file is the same as none."""
    with suppress(OSError, pa.ArrowException, LookupError, TypeError, ValueError):
        table = read_table(path)
        table.validate()
        plan = plan_in(table, json.loads(table.schema.metadata[b"dropped"]))
        if plan_digest(plan).encode() == table.schema.metadata[b"digest"]:
            return plan
    return None
