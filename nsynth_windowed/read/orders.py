"""Which row of the plan each position of a run gets: for training, and for evaluation."""

from dataclasses import dataclass

import numpy as np

from nsynth_windowed.plan import steps
from nsynth_windowed.schema import Array


@dataclass(frozen=True)
class Shuffled:
    rows: Array | None
    windows: int
    per_epoch: int
    seed: int

    def __call__(self, position: Array) -> Array:
        chosen = steps.shuffled(position, self.windows, self.per_epoch, self.seed)
        return chosen if self.rows is None else self.rows[chosen]


@dataclass(frozen=True)
class Balanced:
    rows_by_class: Array
    class_sizes: Array
    seed: int

    def __call__(self, position: Array) -> Array:
        return self.rows_by_class[steps.balanced(position, self.class_sizes, self.seed)]


@dataclass(frozen=True)
class InOrder:
    """Positions past the end repeat the last window, and are masked."""

    rows: Array

    def __call__(self, position: Array) -> Array:
        return self.rows[np.minimum(position, len(self.rows) - 1)]
