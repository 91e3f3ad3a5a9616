"""What the names of folders, files, tables and columns say of splits."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from nsynth_windowed.errors import option
from nsynth_windowed.sources.layout.tables import FILE, Table
from nsynth_windowed.sources.settings import Settings

# "dev" and "eval" take their meaning from the other splits. "fold" and "other" have none.
_MEANINGS = re.compile(
    r"((?P<train>train(ing)?)|(?P<valid>val|valid|validation)|(?P<test>test(ing)?)"
    r"|(?P<dev>dev|devel|development)|(?P<eval>eval|evaluation)"
    r"|(?P<other>holdout|heldout|unseen|blind(?=set|data)|unlabell?ed)|(?P<fold>folds?))"
    r"(?:set|data|list)?"
)
_FILLERS = {"set", "data", "dataset", "list", "split", "audio", "wav", "wavs", "files", "clips"}
# A hint outranks those with a higher number. A deeper folder outranks a higher one.
COLUMN, TABLE, FOLDER, FILE_NAME, LOOKALIKE = 0, 1, 1000, 2000, 3000


class Hint(NamedTuple):
    """A name that may say which split a file is in. `owner` is what has it, such as "folder"."""

    rank: int
    owner: str
    name: str


def words_of(name: str) -> list[str]:
    joined = re.sub(
        "(?i)(held|hold).out", "heldout", re.sub("(?i)blind.(?=set|data)", "blind", name)
    )
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", joined)]


@lru_cache(4096)
def meaning(name: str) -> str | None:
    """What a name says of splits: 'dev-clean' says "dev"."""
    matches = filter(None, map(_MEANINGS.fullmatch, words_of(name)))
    found = {split for match in matches for split, word in match.groupdict().items() if word}
    if len(found) > 1 or not re.search("(?i)fold[ _-]?[0-9]", name):
        found.discard("fold")
    return found.pop() if len(found) == 1 else None


def is_plain(name: str) -> bool:
    """Whether a name says a split and nothing else, as 'test' and 'TrainingData2' do."""
    return bool(meaning(name)) and len(set(words_of(name)) - _FILLERS) == 1


def split_columns(table: Table, settings: Settings) -> tuple[list[str], list[str]]:
    """The columns that give splits, and a complaint of each that is a flag for one."""
    found, complaints = [], []
    for title, cells in table.columns.items():
        kind = settings.kind(title) or table.types.get(title)
        if kind or title == FILE or title in settings.classes:
            found += [title] if kind == "split" else []
            continue
        values = {str(c).lower() for c in cells if isinstance(c, str | int | float)} - {""}
        is_titled = re.fullmatch(r"(\w+_)?(split|partition)s?", title)
        is_set = title in ("set", "subset", "usage") and any(map(meaning, values))
        are_splits = len(values) > 1 and all(is_plain(v) and meaning(v) != "fold" for v in values)
        if title == "split" or (values and (is_titled or is_set or are_splits)):
            found.append(title)
        elif values and values <= {"0", "1", "true", "false", "yes", "no", "x"} and meaning(title):
            complaints.append(
                f"The column {title} of {table.name} may flag a split. Splits go in one column "
                f"called split. If it is a label, give its type with {option('columns')}."
            )
    return found, complaints


def stated_hints(
    tables: Sequence[Table], settings: Settings, named: Container[str]
) -> dict[str, list[Hint]]:
    """Each file's hints from the tables' columns and names."""
    hints, beside = defaultdict(list), defaultdict(list)
    for table in tables:
        beside[posixpath.dirname(table.name)].append(table.name)
    for table in tables:
        for title in split_columns(table, settings)[0]:
            for name, cell in zip(table.columns[FILE], table.columns[title], strict=True):
                if cell not in (None, ""):
                    hints[name].append(Hint(COLUMN, f"column {title}", str(cell)))
        if hint := table_hint(table, beside[posixpath.dirname(table.name)], named):
            for name in table.columns[FILE]:
                hints[name].append(hint)
    return hints


def table_hint(table: Table, siblings: Iterable[str], named: Container[str]) -> Hint | None:
    """What a table's name says of its files, or else the name of a folder that they are not in."""
    *folders, base = table.name.split("/")
    owner = "list" if len(table.columns) == 1 else "table"
    for name in (table.name, base):
        if name.lower() in named:
            return Hint(TABLE, owner, name)
    if meaning(base):
        are_all = all(meaning(posixpath.basename(name)) for name in siblings)
        is_sure = are_all or is_plain(posixpath.splitext(base)[0])
        return Hint(TABLE if is_sure else LOOKALIKE, owner, base)
    if not any(name.startswith("/".join([*folders, ""])) for name in table.columns[FILE][:1]):
        for name in reversed(folders):
            if meaning(name) or name.lower() in named:
                return Hint(TABLE if is_plain(name) else LOOKALIKE, f"{owner} in the folder", name)
    return None


