"""The labels and splits of a user's files: from the tables beside them, or from their folders."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nsynth_windowed.errors import SourceError, UsageError, choices, listing, option, options
from nsynth_windowed.schema import RESERVED_NAMES, Label
from nsynth_windowed.sources.layout import cells as text_cells
from nsynth_windowed.sources.layout.label_tables import (
    FileNames,
    NoHeader,
    Row,
    Table,
    read_table,
)
from nsynth_windowed.sources.layout.splits import SplitHint, assign_splits, is_split_word, meaning
from nsynth_windowed.sources.settings import FOLDERS, Settings
from nsynth_windowed.store.origin import Origin

# Playlists, checksums and logs name audio files too, and say nothing about them.
_NO_TABLE = re.compile(r"\.(m3u8?|pls|cue|xspf|md5|sha\d*|sfv|ffp|log|md|html?|xml|py|sh)$|sums?\b")
_START = re.compile(r"(event_)?(start|onset|begin)(_?time)?(_?\(?(s|sec|seconds|ms)\)?)?")
_END = re.compile(r"(event_)?(end|offset|stop)(_?time)?(_?\(?(s|sec|seconds|ms)\)?)?")
_TIMED_LINE = re.compile(
    rb"(?i)\s*[0-9]+([.,][0-9]+)?[\t, ]+[0-9]+([.,][0-9]+)?\s|.*(begin time|onset)"
)
_PLAIN_CELLS = (bool, int, float, str, bytes, list, type(None))


@dataclass
class Labelling:
    """What is known of a source's files beside their sound.

    Attributes:
        known: The labels whose types are known beforehand.
        values: By file, its value for each label, as its table has it.
        origin: What the report says of how all this was found.
        titles: The headings of all columns, be they labels or not.
        problems: The files with no row, and the rows with no file.
        used: The files other than audio that were read.
        ids, listed_as: The files whose id, or whose name in the inventory, is not their path.
    """

    origin: Origin
    known: tuple[Label, ...] = ()
    values: dict[str, dict[str, Any]] = field(default_factory=dict)
    splits: dict[str, str] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    used: list[str] = field(default_factory=list)
    titles: frozenset[str] = frozenset()
    ids: dict[str, str] = field(default_factory=dict)
    listed_as: dict[str, str] = field(default_factory=dict)


def label_files(
    seconds: Mapping[str, float], others: Mapping[str, Path], settings: Settings
) -> Labelling:
    """Label audio files, whose lengths are given, by the other files that lie with them."""
    ids = list(seconds)
    names = FileNames(ids)
    lists, tables = _find_tables(others, names, settings)
    if settings.header and all(table.has_header for table in (*lists, *tables)):
        raise UsageError(
            f"No table of the source lacks a header. Leave {option('header')} out, or after an "
            f"earlier build with it, give {option('header', 'none')}."
        )
    hints: dict[str, list[SplitHint]] = defaultdict(list)
    rows, problems = _match_rows(tables, names, ids, settings)
    _refuse_events(rows, seconds, settings)
    merged = {name: _merged_row(name, found, settings) for name, found in rows.items()}
    split_columns = _hint_by_columns(merged, hints, settings)
    for table in (*lists, *tables):
        owner = "the list" if table in lists else "the table"
        hint = SplitHint(posixpath.basename(table.name), owner)
        if meaning(hint.name) or hint.name.lower() in settings.split_of:
            for row in table.rows:
                for name in names.find(row.file, table.name, row.cells.values()):
                    hints[name].append(hint)
    if tables:
        problems |= {name: "has no row in a table" for name in ids if name not in rows}
        ids = [name for name in ids if name in rows]
    if not ids:
        return Labelling(Origin("audio"), problems=problems)
    assignment = assign_splits(ids, hints, settings, bool(tables))
    titles = frozenset(title for row in merged.values() for title in row.cells)
    kept = sorted(title for title in titles - split_columns if settings.kind(title) != "skip")
    renamed = {title: _free_name(title, titles) for title in kept if title in RESERVED_NAMES}
    found = {renamed.get(t, t): _column(t, merged, ids, tables, settings) for t in kept}
    origin = Origin(
        "audio",
        labels_from=listing(sorted(table.name for table in tables), 5) if found else "the folders",
        splits_from=assignment.origin,
        renamed=renamed,
    )
    if not found and "label" not in titles and (folders := _class_folders(ids, assignment.folders)):
        found = {"label": folders}
    values = {name: {title: one[n] for title, one in found.items()} for n, name in enumerate(ids)}
    used = [table.name for table in (*lists, *tables)]
    return Labelling(origin, (), values, assignment.splits, problems, used, titles)


def _find_tables(
    others: Mapping[str, Path], names: FileNames, settings: Settings
) -> tuple[list[Table], list[Table]]:
    """The lists of a split's files, and the tables of labels."""
    chosen = {_chosen_table(text, others) for text in settings.labels if text != FOLDERS}
    lists, tables = [], []
    complaints: list[SourceError] = []
    for name, path in others.items():
        base = posixpath.basename(name).lower()
        is_wanted = name in chosen or not (settings.labels or _NO_TABLE.search(base))
        may_be_list = meaning(base) or base in settings.split_of
        if not path.is_file() or not (is_wanted or may_be_list):
            continue
        try:
            table = read_table(name, path, names, settings.header)
        except NoHeader as error:
            complaints += [error] if is_wanted else []
            continue
        except SourceError, PermissionError:
            if is_wanted:
                raise
            continue
        if not table and name in chosen:
            raise SourceError(f"No column of {name} names an audio file of the source. Check it.")
        if not table and is_wanted and base == "metadata.csv":
            raise SourceError(
                f"{name} is empty, or names none of the audio files. Save it again with a column "
                f"file_name, or if it holds no labels, give {option('labels', FOLDERS)}."
            )
        if not table:
            if is_wanted and _holds_events(name, path, names):
                complaints.append(_events_error(f"{name} has", option("labels", FOLDERS)))
        elif any(row.cells for row in table.rows) or base == "metadata.csv":
            tables += [table] if is_wanted else []
        elif may_be_list:
            lists.append(table)
    # Beside a table that can be read, a JSON file is most often the same again.
    for complaint in complaints:
        if not tables or "not JSON Lines" not in str(complaint):
            raise complaint
    return lists, tables


