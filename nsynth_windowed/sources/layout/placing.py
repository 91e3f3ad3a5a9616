"""From hints to each file's split. What is not plain is a doubt, and has no split."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from nsynth_windowed.config import SPLITS
from nsynth_windowed.errors import listing, option
from nsynth_windowed.sources.layout import hints
from nsynth_windowed.sources.layout.doubts import ScanDoubt, files_text
from nsynth_windowed.sources.layout.hints import Hint
from nsynth_windowed.sources.layout.split_names import meaning
from nsynth_windowed.sources.layout.tables import Table
from nsynth_windowed.sources.settings import NO_SPLIT, Settings


@dataclass
class Placement:
    """Where a folder's files go.

    Attributes:
        other_folders: For each folder of audio files, the parts of its path that are no splits.
        splits: By file. Empty if nothing hints at any.
        used: The split of each hint that has placed a file.
    """

    other_folders: dict[str, list[str]]
    splits: dict[str, str | None] = field(default_factory=dict)
    doubts: list[ScanDoubt] = field(default_factory=list)
    used: dict[Hint, str] = field(default_factory=dict, compare=False)


def place(
    names: Sequence[str],
    rowless: Container[str],
    tables: Sequence[Table],
    settings: Settings,
    remembered: Mapping[str, str],
) -> Placement:
    """Place files, and refuse a `split_of` without which they would be placed the same.

    Args:
        rowless: Those that are a doubt already, and need not be another for having no split.
        remembered: What the last build took some names for.
    """

    def place_by(split_of: Mapping[str, str]) -> tuple[Placement, set[str]]:
        by_folder, other_folders = hints.folder_hints(names, split_of)
        by_file = hints.stated_hints(tables, settings, split_of)
        if not by_file and not any(by_folder.values()):
            by_file = hints.file_hints(names)
        files = defaultdict(list)
        for name in names:
            found = (*by_file.get(name, ()), *by_folder[name.rpartition("/")[0]])
            if found or name not in rowless:
                files[found].append(name)
        # Folds are for cross-validation. They are a doubt only if nothing else is said of them.
        reader = _Reader(split_of, remembered, bool(tables or settings.splits or split_of))
        placement = _decide(files, reader, Placement(other_folders))
        return placement, {hint.name.lower() for found in files for hint in found}

    placement, hint_names = place_by(settings.split_of)
    if settings.split_of:
        settings.require_split_of(hint_names, has_effect=place_by({})[0] != placement)
    return placement


@dataclass(frozen=True)
class _Reader:
    """Reads a hint by the user's word, or else as the last build did, or else by its name."""

    split_of: Mapping[str, str]
    remembered: Mapping[str, str]
    ignores_folds: bool

    def reading(self, hint: Hint) -> str | None:
        name = hint.name.lower()
        guess = None if hint.rank in (hints.NESTED, hints.LOOKALIKE) else meaning(hint.name)
        return self.split_of.get(name) or self.remembered.get(name) or guess

    def ranked(self, found: Iterable[Hint]) -> list[Hint]:
        """A file's hints that count, the weightiest first."""
        ignored = (NO_SPLIT, "fold") if self.ignores_folds else (NO_SPLIT,)
        kept = [hint for hint in found if self.reading(hint) not in ignored]
        chosen = [
            h for h in kept if h.rank == hints.CHOSEN_COLUMN or h.name.lower() in self.split_of
        ]
        return sorted(chosen or kept, key=lambda hint: (self.reading(hint) != "fold", hint))


