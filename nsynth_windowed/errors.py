"""The package's errors, and the phrases that their messages are made of.

Each message names the cause and the next step, in the words of whoever called: Python's arguments
or the command's flags.
"""

import csv
import difflib
import errno
import io
import numbers
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

_CONTROL_CODES = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_REPEATED_FLAGS = {"columns": "column"}
_MOST_ITEM_CHARACTERS = 200
_REFUSALS = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST, errno.EFBIG)
# What joins the words of a flag, while a command runs. Worker threads must see it too.
_flag_joiner: str | None = None


class Error(Exception):
    """The base of this package's errors. The command prints these without a traceback."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


class UsageError(Error, ValueError):
    """A name, option or argument that cannot work."""


class SourceError(Error):
    """Source audio that is missing, unreachable, damaged or changed."""


class DataError(Error):
    """Prepared data that is missing, incomplete, or not what was asked for."""


class DiskError(Error):
    """Too little room, or a disk that refuses or fails."""


class StoreError(Error):
    """A bucket or web server that cannot be reached, or that refuses a request."""


class DeniedError(StoreError):
    """A store's "no access", which some also say of a file that is not there."""


@contextmanager
def writing_to(place: object) -> Iterator[None]:
    """Explain a full or closed disk. Put it only around calls that write to this place."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DiskError(
                f"The disk filled up while making {place}. Nothing partial will load, and "
                "finished work is kept: free some space and run this again."
            ) from error
        if error.errno in _REFUSALS:
            raise DiskError(
                f"Cannot make {place}: {error.strerror}: {error.filename or 'a file in it'}. "
                "Check the path, its permissions and its limits, or choose another data folder."
            ) from error
        raise


@contextmanager
def reading_from(file: object) -> Iterator[None]:
    """Explain the system's failure to read a file, which says nothing of the file's content."""
    try:
        yield
    except OSError as error:
        # Decoders report bad content with no number, or seek to where a bad header sends them.
        if error.errno in (None, errno.EINVAL):
            raise
        raise DiskError(
            f"Cannot read {file} ({error.strerror}). The file may be sound, and is left as it is: "
            "check its disk and permissions, and run this again."
        ) from error


@contextmanager
def naming_flags(joiner: str = "-") -> Iterator[None]:
    """Make messages name a command's flags, and not Python's arguments."""
    global _flag_joiner
    before, _flag_joiner = _flag_joiner, joiner
    try:
        yield
    finally:
        _flag_joiner = before


def option(name: str, value: object = None) -> str:
    """An option as the caller would type it: `--rate 8000` or `rate=8000`."""
    if _flag_joiner is None:
        return name if value is None else f"{name}={value!r}"
    flag = "--" + _REPEATED_FLAGS.get(name, name).replace("_", _flag_joiner)
    if value is None or value is True:
        return flag
    if isinstance(value, Mapping):
        value = [f"{key}={_cells(item)}" for key, item in value.items()]
    values = value if isinstance(value, list) else [value]
    return " ".join(f"{flag} {shlex.quote(str(one))}" for one in values)


def _cells(item: object) -> str:
    """A list as a line of CSV, and anything else as it is."""
    if not isinstance(item, list):
        return str(item)
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(item)
    return line.getvalue()


def options(**values: object) -> str:
    """Several options as the caller would type them."""
    separator = ", " if _flag_joiner is None else " "
    return separator.join(option(name, value) for name, value in values.items())


def command(verb: str, *arguments: object, **values: object) -> str:
    """A line for the shell, such as `nsynth-windowed build notes --name x`."""
    with naming_flags():
        words = [shlex.quote(str(argument)) for argument in arguments]
        return " ".join(["nsynth-windowed", verb, *words, options(**values)]).strip()


def call(verb: str, *arguments: str, **values: object) -> str:
    """A whole call as the caller would type it, in the shell or in Python."""
    if _flag_joiner is not None:
        return command(verb, *arguments, **values)
    parts = [*map(repr, arguments), options(**values)]
    return f"nw.{verb}({', '.join(filter(None, parts))})"


def printable(text: str) -> str:
    """The text with control codes spelled out, so that a file's name cannot drive a terminal."""
    return _CONTROL_CODES.sub(lambda code: ascii(code[0])[1:-1], text)


def brief(item: object) -> str:
    """An item as one line of bounded length."""
    text = str(item).replace("\n", "\\n")
    if len(text) > _MOST_ITEM_CHARACTERS:
        return text[:_MOST_ITEM_CHARACTERS] + "..."
    return text


def listing(items: Iterable[object], most: int = 12, separator: str = ", ") -> str:
    """The items with separators between them, cut short after `most`."""
    items = list(items)
    text = separator.join(map(brief, items[:most]))
    if len(items) > most:
        text += f"{separator.lstrip(',')}and {len(items) - most:,} more"
    return text


def lines(items: Iterable[object], most: int = 10) -> str:
    """The items on indented lines of their own, cut short after `most`."""
    return "\n  " + listing(items, most, "\n  ") + "\n"


def counted(number: int, noun: str) -> str:
    """A number with its noun: '1 file' or '2,000 files'."""
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def choices(wrong: object, known: Iterable[str]) -> str:
    """A sentence that lists what would work, after the nearest match if there is one."""
    known = list(known)
    nearest = difflib.get_close_matches(str(wrong).lower(), known[:5000], n=1)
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
