"""Batches as a `tf.data.Dataset`, each of whose iterators owns an iterator of ours."""

import itertools
import secrets
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from nsynth_windowed.errors import UsageError
from nsynth_windowed.label_names import find_name
from nsynth_windowed.read.examples import INDEX, RECORDING_ROW
from nsynth_windowed.read.hosts import Share, require_divisible
from nsynth_windowed.read.memory import aligned_bytes, joined
from nsynth_windowed.read.run import Run
from nsynth_windowed.read.steps import StepReader
from nsynth_windowed.read.tf_calls import call_python
from nsynth_windowed.schema import Array, nest


def to_dataset(run: Run, label: str | None, context: Any) -> Any:
    """What `Batches.to_tf` returns."""
    examples, replicas = run.selection.examples, 1
    if context:
        replicas = max(1, context.num_replicas_in_sync // context.num_input_pipelines)
        require_divisible(run.batch_size, replicas * context.num_input_pipelines, "replicas")
        run = run.replace(share=_share_of(context, run.share))
    target = None if label is None else find_name(label, examples.all_features)
    features = run.features if target is None else ("audio", target)
    # Each array that Python hands over is converted under the GIL, so TensorFlow looks up labels.
    looked_up = [n for n in features if n in examples.labels and n not in examples.per_window]
    with tf.device("CPU"):
        tables = {
            n: tf.constant(examples.split.label_values(examples.labels[n])) for n in looked_up
        }
    own = [name for name in features if name not in tables]
    run = run.replace(features=(*own, RECORDING_ROW))

    def finish(batch: dict[str, Any]) -> Any:
        recording = batch.pop(RECORDING_ROW)
        batch |= {name: tf.gather(table, recording) for name, table in tables.items()}
        if target is None:
            return nest(batch)
        weights = [tf.cast(batch["mask"], tf.float32)] if "mask" in batch else []
        return batch["audio"], batch[target], *weights

    dataset = _Handover(run, replicas).dataset(finish)
    count = tf.data.INFINITE_CARDINALITY if run.end_step is None else len(run.steps) * replicas
    options = tf.data.Options()
    # Each host's rows are already its own; sharding them again would drop most.
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return dataset.apply(tf.data.experimental.assert_cardinality(count)).with_options(options)


def _share_of(context: Any, given: Share) -> Share:
    share = Share(context.input_pipeline_id, context.num_input_pipelines)
    if given.host not in (None, share.host) or given.hosts not in (None, share.hosts):
        raise UsageError(
            f"These batches are for {given}, but the input context is for {share}. Leave out "
            "`host` and `hosts`."
        )
    return share


class _Handover:
    """Hands batches to TensorFlow's iterators, from an iterator of ours for each.

    What a call gives depends on its step alone, so an iterator can be checkpointed. It also gives a
    *ticket*: a number that TensorFlow keeps for its iterator's next call, and that leads to the
    batches which have been read ahead. They are let go when the ticket is.
    """

    def __init__(self, run: Run, replicas: int) -> None:
        self._steps = run.steps
        self._specs = specs = _specs(run, len(run.rows) // replicas)
        self._reader = StepReader(run, lambda batch: [batch[name] for name in specs])
        # Small batches are handed over together, which saves calls and costs a copy.
        self._at_once = self._reader.buffer_steps
        self._stack = [-1] if self._at_once * replicas > 1 else []
        self._read_ahead: dict[tuple[int, int], Iterator[list[Array]]] = {}

    def dataset(self, finish: Any) -> Any:
        """The batches, each of which has passed through `finish` as a flat dict of tensors."""

        def next_batches(state: Any, _: Any) -> Any:
            dtypes = [tf.int64, *(dtype for _, dtype in self._specs.values())]
            ticket, *columns = call_python(self._read, state, dtypes)
            ticket.set_shape([1])
            for column, (shape, _) in zip(columns, self._specs.values(), strict=True):
                column.set_shape([None] * len(self._stack) + shape)
            batch = dict(zip(self._specs, columns, strict=True))
            return (state[0] + self._at_once, ticket), finish(batch)

        # The step is in the state, so that a call which fails is made again.
        first = np.int64(self._steps.start), np.zeros(1, np.int64)
        dataset = tf.data.Dataset.from_tensors(0).repeat().scan(first, next_batches)
        dataset = dataset.take(len(self._steps[:: self._at_once])).prefetch(1)
        return dataset.unbatch() if self._stack else dataset

    def _read(self, step: Array, ticket: Array) -> list[Array]:
        """A new ticket, and the columns of the batches that begin at a step."""
        first = int(step)
        batches = self._read_ahead.pop((int(ticket[0]), first), None)
        batches = batches or self._reader.iterate(range(first, self._steps.stop))
        columns = zip(*itertools.islice(batches, self._at_once), strict=True)
        shapes = ([*self._stack, *shape] for shape, _ in self._specs.values())
        return [
            self._ticket_for(batches, first + self._at_once),
            *map(np.reshape, map(joined, columns), shapes),
        ]

    def _ticket_for(self, batches: Iterator[list[Array]], next_step: int) -> Array:
        # TensorFlow keeps an aligned array itself, where it would copy another.
        ticket = aligned_bytes(8).view(np.int64)
        ticket[0] = number = secrets.randbits(63)
        self._read_ahead[number, next_step] = batches
        weakref.finalize(ticket.base, self._read_ahead.pop, (number, next_step), None)
        return ticket


def _specs(run: Run, rows: int) -> dict[str, tuple[list[int], Any]]:
    """The shape and type of each feature that Python hands over for a batch."""
    examples = run.selection.examples
    specs: dict[str, Any] = {RECORDING_ROW: ([rows], np.intp), INDEX: ([rows], np.int64)}
    specs |= {name: ([rows], examples.labels[name].dtype) for name in examples.per_window}
    for name in examples.tracks.keys() & run.features:
        track = examples.tracks[name]
        specs[name] = (
            [rows, *track.example_shape(examples.items(name))],
            examples.served_dtype(track),
        )
    chosen = {name: specs[name] for name in run.features}
    return chosen | ({"mask": ([rows], tf.bool)} if run.is_evaluation else {})
