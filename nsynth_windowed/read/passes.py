"""Which steps each pass over a loader gives, and where in its run the loader stands."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from nsynth_windowed.errors import UsageError
from nsynth_windowed.read.iterator import Restarting
from nsynth_windowed.read.run import Run
from nsynth_windowed.read.state import Bookmark


@dataclass
class _Pass:
    """One pass. Its steps are decided by its first `next`.

    Attributes:
        advances: Whether the pass after it is of the next epoch.
        epoch: How many epochs were finished when it began.
    """

    advances: bool
    steps: range = range(0)
    epoch: int = 0


class Passes:
    """The passes over a run, an epoch each. Evaluation has one epoch, which every pass gives.

    A pass that is left after its first batch was a peek, and changes nothing. One that is left
    later is *short*: the next shuffle follows it, but it uses up none of the run's epochs.
    """

    def __init__(self, run: Run) -> None:
        self._length, self._end_step = run.steps_per_epoch, run.end_step
        self._is_evaluation = run.is_evaluation
        self.resume(Bookmark(run.start_step))

    def resume(self, bookmark: Bookmark) -> None:
        """Go on from a bookmark. Until a pass gets under way, all earlier steps count as given."""
        self._resumed_at = bookmark.step % self._length if self._is_evaluation else bookmark.step
        self._earlier_short_passes, self.bookmark = bookmark.short_passes, bookmark
        self.set_epoch(self.epoch)

    @property
    def epoch(self) -> int:
        """The first epoch that is not finished."""
        return self.bookmark.step // self._length - self.bookmark.short_passes

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass give this epoch."""
        self._next_epoch = 0 if self._is_evaluation else epoch
        self._next_step = (self._next_epoch + self._earlier_short_passes) * self._length
        self.bookmark = Bookmark(max(self._next_step, self._resumed_at), self._earlier_short_passes)
        self._under_way: _Pass | None = None

    def new[Batch](
        self, read: Callable[[range], Iterator[Batch]], *, advances: bool
    ) -> Iterator[Batch]:
        """A pass, whose batches `read` gives. `advances` is whether the next epoch follows it."""
        pass_ = _Pass(advances and not self._is_evaluation)
        return Restarting(lambda given: self._give(pass_, given, read))

    def _give[Batch](
        self, pass_: _Pass, given: int, read: Callable[[range], Iterator[Batch]]
    ) -> Iterator[Batch]:
        if not given:
            first = max(self._next_step, self._resumed_at)
            pass_.steps, pass_.epoch = (
                range(first, self._next_step + self._length),
                self._next_epoch,
            )
        steps, bookmark_before_peek = pass_.steps, None
        try:
            for step, batch in zip(steps[given:], read(steps[given:]), strict=True):
                if step > steps.start:
                    bookmark_before_peek = None
                    self._count(pass_, step + 1)
                elif self._under_way is None:  # A peek during another pass moves no bookmark.
                    bookmark_before_peek = self.bookmark
                    self._move(pass_, step + 1)
                yield batch
            if len(steps) < 2:
                bookmark_before_peek = None
                self._count(pass_, steps.stop)
        finally:
            if self._under_way is pass_:
                self._under_way, self.bookmark = None, bookmark_before_peek or self.bookmark

    def _move(self, pass_: _Pass, step: int) -> None:
        shuffle = pass_.steps.stop // self._length - 1
        self._under_way, self.bookmark = pass_, Bookmark(step, shuffle - pass_.epoch)

    def _count(self, pass_: _Pass, step: int) -> None:
        """Record that a pass is no peek, and has come as far as this step."""
        if self._end_step is not None and pass_.epoch * self._length >= self._end_step:
            raise UsageError(
                f"These batches end with epoch {self._end_step // self._length - 1}, and epoch "
                f"{pass_.epoch} is asked for. Give `batches` more, or epochs=None."
            )
        if step >= self._resumed_at:
            self._resumed_at = 0
            self._move(pass_, step)
        if pass_.advances:
            self._next_step = pass_.steps.stop
            self._next_epoch = pass_.epoch + (step == pass_.steps.stop)
