"""The parts of TFDS that it does not document. tests/test_tfds_internals.py pins each."""

from collections.abc import Iterator
from typing import Any

import tensorflow_datasets as tfds
from tensorflow_datasets.core import naming, registered, splits
from tensorflow_datasets.core.download import checksums
from tensorflow_datasets.core.features import feature as feature_lib
from tensorflow_datasets.core.proto import feature_pb2
from tensorflow_datasets.core.utils import read_config as read_config_lib

FileReaderBuilder = tfds.core.dataset_builder.FileReaderBuilder
parse_builder_name = naming.parse_builder_name_kwargs
# The stock reader's interleave, where a `ReadConfig` does not set it.
FILES_AT_ONCE = BLOCK_RECORDS = 16


class StockAudioStandIn(tfds.features.Tensor):
    """Saves itself as a `tfds.features.Audio`. Making a real one would import TensorFlow."""

    def __init__(self, *, sample_rate: int, **tensor: Any) -> None:
        super().__init__(**tensor)
        self.sample_rate = sample_rate

    def to_proto(self) -> Any:
        return feature_pb2.Feature(
            python_class_name=f"{tfds.features.Audio.__module__}.Audio",
            description="",
            audio=feature_pb2.AudioFeature(
                shape=feature_lib.to_shape_proto(self.shape),
                dtype=feature_lib.dtype_to_str(self.np_dtype),
                sample_rate=self.sample_rate,
                encoding="BYTES",
            ),
        )


def is_mocked() -> bool:
    """Whether `tfds.testing.mock_data` is in effect. It replaces the base class's methods."""
    return tfds.core.DatasetBuilder.download_and_prepare.__module__.endswith(".testing.mocking")


def cycle_length(read_config: Any) -> Any:
    """How many files the stock reader reads at once."""
    length = read_config.interleave_cycle_length
    return FILES_AT_ONCE if length == read_config_lib.MISSING else length


def split_ranges(info: Any, split: Any) -> list[tuple[str, range]]:
    """A split expression as runs of examples: 'train[:2]+test' -> [('train', range(2)), ...]."""
    return [
        (part.splitname, range(info.splits[part.splitname].num_examples)[part.from_ : part.to])
        for part in splits.AbstractSplit.from_spec(split).to_absolute(info.splits)
    ]


def split_slices(split: Any) -> Iterator[Any]:
    """The `ReadInstruction`s that a split expression is made of, as they were written."""
    part = splits.AbstractSplit.from_spec(split)
    if isinstance(part, splits.ReadInstruction):
        yield part
    for name in ("left", "right", "split"):
        if hasattr(part, name):
            yield from split_slices(getattr(part, name))


def is_known_name(name: str) -> bool:
    """Whether TFDS has a builder of this name, without asking its online community index."""
    return name in registered.list_imported_builders()


def url_info(size: int, sha256: str, name: str) -> Any:
    """An entry of a builder's `url_infos`."""
    return checksums.UrlInfo(size=tfds.core.utils.Size(size), checksum=sha256, filename=name)
