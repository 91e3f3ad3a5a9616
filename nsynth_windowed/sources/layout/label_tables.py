"""The rows of a CSV, TSV, JSON Lines or Parquet file, and the column that names audio files."""

import csv
import io
import json
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from nsynth_windowed.errors import SourceError, option, reading_from
from nsynth_windowed.schema import flat_items
from nsynth_windowed.sources.audio.decode import AUDIO_SUFFIXES
from nsynth_windowed.sources.layout.walk import normal_text
from nsynth_windowed.sources.settings import FOLDERS, heading

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".psv", ".jsonl", ".ndjson", ".parquet")
_FILE_HEADING = re.compile(
    r"(audio|wav|clip|slice|track|utt(erance)?)?_?(file_?(name|path)?|f?name|path|id|audio|wav)"
)
_SEPARATORS = ",;\t| "
_QUOTED = re.compile(r'"([^"]|"")*"')
csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))


class FileNames:
    """The audio files of a source, to be found by a path, a bare name or a stem."""

    def __init__(self, ids: Iterable[str]) -> None:
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        self._names = set()
        for name in ids:
            base = posixpath.basename(name).lower()
            self._names.add(base)
            self._by_stem[posixpath.splitext(base)[0]].append(name)

    def stem(self, cell: Any) -> str | None:
        """The stem of the files that a cell may name, if there are any."""
        base = normal_text(str(cell)).replace("\\", "/").rpartition("/")[2].strip().lower()
        stem, suffix = posixpath.splitext(base)
        if stem in self._by_stem and (base in self._names or suffix in AUDIO_SUFFIXES):
            return stem
        return base if base in self._by_stem else None

    def find(self, cell: Any, table: str, hints: Iterable[Any] = ()) -> list[str]:
        """The files that a cell of a table means. Of several, the closest matches are kept."""
        stem = self.stem(cell)
        if stem is None:
            return []
        text = posixpath.normpath(normal_text(str(cell)).strip().replace("\\", "/"))
        beside = posixpath.normpath(posixpath.join(table, "..", text))
        folder = re.sub(r"^(\.\./)+", "", posixpath.dirname(text).lower() + "/").strip("/.")
        found = [name for name in self._by_stem[stem] if _same_end(folder, name.lower())]
        words = {str(hint).lower() for hint in hints} | set(re.split(r"[\W_]", table.lower()))
        preferences = (
            lambda name: name == beside,
            lambda name: name.lower() == beside.lower(),
            lambda name: name.lower() == text.lower(),
            lambda name: name.lower().endswith(posixpath.basename(text).lower()),
            lambda name: name.startswith(posixpath.dirname(table) + "/"),
            lambda name: not words.isdisjoint(name.lower().split("/")[:-1]),
        )
        for is_better in preferences:
            if len(found) > 1:
                found = list(filter(is_better, found)) or found
        return found


def _same_end(folder: str, name: str) -> bool:
    """Whether a cell's folder and a file's agree, as far as the shorter of them goes."""
    ours, theirs = posixpath.dirname(name).split("/"), folder.split("/")
    return all(a == b or not a or not b for a, b in zip(ours[::-1], theirs[::-1], strict=False))


@dataclass(frozen=True)
class Row:
    """A row of a table. `file` is the cell that names a file, and `cells` are the others."""

    where: str
    file: Any
    cells: dict[str, Any]


@dataclass(frozen=True)
class Table:
    """A table that names audio files. `separator` is empty where cells have types of their own."""

    name: str
    rows: list[Row]
    separator: str = ""
    has_header: bool = True


class NoHeader(SourceError):
    """A table of several columns has no line that names them."""


def read_table(name: str, path: Path, files: FileNames, header: Sequence[str]) -> Table | None:
    """The table in a file, or None if it is none that names these audio files.

    Args:
        header: The headings for a table that has none.
    """
    is_named_table = path.suffix.lower() in TABLE_SUFFIXES
    with path.open("rb") as file:
        head = file.read(4096)
    if head.startswith(b"PAR1"):
        return _typed_table(name, _parquet_records(path), files)
    if b"\0" in head and not is_named_table:
        return None
    try:
        text = normal_text(path.read_bytes().decode("utf-8-sig"))
        if "\0" in text:
            raise UnicodeError("it holds zero bytes")
    except UnicodeError as error:
        if not is_named_table:
            return None
        raise SourceError(
            f'{name} is not UTF-8 ({error}). Save it as "CSV UTF-8", or if it holds no labels, '
            f"give {option('labels', FOLDERS)}."
        ) from None
    if text.lstrip().startswith(("{", "[{", "[\n", "[\r")) or path.suffix.lower() == ".json":
        return _json_table(name, text, files)
    return _text_table(name, text, files, header, is_named_table)


