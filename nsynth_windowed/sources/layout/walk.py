"""Finds the files of a folder as people really keep them."""

import glob
import os
import re
import unicodedata
from collections import deque
from collections.abc import Collection, Iterable
from pathlib import Path

from nsynth_windowed.errors import SourceError, UsageError, option


def normal_text(text: str) -> str:
    """Text with its accents composed. macOS spells them as separate marks."""
    return unicodedata.normalize("NFC", text)


def path_text(path: str | Path) -> str:
    """A path as an id. Bytes that are no UTF-8 cannot be stored, so they are spelled out."""
    return normal_text(os.fsencode(path).decode(errors="backslashreplace"))


def ignored_files(names: Collection[str], globs: Iterable[str]) -> set[str]:
    """The files that any glob fits, or a folder above them. With a / before it, from the top."""
    ignored = set()
    for text in globs:
        pattern = normal_text(text).removeprefix("./").strip("/")
        either = f"{glob.translate(pattern, recursive=True)[:-2]}|{re.escape(pattern)}"
        above = "" if text.startswith(("/", "./")) else "(.*/)?"
        fitting = set(filter(re.compile(f"(?is){above}({either})(/.*)?").fullmatch, names))
        if not fitting:
            raise UsageError(
                f"{option('ignore', text)} fits nothing in the source. Give a name, or a path "
                f"from the source's folder. {option('ignore', 'none')} takes an earlier one back."
            )
        ignored |= fitting
    return ignored


def find_files(root: Path) -> dict[str, Path]:
    """The files below `root` by relative path, sorted, without hidden ones.

    Links are followed, but each folder is read once: under its own name if it has one here.
    """
    if not root.is_dir():
        return {path_text(root.name): root}
    found: dict[str, Path] = {}
    seen = {root.resolve(), *root.resolve().parents}
    folders = deque([root])
    links: deque[Path] = deque()
    while folders or links:
        folder = (folders or links).popleft()
        real = folder.resolve()
        if folder != root and real in seen:
            continue
        seen.add(real)
        entries = _entries(folder)
        if any(entry.name.endswith(".recordings.arrow") for entry in entries):
            continue  # A data folder may lie inside its own source.
        for entry in entries:
            path = Path(entry.path)
            if os.path.isdir(path):
                (links if entry.is_symlink() else folders).append(path)
            else:
                name = path_text(path.relative_to(root))
                if found.setdefault(name, path) != path:
                    raise SourceError(f"Two files in {root} are both called {name}. Rename one.")
    return dict(sorted(found.items()))


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            shown = [e for e in entries if not e.name.startswith(".") and e.name != "__MACOSX"]
    except OSError as error:
        raise SourceError(
            f"Cannot list {folder}: {error.strerror}. Make it readable or move it away."
        ) from None
    return sorted(shown, key=lambda entry: entry.name)
