"""From the values that a user types in `where` and `exclude` to the rows of a column that match."""

import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np

from nsynth_windowed.errors import UsageError, choices, listing
from nsynth_windowed.label_names import describe_values
from nsynth_windowed.schema import UNLABELLED, Array, Label


def matches(label: Label, column: Array, wanted: Any) -> Array:
    """Where the column has the wanted value, or one of them."""
    if isinstance(wanted, range) and wanted.step == 1 and label.kind in ("class", "int"):
        for number in label.misleading_numbers:
            if number in wanted:
                _require_one_meaning(label, number)
        return (column >= wanted.start) & (column < wanted.stop)
    if isinstance(wanted, tuple) and len(wanted) == 2 and all(map(_is_number, wanted)):
        low, high = wanted
        between = (
            f"range({low}, {high + 1}) for both and all between"
            if low % 1 == high % 1 == 0
            else "`select` with a mask of `.table` for all between"
        )
        raise UsageError(
            f"{label.name}={wanted!r} could be two values or a range. Give [{low}, {high}] for "
            f"those two, or {between}."
        )
    is_many = isinstance(wanted, Iterable) and not isinstance(wanted, str | bytes)
    values = [_stored_value(label, value) for value in (wanted if is_many else [wanted])]
    if label.kind == "text":
        _require_present(label, column, values)
        return np.fromiter(map(set(values).__contains__, column), bool, len(column))
    if label.kind == "classes":
        is_unlabelled = ~column.any(axis=1) if UNLABELLED in values else False
        return (
            np.asarray(column[:, [value for value in values if value != UNLABELLED]].any(axis=1))
            | is_unlabelled
        )
    return np.isin(column, np.array(values, label.dtype))


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _require_one_meaning(label: Label, number: Any) -> None:
    if number in label.misleading_numbers:
        raise UsageError(
            f"{label.name}={number!r} could be a class's number or its name, which differ here. "
            f"Give the name as text, such as {str(int(number))!r}."
        )


def _require_present(label: Label, column: Array, values: list[bytes]) -> None:
    absent = sorted(value.decode() for value in set(values).difference(column))
    if absent:
        known = describe_values(label, column)
        raise UsageError(
            f"No recording of this split has the {label.name} {listing(map(repr, absent), 5)}. "
            f"{choices(absent[0], known)}"
        )


def _stored_value(label: Label, value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if hasattr(value, "as_py"):
        value = value.as_py()
    if isinstance(value, bytes):
        value = value.decode()
    if label.kind == "text" and isinstance(value, str):
        return value.encode()
    if label.names and isinstance(value, str):
        if value.lower() not in label.number_of:
            raise UsageError(f"{label.name} has no class {value!r}. {choices(value, label.names)}")
        return label.number_of[value.lower()]
    if _is_number(value):
        _require_one_meaning(label, value)
    if isinstance(value, numbers.Real) and _can_hold(label, value):
        return int(value) if label.kind == "classes" else value  # type: ignore[call-overload]
    if label.kind in ("class", "classes"):
        expected = f"a number below {label.classes}"
        expected = f"a class name or {expected}" if label.names else expected
    else:
        expected = {"bool": "True or False", "text": "text"}.get(label.kind, "a number")
    raise UsageError(f"{label.name} cannot be {value!r}. Give {expected}, or a list of such.")


def _can_hold(label: Label, value: Any) -> bool:
    if label.kind in ("class", "classes"):
        return value in range(UNLABELLED, label.classes)
    if label.kind == "bool":
        return value in (0, 1)
    return label.kind in ("float", "double") or (label.kind == "int" and value % 1 == 0)
