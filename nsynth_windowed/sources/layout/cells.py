"""The values in a column of a table. Where it has two readings, the user decides."""

import datetime
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial
from pathlib import PurePath
from typing import Any
from uuid import UUID

from nsynth_windowed.errors import SourceError, option
from nsynth_windowed.sources.label_types import TEXT_HEADING, WORD, class_list
from nsynth_windowed.sources.layout.tables import Table
from nsynth_windowed.sources.settings import Settings

_INTEGER = re.compile(r"[+-]?(0|[1-9][0-9]{0,999})")
_DECIMAL = re.compile(
    r"[+-]?(((0|[1-9][0-9]{0,999})([.,][0-9]*)?|[.,][0-9]+)(e[+-]?[0-9]+)?|inf|infinity)"
)
_AMBIGUOUS = re.compile(r"[+-]?[1-9][0-9]{0,2}[,.][0-9]{3}")
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}([,.' ])[0-9]{3}(\1[0-9]{3})*((?!\1)[.,][0-9]+)?")
# An address, or hexadecimal digits. Programs write an exponent with a sign or after a point.
_CODE = re.compile(r"((25[0-5]|2[0-4][0-9]|1?[0-9]{1,2})(\.(?=.)|$)){4}|[0-9]+e[0-9]+")
_NUMBER_LIST = re.compile(r"[0-9]+([,;|] ?[0-9]+)+")
_SPELLED_OUT = (datetime.date, datetime.time, datetime.timedelta, Decimal, UUID, PurePath)
_DECIMAL_MARK_WITH = {",": ".", ".": ","}
_GAPS = ("", "na", "n/a", "#n/a", "nan", "null")
_CLASS_HEADING = re.compile(r"(.*_)?(labels?|class(es)?|tags?|categor(y|ies)|targets?)(_ids?)?")


def with_values(
    table: Table, settings: Settings, where: Callable[[str, int], str]
) -> tuple[Table, list[str]]:
    """A table of labels' cells as one of their values, and a complaint of each unclear column.

    Such a column stays as it is, with the type "auto".
    """
    found, complaints = Table(table.name, {}, table.numbers), []
    for title, cells in sorted(table.columns.items()):
        kind, place = settings.label_type(title) or table.types.get(title), partial(where, title)
        if kind == "skip":
            continue
        try:
            if separator := table.separators.get(title):
                cells = from_cells(title, [cell or "" for cell in cells], place, separator, kind)
            else:
                cells = _from_typed_cells(title, cells, place, kind, title in settings.classes)
        except SourceError as error:
            complaints.append(str(error))
            kind = "auto"
        found.columns[title] = cells
        if kind:
            found.types[title] = kind
    return found, complaints


def _from_typed_cells(
    name: str, cells: list[Any], where: Callable[[int], str], asked: str | None, has_classes: bool
) -> list[Any]:
    lists = {} if asked else {n: cell for n, cell in enumerate(cells) if isinstance(cell, list)}
    for row, items in () if has_classes else lists.items():
        # A sorted list loses nothing as a set.
        if all(isinstance(item, str) for item in items) and items != sorted(items):
            raise SourceError(
                f"{where(row)}: its {name!r} could be a sequence or a set of classes. Give "
                f"{option('columns', {name: 'text'})} to keep its order, or "
                f"{option('columns', {name: 'classes'})}."
            )
    # Dates and decimals keep all their digits as text.
    values = [str(cell) if isinstance(cell, _SPELLED_OUT) else cell for cell in cells]
    if any(type(item) is float for items in lists.values() for item in items):
        for row, items in lists.items():  # JSON may write a whole float without its point.
            values[row] = [float(item) if type(item) is int else item for item in items]
    return values


def from_cells(
    name: str, cells: Sequence[str], where: Callable[[int], str], separator: str, asked: str | None
) -> list[Any]:
    """The values of a column, whose cells may be numbers in any locale."""

    def ambiguous(row: int, readings: str, *types: str) -> SourceError:
        flags = " or ".join(option("columns", {name: kind}) for kind in types)
        return SourceError(
            f"{where(row)}: {cells[row]!r} in the column {name!r} {readings}. Correct it, or say "
            f"what the column is: {flags}."
        )

    texts = [cell.replace("\r\n", "\n") for cell in cells]
    if asked in ("class", "classes", "text"):
        return texts
    if any(cells) and all(cell.lower() in ("true", "false", "") for cell in cells):
        return [cell.lower() == "true" if cell else None for cell in cells]
    if not asked:
        row = _row_with_several_classes(name, cells, separator)
        if row is not None:
            is_number = _DECIMAL.fullmatch(cells[row])
            types = ("classes", "float") if is_number else ("classes", "class", "text")
            raise ambiguous(row, "could be one value or several classes", *types)
    numbers = _numbers(name, cells, separator, bool(asked), ambiguous)
    return texts if numbers is None else numbers


def _row_with_several_classes(name: str, cells: Sequence[str], separator: str) -> int | None:
    """A row whose cell may be a list of classes, if there is one."""
    is_class_heading = _CLASS_HEADING.fullmatch(name)
    if TEXT_HEADING.fullmatch(name):
        return None
    listed = {cell: class_list(cell) for cell in set(cells) if re.search("[,;|]", cell)}
    uses = Counter(class_ for classes in listed.values() for class_ in set(classes))
    whole_cells = set(cells)
    for row, cell in enumerate(cells):
        classes = listed.get(cell, [])
        if len(classes) < 2 or not all(len(WORD.findall(class_)) <= 6 for class_ in classes):
            continue
        if is_class_heading:
            return row
        if _DECIMAL.fullmatch(_plain(cell)[0]):
            # Where commas part the cells, a decimal comma is unusual.
            is_bare = _NUMBER_LIST.fullmatch(cell) and not _GROUPED.fullmatch(cell)
            if is_bare and separator == ",":
                return row
        elif (
            _NUMBER_LIST.fullmatch(cell)
            or not whole_cells.isdisjoint(classes)
            or (not re.search("[,;|] ", cell) and any(uses[class_] > 1 for class_ in classes))
        ):
            return row
    return None


def _numbers(
    name: str,
    texts: Sequence[str],
    separator: str,
    is_asked: bool,
    ambiguous: Callable[..., SourceError],
) -> list[Any] | None:
    """A column's numbers, with None for gaps. None for a column of names or codes."""
    words = sum(text[:1].isalpha() and text[0] not in "nNiI" for text in texts)
    if 2 * words >= len(texts) and not is_asked:  # Most are no numbers, nor gaps, nor infinity.
        return None
    cells, group_marks = zip(*map(_plain, texts), strict=True)
    if is_asked:
        cells = tuple(re.sub("^0+(?=[0-9])", "", cell) for cell in cells)
    given = [cell for cell in cells if cell not in _GAPS]
    codes = set() if is_asked else {n for n, c in enumerate(texts) if _CODE.fullmatch(c.lower())}
    strays = [
        row
        for row, cell in enumerate(cells)
        if row in codes or not (cell in _GAPS or _DECIMAL.fullmatch(cell))
    ]
    if not given or strays:
        # One bad cell must not turn a column of measurements into classes. 007 is a code.
        is_mostly_numbers = name != "label" and 2 * len(strays) < len(given)
        for row in strays if is_mostly_numbers or is_asked else ():
            if row in codes or not cells[row].isdecimal():
                raise ambiguous(row, "is no number, but most of the column is", "class", "text")
        return None
    certain = {mark for c in given for mark in ",." if mark in c and not _AMBIGUOUS.fullmatch(c)}
    certain |= {_DECIMAL_MARK_WITH[mark] for mark in _DECIMAL_MARK_WITH.keys() & group_marks}
    # Spreadsheets separate cells by semicolons where the decimal mark is a comma.
    marks = certain or {"," if separator == ";" else "."}
    numbers: list[Any] = []
    spellings: dict[float, str] = {}
    for row, cell in enumerate(cells):
        if cell in _GAPS or _INTEGER.fullmatch(cell):
            numbers.append(None if cell in _GAPS else int(cell))
            continue
        if _AMBIGUOUS.fullmatch(cell) and marks != {cell[-4]}:
            readings = "could be a fraction or thousands (a fourth decimal place would tell)"
            raise ambiguous(row, readings, "text")
        numbers.append(float(cell.replace(",", ".")))
        has_digits = re.search("[1-9]", cell.partition("e")[0])
        if has_digits and abs(numbers[-1]) in (0, math.inf):
            raise ambiguous(row, "is beyond a float64", "text")
        other = spellings.setdefault(numbers[-1], cell)
        if other != cell and other.rstrip("0") == cell.rstrip("0") and not is_asked:
            raise ambiguous(row, f"equals {other!r} as a number", "float", "class", "classes")
    return numbers


def _plain(cell: str) -> tuple[str, str | None]:
    """The cell in ASCII digits without its thousands separator, and that separator."""
    cell = unicodedata.normalize("NFKC", cell).lower().replace("\N{MINUS SIGN}", "-")
    grouped = _GROUPED.fullmatch(cell)
    if grouped and not _AMBIGUOUS.fullmatch(cell):
        return cell.replace(grouped[1], ""), grouped[1]
    return cell, None
