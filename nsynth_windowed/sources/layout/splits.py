"""Which split each recording goes to. What looks like a split is placed, or stops the build."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from nsynth_windowed.config import SPLITS
from nsynth_windowed.errors import SourceError, UsageError, listing, option
from nsynth_windowed.plan.order import hash_texts, unit_interval
from nsynth_windowed.sources.settings import NO_SPLIT, Settings

# "dev" and "eval" take their meaning from the other splits. "fold" and "other" have none.
_MEANINGS = {
    "train": "train(ing)?",
    "valid": "val|valid|validation",
    "test": "test(ing)?",
    "dev": "dev|devel|development",
    "eval": "eval|evaluation",
    "other": "holdout|heldout|unseen",
    "fold": "folds?",
}


@lru_cache(4096)
def meaning(name: str) -> str | None:
    """What a folder's, table's or cell's name says of splits: 'dev-clean' says "dev"."""
    words = re.findall(
        "[A-Z]?[a-z]+|[A-Z]+(?![a-z])", re.sub("(?i)(held|hold).out", "heldout", name)
    )
    found = {
        split
        for split, pattern in _MEANINGS.items()
        for word in words
        if re.fullmatch(f"({pattern})(set|data|list)?", word.lower())
    }
    if "fold" in found and not re.search("(?i)fold[ _-]?[0-9]", name):
        found.remove("fold")
    found = found - {"fold"} or found
    return found.pop() if len(found) == 1 else None


def is_split_word(name: str) -> bool:
    """Whether a name is nothing but that of a split."""
    return any(re.fullmatch(pattern, name.lower()) for pattern in _MEANINGS.values())


@dataclass(frozen=True)
class SplitHint:
    """A name that says which split a recording is in, and what kind of thing has that name."""

    name: str
    owner: str


@dataclass(frozen=True)
class Assignment:
    """Each recording's split, where that came from, and the name of its split folder, if any."""

    splits: dict[str, str]
    origin: str
    folders: dict[str, str]


def by_ratios(keys: Sequence[str], ratios: Mapping[str, float]) -> list[str]:
    """A split for each key by its hash alone, so that adding recordings moves no old one."""
    edges = np.cumsum(list(ratios.values()))[:-1]
    chosen = np.searchsorted(edges, unit_interval(hash_texts("split", keys)), side="right")
    splits = np.array(list(ratios))[chosen].tolist()
    empty = [split for split in ratios if split not in splits]
    if empty:
        raise UsageError(
            f"With these ratios, none of the {len(keys)} recordings falls to {listing(empty)}. "
            "Give it a larger share, or use train/, valid/ and test/ folders."
        )
    return splits


def assign_splits(
    ids: Sequence[str], stated: Mapping[str, list[SplitHint]], settings: Settings, has_tables: bool
) -> Assignment:
    """The splits of files, from what tables state, from their paths, or from the ratios."""
    named = settings.split_of
    folders = _folder_hints(ids, named)
    _require_known(named, ids, stated)
    hints = {name: [*stated.get(name, ()), *filter(None, [folders.get(name)])] for name in ids}
    if not any(hints.values()):
        hints = _name_hints(ids)
    # Folds are for cross-validation. They stop a build only if nothing else says what they are.
    ignores_folds = has_tables or settings.splits or named
    for name, found in hints.items():
        hints[name] = [
            hint
            for hint in found
            if named.get(hint.name.lower()) != NO_SPLIT
            and (hint.name.lower() in named or meaning(hint.name) != "fold" or not ignores_folds)
        ]
    placed = _place(hints, named)
    folder_names = {name: hint.name for name, hint in folders.items()}
    folder_names = {k: v for k, v in folder_names.items() if named.get(v.lower()) != NO_SPLIT}
    used = list(dict.fromkeys(hint for found in hints.values() for hint in found[:1]))
    if set(placed.values()) <= {"train"} and (settings.splits or not placed):
        if not settings.splits:
            return Assignment(dict.fromkeys(ids, "train"), "nothing, so all is train", folder_names)
        splits = dict(zip(ids, by_ratios(ids, settings.splits), strict=True))
        return Assignment(splits, "the ratios that were given", folder_names)
    if settings.splits:
        raise UsageError(
            f"The source has splits of its own ({_described(used)}), and there are ratios too. "
            f"Drop {option('splits')} (after an earlier build with it, give "
            f"{option('splits', NO_SPLIT)}), or if those are no splits, give "
            f"{option('split_of', {hint.name: NO_SPLIT for hint in used[:6]})}."
        )
    strays = [name for name in ids if name not in placed]
    # Lists of the held-out files leave the rest for training.
    names_only_held_out = "train" not in placed.values() and all(
        hint.owner == "the list" or hint.name.lower() in named for hint in used
    )
    if strays and not names_only_held_out:
        outside = {name.rpartition("/")[0]: "train" for name in strays[:6] if "/" in name}
        placing = (
            f"say where they go, as in {option('split_of', outside)}" if outside else "move them"
        )
        raise SourceError(
            f"The source has splits ({_described(used)}), but these files lie outside them: "
            f"{listing(strays, 5)}. Either {placing}, or if those are no splits, give "
            f"{option('split_of', {hint.name: NO_SPLIT for hint in used[:6]})}."
        )
    splits = {name: placed.get(name, "train") for name in ids}
    return Assignment(splits, _described(used), folder_names)


