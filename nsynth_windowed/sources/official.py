"""The official NSynth files: from the manual folder, from earlier downloads, or from the web."""

import csv
import dataclasses
import hashlib
import json
import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from nsynth_windowed.config import DATASET, SPLITS, WindowConfig
from nsynth_windowed.errors import SourceError, listing
from nsynth_windowed.sources import nsynth, nsynth_labels
from nsynth_windowed.sources.archive import tar_members
from nsynth_windowed.sources.download import Remote, RemoteStream, download, partial_path
from nsynth_windowed.sources.source import Catalog, Facts, Keep

MIRROR_VARIABLE = "NSYNTH_WINDOWED_MIRROR"
NOTES_IN_SPLIT = {"train": 289_205, "valid": 12_678, "test": 4_096}
GANSYNTH_NOTES = 86_775
GANSYNTH_FILE = "nsynth-gansynth_splits.csv"
CHECKSUMS = resources.files("nsynth_windowed") / "checksums.tsv"
# The official host's own certificate is wrong, so https goes to the bucket behind it.
HTTPS_FALLBACK = "https://storage.googleapis.com/download.magenta.tensorflow.org/datasets/nsynth"


@dataclass(frozen=True)
class Places:
    """Where official files are looked for, in this order, and how they are fetched."""

    manual_dir: Path
    download_dir: Path
    mirror: str | None = None
    verify_ssl: bool = True
    # Only TFDS's own test case may put a few notes under the official name.
    accept_partial: bool = False


def archive_name(split: str) -> str:
    return f"nsynth-{split}.jsonwav.tar.gz"


def files_for(subset: str | None) -> list[str]:
    """The official files that a subset is made from."""
    if subset == "demo":
        return []
    archives = [archive_name(split) for split in SPLITS if subset in (None, "gansynth", split)]
    return [*archives, GANSYNTH_FILE] if subset == "gansynth" else archives


def remote_file(name: str, mirror: str | None = None) -> Remote:
    """A mirror replaces the official addresses: whoever sets one may not want those contacted."""
    rows = csv.reader(CHECKSUMS.read_text().splitlines(), delimiter="\t")
    url, size, sha256, _ = next(row for row in rows if row[3] == name)
    mirror = mirror or os.environ.get(MIRROR_VARIABLE)
    urls = (f"{mirror.rstrip('/')}/{name}",) if mirror else (url, f"{HTTPS_FALLBACK}/{name}")
    return Remote(name, int(size), sha256, urls)


class OfficialFile:
    def __init__(self, name: str, places: Places) -> None:
        self.places = places
        self.remote = dataclasses.replace(
            remote_file(name, places.mirror), verify_ssl=places.verify_ssl
        )
        self.manual_path = places.manual_dir / name
        self.download_path = places.download_dir / DATASET / name

    def downloaded(self) -> Path | None:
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
        return self.manual_path if self.manual_path.exists() else self.downloaded()

    def bytes_to_download(self) -> int:
        partial = partial_path(self.download_path)
        have = partial.stat().st_size if partial.exists() else 0
        return 0 if self.local() else self.remote.size - have

    def forget_download(self) -> None:
        for path in filter(None, [self.downloaded(), partial_path(self.download_path)]):
            path.unlink(missing_ok=True)

    @contextmanager
    def advice_on_failure(self) -> Iterator[None]:
        try:
            yield
        except SourceError as error:
            raise SourceError(
                f"{error} Run the command again to resume, set {MIRROR_VARIABLE} to a mirror, or "
                f"put the file in the manual folder, {self.places.manual_dir}. With no network, "
                f"try the synthetic subset: {DATASET}/{WindowConfig(subset='demo').name}."
            ) from None

    @contextmanager
    def fetched(self) -> Iterator[Path]:
        """The file on disk. If it then proves bad and is a download, it is not kept."""
        if not (path := self.local()):
            path = self.download_path
            with self.advice_on_failure():
                download(self.remote, path)
        try:
            if (size := path.stat().st_size) != self.remote.size:
                raise SourceError(
                    f"{path} has {size:,} bytes, and the official file has {self.remote.size:,} "
                    f"with the checksum {self.remote.sha256}. Get it again, or {_own_name(path)}"
                )
            yield path
        except SourceError as error:
            if path == self.manual_path:
                raise
            self.forget_download()
            raise SourceError(f"{error} The bad download was deleted; run this again.") from None


