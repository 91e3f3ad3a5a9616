"""Some windows of an open split, in some order."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nsynth_windowed.read.examples import Chosen, Examples
from nsynth_windowed.schema import Array
from nsynth_windowed.store.fingerprint import selection_fingerprint


@dataclass(frozen=True, eq=False)
class Selection:
    """Rows of a split's plan.

    Attributes:
        rows: None is all of them in their stored order, and takes no memory.
        rms_bounds: The least and the greatest level that were asked for, which jitter keeps to.
        side: The recordings of the split that a `holdout` has left here, before any filter.
    """

    examples: Examples
    rows: Array | None = None
    rms_bounds: tuple[float, float] = (0.0, np.inf)
    side: Array | None = None

    def __len__(self) -> int:
        return len(self.examples.split.plan if self.rows is None else self.rows)

    @cached_property
    def fingerprint(self) -> str:
        split = self.examples.split
        if self.rows is None or np.array_equal(self.rows, np.arange(len(split.plan))):
            return split.fingerprint
        return selection_fingerprint(split.fingerprint, self.rows)

    def plan_rows(self, index: Any = slice(None)) -> Any:
        """The rows of the plan for an index, a slice or an array of indices."""
        return index if self.rows is None else self.rows[index]

    def choose(self, index: Any) -> Chosen:
        return self.examples.choose(index, self.plan_rows(index))

    @property
    def recording(self) -> Array:
        """The recording of each window."""
        return self.examples.split.plan.recording[self.plan_rows()]
