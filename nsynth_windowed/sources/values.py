"""A recording's parts as Python code or a typed table gives them, made plain or refused."""

import json
import unicodedata
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from nsynth_windowed.errors import SourceError, option
from nsynth_windowed.schema import RESERVED_NAMES, UNLABELLED, Array, Frames, Label, flat_items
from nsynth_windowed.sources.audio.decode import as_samples
from nsynth_windowed.sources.label_types import Value, Values, class_name
from nsynth_windowed.sources.recording import Arrays
from nsynth_windowed.sources.settings import Settings
from nsynth_windowed.store.directory import Block
from nsynth_windowed.store.fingerprint import digest_of_blocks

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
_SCALARS = (type(None), bool, int, float, str, bytes)


def id_text(value: Any) -> str:
    """An id as it is stored."""
    text = value if isinstance(value, bytes) else str(value)
    if value is None or not _is_utf8(text):
        raise SourceError(f"{value!r} cannot be an id. Give a text, in UTF-8.")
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
    recording: Mapping[str, Any],
    name: str,
    settings: Settings,
    known: Mapping[str, Label],
    before: Values | None = None,
) -> tuple[Values, Arrays]:
    """A recording's labels and arrays, by their flat names.

    Args:
        known: The labels whose classes it may give as readers serve them, by number or by flags.
        before: The labels that it had when a map got it.
    """
    labels: dict[str, Value] = {}
    arrays: dict[str, Array | Frames] = {}
    others = {key: value for key, value in recording.items() if key not in ("id", "audio")}
    for key, given in flat_items(others):
        if key in labels or key in arrays:
            raise SourceError(f"{name} has two labels called {key!r}. Rename one.")
        owner = _Owner(key, name, settings.kind(key))
        if owner.kind == "skip":
            labels[key] = None
            continue
        if key.partition("/")[0] in RESERVED_NAMES or not all(key.split("/")) or ":" in key:
            raise SourceError(
                f"{name} has a label {key!r}, which cannot be a label's name or is that of one of "
                f"our own features. Rename it, say to my_{key.replace(':', '_').strip('/')}."
            )
        if key in known and known[key].names:
            given = _by_name(known[key], given, (before or {}).get(key), owner)
        match value := _plain(given, owner):
            case np.ndarray() | Frames():
                arrays[key] = value
            case _:
                labels[key] = value
    return labels, arrays


class _Owner(NamedTuple):
    """Whose value it is, and the type that the user has asked for."""

    label: str
    recording: str
    kind: str | None

    def error(self, problem: str, *kinds: str) -> SourceError:
        flags = "".join(f", or give {option('columns', {self.label: one})}" for one in kinds)
        return SourceError(f"The label {self.label!r} of {self.recording} {problem}{flags}.")


def _by_name(label: Label, value: Any, before: Value, owner: _Owner) -> Any:
    """A class's number, or the flags or numbers of several, as names. Else the value as it is."""
    try:
        array = np.asarray(value)
    except ValueError:
        return value
    if label.kind == "classes" and array.shape == label.shape and array.dtype == bool:
        return {label.names[number] for number in np.flatnonzero(array)}
    if array.ndim != len(label.shape) or array.dtype.kind not in "iu":
        return value
    if array.ndim and array.shape == label.shape and np.isin(array, (0, 1)).all():
        raise owner.error("could be flags or the numbers of classes. Give bools, or names")
    names = []
    for number in array.reshape(-1).tolist():
        is_class = 0 <= number < label.classes
        names.append(label.names[number] if is_class else "")
        if number in label.misleading_numbers and names[-1] != before:
            raise owner.error(f"is {number}, which could be a number or a name. Give it as text")
        if not is_class and number != UNLABELLED:
            raise owner.error(
                f"is {number}, and it has {label.classes:,} classes. Give a new class by its name, "
                "or a plain number under another key"
            )
    return names if array.ndim else names[0]


