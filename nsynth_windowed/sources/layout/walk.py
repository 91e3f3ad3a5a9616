"""Finds the files of a folder as people really keep them."""

import os
import unicodedata
from collections import deque
from pathlib import Path

from nsynth_windowed.errors import SourceError


def normal_text(text: str) -> str:
    """Text with its accents composed. macOS spells them as separate marks."""
    return unicodedata.normalize("NFC", text)


def find_files(root: Path) -> dict[str, Path]:
    """The files below `root` by relative path, sorted, without hidden ones.

    Links are followed, but each folder is read once: under its own name if it has one here.
    """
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
                # Bytes that are no UTF-8 cannot be stored as text, so they are spelled out.
                spelled = os.fsencode(path.relative_to(root)).decode(errors="backslashreplace")
                name = normal_text(spelled)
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
