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
from nsynth_windowed.sources import columns
from nsynth_windowed.sources.layout.label_tables import (
    FileNames,
    NoHeader,
    Row,
    Table,
    heading,
    read_table,
)
from nsynth_windowed.sources.layout.splits import SplitHint, assign_splits, is_split_word, meaning
from nsynth_windowed.sources.settings import FOLDERS, Settings

# Playlists, checksums and logs name audio files too, and say nothing about them.
_NO_TABLE = re.compile(r"\.(m3u8?|pls|cue|xspf|md5|sha\d*|sfv|ffp|log|md|html?|xml|py|sh)$|sums?\b")
_START = re.compile(r"(event_)?(start|onset|begin)(_?time)?(_?\(?(s|sec|seconds|ms)\)?)?")
_END = re.compile(r"(event_)?(end|offset|stop)(_?time)?(_?\(?(s|sec|seconds|ms)\)?)?")
_TIMED_LINE = re.compile(
    rb"(?i)\s*[0-9]+([.,][0-9]+)?[\t, ]+[0-9]+([.,][0-9]+)?\s|.*(begin time|onset)"
)


@dataclass
class Labelling:
    """What is known of a source's files beside their sound.

    Attributes:
        values: By file, its value for each label.
        problems: The files with no row, and the rows with no file.
        used: The files other than audio that were read.
        facts: What the report says of how all this was found.
        ids, listed_as: The files whose id, or whose name in the inventory, is not their path.
    """

    labels: tuple[Label, ...]
    values: dict[str, dict[str, Any]]
    splits: dict[str, str]
    problems: dict[str, str] = field(default_factory=dict)
    used: list[str] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    ids: dict[str, str] = field(default_factory=dict)
    listed_as: dict[str, str] = field(default_factory=dict)


def label_files(
    seconds: Mapping[str, float], others: Mapping[str, Path], settings: Settings
) -> Labelling:
    """Label audio files, whose lengths are given, by the other files that lie with them."""
    ids = list(seconds)
    names = FileNames(ids)
    lists, tables = _find_tables(others, names, settings)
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
    facts: dict[str, Any] = {}
    if not ids:
        return Labelling((), {}, {}, problems)
    assignment = assign_splits(ids, hints, settings, bool(tables))
    found = _table_columns(merged, ids, tables, split_columns, settings, facts)
    if found:
        facts["labels_from"] = listing(sorted(table.name for table in tables), 5)
    else:
        found = _folder_column(ids, assignment.folders)
        facts["labels_from"] = "the folders"
    values = {name: {label.name: cells[n] for label, cells in found} for n, name in enumerate(ids)}
    used = [table.name for table in (*lists, *tables)]
    facts["splits_from"] = assignment.origin
    return Labelling(
        tuple(label for label, _ in found), values, assignment.splits, problems, used, facts
    )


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
            if cells.setdefault(title, cell) == cell or settings.columns.get(title) == "skip":
                continue
            if settings.columns.get(title) != "classes":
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
        if len(times) > 1 and settings.columns.get(start) != "skip":
            raise _events_error(f"{found[0].where} begins", option("labels", FOLDERS))
        with suppress(ValueError):
            begin, finish = (float(time.replace(",", ".")) for time in times.pop())
            unit = 1000 if "ms" in end else 1
            spans.append((begin / unit, finish / unit, seconds[name], found[0].where))
    are_inside = all(finish <= length + 0.05 for _, finish, length, _ in spans)
    partial = [where for begin, finish, length, where in spans if finish - begin < 0.9 * length]
    if are_inside and partial and start not in settings.columns:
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
        {title for row in rows.values() for title in row.cells} - set(settings.columns)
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


def _table_columns(
    rows: Mapping[str, Row],
    ids: Sequence[str],
    tables: Sequence[Table],
    split_columns: set[str],
    settings: Settings,
    facts: dict[str, Any],
) -> list[columns.Column]:
    titles = {title for row in rows.values() for title in row.cells}
    asked = {heading(title): kind for title, kind in settings.columns.items()}
    for title in asked.keys() - titles:
        raise UsageError(
            f"{option('columns')} names {title!r}, which no table has. {choices(title, titles)} "
            f"To take it back, give {option('columns', {title: 'auto'})}."
        )
    found = []
    for title in titles - split_columns:
        if asked.get(title) == "skip":
            continue
        cells = [rows[name].cells.get(title) for name in ids]
        separator = tables[0].separator
        if all(table.separator for table in tables):
            texts = [cell or "" for cell in cells]
            label, values = columns.from_cells(
                title, texts, lambda row: rows[ids[row]].where, separator, asked.get(title)
            )
        else:
            label, values = columns.from_values(title, cells, asked.get(title))
        name = title
        while name in RESERVED_NAMES or (name != title and name in titles):
            name = f"my_{name}"
            facts.setdefault("renamed", {})[title] = name
        found.append((Label(name, label.kind, label.classes, label.names), values))
    if "renamed" in facts:
        facts["renamed"] = dict(sorted(facts["renamed"].items()))
    return sorted(found, key=lambda column: column[0].name)


def _folder_column(ids: Sequence[str], split_folders: Mapping[str, str]) -> list[columns.Column]:
    """The column `label`: the first folder in which the files' paths differ, splits aside."""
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
    return [columns.from_values("label", [f[level] if f else "" for f in paths], "class")]
