"""The one place where labels get their types, and classes their numbers.

Until then a label is plain values, and a class is its name. A value is stored as it was given, or
refused with its recording's id.
"""

import functools
import json
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from nsynth_windowed.errors import SourceError, UsageError, brief, choices, listing, option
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
        self, ids: Sequence[str], rows: Sequence[Values], *, are_inputs: bool = False
    ) -> list[Column]:
        """The labels of these recordings, in stored order.

        Args:
            are_inputs: Whether a map may yet change them. Then new classes go after the known
                ones, and `classes` applies only if it has all that are in use.
        """
        known = {label.name: label for label in self.known}
        present = {name for name in set().union(*rows) if self.settings.kind(name) != "skip"}
        names = [*(name for name in known if name in present), *sorted(present - known.keys())]
        values = ([row.get(name) for row in rows] for name in names)
        return [
            _Values(name, ids, one, are_inputs).column(known.get(name), self.settings)
            for name, one in zip(names, values, strict=True)
        ]

    def require_used(self, labels: Iterable[str] = ()) -> None:
        """Refuse `columns` or `classes` for a name that neither the source nor `labels` has."""
        names = {label_key(name) for name in (*self.seen, *labels)}
        for setting in ("columns", "classes"):
            for name in getattr(self.settings, setting).keys() - names:
                raise UsageError(
                    f"{option(setting)} names {name!r}, which is no label here. "
                    f"{choices(name, sorted(names))} To take it back, give "
                    f"{option(setting, {name: 'auto'})}."
                )


@dataclass(frozen=True)
class _Values:
    """The values of one label, and the ids of their recordings."""

    name: str
    ids: Sequence[str]
    values: Sequence[Any]
    are_inputs: bool

    def column(self, known: Label | None, settings: Settings) -> Column:
        types = set(map(type, self.values))
        asked, fixed = settings.kind(self.name), settings.classes.get(label_key(self.name))
        if fixed:
            is_several = asked == "classes" or (not asked and list in types)
            if column := self._fixed_classes("classes" if is_several else "class", fixed):
                return column
        if known and known.classes and not known.names and asked in (None, "class"):
            numbers = [UNLABELLED if value is None else value for value in self.values]
            if types <= {int, NoneType} and set(numbers) <= {*range(UNLABELLED, known.classes)}:
                return Column(known, numbers)
        match kind := asked or self.kind(known, types):
            case "class" | "classes":
                usual = ("false", "true") if types == {bool, NoneType} else ()
                return self._classes(kind, known.names if known and known.names else usual)
            case "text":
                return Column(Label(self.name, "text"), list(map(_text, self.values)))
            case "float":
                return self._floats(is_double=bool(known and known.kind == "double"))
            case "int":
                numbers = list(map(_number, self.values))
                is_whole = [n is not None and n % 1 == 0 and -(2**63) <= n < 2**63 for n in numbers]
                self._require(is_whole, "a whole number")
                return Column(Label(self.name, "int"), list(map(int, numbers)))
        self._require([value in (0, 1) for value in self.values], "true or false")
        return Column(Label(self.name, "bool"), list(map(bool, self.values)))

    def kind(self, known: Label | None, types: set[type]) -> str:
        """The type that the values have, if nobody has asked for one."""
        families = {_FAMILIES[one] for one in types - {NoneType}}
        if len(families) > 1:
            found = [None if _is_gap(value) else _FAMILIES[type(value)] for value in self.values]
            first = next(filter(None, found), "a number")
            self._require([one in (None, first) for one in found], f"{first}, as others are")
            families = {first}
        known_kind = known.kind if known else None
        if families == {"a list"} or (not families and known_kind == "classes"):
            return "classes"
        if families == {"a bool"}:
            return "bool" if types == {bool} else "class"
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
        numbers = [math.nan if value in (None, "") else _number(value) for value in self.values]
        is_exact = [type(n) is float or (type(n) is int and float(n) == n) for n in numbers]
        self._require(is_exact, "a number that a float64 holds")
        is_single = not is_double and all(map(_fits_float32, set(numbers)))
        return Column(Label(self.name, "float" if is_single else "double"), numbers)

    def _class_names(self, kind: Kind) -> tuple[list[Any], set[str]]:
        """Each value as the name of a class or a list of such, and all the names in use."""
        if kind == "classes":
            lists = [sorted(set(class_list(value))) for value in self.values]
            return lists, set().union(*lists)
        self._require([type(value) is not list for value in self.values], "a single class")
        names = list(map(functools.lru_cache(None, typed=True)(class_name), self.values))
        return names, set(names) - {""}

    def _classes(self, kind: Kind, names: Sequence[str]) -> Column:
        """A label of classes, which are these `names` if they are enough."""
        values, used = self._class_names(kind)
        if new := _in_order(used.difference(names)):
            names = [*names, *new] if self.are_inputs else _in_order(used)
        if kind == "classes" and not names:
            skip = option("columns", {self.name: "skip"})
            raise SourceError(f"No recording has any {self.name!r}. Leave it out with {skip}.")
        self._require_one_spelling(names)
        return Column(Label.of_names(self.name, names, kind), values)

    def _fixed_classes(self, kind: Kind, names: Sequence[str]) -> Column | None:
        """A label of the classes that were asked for. None for inputs that have others."""
        values, used = self._class_names(kind)
        name_of = {str(number): name for number, name in enumerate(["", *names], UNLABELLED)}
        has_numeric_names = any(_number(name) is not None for name in names)
        if kind == "class" and used <= name_of.keys() and not has_numeric_names:
            values, used = [name_of.get(number, "") for number in values], set()
        new = _in_order(used.difference(names))
        if new and self.are_inputs:
            return None
        if new:
            lists = values if kind == "classes" else [[one] for one in values]
            row = next(n for n, one in enumerate(lists) if new[0] in one)
            raise SourceError(
                f"The label {self.name!r} of {self.ids[row]} is {new[0]!r}, which is not among the "
                f"classes that were asked for. Correct it, or add it:\n  "
                f"{option('classes', {self.name: [*names, *new]})}"
            )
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


def own_type(name: str, values: Sequence[Value]) -> str:
    """The type that a label with these values gets if nobody asks for one."""
    return _Values(name, [name] * len(values), values, True).kind(None, set(map(type, values)))


def _is_gap(value: Value) -> bool:
    return value is None or value != value


def _number(value: Value) -> Any:
    """The number that a value is or spells, or None."""
    if isinstance(value, str | bytes):
        for parse in (int, float):
            with suppress(ValueError):
                return parse(value)
    return value if type(value) in (int, float) else None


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


def require_distinct_paths(names: Sequence[str]) -> None:
    """Refuse features that could not be nested, such as `a` beside `a/b`."""
    groups = {name[:end] for name in names for end, letter in enumerate(name) if letter == "/"}
    clashes = groups.intersection(names) | {name for name, n in Counter(names).items() if n > 1}
    if clashes:
        raise SourceError(
            f"{listing(sorted(clashes))} is one kind of thing in some places and another in "
            "others. Give it the same form in all."
        )
