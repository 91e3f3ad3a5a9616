"""Finds a use, or else a doubt, for each of a folder's files that is no audio."""

import glob
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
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
from nsynth_windowed.sources.archive import is_archive, member_names
from nsynth_windowed.sources.layout import tables
from nsynth_windowed.sources.layout.doubts import ScanDoubt, some
from nsynth_windowed.sources.layout.file_names import FileNames
from nsynth_windowed.sources.layout.split_names import meaning, split_columns, table_hint
from nsynth_windowed.sources.layout.tables import FILE, NoHeader, Table, suffix_of
from nsynth_windowed.sources.settings import FOLDERS, Settings

# Covers, playlists, checksums, logs, papers, code and silent videos.
_HARMLESS = re.compile(
    r"(?i).*\.(jpe?g|png|gif|bmp|webp|tiff?|svg|m3u8?|pls|cue|xspf|wpl|md5|sha\d*|sfv|ffp|st5|accurip"
    r"|log|nfo|md|rst|html?|pdf|docx?|rtf|bib|url|lrc|py|pyc|ipynb|sh|m|r|ini|cfg|toml"
    r"|mp4|mov|mkv|webm|avi)"
    r"|(.*[\W_])?(read.?me|licen[cs]e|copying|citation|change.?log|notice|authors"
    r"|\w*credits|requirements|acknowledge?ments|(check|md5|sha\d+)sums?)([\W_].*)?(?<!sv)|(.*[\W_])?log\.txt"
    r"|thumbs\.db|nohup\.out"
)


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
        self.labels: list[Table] = []
        self.lists: list[Table] = []
        self.unmatched: dict[str, str] = {}
        self.file_columns: dict[str, str] = {}
        self.titles: set[str] = set()

    def read(self, others: Mapping[str, Path]) -> list[ScanDoubt]:
        """Take the tables, and give the doubts of the files that are not used."""
        settings, unused = self._settings, {}
        chosen = {_chosen_table(text, others) for text in settings.labels if text != FOLDERS}
        for name, path in others.items():
            base = posixpath.basename(name)
            is_named = name in chosen or bool({name.lower(), base.lower()} & {*settings.split_of})
            if not path.is_file() or (_HARMLESS.fullmatch(base) and not is_named):
                continue
            if suffix_of(name) not in tables.WORKBOOK_SUFFIXES and is_archive(path):
                unused[name] = self._archive_doubt(name, path)
                continue
            # Once the user has chosen the labels, other tables matter only for their splits.
            gives_labels = name in chosen or not settings.labels
            try:
                self._take(*self._matched(name, path, is_named), gives_labels)
            except SourceError as error:
                header = error.header if isinstance(error, NoHeader) and not settings.header else ""
                flags = {"header": header} if header else {}
                if is_named or self._may_hold_splits(name):
                    unused[name] = ScanDoubt(str(error), flags)
                elif gives_labels:
                    unused[name] = ScanDoubt(str(error), flags, glob.escape(name))
        if (
            settings.header
            and not unused
            and all(t.has_header for t in (*self.labels, *self.lists))
        ):
            raise UsageError(
                f"No table of the source lacks a header. Leave {option('header')} out, or after an "
                f"earlier build with it, give {option('header', 'none')}."
            )
        return list(_alike_as_one(unused, self.file_columns, self._names.is_named_after_one))

    def _may_hold_splits(self, name: str) -> bool:
        """Whether a file is called like a split, or lies in such a folder apart from the audio."""
        folder, base = posixpath.split(name)
        is_apart = not self._names.is_named_after_one(name) and not self._names.lie_in(folder)
        return any(meaning(one) or "split" in one.lower() for one in (base, folder * is_apart))

    def _archive_doubt(self, name: str, path: Path) -> ScanDoubt:
        with suppress(SourceError):
            members = (one for one in member_names(path) if "/." not in f"/{one}")
            if self._names.find(next(filter(tables.has_audio_suffix, members), "")):
                text = f"{name} is not read. It seems to be unpacked here already."
                return ScanDoubt(text, {"ignore": [glob.escape(name)]})
        return ScanDoubt(
            f"{name} could hold audio or labels, and archives in a folder are not read. Unpack it "
            f"there, and then give its name to {option('ignore')}."
        )

    def _matched(self, name: str, path: Path, is_named: bool) -> tuple[Table, str, list[list[str]]]:
        """A file's table, its column of files, and the files that each of its rows may mean."""
        names, table = self._names, None
        is_table = is_named or suffix_of(name) in (
            *tables.TABLE_SUFFIXES,
            *tables.WORKBOOK_SUFFIXES,
        )
        if (
            not is_table
            and names.is_named_after_one(name)
            and not meaning(posixpath.basename(name))
        ):
            raise SourceError(
                f"{name} is not used, and could hold the labels of one recording. Read those into "
                'the table, or if they have times, see "Timed events" in docs/features.md.'
            )
        with reading_from(path), path.open("rb") as file:
            head = file.read(4096)
        if is_table or head.startswith(b"PAR1") or b"\0" not in head:
            table = tables.read_table(name, path, names.find, self._settings.header)
        if table:
            self.titles.update(table.columns)
            known = [*self._settings.columns_for("file"), self._remembered.get(name, "")]
            if key := names.file_column(table, known):
                rows = zip(table.columns[key], *table.columns.values(), strict=True)
                found = [names.find(cell, name, rest) for cell, *rest in rows]
                if any(found):
                    return table, key, found
        raise SourceError(
            f"{name} is not used, and could hold labels or splits. No column of it names the "
            "audio files as they are here."
        )

    def _take(self, table: Table, key: str, found: list[list[str]], gives_labels: bool) -> None:
        name, ignored = table.name, self._names.ignored
        rows = [n for n, one in enumerate(found) if len(one) == 1 and one[0] not in ignored]
        if all(ignored.issuperset(one) for one in found):
            return
        matched = table.taking(rows).changing([key], {FILE: [found[row][0] for row in rows]})
        has_splits = bool(split_columns(matched, self._settings)[0])
        has_splits |= bool(table_hint(matched, [], self._settings.split_of))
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
        else:
            return
        self.file_columns[name] = key
        for row, (cell, one) in enumerate(zip(table.columns[key], found, strict=True)):
            if not one or (len(one) > 1 and not ignored.issuperset(one)):
                match = f"several files ({listing(one, 3)})" if one else "no audio file"
                problem = f"{table.where(row)} names {match}: {cell!r}"
                named = posixpath.normpath(posixpath.join(name, "..", str(cell)))
                self.unmatched[named if cell else table.where(row)] = problem
                self._are_files_absent &= not (cell and self._names.stem(cell))

    def unmatched_doubts(
        self, rowless: Collection[str], empties_split: bool
    ) -> Iterator[ScanDoubt]:
        """The doubts of files with no row and rows with no file, unless the user skips both."""
        if rowless and (empties_split or not self._settings.skip_bad):
            where = listing((table.name for table in self.labels), 3)
            yield ScanDoubt(f"There is no row in {where} for {some(rowless)}.")
        if self.unmatched and not self._settings.skip_bad:
            problem = next(iter(self.unmatched.values()))
            rows = counted(len(self.unmatched), "row")
            # Where a file could be meant, skipping the row would lose that file's labels or split.
            flags = {"skip_bad": True} if self._are_files_absent and not rowless else {}
            yield ScanDoubt(f"No file fits {rows}. {problem}.", flags)


def _alike_as_one(
    unused: Mapping[str, ScanDoubt], used: Collection[str], is_sidecar: Callable[[str], bool]
) -> Iterator[ScanDoubt]:
    """The doubts of files, with one for many that have the same suffix and advice."""
    kinds = defaultdict(list)
    for name, doubt in unused.items():
        kinds[suffix_of(name), str(doubt.flags), bool(doubt.unused), is_sidecar(name)].append(name)
    for names in kinds.values():
        if len(names) < 4:
            yield from map(unused.__getitem__, names)
            continue
        # The glob must fit no table that is used.
        ending = posixpath.commonprefix([posixpath.basename(n)[::-1] for n in names])[::-1]
        folder = posixpath.commonpath([posixpath.dirname(name) for name in names])
        is_apart = not any(n.startswith(folder) and n.endswith(ending) for n in used)
        pattern = posixpath.join(folder and f"{glob.escape(folder)}/**", f"*{glob.escape(ending)}")
        first = unused[names[0]]
        text = f"{first.text} So it is with {counted(len(names) - 1, 'other file')}."
        yield ScanDoubt(text, first.flags, pattern if first.unused and ending and is_apart else "")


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
