"""The table of recordings as users hold it: a DataFrame, or a file."""

import csv
import io
import json
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nsynth_windowed.errors import SourceError, UsageError
from nsynth_windowed.sources.label_types import own_type
from nsynth_windowed.sources.layout import tables
from nsynth_windowed.sources.layout.cells import from_cells
from nsynth_windowed.sources.layout.recordings import Recordings
from nsynth_windowed.sources.layout.split_names import split_columns
from nsynth_windowed.sources.layout.tables import FILE, Table
from nsynth_windowed.sources.layout.walk import normal_text
from nsynth_windowed.sources.settings import Settings, free_name
from nsynth_windowed.store.directory import local_path

if TYPE_CHECKING:
    import pandas as pd

_SUFFIXES = (*tables.MEANT_AS_TABLE, ".txt", ".json")
_FORMULA_SIGNS = ("=", "+", "-", "@")


def is_table(source: Any) -> bool:
    """Whether a source is a DataFrame, or a file with a table's suffix."""
    if isinstance(source, str | os.PathLike):
        return str(source).lower().endswith(_SUFFIXES) and local_path(source).is_file()
    return "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame)


def given_table(source: Any) -> tuple[Table, Path | None]:
    """The table in a file or a DataFrame, and the file's folder."""
    if isinstance(source, str | os.PathLike):
        path = local_path(source)
        table = tables.read_table(path.name, path, tables.has_audio_suffix)
        return table or Table(path.name, {}, []), path.parent
    in_index = [name for name in source.index.names if name and name not in source.columns]
    frame = source.reset_index(in_index) if in_index else source
    if not frame.columns.is_unique:
        raise UsageError("The DataFrame has two columns of the same name. Rename one.")
    records = frame.astype(object).where(frame.notna(), None).to_dict("records")
    table = tables.table_of_records("the DataFrame", records)
    types = source.attrs.get("types", {})
    table.types.update({title: types[title] for title in table.columns.keys() & types})
    return table, None


def whole_table(recordings: Recordings) -> Table:
    """A scan's files, ids, splits and labels side by side. A label may get another name."""
    labels = recordings.labels
    own: dict[str, list[Any]] = {FILE: recordings.names, "id": recordings.ids}
    own |= {"split": list(recordings.splits)} if recordings.splits else {}
    names = {t: free_name(t, labels.columns) if t in own else t for t in labels.columns}
    columns = own | {
        names[title]: values
        for title, values in labels.columns.items()
        if labels.types.get(title) != "skip"
    }
    types = {names[title]: kind for title, kind in labels.types.items()}
    # Folders that were found to be classes must not be taken for splits again.
    if split_columns(labels.changing(labels.columns.keys() - {"label"}, {}), Settings())[0]:
        types["label"] = "class"
    return Table(labels.name, columns, labels.numbers, types=types)


def as_frame(recordings: Recordings) -> pd.DataFrame:
    """A scan's table, with absolute paths. Its `attrs` keep the types that were asked for."""
    import pandas as pd

    table, paths = whole_table(recordings), recordings.files.paths
    files = [os.path.abspath(paths[name]) for name in recordings.names]
    series = {}
    for title, values in (table.columns | {FILE: files}).items():
        series[title] = pd.Series(values, dtype=object)
        # pandas would round large numbers beside a gap, and its texts must be UTF-8.
        if not any(type(value) is int and abs(value) > 2**53 for value in values):
            with suppress(UnicodeError):
                series[title] = series[title].infer_objects()
    frame = pd.DataFrame(series)
    frame.attrs["types"] = {title: kind for title, kind in table.types.items() if kind != "auto"}
    return frame


def as_csv(recordings: Recordings, source: Path, folder: Path | None) -> str:
    """A scan's table as a CSV that reads back the same, with paths from a folder or absolute."""
    table, paths = whole_table(recordings), recordings.files.paths
    # The system follows a link before it goes up from it.
    root = source if source.is_dir() else source.parent
    way = os.path.relpath(root.resolve(), folder.resolve()) if folder else os.path.abspath(root)
    before, prefix = os.path.join(root, ""), os.path.join(way, "").removeprefix("./")
    files = [prefix + str(paths[name]).removeprefix(before) for name in table.columns[FILE]]
    columns = {FILE: list(map(_path_cell, files)), "id": list(map(_path_cell, table.columns["id"]))}
    for title, values in table.columns.items():
        if title == "split" and title not in table.types:
            columns[title] = [split or "" for split in values]
        elif title not in columns:
            heading, cells = _spelled(title, values, table.types.get(title))
            columns[f"/{heading}" if heading.startswith(_FORMULA_SIGNS) else heading] = cells
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([columns, *zip(*columns.values(), strict=True)])
    return text.getvalue().encode(errors="surrogateescape").decode(errors="backslashreplace")


def _path_cell(path: str) -> str:
    return f"./{path}" if path.startswith(_FORMULA_SIGNS) or path[0].isspace() else path


def _spelled(title: str, values: Sequence[Any], kind: str | None) -> tuple[str, list[str]]:
    """A column's heading and cells. The heading states what the cells alone would not tell."""
    values = [None if value != value or value == "" else value for value in values]
    if not all(map(_survives_as_cell, values)):
        kind = kind or ("text" if bytes in map(type, values) else None)
        stated = f":{kind}" if kind not in (None, "auto") else ""
        return f"{title}{stated}:json", list(map(_json_cell, values))
    cells = [
        "" if one is None else str(one).lower() if type(one) is bool else str(one) for one in values
    ]
    # What the scan could not read is left for the build to ask about.
    if kind == "auto":
        return title, cells
    has_texts = str in map(type, values)
    if not kind and (not has_texts or _read_back(title, cells) == values):
        return title, cells
    return f"{title}:{kind or own_type(title, values)}", cells


def _survives_as_cell(value: Any) -> bool:
    if isinstance(value, str):
        is_bare = value == normal_text(value).strip() and not {"\r", "\0"} & set(value)
        return is_bare and not value.startswith(_FORMULA_SIGNS)
    return isinstance(value, int | float | None)


def _json_cell(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, default=bytes.decode)
    return text if text == normal_text(text) else json.dumps(value, default=bytes.decode)


def _read_back(title: str, cells: list[str]) -> list[Any] | None:
    try:
        return [None if one == "" else one for one in from_cells(title, cells, str, ",", None)]
    except SourceError:
        return None
