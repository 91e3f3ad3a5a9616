"""A recording's parts as Python code or a typed table gives them, made plain or refused."""

import json
import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np

from nsynth_windowed.errors import SourceError, brief, option
from nsynth_windowed.schema import RESERVED_NAMES, UNLABELLED, Array, Frames, Label, flatten
from nsynth_windowed.sources.audio.decode import as_samples
from nsynth_windowed.sources.label_types import Value, Values
from nsynth_windowed.sources.recording import Arrays
from nsynth_windowed.sources.settings import Settings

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
    text = value if isinstance(value, bytes) else str(value)
    if not _is_utf8(text):
        raise SourceError(f"The id {value!r} is not UTF-8. Give a text.")
    return unicodedata.normalize("NFC", text.decode() if isinstance(text, bytes) else text)


def _is_utf8(text: str | bytes) -> bool:
    try:
        text.decode() if isinstance(text, bytes) else text.encode()
    except UnicodeError:
        return False
    return True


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


def features_of(
    recording: Mapping[str, Any], name: str, settings: Settings, served: Mapping[str, Label]
) -> tuple[Values, Arrays]:
    """A recording's labels and arrays, by their flat names.

    Args:
        served: The labels whose classes it may give as readers serve them, by number or by flags.
    """
    labels: dict[str, Value] = {}
    arrays: dict[str, Array | Frames] = {}
    others = {key: value for key, value in recording.items() if key not in ("id", "audio")}
    for key, given in flatten(others).items():
        kind = settings.kind(key)
        if kind == "skip":
            labels[key] = None
            continue
        if key.partition("/")[0] in RESERVED_NAMES or not all(key.split("/")) or ":" in key:
            raise SourceError(
                f"{name} has a label {key!r}, which cannot be a label's name or is that of one of "
                f"our own features. Rename it, say to my_{key.replace(':', '_').strip('/')}."
            )
        if key in served and served[key].names:
            given = _by_name(served[key], given, name)
        match value := _plain(given, kind, key, name):
            case np.ndarray() | Frames():
                arrays[key] = value
            case _:
                labels[key] = value
    return labels, arrays


def _by_name(label: Label, value: Any, name: str) -> Any:
    """A class's number, or the flags of several, as names. Anything else stays as it is."""
    if isinstance(value, str | bytes | set | Frames | None):
        return value
    array = np.asarray(value, object if isinstance(value, list | tuple) else None)
    items = array.reshape(-1)
    if label.kind == "classes" and array.shape == label.shape and _are(items, bool, np.bool_):
        return {label.names[number] for number in np.flatnonzero(items)}
    if array.ndim != len(label.shape) or not _are(items, int, np.integer) or not len(items):
        return value
    for number in items.tolist():
        if not UNLABELLED <= number < label.classes:
            raise SourceError(
                f"The label {label.name!r} of {name} is {number}, and it has {label.classes:,} "
                "classes. Give a new class by its name, or a plain number under another key."
            )
    names = [label.names[number] if number != UNLABELLED else "" for number in items.tolist()]
    return names if array.ndim else names[0]


def _are(items: Array, plain: type, numpys: Any) -> bool:
    if items.dtype != object:
        return np.issubdtype(items.dtype, numpys)
    return all(type(item) is plain or isinstance(item, numpys) for item in items)


def _plain(value: Any, kind: str | None, key: str, name: str) -> Value | Array | Frames:
    """A value in the form in which it travels. `kind` is the type that the user has asked for."""

    def refused(problem: str, *kinds: str) -> SourceError:
        flags = "".join(f", or give {option('columns', {key: one})}" for one in kinds)
        return SourceError(f"The label {key!r} of {name} {problem}{flags}.")

    def storable(array: Array) -> Array:
        if array.dtype.name not in _ARRAY_DTYPES or not array.size:
            raise refused(
                f"is {array.dtype} of shape {array.shape}. An array must not be empty, and must "
                f"be one of: {', '.join(_ARRAY_DTYPES)}. Convert it",
                "text",
            )
        return np.array(array, array.dtype.name, order="C")

    if isinstance(value, Frames):
        return Frames(storable(value.values), value.hop)
    if isinstance(value, set | frozenset):
        value = sorted(map(str, value))
    if isinstance(value, list | tuple):
        if kind == "text":
            return _plain(json.dumps(value, ensure_ascii=False, default=str), kind, key, name)
        is_flat = all(isinstance(item, str | int | np.integer) for item in value)
        if all(isinstance(item, str) for item in value) or (kind == "classes" and is_flat):
            if kind != "classes" and len(set(value)) < len(value):
                problem = "repeats an item, so it is no set of classes. Join it to one text"
                raise refused(problem, "text", "classes")
            return [str(_plain(str(item), kind, key, name)) for item in value]
    if value is not None and type(value) not in (bool, int, float, str, bytes):
        try:
            array = np.asarray(value)
        except ValueError:
            raise refused("has rows of different lengths. Pad them", "text") from None
        if array.ndim:
            return storable(array)
        if array.dtype.kind not in "biufSU":
            advice = "Give a number, a text, an array or nw.Frames"
            raise refused(f"is a {type(value).__name__}. {advice}", "skip")
        # A float32 goes by its shortest digits, by which it is known for one again.
        value = float(str(array)) if array.dtype == np.float32 else array.item()
    if isinstance(value, str | bytes) and not _is_utf8(value):
        problem = "is no UTF-8 text. Encode it as base64, or as an array of uint8 of one size"
        raise refused(problem, "skip")
    if type(value) is int and not -(2**63) <= value < 2**63:
        if kind not in ("text", "class"):
            raise refused(f"is {brief(value)}, which is beyond an int64. Correct it", "text")
        return str(value)
    return value