def _plain(value: Any, owner: _Owner) -> Value | Array | Frames:
    """A value in the form in which it travels."""
    if isinstance(value, Frames):
        return Frames(_storable(value.values, owner), value.hop)
    if isinstance(value, set | frozenset):
        return sorted(class_name(_scalar(item, owner)) for item in value)
    if not isinstance(value, list | tuple):
        if isinstance(value, (*_SCALARS, np.generic)) or not np.ndim(value):
            return _scalar(value, owner)
        value = np.asanyarray(value)
        if value.dtype.kind not in "OSU" and owner.kind not in ("text", "classes"):
            return _storable(value, owner)
        value = value.tolist()
    if owner.kind == "text":
        text = json.dumps(value, ensure_ascii=False, default=lambda item: _json_item(item, owner))
        return _scalar(text, owner)
    if owner.kind == "classes" or all(isinstance(item, str | bytes) for item in value):
        names = [class_name(_scalar(item, owner)) for item in value]
        if owner.kind != "classes" and len(set(names)) < len(names):
            problem = "repeats an item, so it is no set of classes. Join it to one text"
            raise owner.error(problem, "text", "classes")
        return names
    try:
        array = np.asarray(value)
    except ValueError:
        raise owner.error("has rows of different lengths. Pad them", "text") from None
    if array.dtype == np.float64 and ((np.array(value, object) != array) & ~np.isnan(array)).any():
        raise owner.error("has a whole number that a float64 cannot hold. Correct it", "text")
    return _storable(array, owner)


def _json_item(item: Any, owner: _Owner) -> Any:
    if isinstance(item, np.ndarray):
        return item.tolist()
    value = _scalar(item, owner)
    return value.decode() if isinstance(value, bytes) else value


def _scalar(value: Any, owner: _Owner) -> Value:
    is_for_text = owner.kind in ("text", "class")
    if isinstance(value, str):
        value = str.__str__(value)  # NumPy would cut an Enum's text.
    elif type(value).__name__ in ("NAType", "NaTType"):  # pandas's gaps.
        return None
    elif type(value) not in _SCALARS and not isinstance(value, list | tuple):
        array = np.asarray(value)
        if array.dtype.kind in "biufSU" and not array.ndim:
            # A float32 goes by its shortest digits, by which it is known for one again.
            value = float(str(array)) if array.dtype == np.float32 else array.item()
    is_too_large = type(value) is int and not -(2**63) <= value < 2**63
    if type(value) not in _SCALARS or is_too_large:
        if not is_for_text:
            what = "beyond an int64" if is_too_large else f"a {type(value).__name__}"
            raise owner.error(f"is {what}. Give a number, a text, an array or nw.Frames", "text")
        value = str(value)
    if isinstance(value, str | bytes) and not _is_utf8(value):
        raise owner.error("is no UTF-8 text. Encode it, as base64 or as an array", "skip")
    return value


def _storable(array: Array, owner: _Owner) -> Array:
    if np.any(getattr(array, "mask", False)):
        raise owner.error("has masked values. Fill them")
    if owner.kind:
        raise owner.error(f"is an array, and cannot be {owner.kind}. Convert it", "auto")
    if array.dtype.name not in _ARRAY_DTYPES or not array.size:
        raise owner.error(
            f"is {array.dtype} of shape {array.shape}. An array must not be empty, and must be "
            f"one of: {', '.join(_ARRAY_DTYPES)}. Convert it",
            "text",
        )
    return np.array(array, array.dtype.name, order="C")


def arrays_digest(arrays: Arrays) -> str:
    """A digest that changes whenever any of some arrays does, in its name, form or values."""
    blocks: list[Block] = []
    for name, one in sorted(arrays.items()):
        values, hop = (one.values, one.hop) if isinstance(one, Frames) else (one, 0)
        blocks += [ascii((name, values.dtype.name, values.shape, hop)).encode(), values.tobytes()]
    return digest_of_blocks(blocks)
