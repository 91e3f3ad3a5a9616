"""The table of recordings, which is all that a build of files reads. Nothing in it is guessed."""

import os
import re
from collections.abc import Iterable, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

from nsynth_windowed.config import SPLITS
from nsynth_windowed.errors import SourceError, listing, option
from nsynth_windowed.sources.audio.file import Survey, survey
from nsynth_windowed.sources.layout import segments, split_names
from nsynth_windowed.sources.layout.cells import with_values
from nsynth_windowed.sources.layout.tables import FILE, Table
from nsynth_windowed.sources.layout.walk import path_text
from nsynth_windowed.sources.settings import Settings
from nsynth_windowed.sources.values import id_text
from nsynth_windowed.store.origin import Origin

_FORM = f"It needs a line of headings, a row for each recording, and a column {FILE}."


class Recordings(NamedTuple):
    """A row for each recording: the name of its file, its id, its split and its labels' values.

    Attributes:
        splits: Empty if there are none, and None where a scan is in doubt.
        listed_as: What the inventory calls each of the files that the rows stand on.
        titles: All headings that a setting may name.
    """

    names: list[str]
    ids: list[str]
    splits: Sequence[str | None]
    labels: Table
    files: Survey
    origin: Origin
    listed_as: dict[str, str]
    titles: set[str]


def given_recordings(table: Table, folder: Path | None, settings: Settings) -> Recordings:
    """The recordings of a user's table, which lies in a folder unless it is a DataFrame."""
    titles = set(table.columns)
    key = next((title for title in (*settings.columns_for("file"), FILE) if title in titles), None)
    if not table.numbers:
        raise SourceError(f"There are no recordings in {table.name}. {_FORM}")
    if not key:
        raise SourceError(
            f"{table.name} has only the columns {listing(table.columns)}. {_FORM} Another can "
            f"take its place, as in {option('columns', {'NAME': 'file'})}."
        )
    names, files = _files(table, key, folder)
    table = table.changing([key], {FILE: names})
    table, split_titles, complaints = label_columns(table, files, settings)
    split_title = next((t for t in split_titles if t == "split" or settings.kind(t)), "")
    if split_titles and not split_title:
        complaints.append(
            f"The column {split_titles[0]} of {table.name} looks like splits. Give "
            f"{option('columns', {split_titles[0]: 'split'})}, or a type if it is a label."
        )
    labels = table.changing([FILE, "id", split_title], {})
    labels, unclear = with_values(labels, settings, lambda _, row: table.where(row))
    if complaints or unclear:
        raise SourceError("\n".join([*complaints, *unclear]))

    # A scan writes ./ before an id that a spreadsheet would take for a formula.
    given_ids = _filled(table, "id") if "id" in titles else names
    ids = [id_text(cell).removeprefix("./") for cell in given_ids]
    splits = _splits(table, split_title, settings)
    _require_distinct(table, "file", names)
    _require_distinct(table, "id", map("{} ({})".format, ids, splits or repeat("train")))
    splits_from = f"the column {split_title}" if split_title else ""
    origin = Origin("audio", labels_from=table.name, splits_from=splits_from)
    return Recordings(names, ids, splits, labels, files, origin, {n: n for n in names}, titles)


def label_columns(
    table: Table, files: Survey, settings: Settings
) -> tuple[Table, list[str], list[str]]:
    """A table with its segments, its columns of splits, and what cannot be built in it."""
    table = segments.with_segments(table, settings)
    split_titles, flags = split_names.split_columns(table, settings)
    return table, split_titles, [*segments.column_complaints(table, files.sounds, settings), *flags]


def _files(table: Table, key: str, folder: Path | None) -> tuple[list[str], Survey]:
    """The rows' files, each named by its path from the folder that holds them all."""
    paths = [_path(folder or Path.cwd(), cell) for cell in _filled(table, key)]
    if not any(path.exists() for path in paths):
        raise SourceError(
            f"None of the files in {table.name} exists, such as {paths[0]}. Give their whole "
            f"paths, or those from {folder or 'the current folder'}."
        )
    folders = {os.path.dirname(os.path.abspath(path)) for path in paths}
    if not all(os.path.isabs(str(cell)) for cell in table.columns[key]):
        folders.add(os.path.abspath(folder or "."))
    base = os.path.commonpath(folders)
    names = [path_text(os.path.abspath(path).removeprefix(base).lstrip("/")) for path in paths]
    files = survey(dict(zip(names, paths, strict=True)))
    files.bad.update({name: "no audio file" for name in names if not files.is_audio(name)})
    return names, files


def _filled(table: Table, title: str) -> list[Any]:
    for row, cell in enumerate(table.columns[title]):
        if cell is None or not str(cell):
            raise SourceError(f"{table.where(row)} has no {title}. Fill it in, or delete the row.")
    return table.columns[title]


def _path(folder: Path, cell: Any) -> Path:
    """A cell's file. macOS spells accents otherwise, Windows folders, and a scan odd bytes."""
    text = os.path.expanduser(str(cell))
    odd = re.sub(r"\\x([89a-f][0-9a-f])", lambda code: chr(0xDC00 + int(code[1], 16)), text)
    spellings = dict.fromkeys([text, normalize("NFD", text), odd, text.replace("\\", "/")])
    paths = [folder / os.fsdecode(one.encode(errors="surrogateescape")) for one in spellings]
    return paths[0] if len(paths) == 1 else next(filter(os.path.exists, paths), paths[0])


def _splits(table: Table, title: str, settings: Settings) -> list[str]:
    cells = [str(cell).lower() for cell in _filled(table, title)] if title else []
    own = {cell: split_names.certain_split(cell) for cell in set(cells)}
    settings.require_split_of(own, not settings.split_of.items() <= own.items())
    split_of = own | settings.split_of
    if unknown := sorted(cell for cell in own if split_of[cell] not in SPLITS):
        raise SourceError(
            f"{table.where(cells.index(unknown[0]))}: the splits are {listing(SPLITS)}, and not "
            f"{listing(unknown)}. Say which each is, as in {option('split_of', {'NAME': 'SPLIT'})}."
        )
    return [str(split_of[cell]) for cell in cells]


def _require_distinct(table: Table, what: str, values: Iterable[str]) -> None:
    rows: dict[str, int] = {}
    for row, value in enumerate(values):
        if rows.setdefault(value, row) != row:
            raise SourceError(
                f"{table.where(row)} has the same {what} as {table.where(rows[value])}: {value}. "
                "Each recording has one row. Join the two, or delete one."
            )
