"""The columns of a CSV, TSV, JSON Lines or Parquet file, as people save them."""

import csv
import dataclasses
import io
import json
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from nsynth_windowed.errors import SourceError, option, reading_from
from nsynth_windowed.schema import flat_items
from nsynth_windowed.sources.audio.decode import AUDIO_SUFFIXES
from nsynth_windowed.sources.layout.walk import normal_text
from nsynth_windowed.sources.settings import TYPES, heading

FILE = "file_name"
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".psv", ".jsonl", ".ndjson", ".parquet")
WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods")
# A workbook cannot be read. It counts as a table so that the error says how to save it.
MEANT_AS_TABLE = (*TABLE_SUFFIXES, *WORKBOOK_SUFFIXES)
FILE_HEADING = re.compile(
    r"(audio|wav|clip|slice|track|utt(erance)?)?[_-]?"
    r"((?P<plain>file[_-]?(name|path)?|fname|path|audio|wav)|name|id)"
)
_TYPED_HEADING = re.compile(f"(.*?)(?::({'|'.join(TYPES)}))?(:json)?")
# What pandas makes of its index, when it saves a table and when it reads that again.
_ROW_NUMBERS = re.compile(r"|unnamed:_0(\.\d+)?")
_QUOTED = re.compile(r'"([^"]|"")*"')
_SAMPLE_LINES = 200
csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))


@dataclass(frozen=True)
class Table:
    """Columns of cells by their headings.

    Attributes:
        numbers: Each row's line in the file, or its number.
        separators: For each column whose cells are texts yet to be read, what parted them.
        types: Those that the headings state, as `genre:class` does.
    """

    name: str
    columns: dict[str, list[Any]]
    numbers: Sequence[int]
    separators: dict[str, str] = field(default_factory=dict)
    types: dict[str, str] = field(default_factory=dict)
    has_header: bool = True

    def where(self, row: int) -> str:
        return f"{self.name}, {'line' if self.separators else 'row'} {self.numbers[row]}"

    def taking(self, rows: Sequence[int]) -> Table:
        columns = {title: [cells[n] for n in rows] for title, cells in self.columns.items()}
        return dataclasses.replace(self, columns=columns, numbers=[self.numbers[n] for n in rows])

    def changing(self, dropped: Iterable[str], added: dict[str, list[Any]]) -> Table:
        """This table without some columns, and with others, whose cells are values already."""
        gone = {*dropped, *added}
        columns = {title: cells for title, cells in self.columns.items() if title not in gone}
        separators = self.separators | dict.fromkeys(added if self.separators else (), "")
        return dataclasses.replace(self, columns=added | columns, separators=separators)


class NoHeader(SourceError):
    """A table of several columns has no line that names them. `header` would do, if any."""

    header: str


