"""A stretch: some steps of a run, whose order, labels and requests are worked out together.

Each NumPy call and each request has a fixed cost, and Python is slow right after the kernel has
swept the processor's cache. So all that needs no sample is done here, for many steps at once.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nsynth_windowed.read.memory import Allocate
from nsynth_windowed.read.run import Run
from nsynth_windowed.read.tracks import TrackReader
from nsynth_windowed.schema import Array, nest


class Stretch:
    """This host's batches of some steps. They lack their tracks until they are served, each once.

    Args:
        is_streamed: Whether to fetch their records now, and not pick them from mapped files later.
        is_nested: Whether batches are nested dicts, or have names such as "instrument/family".
    """

    def __init__(self, run: Run, steps: range, *, is_streamed: bool, is_nested: bool) -> None:
        self.steps, self._run, self._is_nested = steps, run, is_nested
        self._examples, self._rows = run.selection.examples, len(run.rows)
        split, augment = self._examples.split, run.augment
        first_positions = np.arange(steps.start, steps.stop, steps.step) * run.batch_size
        position = (first_positions[:, None] + np.array(run.rows)).ravel()
        self._chosen = chosen = run.selection.choose(run.schedule.index(position))

        scalars = self._examples.scalars(run.features, chosen)
        if run.schedule.unmasked is not None:
            scalars["mask"] = position < run.schedule.unmasked
        batches = _unstack(nest(scalars) if is_nested else scalars, len(steps))
        self._unserved = dict(zip(steps, batches, strict=True))

        window, self._changes = split.require_window(), None
        if run.changes_samples:
            values = window * split.schema.audio.channels
            self._changes = augment.changes(run.normalize, position, values)
        if augment.jitter:
            room = split.length[chosen.recording] - window
            self._offers = augment.offers(chosen.start, room, position, split.schema.grid)
        else:
            fetched = split.shards.fetch(chosen.row) if is_streamed and split.shards else None
            self._readers = self._examples.readers(run.features, chosen, fetched, self._changes)

    def serve(
        self, steps: range, buffer_steps: int, memory: Mapping[str, Allocate]
    ) -> list[dict[str, Any]]:
        """The whole batches of some neighbouring steps.

        Args:
            buffer_steps: How many of them share one array of each track.
            memory: Gives the room for those arrays, by track.
        """
        first, batches = self.steps.index(steps.start), list(map(self._unserved.pop, steps))
        rows = slice(first * self._rows, (first + len(steps)) * self._rows)
        if self._run.augment.jitter:
            readers, rows = self._move(rows, batches), slice(None)
        else:
            readers = self._readers
        for name, reader in readers.items():
            self._put(
                name, reader.in_buffers(rows, buffer_steps * self._rows, memory[name]), batches
            )
        return batches

    def _move(self, rows: slice, batches: list[dict[str, Any]]) -> dict[str, TrackReader]:
        """Jitter the rows of some batches, and give the readers of their tracks there."""
        features, examples, chosen = self._run.features, self._examples, self._chosen.take(rows)
        bounds = self._run.selection.rms_bounds
        start, rms = examples.first_fitting(chosen, self._offers[rows], bounds)
        chosen = chosen.moved(start)
        for name, values in examples.scalars(examples.per_window & {*features}, chosen).items():
            self._put(name, [rms if name == "rms" else values], batches)
        changes = self._changes.take(rows) if self._changes else None
        return examples.readers(features, chosen, changes=changes)

    def _put(self, name: str, buffers: list[Array], batches: list[dict[str, Any]]) -> None:
        """Give each batch its own rows of a feature."""
        *groups, key = name.split("/") if self._is_nested else [name]
        size = self._rows
        parts = [
            buffer[row : row + size] for buffer in buffers for row in range(0, len(buffer), size)
        ]
        for level, part in zip(batches, parts, strict=True):
            for group in groups:
                level = level.setdefault(group, {})
            level[key] = part


def _unstack(columns: dict[str, Any], steps: int) -> list[dict[str, Any]]:
    """A dict for each step, from a dict, nested or not, whose arrays hold the rows of all."""
    batches: list[dict[str, Any]] = [{} for _ in range(steps)]
    for name, values in columns.items():
        if isinstance(values, dict):
            parts: Any = _unstack(values, steps)
        else:
            parts = values.reshape(steps, len(values) // steps, *values.shape[1:])
        for batch, part in zip(batches, parts, strict=True):
            batch[name] = part
    return batches
