"""What type a column of labels is, by its values. Where it has two readings, the user decides."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nsynth_windowed.errors import SourceError, option
from nsynth_windowed.schema import UNLABELLED, Label

_INTEGER = re.compile(r"[+-]?(0|[1-9][0-9]{0,17})")
_DECIMAL = re.compile(
    r"[+-]?(((0|[1-9][0-9]{0,17})([.,][0-9]*)?|[.,][0-9]+)(e[+-]?[0-9]+)?|inf|infinity)"
)
_AMBIGUOUS = re.compile(r"[+-]?[1-9][0-9]{0,2}[,.][0-9]{3}")
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}([,.' ])[0-9]{3}(\1[0-9]{3})*((?!\1)[.,][0-9]+)?")
_NUMBER_LIST = re.compile(r"[0-9]+([,;|] ?[0-9]+)+")
_DECIMAL_MARK_WITH = {",": ".", ".": ","}
_GAPS = ("", "na", "n/a", "#n/a", "nan", "null")
_CLASS_HEADING = re.compile(r"(.*_)?(labels?|class(es)?|tags?|categor(y|ies)|targets?)(_ids?)?")
_TEXT_HEADING = re.compile(r"(.*_)?(text|transcript(ion)?|sentence|caption|lyrics)s?")
# Chinese and Japanese put no spaces between words, so each of their signs counts as one.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\s\u3040-\u30ff\u3400-\u9fff]{1,24}")
_MOST_WORDS_IN_A_CLASS = 3
_PLAIN_TYPES: dict[str, tuple[type, ...]] = {
    "bool": (bool,),
    "int": (int,),
    "float": (int, float),
    "double": (int, float),
}

Column = tuple[Label, list[Any]]


def from_values(name: str, values: Sequence[Any], asked: str | None = None) -> Column:
    """The label for Python values, and those values as it takes them. None is a gap."""
    given = [value for value in values if value is not None]
    kinds = set(map(type, given))
    if asked == "classes" or (not asked and kinds == {list}):
        sets = [_class_list(value) for value in values]
        names = _class_names(name, {class_ for classes in sets for class_ in classes})
        return Label.of_names(name, names, "classes"), sets
    is_whole = len(given) == len(values)
    if asked in (None, "bool") and kinds <= {bool, int} and is_whole and (asked or kinds == {bool}):
        return Label(name, "bool"), list(map(bool, values))
    if asked in (None, "int") and kinds == {int} and is_whole and max(map(abs, given)) < 2**63:
        return Label(name, "int"), list(values)
    if asked in (None, "float") and kinds and kinds <= {int, float}:
        numbers = [math.nan if value is None else value for value in values]
        if all(map(fits_float32, set(given))):
            return Label(name, "float"), numbers
        if all(float(value) == value or value != value for value in given):
            return Label(name, "double"), numbers
    if asked in ("bool", "int", "float"):
        raise SourceError(
            f"The column {name!r} has gaps or other values, so it cannot be {asked}. Correct it, "
            f"or give {option('columns', {name: 'float' if asked == 'int' else 'class'})}."
        )
    texts = list(map(_text, values))
    if asked == "class" or (not asked and bytes not in kinds and _are_classes(name, texts)):
        # TFDS keeps class names a line each and strips them.
        texts = [" ".join(text.split()) for text in texts]
        return Label.of_names(name, _class_names(name, set(texts))), texts
    return Label(name, "text"), [text.replace("\r\n", "\n") for text in texts]


def stored_values(label: Label, values: Sequence[Any]) -> list[Any] | None:
    """Values as a label stores them, with classes as numbers. None if some do not fit it."""
    number_of: dict[Any, int] = {n: n for n in range(UNLABELLED, label.classes)}
    number_of |= {"": UNLABELLED} | {name: n for n, name in enumerate(label.names)}
    kinds = set(map(type, values))
    try:
        if label.kind == "class" and kinds <= {int, str}:
            return [number_of[value] for value in values]
        if label.kind == "classes":
            return [_flags(value, label, number_of) for value in values]
    except KeyError, TypeError, ValueError:
        return None
    if label.kind == "text" and kinds <= {str, bytes}:
        return list(map(_text, values))
    if label.kind == "float" and not (kinds <= {int, float} and all(map(fits_float32, values))):
        return None
    return list(values) if kinds.issubset(_PLAIN_TYPES.get(label.kind, ())) else None


def _flags(value: Any, label: Label, number_of: dict[Any, int]) -> list[bool]:
    if value and all(type(item) is bool for item in value) and len(value) == label.classes:
        return value
    numbers = {number_of[item] for item in value}
    return [number in numbers for number in range(label.classes)]


def fits_float32(value: float) -> bool:
    """Whether a number keeps all of its digits as a float32."""
    if not math.isfinite(value):
        return True
    if abs(value) > np.finfo(np.float32).max.item():
        return False
    single = np.float32(value)
    return value in (float(single), float(str(single))) and abs(float(single) - value) < 0.5


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


def _class_list(value: Any) -> list[str]:
    items = value if isinstance(value, list) else re.split("[,;|]", _text(value).strip("[]"))
    return list(filter(None, (" ".join(_text(item).split()).strip("'\"") for item in items)))


def _are_classes(name: str, texts: Sequence[str]) -> bool:
    distinct = set(texts) - {""}
    if not distinct or _TEXT_HEADING.fullmatch(name):
        return False
    return name == "label" or 2 * len(distinct) <= len(texts) or all(map(_is_short, distinct))


def _is_short(text: str) -> bool:
    return len(_WORD.findall(text)) <= _MOST_WORDS_IN_A_CLASS


def _class_names(name: str, texts: set[str]) -> list[str]:
    """The classes in the order of their numbers."""
    names = sorted(texts - {""})
    spellings: dict[str, str] = {}
    for class_ in names:
        plain = unicodedata.normalize("NFKC", class_).lower().removesuffix(".")
        other = spellings.setdefault(plain, class_)
        if other != class_:
            raise SourceError(
                f"The classes of {name!r} include both {other!r} and {class_!r}. Spell them alike "
                f"if they are one, or rename one; for free text, give "
                f"{option('columns', {name: 'text'})}."
            )
    return sorted(names, key=int) if all(re.fullmatch("[0-9]{1,18}", n) for n in names) else names


def from_cells(
    name: str, cells: Sequence[str], where: Callable[[int], str], separator: str, asked: str | None
) -> Column:
    """The label for a column of a text table, whose cells may be numbers in any locale."""

    def ambiguous(row: int, readings: str, *types: str) -> SourceError:
        flags = " or ".join(option("columns", {name: kind}) for kind in types)
        return SourceError(
            f"{where(row)}: {cells[row]!r} in the column {name!r} {readings}. Correct it, or say "
            f"what the column is: {flags}."
        )

    if asked in ("class", "classes", "text"):
        return from_values(name, cells, asked)
    if all(cell.lower() in ("true", "false") for cell in cells):
        return from_values(name, [cell.lower() == "true" for cell in cells], asked)
    if not asked:
        row = _row_with_several_classes(name, cells, separator)
        if row is not None:
            is_number = _DECIMAL.fullmatch(cells[row])
            types = ("classes", "float") if is_number else ("classes", "class", "text")
            raise ambiguous(row, "could be one value or several classes", *types)
    numbers = _numbers(name, cells, separator, bool(asked), ambiguous)
    return from_values(name, cells if numbers is None else numbers, asked)


def _row_with_several_classes(name: str, cells: Sequence[str], separator: str) -> int | None:
    """A row whose cell may be a list of classes, if there is one."""
    is_class_heading = _CLASS_HEADING.fullmatch(name)
    if _TEXT_HEADING.fullmatch(name):
        return None
    listed = {cell: _class_list(cell) for cell in set(cells) if re.search("[,;|]", cell)}
    uses = Counter(class_ for classes in listed.values() for class_ in set(classes))
    whole_cells = set(cells)
    for row, cell in enumerate(cells):
        classes = listed.get(cell, [])
        if len(classes) < 2 or not all(len(_WORD.findall(class_)) <= 6 for class_ in classes):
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
    cells, group_marks = zip(*map(_plain, texts), strict=True)
    if is_asked:
        cells = tuple(re.sub("^0+(?=[0-9])", "", cell) for cell in cells)
    given = [cell for cell in cells if cell not in _GAPS]
    strays = [row for row, c in enumerate(cells) if c not in _GAPS and not _DECIMAL.fullmatch(c)]
    if not given or strays:
        # One bad cell must not turn a column of measurements into classes. 007 is a code.
        is_mostly_numbers = name != "label" and 2 * len(strays) < len(given)
        for row in strays if is_mostly_numbers or is_asked else ():
            if not cells[row].isdecimal():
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
