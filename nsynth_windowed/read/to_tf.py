"""Batches as a `tf.data.Dataset`."""

from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from nsynth_windowed.read.names import find_label
from nsynth_windowed.schema import Array, nest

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
    rows = batches.host_rows // pieces
    specs = _specs(batches, rows)

    def read(chunk: Array) -> list[Array]:
        columns = batches.read_chunk(int(chunk))
        return [columns[name].reshape(-1, *spec.shape) for name, spec in specs.items()]

    def read_chunk(chunk: Any) -> dict[str, Any]:
        columns = tf.numpy_function(read, [chunk], [spec.dtype for spec in specs.values()])
        for column, spec in zip(columns, specs.values(), strict=True):
            column.set_shape([None, *spec.shape])
        return dict(zip(specs, columns, strict=True))

    def arrange(batch: dict[str, Any]) -> Any:
        if target is None:
            return nest(batch)
        weights = [tf.cast(batch["mask"], tf.float32)] if "mask" in batch else []
        return batch["audio"], batch[target], *weights

    is_endless = batches.end_step is None
    dataset = tf.data.Dataset.range(np.iinfo(np.int64).max if is_endless else batches.chunks)
    dataset = dataset.map(read_chunk, num_parallel_calls=batches.threads + 1, deterministic=True)
    dataset = dataset.unbatch().map(arrange)
    count = tf.data.INFINITE_CARDINALITY if is_endless else len(batches) * pieces
    options = tf.data.Options()
    # Each host's rows are already its own; sharding them again would drop most.
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return dataset.apply(tf.data.experimental.assert_cardinality(count)).with_options(options)


def _specs(batches: "Batches", rows: int) -> dict[str, Any]:
    gather = batches.examples.gather
    audio = gather.schema.audio
    specs = {
        label.name: tf.TensorSpec([rows], tf.string if label.kind == "text" else label.dtype)
        for label in batches.examples.labels
    }
    served = audio.dtype if gather.config.pcm else np.float32
    specs["audio"] = tf.TensorSpec([rows, *audio.shape(gather.window)], served)
    chosen = {name: specs[name] for name in batches.features}
    return chosen | ({} if batches.unmasked is None else {"mask": tf.TensorSpec([rows], tf.bool)})
