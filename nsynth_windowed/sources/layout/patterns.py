"""Columns from the paths of files: by `--pattern`, or the classes that their folders are."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest

import parse

from nsynth_windowed.errors import UsageError, listing, option
from nsynth_windowed.label_names import is_group_folder
from nsynth_windowed.sources.layout.doubts import ScanDoubt
from nsynth_windowed.sources.layout.tables import FILE, Table, table_of_records
from nsynth_windowed.sources.layout.walk import normal_text

_FIELD = re.compile(r"\{[^{}]*\}")
_BETWEEN_FIELDS = re.compile(r"\{\w*\}([^{}]+)(?=\{\w*\})")


def pattern_table(patterns: Sequence[str], ids: Sequence[str]) -> Table:
    """A row for each file, from the first pattern that fits the end of its path."""
    rows: dict[str, dict[str, str]] = {}
    for pattern in patterns:
        flag, before = option("pattern", pattern), len(rows)
        depth, has_suffix = pattern.count("/") + 1, "." in posixpath.basename(pattern)
        try:
            parser = parse.compile(normal_text(pattern))
            parser.parse("")  # It checks the pattern only now.
        except (ValueError, NotImplementedError, re.error) as error:
            raise UsageError(f"Cannot read {flag}: {error}.") from None
        separators = _loose_separators(pattern)
        for name in (name for name in ids if name not in rows):
            end = "/".join(name.split("/")[-depth:])
            if found := parser.parse(end if has_suffix else posixpath.splitext(end)[0]):
                rows[name] = {key: str(value) for key, value in found.named.items()}
                _require_one_reading(pattern, separators, end)
        if "stem" in parser.named_fields:
            raise UsageError(
                f"{flag} names stems, which cannot be built. Call the field otherwise."
            )
        if not parser.named_fields or len(rows) == before:
            raise UsageError(
                f"{flag} gives no column for any file, such as {ids[0]}. Write the end of a path, "
                "with {name} for each column and {} for what is none: {genre}/{artist}-{:d}.wav"
            )
    table = table_of_records("the pattern", (row | {FILE: name} for name, row in rows.items()))
    table.separators.update(dict.fromkeys(table.columns, ","))
    return table


def _loose_separators(pattern: str) -> list[tuple[int, str, int]]:
    """The separators between fields that would each take anything: depth, text and count."""
    return [
        (depth, separator, _FIELD.sub("/", form).count(separator))
        for depth, form in enumerate(pattern.split("/"))
        for separator in _BETWEEN_FIELDS.findall(form)
    ]


def _require_one_reading(pattern: str, separators: list[tuple[int, str, int]], path: str) -> None:
    """Refuse a path that has more of a loose separator than its pattern."""
    parts = path.split("/")
    for depth, separator, count in separators:
        if parts[depth].count(separator) > count:
            raise UsageError(
                f"{option('pattern', pattern)} fits {path} in several ways. Add a {{}} for each "
                f"{separator!r}, or give a field beside it a type, such as {{name:d}} for digits "
                "or {name:l} for letters."
            )


def class_folders(paths: Sequence[Sequence[str]]) -> list[str]:
    """For each file's folders, the first in which the paths differ. Or nothing."""
    distinct = set(map(tuple, paths)) - {()}
    levels = [set(names) - {None} for names in zip_longest(*distinct)]
    level = next((depth for depth, names in enumerate(levels) if len(names) > 1), None)
    if level is None and (all(paths) or not levels):
        return []
    if level is None:  # There is one class, and files outside it.
        level = min(map(len, distinct)) - 1
    return [folders[level] if level < len(folders) else "" for folders in paths]


def class_doubts(classes: Sequence[str], splits: Sequence[str | None]) -> list[ScanDoubt]:
    """A doubt of folders that are called like speakers, or that differ from split to split."""
    found = defaultdict(set)
    for name, split in zip(classes, splits, strict=False):
        found[split].update([name] if name else [])
    trained = found["train"]
    strange = [n for n in found.values() if trained and len(n) > 1 and n.isdisjoint(trained)]
    if strange:
        names, why = strange[0], "are none of those in train"
    elif all(map(is_group_folder, set(classes))):
        names, why = set(classes), "are called like speakers or songs"
    else:
        return []
    return [
        ScanDoubt(
            f"The folders {listing(sorted(names), 3)} {why}, so they may be no classes. Name the "
            f"labels in the paths with {option('pattern')}, or take the folders all the same "
            f"with {option('labels')}."
        )
    ]


def name_with_fields(ids: Sequence[str]) -> str | None:
    """A file's name, if all are made of the same three or more fields, which may be labels."""
    counts = {len(re.split("[_-]", name.rpartition("/")[2])) for name in ids}
    return ids[0] if len(counts) == 1 and counts.pop() > 2 else None
