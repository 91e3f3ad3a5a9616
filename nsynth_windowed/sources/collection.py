"""A source whose recordings are all known beforehand, each with its own sound, split and labels."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from nsynth_windowed.errors import (
    SourceError,
    UsageError,
    lines,
    listing,
    option,
    options,
    reading_from,
)
from nsynth_windowed.plan.order import recording_keys
from nsynth_windowed.schema import Array, AudioFormat, Label
from nsynth_windowed.sources.audio.convert import Conversion, frames_after, require_convertible
from nsynth_windowed.sources.audio.decode import DECODER, Excerpt, Header, decode
from nsynth_windowed.sources.recording import (
    BadRecording,
    Part,
    Recording,
    Remark,
    Remarks,
    Source,
)
from nsynth_windowed.sources.settings import Settings
from nsynth_windowed.store.directory import file_blocks, file_identity
from nsynth_windowed.store.fingerprint import digest_of, digest_of_blocks


class Sound(Protocol):
    """Samples that can be read from any process. `digest` changes whenever they do."""

    @property
    def header(self) -> Header: ...

    @property
    def digest(self) -> str: ...

    def read(self, doubts: list[str], arrays: dict[str, Any]) -> Iterator[Excerpt]:
        """The samples. Doubts of them, and any arrays that are stored with them, are added."""


@dataclass(frozen=True, slots=True)
class AudioFile:
    """A file as it was when its source was first looked at."""

    path: Path
    header: Header
    digest: str
    identity: str

    def read(self, doubts: list[str], arrays: dict[str, Any]) -> Iterator[Excerpt]:
        yield from decode(self.path, self.header, doubts)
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


@dataclass(frozen=True, slots=True)
class Entry:
    """One recording of a collection. `name` is what the inventory calls its sound."""

    name: str
    id: str
    split: str
    labels: dict[str, Any]
    sound: Sound


class Collection(Source):
    """Recordings of any format, which are converted to one. Each is a part.

    Args:
        bad: What is wrong with those that cannot be read, by name.
        unmatched: Likewise for those with no labels, and for labels with no recording.
        where: What messages call the source.
    """

    def __init__(
        self,
        entries: list[Entry],
        labels: tuple[Label, ...],
        bad: Mapping[str, str],
        unmatched: Mapping[str, str],
        settings: Settings,
        where: str,
    ) -> None:
        self.labels, self._settings, self._where = labels, settings, where
        self._refused = dict(unmatched)
        if not entries:
            raise self._complaint({**bad, **unmatched}, can_skip=False)
        self.audio = self._common_format(entries)
        for entry in entries:
            try:
                require_convertible(entry.sound.header, self.audio)
            except BadRecording as problem:
                self._refused[entry.name] = str(problem)
        self._bad = {**bad, **self._refused}
        self._splits = {entry.split for entry in entries}
        self.entries = [entry for entry in entries if entry.name not in self._bad]
        self.origin = {"settings": settings.stored(self.audio), "decoder": DECODER}

    def _common_format(self, entries: list[Entry]) -> AudioFormat:
        rate, channels = self._settings.rate, self._settings.channels
        found = Counter((entry.sound.header.rate, entry.sound.header.channels) for entry in entries)
        formats = [(rate or pair[0], channels or pair[1]) for pair, _ in found.most_common()]
        if len(set(formats)) > 1:
            counts = (f"{n:,} with {AudioFormat(*pair)}" for pair, n in found.most_common())
            raise UsageError(
                f"The recordings in {self._where} differ: {listing(counts, 6, '; ')}. Say what to "
                f"convert them to, as in {options(rate=formats[0][0], channels=formats[0][1])}."
            )
        precision: Any = self._settings.precision or "int16"
        return AudioFormat(*formats[0], precision)

    def lengths(self) -> Array:
        return np.array([frames_after(e.sound.header, self.audio) for e in self.entries] or [0])

    def parts(self) -> list[Part]:
        # Damage stops a build only after it has decoded, so that all of it is listed at once.
        if not self.entries or (self._refused and not self._settings.skip_bad):
            raise self._complaint(self._bad, can_skip=bool(self.entries))
        order = np.argsort(recording_keys(entry.id for entry in self.entries), kind="stable")
        return [self._part(self.entries[number]) for number in order.tolist()]

    def _part(self, entry: Entry) -> Part:
        inputs = (entry.id, entry.split, entry.labels, entry.sound.digest, self.audio, DECODER)
        size = frames_after(entry.sound.header, self.audio) * self.audio.frame_bytes
        return Part(digest_of(ascii(inputs).encode()), partial(_read, entry, self.audio), size)

    def conclude(self, remarks: Remarks) -> None:
        skipped = remarks.get("skipped", {})
        bad = self._bad | dict(skipped)
        emptied = self._splits - {entry.split for entry in self.entries if entry.id not in skipped}
        if bad and (emptied or not self._settings.skip_bad):
            preface = f"Nothing is left of {listing(sorted(emptied))}. " if emptied else ""
            raise self._complaint(bad, can_skip=not emptied, preface=preface)
        self.origin["skipped"] = dict(sorted(bad.items()))

    def _complaint(self, bad: Mapping[str, str], can_skip: bool, preface: str = "") -> SourceError:
        problems = lines(f"{name}: {problem}" for name, problem in sorted(bad.items()))
        skip = f", or give {option('skip_bad', True)} to leave them out" if can_skip else ""
        return SourceError(
            f"{preface}These files in {self._where} cannot be used:{problems}"
            f"Repair or remove them{skip}. Files that are already decoded will not be again."
        )


def _read(entry: Entry, audio: AudioFormat) -> Iterator[Recording | Remark]:
    doubts: list[str] = []
    labels = dict(entry.labels)
    conversion = Conversion(entry.sound.read(doubts, labels), audio)
    yield Recording(entry.split, entry.id, conversion, labels)
    yield from conversion.remarks(entry.id, doubts)
