"""The reader behind `tfds.load`. It parses records a batch at a time, where TFDS takes one."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

from nsynth_windowed.errors import UsageError
from nsynth_windowed.features import Waveform, decode_samples
from nsynth_windowed.schema import flat_items, nest
from nsynth_windowed.tfds_bridge.record_stream import Records, is_mixed
from nsynth_windowed.tfds_bridge.slices import Slice

_PARSED_AT_ONCE_BYTES = 1 << 21
_MOST_PARSED_AT_ONCE = 1024
# TFDS keeps a dataset in memory if it is no larger than this, and its order never changes.
_MOST_CACHED_BYTES = 250 << 20


def read(
    info: Any,
    slices: Sequence[Slice],
    *,
    batch_size: int | None,
    shuffle_files: bool,
    decoders: Any,
    read_config: Any,
    as_supervised: bool,
) -> Any:
    """What `as_dataset` gives for one split expression."""
    if not slices:
        raise UsageError("That slice of the split has no examples. Widen it.")
    if as_supervised and not info.supervised_keys:
        raise UsageError(f"as_supervised=True, but {info.name} has no label called 'label'.")
    examples = sum(len(one.rows) for one in slices)
    size = examples if batch_size == -1 else batch_size
    records = Records(slices, read_config)
    if is_mixed(shuffle_files, read_config):
        dataset = records.mixed()
    else:
        dataset = records.in_stock_order(shuffle_files)
    parser = _Parser(info, decoders, as_supervised, records)
    threads = read_config.num_parallel_calls_for_decode
    if parser.takes_batches:
        record_bytes = slices[0].shards.entry.shard_bytes // len(slices[0].shards.plan)
        at_once = int(np.clip(_PARSED_AT_ONCE_BYTES // record_bytes, 1, _MOST_PARSED_AT_ONCE))
        dataset = dataset.batch(size or at_once).map(parser.parse_batch, threads)
    else:
        dataset = dataset.map(parser.parse_one, threads)
        dataset = dataset.padded_batch(size) if size else dataset

    changes = shuffle_files and read_config.shuffle_reshuffle_each_iteration is not False
    is_small = info.dataset_size <= _MOST_CACHED_BYTES
    if read_config.try_autocache and is_small and not (changes or read_config.repeat_filenames):
        dataset = dataset.cache()
    # Only whole batches are prefetched. Doing it between single examples halves the rate.
    if not read_config.skip_prefetch:
        dataset = dataset.prefetch(2)
    if parser.takes_batches and not size:
        dataset = dataset.unbatch()
    if read_config.assert_cardinality and not read_config.repeat_filenames:
        elements = math.ceil(examples / (size or 1))
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(elements))
    dataset = dataset.with_options(
        records.options().merge(read_config.options or tf.data.Options())
    )
    return dataset.get_single_element() if batch_size == -1 else dataset


class _Parser:
    """Turns records into examples, with the user's decoders.

    Attributes:
        takes_batches: Whether it can parse many at once: all have one shape, and no decoder is a
            function of the user's, which expects a single example.
    """

    def __init__(self, info: Any, decoders: Any, as_supervised: bool, records: Records) -> None:
        self._records, self._features, self._decoders = records, info.features, decoders
        self._supervised_keys = info.supervised_keys if as_supervised else None
        if isinstance(decoders, tfds.decode.PartialDecoding):
            self._features = decoders.extract_features(info.features)
            self._decoders = decoders.decoders
        self._specs = self._features.tf_example_spec
        self._skipped = dict(flat_items(self._decoders or {}))
        only_skips = all(isinstance(d, tfds.decode.SkipDecoding) for d in self._skipped.values())
        shapes = (self._feature(name).shape for name in self._specs.keys() - self._skipped.keys())
        are_known = self._skipped.keys() <= self._specs.keys()
        self.takes_batches = only_skips and are_known and all(None not in s for s in shapes)

    def _feature(self, name: str) -> Any:
        return functools.reduce(operator.getitem, name.split("/"), self._features)

    def parse_one(self, record: Any, tfds_id: Any = None) -> Any:
        self._records.require_own(record)
        example = self._features.deserialize_example(record, decoders=self._decoders)
        return self._finish(example, tfds_id)

    def parse_batch(self, records: Any, tfds_id: Any = None) -> Any:
        self._records.require_own(records)
        names = self._supervised_keys or self._specs
        batch = tf.io.parse_example(records, {name: self._specs[name] for name in names})
        return self._finish(
            nest({n: self._decode(n, values) for n, values in batch.items()}), tfds_id
        )

    def _decode(self, name: str, values: Any) -> Any:
        feature = self._feature(name)
        if values.dtype != tf.string or feature.tf_dtype == tf.string:
            return tf.cast(values, feature.tf_dtype)  # An Example has no booleans.
        if name in self._skipped:
            return values
        if isinstance(feature, Waveform):
            return decode_samples(values, feature.stored_dtype, [-1, *feature.shape])
        return tf.reshape(tf.io.decode_raw(values, feature.tf_dtype), [-1, *feature.shape])

    def _finish(self, example: dict[str, Any], tfds_id: Any) -> Any:
        if self._supervised_keys:
            return tuple(example[name] for name in self._supervised_keys)
        return example if tfds_id is None else example | {"tfds_id": tfds_id}
