"""The plan of a whole split: its windows in their stored order, and what was dropped."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from nsynth_windowed.config import Config
from nsynth_windowed.errors import UsageError
from nsynth_windowed.plan.cut import Cut
from nsynth_windowed.plan.energy import rms_of
from nsynth_windowed.plan.order import combine
from nsynth_windowed.schema import Array

# The manifest's keys for what was dropped: the words for each, and what would keep more.
DROP_REASONS = {
    "silent_recordings": ("recordings that are all zeros", "add _notrim"),
    "short_recordings": ("recordings shorter than the window", "add _pad or take a shorter window"),
    "threshold_recordings": ("recordings with no window above the threshold", "raise _db<N>"),
    "min_recordings": ("recordings with no window above the min level", "raise or drop _min<N>"),
    "threshold_windows": ("windows below the silence threshold", None),
    "min_windows": ("windows below the min level", None),
}


@dataclass(frozen=True)
class Plan:
    """A row per window. `recording` counts in the split's recordings, which are sorted by id."""

    recording: Array
    start: Array
    rms: Array
    dropped: dict[str, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.start)

    @property
    def columns(self) -> dict[str, Array]:
        return {"recording": self.recording, "start": self.start, "rms": self.rms}

    @property
    def lost_recordings(self) -> int:
        """How many recordings have no window."""
        return sum(count for key, count in self.dropped.items() if key.endswith("_recordings"))

    def take(self, rows: slice | Array) -> Plan:
        return Plan(self.recording[rows], self.start[rows], self.rms[rows])


def kept_windows(cut: Cut, recordings: Array, values_per_window: int) -> Plan:
    """What a cut of these recordings keeps, still in order of start."""

    def having(windows: Array | slice) -> int:
        return len(np.unique(cut.recording[windows]))

    kept, spans = cut.kept, int(cut.spans.exists.sum())
    with_any, with_sound = having(slice(None)), having(cut.is_sound)
    dropped = {
        "silent_recordings": len(recordings) - spans,
        "short_recordings": spans - with_any,
        "threshold_recordings": with_any - with_sound,
        "min_recordings": with_sound - having(kept),
        "threshold_windows": int((~cut.is_sound).sum()),
        "min_windows": int((cut.is_sound & ~cut.is_loud).sum()),
    }
    return Plan(
        recordings[cut.recording[kept]].astype(np.int32),
        cut.start[kept].astype(np.int32),
        rms_of(cut.energy[kept], values_per_window),
        dropped,
    )


def shuffle(parts: Iterable[Plan], most: int, id_keys: Array) -> Plan:
    """Join parts of at most `most` windows in all, and sort them by the hash of (id, start).

    Columns are filled and reordered one at a time: there may be tens of millions of rows.
    """
    columns = [np.empty(most, dtype) for dtype in (np.int32, np.int32, np.float32)]
    keys = np.empty(most, np.uint64)
    dropped: Counter[str] = Counter()
    filled = 0
    for part in parts:
        rows = slice(filled, filled + len(part))
        for column, values in zip(columns, part.columns.values(), strict=True):
            column[rows] = values
        keys[rows] = combine(id_keys[part.recording], part.start)
        dropped.update(part.dropped)
        filled = rows.stop
    order = np.argsort(keys[:filled], kind="stable")
    del keys
    recording, start, rms = (columns.pop(0)[order] for _ in range(3))
    return Plan(recording, start, rms, dict(+dropped))


def require_windows(plan: Plan, config: Config, split: str) -> None:
    """Refuse an empty plan, and name the setting that emptied it."""
    if not len(plan):
        raise UsageError(
            f"{config.name} leaves the split {split!r} with no windows. "
            f"It has {describe_dropped(plan.dropped)}."
        )


def describe_dropped(dropped: Mapping[str, int]) -> str:
    """What a plan dropped in words, with the settings that would keep more."""
    phrases = []
    for key, count in dropped.items():
        words, remedy = DROP_REASONS.get(key, (key, None))
        phrases.append(f"{count:,} {words} ({remedy})" if remedy else f"{count:,} {words}")
    return "; ".join(phrases) or "nothing"
