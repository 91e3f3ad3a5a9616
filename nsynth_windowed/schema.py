"""What a dataset's recordings are like: their audio format, their labels and their arrays."""

import base64
import io
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from nsynth_windowed.config import Config
from nsynth_windowed.errors import UsageError, counted, whole_number

Array = NDArray[Any]
Kind = Literal["class", "bool", "int", "float", "text", "double", "classes"]
# By label, its classes in the order of their numbers.
ClassNames = dict[str, tuple[str, ...]]

FULL_SCALE = 32768
PRECISIONS = ("int16", "float32")
# A protobuf message ends at 2 GiB. The rest is room for names and labels.
MOST_RECORDING_BYTES = 2_140_000_000
UNLABELLED = -1
RESERVED_NAMES = ("id", "audio", "start", "rms", "length", "mask", "digest", "tfds_id", "index")
_FLOAT_STEP = np.float32(1 / FULL_SCALE)
_LABEL_DTYPES: dict[str, type[Any]] = {
    "class": np.int64,
    "bool": np.bool_,
    "int": np.int64,
    "float": np.float32,
    "text": np.object_,
    "double": np.float64,
    "classes": np.bool_,
}


@dataclass(frozen=True)
class AudioFormat:
    """The rate, channels and type of stored samples."""

    rate: int
    channels: int
    precision: Literal["int16", "float32"] = "int16"

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.precision)

    @property
    def frame_bytes(self) -> int:
        """The bytes of one sample of every channel."""
        return self.channels * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.rate} Hz, {counted(self.channels, 'channel')}"


@dataclass(frozen=True)
class Label:
    """A column with one value per recording. A slash in its name nests it: `instrument/family`.

    The kind "classes" is any number of classes at once, served as a flag for each.
    """

    name: str
    kind: Kind
    classes: int = 0
    names: tuple[str, ...] = ()

    @classmethod
    def of_names(cls, name: str, names: Sequence[str], kind: Kind = "class") -> Label:
        return cls(name, kind, len(names), tuple(names))

    @property
    def dtype(self) -> type[Any]:
        return _LABEL_DTYPES[self.kind]

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.classes,) if self.kind == "classes" else ()

    @cached_property
    def number_of(self) -> dict[str, int]:
        """Each class's number, by its name in lower case."""
        return {name.lower(): number for number, name in enumerate(self.names)}

    @cached_property
    def misleading_numbers(self) -> frozenset[int]:
        """The numbers that are the name of a class with another number."""
        numeric = (
            (n, name) for n, name in enumerate(self.names) if re.fullmatch(r"-?\d{1,18}", name)
        )
        return frozenset(int(name) for number, name in numeric if int(name) != number)

    @property
    def is_packed(self) -> bool:
        """Whether records hold it as raw bytes, since `tf.train.Example` has no such type."""
        return self.kind in ("double", "classes")


@dataclass(frozen=True)
class Track:
    """An array that each recording has: its samples, its frames, or one of a fixed shape.

    Attributes:
        shape: Of one item: a sample of every channel, a frame, or the whole fixed array.
        hop: Samples from one item to the next. 0 for a fixed array, which is a single item.
        length: How many items every recording has, or None if they differ.
    """

    name: str
    dtype: str
    shape: tuple[int, ...]
    hop: int
    length: int | None

    @cached_property
    def item_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def items(self, config: Config) -> int | None:
        """How many items an example has, or None if examples differ."""
        if config.is_notes or not self.hop:
            return self.length
        return config.window // self.hop

    def example_shape(self, items: Any) -> tuple[Any, ...]:
        """The shape of an example that has this many items."""
        return (items, *self.shape) if self.hop else self.shape

    def column(self, name: str) -> str:
        """The name of this track's `length` or `digest` in the table of recordings."""
        return name if self.name == "audio" else f"{name}:{self.name}"


