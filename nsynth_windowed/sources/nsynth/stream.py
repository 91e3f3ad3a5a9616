"""Notes with NSynth's `examples.json`: streamed from its archives, or in other people's copies."""

import abc
import io
import re
import wave
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from nsynth_windowed.errors import SourceError, listing, options
from nsynth_windowed.schema import Array
from nsynth_windowed.sources.archive import Members, archive_members, is_archive
from nsynth_windowed.sources.label_types import LabelRules
from nsynth_windowed.sources.nsynth.classes import (
    AUDIO,
    LABEL_NAMES,
    LABELS,
    NOTE_SAMPLES,
    parse_examples,
)
from nsynth_windowed.sources.recording import (
    Item,
    Labelled,
    Notice,
    Notices,
    Part,
    Recording,
    Source,
)
from nsynth_windowed.sources.settings import Settings
from nsynth_windowed.store.directory import file_identity
from nsynth_windowed.store.fingerprint import digest_of
from nsynth_windowed.store.origin import Origin

EXAMPLES = "examples.json"
# Both from the official test split: 92,840 of 118,784 windows, and 4,096 notes in 350 MB.
SOUND_SHARE = 0.78
_PACKED_NOTE_BYTES = 85_000
OFFICIAL_MEMBER = re.compile(
    r"(?:.*/)?nsynth-(train|valid|test)/(examples\.json|audio/[^./][^/]*\.(?i:wav))"
)


class Stream(Source):
    """Files in the official layout, read once and in any order: the labels may come last."""

    audio, label_rules, sound_share = AUDIO, LabelRules(LABELS), SOUND_SHARE
    lists_digests = False

    def __init__(self, where: str, key: str, notes: int, origin: Origin) -> None:
        self.where, self._key, self._notes, self.origin = where, key, notes, origin

    @abc.abstractmethod
    def members(self) -> Members: ...

    def lengths(self) -> Array:
        return np.full(self._notes, NOTE_SAMPLES)

    def parts(self) -> list[Part]:
        return [Part(self._key, self._read)]

    def _layout_members(self) -> Iterator[tuple[str, PurePosixPath, bytes]]:
        """The members that matter, each with its split."""
        for path, content in self.members():
            match = OFFICIAL_MEMBER.fullmatch(str(path))
            if match:
                yield match[1], path, content
            elif path.suffix.lower() == ".wav" and not path.name.startswith("."):
                raise SourceError(
                    f"{path} in {self.where} lies outside nsynth-<split>/audio, unlike the first "
                    "notes. Extract the archive and give the folder."
                )

    def _read(self) -> Iterator[Item]:
        entries: dict[str, dict[str, Any]] = defaultdict(dict)
        notes: dict[str, set[str]] = defaultdict(set)
        for split, path, content in self._layout_members():
            where = f"{path} in {self.where}"
            if entries[split] if path.name == EXAMPLES else path.stem in notes[split]:
                raise SourceError(f"{where} is the second {split}/{path.name}. Remove one of them.")
            if self.lists_digests:
                yield Notice("input", f"{split}/{path.name}", digest_of(content))
            if path.name == EXAMPLES:
                entries[split] = parse_examples(content, where)
            else:
                notes[split].add(path.stem)
                yield Recording(split, path.stem, [_samples(content, where)])
        if not any(notes.values()):
            raise SourceError(f"{self.where} holds no notes as nsynth-<split>/audio/<id>.wav.")
        for split in {*notes, *entries}:
            known = entries[split]
            _require_entries(list(notes[split]), known, split, self.where)
            for name in notes[split]:
                yield Labelled(split, name, dict(zip(LABEL_NAMES, known.pop(name), strict=True)))
            if known:
                yield Notice("absent", split, len(known))


class UserArchive(Stream):
    """A tar archive in the official layout, under a name of the user's."""

    lists_digests = True

    def __init__(self, path: Path, settings: Settings) -> None:
        self._path = path
        notes = path.stat().st_size // _PACKED_NOTE_BYTES + 1
        origin = Origin("nsynth_layout", asked=settings.inheritable)
        super().__init__(str(path), file_identity(path), notes, origin)

    def members(self) -> Members:
        return archive_members(self._path)

    def inventory(self) -> Mapping[str, str]:
        members = self._layout_members()
        return {f"{split}/{path.name}": digest_of(content) for split, path, content in members}

    def require_storable(self, notices: Notices) -> None:
        if self._path.is_file() and file_identity(self._path) != self._key:
            raise SourceError(f"{self._path} changed while it was being read. Run this again.")


def can_stream(path: Path, settings: Settings) -> bool:
    """Whether an archive has the official layout and is wanted as it is. A pipe has to be."""
    if settings.skip_bad or any(vars(AUDIO).get(k) != v for k, v in settings.inheritable.items()):
        return False
    if not path.is_file():
        return path.exists() and not path.is_dir()
    if not is_archive(path):
        return False
    with closing(archive_members(path, lambda *_: b"")) as members:  # type: ignore[type-var]
        for member, _ in members:
            if member.suffix.lower() not in ("", ".txt", ".md") and member.name[0] != ".":
                return bool(OFFICIAL_MEMBER.fullmatch(str(member)))
    return False


def _require_entries(ids: list[str], entries: Mapping[str, Any], split: str, where: str) -> None:
    unlabelled = sorted(name for name in ids if name not in entries)
    if unlabelled:
        raise SourceError(
            f"In {where}, these notes of {split} have no entry in {EXAMPLES}: "
            f"{listing(unlabelled)}. Add the entries, or remove the files."
        )


def _samples(content: bytes, where: str) -> Array:
    """The samples of a note in the official format, without a copy."""
    file = io.BytesIO(content)
    try:
        with wave.open(file) as wav:
            found = (wav.getframerate(), wav.getnchannels(), 8 * wav.getsampwidth())
            promised, begin = wav.getnframes(), file.tell()
    except (wave.Error, EOFError, RuntimeError) as error:
        raise SourceError(f"{where} is no PCM WAV file ({error}). Replace it.") from None
    if found != (AUDIO.rate, 1, 16):
        raise SourceError(
            f"{where} has {found[0]} Hz, {found[1]} channel(s) and {found[2]} bits; NSynth's notes "
            "have 16000 Hz, 1 channel and 16 bits. Extract the archive, and give the folder with "
            f"{options(rate=AUDIO.rate, channels=1)}."
        )
    present = (len(content) - begin) // 2
    if not promised or not promised <= present <= promised + 512:
        raise SourceError(
            f"{where} is cut, or has a stale header: {present:,} of {promised:,} samples. "
            "Replace it."
        )
    return np.frombuffer(content, "<i2", promised, begin)
