"""Notices segments, events and stems, which a recording of a whole file would get wrong."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nsynth_windowed.errors import option
from nsynth_windowed.sources.audio.file import AudioFile
from nsynth_windowed.sources.layout.doubts import some
from nsynth_windowed.sources.layout.tables import FILE, Table
from nsynth_windowed.sources.settings import Settings

START, END = "start_seconds", "end_seconds"
_UNIT = r"(_?time)?(_?\(?(?P<unit>s|secs?|seconds|ms|samples?)\)?)?"
_HEADINGS = {
    "start": re.compile(rf"(\w+_)?(start|onset|begin){_UNIT}"),
    "end": re.compile(rf"(\w+_)?(end|offset|stop){_UNIT}"),
    "duration": re.compile(rf"(duration|dur|length){_UNIT}"),
}
_MIX = re.compile(r"(?i)(^|.*/)(mix|mixture|noisy)(?P<rest>\.\w+|([_-][^/]*)?/.*)")


def with_segments(table: Table, sounds: Mapping[str, AudioFile], settings: Settings) -> Table:
    """The table with times inside its files as START and END. Those of some original are labels."""
    free = [t for t in table.columns if not settings.kind(t) and t not in table.types]
    told = {role: t for t in table.columns if (role := settings.kind(t) or "") in _HEADINGS}
    titles = {role: next(filter(one.fullmatch, free), "") for role, one in _HEADINGS.items()} | told
    if titles["end"] == "offset" and not titles["start"]:
        titles |= {"start": "offset", "end": ""}
    if not told and not (titles["start"] and (titles["end"] or titles["duration"])):
        return table
    starts, ends, is_partial = [], [], False
    for row, name in enumerate(table.columns[FILE]):
        rate, frames = (
            (sounds[name].header.rate, sounds[name].header.frames) if name in sounds else (1, 0)
        )
        start, end, duration = (_seconds(table, titles[role], row, rate) for role in _HEADINGS)
        length, start = frames / rate, start or 0.0
        end = end or (start + duration if duration else length)
        is_partial |= start < end <= length + 0.05 and end - start < 0.9 * length
        starts.append(start)
        ends.append(end)
    rows_per_file = Counter(name for name, _ in set(zip(table.columns[FILE], starts, strict=True)))
    if told or is_partial or max(rows_per_file.values(), default=0) > 1:
        return table.changing(titles.values(), {START: starts, END: ends})
    return table


def _seconds(table: Table, title: str, row: int, rate: int) -> float | None:
    """A cell's time, which may be written as on a clock."""
    cell: Any = table.columns[title][row] if title else None
    try:
        parts = [float(part) for part in str(cell).replace(",", ".").split(":")]
    except ValueError:
        return None
    per_second = 1000 if re.search(r"ms\)?$", title) else rate if "sample" in title else 1
    return sum(part * 60**place for place, part in enumerate(reversed(parts))) / per_second


def unbuildable_columns(table: Table, settings: Settings) -> Iterator[str]:
    """A complaint of the columns that mean segments or stems."""
    free = [
        t for t in table.columns if settings.kind(t) in (None, *_HEADINGS) and t not in table.types
    ]
    if START in free or (END in free and START not in table.columns):
        yield (
            f"{table.name} has start and end times within its files, and only whole files can be "
            'built. Store the labels as frames: see "Timed events" in docs/features.md. If the '
            f"times are plain labels, give their type with {option('columns')}."
        )
    for title in (title for title in free if title.endswith(f"_{FILE}")):
        yield (
            f"The column {title} of {table.name} names stems, which cannot be built. If it is a "
            f"label, or is to be skipped, say so with {option('columns')}."
        )


def stem_complaints(names: Sequence[str]) -> Iterator[str]:
    """A complaint of mixes that have others beside them: in their folder, or of their own name."""
    mixes = {name: match for name in names if (match := _MIX.fullmatch(name))}
    others = [name for name in names if name not in mixes] if mixes else []
    bases = set(map(posixpath.basename, others))
    folders = {"/".join(name.split("/")[:-up]) for name in others for up in (1, 2)}
    found = [
        name
        for name, match in mixes.items()
        if (posixpath.basename(name) in bases if "/" in match["rest"] else match[1][:-1] in folders)
    ]
    if found:
        yield (
            f"There seem to be stems beside {some(found)}, and they cannot be built in step. To "
            f"make each file a recording of its own, label them with {option('pattern')}."
        )
