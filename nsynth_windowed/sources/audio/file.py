"""An audio file as a sound, which notices if it is changed while a build reads it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from nsynth_windowed.errors import SourceError, listing, reading_from
from nsynth_windowed.sources.audio.decode import Doubt, Excerpt, Header, decode
from nsynth_windowed.sources.recording import Arrays
from nsynth_windowed.store.directory import file_blocks, file_identity
from nsynth_windowed.store.fingerprint import digest_of_blocks


@dataclass(frozen=True, slots=True)
class AudioFile:
    """A file as it was when its source was first looked at, with any arrays from a table."""

    path: Path
    header: Header
    digest: str
    identity: str
    arrays: Arrays = field(default_factory=dict)

    def read(self) -> tuple[Iterable[Excerpt | Doubt], Arrays]:
        return self._excerpts(), self.arrays

    def _excerpts(self) -> Iterator[Excerpt | Doubt]:
        yield from decode(self.path, self.header)
        if identity_now(self.path) != self.identity:
            raise changed_error([self.path.name])


def identity_now(path: Path) -> str:
    """A file's identity, or "" if it is gone."""
    with reading_from(path), suppress(PermissionError):
        if path.exists():
            return file_identity(path)
    return ""


def file_digest(path: Path) -> str:
    with reading_from(path), suppress(PermissionError):
        if path.is_file():
            return digest_of_blocks(file_blocks(path))
    return "unreadable"


def changed_error(names: list[str]) -> SourceError:
    return SourceError(
        f"The source changed while it was being read: {listing(names, 5)}. Nothing was stored. "
        "Run this again when it is at rest; files that are already decoded will not be again."
    )
