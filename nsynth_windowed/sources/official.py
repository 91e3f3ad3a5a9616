"""The dataset whose source is built in: where its files come from, and what its subsets are."""

import csv
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import resources
from pathlib import Path, PurePosixPath

from nsynth_windowed.config import DATASET, NOTES, SPLITS, Config
from nsynth_windowed.errors import SourceError, UsageError, call, listing
from nsynth_windowed.progress import bar
from nsynth_windowed.schema import Schema
from nsynth_windowed.sources import nsynth
from nsynth_windowed.sources.archive import Members, tar_members
from nsynth_windowed.sources.demo import Demo
from nsynth_windowed.sources.download import Remote, RemoteStream, download, partial_path
from nsynth_windowed.sources.nsynth_labels import NOTE_SAMPLES, NOTES_IN_SPLIT, SCHEMA
from nsynth_windowed.sources.recording import Remarks, Source
from nsynth_windowed.store.catalog import Catalog
from nsynth_windowed.store.directory import PathLike, file_identity, local_path
from nsynth_windowed.store.fingerprint import digest_of
from nsynth_windowed.store.notes import Notes, pick_notes

MIRROR_VARIABLE = "NSYNTH_WINDOWED_MIRROR"
GANSYNTH_NOTES = 86_775
GANSYNTH_FILE = "nsynth-gansynth_splits.csv"
CHECKSUMS = resources.files("nsynth_windowed") / "checksums.tsv"
# The official host's own certificate is wrong, so https goes to the bucket behind it.
HTTPS_FALLBACK = "https://storage.googleapis.com/download.magenta.tensorflow.org/datasets/nsynth"


@dataclass(frozen=True)
class Supply:
    """Where official files are looked for, in this order, and how they are fetched."""

    manual_dir: Path
    download_dir: Path
    mirror: str | None = None
    verify_ssl: bool = True

    @classmethod
    def at(
        cls,
        root: Path,
        manual_dir: PathLike | None = None,
        download_dir: PathLike | None = None,
        mirror: str | None = None,
        verify_ssl: bool = True,
    ) -> "Supply":
        """The supply of a data folder, with the defaults that TFDS has."""
        downloads = local_path(download_dir or root / "downloads")
        manual = local_path(manual_dir or downloads / "manual")
        if manual_dir and not manual.is_dir():
            # Going on would start a download of up to 25 GB over a slip of the finger.
            raise UsageError(f"The manual folder {manual} is not a folder. Check its path.")
        return cls(manual, downloads, mirror, verify_ssl)


def archive_name(split: str) -> str:
    return f"nsynth-{split}.jsonwav.tar.gz"


def remote_files(subset: str | None) -> list[Remote]:
    """The official files that a subset is made from."""
    names = [archive_name(split) for split in SPLITS if subset in (None, "gansynth", split)]
    if subset == "gansynth":
        names.append(GANSYNTH_FILE)
    return list(map(_remote_file, names))


def _remote_file(name: str, mirror: str | None = None, verify_ssl: bool = True) -> Remote:
    rows = csv.reader(CHECKSUMS.read_text().splitlines(), delimiter="\t")
    url, size, sha256, _ = next(row for row in rows if row[3] == name)
    # A mirror replaces the official addresses: whoever sets one may not want those contacted.
    mirror = mirror or os.environ.get(MIRROR_VARIABLE)
    urls = (f"{mirror.rstrip('/')}/{name}",) if mirror else (url, f"{HTTPS_FALLBACK}/{name}")
    return Remote(name, int(size), sha256, urls, verify_ssl)