def _decide(
    files: Mapping[tuple[Hint, ...], list[str]], reader: _Reader, placement: Placement
) -> Placement:
    """Fill a placement in, for files that are given by the hints that they have."""
    cases = [(reader.ranked(found), names) for found, names in files.items()]
    present = {reader.reading(ranked[0]) for ranked, _ in cases if ranked}
    if not present:
        return placement
    splits, unplaced = _splits_among(present), {}
    clashes: dict[str, list[str]] = defaultdict(list)
    for (first, *rest), names in ((ranked, names) for ranked, names in cases if ranked):
        split = splits.get(reader.reading(first))
        if split:
            placement.used[first] = split
        else:
            unplaced[first] = reader.reading(first)
        for other in rest:
            is_rival = other.rank == first.rank and splits.get(reader.reading(other)) != split
            # Files may be held out of a folder called train, but not trained on in test.
            would_leak = split == "train" and reader.reading(other) in ("valid", "test", "eval")
            if split and (is_rival or would_leak):
                clashes[f"{_hint_text(first)} and {_hint_text(other)}"] += names
                split = None
        placement.splits |= dict.fromkeys(names, split)

    for pair, names in clashes.items():
        overruling = f"{option('columns', {'NAME': 'split'})} lets a column overrule all else"
        text = f"There are two splits for {files_text(names)}, by {pair}. {overruling}."
        placement.doubts.append(ScanDoubt(text))
    if unplaced:
        placement.doubts.append(_unplaced_doubt(unplaced, present))
    strays = [name for ranked, names in cases if not ranked for name in names]
    # Lists of the held-out files leave the rest for training.
    are_lists = all(h.owner == "list" or h.name.lower() in reader.split_of for h in placement.used)
    if are_lists and "train" not in placement.used.values():
        placement.splits |= dict.fromkeys(strays, "train")
    elif strays:
        placement.doubts.append(_stray_doubt(strays, list(placement.used)))
    return placement


def _splits_among(present: set[str | None]) -> dict[str | None, str]:
    """The split of each reading, where a source has these."""
    splits: dict[str | None, str] = {split: split for split in SPLITS}
    splits["eval"] = "valid" if "test" in present and not present & {"valid", "dev"} else "test"
    if "train" in present or present == {"dev"}:
        splits["dev"] = "valid"
    return splits


def hints_text(found: Iterable[Hint]) -> str:
    """Such as "the column split; the folders test, train"."""
    names, texts = defaultdict(set), []
    for hint in found:
        names[hint.owner].add(hint.name)
    for owner, some in sorted(names.items()):
        plural = re.sub(r"^\w+( name)?", r"\g<0>s", owner) if len(some) > 1 else owner
        is_column = owner.startswith("column")
        texts.append(f"the {owner}" if is_column else f"the {plural} {listing(sorted(some), 6)}")
    return "; ".join(texts)


def _hint_text(hint: Hint) -> str:
    is_cell = hint.owner.startswith("column")
    return f"{hint.name!r} in the {hint.owner}" if is_cell else hints_text([hint])


def _unplaced_doubt(readings: Mapping[Hint, str | None], present: set[str | None]) -> ScanDoubt:
    usual: dict[str | None, str] = {}
    if "eval" in present and "test" not in present:
        usual["dev"] = "train"
    if not present & {"test", "eval"}:
        usual["other"] = "test"
    split_of = {hint.name: usual.get(reading) for hint, reading in sorted(readings.items())}
    return ScanDoubt(
        f"It is not plain which split is meant by {listing(map(_hint_text, sorted(readings)), 6)}. "
        f"Say it as in {option('split_of', {'NAME': 'SPLIT'})}, with train, valid, test, or "
        f"{NO_SPLIT} for what is no split.",
        {"split_of": split_of} if all(split_of.values()) else {},
    )


def _stray_doubt(strays: list[str], used: list[Hint]) -> ScanDoubt:
    no_splits = {hint.name: NO_SPLIT for hint in sorted(used)[:6]}
    return ScanDoubt(
        f"There are splits by {hints_text(used)}, and outside them {files_text(strays)}. Give "
        f"their folder or list to {option('split_of')} or to {option('ignore')}. If those are no "
        f"splits, give {option('split_of', no_splits)}."
    )