class OfficialSplit(nsynth.Notes):
    """One complete split. With `streamed` set, a download is decoded without being stored."""

    kind = "nsynth"

    def __init__(self, split: str, places: Places) -> None:
        self.split, self.places = split, places
        self.archive = OfficialFile(archive_name(split), places)
        self.streamed = False
        folder = places.manual_dir / f"nsynth-{split}"
        # An archive has a checksum, so it is trusted before a folder is.
        self.folder = folder if folder.is_dir() and not self.archive.local() else None
        self.where = str(self.folder or self.archive.local() or self.archive.remote.name)
        self._files = nsynth.layout_files(folder) if self.folder else []
        if self.folder:
            self._require_all(sum(file.name != nsynth.EXAMPLES for file in self._files))

    def _require_all(self, notes: int) -> None:
        if notes != NOTES_IN_SPLIT[self.split] and not self.places.accept_partial:
            raise SourceError(
                f"{self.where} has {notes:,} notes, and NSynth's {self.split} split has "
                f"{NOTES_IN_SPLIT[self.split]:,}. Only whole splits get the official name. "
                f"Complete it, or {_own_name(self.where)}"
            )

    def bytes_to_download(self) -> int:
        return 0 if self.folder else self.archive.bytes_to_download()

    def expected_notes(self) -> int:
        return len(self._files) or NOTES_IN_SPLIT[self.split]

    def stamp(self) -> str:
        return nsynth.files_stamp(self._files) if self.folder else self.archive.remote.sha256

    def members(self) -> nsynth.Members:
        remote = self.archive.remote
        if self.folder:
            yield from nsynth.folder_members(self._files)
        elif self.streamed and not self.archive.local():
            self.archive.forget_download()
            with self.archive.advice_on_failure(), RemoteStream(remote, remote.urls) as stream:
                yield from tar_members(stream, remote.name, remote.size, remote.sha256)
        else:
            with self.archive.fetched() as path, path.open("rb", buffering=0) as file:
                yield from tar_members(file, str(path), remote.size, remote.sha256)

    def read(self, keep: Keep) -> Facts:
        facts = super().read(keep)
        self._require_all(len(facts["labels"].get(self.split, ())))
        if facts["lengths"] != [nsynth_labels.NOTE_SAMPLES]:
            raise SourceError(
                f"{self.where} has notes of {listing(facts['lengths'])} samples, and NSynth's "
                f"all have {nsynth_labels.NOTE_SAMPLES}. Extract it again, or "
                f"{_own_name(self.where)}"
            )
        # The split's fingerprint says what a folder held; only an archive has a checksum.
        return facts | {"sha256": None if self.folder else self.stamp()}

    def catalog(self, facts: Sequence[Facts]) -> Catalog:
        identity = {"kind": self.kind, "archives": {self.split: facts[0]["sha256"]}}
        return dataclasses.replace(super().catalog(facts), identity=identity)


def gansynth_ids(file: OfficialFile) -> dict[str, list[str]]:
    """The notes of each of GANSynth's splits, which draw on all three of NSynth's."""
    with file.fetched() as path:
        content = path.read_bytes()
        if (found := hashlib.sha256(content).hexdigest()) != file.remote.sha256:
            raise SourceError(
                f"{path} has the SHA-256 {found}, not the official {file.remote.sha256}. "
                "Get it again."
            )
    ids: dict[str, list[str]] = {split: [] for split in SPLITS}
    for row in csv.DictReader(content.decode().splitlines()):
        ids[row["split"]].append(row["id"])
    return ids


def _own_name(source: object) -> str:
    return (
        "build it under a name of your own: "
        f"nsynth-windowed build {WindowConfig().name} --source {shlex.quote(str(source))} "
        "--name my_notes"
    )
