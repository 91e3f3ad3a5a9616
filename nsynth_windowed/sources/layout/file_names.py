"""Which column of a table names audio files, and which file each of its cells means."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Any

from nsynth_windowed.errors import SourceError, listing, option
from nsynth_windowed.sources.layout.tables import FILE, FILE_HEADING, Table, has_audio_suffix
from nsynth_windowed.sources.layout.walk import normal_text

_PROBES = 2000


class FileNames:
    """The audio files of a source, to be found by a path, a bare name or a stem.

    Attributes:
        ignored: Those that the user leaves out, and with them the rows that name them.
    """

    def __init__(self, names: Iterable[str], ignored: Iterable[str]) -> None:
        self.ignored = set(filter(has_audio_suffix, ignored))
        self._names, self._bases = {*names, *self.ignored}, set()
        parents = map(PurePosixPath, {name.rpartition("/")[0] for name in self._names})
        self._folders = {str(one) for parent in parents for one in (parent, *parent.parents)}
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        # Many folders may each have a file of the same name.
        self._by_folder: dict[tuple[str, str], list[str]] = defaultdict(list)
        for name in sorted(self._names):
            *_, folder, base = f"/{name.lower()}".split("/")
            stem = _unpadded(posixpath.splitext(base.strip())[0])
            self._bases.add(base.strip())
            self._by_stem[stem].append(name)
            self._by_folder[folder, stem].append(name)

    def stem(self, cell: Any) -> str | None:
        """The stem of the files that a cell may name, if there are any."""
        base = normal_text(str(cell)).replace("\\", "/").rpartition("/")[2].strip().lower()
        is_whole = base in self._bases or ("." in base and has_audio_suffix(base))
        stem = _unpadded(posixpath.splitext(base)[0] if is_whole else base)
        return stem if stem in self._by_stem else None

    def lie_in(self, folder: str) -> bool:
        """Whether any of the files is in a folder, or below it."""
        return not folder or folder in self._folders

    def is_named_after_one(self, name: str) -> bool:
        """Whether a file's name is that of an audio file, but for its suffixes."""
        parts = posixpath.basename(name).split(".")
        return any(self.stem(".".join(parts[:count])) for count in range(1, len(parts)))

    def find(self, cell: Any, table: str, hints: Iterable[Any] = ()) -> list[str]:
        """The files that a cell of a table means. Of several, the closest matches are kept."""
        text = normal_text(str(cell)).strip().replace("\\", "/")
        beside = posixpath.normpath(posixpath.join(table, "..", text) if "/" in table else text)
        if beside in self._names:
            return [beside]
        text, stem = posixpath.normpath(text).lower(), self.stem(cell) or ""
        folder = re.sub(r"^(\.\./)+", "", posixpath.dirname(text) + "/").strip("/.")
        home = posixpath.dirname(beside).lower()
        near = self._by_folder.get((posixpath.basename(folder or home), stem), [])
        if folder:
            found = [n for n in near if _same_end(folder, n)] + self._by_folder.get(("", stem), [])
        else:
            found = [name for name in near if posixpath.dirname(name).lower() == home]
            found = found or self._by_stem.get(stem, [])
        if len(found) < 2:
            return found
        words = {str(hint).lower() for hint in hints} | set(re.split(r"[\W_]", table.lower()))
        base = posixpath.basename(text)
        preferences = (
            lambda name: name == beside.lower(),
            lambda name: name == text,
            lambda name: base in (PurePosixPath(name).name, PurePosixPath(name).stem),
            lambda name: name.startswith(posixpath.dirname(table.lower()) + "/"),
            lambda name: not words.isdisjoint(name.split("/")[:-1]),
        )
        for is_better in preferences:
            found = [name for name in found if is_better(name.lower())] or found
        return found

    def file_column(self, table: Table, known: Iterable[str]) -> str | None:
        """The heading of the column that names these files, which is one of `known` if it can be.

        Raises:
            SourceError: Two columns might, or one of bare numbers with no heading that says so.
        """
        for title in (*known, FILE):
            if title in table.columns:
                return title
        stems, ranks = {}, {}
        for title, cells in table.columns.items():
            titled = FILE_HEADING.fullmatch(title)
            if not titled and not any(map(self.stem, cells[:: len(cells) // _PROBES + 1])):
                continue
            found = {cell: self.stem(cell) for cell in {c for c in cells if type(c) in (str, int)}}
            naming = [str(cell) for cell, stem in found.items() if stem]
            is_plain = bool(titled and titled["plain"])
            # Any column of numbers would name some files that are called by numbers.
            are_numbers = all(cell.strip().isdecimal() for cell in naming)
            is_most = 2 * len(naming) > min(len(cells), len(self._names))
            if is_plain or is_most or (naming and (titled or not are_numbers)):
                stems[title] = [found.get(c) if type(c) in (str, int) else None for c in cells]
                ranks[title] = (not are_numbers and is_most, is_plain, not are_numbers)
        rivals = [title for title, rank in ranks.items() if rank == max(ranks.values())]
        credible = [title for title in rivals if any(ranks[title]) or FILE_HEADING.fullmatch(title)]
        if rivals and (not credible or any(stems[title] != stems[credible[0]] for title in rivals)):
            raise SourceError(
                f"In {table.name}, the files might be named by {listing(rivals, 6, ' or ')}. Say "
                f"which column does, as in {option('columns', {'NAME': 'file'})}."
            )
        return max(credible, key=lambda title: bool(FILE_HEADING.fullmatch(title)), default=None)


def _unpadded(stem: str) -> str:
    """Spreadsheets drop the zeros before a number."""
    return re.sub(r"^0+(?=\d+$)", "", stem) if stem.startswith("0") else stem


def _same_end(folder: str, name: str) -> bool:
    """Whether a cell's folder and a file's agree, as far as the shorter of them goes."""
    ours, theirs = name.lower().split("/")[-2::-1], folder.split("/")[::-1]
    return all(a == b or not b for a, b in zip(ours, theirs, strict=False))
