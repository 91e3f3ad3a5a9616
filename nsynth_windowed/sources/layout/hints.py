"""The names that may say which split a file is in: of cells, tables, folders and files."""

import enum
import posixpath
import re
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from nsynth_windowed.sources.layout.split_names import is_plain, meaning, split_columns, words_of
from nsynth_windowed.sources.layout.tables import FILE, Table
from nsynth_windowed.sources.settings import NO_SPLIT, Settings

# A hint outranks those with a higher number, and a deeper folder outranks a higher one. NESTED and
# LOOKALIKE only resemble splits, so they are a doubt wherever they come first.
CHOSEN_COLUMN, NESTED, COLUMN, TABLE, FOLDER, FILE_NAME, LOOKALIKE = 0, 1, 2, 3, 1000, 1001, 1002


class Hint(NamedTuple):
    """A name that may say which split a file is in. `owner` is what has it, such as "folder"."""

    rank: int
    owner: str
    name: str


class _Likeness(enum.Enum):
    """How a folder resembles a split, among those beside it."""

    AMONG_SPLITS = "all of them have a split's word"
    PLAIN = "it has that word alone"
    LOOKALIKE = "it has that word and others"
    BESIDE_SPLITS = "the user has placed it, and others have such a word"


def stated_hints(
    tables: Sequence[Table], settings: Settings, split_of: Container[str]
) -> dict[str, list[Hint]]:
    """Each file's hints from the tables' columns and names."""
    hints, worded = defaultdict(list), defaultdict(list)
    for folder, base in (posixpath.split(table.name) for table in tables):
        worded[folder].append(meaning(base))
    alike = {folder for folder, found in worded.items() if len(found) > 1 and all(found)}
    for table in tables:
        for title in split_columns(table, settings)[0]:
            rank = CHOSEN_COLUMN if settings.kind(title) else COLUMN
            for name, cell in zip(table.columns[FILE], table.columns[title], strict=True):
                if cell not in (None, ""):
                    hints[name].append(Hint(rank, f"column {title}", str(cell)))
        if hint := table_hint(table, split_of, posixpath.dirname(table.name) in alike):
            for name in table.columns[FILE]:
                hints[name].append(hint)
    return hints


def table_hint(table: Table, split_of: Container[str], is_among_splits: bool) -> Hint | None:
    """What a table's name says of its files, or else the name of a folder that they are not in."""
    folder, base = posixpath.split(table.name)
    owner = "list" if len(table.columns) == 1 else "table"
    for name in (table.name, base):
        if name.lower() in split_of:
            return Hint(TABLE, owner, name)
    if meaning(base):
        is_sure = is_among_splits or is_plain(posixpath.splitext(base)[0])
        return Hint(TABLE if is_sure else LOOKALIKE, owner, base)
    if not any(name.startswith(f"{folder}/") for name in table.columns[FILE]):
        for name in reversed(folder.split("/")):
            if meaning(name) or name.lower() in split_of:
                return Hint(TABLE if is_plain(name) else LOOKALIKE, f"{owner} in the folder", name)
    return None


def folder_hints(
    names: Sequence[str], split_of: Mapping[str, str]
) -> tuple[dict[str, list[Hint]], dict[str, list[str]]]:
    """For each folder of audio files: its hints, and the parts of its path that are no splits."""
    paths = {folder: folder.split("/") for folder in {name.rpartition("/")[0] for name in names}}
    children = defaultdict(set)
    for parts in paths.values():
        for depth, name in enumerate(parts):
            children["/".join(parts[:depth])].add(name)
    levels = {parent: _level(parent, found, split_of) for parent, found in children.items()}
    shared = len(list(filter(None, posixpath.commonpath(paths).split("/"))))

    hints: dict[str, list[Hint]] = {folder: [] for folder in paths}
    others: dict[str, list[str]] = {folder: [] for folder in paths}
    for folder, parts in paths.items():
        parents = ["/".join(parts[:depth]) for depth in range(len(parts))]
        found = [levels[parent].get(name) for parent, name in zip(parents, parts, strict=True)]
        counted = _counted_depths(found, shared)
        above: str | None = None  # The meaning of the last split on the way down.
        for depth, (parent, name, likeness) in enumerate(zip(parents, parts, found, strict=True)):
            path = posixpath.join(parent, name)
            spelled = path if path.lower() in split_of else name
            # Unpacking often makes train/train.
            is_repeat = above and meaning(name) == above and len(children[parent]) == 1
            if spelled.lower() in split_of or depth in counted:
                hints[folder].append(Hint(FOLDER - depth, "folder", spelled))
                above = meaning(name)
            elif likeness == _Likeness.LOOKALIKE:
                hints[folder].append(Hint(LOOKALIKE, "folder", name))
            elif likeness and above and meaning(name) not in (above, "train", "fold"):
                hints[folder].append(Hint(NESTED, "folder", path))
            is_split = depth in counted or is_repeat or likeness == _Likeness.BESIDE_SPLITS
            if name and (not is_split or split_of.get(spelled.lower()) == NO_SPLIT):
                others[folder].append(name)
    return hints, others


def _counted_depths(path: Sequence[_Likeness | None], shared: int) -> list[int]:
    """The folders of a path that are splits. One that all files share is, if none below it is."""
    among = [depth for depth, found in enumerate(path) if found == _Likeness.AMONG_SPLITS]
    plain = [depth for depth in range(shared, len(path)) if path[depth] == _Likeness.PLAIN]
    common = [depth for depth in range(shared) if path[depth]]
    return among or plain[:1] or common[:1]


def _level(parent: str, names: set[str], split_of: Mapping[str, str]) -> dict[str, _Likeness]:
    """Those of the folders in a parent that resemble a split."""
    given = {
        name: split_of.get(posixpath.join(parent, name).lower()) or split_of.get(name.lower())
        for name in names
    }
    worded = {name for name in names if meaning(name) and given[name] != NO_SPLIT}
    placed = {name for name in names if given[name] not in (None, NO_SPLIT)}
    if not worded:
        return {}
    found = dict.fromkeys(placed, _Likeness.BESIDE_SPLITS)
    if len(names) > 1 and worded | placed == names:
        return found | dict.fromkeys(worded, _Likeness.AMONG_SPLITS)
    other_words = set().union(*map(words_of, names - worded))
    for name in worded:
        if is_plain(name):
            found[name] = _Likeness.PLAIN
        # train_whistle beside dog is in train either way. train_clean beside final_clean is not.
        elif meaning(name) != "train" or len(words_of(name) - other_words) == 1:
            found[name] = _Likeness.LOOKALIKE
    return found


def file_hints(names: Sequence[str]) -> dict[str, list[Hint]]:
    """The hints of the files' own names, if most have one, or several are plainly held out."""
    stems = {n: re.sub(r"\d+|\.\w+$", " ", n.rpartition("/")[2]) for n in names}
    found = {name: split for name, stem in stems.items() if (split := meaning(stem))}
    if 2 * len(found) <= len(names) or len(set(found.values())) < 2:
        found = {name: split for name, split in found.items() if is_plain(stems[name])}
        if sum(split != "train" for split in found.values()) < 2:
            return {}
    return {name: [Hint(FILE_NAME, "file name", split)] for name, split in found.items()}
