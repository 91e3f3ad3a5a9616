"""From the names and values that a user types to columns and numbers."""

import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nsynth_windowed.errors import UsageError, choices
from nsynth_windowed.schema import UNLABELLED, Array, Label


def _spellings(label: Label) -> list[str]:
    """`family` is `instrument/family`, and `instrument` is `instrument/label`."""
    group, _, member = label.name.rpartition("/")
    short = group if group and member == "label" else member
    return [short, short.replace("-", "_"), member, label.name]


def find_label(name: str, labels: Sequence[Label]) -> Label:
    for label in labels:
        if str(name).lower() in _spellings(label):
            return label
    known = (_spellings(label)[0] for label in labels)
    raise UsageError(f"There is no label {name!r}. {choices(name, known)}")


def find_features(names: str | Iterable[str], labels: Sequence[Label]) -> tuple[str, ...]:
    """Full feature names. A group, such as `qualities`, stands for all of its members."""
    features: list[str] = []
    for name in [names] if isinstance(names, str) else names:
        group = [label.name for label in labels if label.name.startswith(f"{name}/")]
        features += group or [find_label(name, [Label("audio", "float"), *labels]).name]
    if not features:
        raise UsageError("No features were chosen. Name some, such as ['audio'], or give None.")
    return tuple(dict.fromkeys(features))


def matches(label: Label, column: Array, wanted: Any) -> Array:
    """Where the column has the wanted value, or one of them."""
    if isinstance(wanted, range) and wanted.step == 1 and label.kind in ("class", "int"):
        return (column >= wanted.start) & (column < wanted.stop)
    is_many = isinstance(wanted, Iterable) and not isinstance(wanted, str | bytes)
    values = [_stored_value(label, value) for value in (wanted if is_many else [wanted])]
    if label.kind == "text":
        return np.fromiter(map(set(values).__contains__, column), bool, len(column))
    return np.isin(column, np.array(values, label.dtype))


def _stored_value(label: Label, value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, bytes):
        value = value.decode()
    if label.kind == "text" and isinstance(value, str):
        return value.encode()
    if label.names and isinstance(value, str):
        lower_case = [name.lower() for name in label.names]
        if value.lower() not in lower_case:
            raise UsageError(f"{label.name} has no class {value!r}. {choices(value, label.names)}")
        return lower_case.index(value.lower())
    if isinstance(value, numbers.Real):
        allowed = {
            "class": value in range(UNLABELLED, label.classes),
            "bool": value in (0, 1),
            "int": value % 1 == 0,
            "float": True,
        }
        if allowed.get(label.kind):
            return value
    expected = {"class": f"a number below {label.classes}", "bool": "True or False", "text": "text"}
    raise UsageError(
        f"{label.name} cannot be {value!r}. Give {'a class name or ' * bool(label.names)}"
        f"{expected.get(label.kind, 'a number')}, or a list of such."
    )


def describe_values(label: Label, column: Array) -> list[str]:
    """The distinct values of a column, as a user would type them."""
    values = np.unique(column).tolist()
    if label.names:
        return [label.names[value] for value in values if value != UNLABELLED]
    return [value.decode() if isinstance(value, bytes) else str(value) for value in values]
