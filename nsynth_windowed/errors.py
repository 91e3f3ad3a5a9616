"""What can go wrong. Each message names the cause and the next step."""

import difflib
import numbers
from collections.abc import Iterable


class Error(Exception):
    """Base of this package's errors. The command line prints these without a traceback."""


class UsageError(Error, ValueError):
    """A name, option or argument that cannot work."""


class SourceError(Error):
    """Source audio that is missing, unreachable, damaged or changed."""


class DataError(Error):
    """Prepared data that is missing, incomplete, or not what was asked for."""


class DiskError(Error):
    """Too little room, or a folder that cannot be written."""


def listing(items: Iterable[object], most: int = 12) -> str:
    """The items with commas between them, cut short after `most`."""
    words = [str(item) for item in items]
    more = f" and {len(words) - most:,} more" if len(words) > most else ""
    return ", ".join(words[:most]) + more


def choices(wrong: object, known: Iterable[str]) -> str:
    """A sentence that lists what would work, after the nearest match if there is one."""
    known = list(known)
    nearest = difflib.get_close_matches(str(wrong).lower(), known, n=1)
    guess = f"Did you mean {nearest[0]!r}? " if nearest else ""
    return f"{guess}Choose from: {listing(known, 24)}."


def whole_number(name: str, value: object, least: int, most: int | None = None) -> int:
    """`value` as an int, or an error that gives the rule and the value."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool) and value % 1 == 0:
        number = int(value)  # type: ignore[call-overload]
        if least <= number and (most is None or number <= most):
            return number
    rule = f"of at least {least:,}" if most is None else f"from {least:,} to {most:,}"
    raise UsageError(f"{name} must be a whole number {rule}, not {value!r}.")
