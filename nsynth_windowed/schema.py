"""What a dataset's recordings are like: their audio format and their label columns."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from nsynth_windowed.config import Config, WindowConfig

Array = NDArray[Any]

FULL_SCALE = 32768
PRECISIONS = ("int16", "float32")
# A protobuf message ends at 2 GiB. The rest is room for names and labels.
MOST_RECORDING_BYTES = 2_140_000_000
UNLABELLED = -1
RESERVED_NAMES = ("id", "audio", "start", "rms", "length", "mask", "digest", "tfds_id")
_FLOAT_STEP = np.float32(1 / FULL_SCALE)
_WORTH_ALIGNING = 1 << 16


@dataclass(frozen=True)
class AudioFormat:
    rate: int
    channels: int
    precision: str = "int16"

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.precision)

    @property
    def frame_bytes(self) -> int:
        return self.channels * self.dtype.itemsize

    def shape(self, length: Any) -> tuple[Any, ...]:
        return (length,) if self.channels == 1 else (length, self.channels)

    def __str__(self) -> str:
        return f"{self.rate} Hz, {self.channels} channel{'s' * (self.channels > 1)}"


@dataclass(frozen=True)
class Label:
    """One column. A slash in its name nests it: `instrument/family`."""

    name: str
    kind: Literal["class", "bool", "int", "float", "text"]
    classes: int = 0
    names: tuple[str, ...] = ()

    @classmethod
    def of_names(cls, name: str, names: "tuple[str, ...] | list[str]") -> "Label":
        return cls(name, "class", len(names), tuple(names))

    @property
    def dtype(self) -> type[Any]:
        others = {"bool": np.bool_, "float": np.float32, "text": np.object_}
        return others.get(self.kind, np.int64)


@dataclass(frozen=True)
class Schema:
    """`length` is that of every recording, or None where they may differ."""

    audio: AudioFormat
    labels: tuple[Label, ...]
    length: int | None = None

    def example_length(self, config: Config) -> int | None:
        return config.window_size if isinstance(config, WindowConfig) else self.length

    def scalars(self, config: Config) -> tuple[Label, ...]:
        """Every feature but `audio`."""
        return (Label("id", "text"), *self.labels, *window_columns(config))


def window_columns(config: Config) -> tuple[Label, ...]:
    """The features that differ between the windows of one recording."""
    if not isinstance(config, WindowConfig):
        return ()
    columns = (Label("start", "int"), Label("rms", "float"))
    return (*columns, Label("length", "int")) if config.pad else columns


def nest(flat: dict[str, Any]) -> dict[str, Any]:
    """{'instrument/family': 3} -> {'instrument': {'family': 3}}"""
    nested: dict[str, Any] = {}
    for name, value in flat.items():
        if "/" in name:
            group, member = name.split("/")
            nested.setdefault(group, {})[member] = value
        else:
            nested[name] = value
    return nested


def to_int16(samples: Array) -> Array:
    """Float samples rounded to 16 bits, saturating at full scale. int16 passes through."""
    if samples.dtype == np.int16:
        return samples
    scaled = samples * np.float32(FULL_SCALE)
    np.rint(scaled, out=scaled)
    return scaled.clip(-FULL_SCALE, FULL_SCALE - 1, out=scaled).astype(np.int16)


def to_float32(samples: Array) -> Array:
    """Stored samples as float32 in [-1, 1], exactly. float32 passes through."""
    if samples.dtype == np.float32:
        return samples
    if samples.size < _WORTH_ALIGNING:
        return samples * _FLOAT_STEP
    # TensorFlow takes over an array without copying it only if it is aligned to 64 bytes.
    room = np.empty(samples.size + 16, np.float32)
    scaled = room[-room.__array_interface__["data"][0] % 64 // 4 :][: samples.size]
    return np.multiply(samples, _FLOAT_STEP, out=scaled.reshape(samples.shape))