@dataclass(frozen=True)
class Schema:
    """What all recordings of a dataset have in common.

    Attributes:
        length: Of every recording, or None if they differ.
        arrays: The tracks beside the audio, sorted by name.
    """

    audio: AudioFormat
    labels: tuple[Label, ...]
    length: int | None = None
    arrays: tuple[Track, ...] = ()

    @cached_property
    def tracks(self) -> dict[str, Track]:
        """Every track by name, in stored order: the audio comes last."""
        shape = () if self.audio.channels == 1 else (self.audio.channels,)
        audio = Track("audio", self.audio.precision, shape, 1, self.length)
        return {track.name: track for track in (*self.arrays, audio)}

    @cached_property
    def grid(self) -> int:
        """The spacing of the samples at which every track begins an item."""
        return math.lcm(*(track.hop for track in self.tracks.values() if track.hop))

    @property
    def format(self) -> int:
        """The oldest stored format that can hold these recordings."""
        return 2 if self.arrays or any(label.is_packed for label in self.labels) else 1

    def scalars(self, config: Config) -> tuple[Label, ...]:
        """Every feature that is no track."""
        return (Label("id", "text"), *self.labels, *window_columns(config))

    def require_fit(self, config: Config) -> None:
        """Refuse a window or hop that would cut through frames."""
        grid = self.grid
        if config.is_notes or not (config.window % grid or config.hop % grid):
            return
        window, hop = (max(1, round(size / grid)) * grid for size in (config.window, config.hop))
        raise UsageError(
            f"This dataset has frames, so the window and the hop of {config.name} must be "
            f"multiples of {grid}. The nearest sizes that work are those of "
            f"{config.replace(window_size=window, hop_size=hop).name}."
        )


class Frames:
    """Features that change along a recording, such as a spectrogram, to be stored with it.

    Args:
        values: An array with time on its first axis. It is stored in its own dtype.
        hop: Samples from one frame to the next: frame i belongs to sample i * hop.
    """

    def __init__(self, values: Any, hop: int) -> None:
        self.values = np.asarray(values)
        self.hop = whole_number("hop", hop, 1)
        if not self.values.ndim:
            raise UsageError("Frames need an array with time on its first axis, not one value.")

    def __repr__(self) -> str:
        return f"<Frames: {self.values.dtype} {self.values.shape}, hop {self.hop}>"


def class_names(labels: Iterable[Label]) -> ClassNames:
    return {label.name: label.names for label in labels if label.names}


def window_columns(config: Config) -> tuple[Label, ...]:
    """The features that differ between the windows of one recording."""
    if config.is_notes:
        return ()
    columns = (Label("start", "int"), Label("rms", "float"))
    return (*columns, Label("length", "int")) if config.pad else columns


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    """{'instrument/family': 3} -> {'instrument': {'family': 3}}"""
    nested: dict[str, Any] = {}
    for name, value in flat.items():
        level = nested
        while "/" in name:
            group, _, name = name.partition("/")
            level = level.setdefault(group, {})
        level[name] = value
    return nested


def flat_items(nested: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """{'instrument': {'family': 3}} -> ('instrument/family', 3)"""
    for name, value in nested.items():
        if isinstance(value, Mapping):
            yield from flat_items(value, f"{prefix}{name}/")
        else:
            yield f"{prefix}{name}", value


def to_int16(samples: Array) -> Array:
    """Float samples rounded to 16 bits, saturating at full scale. int16 passes through."""
    if samples.dtype == np.int16:
        return samples
    scaled = samples * np.float32(FULL_SCALE)
    np.rint(scaled, out=scaled)
    return scaled.clip(-FULL_SCALE, FULL_SCALE - 1, out=scaled).astype(np.int16)


def to_float32(samples: Array) -> Array:
    """Stored samples as float32 in [-1, 1], exactly. float32 passes through."""
    return samples if samples.dtype == np.float32 else samples * _FLOAT_STEP


def wav_bytes(samples: Array, rate: int) -> bytes:
    """A 16-bit WAV file of int16 or float samples of shape (n,) or (n, channels)."""
    import soundfile

    file = io.BytesIO()
    soundfile.write(file, to_int16(samples), rate, format="WAV")
    return file.getvalue()


def wav_url(samples: Array, rate: int) -> str:
    """The samples as a URL that a page can play without any other file."""
    return "data:audio/wav;base64," + base64.b64encode(wav_bytes(samples, rate)).decode()
