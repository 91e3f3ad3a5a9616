"""A folder that is being made, on a disk or in a bucket. Readers see it only once it is whole."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from nsynth_windowed.config import Config
from nsynth_windowed.store.bucket import Bucket
from nsynth_windowed.store.directory import Block, file_identity, write_file
from nsynth_windowed.store.manifest import MANIFEST, Describer, FileEntry
from nsynth_windowed.write.staging import Staging

# What makes readers, ours or TFDS's own, take a folder for prepared. In a bucket these come last.
COMMITTING_FILES = ("features.json", "dataset_info.json", MANIFEST)


@dataclass(frozen=True)
class Draft:
    """The place that a config's files are written to.

    Attributes:
        staging: Holds the files, or for a bucket only the record of which are finished.
        bucket: The folder itself, if it is at a URL. Having no manifest keeps it out of sight.
        cached: Whether the files are about to be read, and so are worth keeping in memory.
    """

    dataset: str
    config: Config
    staging: Staging
    bucket: Bucket | None = None
    cached: bool = False

    def write(self, name: str, blocks: Iterable[Block], records: int = 0) -> FileEntry:
        described = Describer(name, blocks, records)
        if self.bucket:
            self.bucket.write(name, described)
        else:
            path, scratch = self.staging.out.file(name), self.staging.scratch
            write_file(path, described, scratch, cached=self.cached)
        return described.entry

    def identity(self, name: str) -> str:
        """A text that changes when a written file does. Empty if there is none."""
        with suppress(FileNotFoundError):
            if self.bucket:
                return self.bucket.describe(name).tag
            return file_identity(self.staging.out.file(name))
        return ""


def withdraw(bucket: Bucket) -> None:
    """Take a folder at a URL out of sight, before any of its files changes."""
    bucket.delete(reversed(COMMITTING_FILES))


def delete_others(bucket: Bucket, names: Iterable[str]) -> None:
    """Delete what other builds left in a folder at a URL beside these files."""
    bucket.delete(set(bucket.find(0) or ()) - set(names))
