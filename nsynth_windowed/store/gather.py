"""From rows of a plan to their samples, out of `notes` or out of prepared windows."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view

from nsynth_windowed.config import Config
from nsynth_windowed.errors import UsageError
from nsynth_windowed.plan.windows import Plan
from nsynth_windowed.schema import Array, Schema
from nsynth_windowed.store.fingerprint import split_fingerprint
from nsynth_windowed.store.folder import Folder
from nsynth_windowed.store.mapping import SampleMap
from nsynth_windowed.store.recordings import Recordings


@dataclass(frozen=True)
class Gather:
    """One split, open for reading.

    Attributes:
        table: The split's recordings.
        locate: From (rows of the plan, their recordings, their starts) to positions in `source`.
        has_notes: Whether whole recordings are at hand, so that any start can be read.
    """

    schema: Schema
    config: Config
    table: pa.Table
    plan: Plan
    fingerprint: str
    source: SampleMap
    locate: Callable[[Any, Any, Any], Any]
    has_notes: bool

    @classmethod
    def from_notes(cls, recordings: Recordings, config: Config, plan: Plan) -> "Gather":
        schema = recordings.schema
        source, origin = recordings.open(example_bytes(schema, config))
        channels = np.int64(schema.audio.channels)

        def locate(rows: Any, recording: Any, start: Any) -> Any:
            return origin[recording] + start * channels

        fingerprint = split_fingerprint(recordings.fingerprint, config, plan)
        return cls(schema, config, recordings.table, plan, fingerprint, source, locate, True)

    @classmethod
    def from_shards(cls, folder: Folder, split: str) -> "Gather":
        schema, config, entry = folder.schema, folder.config, folder.splits[split]
        source = SampleMap(folder.shards(split), schema.audio.dtype, example_bytes(schema, config))
        plan, shard, offset = folder.index(split)

        def locate(rows: Any, recording: Any, start: Any) -> Any:
            return source.position(shard[rows], offset[rows])

        table = folder.table(entry.recordings)
        return cls(schema, config, table, plan, entry.fingerprint, source, locate, False)

    def served_as(self, config: Config) -> "Gather":
        """The same split under a config that differs only in its subset or in _pcm."""
        return dataclasses.replace(self, config=config)

    @cached_property
    def length(self) -> Array:
        """Of each recording."""
        return self.table["length"].to_numpy()

    @cached_property
    def window(self) -> int | None:
        """The length of every example, or None for whole recordings of different lengths."""
        return self.schema.example_length(self.config)

    def require_window(self) -> int:
        if self.window is None:
            raise UsageError(
                "These recordings differ in length, so they cannot be stacked. Take them one by "
                "one, or use a window config; one with _pad keeps every sample."
            )
        return self.window

    @cached_property
    def _every_window(self) -> Array:
        values = self.require_window() * self.schema.audio.channels
        return sliding_window_view(self.source.samples, values)

    @cached_property
    def _is_padded(self) -> bool:
        return getattr(self.config, "pad", False)

    def many(self, rows: Array, recording: Array, start: Array) -> Array:
        """A new array of stored samples, of shape (rows, window[, channels])."""
        audio, window = self.schema.audio, self.require_window()
        position = self.locate(rows, recording, start)
        self.source.prefetch(position, window * audio.frame_bytes)
        samples = self._every_window[position].reshape(len(rows), *audio.shape(window))
        self.zero_padding(samples, recording, start)
        return samples

    def zero_padding(self, samples: Array, recording: Array, start: Array) -> None:
        """Set whatever lies past the recordings' ends to zero, in place."""
        if self._is_padded:
            left = self.length[recording] - start
            for row in np.flatnonzero(left < samples.shape[1]).tolist():
                samples[row, left[row] :] = 0

    def one(self, row: int, recording: Any, start: Any) -> Array:
        """One example of any length. Unless it is padded, this is a read-only view."""
        audio = self.schema.audio
        size = self.window or int(self.length[recording])
        position = int(self.locate(row, recording, start))
        self.source.prefetch(position, size * audio.frame_bytes)
        values = self.source.samples[position : position + size * audio.channels]
        samples = values.reshape(audio.shape(size))
        if self._is_padded:
            samples = samples.copy()
            samples[self.length[recording] - start :] = 0
        return samples


def example_bytes(schema: Schema, config: Config) -> int | None:
    length = schema.example_length(config)
    return length and length * schema.audio.frame_bytes
