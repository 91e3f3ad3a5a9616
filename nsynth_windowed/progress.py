"""Messages and progress bars."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TextIO

import humanize
from tqdm import tqdm

from nsynth_windowed.errors import printable

_is_quiet = ContextVar("is_quiet", default=False)


@contextmanager
def quietly(quiet: bool) -> Iterator[None]:
    """Print no message and no bar in this thread, if `quiet`."""
    token = _is_quiet.set(quiet or _is_quiet.get())
    try:
        yield
    finally:
        _is_quiet.reset(token)


def say(message: str, stream: TextIO | None = None) -> None:
    """Print a message that may hold users' text, by default on standard error."""
    if _is_quiet.get():
        return
    stream = stream or sys.stderr
    encoding = stream.encoding or "utf-8"
    tqdm.write(printable(message).encode(encoding, "backslashreplace").decode(encoding), stream)


def bar(description: str, total: int | None, unit: str) -> Any:
    """A bar with the time left. Quick work shows none, and a log file gets few updates."""
    return tqdm(
        desc=printable(description),
        total=total,
        unit=unit,
        unit_scale=True,
        delay=0.2,
        mininterval=0.2,
        smoothing=0.05,
        miniters=None if sys.stderr.isatty() or not total else total / 20,
        maxinterval=60,
        disable=_is_quiet.get(),
    )


def size_text(size: float) -> str:
    """Bytes in decimal units: 349501546 is '349.5 MB'."""
    return humanize.naturalsize(size)