def _parquet_records(path: Path) -> list[dict[str, Any]]:
    import pyarrow.parquet

    try:
        with reading_from(path):
            return pyarrow.parquet.read_table(path).to_pylist()
    except (pa.ArrowException, OSError) as error:
        raise SourceError(f"{path} is cut or damaged ({error}). Get it again.") from None


def _json_table(name: str, text: str, files: FileNames) -> Table | None:
    try:
        records = [json.loads(line) for line in text.split("\n") if line.strip()]
    except (ValueError, RecursionError) as error:
        records, problem = [], f" ({error})"
    else:
        problem = ""
    # A single object is a document, such as a table by columns.
    is_lines = len(records) > 1 or not name.lower().endswith(".json")
    if records and is_lines and all(isinstance(record, dict) for record in records):
        table = _typed_table(name, records, files)
        if table:
            return table
    named = {files.stem(word) for word in re.findall(r'"([^"\n]*\D[^"\n]*)"', text)} - {None}
    if len(named) > 1:
        raise NoHeader(
            f"{name} names audio files, but is not JSON Lines{problem}. Save it with one object "
            f"on each line, or if it holds no labels, give {option('labels', FOLDERS)}."
        )
    return None


def _typed_table(name: str, records: list[dict[str, Any]], files: FileNames) -> Table | None:
    records = [{heading(k): v for k, v in flat_items(record)} for record in records]
    headings = list(dict.fromkeys(key for record in records for key in record))
    grid = [[record.get(key) for key in headings] for record in records]
    key, _ = _file_column(name, grid, headings, files)
    if key is None:
        return None
    rows = [
        Row(f"{name}, row {number}", record.pop(headings[key], None), record)
        for number, record in enumerate(records, start=1)
    ]
    return Table(name, rows)


def _file_column(
    name: str, grid: list[list[Any]], headings: Sequence[str], files: FileNames
) -> tuple[int | None, int]:
    """The column that names the most files, if one names any, and how many it names."""
    stems: dict[int, list[str]] = defaultdict(list)
    named_in_full = set()
    for row in grid:
        for number, cell in enumerate(row):
            stem = files.stem(cell) if isinstance(cell, str | int) else None
            if stem:
                stems[number].append(stem)
                if not str(cell).strip().isdecimal():
                    named_in_full.add(number)
    scores = {}
    for number, found in stems.items():
        title = headings[number] if number < len(headings) else "?"
        is_titled = bool(_FILE_HEADING.fullmatch(title))
        # Any column of numbers would name some files that are called by numbers.
        if number in named_in_full or is_titled or (title and 2 * len(set(found)) > len(grid)):
            scores[number] = (
                title == "file_name",
                number in named_in_full,
                len(set(found)),
                is_titled,
            )
    ranked = sorted(scores, key=scores.__getitem__, reverse=True)
    if not ranked:
        return None, 0
    for other in ranked[1:2]:
        if scores[other] == scores[ranked[0]] and stems[other] != stems[ranked[0]] and headings:
            raise SourceError(
                f"In {name}, both {headings[ranked[0]]!r} and {headings[other]!r} name audio "
                "files. Call the column file_name whose files the rows are about."
            )
    return ranked[0], len(stems[ranked[0]])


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


class _Reading(NamedTuple):
    """A text as one separator splits it. `key` is the column that names `matches` audio files."""

    separator: str
    rows: list[tuple[int, list[str]]]
    key: int
    matches: int
    width: int


