"""Reads the steps of a run, ahead of whoever iterates over them.

One thread prepares the next *stretch* of steps. The others each take a *chunk* of the present one
through the kernel. Both begin small, so that the first batch comes at once and a peek costs little.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from nsynth_windowed.plan.order import Blocks
from nsynth_windowed.read.memory import Allocate, Recycler, aligned_bytes
from nsynth_windowed.read.run import Run
from nsynth_windowed.read.stretch import Stretch
from nsynth_windowed.read.tracks import MOST_BUFFERS
from nsynth_windowed.schema import Array
from nsynth_windowed.threads import cores, thread_map

_MOST_THREADS = 16
# The chunks that are under way share this. The longer each is, the less the GIL is needed.
_READ_AHEAD_BYTES = 192 << 20
_BUFFER_BYTES, _MOST_BUFFER_STEPS = 1 << 22, 64
_FIRST_STRETCH_ROWS, _MOST_STRETCH_ROWS = 1 << 13, 1 << 17
_MOST_STRETCH_STEPS = 512
_SCATTERED_STRETCH_ROWS = 512


class StepReader:
    """Reads any steps of a run. What is read ahead belongs to an iterator, and not to this.

    Args:
        finish: Turns a batch, as a flat dict, into what is given. It runs on the reading threads.
            Without it, batches are given as nested dicts.

    Attributes:
        buffer_steps: How many small batches in a row share one buffer of memory.
    """

    def __init__(self, run: Run, finish: Callable[[dict[str, Array]], Any] | None = None) -> None:
        self._run, self._finish = run, finish
        examples, self._rows = run.selection.examples, len(run.rows)
        tracks = examples.tracks.keys() & run.features
        self._step_bytes = {name: examples.served_bytes(name) * self._rows for name in tracks}
        all_bytes = max(1, sum(self._step_bytes.values()))
        self._threads = min(cores(), _MOST_THREADS)
        self.buffer_steps = min(max(1, _BUFFER_BYTES // all_bytes), _MOST_BUFFER_STEPS)
        chunk_bytes = _READ_AHEAD_BYTES // (self._threads + 1)
        self._most_buffers = min(
            max(1, chunk_bytes // all_bytes // self.buffer_steps), MOST_BUFFERS
        )
        self._memory = {
            name: Recycler(self.buffer_steps * size, (self._threads + 3) * self._most_buffers)
            for name, size in self._step_bytes.items()
        }

    def one(self, step: int) -> Any:
        """A single batch, for which nothing else is read."""
        stretch = self._stretch(range(step, step + 1), is_streamed=False)
        memory = dict.fromkeys(self._step_bytes, aligned_bytes)
        return self._chunk(stretch, memory, stretch.steps)[0]

    def iterate(self, steps: range) -> Iterator[Any]:
        """The batches of these steps, read ahead on all cores."""
        threads, is_streamed = self._threads, self._is_streamed(steps)

        def chunk_steps(first: int) -> int:
            buffers_before = steps.index(first) // self.buffer_steps
            return min(1 + buffers_before // threads, self._most_buffers) * self.buffer_steps

        prepare = partial(self._stretch, is_streamed=is_streamed)
        stretches = _cut(steps, partial(self._stretch_steps, steps, is_streamed))
        for stretch in thread_map(prepare, stretches, workers=1, ahead=1):
            serve = partial(self._chunk, stretch, self._memory)
            for batches in thread_map(serve, _cut(stretch.steps, chunk_steps), threads, ahead=1):
                yield from batches

    def _is_streamed(self, steps: range) -> bool:
        """Whether records are fetched from prepared shards, and not picked from mapped files."""
        run, split = self._run, self._run.selection.examples.split
        if not (self._step_bytes and split.shards) or run.augment.jitter:
            return False
        are_neighbours = isinstance(run.schedule.order, Blocks) and steps.step == 1
        if are_neighbours:
            split.shards.require_whole()
        return split.is_remote or are_neighbours

    def _stretch_steps(self, steps: range, is_streamed: bool, first: int) -> int:
        """How many of the steps the stretch has that begins with `first`."""
        order, per_epoch = self._run.schedule.order, self._run.steps_per_epoch
        if is_streamed and isinstance(order, Blocks):
            # The steps up to the end of the block. Blocks begin anew with each epoch.
            place = first % per_epoch
            return min(order.block_steps - place % order.block_steps, per_epoch - place)
        rows = min(_FIRST_STRETCH_ROWS + 4 * steps.index(first) * self._rows, _MOST_STRETCH_ROWS)
        rows = _SCATTERED_STRETCH_ROWS if is_streamed else rows
        count = min(max(1, rows // self._rows), _MOST_STRETCH_STEPS)
        return count // self.buffer_steps * self.buffer_steps or count

    def _stretch(self, steps: range, is_streamed: bool) -> Stretch:
        return Stretch(self._run, steps, is_streamed=is_streamed, is_nested=not self._finish)

    def _chunk(self, stretch: Stretch, memory: Mapping[str, Allocate], steps: range) -> list[Any]:
        batches = stretch.serve(steps, self.buffer_steps, memory)
        return list(map(self._finish, batches)) if self._finish else batches


def _cut(steps: range, length_from: Callable[[int], int]) -> Iterator[range]:
    """The steps in parts, each as long as `length_from` says for its first step."""
    while steps:
        length = length_from(steps.start)
        yield steps[:length]
        steps = steps[length:]