def folder_hints(
    ids: Sequence[str], named: Mapping[str, str]
) -> tuple[dict[str, list[Hint]], dict[str, list[str]]]:
    """For each folder of audio files: its hints, and the parts of its path that are no splits."""
    paths = {folder: folder.split("/") for folder in {name.rpartition("/")[0] for name in ids}}
    children = defaultdict(set)
    for parts in paths.values():
        for depth, name in enumerate(parts):
            children[tuple(parts[:depth])].add(name)
    levels = {parent: _level(parent, names, named) for parent, names in children.items()}
    shared = len(posixpath.commonpath(paths).split("/")) if posixpath.commonpath(paths) else 0
    hints: dict[str, list[Hint]] = {}
    rests: dict[str, list[str]] = {}
    for folder, parts in paths.items():
        found = [levels[tuple(parts[:depth])].get(name, "") for depth, name in enumerate(parts)]
        counted = [depth for depth, how in enumerate(found) if how == "among splits"]
        plain = [depth for depth, how in enumerate(found) if how == "plain"]
        # A folder that all files share counts only if none below it does.
        fallback = [d for d in plain if d >= shared] or [d for d in range(shared) if found[d]]
        counted = counted or fallback[:1]
        hints[folder], rests[folder] = [], []
        for depth, name in enumerate(parts):
            path = "/".join(parts[: depth + 1])
            said = path if path.lower() in named else name
            if said.lower() in named or depth in counted:
                hints[folder].append(Hint(FOLDER - depth, "folder", said))
            elif found[depth] == "lookalike":
                hints[folder].append(Hint(LOOKALIKE, "folder", name))
            is_split = depth in counted or found[depth] == "beside splits"
            if name and (not is_split or named.get(said.lower()) == "none"):
                rests[folder].append(name)
    return hints, rests


def _level(
    parent: Sequence[str], names: Collection[str], named: Mapping[str, str]
) -> dict[str, str]:
    """In which way each of some folders side by side resembles a split, if at all."""
    said = {n: named.get("/".join([*parent, n]).lower()) or named.get(n.lower()) for n in names}
    worded = [name for name in names if meaning(name) and said[name] != "none"]
    placed = [name for name in names if said[name] not in (None, "none")]
    found = dict.fromkeys(placed if worded else (), "beside splits")
    for name in worded:
        if len(names) > 1 and len({*worded, *placed}) == len(names):
            found[name] = "among splits"
        elif is_plain(name):
            found[name] = "plain"
        # train_whistle beside dog is in train either way. train_clean beside final_clean is not.
        elif meaning(name) != "train" or _shares_a_word(name, set(names) - {*worded}):
            found[name] = "lookalike"
    return found


def _shares_a_word(name: str, others: Iterable[str]) -> bool:
    words = set(words_of(name))
    return any(len(words - set(words_of(other))) == 1 for other in others)


def file_hints(ids: Sequence[str]) -> dict[str, list[Hint]]:
    """The hints of the files' own names, if all have one, or several are plainly held out."""
    stems = {
        name: re.sub("[0-9]+", " ", name.rpartition("/")[2].rpartition(".")[0]) for name in ids
    }
    said = {name: split for name, stem in stems.items() if (split := meaning(stem))}
    if len(said) < len(ids) or len(set(said.values())) < 2:
        said = {name: split for name, split in said.items() if is_plain(stems[name])}
        said = said if sum(split != "train" for split in said.values()) > 1 else {}
    return {name: [Hint(FILE_NAME, "file name", split)] for name, split in said.items()}
