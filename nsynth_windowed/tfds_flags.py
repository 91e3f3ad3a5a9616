"""What `tfds build`'s flags mean here. Each is honoured, or refused with the reason."""

import dataclasses
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds

from nsynth_windowed import tfds_internals
from nsynth_windowed.errors import UsageError
from nsynth_windowed.write.executors import Beam, Threads
from nsynth_windowed.write.options import Options, Sharding, places_in

_TFRECORD = tfds.core.FileFormat.TFRECORD


def require_tfrecord(file_format: Any) -> None:
    if file_format and tfds.core.FileFormat.from_value(file_format) != _TFRECORD:
        raise UsageError(
            f"The file format {getattr(file_format, 'value', file_format)} is refused: this "
            "dataset is always TFRecord. TFDS's parquet writer loses records, and ArrayRecord has "
            "no tfds.load. Leave the format out; tfds.data_source reads the TFRecords at random."
        )


def options_from(root: Path, download_dir: Any, config: Any) -> Options:
    """From a `tfds.download.DownloadConfig`."""
    default, modes = tfds.download.DownloadConfig(), tfds.GenerateMode
    refusals = {
        "--max_examples_per_split would store a part under the name of the whole. For a small "
        "build, end the config in _test (350 MB) or _demo (synthetic, no download).": (
            config.max_examples_per_split is not None
        ),
        "--register_checksums is refused: the official checksums are fixed. To build from other "
        "files, use `nsynth-windowed build --source`.": config.register_checksums,
        "--update_metadata_only is refused: the manifest covers the metadata too. Use "
        "--overwrite.": config.download_mode == modes.UPDATE_DATASET_INFO,
        "min_shard_size is refused: many shards are what makes epochs differ. Use --num_shards.": (
            config.min_shard_size != default.min_shard_size
        ),
    }
    for message, applies in refusals.items():
        if applies:
            raise UsageError(message)

    places = places_in(root, config.manual_dir, download_dir)
    places = dataclasses.replace(places, verify_ssl=config.verify_ssl)
    if folder := tfds_internals.test_case_folder():
        places = dataclasses.replace(places, manual_dir=folder, accept_partial=True)
    most_bytes = None if config.max_shard_size == default.max_shard_size else config.max_shard_size
    on_beam = config.beam_options is not None or config.beam_runner is not None
    return Options(
        places,
        Sharding(config.num_shards, most_bytes),
        Beam(config.beam_options, config.beam_runner) if on_beam else Threads(),
        overwrite=config.download_mode.overwrite_dataset,
        redownload=config.download_mode.force_download,
    )
