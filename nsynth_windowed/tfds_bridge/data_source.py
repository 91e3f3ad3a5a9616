"""What `tfds.data_source` returns: random access to the TFRecord shards, through their index."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
import tree

from nsynth_windowed.read.examples import Examples
from nsynth_windowed.read.selection import Selection
from nsynth_windowed.read.windows import Windows
from nsynth_windowed.store.split import Split
from nsynth_windowed.tfds_bridge.slices import Slice

_Method = tfds.decode.DeserializeMethod


class DataSource(Sequence[Any]):
    """The examples of a split expression, with the attributes of TFDS's own data sources.

    A slice, list or array of indices gives those examples stacked, as it does for `Windows`.
    """

    def __init__(
        self, info: Any, split: Any, slices: Sequence[Slice], decoders: Any, method: Any
    ) -> None:
        self.dataset_info, self.split = info, split
        self.decoders, self.deserialize_method = decoders, method
        self._is_decoded = decoders is None and method == _Method.DESERIALIZE_AND_DECODE
        self._parts = list(map(_windows, slices))
        self._firsts = [0, *itertools.accumulate(map(len, self._parts))]

    def __repr__(self) -> str:
        # Grain compares this when it restores a checkpoint.
        return f"DataSource({self.dataset_info.name}: {' + '.join(map(repr, self._parts))})"

    def __len__(self) -> int:
        return self._firsts[-1]

    def __iter__(self) -> Iterator[Any]:
        if self._is_decoded:
            return itertools.chain.from_iterable(self._parts)
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        if self._is_decoded and len(self._parts) == 1:
            return self._parts[0][key]
        if isinstance(key, slice) or np.ndim(key):
            examples = self.__getitems__(np.arange(len(self))[key])
            return tree.map_structure(lambda *values: np.stack(values), *examples)
        index = range(len(self))[key]
        number = bisect.bisect_right(self._firsts, index) - 1
        part, index = self._parts[number], index - self._firsts[number]
        return part[index] if self._is_decoded else self._deserialize(_record(part, index))

    def __getitems__(self, keys: Any) -> list[Any]:
        if self._is_decoded and len(self._parts) == 1:
            return self._parts[0].__getitems__(keys)
        return [self[key] for key in keys]

    _getitems = __getitems__

    def _deserialize(self, record: bytes) -> Any:
        if self.deserialize_method == _Method.RAW_BYTES:
            return record
        if self.deserialize_method == _Method.DESERIALIZE_NO_DECODE:
            return tfds.core.FileFormat.TFRECORD.deserialize(record)
        features, decoders = self.dataset_info.features, self.decoders
        if isinstance(decoders, tfds.decode.PartialDecoding):
            features, decoders = decoders.extract_features(features), decoders.decoders
        return features.deserialize_example_np(record, decoders=decoders)


def _windows(one: Slice) -> Windows:
    is_all = len(one.rows) == len(one.shards.plan)
    rows = None if is_all else np.array(one.rows, np.int32)
    return Windows(Selection(Examples(Split.of_shards(one.shards, one.name)), rows))


def _record(windows: Windows, index: int) -> bytes:
    shards = windows.selection.examples.split.shards
    assert shards
    fetched = shards.fetch(np.array([windows.selection.plan_rows(index)]))
    return fetched.data[fetched.begin[0] : fetched.end[0]].tobytes()
