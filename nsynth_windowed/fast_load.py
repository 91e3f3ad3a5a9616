"""The reader behind `tfds.load`: TFDS's own stream of records, parsed a batch at a time."""

import functools
import operator
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

from nsynth_windowed import tfds_internals
from nsynth_windowed.errors import UsageError
from nsynth_windowed.features import decode_samples
from nsynth_windowed.plan.order import share
from nsynth_windowed.schema import nest
from nsynth_windowed.store.dataset import is_remote
from nsynth_windowed.threads import cores

_PARSED_AT_ONCE_VALUES = 1 << 20
_MOST_PARSED_AT_ONCE = 1024
_LOCAL_BUFFER_BYTES = 1 << 18
# These three are TFDS's own defaults.
_REMOTE_BUFFER_BYTES = 8 << 20
_FILES_AT_ONCE = _BLOCK_RECORDS = 16
_ORDER_SETTINGS = (
    "shuffle_seed",
    "shuffle_reshuffle_each_iteration",
    "interleave_cycle_length",
    "interleave_block_length",
    "experimental_interleave_sort_fn",
    "num_parallel_calls_for_interleave_files",
)


def host_share(info: Any, split: Any, context: Any) -> Any:
    """This host's run of the split. The stock reader deals out whole files, unevenly."""
    runs = tfds_internals.split_ranges(info, split)
    total, hosts = sum(len(run) for _, run in runs), context.num_input_pipelines
    if hosts > total:
        raise UsageError(f"{split} has {total} examples, too few for {hosts} hosts. Use fewer.")
    own, passed, parts = share(total, hosts, context.input_pipeline_id), 0, []
    for name, run in runs:
        if part := run[max(0, own.start - passed) : max(0, own.stop - passed)]:
            parts.append(tfds.core.ReadInstruction(name, part.start, part.stop))
        passed += len(run)
    return functools.reduce(operator.add, parts)


def covers(batch_size: int | None, decoders: Any, read_config: Any) -> bool:
    """Whether this reader gives what the stock one would."""
    unusual = read_config.add_tfds_id or read_config.repeat_filenames or read_config.file_format
    return not unusual and decoders is None and (batch_size or 0) >= 0


def fast_dataset(
    builder: Any,
    split: Any,
    batch_size: int | None,
    shuffle_files: bool,
    read_config: Any,
    as_supervised: bool,
) -> Any:
    info = builder.info
    values = int(np.prod(info.features["audio"].shape))
    at_once = batch_size or int(np.clip(_PARSED_AT_ONCE_VALUES // values, 1, _MOST_PARSED_AT_ONCE))
    parse = functools.partial(_parse, info, as_supervised)
    if shuffle_files and _order_is_free(read_config):
        records = _batches_in_any_order(builder, split, at_once, read_config)
    else:
        records = _batches_in_stock_order(builder, split, at_once, shuffle_files, read_config)
    dataset = records.map(parse, read_config.num_parallel_calls_for_decode)
    if tfds_internals.would_cache(builder, split, shuffle_files, read_config):
        dataset = dataset.cache()
    # Only whole batches are prefetched. Doing it between single examples halves the rate.
    if not read_config.skip_prefetch:
        dataset = dataset.prefetch(2)
    if not batch_size:
        dataset = dataset.unbatch()
    if read_config.assert_cardinality:
        elements = -(-info.splits[split].num_examples // (batch_size or 1))
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(elements))
    return dataset


def _batches_in_stock_order(
    builder: Any, split: Any, size: int, shuffle_files: bool, read_config: Any
) -> Any:
    # The count is asserted further on, where that costs once per batch.
    tuned = read_config.replace(
        assert_cardinality=False, override_buffer_size=_buffer_bytes(builder, read_config)
    )
    is_automatic = read_config.num_parallel_calls_for_interleave_files == tf.data.AUTOTUNE
    if is_automatic and not is_remote(builder.data_dir):
        # On a local disk, handing single records between threads costs more than reading them.
        tuned.num_parallel_calls_for_interleave_files = None
    return tfds_internals.serialized_records(builder, split, shuffle_files, tuned).batch(size)


def _order_is_free(read_config: Any) -> bool:
    """Whether a shuffled read has no setting that says anything about its order."""
    default = tfds.ReadConfig()
    return read_config.options.deterministic is None and all(
        getattr(read_config, name) == getattr(default, name) for name in _ORDER_SETTINGS
    )


def _batches_in_any_order(builder: Any, split: Any, size: int, read_config: Any) -> Any:
    """The stock reader's mix of files, but threads hand over whole blocks of records."""
    files = builder.info.splits[split].file_instructions
    are_whole = all(file.take == file.examples_in_shard for file in files)

    def blocks(path: Any, skip: Any, take: Any) -> Any:
        records = tf.data.TFRecordDataset(path, buffer_size=_buffer_bytes(builder, read_config))
        return (records if are_whole else records.skip(skip).take(take)).batch(_BLOCK_RECORDS)

    skips, takes = np.array([(file.skip, file.take) for file in files], np.int64).T
    shuffled = tf.data.Dataset.from_tensor_slices(([f.filename for f in files], skips, takes))
    threads = _FILES_AT_ONCE if is_remote(builder.data_dir) else min(cores(), _FILES_AT_ONCE)
    mixed = shuffled.shuffle(len(files)).interleave(blocks, _FILES_AT_ONCE, 1, threads)
    return mixed.rebatch(size).with_options(read_config.options)


def _buffer_bytes(builder: Any, read_config: Any) -> int:
    default = _REMOTE_BUFFER_BYTES if is_remote(builder.data_dir) else _LOCAL_BUFFER_BYTES
    return read_config.override_buffer_size or default


def _parse(info: Any, as_supervised: bool, records: Any) -> Any:
    features, audio = info.features, info.features["audio"]
    specs = features.tf_example_spec
    if as_supervised:
        specs = {name: specs[name] for name in info.supervised_keys}
    batch = tf.io.parse_example(records, specs)
    stored = getattr(audio, "stored_dtype", None) or np.dtype(audio.np_dtype).name
    is_float = audio.np_dtype == np.float32
    batch["audio"] = decode_samples(batch["audio"], stored, [-1, *audio.shape], as_float=is_float)
    for name in batch:
        # An Example has no booleans.
        dtype = functools.reduce(operator.getitem, name.split("/"), features).tf_dtype
        if batch[name].dtype != dtype:
            batch[name] = tf.cast(batch[name], dtype)
    return tuple(batch[name] for name in info.supervised_keys) if as_supervised else nest(batch)
