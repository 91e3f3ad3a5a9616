"""Labels for a user's files: from `metadata.csv`, or else from the folders that they lie in."""

import posixpath
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nsynth_windowed.errors import SourceError
from nsynth_windowed.schema import UNLABELLED, Label
from nsynth_windowed.sources.csv_numbers import column_numbers
from nsynth_windowed.sources.metadata_csv import Row, read_rows
from nsynth_windowed.sources.splits import split_folder

_MOST_WORDS_IN_A_CLASS = 3


@dataclass(frozen=True)
class UserLabels:
    """`values` has a tuple for each labelled id. `problems` are files and rows with no partner."""

    labels: tuple[Label, ...]
    values: dict[str, tuple[Any, ...]]
    problems: dict[str, str] = field(default_factory=dict)


def from_folders(ids: Sequence[str]) -> UserLabels:
    """`label` is the first folder in which the files' paths differ, below any split folder."""
    folders = [name.split("/")[bool(split_folder(name)) : -1] for name in ids]
    if not (nested := [parts for parts in folders if parts]):
        return UserLabels((), dict.fromkeys(ids, ()))
    differs = [len(set(names)) > 1 for names in zip(*nested, strict=False)]
    level = differs.index(True) if any(differs) else len(differs) - 1
    cells = [parts[level] if parts else "" for parts in folders]
    label, values = _classes("label", cells, "The source's folders")
    return UserLabels((label,), {name: (value,) for name, value in zip(ids, values, strict=True)})


def from_tables(ids: Sequence[str], tables: Mapping[str, Path]) -> UserLabels:
    """`tables` are the metadata files by relative path. Each names files relative to itself."""
    known = set(ids)
    by_lower_case = defaultdict(list)
    for name in ids:
        by_lower_case[name.lower()].append(name)
    rows: dict[str, Row] = {}
    problems = {}
    for table, path in tables.items():
        for row in read_rows(path):
            spelled = (row.file_name, row.file_name.replace("\\", "/"))
            paths = [posixpath.normpath(posixpath.join(table, "..", text)) for text in spelled]
            matches = [p for p in paths[:1] if p in known] or by_lower_case[paths[1].lower()]
            if len(matches) != 1:
                found = "several files that differ in case" if matches else "no audio file"
                problems[paths[1]] = f"listed in {table}, where it names {found}"
            elif (first := rows.setdefault(matches[0], row)).cells != row.cells:
                raise SourceError(
                    f"{row.where} gives {matches[0]} other labels than {first.where}. "
                    "Delete one of the rows."
                )
    problems |= {name: "has no row in a metadata.csv" for name in ids if name not in rows}
    names = sorted({name for row in rows.values() for name in row.cells})
    columns = [_column(name, list(rows.values())) for name in names]
    values = {name: tuple(cells[i] for _, cells in columns) for i, name in enumerate(rows)}
    return UserLabels(tuple(label for label, _ in columns), values, problems)


def _column(name: str, rows: list[Row]) -> tuple[Label, list[Any]]:
    cells = [row.cells.get(name, "") for row in rows]
    if all(cell.lower() in ("true", "false") for cell in cells):
        return Label(name, "bool"), [cell.lower() == "true" for cell in cells]
    if numbers := column_numbers(name, rows):
        return Label(name, "int" if isinstance(numbers[0], int) else "float"), numbers
    distinct = set(cells) - {""}
    is_short = all(len(cell.split()) <= _MOST_WORDS_IN_A_CLASS for cell in distinct)
    if distinct and (name == "label" or is_short or 2 * len(distinct) <= len(cells)):
        return _classes(name, cells, f"The values of the column {name!r}")
    return Label(name, "text"), [cell.replace("\r\n", "\n") for cell in cells]


def _classes(name: str, cells: list[str], owner: str) -> tuple[Label, list[int]]:
    # TFDS keeps class names a line each and strips them.
    cells = [" ".join(cell.split()) for cell in cells]
    names = sorted(set(cells) - {""})
    spellings: dict[str, str] = {}
    for class_ in names:
        if (other := spellings.setdefault(class_.lower(), class_)) != class_:
            raise SourceError(
                f"{owner} include both {other!r} and {class_!r}. Spell them alike if they are one "
                "class, or rename one if they are two."
            )
    numbers = {class_: number for number, class_ in enumerate(names)}
    return Label.of_names(name, names), [numbers.get(cell, UNLABELLED) for cell in cells]
