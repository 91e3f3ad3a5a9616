"""A stretch: some steps of a run, whose order, labels and requests are worked out together.

Each NumPy call and each request has a fixed cost, and Python is slow right after the kernel has
swept the processor's cache. So all that needs no sample is done here, for many steps at once.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nsynth_windowed.read.memory import Allocate
from nsynth_windowed.read.run import Run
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
            self._servers = self._examples.servers(run.features, chosen, fetched, self._changes)

    def serve(self, steps: range, memory: Mapping[str, Allocate]) -> list[dict[str, Any]]:
        """The whole batches of some neighbouring steps. `memory` gives the room for each track."""
        first = self.steps.index(steps.start)
        rows = slice(first * self._rows, (first + len(steps)) * self._rows)
        if self._run.augment.jitter:
            columns = self._moved(rows, memory)
        else:
            columns = {name: serve(rows, memory[name]) for name, serve in self._servers.items()}
        batches = list(map(self._unserved.pop, steps))
        for name, values in columns.items():
            *groups, key = name.split("/") if self._is_nested else [name]
            for number, level in enumerate(batches):
                for group in groups:
                    level = level.setdefault(group, {})
                level[key] = values[number * self._rows : (number + 1) * self._rows]
        return batches

    def _moved(self, rows: slice, memory: Mapping[str, Allocate]) -> dict[str, Array]:
        """The features that jitter changes, for some rows."""
        features, examples, chosen = self._run.features, self._examples, self._chosen.take(rows)
        bounds = self._run.selection.rms_bounds
        start, rms = examples.first_fitting(chosen, self._offers[rows], bounds)
        chosen = chosen.moved(start)
        columns = examples.scalars(examples.per_window.intersection(features), chosen)
        if "rms" in columns:
            columns["rms"] = rms
        changes = self._changes.take(rows) if self._changes else None
        for name, serve in examples.servers(features, chosen, changes=changes).items():
            columns[name] = serve(allocate=memory[name])
        return columns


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