def _chosen_table(text: str, others: Mapping[str, Path]) -> str:
    found = [name for name in others if name == text]
    found = found or [
        name for name, path in others.items() if path.resolve() == Path(text).resolve()
    ]
    found = found or [name for name in others if f"/{name}".lower().endswith(f"/{text}".lower())]
    if len(found) != 1:
        raise UsageError(
            f"{option('labels', text)} is not one file of the source. "
            f"{choices(text, found or [*others, FOLDERS])}"
        )
    return found[0]


def _match_rows(
    tables: Sequence[Table], names: FileNames, ids: Sequence[str], settings: Settings
) -> tuple[dict[str, list[Row]], dict[str, str]]:
    """Each file's rows, and what is wrong with the rows that have no one file."""
    rows: dict[str, list[Row]] = defaultdict(list)
    covered: dict[str, set[str]] = {table.name: set() for table in tables}
    problems = {}
    for table in tables:
        for row in table.rows:
            found = names.find(row.file, table.name, row.cells.values())
            if len(found) == 1:
                rows[found[0]].append(row)
                covered[table.name].add(found[0])
            else:
                match = f"several files ({listing(found, 3)})" if found else "no audio file"
                path = posixpath.normpath(posixpath.join(table.name, "..", str(row.file)))
                problems[path] = f"listed in {table.name}, where it names {match}"
    if not settings.labels and sum(map(len, covered.values())) > len(rows):
        choice = [name for name in covered if meaning(posixpath.basename(name))]
        if not choice or sum(len(covered[name]) for name in choice) > len(rows):
            choice = [max(covered, key=lambda name: len(covered[name]))]
        advice: dict[str, Any] = {"labels": choice[:6]}
        if len(set().union(*map(covered.__getitem__, choice))) < len(ids):
            advice["skip_bad"] = True
        raise SourceError(
            f"Several tables name the same audio files: {listing(covered, 8)}. Choose among "
            f"them, as in {options(**advice)}."
        )
    return rows, problems


def _merged_row(name: str, rows: list[Row], settings: Settings) -> Row:
    """A file's rows as one. They may differ only in columns that are several classes."""
    first, cells = rows[0], dict(rows[0].cells)
    for row in rows[1:]:
        for title, cell in row.cells.items():
            if cells.setdefault(title, cell) == cell or settings.kind(title) == "skip":
                continue
            if settings.kind(title) != "classes":
                raise SourceError(
                    f"{row.where} gives {name} other labels than {first.where}. Delete one of the "
                    f"rows, or if a file has several classes, give "
                    f"{option('columns', {title: 'classes'})}."
                )
            cells[title] = f"{cells[title]},{cell}"
    return Row(first.where, first.file, cells)


def _events_error(subject: str, advice: str) -> SourceError:
    return SourceError(
        f"{subject} labels with start and end times, which are no labels of a whole file. Store "
        'them as frames: see "Timed events" in docs/features.md. To build without them, give '
        f"{advice}."
    )


def _holds_events(name: str, path: Path, names: FileNames) -> bool:
    """Whether a file is named after one recording, and lists stretches of it."""
    parts = posixpath.basename(name).split(".")
    stems = (".".join(parts[:count]) for count in range(1, len(parts)))
    if any(names.stem(re.sub(r"[_-](labels?|ann\w*)$", "", stem)) for stem in stems):
        with path.open("rb") as file:
            return bool(_TIMED_LINE.match(file.read(512).removeprefix(b"\xef\xbb\xbf")))
    return False


