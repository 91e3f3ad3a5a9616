"""Reads a `metadata.csv` as spreadsheets really save it."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path

from nsynth_windowed.errors import SourceError
from nsynth_windowed.schema import RESERVED_NAMES
from nsynth_windowed.sources.walk import normal_text

METADATA = "metadata.csv"
_KEY = "file_name"
_SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class Row:
    where: str
    file_name: str
    cells: dict[str, str]
    separator: str


def read_rows(path: Path) -> list[Row]:
    """The rows under the header, which is the first line that has a cell `file_name`."""
    try:
        text = normal_text(path.read_bytes().decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise SourceError(f'{path} is not UTF-8 ({error}). Save it as "CSV UTF-8".') from None
    lines = list(io.StringIO(text, newline=""))
    for number, line in enumerate(lines):
        for separator in _SEPARATORS:
            names = [_column_name(cell) for cell in line.split(separator)]
            if _KEY in names:
                return _rows(path, lines, number, separator)
    raise SourceError(f"{path} has no column {_KEY}. Give that name to the column of audio files.")


def _column_name(cell: str) -> str:
    name = re.sub(r"[\s/\\\"]+", " ", cell).strip().lower().replace(" ", "_")
    return _KEY if name in ("filename", "file-name") else name


def _rows(path: Path, lines: list[str], header: int, separator: str) -> list[Row]:
    reader = csv.reader(lines[header:], delimiter=separator, skipinitialspace=True, strict=True)
    rows = []
    try:
        names = _checked_names(path, [_column_name(cell) for cell in next(reader)])
        for values in reader:
            where = f"{path}, line {header + reader.line_num}"
            values = [value.strip() for value in values]
            if not any(values):
                continue
            names_here = names + [""] * (len(values) - len(names))
            # Only a first column may lack a name: it holds the row numbers that pandas writes.
            if stray := [
                v for n, v in zip(names_here[1:], values[1:], strict=False) if v and not n
            ]:
                raise SourceError(
                    f"{where}: {stray[0]!r} is under no heading. Name its column, or put quotes "
                    f"around cells that hold a {separator!r}."
                )
            cells = dict(zip(names_here, values + [""] * len(names), strict=False))
            cells.pop("", None)
            if not (file_name := cells.pop(_KEY, "")):
                raise SourceError(f"{where} has no {_KEY}. Fill it in, or delete the row.")
            rows.append(Row(where, file_name, cells, separator))
    except csv.Error as error:
        raise SourceError(
            f"{path}, line {header + reader.line_num}: {error}. Check the quotes up to there."
        ) from None
    return rows


def _checked_names(path: Path, names: list[str]) -> list[str]:
    for name in filter(None, names):
        if name in RESERVED_NAMES:
            raise SourceError(
                f"{path} has a column {name!r}, which is the name of one of our own features. "
                f"Rename it, say to my_{name}. Reserved: {', '.join(RESERVED_NAMES)}."
            )
        if names.count(name) > 1:
            raise SourceError(f"{path} has two columns called {name!r}. Rename one.")
    return names
