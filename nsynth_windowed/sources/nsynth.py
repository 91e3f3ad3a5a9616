"""Notes in NSynth's layout, `nsynth-<split>/audio/<id>.wav` and `nsynth-<split>/examples.json`."""

import abc
import io
import wave
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from nsynth_windowed.errors import SourceError, listing
from nsynth_windowed.progress import bar
from nsynth_windowed.schema import Array, Schema
from nsynth_windowed.sources import nsynth_labels
from nsynth_windowed.sources.archive import tar_members
from nsynth_windowed.sources.source import (
    SPLIT_FOLDERS,
    Catalog,
    Facts,
    Keep,
    Piece,
    Source,
    Survey,
    UserSource,
    file_stamp,
)
from nsynth_windowed.store.files import digest_of

Members = Iterator[tuple[PurePosixPath, bytes]]
EXAMPLES = "examples.json"
# Both from the official test split: 92,840 of 118,784 windows, and 4,096 notes in 350 MB.
_SOUND_SHARE = 0.78
_PACKED_NOTE_BYTES = 85_000


class Notes(Source):
    """Reads files in any order: the labels may come last."""

    audio = nsynth_labels.AUDIO
    kind: str
    where: str

    @abc.abstractmethod
    def members(self) -> Members: ...

    @abc.abstractmethod
    def stamp(self) -> str:
        """Changes when the members do."""

    @abc.abstractmethod
    def expected_notes(self) -> int: ...

    def survey(self) -> Survey:
        lengths = np.full(self.expected_notes(), nsynth_labels.NOTE_SAMPLES)
        return Survey(nsynth_labels.SCHEMA, lengths, _SOUND_SHARE)

    def pieces(self) -> list[Piece]:
        return [Piece(self.stamp(), self.read)]

    def _parts(self) -> Iterator[tuple[str, PurePosixPath, bytes]]:
        """The members that matter, each with its split."""
        for path, content in self.members():
            is_note = path.suffix.lower() == ".wav" and path.parent.name == "audio"
            if (is_note or path.name == EXAMPLES) and not path.name.startswith("."):
                folder = path.parent.parent if is_note else path.parent
                yield _split_of(folder.name), path, content

    def read(self, keep: Keep) -> Facts:
        labels: dict[str, dict[str, Any]] = defaultdict(dict)
        lengths: dict[str, dict[str, int]] = defaultdict(dict)
        inventory, may_change = {}, isinstance(self, UserSource)
        for split, path, content in self._parts():
            where = f"{path} in {self.where}"
            if (key := f"{split}/{path.name}") in inventory:
                raise SourceError(f"{where} is the second {key}. Remove one of them.")
            inventory[key] = digest_of(content) if may_change else ""
            if path.name == EXAMPLES:
                labels[split] = nsynth_labels.parse_examples(content, where)
            else:
                samples = _samples(content, where)
                lengths[split][path.stem] = len(samples)
                keep(split, path.stem, [samples])
        self._require_pairs(labels, lengths)
        sizes = sorted({size for split in lengths.values() for size in split.values()})
        return {"labels": labels, "lengths": sizes, "inventory": inventory if may_change else {}}

    def _require_pairs(self, labels: dict[str, Any], notes: dict[str, Any]) -> None:
        for split in {*labels, *notes}:
            if unlabelled := notes[split].keys() - labels[split].keys():
                raise SourceError(
                    f"In {self.where}, these notes of {split} have no entry in {EXAMPLES}: "
                    f"{listing(sorted(unlabelled))}. Add the entries or remove the files."
                )
            if absent := labels[split].keys() - notes[split].keys():
                raise SourceError(
                    f"In {self.where}, these entries of {split}'s {EXAMPLES} have no WAV: "
                    f"{listing(sorted(absent))}. Add the files or remove the entries."
                )
        if not any(notes.values()):
            raise SourceError(
                f"{self.where} holds no notes as nsynth-<split>/audio/<id>.wav beside an "
                f"{EXAMPLES}. For other audio, extract it and give the folder."
            )

    def catalog(self, facts: Sequence[Facts]) -> Catalog:
        (found,) = facts
        length = found["lengths"][0] if len(found["lengths"]) == 1 else None
        schema = Schema(self.audio, nsynth_labels.LABELS, length)
        labels = {split: notes for split, notes in found["labels"].items() if notes}
        return Catalog(schema, labels, {"kind": self.kind}, found["inventory"])


class UserNotes(Notes, UserSource):
    """Any folder or archive in the layout, under a name of the user's."""

    kind = "nsynth_layout"

    def __init__(self, path: Path) -> None:
        self.path, self.where = path, str(path)

    @cached_property
    def _files(self) -> list[Path]:
        return [file for folder in split_folders(self.path) for file in layout_files(folder)]

    def members(self) -> Members:
        if self.path.is_dir():
            yield from folder_members(self._files)
        else:
            with self.path.open("rb", buffering=0) as file:
                yield from tar_members(file, self.where, self.path.stat().st_size or None)

    def stamp(self) -> str:
        return files_stamp(self._files if self.path.is_dir() else [self.path])

    def expected_notes(self) -> int:
        if self.path.is_dir():
            return max(1, len(self._files) - 1)
        return self.path.stat().st_size // _PACKED_NOTE_BYTES + 1

    def inventory(self) -> dict[str, str]:
        return {f"{split}/{path.name}": digest_of(data) for split, path, data in self._parts()}


def split_folders(path: Path) -> list[Path]:
    """`path` or its subfolders, where they are in the layout."""

    def in_layout(folder: Path) -> bool:
        is_official = folder.name.startswith("nsynth-") and folder.name[7:] in SPLIT_FOLDERS
        return (folder / "audio").is_dir() and (is_official or (folder / EXAMPLES).exists())

    return [path] if in_layout(path) else sorted(filter(in_layout, path.iterdir()))


def layout_files(folder: Path) -> list[Path]:
    """The labels come first, so that a fault in them shows at once."""
    return [*folder.glob(EXAMPLES), *sorted((folder / "audio").glob("[!.]*.[wW][aA][vV]"))]


def files_stamp(files: Sequence[Path]) -> str:
    return digest_of(ascii([(str(file), file_stamp(file)) for file in files]).encode())


def folder_members(files: Sequence[Path]) -> Members:
    with bar("Reading notes", len(files), " files") as progress:
        for file in files:
            yield PurePosixPath(*file.parts[-3:]), file.read_bytes()
            progress.update()


def _split_of(folder: str) -> str:
    return SPLIT_FOLDERS.get(folder.lower().removeprefix("nsynth-"), "train")


def _samples(content: bytes, where: str) -> Array:
    try:
        with wave.open(io.BytesIO(content)) as wav:
            found = (wav.getframerate(), wav.getnchannels(), 8 * wav.getsampwidth())
            promised = wav.getnframes()
            data = wav.readframes(promised)
    except (wave.Error, EOFError, RuntimeError) as error:
        raise SourceError(f"{where} is no PCM WAV file ({error}). Replace it.") from None
    if found != (nsynth_labels.AUDIO.rate, 1, 16):
        raise SourceError(
            f"{where} has {found[0]} Hz, {found[1]} channel(s) and {found[2]} bits; NSynth's notes "
            "have 16000 Hz, 1 channel and 16 bits. Convert it, or give its audio/ folder as the "
            "--source, with --rate and --channels."
        )
    if not data or len(data) != 2 * promised:
        raise SourceError(
            f"{where} is empty or cut: {len(data) // 2:,} of {promised:,} samples. Replace it."
        )
    return np.frombuffer(data, "<i2")
