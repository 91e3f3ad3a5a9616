"""The source that is built in: NSynth's splits, GANSynth's choice among them, and the demo."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from nsynth_windowed.config import DATASET, SPLITS, Config
from nsynth_windowed.errors import SourceError, UsageError, reading_from
from nsynth_windowed.progress import bar
from nsynth_windowed.schema import Schema
from nsynth_windowed.sources.archive import Members
from nsynth_windowed.sources.nsynth import stream
from nsynth_windowed.sources.nsynth.classes import NOTE_SAMPLES, NOTES_IN_SPLIT, SCHEMA
from nsynth_windowed.sources.nsynth.demo import Demo
from nsynth_windowed.sources.nsynth.official_files import (
    GANSYNTH_FILE,
    OfficialFile,
    archive_name,
    own_name_advice,
    remote_file,
)
from nsynth_windowed.sources.recording import Notices, Source
from nsynth_windowed.store.directory import PathLike, file_identity, local_path
from nsynth_windowed.store.fingerprint import digest_of
from nsynth_windowed.store.notes import Notes, pick_notes
from nsynth_windowed.store.origin import Origin

GANSYNTH_NOTES = 86_775


@dataclass(frozen=True)
class NSynth:
    """NSynth as a source. Its files are looked for in these two folders, and then on the web."""

    manual_dir: Path
    download_dir: Path
    mirror: str | None = None
    verify_ssl: bool = True

    def file(self, name: str) -> OfficialFile:
        remote = remote_file(name, self.mirror, self.verify_ssl)
        return OfficialFile(remote, self.manual_dir / name, self.download_dir / DATASET / name)

    def extracted_folder(self, split: str) -> Path | None:
        """A split's folder in the manual folder. An archive there goes first, for its checksum."""
        folder = self.manual_dir / f"nsynth-{split}"
        has_archive = (self.manual_dir / archive_name(split)).exists()
        return folder if folder.is_dir() and not has_archive else None

    def web_archive(self, notes: Config) -> OfficialFile | None:
        """The archive that some notes are decoded from, unless the manual folder has them."""
        if notes.subset not in SPLITS or self.extracted_folder(notes.subset):
            return None
        archive = self.file(archive_name(notes.subset))
        return None if archive.manual_path.exists() else archive

    def source(self, notes: Config) -> Source:
        """What the notes of one split, or of the demo, are decoded from."""
        assert notes.subset
        return Demo() if notes.subset == "demo" else OfficialSplit(notes.subset, self)

    @property
    def selection_list(self) -> OfficialFile:
        return self.file(GANSYNTH_FILE)

    def select(self, parts: Sequence[Notes], split: str) -> Notes:
        """The notes of one of GANSynth's splits, which draw on all three of NSynth's."""
        rows = csv.DictReader(self.selection_list.text().splitlines())
        return pick_notes(parts, [row["id"] for row in rows if row["split"] == split])


def built_in_source(
    name: str,
    root: Path,
    manual_dir: PathLike | None = None,
    download_dir: PathLike | None = None,
    mirror: str | None = None,
    verify_ssl: bool = True,
) -> NSynth | None:
    """A dataset's own source, if it has one, with the folders that TFDS has by default."""
    downloads = local_path(download_dir or root / "downloads")
    manual = local_path(manual_dir or downloads / "manual")
    if manual_dir and not manual.is_dir():
        # Going on would start a download of up to 25 GB over a slip of the finger.
        raise UsageError(f"The manual folder {manual} is not a folder. Check its path.")
    return NSynth(manual, downloads, mirror, verify_ssl) if name == DATASET else None


class OfficialSplit(stream.Stream):
    """One complete split of NSynth, from its archive or from an extracted folder."""

    def __init__(self, split: str, nsynth: NSynth) -> None:
        self._split, self._files = split, None
        self.archive: OfficialFile | None = nsynth.file(archive_name(split))
        folder, sha256 = nsynth.extracted_folder(split), self.archive.remote.sha256
        where, key = str(self.archive.local() or self.archive.remote.name), sha256
        if folder:
            notes = sorted((folder / "audio").glob("[!.]*.[wW][aA][vV]"))
            self._files, self.archive = [*folder.glob(stream.EXAMPLES), *notes], None
            where, key = str(folder), self._folder_key()
            self._require_all(len(notes), where)
        origin = Origin("nsynth", archives={split: sha256 if self.archive else None})
        super().__init__(where, key, NOTES_IN_SPLIT[split], origin)

    def _folder_key(self) -> str:
        return digest_of(ascii([file_identity(file) for file in self._files or ()]).encode())

    def _require_all(self, notes: int, where: str) -> None:
        if notes != NOTES_IN_SPLIT[self._split]:
            raise SourceError(
                f"{where} has {notes:,} notes, and NSynth's {self._split} split has "
                f"{NOTES_IN_SPLIT[self._split]:,}. Only whole splits get the official name. "
                f"Complete it, or {own_name_advice(where)}"
            )

    def members(self) -> Members:
        if self.archive:
            yield from self.archive.members()
            return
        files = self._files or []
        with bar("Reading notes", len(files), " files") as progress:
            for file in files:
                with reading_from(file):
                    content = file.read_bytes()
                if file.name != stream.EXAMPLES and len(content) // 1000 != NOTE_SAMPLES // 500:
                    raise SourceError(
                        f"{file} has {len(content):,} bytes, and NSynth's notes all have "
                        f"{NOTE_SAMPLES} samples. Extract it again, or "
                        f"{own_name_advice(self.where)}"
                    )
                folders = ["audio"] if file.name != stream.EXAMPLES else []
                yield PurePosixPath(f"nsynth-{self._split}", *folders, file.name), content
                progress.update()

    def require_storable(self, notices: Notices) -> None:
        if self._files and self._folder_key() != self.parts()[0].key:
            raise SourceError(f"{self.where} changed while it was being read. Run this again.")


def schema_and_kind(config: Config) -> tuple[Schema, str]:
    """What a config's recordings will be like, and the kind of their source, before any build."""
    return SCHEMA, "demo" if config.subset == "demo" else "nsynth"


def share_used(config: Config) -> float:
    """How much of the three splits a config uses, if it is cut from those."""
    return GANSYNTH_NOTES / sum(NOTES_IN_SPLIT.values()) if config.is_selection else 1


def smaller_splits(config: Config) -> dict[str, int]:
    """The splits that are a much smaller download than a config, with their sizes."""
    splits = () if config.subset in ("test", "valid", "demo") else ("test", "valid")
    return {split: remote_file(archive_name(split)).size for split in splits}
