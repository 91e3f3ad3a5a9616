"""What `tfds build`'s flags mean here. Each is honoured, or refused with the reason."""

import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds

from nsynth_windowed.config import Config
from nsynth_windowed.errors import UsageError, naming_flags, option
from nsynth_windowed.sources.nsynth.official import built_in_source
from nsynth_windowed.tfds_bridge.card import card_files
from nsynth_windowed.write.executors import Beam, Local
from nsynth_windowed.write.request import Redo, Request, redo_for_overwrite
from nsynth_windowed.write.sharding import Sharding


def is_tfds_build() -> bool:
    """Whether the command `tfds build` is what is running."""
    return "tensorflow_datasets.scripts.cli.build" in sys.modules and sys.argv[1:2] == ["build"]


def callers_words() -> AbstractContextManager[None]:
    """Make messages name the flags of the `tfds` command, if that is what is running."""
    return naming_flags("_") if is_tfds_build() else nullcontext()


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


def request_from(name: str, recipe: Config, root: Path, download_dir: Any, config: Any) -> Request:
    """What a `tfds.download.DownloadConfig` asks of the build of a recipe."""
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
    built_in = built_in_source(name, root, config.manual_dir, download_dir, None, config.verify_ssl)
    redo = Redo.NOTHING
    if config.download_mode.force_download and built_in:
        redo = Redo.DOWNLOAD
    elif config.download_mode.overwrite_dataset:
        redo = redo_for_overwrite(recipe, built_in, has_source=False)
    executor = Beam(config.beam_options, config.beam_runner) if is_on_beam else Local()
    sharding = Sharding(config.num_shards, most_bytes)
    return Request(recipe, built_in, card_files, redo, sharding, executor)
