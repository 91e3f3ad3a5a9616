"""A source whose recordings are all known beforehand, each with its own sound, split and labels."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from nsynth_windowed.errors import SourceError, UsageError, lines, listing, option, options
from nsynth_windowed.plan.order import recording_keys
from nsynth_windowed.schema import Array, AudioFormat, Frames
from nsynth_windowed.sources.audio.convert import convert, frames_after, require_convertible
from nsynth_windowed.sources.audio.decode import Doubt, Excerpt, Header
from nsynth_windowed.sources.label_types import LabelRules, Values
from nsynth_windowed.sources.recording import (
    Arrays,
    BadRecording,
    Notices,
    Part,
    Recording,
    Source,
)
from nsynth_windowed.sources.settings import Settings
from nsynth_windowed.store.fingerprint import digest_of
from nsynth_windowed.store.origin import Origin


class Sound(Protocol):
    """Samples, and arrays beside them, for any process to read. `digest` changes when they do."""

    @property
    def header(self) -> Header: ...

    @property
    def digest(self) -> str: ...

    def read(self) -> tuple[Iterable[Excerpt | Doubt], Arrays]: ...


@dataclass(frozen=True, slots=True)
class Entry:
    """One recording of a collection. `name` is what the inventory calls its sound.

    Attributes:
        audio_digest: That of its samples alone, if it is known without reading them.
    """

    name: str
    id: str
    split: str
    labels: Values
    sound: Sound
    audio_digest: bytes = b""


class Collection(Source):
    """Recordings of any format, which are converted to one. Each is a part.

    Args:
        origin: Its `skipped` says what is wrong with the inputs that cannot be read.
        where: What messages call the source.

    Attributes:
        entries: Those that can be stored, in their order, with their labels' types settled.
    """

    def __init__(
        self,
        entries: Sequence[Entry],
        rules: LabelRules,
        origin: Origin,
        where: str,
        precision: str = "int16",
    ) -> None:
        self._settings, self._where, self._refused = rules.settings, where, {}
        if not entries:
            raise self._complaint(origin.skipped, can_skip=False)
        self.audio = self._common_format(entries, self._settings.precision or precision)
        for entry in entries:
            try:
                require_convertible(entry.sound.header, self.audio)
            except BadRecording as problem:
                self._refused[entry.name] = str(problem)
        skipped = origin.skipped | self._refused
        self.origin = origin.replace(skipped=skipped)
        self._splits = {entry.split for entry in entries}

        ids, rows = [entry.id for entry in entries], [entry.labels for entry in entries]
        columns = rules.columns(ids, rows, are_inputs=True)
        known = tuple(column.label for column in columns)
        self.label_rules = LabelRules(known, rules.settings, rules.seen.union(*rows))
        self.entries = [
            dataclasses.replace(entries[row], labels={c.label.name: c.values[row] for c in columns})
            for row in np.argsort(recording_keys(ids), kind="stable").tolist()
            if entries[row].name not in skipped
        ]

    def _common_format(self, entries: Sequence[Entry], precision: Any) -> AudioFormat:
        rate, channels = self._settings.rate, self._settings.channels
        found = Counter((entry.sound.header.rate, entry.sound.header.channels) for entry in entries)
        formats = [(rate or pair[0], channels or pair[1]) for pair, _ in found.most_common()]
        if len(set(formats)) > 1:
            counts = (f"{n:,} with {AudioFormat(*pair)}" for pair, n in found.most_common())
            raise UsageError(
                f"The recordings in {self._where} differ: {listing(counts, 6, '; ')}. Say what to "
                f"convert them to, as in {options(rate=formats[0][0], channels=formats[0][1])}."
            )
        return AudioFormat(*formats[0], precision)

    def split_anew(self, splits: Sequence[str], splits_from: str) -> None:
        """Put the entries into other splits."""
        pairs = zip(self.entries, splits, strict=True)
        self.entries = [dataclasses.replace(entry, split=split) for entry, split in pairs]
        self._splits, self.origin = set(splits), self.origin.replace(splits_from=splits_from)

    def require_final_labels(self) -> None:
        """Refuse now what would be refused after decoding, if no map is to change the labels."""
        self.label_rules.require_used()
        if self._settings.classes:
            ids, rows = [one.id for one in self.entries], [one.labels for one in self.entries]
            self.label_rules.columns(ids, rows)  # It refuses a class that was not asked for.

    def lengths(self) -> Array:
        return np.array([frames_after(e.sound.header, self.audio) for e in self.entries] or [0])

    def parts(self) -> list[Part]:
        # Damage stops a build only after it has decoded, so that all of it is listed at once.
        if not self.entries or (self._refused and not self._settings.skip_bad):
            raise self._complaint(self.origin.skipped, can_skip=bool(self.entries))
        return list(map(self._part, self.entries))

    def _part(self, entry: Entry) -> Part:
        skipped = self._settings.skipped
        inputs = (entry.id, entry.split, entry.labels, entry.sound.digest, skipped, self.audio)
        key = digest_of(ascii((inputs, self.origin.decoder)).encode())
        size = frames_after(entry.sound.header, self.audio) * self.audio.frame_bytes
        return Part(key, partial(_read, entry, self.audio, self._settings), size)

    def require_storable(self, notices: Notices) -> None:
        skipped = notices.get("skipped", {})
        bad = self.origin.skipped | dict(skipped)
        emptied = self._splits - {entry.split for entry in self.entries if entry.id not in skipped}
        if bad and (emptied or not self._settings.skip_bad):
            preface = f"Nothing is left of {listing(sorted(emptied))}. " if emptied else ""
            raise self._complaint(bad, can_skip=not emptied, preface=preface)

    def _complaint(self, bad: Mapping[str, str], can_skip: bool, preface: str = "") -> SourceError:
        problems = lines(f"{name}: {problem}" for name, problem in sorted(bad.items()))
        skip = f", or give {option('skip_bad', True)} to leave them out" if can_skip else ""
        return SourceError(
            f"{preface}These files in {self._where} cannot be used:{problems}"
            f"Repair or remove them{skip}. Files that are already decoded will not be again."
        )


def _read(entry: Entry, audio: AudioFormat, settings: Settings) -> list[Recording]:
    excerpts, arrays = entry.sound.read()
    rates = entry.sound.header.rate, audio.rate
    kept = {
        name: _resampled(name, one, *rates) if isinstance(one, Frames) else one
        for name, one in arrays.items()
        if settings.kind(name) != "skip"
    }
    return [
        Recording(entry.split, entry.id, convert(excerpts, audio, entry.id), entry.labels, kept)
    ]


def _resampled(name: str, frames: Frames, own_rate: int, rate: int) -> Frames:
    """The same frames, with their hop in samples of another rate."""
    hop, rest = divmod(frames.hop * rate, own_rate)
    if rest:
        raise UsageError(
            f"The frames {name!r} come every {frames.hop} samples at {own_rate} Hz, which is no "
            f"whole number at {rate} Hz. Choose another {option('rate')}, or start from the "
            "audio that they were computed from."
        )
    return Frames(frames.values, hop)