def _readings(name: str, lines: list[str], files: FileNames) -> Iterator[_Reading]:
    """The ways to split a text into columns of which one names audio files."""
    sample = "".join(lines[:50])
    for separator in (s for s in _SEPARATORS if s in sample or s == ","):
        rows = _split_lines(lines, separator)
        grid = [cells for _, cells in rows]
        titled = (c for c in grid[:50] if any(_FILE_HEADING.fullmatch(heading(x)) for x in c))
        headings = list(map(heading, next(titled, grid[0] if grid else [])))
        key, matches = _file_column(name, grid, headings if separator != " " else [], files)
        if key is None and "file_name" in headings and name.lower().endswith("metadata.csv"):
            key = headings.index("file_name")
        if key is not None and not (separator == " " and key):
            width = Counter(map(len, grid)).most_common(1)[0][0]
            yield _Reading(separator, rows, key, matches, width)


def _text_table(
    name: str, text: str, files: FileNames, header: Sequence[str], is_named_table: bool
) -> Table | None:
    lines = list(io.StringIO(text, newline=""))
    readings = list(_readings(name, lines, files))
    if not readings:
        return None
    # Spaces separate columns only where nothing else does.
    best = max(readings, key=lambda one: (one.separator != " ", one.matches, one.width))
    separator, rows, key, matches, width = best
    named = sum(len(cells) > key and _looks_like_file(cells[key]) for _, cells in rows)
    if not is_named_table and 2 * max(matches, named) < len(rows):
        return None  # Prose that mentions a file.
    try:
        rows = _split_lines(lines, separator, strict=True)
    except csv.Error as error:
        raise SourceError(f"{name}, {error}. Check the quotes up to there.") from None

    first = _header_row(rows, key, files)
    has_header = first is not None or width == 1
    if first is not None:
        header, rows = rows[first][1], rows[first + 1 :]
    elif width == 1:
        header = ["file_name"]
    elif not header or (separator != " " and len(header) != width):
        count = 2 if separator == " " else width
        example = ["text" if count == 2 else f"column{n + 1}" for n in range(count)]
        example[key] = "file_name"
        raise NoHeader(
            f"{name} names audio files, but has no header. Add a first line that names its "
            f"columns, such as {separator.join(example)!r}, or give "
            f"{option('header', ','.join(example))} for all such tables. If it holds no labels, "
            f"give {option('labels', FOLDERS)}."
        )
    if separator == " ":
        rows = [(n, lines[n - 1].strip().split(maxsplit=len(header) - 1)) for n, _ in rows]
    return Table(
        name, _rows(name, rows, list(map(heading, header)), key, separator), separator, has_header
    )


def _looks_like_file(cell: str) -> bool:
    return posixpath.splitext(cell)[1].lower() in AUDIO_SUFFIXES


def _header_row(rows: list[tuple[int, list[str]]], key: int, files: FileNames) -> int | None:
    """The row that names the columns. A title may stand above it."""
    candidates = {}
    for number, (_, cells) in enumerate(rows[:50]):
        cell = cells[key] if len(cells) > key else ""
        if _FILE_HEADING.fullmatch(heading(cell).replace("-", "_")):
            return number
        if files.stem(cell) or _looks_like_file(cell):
            break
        if cell and not re.search("[0-9]{2}", cell):
            candidates[number] = sum(map(bool, cells))
    return max(reversed(candidates), key=candidates.__getitem__, default=None)


def _rows(
    name: str, rows: list[tuple[int, list[str]]], headings: list[str], key: int, separator: str
) -> list[Row]:
    for title, count in Counter(filter(None, headings)).items():
        if count > 1:
            raise SourceError(f"{name} has two columns called {title!r}. Rename one.")
    found = []
    for line, values in rows:
        where = f"{name}, line {line}"
        cells = dict.fromkeys(filter(None, headings), "")
        for number, value in enumerate(values):
            title = headings[number] if number < len(headings) else ""
            if title:
                cells[title] = value
            # Only a first column may lack a name: it holds the row numbers that pandas writes.
            elif value and number:
                raise SourceError(
                    f"{where}: {value!r} is under no heading. Name its column, or put quotes "
                    f"around cells that hold a {separator!r}."
                )
        file = cells.pop(headings[key], "")
        if not file:
            raise SourceError(f"{where} has no {headings[key]}. Fill it in, or delete the row.")
        found.append(Row(where, file, cells))
    return found
