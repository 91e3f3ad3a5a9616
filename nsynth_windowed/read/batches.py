"""A run of batches. Batch k is a pure function of k, so hosts agree and a run resumes at once."""

import dataclasses
import itertools
import operator
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from nsynth_windowed.errors import UsageError, whole_number
from nsynth_windowed.plan.order import Order
from nsynth_windowed.read.augment import Augment, check_normalize
from nsynth_windowed.read.selection import Selection
from nsynth_windowed.read.steps import StepReader
from nsynth_windowed.schema import Array, nest
from nsynth_windowed.threads import thread_map


@dataclass(frozen=True, eq=False, repr=False)
class Batches:
    """One host's rows of every step of a run. Made by `Windows.batches` and `eval_batches`.

    Iterating reads ahead on all cores. `batches[k]` reads one batch, counted from `start_step`.

    Attributes:
        order: Gives an index into `ranking` for each position of the run.
        ranking: The selection's indices in the sequence that `order` counts in. None is its own.
        batch_size: Over all hosts together.
        end_step: Where the run ends, or None if it never does.
        unmasked: For evaluation, how many positions hold a window and no padding.
    """

    selection: Selection
    features: tuple[str, ...]
    order: Order
    ranking: Array | None
    batch_size: int
    steps_per_epoch: int
    end_step: int | None
    host: int = 0
    hosts: int = 1
    start_step: int = 0
    normalize: str | None = None
    augment: Augment = field(default_factory=Augment)
    unmasked: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "hosts", whole_number("hosts", self.hosts, 1))
        require_divisible(self.batch_size, self.hosts, "hosts")
        object.__setattr__(self, "host", whole_number("host", self.host, 0, self.hosts - 1))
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
        if split.config.pcm and (self.normalize or self.augment.changes_samples):
            raise UsageError(
                "_pcm serves samples as stored, so they cannot be normalized or changed. "
                f"Use {split.config.replace(pcm=False).name}."
            )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "reader"}

    def __repr__(self) -> str:
        steps = f"steps {self.start_step} to {'no end' if self.end_step is None else self.end_step}"
        return f"<Batches of {self.batch_size}, {steps}, host {self.host} of {self.hosts}>"

    def __len__(self) -> int:
        if self.end_step is None:
            raise TypeError("With epochs=None there is no last batch. Use steps_per_epoch.")
        return self.end_step - self.start_step

    def __bool__(self) -> bool:
        return self.end_step != self.start_step

    def __getitem__(self, index: int) -> dict[str, Any]:
        index = operator.index(index)
        if self.end_step is not None:
            index = range(len(self))[index]
        elif index < 0:
            raise IndexError("With epochs=None there is no last batch to count back from.")
        step = self.start_step + index
        return nest(self.reader.read(range(step, step + 1)))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(nest, self.flat_batches())

    def flat_batches(self) -> Iterator[dict[str, Array]]:
        """The batches with names such as "instrument/family", and not nested."""
        reader, rows = StepReader(self), self.host_rows
        numbers = itertools.count() if self.end_step is None else range(reader.chunks)
        for chunk in thread_map(reader.read_chunk, numbers, reader.threads):
            size = len(next(iter(chunk.values())))
            if size == rows:
                yield chunk
                continue
            for first in range(0, size, rows):
                yield {name: values[first : first + rows] for name, values in chunk.items()}

    def to_tf(self, label: str | None = None, *, input_context: Any = None) -> Any:
        """These batches as a `tf.data.Dataset` with static shapes and a known cardinality.

        Its iterators can be checkpointed.

        Args:
            label: Give `(audio, label)` pairs for Keras. Evaluation adds the mask as a weight.
            input_context: Under `distribute_datasets_from_function`, its argument. The dataset
                then holds this host's rows, cut into one batch for each of its replicas.
        """
        from nsynth_windowed.read.to_tf import to_dataset

        return to_dataset(self, label, input_context)

    def to_torch(self) -> Any:
        """These batches as a loader for PyTorch or Lightning: flat dicts of tensors.

        Under `torch.distributed`, each process gets its own rows of every step. One pass gives one
        epoch, and the next pass the next. `state_dict` and `load_state_dict` resume it exactly.
        """
        from nsynth_windowed.read.to_torch import TorchBatches

        return TorchBatches(self)

    def for_host(self, host: int, hosts: int, owner: str) -> "Batches":
        """The batches of the host that a framework names."""
        if (self.host, self.hosts) not in ((0, 1), (host, hosts)):
            raise UsageError(
                f"These batches are for host {self.host} of {self.hosts}, but {owner} is for "
                f"{host} of {hosts}. Leave out `host` and `hosts`."
            )
        return self.replace(host=host, hosts=hosts)

    def replace(self, **changes: Any) -> "Batches":
        return dataclasses.replace(self, **changes)

    @property
    def host_rows(self) -> int:
        return self.batch_size // self.hosts

    @cached_property
    def reader(self) -> StepReader:
        """The reader behind `batches[k]`."""
        return StepReader(self)


def require_divisible(batch_size: int, parts: int, what: str) -> None:
    if batch_size % parts:
        below = batch_size // parts * parts
        sizes = " or ".join(str(size) for size in (below, below + parts) if size)
        raise UsageError(
            f"A batch of {batch_size} cannot be shared equally by {parts} {what}. "
            f"A batch size of {sizes} would work."
        )
