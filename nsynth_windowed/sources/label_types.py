"""The one place where labels get their types, and classes their numbers.

Until then a label is plain values, and a class is its name. A value is stored as it was given, or
refused with its recording's id.
"""

import functools
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nsynth_windowed.errors import SourceError, UsageError, brief, choices, option
from nsynth_windowed.schema import UNLABELLED, Kind, Label
from nsynth_windowed.sources.settings import Settings, label_key

# None is a gap, and a list is the names of several classes.
type Value = bool | int | float | str | bytes | list[str] | None
type Values = Mapping[str, Value]

TEXT_HEADING = re.compile(r"(.*_)?(text|transcript(ion)?|sentence|caption|lyrics)s?")
# Chinese and Japanese put no spaces between words, so each of their signs counts as one.
WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\s\u3040-\u30ff\u3400-\u9fff]{1,24}")
_MOST_WORDS_IN_A_CLASS = 3
_FAMILIES = {
    bool: "a bool",
    int: "a number",
    float: "a number",
    str: "a text",
    bytes: "a text",
    list: "a list",
}


class Column(NamedTuple):
    """A label, and each recording's value in the one form that the label takes."""

    label: Label
    values: list[Any]


@dataclass(frozen=True)
class LabelRules:
    """What decides a source's labels, beside their values.

    Attributes:
        known: The labels that the recordings come with. Each stays for as long as its values fit.
        seen: The names of all columns that the source had, stored or not.
    """

    known: tuple[Label, ...] = ()
    settings: Settings = field(default_factory=Settings)
    seen: frozenset[str] = frozenset()

    def columns(
        self, ids: Sequence[str], rows: Sequence[Values], *, adds_classes: bool = False
    ) -> list[Column]:
        """The labels of these recordings, in stored order.

        Args:
            adds_classes: Whether classes that are not known, or were not asked for, go after
                those that are. Otherwise the first are numbered anew, and the second refused.
        """
        known = {label.name: label for label in self.known}
        present = {name for name in set().union(*rows) if self.settings.kind(name) != "skip"}
        names = [*(name for name in known if name in present), *sorted(present - known.keys())]
        return [
            _Typing(name, ids, [row.get(name) for row in rows], adds_classes).column(
                known.get(name), self.settings
            )
            for name in names
        ]

    def require_used(self, labels: Iterable[str] = ()) -> None:
        """Refuse `columns` or `classes` for what is no label, of the source or of these."""
        names = {label_key(name) for name in (*self.seen, *labels)}
        for setting in ("columns", "classes"):
            for name in getattr(self.settings, setting):
                if name not in names:
                    raise UsageError(
                        f"{option(setting)} names {name!r}, which is no label here. "
                        f"{choices(name, sorted(names))} To take it back, give "
                        f"{option(setting, {name: 'auto'})}."
                    )