def _described(hints: Iterable[SplitHint]) -> str:
    return listing(sorted(f"{hint.owner} {hint.name}" for hint in hints), 8)


def _folder_hints(ids: Sequence[str], named: Mapping[str, str]) -> dict[str, SplitHint]:
    """For each file, the highest folder that looks like a split or that the user has named."""
    paths = {name: name.split("/")[:-1] for name in ids}
    shared = next(
        (n for n, level in enumerate(zip(*paths.values(), strict=False)) if len(set(level)) > 1),
        None,
    )
    shared = min(map(len, paths.values())) if shared is None else shared

    def highest(folders: list[str], first: int) -> SplitHint | None:
        for depth in range(first, len(folders)):
            for name in ("/".join(folders[: depth + 1]), folders[depth]):
                if name.lower() in named:
                    return SplitHint(name, "the folder")
            if meaning(folders[depth]):
                return SplitHint(folders[depth], "the folder")
        return None

    # A folder that all files share counts only if none below it does.
    for first in (shared, 0):
        hints = {name: hint for name, folders in paths.items() if (hint := highest(folders, first))}
        names = {hint.name for hint in hints.values()}
        is_a_class = len(hints) < len(ids) and not any(
            meaning(name) != "train" or is_split_word(name) or name.lower() in named
            for name in names
        )
        if hints and not is_a_class:  # train_whistle, beside dog and rain, is no split.
            return hints
    return {}


def _name_hints(ids: Sequence[str]) -> dict[str, list[SplitHint]]:
    """The hints of the files' own names, if all have one: train_001.wav and test_001.wav."""
    meanings = {name: meaning(re.sub("[0-9]+", " ", name.rpartition("/")[2])) for name in ids}
    if all(meanings.values()) and len(set(meanings.values())) > 1:
        return {name: [SplitHint(str(found), "files named")] for name, found in meanings.items()}
    return {name: [] for name in ids}


def _require_known(
    named: Mapping[str, str], ids: Sequence[str], stated: Mapping[str, list[SplitHint]]
) -> None:
    known = {hint.name.lower() for hints in stated.values() for hint in hints} | set(_MEANINGS)
    for folder in {name.lower().rpartition("/")[0] for name in ids}:
        parts = folder.split("/")
        known.update(parts, ("/".join(parts[:depth]) for depth in range(len(parts) + 1)))
    for name in named.keys() - known:
        raise UsageError(
            f"{option('split_of')} names {name!r}, which is no folder, table or value of a split "
            f"column here. Check it, or take it back with {option('split_of', {name: 'auto'})}."
        )


def _place(hints: Mapping[str, list[SplitHint]], named: Mapping[str, str]) -> dict[str, str]:
    """The split of each recording that has a hint."""

    def plain(hint: SplitHint) -> str | None:
        return named.get(hint.name.lower()) or meaning(hint.name)

    present = {plain(found[0]) for found in hints.values() if found}
    in_context: dict[str | None, str] = {split: split for split in SPLITS}
    if "train" in present or present == {"dev"}:
        in_context["dev"] = "valid"
    is_beside_test = "test" in present and not present & {"valid", "dev"}
    in_context["eval"] = "valid" if is_beside_test else "test"

    placed = {}
    unplaced: dict[SplitHint, None] = {}
    for name, found in hints.items():
        if not found:
            continue
        if plain(found[0]) not in in_context:
            unplaced[found[0]] = None
            continue
        placed[name] = in_context[plain(found[0])]
        for other in found[1:]:
            is_held_out = plain(other) in ("valid", "test", "eval")
            if placed[name] == "train" and is_held_out and found[0].name.lower() not in named:
                raise SourceError(
                    f"{name} is in train by {_described(found[:1])}, and held out by "
                    f"{_described([other])}. Correct one, or overrule the second with "
                    f"{option('split_of', {other.name: NO_SPLIT})}."
                )
    if unplaced:
        names = sorted(hint.name for hint in unplaced)
        if all(meaning(name) == "fold" for name in names):
            example = {names[-1]: "test"}
        else:
            example = {name: "train" if meaning(name) == "dev" else "test" for name in names[:6]}
            example |= {names[0]: "train"} if len(names) > 1 and "train" not in present else {}
        raise SourceError(
            f"These look like splits, but it is not plain which: {_described(unplaced)}. Say it, "
            f"as in {option('split_of', example)}. Each may be train, valid, test, or "
            f"{NO_SPLIT} if it is no split."
        )
    return placed