class OfficialFile:
    """One of the official files: in the manual folder, downloaded earlier, or on the web."""

    def __init__(self, name: str, supply: Supply) -> None:
        self.remote = _remote_file(name, supply.mirror, supply.verify_ssl)
        self.manual_path = supply.manual_dir / name
        self.download_path = supply.download_dir / DATASET / name

    def _downloaded(self) -> Path | None:
        """Our own download, or that of `tfds build --download_only`, which has a name of TFDS's."""
        if self.download_path.exists():
            return self.download_path
        for note in self.download_path.parent.glob("*.INFO"):
            with suppress(ValueError, KeyError):
                checksum = json.loads(note.read_text())["url_info"]["checksum"]
                if checksum == self.remote.sha256 and note.with_suffix("").exists():
                    return note.with_suffix("")
        return None

    def local(self) -> Path | None:
        return self.manual_path if self.manual_path.exists() else self._downloaded()

    def bytes_to_download(self) -> int:
        partial = partial_path(self.download_path)
        return self.remote.size - (partial.stat().st_size if partial.exists() else 0)

    def download(self) -> None:
        with self._advice_on_failure():
            download(self.remote, self.download_path)

    def forget_download(self) -> None:
        for path in filter(None, [self._downloaded(), partial_path(self.download_path)]):
            path.unlink(missing_ok=True)

    @contextmanager
    def _advice_on_failure(self) -> Iterator[None]:
        try:
            yield
        except SourceError as error:
            raise SourceError(
                f"{error} Run the command again to resume, set {MIRROR_VARIABLE} to a mirror, or "
                f"put the file in the manual folder, {self.manual_path.parent}. With no network, "
                f"try the synthetic subset: {DATASET}/{Config(subset='demo').name}."
            ) from None

    @contextmanager
    def checked(self, path: Path) -> Iterator[None]:
        """Read the local file. If it proves bad and is a download, it is not kept."""
        try:
            size = path.stat().st_size
            if size != self.remote.size:
                raise SourceError(
                    f"{path} has {size:,} bytes, and the official file has {self.remote.size:,} "
                    f"with the checksum {self.remote.sha256}. Get it again, or {_own_name(path)}"
                )
            yield
        except SourceError as error:
            if path == self.manual_path:
                raise
            self.forget_download()
            raise SourceError(f"{error} The bad download was deleted; run this again.") from None

    def members(self) -> Members:
        """The archive's files. With no local copy they stream from the web, and none is kept."""
        remote, path = self.remote, self.local()
        if path:
            with self.checked(path), path.open("rb", buffering=0) as file:
                yield from tar_members(file, str(path), remote.size, remote.sha256)
        else:
            self.forget_download()
            with self._advice_on_failure(), RemoteStream(remote, remote.urls) as stream:
                yield from tar_members(stream, remote.name, remote.size, remote.sha256)


class OfficialSplit(nsynth.Stream):
    """One complete split of NSynth, from its archive or from an extracted folder."""

    def __init__(self, split: str, supply: Supply) -> None:
        self._split, self._files = split, None
        self.archive: OfficialFile | None = OfficialFile(archive_name(split), supply)
        folder, sha256 = supply.manual_dir / f"nsynth-{split}", self.archive.remote.sha256
        where, key = str(self.archive.local() or self.archive.remote.name), sha256
        # In the manual folder, an archive is trusted before a folder is, as it has a checksum.
        if folder.is_dir() and not self.archive.manual_path.exists():
            notes = sorted((folder / "audio").glob("[!.]*.[wW][aA][vV]"))
            self._files, self.archive = [*folder.glob(nsynth.EXAMPLES), *notes], None
            where, key = str(folder), self._folder_key()
            self._require_all(len(notes), where)
        origin = {"kind": "nsynth", "archives": {split: sha256 if self.archive else None}}
        super().__init__(where, key, NOTES_IN_SPLIT[split], origin)

    def _folder_key(self) -> str:
        return digest_of(ascii([file_identity(file) for file in self._files or ()]).encode())

    def _require_all(self, notes: int, where: str) -> None:
        if notes != NOTES_IN_SPLIT[self._split]:
            raise SourceError(
                f"{where} has {notes:,} notes, and NSynth's {self._split} split has "
                f"{NOTES_IN_SPLIT[self._split]:,}. Only whole splits get the official name. "
                f"Complete it, or {_own_name(where)}"
            )

    def members(self) -> Members:
        if self.archive:
            yield from self.archive.members()
            return
        files = self._files or []
        with bar("Reading notes", len(files), " files") as progress:
            for file in files:
                content = file.read_bytes()
                if file.name != nsynth.EXAMPLES and len(content) // 1000 != NOTE_SAMPLES // 500:
                    raise SourceError(
                        f"{file} has {len(content):,} bytes, and NSynth's notes all have "
                        f"{NOTE_SAMPLES} samples. Extract it again, or {_own_name(self.where)}"
                    )
                folders = ["audio"] if file.name != nsynth.EXAMPLES else []
                yield PurePosixPath(f"nsynth-{self._split}", *folders, file.name), content
                progress.update()

    def conclude(self, remarks: Remarks) -> None:
        if self._files and self._folder_key() != self.parts()[0].key:
            raise SourceError(f"{self.where} changed while it was being read. Run this again.")


