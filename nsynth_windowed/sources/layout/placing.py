"""From hints to each file's split. What is not plain is a doubt, and has no split."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from nsynth_windowed.config import SPLITS
from nsynth_windowed.errors import listing, option
from nsynth_windowed.sources.layout.doubts import ScanDoubt, some
from nsynth_windowed.sources.layout.split_names import LOOKALIKE, Hint, meaning
from nsynth_windowed.sources.settings import NO_SPLIT


@dataclass
class Placement:
    """The files' splits, the hints that gave them, and the doubts. No splits if nothing has any.

    Attributes:
        other_folders: For each folder of audio files, the parts of its path that are no splits.
    """

    splits: dict[str, str | None] = field(default_factory=dict)
    used: dict[Hint, str] = field(default_factory=dict, compare=False)
    doubts: list[ScanDoubt] = field(default_factory=list)
    other_folders: dict[str, list[str]] = field(default_factory=dict)


def described(hints: Iterable[Hint]) -> str:
    """Such as "the column split; the folders test, train"."""
    names = defaultdict(set)
    for hint in hints:
        names[hint.owner].add(hint.name)
    return "; ".join(
        f"the {owner}"
        if owner.startswith("column")
        else f"the {owner}{'s' if len(found) > 1 else ''} {listing(sorted(found), 6)}"
        for owner, found in sorted(names.items())
    )


def place(
    files: Mapping[tuple[Hint, ...], list[str]],
    named: Mapping[str, str],
    remembered: Mapping[str, str],
    ignores_folds: bool,
) -> Placement:
    """Place files, which are given by the hints that they have.

    Args:
        named: The user's word on some names. It outranks all else.
        remembered: What the last build took some names for.
    """

    def said(hint: Hint) -> str | None:
        guess = meaning(hint.name) if hint.rank != LOOKALIKE else None
        return named.get(hint.name.lower()) or remembered.get(hint.name.lower()) or guess

    def ranked(hints: Iterable[Hint]) -> list[Hint]:
        kept = [
            h for h in hints if said(h) != NO_SPLIT and (said(h) != "fold" or not ignores_folds)
        ]
        told = [hint for hint in kept if hint.name.lower() in named]
        return sorted(told or kept, key=lambda hint: (said(hint) != "fold", hint))

    cases = [(ranked(hints), names) for hints, names in files.items()]
    present = {said(hints[0]) for hints, _ in cases if hints}
    split_of: dict[str | None, str] = {split: split for split in SPLITS}
    split_of["eval"] = "valid" if "test" in present and not present & {"valid", "dev"} else "test"
    if "train" in present or present == {"dev"}:
        split_of["dev"] = "valid"

    found, unplaced, strays = Placement(), set(), []
    clashes: dict[str, list[str]] = defaultdict(list)
    for hints, names in cases if present else ():
        split = split_of.get(said(hints[0])) if hints else None
        if not hints:
            strays += names
        elif not split:
            unplaced.add(hints[0])
        else:
            found.used[hints[0]] = split
            for other in hints[1:]:
                is_rival = other.rank == hints[0].rank and split_of.get(said(other)) != split
                # Files may be held out of a folder called train, but not trained on in test.
                if is_rival or (split == "train" and said(other) in ("valid", "test", "eval")):
                    clashes[f"{_one(hints[0])} and {_one(other)}"] += names
                    split = None
                    break
        found.splits |= dict.fromkeys(names, split)

    found.doubts += [
        ScanDoubt(f"There are two splits for {some(names)}, by {pair}.")
        for pair, names in clashes.items()
    ]
    if unplaced:
        found.doubts.append(_unplaced(unplaced, {hint: said(hint) for hint in unplaced}, present))
    # Lists of the held-out files leave the rest for training.
    are_lists = all(hint.owner == "list" or hint.name.lower() in named for hint in found.used)
    if are_lists and "train" not in found.used.values():
        found.splits |= dict.fromkeys(strays, "train")
    elif strays and found.used:
        no_splits = {hint.name: NO_SPLIT for hint in sorted(found.used)[:6]}
        found.doubts.append(
            ScanDoubt(
                f"There are splits by {described(found.used)}, and outside them {some(strays)}. "
                f"Give their folder or list to {option('split_of')} or to {option('ignore')}. If "
                f"those are no splits, give {option('split_of', no_splits)}."
            )
        )
    return found


def _one(hint: Hint) -> str:
    is_cell = hint.owner.startswith("column")
    return f"{hint.name!r} in the {hint.owner}" if is_cell else described([hint])


def _unplaced(
    hints: Iterable[Hint], said: Mapping[Hint, str | None], present: set[str | None]
) -> ScanDoubt:
    usual = {"dev": "train"} if "eval" in present and "test" not in present else {}
    usual |= {"other": "test"} if not present & {"test", "eval"} else {}
    placing = {hint.name: usual.get(said[hint] or "") for hint in sorted(hints)}
    return ScanDoubt(
        f"It is not plain which split is meant by {listing(map(_one, sorted(hints)), 6)}. Say it "
        f"as in {option('split_of', {'NAME': 'SPLIT'})}, with train, valid, test, or {NO_SPLIT} "
        "for what is no split.",
        {"split_of": placing} if all(placing.values()) else {},
    )
