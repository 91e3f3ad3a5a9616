"""Every use of parts of TFDS that it does not document. tests/test_tfds_internals.py pins each.

Nothing in TFDS is patched: these call into it or subclass it.
"""

import os
import warnings
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds
from tensorflow_datasets.core import reader, registered, splits
from tensorflow_datasets.core.download import checksums
from tensorflow_datasets.core.features import feature as feature_lib
from tensorflow_datasets.core.proto import feature_pb2

FileReaderBuilder = tfds.core.dataset_builder.FileReaderBuilder


class OfflineInfo(tfds.core.DatasetInfo):
    """Never looks for its dataset in TFDS's public bucket."""

    def initialize_from_bucket(self) -> None:
        pass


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


def serialized_records(builder: Any, split: Any, shuffle_files: bool, read_config: Any) -> Any:
    """The records of a split, unparsed, in the very order that the stock reader has."""
    with warnings.catch_warnings():
        # TFDS always passes `deterministic`, which tf.data frowns on in a sequential read.
        warnings.filterwarnings("ignore", "The `deterministic` argument has no effect")
        return reader._read_files(
            file_instructions=builder.info.splits[split].file_instructions,
            read_config=read_config,
            shuffle_files=shuffle_files,
            disable_shuffling=False,
            file_format=tfds.core.FileFormat.TFRECORD,
        )


def would_cache(builder: Any, split: Any, shuffle_files: bool, read_config: Any) -> bool:
    """Whether the stock reader would keep this split in memory."""
    return builder._should_cache_ds(split, shuffle_files, read_config)


def split_ranges(info: Any, split: Any) -> list[tuple[str, range]]:
    """A split expression as runs of examples: 'train[:2]+test' -> [('train', range(2)), ...]."""
    return [
        (part.splitname, range(info.splits[part.splitname].num_examples)[part.from_ : part.to])
        for part in splits.AbstractSplit.from_spec(split).to_absolute(info.splits)
    ]


def is_known_name(name: str) -> bool:
    """Whether TFDS has a builder of this name, without asking its online community index."""
    return name in registered.list_imported_builders()


def test_case_folder() -> Path | None:
    """The example folder, while a `DatasetBuilderTestCase` has put it in the downloader's place."""
    folder = tfds.download.DownloadManager.download_dir
    return Path(folder) if isinstance(folder, os.PathLike) else None


def url_info(size: int, sha256: str, name: str) -> Any:
    """An entry of a builder's `url_infos`."""
    return checksums.UrlInfo(size=tfds.core.utils.Size(size), checksum=sha256, filename=name)
