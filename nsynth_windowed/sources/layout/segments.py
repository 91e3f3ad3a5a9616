"""Notices segments, events and stems, which a recording of a whole file would get wrong."""

import math
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence

from nsynth_windowed.errors import option
from nsynth_windowed.sources.audio.file import AudioFile
from nsynth_windowed.sources.layout.doubts import files_text
from nsynth_windowed.sources.layout.tables import FILE, Table
from nsynth_windowed.sources.settings import Settings

START, END = "start_seconds", "end_seconds"
_UNIT = r"(_?time)?(_?[(\[]?(s|secs?|seconds|ms|samples?|frames?)[)\]]?)?"
_HEADINGS = {
    "start": re.compile(rf"(\w+_|seg\w*)?(start|onset|begin){_UNIT}"),
    "end": re.compile(rf"(\w+_|seg\w*)?(end|offset|stop){_UNIT}"),
    "duration": re.compile(rf"(duration|dur|length){_UNIT}"),
}
_MIX = re.compile(r"(?i)(^|.*/)(mix|mixture|noisy)(?P<rest>\.\w+|([_-][^/]*)?/.*)")


def with_segments(table: Table, settings: Settings) -> Table:
    """The table with START and END in place of the columns that were given the roles of times."""
    titles = {role: t for t in table.columns if (role := settings.kind(t) or "") in _HEADINGS}
    if not titles:
        return table
    starts, ends = _times(table, titles)
    return table.changing(titles.values(), {START: starts, END: ends})


def _times(table: Table, titles: Mapping[str, str]) -> tuple[list[float], list[float]]:
    """Each row's start and end, from the columns that have these roles. NaN if it has none."""

    def numbers(role: str) -> list[float]:
        cells = table.columns.get(titles.get(role, ""), [None] * len(table.numbers))
        texts = (str(cell).replace(",", ".") for cell in cells)
        return [float(t) if re.fullmatch(r"\d+\.?\d*", t) else math.nan for t in texts]

    starts = numbers("start") if titles.get("start") else [0.0] * len(table.numbers)
    if titles.get("end"):
        return starts, numbers("end")
    return starts, [start + more for start, more in zip(starts, numbers("duration"), strict=True)]


def _has_segments(table: Table, free: Sequence[str], sounds: Mapping[str, AudioFile]) -> bool:
    """Whether some columns are times, unless they only say where each file was cut from."""
    titles = {role: next(filter(one.fullmatch, free), "") for role, one in _HEADINGS.items()}
    if titles["end"] == "offset" and not titles["start"]:
        titles |= {"start": "offset", "end": ""}
    if not titles["start"] or not (titles["end"] or titles["duration"]):
        return False
    are_whole, starts = [], dict[str, float]()
    for name, start, end in zip(table.columns[FILE], *_times(table, titles), strict=True):
        if name in sounds:
            length = sounds[name].header.frames / sounds[name].header.rate
            is_part = end - start < 0.9 * length and end <= length + 0.05
            if is_part or abs(starts.setdefault(name, start) - start) > 0:
                return True
            are_whole.append(abs(end - start - length) <= 0.1 * length)
    return 2 * sum(are_whole) < len(are_whole)


def column_complaints(
    table: Table, sounds: Mapping[str, AudioFile], settings: Settings
) -> Iterator[str]:
    """A complaint of the columns that mean segments or stems."""
    free = [t for t in table.columns if not settings.label_type(t) and t not in table.types]
    is_end_alone = END in free and START not in table.columns
    if START in free or is_end_alone or _has_segments(table, free, sounds):
        yield (
            f"{table.name} has start and end times within its files, and only whole files can be "
            'built. Store the labels as frames: see "Timed events" in docs/features.md. If the '
            f"times are plain labels, give the start a type with {option('columns')}."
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
            f"There seem to be stems beside {files_text(found)}, and they cannot be built in step. "
            f"To make each file a recording of its own, label them with {option('pattern')}."
        )
