"""NSynth's official files, and where each comes from."""

import csv
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from nsynth_windowed.config import DATASET, SPLITS, Config
from nsynth_windowed.errors import SourceError, call, reading_from, writing_to
from nsynth_windowed.sources.archive import Members, tar_members
from nsynth_windowed.sources.nsynth.download import Remote, RemoteStream, download, partial_path

MIRROR_VARIABLE = "NSYNTH_WINDOWED_MIRROR"
GANSYNTH_FILE = "nsynth-gansynth_splits.csv"
CHECKSUMS = resources.files("nsynth_windowed") / "checksums.tsv"
# The official host's own certificate is wrong, so https goes to the bucket behind it.
HTTPS_FALLBACK = "https://storage.googleapis.com/download.magenta.tensorflow.org/datasets/nsynth"


def archive_name(split: str) -> str:
    return f"nsynth-{split}.jsonwav.tar.gz"


def remote_files(subset: str | None) -> list[Remote]:
    """The official files that a subset is made from."""
    names = [archive_name(split) for split in SPLITS if subset in (None, "gansynth", split)]
    if subset == "gansynth":
        names.append(GANSYNTH_FILE)
    return list(map(remote_file, names))


def remote_file(name: str, mirror: str | None = None, verify_ssl: bool = True) -> Remote:
    rows = csv.reader(CHECKSUMS.read_text().splitlines(), delimiter="\t")
    url, size, sha256, _ = next(row for row in rows if row[3] == name)
    # A mirror replaces the official addresses: whoever sets one may not want those contacted.
    mirror = mirror or os.environ.get(MIRROR_VARIABLE)
    urls = (f"{mirror.rstrip('/')}/{name}",) if mirror else (url, f"{HTTPS_FALLBACK}/{name}")
    return Remote(name, int(size), sha256, urls, verify_ssl)


@dataclass(frozen=True)
class OfficialFile:
    """One of the official files: in the manual folder, downloaded earlier, or on the web."""

    remote: Remote
    manual_path: Path
    download_path: Path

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
        """Fetch the file, unless another process has done so meanwhile."""
        if not self.local():
            with self._advice_on_failure(), writing_to(self.download_path):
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
        """Read the local file. A download that proves not to be the official one is deleted."""
        try:
            with reading_from(path):
                size = path.stat().st_size
            if size != self.remote.size:
                raise SourceError(
                    f"{path} has {size:,} bytes, and the official file has {self.remote.size:,} "
                    f"with the checksum {self.remote.sha256}. Get it again, or "
                    f"{own_name_advice(path)}"
                )
            yield
        except SourceError as error:
            if path == self.manual_path or _sha256(path) == self.remote.sha256:
                raise
            self.forget_download()
            raise SourceError(f"{error} The bad download was deleted; run this again.") from None

    def text(self) -> str:
        """All of a small file that is at hand."""
        path = self.local()
        assert path
        with self.checked(path):
            if (found := _sha256(path)) != self.remote.sha256:
                raise SourceError(
                    f"{path} has the SHA-256 {found}, not the official {self.remote.sha256}. "
                    "Get it again."
                )
        return path.read_text(encoding="utf-8")

    def members(self) -> Members:
        """The archive's files. With no local copy they stream from the web, and none is kept."""
        remote, path = self.remote, self.local()
        if path:
            with self.checked(path), reading_from(path), path.open("rb", buffering=0) as file:
                yield from tar_members(file, str(path), remote.size, remote.sha256)
        else:
            with self._advice_on_failure(), RemoteStream(remote, remote.urls) as stream:
                yield from tar_members(stream, remote.name, remote.size, remote.sha256)


def _sha256(path: Path) -> str:
    with reading_from(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def own_name_advice(source: object) -> str:
    build = call("build", Config().name, source=str(source), name="my_notes")
    return f"build it under a name of your own: {build}"
