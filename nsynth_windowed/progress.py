"""Messages and progress bars, on standard error."""

import sys
from typing import Any

from tqdm import tqdm


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def bar(description: str, total: int | None, unit: str) -> Any:
    """A bar with the time left. Quick work shows none, and a log file gets few updates."""
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        unit_scale=True,
        delay=0.2,
        mininterval=0.2,
        smoothing=0.05,
        miniters=None if sys.stderr.isatty() or not total else total / 20,
        maxinterval=60,
    )


def size_text(size: float) -> str:
    """Bytes in decimal units: 349501546 is '350 MB'."""
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 999.5 or unit == "TB":
            break
        size /= 1000
    return f"{size:.1f} {unit}" if size < 99.95 and unit != "B" else f"{size:,.0f} {unit}"