def _own_name(source: object) -> str:
    build = call("build", Config().name, source=str(source), name="my_notes")
    return f"build it under a name of your own: {build}"


def schema_and_kind(config: Config) -> tuple[Schema, str]:
    """What a config's recordings will be like, and the kind of their source, before any build."""
    return SCHEMA, "demo" if config.subset == "demo" else "nsynth"


def built_in_source(notes: Config, supply: Supply) -> Source:
    """The source that one of the configs of `inputs_of` is decoded from."""
    assert notes.subset
    return Demo() if notes.subset == "demo" else OfficialSplit(notes.subset, supply)


def inputs_of(catalog: Catalog, config: Config, split: str) -> list[tuple[Config, str]]:
    """The notes, as (config, split), that hold a split's recordings or would once decoded."""
    if not catalog.is_official:
        return [(NOTES, split)]
    if config.subset == "demo":
        return [(config.notes, split)]
    if config.subset != "gansynth":
        return [(NOTES.replace(subset=split), split)]
    if catalog.holders(config.notes, split):
        return [(config.notes, split)]
    return [(NOTES.replace(subset=part), part) for part in SPLITS]


def is_selection(config: Config) -> bool:
    """Whether a config's recordings are picked from other notes, and not decoded for it."""
    return config.subset == "gansynth"


def selected_share(config: Config) -> float:
    """How much of its inputs a config uses."""
    return GANSYNTH_NOTES / sum(NOTES_IN_SPLIT.values()) if is_selection(config) else 1


def missing_lists(
    catalog: Catalog, config: Config, split: str, supply: Supply
) -> list[OfficialFile]:
    """The files beside the notes that a split needs, and that are not at hand."""
    if len(inputs_of(catalog, config, split)) == 1:
        return []
    file = OfficialFile(GANSYNTH_FILE, supply)
    return [] if file.local() else [file]


def open_notes(catalog: Catalog, config: Config, split: str, supply: Supply) -> Notes | None:
    """The checked recordings that a split is cut from, or None if they are not all prepared."""
    inputs = inputs_of(catalog, config, split)
    if missing_lists(catalog, config, split, supply) or not all(
        catalog.holders(*i) for i in inputs
    ):
        return None
    parts = []
    for notes, part in inputs:
        folder = catalog.whole_holder(notes, part)
        assert folder
        parts.append(Notes.in_folder(folder, part))
    if len(parts) == 1:
        return parts[0]
    try:
        return pick_notes(parts, _gansynth_ids(OfficialFile(GANSYNTH_FILE, supply), split))
    except KeyError as error:
        raise SourceError(
            f"GANSynth's note {error} is in none of {listing(p.folders[0] for p in parts)}. Make "
            f"them again from the official archives: {call('build', 'notes', overwrite=True)}"
        ) from None


def _gansynth_ids(file: OfficialFile, split: str) -> list[str]:
    """The notes of one of GANSynth's splits, which draw on all three of NSynth's."""
    path = file.local()
    assert path
    with file.checked(path):
        content = path.read_bytes()
        found = hashlib.sha256(content).hexdigest()
        if found != file.remote.sha256:
            raise SourceError(
                f"{path} has the SHA-256 {found}, not the official {file.remote.sha256}. "
                "Get it again."
            )
    rows = csv.DictReader(content.decode().splitlines())
    return [row["id"] for row in rows if row["split"] == split]
