"""What a name says of splits, and which columns of a table hold such names."""

import re
from functools import lru_cache

from nsynth_windowed.config import SPLITS
from nsynth_windowed.errors import option
from nsynth_windowed.sources.layout.tables import FILE, Table
from nsynth_windowed.sources.settings import Settings

# "dev" and "eval" take their meaning from the other splits. "fold" and "other" have none.
_MEANINGS = re.compile(
    r"((?P<train>train(ing)?)|(?P<valid>val|valid|validation)|(?P<test>test(ing)?)"
    r"|(?P<dev>dev|devel|development)|(?P<eval>eval|evaluation)"
    r"|(?P<other>holdout|heldout|unseen|blind(?=set|data)|unlabell?ed)|(?P<fold>folds?))"
    r"(set|data|list)?"
)
_PARTED_WORDS = re.compile(r"(?i)(held|hold|blind).(out|set|data)")
_FILLERS = {"set", "data", "dataset", "list", "split", "audio", "wav", "wavs", "files", "clips"}
_SCALARS = (str, int, float, bool)
_FLAGS = {"0", "1", "true", "false", "yes", "no", "x"}
TRAIN_WORDS = {"train", "training"}
HELD_OUT_WORDS = {"val", "valid", "validation", "dev", "eval", "test", "testing"}


def words_of(name: str) -> set[str]:
    joined = _PARTED_WORDS.sub(lambda match: (match[1] + match[2]).capitalize(), name)
    return set(map(str.lower, re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", joined)))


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
    return bool(meaning(name)) and len(words_of(name) - _FILLERS) == 1


def certain_split(name: str) -> str | None:
    """The split that a name means whatever others there are, if any."""
    return meaning(name) if is_plain(name) and meaning(name) in SPLITS else None


def split_columns(table: Table, settings: Settings) -> tuple[list[str], list[str]]:
    """The columns that seem to give splits, or else a complaint of each that is a flag for one."""
    if explicit := [title for title in table.columns if settings.kind(title) == "split"]:
        return explicit, []
    found, complaints = [], []
    for title, cells in table.columns.items():
        if settings.kind(title) or title in (FILE, *table.types, *settings.classes):
            continue
        values = {str(one).lower() for one in {c for c in cells if type(c) in _SCALARS}} - {""}
        is_titled = values and re.fullmatch(r"(\w+_)?(split|partition)s?", title)
        is_set = title in ("set", "subset", "usage") and any(map(meaning, values))
        are_all = len(values) > 1 and all(is_plain(v) and meaning(v) != "fold" for v in values)
        are_some = values & TRAIN_WORDS and values & HELD_OUT_WORDS
        if title == "split" or is_titled or is_set or are_all or are_some:
            found.append(title)
        elif values and values <= _FLAGS and meaning(title):
            complaints.append(
                f"The column {title} of {table.name} may flag a split. Splits go in one column "
                f"called split. If it is a label, give its type with {option('columns')}."
            )
    return found, [] if found else complaints
