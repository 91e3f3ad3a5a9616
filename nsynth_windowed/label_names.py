"""Labels and their values as users call them."""

import re
from collections.abc import Sequence

import numpy as np

from nsynth_windowed.errors import UsageError, choices
from nsynth_windowed.schema import UNLABELLED, Array, Label

# As a group, it means that recordings have nothing in common.
ID = "id"
_GROUP = re.compile(
    r"""(?ix) (.*[_/.-])?
    ( speaker|spkr?|talker|reader|singer|actor|performer|drummer|player|artist|composer|recordist
    | album|song|session|patient|subject|participant|person|client|user|uploader|fold
    | track(?=_?id) )
    s?(_?(u?u?id|name|title|label|no|number|code|idx|index))?
    """
)


def names_groups(label: Label) -> bool:
    """Whether a label is called like a speaker or a song, whose recordings resemble each other."""
    return label.kind not in ("classes", "bool") and bool(_GROUP.fullmatch(label.name))


def is_group_folder(name: str) -> bool:
    """Whether a folder is called like one of several speakers or songs, as `Actor_01` is."""
    numbered = re.fullmatch(r"(.*?)[\W_]*\d+", name)
    return bool(numbered and _GROUP.fullmatch(numbered[1]))


def value_names(label: Label, values: Array) -> list[str]:
    """Each value of a column as a user would type it. An unlabelled one is empty."""
    if label.kind == "classes":
        return [",".join(label.names[n] for n in np.flatnonzero(flags)) for flags in values]
    if label.names:
        return [label.names[value] if value != UNLABELLED else "" for value in values.tolist()]
    return [v.decode() if isinstance(v, bytes) else str(v) for v in values.tolist()]


def describe_values(label: Label, column: Array) -> list[str]:
    """The distinct values of a column, as a user would type them."""
    if label.kind == "classes":
        return [label.names[number] for number in np.flatnonzero(column.any(axis=0))]
    return list(filter(None, value_names(label, np.unique(column))))


def _spellings(full_name: str) -> list[str]:
    """`family` is `instrument/family`, and `instrument` is `instrument/label`."""
    group, _, member = full_name.lower().rpartition("/")
    short = group if group and member == "label" else member
    return [short, short.replace("-", "_"), member, full_name.lower()]


def find_name(name: str, known: Sequence[str]) -> str:
    """The full name that a user means by a short one."""
    if name in known:
        return name
    found = [full for full in known if str(name).lower() in _spellings(full)]
    if len(found) > 1:
        raise UsageError(f"{name!r} may mean several features. {choices(name, found)}")
    if not found:
        short_names = (_spellings(full)[0] for full in known)
        raise UsageError(f"There is no label {name!r}. {choices(name, short_names)}")
    return found[0]
