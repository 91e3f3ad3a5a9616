"""The description of a run of batches. It reads nothing."""

import dataclasses
import sys
from dataclasses import dataclass, field
from typing import Any, Self

from nsynth_windowed.errors import UsageError, whole_number
from nsynth_windowed.plan.order import Order
from nsynth_windowed.read.augment import Augment, check_normalize
from nsynth_windowed.read.hosts import Share, require_divisible
from nsynth_windowed.read.selection import Selection
from nsynth_windowed.schema import Array


@dataclass(frozen=True, eq=False)
class Schedule:
    """Which window of a selection comes at each position of a run.

    Attributes:
        order: Gives an index into `ranking` for each position.
        ranking: The selection's indices in the sequence that `order` counts in. None is its own.
        batch_size: Over all hosts together.
        arguments: Those of `Windows.batches` that chose the order.
        unmasked: For evaluation, how many positions hold a window and no padding.
    """

    order: Order
    ranking: Array | None
    batch_size: int
    steps_per_epoch: int
    arguments: dict[str, Any]
    unmasked: int | None = None

    def index(self, position: Array) -> Array:
        """The selection's index of the window at each position."""
        index = self.order(position)
        return index if self.ranking is None else self.ranking[index]


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """All that decides one host's batches.

    Attributes:
        end_step: Where the run ends, or None if it never does.
    """

    selection: Selection
    features: tuple[str, ...]
    schedule: Schedule
    share: Share
    start_step: int = 0
    end_step: int | None = None
    normalize: str | None = None
    augment: Augment = field(default_factory=Augment)

    def __post_init__(self) -> None:
        require_divisible(self.batch_size, self.share.hosts or 1, "hosts")
        start_step = whole_number("start_step", self.start_step, 0, self.end_step)
        object.__setattr__(self, "start_step", start_step)
        check_normalize(self.normalize)
        split = self.selection.examples.split
        split.require_window()
        if self.augment.jitter and not split.notes:
            raise UsageError(
                "jitter reads outside the prepared windows, and so needs `notes` on a local disk. "
                "Build or pull that config into the data folder, and open the windows by name."
            )
        if split.config.pcm and self.changes_samples:
            raise UsageError(
                "_pcm serves samples as stored, so they cannot be normalized or changed. "
                f"Use {split.config.replace(pcm=False).name}."
            )

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    @property
    def batch_size(self) -> int:
        """The rows of a step, over all hosts together."""
        return self.schedule.batch_size

    @property
    def steps_per_epoch(self) -> int:
        return self.schedule.steps_per_epoch

    @property
    def steps(self) -> range:
        """The steps to give. An endless run has as many as positions can be counted for."""
        never = sys.maxsize // self.batch_size
        return range(self.start_step, never if self.end_step is None else self.end_step)

    @property
    def rows(self) -> range:
        """This host's rows of each step."""
        return self.share.rows(self.batch_size)

    @property
    def is_evaluation(self) -> bool:
        return self.schedule.unmasked is not None

    @property
    def changes_samples(self) -> bool:
        return bool(self.normalize) or self.augment.changes_samples

    @property
    def name(self) -> dict[str, Any]:
        """What decides the samples at each step, over all hosts, in plain values."""
        augment, selection = self.augment, self.selection
        least, most = selection.rms_bounds if augment.jitter else (0, 1)
        is_drawn = bool(augment.jitter) or augment.changes_samples
        return {
            "fingerprint": selection.fingerprint,
            "batch_size": self.batch_size,
            **self.schedule.arguments,
            "normalize": self.normalize,
            "jitter": augment.jitter,
            "min_rms": float(least),
            "max_rms": float(min(most, 1)),
            "gain_db": list(map(float, augment.gain_range)),
            "polarity": bool(augment.polarity),
            "noise_db": None if augment.noise_db is None else float(augment.noise_db),
            "the seed of augment": augment.seed if is_drawn else None,
        }
