"""Joins the columns of a folder's tables into one row of labels for each file."""

from collections import defaultdict
from typing import Any

from nsynth_windowed.errors import option
from nsynth_windowed.sources.audio.file import Survey
from nsynth_windowed.sources.label_types import class_list
from nsynth_windowed.sources.layout.cells import with_values
from nsynth_windowed.sources.layout.recordings import label_columns
from nsynth_windowed.sources.layout.tables import FILE, Table
from nsynth_windowed.sources.settings import Settings


def joined_labels(
    source: str, found: list[Table], names: list[str], files: Survey, settings: Settings
) -> tuple[Table, list[str]]:
    """The files' values for each label that some tables have, and the complaints of those."""
    having: dict[str, list[Table]] = defaultdict(list)
    complaints, refused = [], set()
    for one in found:
        table, split_titles, problems = label_columns(one, files, settings)
        complaints += problems
        refused.update([table.name] if problems else [])
        for title in table.columns.keys() - {FILE, *split_titles, *settings.skipped}:
            # The ids in a table from an earlier scan are no label.
            if title != "id" or table.columns[title] != table.columns[FILE]:
                having[title].append(table)

    def where(title: str, row: int) -> str:
        name = names[row]
        for table in having[title]:
            if name in table.columns[FILE]:
                return f"{table.where(table.columns[FILE].index(name))} ({name})"
        return name

    types = {title: kind for table in found for title, kind in table.types.items()}
    joined = Table(source, {}, range(1, len(names) + 1), types=types)
    for title, tables in sorted(having.items()):
        are_classes = settings.kind(title) == "classes"
        cells, clashes = _cells(title, tables, are_classes)
        joined.columns[title] = [None if name in clashes else cells.get(name) for name in names]
        if not are_classes and all(table.separators.get(title) for table in tables):
            joined.separators[title] = tables[0].separators[title]
        # The rows of a file's segments are bound to disagree.
        if clashes and not all(table.name in refused for table in tables):
            name, second = next(iter(clashes.items()))
            complaints.append(
                f"{second} gives another {title} than {where(title, names.index(name))}. Choose "
                f"among tables with {option('labels')}, or if a file has several classes, give "
                f"{option('columns', {title: 'classes'})}."
            )
    labels, unclear = with_values(joined, settings, where)
    return labels, complaints + unclear


def _cells(
    title: str, tables: list[Table], are_classes: bool
) -> tuple[dict[str, Any], dict[str, str]]:
    """Each file's cell in a column, and where a row gives a file another than its first."""
    cells: dict[str, Any] = {}
    clashes: dict[str, str] = {}
    for table in tables:
        rows = zip(table.columns[FILE], table.columns[title], strict=True)
        for row, (name, cell) in enumerate(rows):
            first = cells.setdefault(name, cell)
            if first is cell or str(first) == str(cell):
                continue
            if are_classes:
                cells[name] = [*class_list(first), *class_list(cell)]
            else:
                clashes.setdefault(name, table.where(row))
    return cells, clashes
