"""Finds a use, or else a doubt, for each of a folder's files that is no audio."""

import os
import posixpath
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from pathlib import Path

from nsynth_windowed.errors import (
    SourceError,
    UsageError,
    choices,
    counted,
    listing,
    option,
    reading_from,
)
from nsynth_windowed.sources.archive import is_archive
from nsynth_windowed.sources.layout import tables, unused
from nsynth_windowed.sources.layout.doubts import ScanDoubt, files_text
from nsynth_windowed.sources.layout.file_names import FileNames
from nsynth_windowed.sources.layout.hints import table_hint
from nsynth_windowed.sources.layout.split_names import meaning, split_columns
from nsynth_windowed.sources.layout.tables import FILE, NoHeader, Table, suffix_of
from nsynth_windowed.sources.settings import FOLDERS, Settings


class FoundTables:
    """The tables among some files. Their column FILE holds the exact names of audio files.

    Attributes:
        labels, lists: Those that give labels, and those that give only splits.
        unmatched: What is wrong with each row that has no one file, by the file that it names.
        file_columns: The heading that each table has for its files.
        titles: The headings of all tables that could be read.
    """

    def __init__(self, names: FileNames, settings: Settings, remembered: Mapping[str, str]) -> None:
        self._names, self._settings, self._remembered = names, settings, remembered
        self._are_files_absent = True
        self._sidecars: set[str] = set()
        self.labels: list[Table] = []
        self.lists: list[Table] = []
        self.unmatched: dict[str, str] = {}
        self.file_columns: dict[str, str] = {}
        self.titles: set[str] = set()

    def read(self, others: Mapping[str, Path]) -> list[ScanDoubt]:
        """Take the tables, and give the doubts of the files that are not used."""
        settings, problems = self._settings, {}
        chosen = {_chosen_table(text, others) for text in settings.labels if text != FOLDERS}
        for name, path in others.items():
            if doubt := self._read_one(name, path, name in chosen):
                problems[name] = doubt
        have_headers = all(table.has_header for table in (*self.labels, *self.lists))
        if settings.header and have_headers and not problems:
            raise UsageError(
                f"No table of the source lacks a header. Leave {option('header')} out, or after an "
                f"earlier build with it, give {option('header', 'none')}."
            )
        return list(unused.unused_doubts(problems, self.file_columns, self._sidecars))

    def _read_one(self, name: str, path: Path, is_chosen: bool) -> ScanDoubt | None:
        settings, (folder, base) = self._settings, posixpath.split(name)
        is_asked = is_chosen or not settings.split_of.keys().isdisjoint(
            [name.lower(), base.lower()]
        )
        if unused.is_harmless(name) and not is_asked:
            return None
        if not path.is_file():
            is_there = os.path.lexists(os.path.realpath(path))
            return None if is_there else ScanDoubt(f"The link {name} leads nowhere.")
        if suffix_of(name) not in tables.WORKBOOK_SUFFIXES and is_archive(path):
            return ScanDoubt(
                f"{name} could hold audio or labels, and archives in a folder are not read. Unpack "
                "it there, if that is not done."
            )
        # Once the user has chosen the labels, other files matter only for their splits.
        gives_labels = is_chosen or not settings.labels
        is_table = is_asked or suffix_of(name) in tables.MEANT_AS_TABLE
        if not is_table and not meaning(base) and self._names.is_named_after_one(name):
            self._sidecars.add(name)
            text = (
                f"{name} is not used, and could hold the labels of one recording. Read those into "
                'the table, or if they have times, see "Timed events" in docs/features.md.'
            )
            return ScanDoubt(text, may_be_ignored=True) if gives_labels else None
        is_readable, is_file = is_table or _is_text(path), partial(self._names.find, table=name)
        try:
            table = tables.read_table(name, path, is_file, settings.header) if is_readable else None
            self._take(name, table, gives_labels, is_asked)
        except SourceError as error:
            header = error.header if isinstance(error, NoHeader) and not settings.header else ""
            if is_chosen and not header:
                raise
            places = [base] if self._names.lie_in(folder) else [base, folder]
            has_splits = is_asked or any(map(unused.is_called_like_splits, places))
            has_splits |= isinstance(error, _AboutSplits)
            has_splits = has_splits or (is_readable and unused.mentions_splits(path))
            if gives_labels or has_splits:
                return ScanDoubt(str(error), {"header": header} if header else {}, not has_splits)
        return None

    def _take(self, name: str, table: Table | None, gives_labels: bool, is_asked: bool) -> None:
        """Keep a table for its labels or its splits, or raise why it cannot be used."""
        key, found = self._files_of(table) if table else ("", [])
        if not table or not any(found):
            raise SourceError(
                f"{name} is not used, and could hold labels or splits. No column of it names the "
                "audio files as they are here."
            )
        if "submission" in name.lower() and not is_asked:
            raise SourceError(f"{name} is not used, as its labels may be mere examples.")
        ignored = self._names.ignored
        if all(map(ignored.issuperset, found)):
            return
        rows = [n for n, one in enumerate(found) if len(one) == 1 and one[0] not in ignored]
        matched = table.taking(rows).changing([key], {FILE: [found[row][0] for row in rows]})
        split_titles, flags = split_columns(matched, self._settings)
        has_splits = split_titles or table_hint(matched, self._settings.split_of, False)
        is_list = len(matched.columns) == 1 and not name.lower().endswith("metadata.csv")
        if not has_splits and (is_list or "split" in posixpath.basename(name).lower()):
            raise SourceError(
                f"{name} is not used, and could be about splits. Name its files' split with "
                f"{option('split_of')}, or its column of splits with {option('columns')}."
            )
        if gives_labels and not is_list:
            self.labels.append(matched)
        elif has_splits:
            self.lists.append(matched)
        elif flags:
            raise _AboutSplits(flags[0])
        else:
            return
        self.file_columns[name] = key
        self._note_unmatched(table, key, found)

    def _files_of(self, table: Table) -> tuple[str, list[list[str]]]:
        """A table's column of files, and the files that each of its rows may mean."""
        self.titles.update(table.columns)
        known = [*self._settings.columns_for("file"), self._remembered.get(table.name, "")]
        key = self._names.file_column(table, known)
        if not key:
            return "", []
        rows = zip(table.columns[key], *table.columns.values(), strict=True)
        return key, [self._names.find(cell, table.name, rest) for cell, *rest in rows]

    def _note_unmatched(self, table: Table, key: str, found: list[list[str]]) -> None:
        for row, (cell, one) in enumerate(zip(table.columns[key], found, strict=True)):
            if not one or (len(one) > 1 and not self._names.ignored.issuperset(one)):
                match = f"several files ({listing(one, 3)})" if one else "no audio file"
                path = posixpath.normpath(posixpath.join(table.name, "..", str(cell)))
                where = table.where(row)
                self.unmatched[path if cell else where] = f"{where} names {match}: {cell!r}"
                self._are_files_absent &= not (cell and self._names.stem(cell))

    def unmatched_doubts(
        self, rowless: Collection[str], empties_split: bool
    ) -> Iterator[ScanDoubt]:
        """The doubts of files with no row and rows with no file, unless the user skips both."""
        if rowless and (empties_split or not self._settings.skip_bad):
            where = listing((table.name for table in self.labels), 3)
            split = " They are a whole split." if empties_split else ""
            yield ScanDoubt(f"There is no row in {where} for {files_text(rowless)}.{split}")
        if self.unmatched and not self._settings.skip_bad:
            problem = next(iter(self.unmatched.values()))
            rows = counted(len(self.unmatched), "row")
            # Where a file could be meant, skipping the row would lose that file's labels or split.
            flags = {"skip_bad": True} if self._are_files_absent and not rowless else {}
            yield ScanDoubt(f"No file fits {rows}. {problem}.", flags)


class _AboutSplits(SourceError):
    """A table that gives no labels has splits, in a form that cannot be used."""


def _is_text(path: Path) -> bool:
    with reading_from(path), path.open("rb") as file:
        head = file.read(4096)
    return suffix_of(path.name) == ".txt" or head.startswith(b"PAR1") or b"\0" not in head


def _chosen_table(text: str, others: Mapping[str, Path]) -> str:
    found = [name for name in others if name == text]
    found = found or [
        name for name, path in others.items() if path.resolve() == Path(text).resolve()
    ]
    found = found or [name for name in others if f"/{name}".lower().endswith(f"/{text}".lower())]
    if len(found) != 1:
        raise UsageError(
            f"{option('labels', text)} is not one file of the source. "
            f"{choices(text, found or [*others, FOLDERS])}"
        )
    return found[0]
