"""An audio file as a sound, which notices if it is changed while a build reads it."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from nsynth_windowed.errors import SourceError, listing, reading_from
from nsynth_windowed.progress import bar
from nsynth_windowed.sources.audio.decode import Doubt, Excerpt, Header, decode, read_header
from nsynth_windowed.sources.recording import Arrays, BadRecording
from nsynth_windowed.store.directory import file_blocks, file_identity
from nsynth_windowed.store.fingerprint import digest_of_blocks
from nsynth_windowed.threads import run_all

_FILES_PER_TASK = 64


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


class Survey(NamedTuple):
    """Files by name: all of them, the audio among them, and what is wrong with unreadable audio."""

    paths: Mapping[str, Path]
    identities: dict[str, str]
    sounds: dict[str, AudioFile]
    bad: dict[str, str]

    def digest(self, name: str) -> str:
        return self.sounds[name].digest if name in self.sounds else file_digest(self.paths[name])

    def is_audio(self, name: str) -> bool:
        return name in self.sounds or name in self.bad


def survey(paths: Mapping[str, Path], *, digests: bool = True) -> Survey:
    """Read the files' headers, and unless told not to, all of the audio for its digests."""
    found, names = Survey(paths, {}, {}, {}), list(paths)
    at_once = max(1, min(_FILES_PER_TASK, len(names) // _FILES_PER_TASK))

    def look_at(first: int) -> None:
        for name in names[first : first + at_once]:
            path = paths[name]
            identity = found.identities[name] = identity_now(path)
            try:
                if header := read_header(path):
                    digest = file_digest(path) if digests else ""
                    found.sounds[name] = AudioFile(path, header, digest, identity)
            except BadRecording as problem:
                found.bad[name] = str(problem)
        progress.update(at_once)

    with bar("Reading headers", len(names), " files") as progress:
        run_all(look_at, range(0, len(names), at_once))
    return found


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
