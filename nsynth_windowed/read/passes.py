"""Which steps each pass over a loader gives, and where in its run the loader stands."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from nsynth_windowed.errors import UsageError
from nsynth_windowed.read.iterator import Restarting
from nsynth_windowed.read.run import Run

Batch = TypeVar("Batch")


class _Pass:
    """The steps of one pass, and how many epochs were finished when it began."""

    steps = range(0)
    finished_before = 0


class Passes:
    """The passes over a run, an epoch each. Evaluation has one epoch, which every pass gives.

    A pass that is left after its first batch was a peek, and its epoch comes again. One that is
    left later is followed by the next shuffle, but uses up none of the run's epochs.

    Attributes:
        step: The step after the last batch that was given.
    """

    def __init__(self, run: Run) -> None:
        self._length, self._end_step = run.steps_per_epoch, run.end_step
        self._is_evaluation = run.is_evaluation
        self.resume(run.start_step)

    def resume(self, step: int) -> None:
        """Go on from a step. Until a pass gets under way, all steps before it count as given."""
        self._resumed_at = step % self._length if self._is_evaluation else step
        self.set_epoch(step // self._length)

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass give this epoch."""
        self._next_epoch = self._finished_epochs = 0 if self._is_evaluation else epoch
        self.step = max(self._next_epoch * self._length, self._resumed_at)
        self._under_way: _Pass | None = None

    def new(self, read: Callable[[range], Iterator[Batch]]) -> Iterator[Batch]:
        """A pass, whose batches `read` gives. Its first `next` decides which epoch it is."""
        pass_ = _Pass()
        return Restarting(lambda given: self._give(pass_, given, read))

    def _give(
        self, pass_: _Pass, given: int, read: Callable[[range], Iterator[Batch]]
    ) -> Iterator[Batch]:
        if not given:
            first = self._next_epoch * self._length
            pass_.steps = range(max(first, self._resumed_at), first + self._length)
            pass_.finished_before = self._finished_epochs
        steps = pass_.steps
        try:
            for step, batch in zip(steps[given:], read(steps[given:]), strict=True):
                if step > steps.start:
                    self._count(pass_, step + 1)
                elif self._under_way is None:  # A peek during another pass leaves the step alone.
                    self._under_way, self.step = pass_, step + 1
                yield batch
            if len(steps) < 2:
                self._count(pass_, steps.stop)
        finally:
            if self._under_way is pass_:
                self._under_way = None

    def _count(self, pass_: _Pass, step: int) -> None:
        """Record that a pass is no peek, and has come as far as this step."""
        if self._end_step is not None and pass_.finished_before * self._length >= self._end_step:
            raise UsageError(
                f"These batches end with epoch {self._end_step // self._length - 1}, and epoch "
                f"{pass_.finished_before} is asked for. Give `batches` more, or epochs=None."
            )
        if pass_.steps:
            self._under_way, self.step, self._resumed_at = pass_, step, 0
        if not self._is_evaluation:
            self._next_epoch = pass_.steps.stop // self._length
            self._finished_epochs = pass_.finished_before + (step == pass_.steps.stop)
