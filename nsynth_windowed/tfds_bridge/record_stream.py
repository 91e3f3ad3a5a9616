"""The stream of unparsed records behind `tfds.load`: in TFDS's own order, or really shuffled.

Both are made of *runs*: records that lie in a row in one shard. The index says where each begins.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

from nsynth_windowed.read.tf_calls import call_python
from nsynth_windowed.schema import Array
from nsynth_windowed.store.bucket import Bucket
from nsynth_windowed.store.mapping import keep_freed_memory
from nsynth_windowed.store.records import STAMP_BYTES, STAMP_OFFSET
from nsynth_windowed.tfds_bridge import internals
from nsynth_windowed.tfds_bridge.slices import Slice
from nsynth_windowed.threads import cores

_RUN_BYTES = 1 << 21
_MOST_RUN_RECORDS = 128
_LOCAL_BUFFER_BYTES = 1 << 16
_REMOTE_BUFFER_BYTES = 8 << 20
_REQUESTS_AT_ONCE = 24
# This decides the order, so it is the same on every machine.
_RUNS_AT_ONCE = 8
# Two records of a run meet again in a batch of B with a chance of about run * B / (2 * buffer)**2.
_BUFFER_PER_ROOT_OF_RUN = 90
_MOST_BUFFER_RECORDS = 4096
_MOST_BUFFER_BYTES = 1 << 28


class _File(NamedTuple):
    """The part of a shard that is read. `skip` counts the records before it."""

    piece: int
    name: str
    rows: range
    skip: int


def is_mixed(shuffle_files: bool, read_config: Any) -> bool:
    """Whether a read is shuffled, and says nothing of how files are to be interleaved."""
    return shuffle_files and (
        read_config.interleave_cycle_length == tfds.ReadConfig().interleave_cycle_length
        and read_config.interleave_block_length == internals.BLOCK_RECORDS
        and read_config.experimental_interleave_sort_fn is None
    )


class Records:
    """The records of some slices. With `add_tfds_id`, each element is (record, id)."""

    def __init__(self, slices: Sequence[Slice], read_config: Any) -> None:
        keep_freed_memory()
        self._slices, self._config = slices, read_config
        self._folder = folder = slices[0].shards.folder
        self._is_streamed = isinstance(folder.directory, Bucket)
        self._files = [file for number, one in enumerate(slices) for file in _files(number, one)]
        names = {file.name for file in self._files}
        folder.require_whole(entry for entry in folder.manifest.files if entry.name in names)
        if read_config.experimental_interleave_sort_fn:
            self._files = self._sorted_by(read_config.experimental_interleave_sort_fn)
        self._record_bytes = max(s.shards.entry.shard_bytes // len(s.shards.plan) for s in slices)
        self._short_run = int(np.clip(_RUN_BYTES // self._record_bytes, 1, _MOST_RUN_RECORDS))

    def _path(self, file: _File) -> str:
        return f"{self._folder.directory}/{file.name}"

    def _sorted_by(self, sort: Any) -> list[_File]:
        sizes = {entry.name: entry.records for entry in self._folder.manifest.files}
        instructions = {
            tfds.core.utils.shard_utils.FileInstruction(
                self._path(f), f.skip, len(f.rows), sizes[f.name]
            ): f
            for f in self._files
        }
        return [instructions[instruction] for instruction in sort(list(instructions))]

    def options(self) -> Any:
        """The options of tf.data that these records are best read with."""
        options = tf.data.Options()
        context = self._config.input_context
        if context and context.num_input_pipelines > 1:
            # These are already the host's own; sharding them again would drop most.
            off = tf.data.experimental.AutoShardPolicy.OFF
            options.experimental_distribute.auto_shard_policy = off
        if self._is_streamed:
            # Each request holds a thread while it waits, and by default there is one per core.
            options.threading.private_threadpool_size = _REQUESTS_AT_ONCE + cores()
        return options

    def require_own(self, records: Any) -> None:
        """Fail on a record of other data: TensorFlow opens files by name, as it comes to them."""
        stamps = tf.constant(list({one.shards.stamp for one in self._slices}))
        found = tf.strings.substr(records, STAMP_OFFSET, STAMP_BYTES)
        message = f"{self._folder} was replaced while it was being read. Load it again."
        is_own = tf.reduce_any(tf.equal(found[..., None], stamps), axis=-1)
        tf.Assert(tf.reduce_all(is_own), [message])

    def in_stock_order(self, shuffle_files: bool) -> Any:
        """The records in the very order that TFDS's own reader gives them."""
        config = self._config
        runs = self._runs(self._short_run if self._is_streamed else None)
        bounds = np.searchsorted(runs[:, 0], np.arange(len(self._files) + 1))

        def read_file(bound: Any) -> Any:
            own = tf.data.Dataset.from_tensor_slices(tf.constant(runs)[bound[0] : bound[1]])
            if self._is_streamed:
                return own.map(self._fetch).prefetch(1).unbatch()
            return own.flat_map(self._read)

        files = self._in_turn(np.stack([bounds[:-1], bounds[1:]], axis=1), shuffle_files)
        threads = config.num_parallel_calls_for_interleave_files
        if threads == tf.data.AUTOTUNE and not self._folder.directory.is_remote:
            threads = None  # Handing single records between threads costs more than reading them.
        return files.interleave(
            read_file, internals.cycle_length(config), config.interleave_block_length, threads
        )

    def mixed(self) -> Any:
        """The records in short runs from anywhere, stirred by a buffer of bounded size."""
        config, run = self._config, self._short_run
        buffer = math.ceil(_BUFFER_PER_ROOT_OF_RUN * math.sqrt(run))
        if self._is_streamed:
            runs = self._in_turn(self._runs(run), shuffled=True)
            batches = runs.map(self._fetch, _REQUESTS_AT_ONCE, deterministic=True)
        elif self._folder.directory.is_remote:
            # TensorFlow reads 64 MB ahead in each file of a bucket that it opens.
            runs, buffer = self._in_turn(self._runs(None), shuffled=True), _MOST_BUFFER_RECORDS
            files = internals.FILES_AT_ONCE
            batches = self._side_by_side(runs, min(run, internals.BLOCK_RECORDS), files, files)
        else:
            runs = self._in_turn(self._runs(run), shuffled=True)
            batches = self._side_by_side(runs, run, _RUNS_AT_ONCE, min(cores(), _RUNS_AT_ONCE))
        buffer = max(1, min(buffer, _MOST_BUFFER_BYTES // self._record_bytes))
        reshuffles = config.shuffle_reshuffle_each_iteration
        return batches.unbatch().shuffle(buffer, config.shuffle_seed, reshuffles)

    def _side_by_side(self, runs: Any, size: int, at_once: int, threads: int) -> Any:
        """Batches of records from several runs in turn, in the same order on any threads."""
        return runs.interleave(
            lambda run: self._read(run).batch(size),
            cycle_length=at_once,
            num_parallel_calls=threads,
            deterministic=True,
        )

    def _in_turn(self, rows: Array, shuffled: bool) -> Any:
        config, dataset = self._config, tf.data.Dataset.from_tensor_slices(rows)
        if shuffled:
            reshuffles = config.shuffle_reshuffle_each_iteration
            dataset = dataset.shuffle(len(rows), config.shuffle_seed, reshuffles)
        dataset = dataset.repeat() if config.repeat_filenames else dataset
        return dataset.flat_map(_as_if_read_from_files) if self._is_streamed else dataset

    def _runs(self, most: int | None) -> Array:
        """A row for each run: its file, its first row, its length, and its first byte."""
        runs = []
        for number, file in enumerate(self._files):
            first = np.array(file.rows[:: most or len(file.rows)])
            length = np.diff(first, append=file.rows.stop)
            begin, _ = self._slices[file.piece].shards.extents(first)
            runs.append(np.stack([np.full_like(first, number), first, length, begin], axis=1))
        return np.concatenate(runs).astype(np.int64)

    def _read(self, run: Any) -> Any:
        """A run as a dataset, by TensorFlow's own reader, which checks each record's CRC."""
        is_remote = self._folder.directory.is_remote
        buffer_bytes = _REMOTE_BUFFER_BYTES if is_remote else _LOCAL_BUFFER_BYTES
        variant = tf.raw_ops.TFRecordDatasetV2(
            filenames=tf.gather(list(map(self._path, self._files)), run[:1]),
            compression_type="",
            buffer_size=self._config.override_buffer_size or buffer_bytes,
            byte_offsets=run[3:],
        )
        records = tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string))
        records = records.take(run[2])
        if self._config.add_tfds_id:
            return tf.data.Dataset.zip(records, tf.data.Dataset.from_tensor_slices(self._ids(run)))
        return records

    def _fetch(self, run: Any) -> Any:
        """A run as a tensor, from a store that TensorFlow cannot read."""

        def fetch(first: Array, run: Array) -> list[Array]:
            shards = self._slices[self._files[run[0]].piece].shards
            fetched = shards.fetch(first + np.arange(run[2]))
            bounds = zip(fetched.begin.tolist(), fetched.end.tolist(), strict=True)
            return [np.array([fetched.data[begin:end].tobytes() for begin, end in bounds], object)]

        records = tf.ensure_shape(call_python(fetch, [run[1], run], [tf.string])[0], [None])
        return (records, self._ids(run)) if self._config.add_tfds_id else records

    def _ids(self, run: Any) -> Any:
        first_rows = tf.constant([file.rows.start - file.skip for file in self._files], tf.int64)
        numbers = tf.range(run[2]) + run[1] - first_rows[run[0]]
        name = tf.gather([file.name for file in self._files], run[0])
        return tf.strings.join([name, tf.strings.as_string(numbers)], "__")


def _as_if_read_from_files(element: Any) -> Any:
    """A dataset of one element, in which auto-sharding sees a reader of files.

    It deals a reader's input out to the workers before any shuffle. Without a reader, each worker
    would fetch everything, shuffle it in a way of its own, and keep every n-th batch.
    """
    no_records = tf.data.TFRecordDataset(tf.as_string(element[:0])).map(lambda _: element)
    return no_records.concatenate(tf.data.Dataset.from_tensors(element))


def _files(number: int, one: Slice) -> list[_File]:
    files, first = [], 0
    for shard in one.shards.entry.shards:
        rows = range(max(first, one.rows.start), min(first + shard.records, one.rows.stop))
        if rows:
            files.append(_File(number, shard.name, rows, rows.start - first))
        first += shard.records
    return files
