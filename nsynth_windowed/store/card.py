"""What TFDS is told about a dataset: its features and its card. Needs TFDS, but no TensorFlow."""

from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from nsynth_windowed.config import VERSION, Config
from nsynth_windowed.features import Waveform
from nsynth_windowed.schema import Label, Schema, nest
from nsynth_windowed.store.dataset import Dataset
from nsynth_windowed.store.manifest import SplitEntry
from nsynth_windowed.tfds_internals import OfflineInfo, StockAudioStandIn

RELEASE_NOTES = {VERSION: "First release."}
_BUILDER_MODULE = "nsynth_windowed.nsynth_windowed_dataset_builder"
_DESCRIPTIONS = {
    "audio": "Audio files of the dataset's maker, prepared by nsynth_windowed.",
    "demo": "Synthetic notes that nsynth_windowed generates, with the layout and the labels of "
    "NSynth. They are for trying things out, and hold none of NSynth's audio.",
}
_NSYNTH_LICENCE = (
    "NSynth is by Google Inc., under CC BY 4.0: https://creativecommons.org/licenses/by/4.0/\n"
    "Changed from the original: stored as TFRecords, and in window configs trimmed and cut."
)


def dataset_info(owner: Any, schema: Schema, config: Config, source_kind: str) -> Any:
    """The `DatasetInfo` of a builder or a `DatasetIdentity`, as yet without splits."""
    names = {label.name for label in schema.labels}
    target = "label" if source_kind == "audio" else "pitch"
    is_identity = isinstance(owner, tfds.core.DatasetIdentity)
    return OfflineInfo(
        builder=owner,
        features=_features(schema, config, described_only=is_identity),
        supervised_keys=("audio", target) if target in names else None,
        **_credit(source_kind),
    )


def write_card(
    folder: Path,
    dataset: Dataset,
    config: Config,
    schema: Schema,
    source_kind: str,
    splits: dict[str, SplitEntry],
) -> None:
    """Write the files that make `folder` a TFDS dataset."""
    identity = tfds.core.DatasetIdentity(
        name=dataset.name,
        version=tfds.core.Version(dataset.version),
        data_dir=str(folder),
        module_name=_BUILDER_MODULE,
        config_name=config.name,
        config_description=config.description,
        release_notes=RELEASE_NOTES if dataset.is_official else None,
    )
    info = dataset_info(identity, schema, config, source_kind)
    info.set_file_format("tfrecord")
    info.set_splits(
        tfds.core.SplitDict(
            tfds.core.SplitInfo(name, [shard.records for shard in entry.shards], entry.shard_bytes)
            for name, entry in splits.items()
        )
    )
    info.write_to_directory(folder)


def _credit(source_kind: str) -> dict[str, str]:
    if source_kind in _DESCRIPTIONS:
        return {"description": _DESCRIPTIONS[source_kind]}
    package = resources.files("nsynth_windowed")
    description = (package / "README.md").read_text()
    if source_kind != "nsynth":
        description = f"Notes from a source in the layout of NSynth.\n\n{description}"
    return {
        "description": description,
        "citation": (package / "CITATIONS.bib").read_text(),
        "license": _NSYNTH_LICENCE,
        "homepage": "https://magenta.tensorflow.org/datasets/nsynth",
    }


def _features(schema: Schema, config: Config, described_only: bool) -> Any:
    audio = schema.audio
    shape = audio.shape(schema.example_length(config))
    if config.pcm:
        stock = StockAudioStandIn if described_only else tfds.features.Audio
        feature = stock(shape=shape, dtype=audio.dtype, sample_rate=audio.rate, encoding="bytes")
    else:
        feature = Waveform(shape=shape, sample_rate=audio.rate, stored_dtype=audio.precision)
    scalars = {label.name: _scalar(label) for label in schema.scalars(config)}
    return tfds.features.FeaturesDict(nest({"audio": feature} | scalars))


def _scalar(label: Label) -> Any:
    if label.names:
        return tfds.features.ClassLabel(names=label.names)
    if label.kind == "class":
        return tfds.features.ClassLabel(num_classes=label.classes)
    return tfds.features.Tensor(shape=(), dtype=np.str_ if label.kind == "text" else label.dtype)
