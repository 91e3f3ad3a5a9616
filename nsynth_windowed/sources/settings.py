"""How a user's source is to be read. These settings belong to a dataset's name and version."""

import csv
import dataclasses
import functools
import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

from nsynth_windowed.config import SPLITS
from nsynth_windowed.errors import UsageError, choices, option, whole_number
from nsynth_windowed.schema import PRECISIONS, RESERVED_NAMES

Ratios = str | Mapping[str, float] | Sequence[float]
TYPES = ("class", "classes", "text", "int", "float", "bool")
ROLES = ("file", "split", "start", "end", "duration")
SCAN_SETTINGS = ("pattern", "ignore", "labels", "header", "split_of", "columns")
NO_SPLIT = "none"
FOLDERS = "folders"
_SPLIT_NAMES = {"val": "valid", "validation": "valid"} | {split: split for split in SPLITS}


@dataclass(frozen=True)
class Settings:
    """What a user asked for. `nw.build` explains each; what is None or empty was not asked.

    Attributes:
        splits: Each split's share. Empty if the user asked for no ratios at all.
        columns, classes: By `label_key`. An empty list of classes takes an earlier one back.
    """

    rate: int | None = None
    channels: int | None = None
    precision: str | None = None
    splits: dict[str, float] | None = None
    split_by: str | None = None
    split_of: dict[str, str] = field(default_factory=dict)
    labels: list[str] = field(default_factory=list)
    header: list[str] = field(default_factory=list)
    pattern: list[str] = field(default_factory=list)
    ignore: list[str] = field(default_factory=list)
    columns: dict[str, str] = field(default_factory=dict)
    classes: dict[str, list[str]] = field(default_factory=dict)
    skip_bad: bool = False

    @classmethod
    def parse(cls, **given: Any) -> Settings:
        """The settings in a user's arguments, in whichever of their spellings."""
        given = vars(cls()) | given
        for name, least, most in (("rate", 1000, 768_000), ("channels", 1, 64)):
            if given[name] is not None:
                given[name] = whole_number(option(name), given[name], least, most)
        if given["precision"] not in (None, *PRECISIONS):
            precision = given["precision"]
            raise UsageError(
                f"There is no precision {precision!r}. {choices(precision, PRECISIONS)}"
            )
        if given["splits"] is not None:
            given["splits"] = _parse_ratios(given["splits"])
        for name, order in (("labels", sorted), ("ignore", sorted), ("pattern", list)):
            texts = given[name] or []
            given[name] = order(map(str, texts if isinstance(texts, list | tuple) else [texts]))
        header = given["header"] or []
        given["header"] = header.split(",") if isinstance(header, str) else list(header)
        splits = _SPLIT_NAMES | {NO_SPLIT: NO_SPLIT, "auto": "auto"}
        given["split_of"] = _parse_pairs("split_of", given["split_of"], splits)
        columns = _parse_pairs(
            "columns", given["columns"], {t: t for t in (*TYPES, "skip", *ROLES, "auto")}
        )
        given["columns"] = {label_key(name): kind for name, kind in columns.items()}
        given["classes"] = _parse_classes(given["classes"])
        return cls(**given)

    def kind(self, label: str) -> str | None:
        """The type or the role that was asked for a column."""
        return self.columns.get(label_key(label)) if self.columns else None

    def label_type(self, label: str) -> str | None:
        kind = self.kind(label)
        return None if kind in ROLES else kind

    def columns_for(self, *roles: str) -> list[str]:
        """The columns that were given one of some roles."""
        return [name for name, kind in self.columns.items() if kind in roles]

    def require_split_of(self, names: Collection[str], has_effect: bool) -> None:
        """Refuse a `split_of` for what is not among these names, or one that changes nothing."""
        unknown = [name for name in self.split_of if name not in names]
        if unknown or (self.split_of and not has_effect):
            idle = unknown or list(self.split_of)
            why = (
                "no folder, list or value of a split column is called so" if unknown else "it is so"
            )
            raise UsageError(
                f"{option('split_of', {name: self.split_of[name] for name in idle})} changes "
                f"nothing: {why}. Leave it out, or after an earlier build with it, give "
                f"{option('split_of', dict.fromkeys(idle, 'auto'))}."
            )

    @property
    def skipped(self) -> list[str]:
        return sorted(self.columns_for("skip"))

    @property
    def asked(self) -> dict[str, Any]:
        """The settings that were given."""
        unasked = vars(Settings())
        return {name: value for name, value in vars(self).items() if value != unasked[name]}

    def inheriting(self, stored: Mapping[str, Any]) -> Settings:
        """These settings, with what they leave out taken from an earlier build's."""
        merged = {name: stored[name] for name in vars(self) if name in stored} | self.asked
        for name in ("split_of", "columns", "classes"):
            spell = str if name == "split_of" else label_key
            pairs = {spell(k): v for k, v in stored.get(name, {}).items()} | getattr(self, name)
            merged[name] = {key: value for key, value in pairs.items() if value not in ("auto", [])}
        for name in ("header", "pattern", "ignore", "labels", "split_by"):
            if getattr(self, name) in (["none"], "auto"):
                del merged[name]
        settings = Settings(**merged)
        for name in settings.classes:
            if settings.kind(name) not in (None, "class", "classes"):
                raise UsageError(
                    f"{name!r} cannot have classes and be {settings.kind(name)}. Take one back: "
                    f"{option('classes', {name: 'auto'})} or {option('columns', {name: 'auto'})}."
                )
        return settings

    @property
    def inheritable(self) -> dict[str, Any]:
        """The settings that later builds of the dataset inherit."""
        return dataclasses.replace(self, skip_bad=False, splits=self.splits or None).asked

    def refuse(self, names: Sequence[str], source: str) -> None:
        """Refuse those of these settings that were given, as they mean nothing for a source."""
        for name in names:
            if name in self.asked:
                raise UsageError(f"{option(name)} does not apply to {source}. Leave it out.")


