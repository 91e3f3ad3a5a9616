"""Batches as a `tf.data.Dataset`."""

from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from nsynth_windowed.read.examples import RECORDING_ROW
from nsynth_windowed.read.names import find_label
from nsynth_windowed.schema import Array, nest, window_columns

if TYPE_CHECKING:
    from nsynth_windowed.read.batches import Batches


def to_dataset(batches: "Batches", label: str | None, context: Any) -> Any:
    pieces = 1
    if context:
        batches, pieces = batches.for_replicas(context)
    target = None
    if label is not None:
        target = find_label(label, batches.examples.labels).name
        batches = batches.replace(features=("audio", target))
    # Each array that Python hands over is converted under the GIL, so TensorFlow looks up labels.
    tables = _label_tables(batches)
    own = [name for name in batches.features if name not in tables]
    batches = batches.replace(features=(*own, RECORDING_ROW))
    specs = _specs(batches, batches.host_rows // pieces)

    # Cutting a chunk into batches copies it, so a chunk that is one batch is passed as it is.
    stack = [-1] if batches.chunk_steps * pieces > 1 else []

    def read(chunk: Array) -> list[Array]:
        columns = batches.read_chunk(int(chunk))
        return [columns[name].reshape(*stack, *shape) for name, (shape, _) in specs.items()]

    def read_chunk(chunk: Any) -> Any:
        columns = tf.numpy_function(read, [chunk], [dtype for _, dtype in specs.values()])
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
    dataset = tf.data.Dataset.range(np.iinfo(np.int64).max if is_endless else batches.chunks)
    dataset = dataset.map(read_chunk, num_parallel_calls=batches.threads, deterministic=True)
    if stack:
        dataset = dataset.unbatch()
    count = tf.data.INFINITE_CARDINALITY if is_endless else len(batches) * pieces
    options = tf.data.Options()
    # Each host's rows are already its own; sharding them again would drop most.
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return dataset.apply(tf.data.experimental.assert_cardinality(count)).with_options(options)


def _label_tables(batches: "Batches") -> dict[str, Any]:
    """A value per recording, for each feature that is the same in all of its windows."""
    examples = batches.examples
    names = [name for name in batches.features if name not in ("audio", *examples.per_window)]
    with tf.device("CPU"):
        return {name: tf.constant(examples.recording_column(name)) for name in names}


def _specs(batches: "Batches", rows: int) -> dict[str, tuple[list[int], Any]]:
    """The shape and type of each feature of a batch."""
    gather = batches.examples.gather
    audio = gather.schema.audio
    specs: dict[str, Any] = {c.name: ([rows], c.dtype) for c in window_columns(gather.config)}
    specs[RECORDING_ROW] = ([rows], np.intp)
    served = audio.dtype if gather.config.pcm else np.float32
    specs["audio"] = ([rows, *audio.shape(gather.window)], served)
    chosen = {name: specs[name] for name in batches.features}
    return chosen | ({} if batches.unmasked is None else {"mask": ([rows], tf.bool)})
