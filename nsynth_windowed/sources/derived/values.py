"""A recording as Python code gives it: a dict of `id`, `audio` and labels."""

import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np

from nsynth_windowed.errors import SourceError
from nsynth_windowed.schema import RESERVED_NAMES, Array, Frames, flatten
from nsynth_windowed.sources.audio.decode import as_samples

# The types that TensorFlow can read from raw bytes.
_ARRAY_DTYPES = [
    "bool",
    "uint8",
    "uint16",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "float32",
    "float64",
    "complex64",
    "complex128",
]
_MOST_CHANNELS = 64


def id_text(value: Any) -> str:
    """An id as it is stored."""
    text = value.decode() if isinstance(value, bytes) else str(value)
    return unicodedata.normalize("NFC", text)


def samples_of(audio: Any, name: str) -> Array:
    """A user's array as samples of shape (frames, channels)."""
    values = np.asarray(audio)
    if values.dtype.kind not in "fiu" or values.dtype == np.int64 or values.ndim not in (1, 2):
        raise SourceError(
            f"The audio of {name} is {values.dtype} of shape {values.shape}. Give floats from -1 "
            "to 1, or int16 or int32, of shape (samples,) or (samples, channels)."
        )
    values = values[:, None] if values.ndim == 1 else values
    if values.shape[1] > _MOST_CHANNELS:
        raise SourceError(
            f"The audio of {name} has the shape {values.shape}. Time goes on the first axis, so "
            "transpose it."
        )
    return as_samples(values)


def labels_of(recording: Mapping[str, Any], name: str) -> dict[str, Any]:
    """A recording's labels by their flat names, as Python values, arrays and `Frames`."""
    labels = {}
    others = {key: value for key, value in recording.items() if key not in ("id", "audio")}
    for key, value in flatten(others).items():
        if key.partition("/")[0] in RESERVED_NAMES or not all(key.split("/")) or ":" in key:
            raise SourceError(
                f"{name} has a label {key!r}, which cannot be a label's name or is that of one of "
                f"our own features. Rename it, say to my_{key.replace(':', '_').strip('/')}."
            )
        labels[key] = _plain(value, f"The label {key!r} of {name}")
    return labels


def _plain(value: Any, owner: str) -> Any:
    if isinstance(value, Frames):
        return Frames(_storable(value.values, owner), value.hop)
    if value is None or type(value) in (bool, int, float, str, bytes):
        return value
    if isinstance(value, list | tuple | set) and all(isinstance(item, str) for item in value):
        return sorted(map(str, value))
    array = np.asarray(value)
    if array.ndim:
        return _storable(array, owner)
    if array.dtype.kind not in "biufSU":
        raise SourceError(
            f"{owner} is a {type(value).__name__}. Give a number, a text, an array or nw.Frames."
        )
    # A float32 goes by its shortest digits, by which it is known for one again.
    return float(str(array)) if array.dtype == np.float32 else array.item()


def _storable(array: Array, owner: str) -> Array:
    if array.dtype.name not in _ARRAY_DTYPES or 0 in array.shape[1:] or not array.size:
        raise SourceError(
            f"{owner} is {array.dtype} of shape {array.shape}. An array must not be empty, and "
            f"must be one of: {', '.join(_ARRAY_DTYPES)}."
        )
    return np.ascontiguousarray(array, array.dtype.name)