def heading(cell: Any) -> str:
    """A column's name as a feature's: 'Release Year' is release_year."""
    text = unicodedata.normalize("NFC", str(cell))
    return "_".join(re.sub(r"[/\\\"\x00-\x1f]", " ", text).lower().split())


@functools.lru_cache(4096)
def label_key(name: str) -> str:
    """What settings know a label by, however it is spelled, and if it had to be renamed."""
    key = heading(name)
    return key.removeprefix("my_") if key.removeprefix("my_") in RESERVED_NAMES else key


def free_name(title: str, taken: Collection[str]) -> str:
    """Another name for a column that has one of ours."""
    return free_name(f"my_{title}", taken) if title in (*RESERVED_NAMES, *taken) else title


def _parse_classes(given: Any) -> dict[str, list[str]]:
    """A mapping, or texts of the form LABEL=a,b,c."""
    if not isinstance(given, Mapping):
        texts = [given] if isinstance(given, str) else given or ()
        given = dict(str(text).partition("=")[::2] for text in texts)
    classes = {}
    for label, value in given.items():
        names = (
            next(csv.reader([value], skipinitialspace=True), [])
            if isinstance(value, str)
            else value
        )
        is_ordered = isinstance(names, Iterable) and not isinstance(names, Set | Mapping)
        names = [" ".join(str(name).split()) for name in names] if is_ordered else []
        if not names or not all(names) or len(set(names)) < len(names):
            raise UsageError(
                f"Cannot read the classes of {label!r}. Name each once, in their order, as in "
                f"{option('classes', {'label': ['cat', 'dog']})}."
            )
        classes[label_key(label)] = [] if isinstance(value, str) and value == "auto" else names
    return classes


def _parse_pairs(name: str, given: Any, allowed: Mapping[str, str]) -> dict[str, str]:
    """A mapping, or texts of the form KEY=VALUE."""
    if not isinstance(given, Mapping):
        texts = [given] if isinstance(given, str) else given or ()
        given = dict(str(text).rpartition("=")[::2] for text in texts)
    pairs = {}
    for key, value in given.items():
        value = str(getattr(value, "__name__", value)).strip().lower()
        if not key or value not in allowed:
            raise UsageError(
                f"Cannot read {option(name, {key or 'NAME': value})}. {choices(value, allowed)}"
            )
        pairs[str(key).strip().rstrip("/").lower()] = allowed[value]
    return pairs


def _parse_ratios(ratios: Ratios) -> dict[str, float]:
    """'80,10,10', 'train=0.9,test=0.1' or the like, as shares that add up to 1."""
    if isinstance(ratios, str) and ratios.lower() == NO_SPLIT:
        return {}
    try:
        pairs = _named_ratios(ratios)
        shares = {_SPLIT_NAMES[name.lower()]: float(share) for name, share in pairs}
        total = sum(shares.values())
        if len(shares) == len(pairs) and min(shares.values()) >= 0 and 0 < total < math.inf:
            return {s: round(shares[s] / total, 12) for s in SPLITS if shares.get(s)}
    except KeyError, ValueError, TypeError:
        pass
    raise UsageError(
        f"Cannot read the split ratios {ratios!r}. Give two or three, for train, valid and test, "
        "as in 80,10,10, or name them, as in train=0.9,test=0.1."
    )


def _named_ratios(ratios: Ratios) -> list[tuple[str, Any]]:
    if isinstance(ratios, Mapping):
        return list(ratios.items())
    words = re.findall(r"[^\s,;/:=%]+", ratios) if isinstance(ratios, str) else list(ratios)
    if isinstance(ratios, str) and re.match(r"\s*[a-zA-Z]", ratios):
        return list(zip(map(str, words[::2]), words[1::2], strict=True))
    return list(zip(SPLITS[: max(2, len(words))], words, strict=True))
