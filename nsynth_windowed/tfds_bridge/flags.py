"""What `tfds build`'s flags mean here. Each is honoured, or refused with the reason."""

import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds

from nsynth_windowed.errors import UsageError, naming_flags, option
from nsynth_windowed.sources.official import Supply
from nsynth_windowed.tfds_bridge.card import card_files
from nsynth_windowed.write.executors import Beam, Local
from nsynth_windowed.write.options import Options, Sharding


def callers_words() -> AbstractContextManager[None]:
    """Make messages name the flags of the `tfds` command, if that is what is running."""
    is_command = "tensorflow_datasets.scripts.cli.build" in sys.modules and sys.argv[1:2] == [
        "build"
    ]
    return naming_flags("_") if is_command else nullcontext()


def require_tfrecord(file_format: Any) -> None:
    if (
        file_format
        and tfds.core.FileFormat.from_value(file_format) != tfds.core.FileFormat.TFRECORD
    ):
        raise UsageError(
            f"The file format {getattr(file_format, 'value', file_format)} is refused: this "
            "dataset is always TFRecord. TFDS's parquet writer loses records, and ArrayRecord has "
            "no tfds.load. Leave the format out; tfds.data_source reads the TFRecords at random."
        )


def options_from(root: Path, download_dir: Any, config: Any) -> Options:
    """The options in a `tfds.download.DownloadConfig`."""
    default = tfds.download.DownloadConfig()
    if config.max_examples_per_split is not None:
        raise UsageError(
            f"{option('max_examples_per_split')} would store a part under the name of the whole. "
            "For a small build, end the config in _test (350 MB) or _demo (synthetic)."
        )
    if config.register_checksums:
        raise UsageError(
            f"{option('register_checksums')} is refused: the official checksums are fixed. Other "
            "files can be the source of a dataset of your own."
        )
    if config.download_mode == tfds.GenerateMode.UPDATE_DATASET_INFO:
        raise UsageError(
            "The metadata cannot be updated alone, since the manifest covers it too. Use "
            f"{option('overwrite', True)}."
        )
    if config.min_shard_size != default.min_shard_size:
        raise UsageError(f"min_shard_size is refused. Use {option('num_shards')}.")
    most_bytes = None if config.max_shard_size == default.max_shard_size else config.max_shard_size
    is_on_beam = config.beam_options is not None or config.beam_runner is not None
    return Options(
        Supply.at(root, config.manual_dir, download_dir, verify_ssl=config.verify_ssl),
        card_files,
        Sharding(config.num_shards, most_bytes),
        Beam(config.beam_options, config.beam_runner) if is_on_beam else Local(),
        overwrite=config.download_mode.overwrite_dataset,
        redownload=config.download_mode.force_download,
    )