def suffix_of(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def has_audio_suffix(name: str) -> bool:
    return suffix_of(name) in AUDIO_SUFFIXES


def read_table(
    name: str, path: Path, is_file: Callable[[str], object], header: Sequence[str] = ()
) -> Table | None:
    """The table in a file, or None for a text that is no table of audio files.

    Args:
        is_file: Whether a cell names an audio file, by which the separator and header are found.
        header: The headings for a table that has none.
    """
    with reading_from(path):
        content = path.read_bytes()
    if content.startswith(b"PAR1"):
        return table_of_records(name, _parquet_records(path))
    try:
        text = normal_text(content.decode("utf-8-sig"))
        if "\0" in text:
            raise UnicodeError("it holds zero bytes")
    except UnicodeError as error:
        raise SourceError(f'{name} is not UTF-8 ({error}). Save it as "CSV UTF-8".') from None
    if text.lstrip().startswith("{") or path.suffix.lower() == ".json":
        return table_of_records(name, _json_records(name, text))
    try:
        return _text_table(name, list(io.StringIO(text, newline="")), is_file, header)
    except csv.Error as error:
        raise SourceError(f"{name}, {error}. Check the quotes up to there.") from None


def table_of_records(name: str, records: Iterable[dict[Any, Any]]) -> Table:
    """A table whose cells have types of their own."""
    rows = [dict(flat_items(record)) for record in records]
    keys = list(dict.fromkeys(key for row in rows for key in row))
    cells = [[row.get(key) for row in rows] for key in keys]
    return _table(name, keys, cells, range(1, len(rows) + 1), "")


def _parquet_records(path: Path) -> list[dict[str, Any]]:
    import pyarrow.parquet

    try:
        with reading_from(path):
            return pyarrow.parquet.read_table(path).to_pylist()
    except (pa.ArrowException, OSError) as error:
        raise SourceError(f"{path} is cut or damaged ({error}). Get it again.") from None


def _json_records(name: str, text: str) -> list[dict[str, Any]]:
    with suppress(ValueError, RecursionError, AttributeError):
        records = [dict(json.loads(line).items()) for line in text.split("\n") if line.strip()]
        # A single object is a document, such as a table by columns.
        if len(records) > 1 or suffix_of(name) != ".json":
            return records
    raise SourceError(f"{name} is not JSON Lines, with one object on each line.")


def _split_lines(
    lines: list[str], separator: str, strict: bool = False
) -> list[tuple[int, list[str]]]:
    """The line number and the cells of each row that is not empty."""
    if separator == " ":
        rows = [(number, line.split()) for number, line in enumerate(lines, start=1)]
        return [row for row in rows if row[1]]

    def read(quoting: Any) -> list[tuple[int, list[str]]]:
        reader = csv.reader(
            lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=strict
        )
        rows = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
        try:
            return [row for row in rows if any(row[1])]
        except csv.Error as error:
            raise csv.Error(f"line {reader.line_num}: {error}") from None

    if separator in ",;":
        return read(csv.QUOTE_MINIMAL)
    # Between tabs or bars a quote is text, unless the writer plainly used quotes as CSV does.
    rows = read(csv.QUOTE_NONE)
    cells = [cell for _, row in rows for cell in row if _QUOTED.fullmatch(cell)]
    quotes_all = rows and all(map(_QUOTED.fullmatch, filter(None, rows[0][1])))
    is_ragged = len({len(row) for _, row in rows}) > 1
    if quotes_all or is_ragged or any('""' in cell[1:-1] for cell in cells):
        strict = True
        try:
            quoted = read(csv.QUOTE_MINIMAL)
        except csv.Error:
            return rows
        if not is_ragged or len({len(row) for _, row in quoted}) == 1 or len(quoted) == len(rows):
            return quoted
    return rows


def _separator(lines: list[str], is_file: Callable[[str], object]) -> str:
    """The separator under which most lines name a file. A space only if it is better than all."""

    def merit(separator: str) -> tuple[int, int, bool, int]:
        grid = [cells for _, cells in _split_lines(lines, separator)]
        naming = sum(any(map(is_file, cells)) for cells in grid)
        seeming = sum(any(map(has_audio_suffix, cells)) or _is_header(cells) for cells in grid)
        return naming, seeming, separator != " ", _usual_width(grid)

    return max((one for one in ",;\t| " if one == "," or one in "".join(lines)), key=merit)


def _usual_width(grid: Iterable[list[str]]) -> int:
    return max(Counter(map(len, grid)).most_common(1), default=(0, 0))[0]


def _is_header(cells: list[str]) -> bool:
    has_file_heading = any(FILE_HEADING.fullmatch(heading(cell)) for cell in cells)
    return has_file_heading and not any(map(has_audio_suffix, cells))


def _text_table(
    name: str, lines: list[str], is_file: Callable[[str], object], header: Sequence[str]
) -> Table | None:
    separator = _separator(lines[:_SAMPLE_LINES], is_file)
    grid = [cells for _, cells in _split_lines(lines[:_SAMPLE_LINES], separator)]
    keys = [_file_cell(cells, is_file) for cells in grid]
    first, key = next(((n, k) for n, k in enumerate(keys) if k is not None), (len(grid), 0))
    width, header_row = _usual_width(grid), _header_row(grid[: first + 1], key)
    has_file_heading = header_row is not None and _is_header(grid[header_row])
    is_named_table = header_row is not None and suffix_of(name) in TABLE_SUFFIXES
    is_prose = 2 * keys[(header_row or 0) :].count(None) > len(grid) and not is_named_table
    if not has_file_heading and (is_prose or first == len(grid)):
        return None

    rows = _split_lines(lines, separator, strict=True)
    if header_row is not None:
        header, rows = rows[header_row][1], rows[header_row + 1 :]
        if not (header[0] or has_file_heading or key):  # pandas leaves its index unnamed.
            header = [FILE, *header[1:]]
    elif width == 1:
        header = [FILE]
    elif not header or (separator != " " and len(header) != width):
        raise _no_header(name, separator, grid[first], key)
    if separator == " ":
        rows = [(n, lines[n - 1].strip().split(maxsplit=len(header) - 1)) for n, _ in rows]
    unnamed = [n for n, title in enumerate(header) if n and not title]
    for line, cells in rows:
        cells += [""] * (len(header) - len(cells))
        if cell := next(filter(None, (*cells[len(header) :], *(cells[n] for n in unnamed))), ""):
            raise SourceError(
                f"{name}, line {line}: {cell!r} is under no heading. Name its column, or put "
                f"quotes around cells that hold a {separator!r}."
            )
    columns = [[cells[n] for _, cells in rows] for n in range(len(header))]
    table = _table(name, header, columns, [line for line, _ in rows], separator)
    return dataclasses.replace(table, has_header=header_row is not None or width == 1)


def _file_cell(cells: list[str], is_file: Callable[[str], object]) -> int | None:
    tests = (has_audio_suffix, is_file)
    return next((n for test in tests for n, cell in enumerate(cells) if test(cell)), None)


def _header_row(grid: list[list[str]], key: int) -> int | None:
    """The row that names the columns, of those up to the first with a file. It may have a title."""
    widths: dict[int, int] = {}
    for number, cells in enumerate(grid):
        if _is_header(cells):
            return number
        # A row about a missing file is told by a number, or by digits in that file's name.
        if number < len(grid) - 1 and len(cells) > max(key, 1):
            is_data = any(map(str.isdecimal, cells)) or re.search(r"\d\d", cells[key])
            if not is_data:
                widths[number] = sum(map(bool, cells[1:]))
    return max(reversed(widths), key=widths.__getitem__, default=None)


def _no_header(name: str, separator: str, cells: list[str], key: int) -> NoHeader:
    width = 2 if separator == " " and not key else len(cells)
    other = "split" if "split" in posixpath.basename(name).lower() else "text"
    example = [other if width == 2 else f"column{number + 1}" for number in range(width)]
    example[key] = FILE
    error = NoHeader(
        f"{name} names audio files, but has no header. Add a first line that names its columns, "
        f"such as {separator.join(example)!r}, or name them with {option('header')}."
    )
    # Bare numbers may only seem to name files.
    error.header = "" if cells[key].isdecimal() else ",".join(example)
    return error


def _table(
    name: str, keys: Sequence[str], cells: list[list[Any]], numbers: Sequence[int], separator: str
) -> Table:
    table = Table(name, {}, numbers)
    for key, column in zip(keys, cells, strict=True):
        spelled = _TYPED_HEADING.fullmatch(heading(key))
        assert spelled
        title, kind, is_json = spelled.groups()
        if title in table.columns:
            raise SourceError(f"{name} has two columns called {title!r}. Rename one.")
        try:
            values = [json.loads(cell or "null") for cell in column] if is_json else column
        except (ValueError, TypeError) as error:
            raise SourceError(f"In {name}, a cell of {key!r} is no JSON ({error}).") from None
        if _ROW_NUMBERS.fullmatch(title):
            continue
        table.columns[title] = values
        if kind:
            table.types[title] = kind
        if separator:
            table.separators[title] = "" if is_json else separator
    return table
