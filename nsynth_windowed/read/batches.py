"""A run of batches. Batch k is a pure function of k, so hosts agree and a run resumes at once."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nsynth_windowed.errors import UsageError, listing, whole_number
from nsynth_windowed.plan.energy import rms_of, row_energy
from nsynth_windowed.read.augment import Augment, apply_normalize, check_normalize
from nsynth_windowed.read.examples import Examples
from nsynth_windowed.schema import Array, nest
from nsynth_windowed.threads import cores, thread_map

# Small batches are read several at a time, and orders are worked out for many such chunks at a
# time, because each NumPy call has a fixed cost.
_CHUNK_VALUES = 1 << 20
_MOST_CHUNK_ROWS = 4096
_ORDER_ROWS = 1 << 13
_MOST_THREADS = 4


@dataclass(frozen=True, eq=False, repr=False)
class Batches:
    """One host's rows of every step of a run. Made by `Windows.batches` and `eval_batches`.

    Attributes:
        batch_size: Over all hosts together.
        end_step: Where the run ends, or None if it never does.
        unmasked: For evaluation, how many positions hold a window and no padding.
    """

    examples: Examples
    features: tuple[str, ...]
    order: Callable[[Array], Array]
    batch_size: int
    steps_per_epoch: int
    end_step: int | None
    host: int
    hosts: int
    start_step: int = 0
    normalize: str | None = None
    augment: Augment = field(default_factory=Augment)
    seed: int = 0
    unmasked: int | None = None
    _ordered: dict[int, Array] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        require_divisible(self.batch_size, whole_number("hosts", self.hosts, 1), "hosts")
        whole_number("host", self.host, 0, self.hosts - 1)
        whole_number("start_step", self.start_step, 0, self.end_step)
        check_normalize(self.normalize)
        gather = self.examples.gather
        gather.require_window()
        if not isinstance(self.augment, Augment):
            raise UsageError(f"augment must be an nw.Augment(...), not {self.augment!r}.")
        if self.augment.jitter and not gather.has_notes:
            raise UsageError(
                "jitter reads outside the prepared windows, and so needs `notes`. Build or copy "
                "that config into the same data folder, and open the windows by name."
            )
        if gather.config.pcm and (self.normalize or self.augment.changes_samples):
            raise UsageError(
                "_pcm serves samples as stored, so they cannot be normalized or changed. "
                f"Use {gather.config.replace(pcm=False).name}."
            )

    def __repr__(self) -> str:
        steps = f"steps {self.start_step} to {'no end' if self.end_step is None else self.end_step}"
        return f"<Batches of {self.batch_size}, {steps}, host {self.host} of {self.hosts}>"

    def __len__(self) -> int:
        if self.end_step is None:
            raise TypeError("With epochs=None there is no last batch. Use steps_per_epoch.")
        return self.end_step - self.start_step

    def __bool__(self) -> bool:
        return self.end_step != self.start_step

    def __iter__(self) -> Iterator[dict[str, Any]]:
        chunks = itertools.count() if self.end_step is None else range(self.chunks)
        rows = self.host_rows
        for chunk in thread_map(self.read_chunk, chunks, self.threads):
            for first in range(0, len(next(iter(chunk.values()))), rows):
                yield nest({name: values[first : first + rows] for name, values in chunk.items()})

    def to_tf(self, label: str | None = None, *, input_context: Any = None) -> Any:
        """These batches as a `tf.data.Dataset` with static shapes and a known cardinality.

        Args:
            label: Give `(audio, label)` pairs for Keras. Evaluation adds the mask as a weight.
            input_context: Under `distribute_datasets_from_function`, its argument. The dataset
                then holds this host's rows, cut into one batch for each of its replicas.
        """
        from nsynth_windowed.read.to_tf import to_dataset

        return to_dataset(self, label, input_context)

    def for_replicas(self, context: Any) -> "tuple[Batches, int]":
        """The batches of the host that an `InputContext` names, and how many replicas it has."""
        host, hosts = context.input_pipeline_id, context.num_input_pipelines
        if (self.host, self.hosts) not in ((0, 1), (host, hosts)):
            raise UsageError(
                f"These batches are for host {self.host} of {self.hosts}, but the input context is "
                f"for {host} of {hosts}. Leave out `host` and `hosts`."
            )
        replicas = max(1, context.num_replicas_in_sync // hosts)
        require_divisible(self.batch_size, replicas * hosts, "replicas")
        return self.replace(host=host, hosts=hosts), replicas

    def replace(self, **changes: Any) -> "Batches":
        return dataclasses.replace(self, **changes)

    @property
    def threads(self) -> int:
        return min(cores(), _MOST_THREADS)

    @property
    def host_rows(self) -> int:
        return self.batch_size // self.hosts

    @property
    def chunk_steps(self) -> int:
        gather = self.examples.gather
        values = gather.require_window() * gather.schema.audio.channels
        return max(1, min(_CHUNK_VALUES // values, _MOST_CHUNK_ROWS) // self.host_rows)

    @property
    def chunks(self) -> int:
        return -(-len(self) // self.chunk_steps)

    def _positions(self, first_chunk: int, chunks: int) -> Array:
        first = self.start_step + first_chunk * self.chunk_steps
        end = first + chunks * self.chunk_steps
        step = np.arange(first, end if self.end_step is None else min(end, self.end_step))
        own_rows = np.arange(self.host_rows) + self.host * self.host_rows
        return (step[:, None] * self.batch_size + own_rows).ravel()

    def _rows(self, chunk: int) -> Array:
        chunk_rows = self.chunk_steps * self.host_rows
        at_once = max(1, _ORDER_ROWS // chunk_rows)
        block, place = divmod(chunk, at_once)
        if (rows := self._ordered.get(block)) is None:
            rows = self.order(self._positions(block * at_once, at_once))
            # Threads may be in two neighbouring blocks at once.
            for old in [old for old in self._ordered.copy() if abs(old - block) > 1]:
                self._ordered.pop(old, None)
            self._ordered[block] = rows
        return rows[place * chunk_rows : (place + 1) * chunk_rows]

    def read_chunk(self, chunk: int) -> dict[str, Array]:
        """The rows of `chunk_steps` steps, as one flat dict. Safe from any thread."""
        rows, position = self._rows(chunk), self._positions(chunk, 1)
        batch = self._read(rows, position)
        if "audio" in batch:
            self._transform(batch["audio"], rows, position, batch.get("start"))
        if self.unmasked is not None:
            batch["mask"] = position < self.unmasked
        return {name: batch[name] for name in batch if name in self.features or name == "mask"}

    def _read(self, rows: Array, position: Array) -> dict[str, Array]:
        gather = self.examples.gather
        if not self.augment.jitter:
            return self.examples.many(rows, self.features)
        room = gather.length[gather.plan.recording[rows]] - gather.require_window()
        start = self.augment.moved(gather.plan.start[rows], room, position, self.seed)
        needs_level = "rms" in self.features
        batch = self.examples.many(rows, (*self.features, "start", *["audio"] * needs_level), start)
        if needs_level:
            audio = batch["audio"].reshape(len(rows), -1)
            batch["rms"] = rms_of(row_energy(audio), audio.shape[1])
        return batch

    def _transform(self, audio: Array, rows: Array, position: Array, start: Array | None) -> None:
        flat = audio.reshape(len(audio), -1)
        if self.normalize:
            apply_normalize(flat, self.normalize)
        if self.augment.changes_samples:
            self.augment.apply(flat, position, self.seed)
        if self.augment.noise_db is not None:
            plan = self.examples.gather.plan
            start = plan.start[rows] if start is None else start
            self.examples.gather.zero_padding(audio, plan.recording[rows], start)


def require_divisible(batch_size: int, parts: int, what: str) -> None:
    if batch_size % parts:
        below = batch_size // parts * parts
        sizes = listing(size for size in (below, below + parts) if size).replace(", ", " or ")
        raise UsageError(
            f"A batch of {batch_size} cannot be shared equally by {parts} {what}. "
            f"A batch size of {sizes} would work."
        )
