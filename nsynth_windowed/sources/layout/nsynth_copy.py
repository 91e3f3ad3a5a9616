"""Other people's copies of NSynth, with `examples.json` among more or fewer folders."""

import posixpath
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from nsynth_windowed.errors import SourceError
from nsynth_windowed.sources.layout.split_names import meaning
from nsynth_windowed.sources.layout.tables import FILE, Table
from nsynth_windowed.sources.nsynth.classes import LABEL_NAMES, NOTES_IN_SPLIT, parse_examples
from nsynth_windowed.sources.nsynth.stream import EXAMPLES, OFFICIAL_MEMBER
from nsynth_windowed.sources.settings import heading


class Copy(NamedTuple):
    """The notes' table, what the inventory calls each file, and each split's entries with none."""

    table: Table
    listed_as: dict[str, str]
    absent: dict[str, int]


def nsynth_copy(audio: Sequence[str], others: Mapping[str, Path], source: Path) -> Copy | None:
    """The files as a copy of NSynth, or None if they are not one."""
    tables = {posixpath.dirname(name): name for name in others if _is_examples(name, others, audio)}
    if not tables and not any(OFFICIAL_MEMBER.fullmatch(f"{source.name}/{n}") for n in audio):
        return None
    groups = defaultdict(list)
    for name in audio:
        above = [folder for folder in tables if name.startswith(posixpath.join(folder, ""))]
        groups[max(above, key=len, default=None)].append(name)
    rows, files, absent = [], {}, {}  # type: ignore[var-annotated]
    for folder, names in groups.items():
        table = None if folder is None else tables[folder]
        notes = parse_examples(others[table].read_bytes(), f"{table} in {source}") if table else {}
        split = _split_of([source.name, *names[0].split("/")[:-1]], len(notes))
        for name in (*names, *filter(None, [table])):
            listed = f"{split}/{posixpath.basename(name)}"
            if files.setdefault(listed, name) != name:
                raise SourceError(f"{name} in {source} is the second {listed}. Remove one of them.")
            note = posixpath.splitext(posixpath.basename(name))[0]
            rows += [(name, split, *notes.pop(note))] if note in notes else []
        absent |= {split: len(notes)} if notes else {}
    titles = (FILE, "split", *map(heading, LABEL_NAMES))
    columns = {title: [row[number] for row in rows] for number, title in enumerate(titles)}
    listed_as = {name: listed for listed, name in files.items()}
    return Copy(Table(EXAMPLES, columns, range(1, len(rows) + 1)), listed_as, absent)


def _is_examples(name: str, others: Mapping[str, Path], audio: Sequence[str]) -> bool:
    folder, base = posixpath.split(name)
    if base != EXAMPLES:
        return False
    with others[name].open("rb") as file:
        if b'"instrument_family' in file.read(4096):
            return True
    return any(path.startswith(posixpath.join(folder, "audio/")) for path in audio)


def _split_of(folders: list[str], entries: int) -> str:
    """A copy's split: by its nearest folder that says so, or else by how many entries it has."""
    by_name = [meaning(folder) for folder in reversed(folders)]
    by_size = [split for split, notes in NOTES_IN_SPLIT.items() if notes == entries]
    return next((s for s in (*by_name, *by_size) if s in NOTES_IN_SPLIT and s), "train")
