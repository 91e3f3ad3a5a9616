"""Reads a column of a `metadata.csv` as numbers, however its locale writes them."""

import math
import re
import unicodedata

from nsynth_windowed.errors import SourceError
from nsynth_windowed.sources.metadata_csv import Row

_INTEGER = re.compile(r"[+-]?(0|[1-9][0-9]{0,17})")
_DECIMAL = re.compile(
    r"[+-]?(((0|[1-9][0-9]{0,17})([.,][0-9]*)?|[.,][0-9]+)(e[+-]?[0-9]+)?|inf|infinity)"
)
_AMBIGUOUS = re.compile(r"[+-]?[1-9][0-9]{0,2}[,.][0-9]{3}")
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}([,.' ])[0-9]{3}(\1[0-9]{3})*((?!\1)[.,][0-9]+)?")
_DECIMAL_MARK_WITH = {",": ".", ".": ","}
_GAPS = ("", "na", "n/a", "#n/a", "nan", "null")
_MOST_EXACT_FLOAT = 2**24


def column_numbers(name: str, rows: list[Row]) -> list[int] | list[float] | None:
    """Whole numbers, or else floats with NaN for gaps. None for a column of names or codes."""
    cells, group_marks = zip(*(_plain(row.cells.get(name, "")) for row in rows), strict=True)
    if all(map(_INTEGER.fullmatch, cells)):
        return list(map(int, cells))
    given = [cell for cell in cells if cell not in _GAPS]
    if not given or not all(map(_DECIMAL.fullmatch, given)):
        if name != "label" and 2 * sum(bool(_DECIMAL.fullmatch(c)) for c in given) > len(given):
            _refuse_strays(name, rows, cells)
        return None
    if all(map(_INTEGER.fullmatch, given)) and max(abs(int(c)) for c in given) > _MOST_EXACT_FLOAT:
        return None  # As float32, such codes would run together.
    certain = {mark for c in given for mark in ",." if mark in c and not _AMBIGUOUS.fullmatch(c)}
    certain |= {_DECIMAL_MARK_WITH[mark] for mark in _DECIMAL_MARK_WITH.keys() & group_marks}
    for row, cell in zip(rows, cells, strict=True):
        # Spreadsheets separate cells by semicolons where the decimal mark is a comma.
        marks = certain or {"," if row.separator == ";" else "."}
        if _AMBIGUOUS.fullmatch(cell) and marks != {cell[-4]}:
            raise SourceError(
                f"{row.where}: {cell!r} in the column {name!r} could be a fraction or thousands. "
                "Write it without a thousands separator, or with a fourth decimal place."
            )
    return [math.nan if cell in _GAPS else float(cell.replace(",", ".")) for cell in cells]


def _plain(cell: str) -> tuple[str, str | None]:
    """The cell in ASCII digits without its thousands separator, and that separator."""
    cell = unicodedata.normalize("NFKC", cell).lower().replace("\N{MINUS SIGN}", "-")
    if (grouped := _GROUPED.fullmatch(cell)) and not _AMBIGUOUS.fullmatch(cell):
        return cell.replace(grouped[1], ""), grouped[1]
    return cell, None


def _refuse_strays(name: str, rows: list[Row], cells: tuple[str, ...]) -> None:
    """One bad cell must not turn a column of measurements into class numbers. 007 is a code."""
    for row, cell in zip(rows, cells, strict=True):
        if not (cell in _GAPS or cell.isdecimal() or _DECIMAL.fullmatch(cell)):
            raise SourceError(
                f"{row.where}: {row.cells[name]!r} is no number, but most of the column {name!r} "
                "is. Correct or empty that cell. If these are names, put a letter before them."
            )
