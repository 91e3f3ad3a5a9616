"""From rows of the plan to examples, with the features that were asked for."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nsynth_windowed.errors import UsageError, choices
from nsynth_windowed.schema import FLOAT_STEP, Array, Label, to_float32, window_columns
from nsynth_windowed.store.samples import Located
from nsynth_windowed.store.split import Split

# The feature that gives an example's row in its `Windows`, on request.
INDEX = "index"
# Asked for like a feature, it gives each window's row in the recordings. No label has a colon.
RECORDING_ROW = ":recording"
# Samples go through all their steps this many at a time, so that they stay in the cache. Smaller
# pieces lose more than that gains, as threads then wait for the GIL between NumPy's calls.
PIECE_VALUES = 1 << 19


@dataclass(slots=True)
class Chosen:
    """Some windows, or one: their indices in their `Windows`, and their rows in the plan."""

    index: Any
    row: Any
    recording: Any
    start: Any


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
        return Chosen(
            index, row, plan.recording[row].astype(np.intp), plan.start[row].astype(np.int64)
        )

    def scalars(self, features: Iterable[str], chosen: Chosen) -> dict[str, Any]:
        """Those of the features that are no tracks."""
        split, values = self.split, {}
        for name in features:
            if name in self.per_window:
                values[name] = self._of_window(name, chosen)
            elif name in self.labels:
                values[name] = split.label_values(self.labels[name]).take(chosen.recording, 0)
            elif name == INDEX:
                values[name] = np.int64(chosen.index)
            elif name == RECORDING_ROW:
                values[name] = chosen.recording
        return values

    def _of_window(self, name: str, chosen: Chosen) -> Any:
        if name == "start":
            return chosen.start
        if name == "rms":
            return self.split.plan.rms[chosen.row]
        inside = self.split.length[chosen.recording] - chosen.start
        return np.minimum(inside, self.split.config.window)

    def one(self, chosen: Chosen, features: Sequence[str]) -> dict[str, Any]:
        """A flat dict of one example, of any length."""
        example = self.scalars(features, chosen)
        names = [name for name in features if name in self.tracks]
        located = self.split.locate(chosen.row, chosen.recording, chosen.start) if names else None
        for name in names:
            assert located
            track = self.tracks[name]
            items = track.items(self.split.config)
            inside = values = located.view(track, items)
            if name == "audio" and not self.split.config.pcm:
                values = to_float32(inside)
            if track.hop and items and len(values) < items:
                values = np.pad(values, [(0, items - len(values))] + [(0, 0)] * len(track.shape))
            example[name] = values.copy() if values is inside else values
        return example

    def many(self, chosen: Chosen, features: Sequence[str]) -> dict[str, Any]:
        """A flat dict of stacked examples."""
        batch = self.scalars(features, chosen)
        if not self.tracks.keys().isdisjoint(features):
            located = self.split.locate(chosen.row, chosen.recording, chosen.start)
            batch |= self.arrays(features, located)
            if "audio" in features:
                batch["audio"] = self.audio(located)
        return batch

    def arrays(self, features: Iterable[str], located: Located) -> dict[str, Array]:
        """Those of the features that are tracks beside the audio, stacked."""
        tracks = [self.tracks[name] for name in features if name in self.tracks and name != "audio"]
        return {track.name: located.read(track, self.items(track.name)) for track in tracks}

    def items(self, name: str) -> int:
        """How many items of a track every example has."""
        return self.tracks[name].items(self.split.config) or self.split.require_window()

    def audio(self, located: Located) -> Array:
        """The samples as they are served, stacked."""
        track, window = self.tracks["audio"], self.items("audio")
        if self.split.config.pcm or track.dtype == "float32":
            return located.read(track, window)
        rows, audio = located.rows(track, window), self.empty_audio(len(located.position))
        flat = audio.reshape(len(audio), window * track.item_bytes // 2)
        at_once = max(1, PIECE_VALUES // flat.shape[1])
        for first in range(0, len(audio), at_once):
            piece = flat[first : first + at_once]
            piece[:] = rows.copy(first, first + at_once).view(np.int16)
            piece *= FLOAT_STEP
        return audio

    def empty_audio(self, rows: int) -> Array:
        """Room for float32 samples, aligned to 64 bytes: TensorFlow takes that without a copy."""
        shape = (rows, *self.tracks["audio"].example_shape(self.items("audio")))
        size = rows * shape[1] * self.split.schema.audio.channels
        room = np.empty(size + 16, np.float32)
        return room[-room.__array_interface__["data"][0] % 64 // 4 :][:size].reshape(shape)


def _spellings(full_name: str) -> list[str]:
    """`family` is `instrument/family`, and `instrument` is `instrument/label`."""
    group, _, member = full_name.lower().rpartition("/")
    short = group if group and member == "label" else member
    return [short, short.replace("-", "_"), member, full_name.lower()]


def find_name(name: str, known: Sequence[str]) -> str:
    """The full name that a user means by a short one."""
    if name in known:
        return name
    found = [full for full in known if str(name).lower() in _spellings(full)]
    if len(found) > 1:
        raise UsageError(f"{name!r} may mean several features. {choices(name, found)}")
    if not found:
        short_names = (_spellings(full)[0] for full in known)
        raise UsageError(f"There is no label {name!r}. {choices(name, short_names)}")
    return found[0]
