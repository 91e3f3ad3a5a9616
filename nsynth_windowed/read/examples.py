"""From rows of the plan to examples, with the features that were asked for."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nsynth_windowed.errors import UsageError
from nsynth_windowed.label_names import find_name
from nsynth_windowed.read.augment import Changes
from nsynth_windowed.read.tracks import TrackReader, load_kernel
from nsynth_windowed.schema import Array, Label, Track, window_columns
from nsynth_windowed.store.shards import Fetched
from nsynth_windowed.store.split import Split

# The feature that gives an example's row in its `Windows`, on request.
INDEX = "index"
# Asked for like a feature, it gives each window's row in the recordings. No label has a colon.
RECORDING_ROW = ":recording"


@dataclass(slots=True)
class Chosen:
    """Some windows, or one: their indices in their `Windows`, and their rows in the plan."""

    index: Any
    row: Any
    recording: Any
    start: Any

    def take(self, some: slice) -> Chosen:
        return Chosen(self.index[some], self.row[some], self.recording[some], self.start[some])

    def moved(self, start: Array) -> Chosen:
        """The same windows at other starts."""
        return Chosen(self.index, self.row, self.recording, start)


class Examples:
    """The features of an open split."""

    def __init__(self, split: Split) -> None:
        self.split, self.tracks = split, split.schema.tracks
        self.labels = {label.name: label for label in split.schema.scalars(split.config)}
        self.per_window = {label.name for label in window_columns(split.config)}
        self.all_features = (*reversed(self.tracks), *self.labels)

    def __reduce__(self) -> tuple[Any, ...]:
        return Examples, (self.split,)

    def find_label(self, name: str, *, per_recording: bool = False) -> Label:
        """The label that a user means."""
        known = [n for n in self.labels if not (per_recording and n in self.per_window)]
        return self.labels[find_name(name, known)]

    def find_features(self, names: str | Iterable[str]) -> tuple[str, ...]:
        """Full feature names. A group, such as `qualities`, stands for all of its members."""
        features: list[str] = []
        for name in [names] if isinstance(names, str) else names:
            group = [full for full in self.all_features if full.startswith(f"{name}/")]
            features += group or [find_name(name, [*self.all_features, INDEX])]
        if not features:
            raise UsageError("No features were chosen. Name some, such as ['audio'], or give None.")
        return tuple(dict.fromkeys(features))

    def choose(self, index: Any, row: Any) -> Chosen:
        plan = self.split.plan
        return Chosen(index, row, np.intp(plan.recording[row]), np.int64(plan.start[row]))

    def scalars(self, features: Iterable[str], chosen: Chosen) -> dict[str, Any]:
        """Those of the features that are no tracks."""
        split, recording, values = self.split, chosen.recording, {}
        for name in features:
            if name in self.per_window:
                values[name] = self._of_window(name, chosen)
            elif name in self.labels:
                column = split.label_values(self.labels[name])
                # Indexing is quicker, but would give one example's flags as a view.
                is_flags = column.ndim > 1
                values[name] = column.take(recording, 0) if is_flags else column[recording]
            elif name == INDEX:
                values[name] = np.int64(chosen.index)
            elif name == RECORDING_ROW:
                values[name] = recording
        return values

    def _of_window(self, name: str, chosen: Chosen) -> Any:
        if name == "start":
            return chosen.start
        if name == "rms":
            return self.split.plan.rms[chosen.row]
        return self._unpadded(chosen, self.split.config.window)

    def _unpadded(self, chosen: Chosen, window: int) -> Any:
        """How many of each window's samples lie inside its recording."""
        return np.minimum(self.split.length[chosen.recording] - chosen.start, window)

    def one(self, chosen: Chosen, features: Sequence[str]) -> dict[str, Any]:
        """A flat dict of one example, of any length."""
        example = self.scalars(features, chosen)
        return example | {
            name: reader.all()[0, ...] for name, reader in self.readers(features, chosen).items()
        }

    def many(self, chosen: Chosen, features: Sequence[str]) -> dict[str, Any]:
        """A flat dict of stacked examples."""
        batch = self.scalars(features, chosen)
        return batch | {
            name: reader.all() for name, reader in self.readers(features, chosen).items()
        }

    def readers(
        self,
        features: Iterable[str],
        chosen: Chosen,
        fetched: Fetched | None = None,
        changes: Changes | None = None,
    ) -> dict[str, TrackReader]:
        """A reader for each of the features that are tracks. `changes` are made to the audio."""
        tracks = [self.tracks[name] for name in features if name in self.tracks]
        if not tracks:
            return {}
        located = self.split.locate(chosen.row, chosen.recording, chosen.start, fetched)
        readers = {}
        for track in tracks:
            if track.items(self.split.config) is None and not np.ndim(chosen.index):
                items = int(located.extent(track)[1]) // track.item_bytes
            else:
                items = self.items(track.name)
            if track.name == "audio" and (changes or self.served_dtype(track) != track.dtype):
                unpadded = self._unpadded(chosen, items)
                readers[track.name] = TrackReader(located, track, items, unpadded, changes)
            else:
                readers[track.name] = TrackReader(located, track, items)
        return readers

    def items(self, name: str) -> int:
        """How many items of a track every example has."""
        return self.tracks[name].items(self.split.config) or self.split.require_window()

    def served_bytes(self, name: str) -> int:
        """The bytes that a track takes in one example, as it is served."""
        track = self.tracks[name]
        return self.items(name) * math.prod(track.shape) * self.served_dtype(track).itemsize

    def served_dtype(self, track: Track) -> np.dtype[Any]:
        """The type in which a track's values are served."""
        is_scaled = track.name == "audio" and not self.split.config.pcm
        return np.dtype(np.float32 if is_scaled else track.dtype)

    def first_fitting(
        self, chosen: Chosen, offers: Array, rms_bounds: tuple[float, float]
    ) -> tuple[Array, Array]:
        """For each window, the first of the starts offered that keeps its level within bounds.

        Those are the config's thresholds and `rms_bounds`. Gives the starts, and the RMS there.
        """
        split, track, window = self.split, self.tracks["audio"], self.items("audio")
        whole = split.locate(chosen.row, chosen.recording, 0)
        assert whole.file_map
        whole.file_map.require_uncut()
        # The first offer is nearly always taken.
        first_position = whole.position + offers[:, 0] * track.item_bytes
        whole.file_map.prefetch(first_position, window * track.item_bytes)
        stored, channels = whole.data.view(track.dtype), split.schema.audio.channels
        return load_kernel().first_fitting(
            stored,
            whole.position // stored.itemsize,
            split.length[chosen.recording] * channels,
            offers,
            channels,
            window,
            split.thresholds[chosen.recording],
            *np.array(rms_bounds, np.float32),
        )
