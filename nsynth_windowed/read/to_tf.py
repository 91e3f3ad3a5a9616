"""Batches as a `tf.data.Dataset`."""

from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from nsynth_windowed.read.batches import require_divisible
from nsynth_windowed.read.examples import INDEX, RECORDING_ROW, find_name
from nsynth_windowed.read.steps import StepReader
from nsynth_windowed.schema import Array, nest

if TYPE_CHECKING:
    from nsynth_windowed.read.batches import Batches

_WORTH_CUTTING_STEPS = 3


def to_dataset(batches: "Batches", label: str | None, context: Any) -> Any:
    """What `Batches.to_tf` returns."""
    examples, replicas = batches.selection.examples, 1
    if context:
        host, hosts = context.input_pipeline_id, context.num_input_pipelines
        replicas = max(1, context.num_replicas_in_sync // hosts)
        require_divisible(batches.batch_size, replicas * hosts, "replicas")
        batches = batches.for_host(host, hosts, "the input context")
    target = None if label is None else find_name(label, examples.all_features)
    features = batches.features if target is None else ("audio", target)
    # Each array that Python hands over is converted under the GIL, so TensorFlow looks up labels.
    looked_up = [n for n in features if n in examples.labels and n not in examples.per_window]
    with tf.device("CPU"):
        tables = {
            n: tf.constant(examples.split.label_values(examples.labels[n])) for n in looked_up
        }
    own = [name for name in features if name not in tables]
    batches = batches.replace(features=(*own, RECORDING_ROW))
    reader, specs = StepReader(batches), _specs(batches, batches.host_rows // replicas)
    # Cutting a chunk into batches copies it, so a chunk that is one batch is passed as it is.
    if reader.chunk_steps <= _WORTH_CUTTING_STEPS:
        reader.chunk_steps = 1
    stack = [-1] if reader.chunk_steps * replicas > 1 else []

    def read(chunk: Array) -> list[Array]:
        columns = reader.read_chunk(int(chunk))
        return [columns[name].reshape(*stack, *shape) for name, (shape, _) in specs.items()]

    def read_chunk(chunk: Any) -> Any:
        # A chunk depends on its number alone, which is what lets an iterator be checkpointed.
        dtypes = [dtype for _, dtype in specs.values()]
        columns = tf.numpy_function(read, [chunk], dtypes, stateful=False)
        batch = dict(zip(specs, tf.nest.flatten(columns), strict=True))
        for name, (shape, _) in specs.items():
            batch[name].set_shape([None] * len(stack) + shape)
        recording = batch.pop(RECORDING_ROW)
        batch |= {name: tf.gather(table, recording) for name, table in tables.items()}
        if target is None:
            return nest(batch)
        weights = [tf.cast(batch["mask"], tf.float32)] if "mask" in batch else []
        return batch["audio"], batch[target], *weights

    is_endless = batches.end_step is None
    dataset = tf.data.Dataset.range(np.iinfo(np.int64).max if is_endless else reader.chunks)
    dataset = dataset.map(read_chunk, num_parallel_calls=reader.threads, deterministic=True)
    if stack:
        dataset = dataset.unbatch()
    count = tf.data.INFINITE_CARDINALITY if is_endless else len(batches) * replicas
    options = tf.data.Options()
    # There is nothing to tune, and the end of an epoch can wait for the tuner's next turn.
    options.autotune.enabled = False
    # Each host's rows are already its own; sharding them again would drop most.
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return dataset.apply(tf.data.experimental.assert_cardinality(count)).with_options(options)


def _specs(batches: "Batches", rows: int) -> dict[str, tuple[list[int], Any]]:
    """The shape and type of each feature that Python hands over for a batch."""
    examples = batches.selection.examples
    specs: dict[str, Any] = {RECORDING_ROW: ([rows], np.intp), INDEX: ([rows], np.int64)}
    specs |= {name: ([rows], examples.labels[name].dtype) for name in examples.per_window}
    for name, track in examples.tracks.items():
        is_scaled = name == "audio" and not examples.split.config.pcm
        shape = [rows, *track.example_shape(examples.items(name))]
        specs[name] = (shape, np.float32 if is_scaled else np.dtype(track.dtype))
    chosen = {name: specs[name] for name in batches.features}
    return chosen | ({} if batches.unmasked is None else {"mask": ([rows], tf.bool)})
