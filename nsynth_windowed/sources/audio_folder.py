"""A folder of any audio as a source."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from nsynth_windowed.errors import SourceError, UsageError, choices, listing, whole_number
from nsynth_windowed.plan.order import recording_keys
from nsynth_windowed.progress import bar
from nsynth_windowed.schema import PRECISIONS, AudioFormat, Schema
from nsynth_windowed.sources import codecs, user_labels
from nsynth_windowed.sources.codecs import BadFile, Header
from nsynth_windowed.sources.decode import Decoder, frames_after, require_convertible
from nsynth_windowed.sources.metadata_csv import METADATA
from nsynth_windowed.sources.source import (
    Catalog,
    Facts,
    Keep,
    Piece,
    Survey,
    UserSource,
    file_stamp,
)
from nsynth_windowed.sources.splits import Ratios, assign_splits, parse_ratios
from nsynth_windowed.sources.walk import find_files, normal_text
from nsynth_windowed.store.files import file_digest
from nsynth_windowed.threads import thread_map

AUDIO_SUFFIXES = (*codecs.SOUNDFILE_SUFFIXES, *codecs.FFMPEG_SUFFIXES)


@dataclass(frozen=True)
class AudioSettings:
    """What a user asked for. None leaves it to the files, or to the default."""

    rate: int | None = None
    channels: int | None = None
    precision: str | None = None
    splits: Ratios | None = None

    def __post_init__(self) -> None:
        for name, least, most in (("rate", 1000, 768_000), ("channels", 1, 64)):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, whole_number(name, value, least, most))
        if self.precision not in (None, *PRECISIONS):
            raise UsageError(
                f"There is no precision {self.precision!r}. {choices(self.precision, PRECISIONS)}"
            )


class AudioFolder(UserSource):
    """Each file is a recording, and its relative path is its id."""

    def __init__(self, path: Path, asked: AudioSettings, skip_bad: bool) -> None:
        self._path, self._skip_bad = path, skip_bad
        self._ratios = None if asked.splits is None else parse_ratios(asked.splits)
        self._files = (
            {normal_text(path.name): path} if path.is_file() else find_files(path, _wanted)
        )
        self._tables = {n: p for n, p in self._files.items() if p.name.lower() == METADATA}
        ids = [name for name in self._files if name not in self._tables]
        if not ids:
            raise SourceError(
                f"{path} holds no audio files ({listing(AUDIO_SUFFIXES, 20)}). Check the path."
            )
        self._require_ffmpeg(ids)
        self._splits = assign_splits(ids, self._ratios)
        self._labels = (
            user_labels.from_tables(ids, self._tables)
            if self._tables
            else user_labels.from_folders(ids)
        )
        self._bad = dict(self._labels.problems)
        self._asked = asked

    def _require_ffmpeg(self, ids: list[str]) -> None:
        needy = [name for name in ids if codecs.needs_ffmpeg(self._files[name])]
        if needy and not codecs.has_ffmpeg():
            raise SourceError(
                f"These files need ffmpeg and ffprobe, which are not on the PATH: "
                f"{listing(needy)}. Install them (`apt install ffmpeg`, `brew install ffmpeg`), "
                "or convert the files to WAV or FLAC."
            )

    @cached_property
    def _headers(self) -> dict[str, Header]:
        def header(name: str) -> Header | BadFile:
            try:
                return codecs.read_header(self._files[name])
            except BadFile as problem:
                return problem

        ids, headers = list(self._labels.values), {}
        with bar("Reading headers", len(ids), " files") as progress:
            for name, found in zip(ids, thread_map(header, ids), strict=True):
                if isinstance(found, BadFile):
                    self._bad[name] = str(found)
                else:
                    headers[name] = found
                progress.update()
        if not headers:
            raise self._complaint(self._bad, can_skip=False)
        return headers

    @cached_property
    def audio(self) -> AudioFormat:  # type: ignore[override]
        rate, channels = self._asked.rate, self._asked.channels
        if not (rate and channels):
            found = Counter(AudioFormat(h.rate, h.channels) for h in self._headers.values())
            options = {
                (rate or f.rate, channels or f.channels): None for f, _ in found.most_common()
            }
            rate, channels = next(iter(options))
            if len(options) > 1:
                counts = "; ".join(f"{n:,} with {format_}" for format_, n in found.most_common())
                raise UsageError(
                    f"The files in {self._path} differ: {counts}. Say what to convert them to, "
                    f"for example --rate {rate} --channels {channels}."
                )
        return AudioFormat(rate, channels, self._asked.precision or PRECISIONS[0])

    @cached_property
    def _usable(self) -> dict[str, Header]:
        """Files past a limit, and labels that do not match, stop a build before it decodes."""
        refused = dict(self._labels.problems)
        for name, header in self._headers.items():
            try:
                require_convertible(header, self.audio)
            except BadFile as problem:
                refused[name] = str(problem)
        self._bad |= refused
        usable = {name: header for name, header in self._headers.items() if name not in refused}
        if not usable or (refused and not self._skip_bad):
            raise self._complaint(self._bad, can_skip=bool(usable))
        return usable

    @property
    def settings(self) -> dict[str, Any]:
        return vars(self.audio) | {"splits": self._ratios}

    def survey(self) -> Survey:
        lengths = [frames_after(header, self.audio) for header in self._usable.values()]
        return Survey(Schema(self.audio, self._labels.labels), np.array(lengths))

    def pieces(self) -> list[Piece]:
        ids, pieces = list(self._usable), []
        for row in np.argsort(recording_keys(ids), kind="stable").tolist():
            name = ids[row]
            path, split, header = self._files[name], self._splits[name], self._usable[name]
            key = f"{name}:{split}:{file_stamp(path)}:{self.audio!r}"
            read = partial(_read_file, path, header, self.audio, split, name)
            pieces.append(
                Piece(key, read, frames_after(header, self.audio) * self.audio.frame_bytes)
            )
        return pieces

    def other_inputs(self) -> object:
        return [self.settings, self._bad, [file_stamp(path) for path in self._tables.values()]]

    def inventory(self, known: dict[str, str] | None = None) -> dict[str, str]:
        known = known or {}
        rest = [name for name in self._files if name not in known]
        digests = thread_map(_source_digest, [self._files[name] for name in rest])
        return known | dict(zip(rest, digests, strict=True))

    def catalog(self, facts: Sequence[Facts]) -> Catalog:
        bad = self._bad | {found["id"]: found["error"] for found in facts if "error" in found}
        good = [found for found in facts if "error" not in found]
        if not good or (bad and not self._skip_bad):
            raise self._complaint(bad, can_skip=bool(good))
        labels: dict[str, dict[str, Sequence[Any]]] = defaultdict(dict)
        for name in (found["id"] for found in good):
            labels[self._splits[name]][name] = self._labels.values[name]
        if emptied := set(self._splits.values()) - set(labels):
            raise self._complaint(
                bad, can_skip=False, preface=f"Nothing is left of {emptied.pop()}. "
            )
        identity = {
            "kind": "audio",
            "settings": self.settings,
            "skipped": dict(sorted(bad.items())),
            "clipped": {found["id"]: found["clipped"] for found in good if found["clipped"]},
        }
        inventory = self.inventory({found["id"]: found["digest"] for found in good})
        return Catalog(Schema(self.audio, self._labels.labels), labels, identity, inventory)

    def _complaint(self, bad: dict[str, str], can_skip: bool, preface: str = "") -> SourceError:
        lines = "".join(f"\n  {name}: {problem}" for name, problem in sorted(bad.items()))
        skip = ", or give --skip-bad to leave them out" * can_skip
        return SourceError(
            f"{preface}These files in {self._path} cannot be used:{lines}\n"
            f"Repair or remove them{skip}. Files that are already decoded will not be again."
        )


def _wanted(name: str) -> bool:
    return name.endswith(AUDIO_SUFFIXES) or name == METADATA


def _source_digest(path: Path) -> str:
    try:
        return file_digest(path) if path.is_file() else "unreadable"
    except OSError:
        return "unreadable"


def _read_file(
    path: Path, header: Header, audio: AudioFormat, split: str, name: str, keep: Keep
) -> Facts:
    digest, decoder = _source_digest(path), Decoder(path, header, audio)
    try:
        keep(split, name, decoder)
    except BadFile as problem:
        return {"id": name, "error": str(problem)}
    return {"id": name, "digest": digest, "clipped": decoder.clipped}
