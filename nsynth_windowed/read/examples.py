"""From rows of the plan to examples, with the features that were asked for."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nsynth_windowed.errors import DataError
from nsynth_windowed.schema import Array, Label, to_float32, window_columns
from nsynth_windowed.store.gather import Gather

# Asked for like a feature, it gives each window's row in the recordings. No label has a capital.
RECORDING_ROW = "Recording"


class Examples:
    """One open split. It pickles as the way to open it again, whatever its size."""

    def __init__(self, opener: Callable[[], Gather], gather: Gather | None = None) -> None:
        self._opener = opener
        self.gather = gather or opener()
        self.labels = self.gather.schema.scalars(self.gather.config)
        self.all_features = ("audio", *(label.name for label in self.labels))
        self.per_window = {label.name for label in window_columns(self.gather.config)}
        self._columns: dict[str, Array] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self._opener, self.gather.fingerprint)

    def recording_column(self, name: str) -> Array:
        """A value per recording. Text is bytes, as from TFDS."""
        if name not in self._columns:
            column = self.gather.table[name]
            self._columns[name] = (
                column.cast("binary") if column.type == "string" else column
            ).to_numpy()
        return self._columns[name]

    def window_column(self, label: Label, rows: Array | slice) -> Array:
        plan = self.gather.plan
        return self.scalars([label.name], rows, plan.recording[rows], plan.start[rows])[label.name]

    def scalars(
        self, names: Sequence[str], rows: Any, recording: Any, start: Any
    ) -> dict[str, Any]:
        """Those of the named features that are not `audio`, for one row or for an array of rows."""
        gather, values = self.gather, {}
        for name in names:
            if name == "start":
                values[name] = np.int64(start)
            elif name == "rms":
                values[name] = gather.plan.rms[rows]
            elif name == "length":
                values[name] = np.minimum(gather.length[recording] - start, gather.require_window())
            elif name == RECORDING_ROW:
                values[name] = recording
            elif name != "audio":
                values[name] = self.recording_column(name)[recording]
        return values

    def served(self, stored: Array) -> Array:
        return stored if self.gather.config.pcm else to_float32(stored)

    def one(self, row: int, features: Sequence[str]) -> dict[str, Any]:
        plan = self.gather.plan
        recording, start = int(plan.recording[row]), int(plan.start[row])
        example = self.scalars(features, row, recording, start)
        if "audio" in features:
            audio = self.served(self.gather.one(row, recording, start))
            example["audio"] = audio if audio.flags.writeable else audio.copy()
        return example

    def many(
        self, rows: Array, features: Sequence[str], start: Array | None = None
    ) -> dict[str, Any]:
        """A flat dict of stacked features. `start` moves the windows inside their recordings."""
        plan = self.gather.plan
        recording = plan.recording[rows].astype(np.intp)
        start = plan.start[rows] if start is None else start
        batch = self.scalars(features, rows, recording, start)
        if "audio" in features:
            batch["audio"] = self.served(self.gather.many(rows, recording, start))
        return batch


def _reopen(opener: Callable[[], Gather], fingerprint: str) -> Examples:
    examples = Examples(opener)
    if examples.gather.fingerprint != fingerprint:
        raise DataError(
            f"The data changed after these windows were pickled: its fingerprint was {fingerprint} "
            f"and is {examples.gather.fingerprint}. Call nw.windows again."
        )
    return examples
