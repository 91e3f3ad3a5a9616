"""What TFDS is told about a dataset: its features and its card. Needs TFDS, but no TensorFlow."""

import json
from importlib import resources
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from google.protobuf import json_format

from nsynth_windowed.config import DATASET, VERSION, Config, parse_config
from nsynth_windowed.features import Waveform
from nsynth_windowed.schema import Label, Schema, nest
from nsynth_windowed.store.manifest import Manifest
from nsynth_windowed.tfds_bridge.internals import StockAudioStandIn, is_mocked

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


class Info(tfds.core.DatasetInfo):
    """A `DatasetInfo` that is made from a manifest, and from no file or bucket of TFDS's."""

    def initialize_from_bucket(self) -> None:
        pass

    def read_from_directory(self, dataset_info_dir: Any) -> None:
        if is_mocked():
            super().read_from_directory(dataset_info_dir)

    def describe(self, manifest: Manifest, location: str, *, for_reading: bool = True) -> None:
        """Take the features, the splits and the fingerprints of a prepared folder."""
        config = parse_config(manifest.config)
        # TFDS's paths know no web addresses. Nothing is read by way of them.
        self._identity.data_dir = (
            PurePosixPath(location) if location.startswith("http") else location
        )
        self._features = _features(manifest.schema, config, for_reading)
        self.set_file_format("tfrecord")
        self.set_splits(
            tfds.core.SplitDict(
                tfds.core.SplitInfo(
                    name, [shard.records for shard in entry.shards], entry.shard_bytes
                )
                for name, entry in manifest.splits.items()
            )
        )
        self._metadata = tfds.core.MetadataDict(
            fingerprint=manifest.fingerprint,
            split_fingerprints={name: entry.fingerprint for name, entry in manifest.splits.items()},
        )
        for label in manifest.schema.labels:
            if label.kind == "classes":
                self._metadata.setdefault("class_names", {})[label.name] = list(label.names)
        self._fully_initialized = True


def dataset_info(owner: Any, schema: Schema, config: Config, source_kind: str) -> Info:
    """The info of a builder or a `DatasetIdentity`, as yet without splits."""
    target = "label" if source_kind == "audio" else "pitch"
    has_target = any(label.name == target for label in schema.labels)
    return Info(
        builder=owner,
        features=_features(schema, config, not isinstance(owner, tfds.core.DatasetIdentity)),
        supervised_keys=("audio", target) if has_target else None,
        **_credit(source_kind),
    )


def card_files(manifest: Manifest) -> dict[str, bytes]:
    """The files that make a folder a TFDS dataset, by name."""
    config = parse_config(manifest.config)
    identity = tfds.core.DatasetIdentity(
        name=manifest.name,
        version=tfds.core.Version(manifest.version),
        data_dir=".",
        module_name=_BUILDER_MODULE,
        config_name=config.name,
        config_description=config.description,
        release_notes=RELEASE_NOTES if manifest.name == DATASET else None,
    )
    info = dataset_info(identity, manifest.schema, config, manifest.origin.kind)
    info.describe(manifest, ".", for_reading=False)
    features = json_format.MessageToDict(info.features.to_proto())
    texts = {
        "dataset_info.json": info.as_json,
        "features.json": json.dumps(features, indent=4, sort_keys=True),
        "LICENSE": info.redistribution_info.license,
    }
    for label in manifest.schema.labels:
        if label.kind == "class":
            lines = "".join(f"{name}\n" for name in label.names)
            texts[f"{label.name.replace('/', '-')}.labels.txt"] = lines
    return {name: text.encode() for name, text in texts.items() if text}


def _credit(source_kind: str) -> dict[str, str]:
    if source_kind in _DESCRIPTIONS:
        return {"description": _DESCRIPTIONS[source_kind]}
    package = resources.files("nsynth_windowed")
    description = (package / "README.md").read_text(encoding="utf-8")
    if source_kind != "nsynth":
        description = f"Notes from a copy or a part of NSynth.\n\n{description}"
    return {
        "description": description,
        "citation": (package / "CITATIONS.bib").read_text(encoding="utf-8"),
        "license": _NSYNTH_LICENCE,
        "homepage": "https://magenta.tensorflow.org/datasets/nsynth",
    }


def _features(schema: Schema, config: Config, for_reading: bool) -> Any:
    features, rate = {}, schema.audio.rate
    for name, track in reversed(schema.tracks.items()):
        shape, dtype = track.example_shape(track.items(config)), np.dtype(track.dtype)
        if name != "audio":
            features[name] = tfds.features.Tensor(shape=shape, dtype=dtype, encoding="bytes")
        elif config.pcm:
            stock = tfds.features.Audio if for_reading else StockAudioStandIn
            features[name] = stock(shape=shape, dtype=dtype, sample_rate=rate, encoding="bytes")
        else:
            features[name] = Waveform(shape=shape, sample_rate=rate, stored_dtype=track.dtype)
    features |= {label.name: _scalar(label) for label in schema.scalars(config)}
    return tfds.features.FeaturesDict(nest(features))


def _scalar(label: Label) -> Any:
    if label.is_packed:
        return tfds.features.Tensor(shape=label.shape, dtype=label.dtype, encoding="bytes")
    if label.names:
        return tfds.features.ClassLabel(names=label.names)
    if label.kind == "class":
        return tfds.features.ClassLabel(num_classes=label.classes)
    return tfds.features.Tensor(shape=(), dtype=np.str_ if label.kind == "text" else label.dtype)