def _refuse_events(
    rows: Mapping[str, list[Row]], seconds: Mapping[str, float], settings: Settings
) -> None:
    """Refuse times inside the files. Times in some longer original are labels like any other."""
    titles = {title for found in rows.values() for title in found[0].cells}
    start, end = (next(filter(pattern.fullmatch, titles), None) for pattern in (_START, _END))
    if not start or not end:
        return
    spans = []
    for name, found in rows.items():
        times = {(str(row.cells.get(start)), str(row.cells.get(end))) for row in found}
        if len(times) > 1 and settings.kind(start) != "skip":
            raise _events_error(f"{found[0].where} begins", option("labels", FOLDERS))
        with suppress(ValueError):
            begin, finish = (float(time.replace(",", ".")) for time in times.pop())
            unit = 1000 if "ms" in end else 1
            spans.append((begin / unit, finish / unit, seconds[name], found[0].where))
    are_inside = all(finish <= length + 0.05 for _, finish, length, _ in spans)
    partial = [where for begin, finish, length, where in spans if finish - begin < 0.9 * length]
    if are_inside and partial and not settings.kind(start):
        plain = option("columns", {start: "float"})
        raise _events_error(
            f"{partial[0]} has",
            f"{option('labels', FOLDERS)}, or to keep the times as plain numbers, {plain}",
        )


def _hint_by_columns(
    rows: Mapping[str, Row], hints: dict[str, list[SplitHint]], settings: Settings
) -> set[str]:
    """Add what columns say of splits to the hints, and give the names of those columns."""
    found = set()
    for title in sorted(
        {title for row in rows.values() for title in row.cells}
        - {*settings.columns, *settings.classes}
    ):
        cells = {
            n: str(row.cells[title])
            for n, row in rows.items()
            if row.cells.get(title) not in (None, "")
        }
        values = {cell.lower() for cell in cells.values()}
        are_splits = values and all(map(is_split_word, values))
        is_flag = (
            values
            and values <= {"0", "1", "true", "false"}
            and meaning(title) not in (None, "fold")
        )
        is_titled = re.fullmatch(r"(\w+_)?(split|partition)s?", title) or (
            title in ("set", "subset", "usage") and any(map(meaning, values))
        )
        if not (is_flag or is_titled or (are_splits and len(values) > 1)):
            continue
        found.add(title)
        for name, cell in cells.items():
            if is_flag:
                is_set = cell.lower() in ("1", "true")
                otherwise = "test" if meaning(title) == "train" else "train"
                cell = str(meaning(title)) if is_set else otherwise
            hints[name].append(SplitHint(cell, f"in the column {title},"))
    return found


def _free_name(title: str, titles: frozenset[str]) -> str:
    """Another name for a column that has one of ours."""
    return _free_name(f"my_{title}", titles) if title in (*RESERVED_NAMES, *titles) else title


def _column(
    title: str,
    rows: Mapping[str, Row],
    ids: Sequence[str],
    tables: Sequence[Table],
    settings: Settings,
) -> Sequence[Any]:
    """Each file's value in a column."""
    cells: list[Any] = [rows[name].cells.get(title) for name in ids]
    asked = settings.kind(title)
    if all(table.separator for table in tables):
        texts, separator = [cell or "" for cell in cells], tables[0].separator
        return text_cells.from_cells(title, texts, lambda n: rows[ids[n]].where, separator, asked)
    for name, cell in zip(ids, cells, strict=True):
        are_texts = isinstance(cell, list) and all(isinstance(item, str) for item in cell)
        # A sorted list loses nothing as a set.
        if are_texts and cell != sorted(cell) and not (asked or title in settings.classes):
            raise SourceError(
                f"{rows[name].where}: the {title!r} of {name} could be a sequence or a set of "
                f"classes. Give {option('columns', {title: 'text'})} to keep its order, or "
                f"{option('columns', {title: 'classes'})}."
            )
    if any(type(item) is float for cell in cells if isinstance(cell, list) for item in cell):
        # JSON may write a whole float without its point.
        cells = [cell if asked or not isinstance(cell, list) else _floats(cell) for cell in cells]
    # Parquet has dates and decimals, which keep all their digits as text.
    return [cell if isinstance(cell, _PLAIN_CELLS) else str(cell) for cell in cells]


def _floats(items: list[Any]) -> list[Any]:
    return [float(item) if type(item) is int else item for item in items]


def _class_folders(ids: Sequence[str], split_folders: Mapping[str, str]) -> list[str]:
    """For each file, the first folder in which the paths differ, splits aside. Or nothing."""
    paths = [name.split("/")[:-1] for name in ids]
    for name, folders in zip(ids, paths, strict=True):
        split_folder = split_folders.get(name)
        if split_folder in folders and meaning(split_folder or ""):
            folders.remove(split_folder)
    levels = list(zip(*filter(None, paths), strict=False))
    differing = [depth for depth, names in enumerate(levels) if len(set(names)) > 1]
    if not differing and (all(paths) or not levels):
        return []
    level = differing[0] if differing else len(levels) - 1
    return [folders[level] if folders else "" for folders in paths]