@dataclass(frozen=True)
class _Typing:
    """The values of one label, and the ids of their recordings."""

    name: str
    ids: Sequence[str]
    values: Sequence[Any]
    adds_classes: bool

    def column(self, known: Label | None, settings: Settings) -> Column:
        types = set(map(type, self.values))
        asked, fixed = settings.kind(self.name), settings.classes.get(label_key(self.name))
        if fixed:
            is_several = asked == "classes" or (not asked and list in types)
            return self._classes("classes" if is_several else "class", fixed, is_fixed=True)
        if known and known.kind == "class" and not known.names and asked in (None, "class"):
            is_numbered = types == {int} and set(self.values) <= {*range(UNLABELLED, known.classes)}
            if is_numbered:
                return Column(known, list(self.values))
        match kind := asked or self._kind(known, types):
            case "class" | "classes":
                return self._classes(kind, known.names if known else ())
            case "text":
                return Column(Label(self.name, "text"), list(map(_text, self.values)))
            case "float":
                return self._floats(is_double=bool(known and known.kind == "double"))
            case "int":
                self._require([type(value) is int for value in self.values], "a whole number")
                return Column(Label(self.name, "int"), list(self.values))
        self._require([value in (0, 1) for value in self.values], "true or false")
        return Column(Label(self.name, "bool"), list(map(bool, self.values)))

    def _kind(self, known: Label | None, types: set[type]) -> str:
        """The type that the values have, if nobody has asked for one."""
        families = {_FAMILIES[one] for one in types - {type(None)}}
        if len(families) > 1:
            found = [None if _is_gap(value) else _FAMILIES[type(value)] for value in self.values]
            first = next(filter(None, found), "a number")
            self._require([one in (None, first) for one in found], f"{first}, as others are")
            families = {first}
        known_kind, has_gaps = known and known.kind, type(None) in types or len(types) > 1
        if families == {"a list"} or (not families and known_kind == "classes"):
            return "classes"
        if families == {"a bool"}:
            return "class" if has_gaps else "bool"
        if families == {"a number"} or (not families and known_kind in ("float", "double")):
            is_whole = types == {int} and known_kind not in ("float", "double")
            return "int" if is_whole else "float"
        texts = set(map(_text, set(self.values))) - {""}
        if known and known.names and (not texts or not texts.isdisjoint(known.names)):
            return "class"
        if known_kind == "text" or bytes in types or not texts or TEXT_HEADING.fullmatch(self.name):
            return "text"
        are_repeated = 2 * len(texts) <= len(self.values)
        are_short = all(len(WORD.findall(text)) <= _MOST_WORDS_IN_A_CLASS for text in texts)
        return "class" if self.name == "label" or are_repeated or are_short else "text"

    def _require(self, is_fitting: Sequence[bool], wanted: str) -> None:
        if not all(is_fitting):
            row = is_fitting.index(False)
            raise SourceError(
                f"The label {self.name!r} of {self.ids[row]} is {brief(repr(self.values[row]))}, "
                f"which is not {wanted}. Correct it, or give another type in {option('columns')}: "
                f"{option('columns', {self.name: 'text'})} keeps every value."
            )

    def _floats(self, is_double: bool) -> Column:
        numbers = [math.nan if value is None else value for value in self.values]
        is_exact = [type(n) is float or (type(n) is int and float(n) == n) for n in numbers]
        self._require(is_exact, "a number that a float64 holds")
        is_single = not is_double and all(map(_fits_float32, set(numbers)))
        return Column(Label(self.name, "float" if is_single else "double"), numbers)

    def _classes(self, kind: Kind, names: Sequence[str], *, is_fixed: bool = False) -> Column:
        """A label of classes, which are these `names` if they are enough."""
        # Whole numbers count among the classes that were asked for, unless those are numbers.
        is_counted = is_fixed and not any(name.lstrip("-").isdecimal() for name in names)
        counted = dict(enumerate(["", *names], UNLABELLED)) if is_counted else {}
        values: list[Any]
        if kind == "class":
            self._require([type(value) is not list for value in self.values], "a single class")
            name_of = functools.lru_cache(None, typed=True)(class_name)
            values = [counted[one] if one in counted else name_of(one) for one in self.values]
            used = set(values) - {""}
        else:
            values = [sorted(set(class_list(value))) for value in self.values]
            used = set().union(*values)
        new = _in_order(used.difference(names))
        if new and is_fixed and not self.adds_classes:
            lists = values if kind == "classes" else [[one] for one in values]
            row = next(n for n, one in enumerate(lists) if new[0] in one)
            raise SourceError(
                f"The label {self.name!r} of {self.ids[row]} is {new[0]!r}, which is not among the "
                f"classes that were asked for. Correct it, or add it:\n  "
                f"{option('classes', {self.name: [*names, *new]})}"
            )
        if new:
            names = [*names, *new] if self.adds_classes else _in_order(used)
        self._require_one_spelling(names)
        return Column(Label.of_names(self.name, names, kind), values)

    def _require_one_spelling(self, names: Sequence[str]) -> None:
        spellings: dict[str, str] = {}
        for name in names:
            plain = unicodedata.normalize("NFKC", name).lower().removesuffix(".")
            other = spellings.setdefault(plain, name)
            if other != name:
                raise SourceError(
                    f"The classes of {self.name!r} include both {other!r} and {name!r}. Spell them "
                    "alike if they are one, or rename one; for free text, give "
                    f"{option('columns', {self.name: 'text'})}."
                )


def _is_gap(value: Value) -> bool:
    return value is None or value != value


def _text(value: Value) -> str:
    match value:
        case str():
            return value
        case bytes():
            return value.decode()
        case bool() | list():
            return json.dumps(value, ensure_ascii=False)
    return "" if _is_gap(value) else str(value)


def class_name(value: Value) -> str:
    """A value as a class's name. TFDS keeps those a line each, and strips them."""
    return " ".join(_text(value).split())


def class_list(value: Value) -> list[str]:
    """The classes in a list, or in a text such as "Guitar,Music"."""
    if isinstance(value, list):
        return list(filter(None, map(class_name, value)))
    items = re.split("[,;|]", _text(value).strip("[]"))
    return list(filter(None, (class_name(item).strip("'\"") for item in items)))


def _in_order(names: Iterable[str]) -> list[str]:
    names = sorted(names)
    return sorted(names, key=int) if all(re.fullmatch("[0-9]{1,18}", n) for n in names) else names


def _fits_float32(value: float) -> bool:
    """Whether a number keeps all of its digits as a float32."""
    if not math.isfinite(value):
        return True
    if abs(value) > np.finfo(np.float32).max.item():
        return False
    single = np.float32(value)
    return value in (float(single), float(str(single))) and abs(float(single) - value) < 0.5


def require_same_numbers(labels: Iterable[Label], earlier: Iterable[Label]) -> None:
    """Refuse labels in which a number means another class than it did."""
    before = {label.name: label for label in earlier}
    moves, kept = [], {}
    for label in labels:
        old = before.get(label.name, label).names
        pairs = enumerate(zip(old, label.names, strict=False))
        moved = next(((n, was, now) for n, (was, now) in pairs if was != now), None)
        if moved:
            moves.append(
                f"in {label.name!r}, {moved[0]} was {moved[1]!r} and would be {moved[2]!r}"
            )
            kept[label.name] = list(dict.fromkeys([*old, *label.names]))
    if moves:
        raise SourceError(
            f"Classes would get other numbers than they had: {'; '.join(moves)}. To number them "
            f"anew, give {option('classes', dict.fromkeys(kept, 'auto'))}. To keep the numbers, "
            f"give:\n  {option('classes', kept)}"
        )
