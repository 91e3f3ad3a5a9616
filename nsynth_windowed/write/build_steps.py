"""The steps that a build is made of. Each says what it does, as a dry run prints it."""

from collections.abc import Mapping
from dataclasses import dataclass

from nsynth_windowed.config import Config
from nsynth_windowed.errors import listing
from nsynth_windowed.progress import size_text
from nsynth_windowed.sources.nsynth.official_files import OfficialFile
from nsynth_windowed.sources.recording import Source
from nsynth_windowed.store.directory import Directory
from nsynth_windowed.store.folder import Folder
from nsynth_windowed.write.sharding import Sharding

# For each split, the local notes that it is cut from, as (config, split). None stands for all the
# splits of a source that has yet to be decoded.
Inputs = Mapping[str, tuple[tuple[Config, str], ...]] | None


@dataclass(frozen=True)
class Download:
    file: OfficialFile
    is_anew: bool = False
    is_streamed: bool = False

    @property
    def size(self) -> int:
        is_all = self.is_anew or self.is_streamed
        return self.file.remote.size if is_all else self.file.bytes_to_download()

    def __str__(self) -> str:
        where = f"into {self.file.download_path.parent}"
        if self.is_streamed:
            where = "as it is decoded, keeping no part of it"
        return f"Download {self.file.remote.name} ({size_text(self.size)}) {where}"


@dataclass(frozen=True)
class Decode:
    config: Config
    source: Source
    sharding: Sharding
    is_read_next: bool

    def __str__(self) -> str:
        return f"Decode the source into {self.config.name}"


@dataclass(frozen=True)
class Fetch:
    original: Folder

    def __str__(self) -> str:
        return f"Copy {self.original} ({size_text(self.original.size)}) into the work folder"


@dataclass(frozen=True)
class FindWindows:
    config: Config
    inputs: Inputs
    root: Directory

    def __str__(self) -> str:
        return f"Find the windows of {self.config.name}"


@dataclass(frozen=True)
class Write:
    config: Config
    inputs: Inputs
    root: Directory
    sharding: Sharding

    def __str__(self) -> str:
        return f"Write the shards of {self.config.name} ({listing(self.inputs or ['all splits'])})"


@dataclass(frozen=True)
class Link:
    """Gives a config the shards of a local one: some `splits`, or all. A bucket gets copies."""

    config: Config
    splits: tuple[str, ...] | None
    root: Directory
    original: Config

    def __str__(self) -> str:
        verb = "Upload" if self.root.is_remote else "Link"
        splits = listing(self.splits or ["all splits"])
        return f"{verb} the shards of {self.original.name} ({splits}) as {self.config.name}"


@dataclass(frozen=True)
class Commit:
    configs: tuple[Config, ...]
    root: Directory
    replaced: tuple[Config, ...]

    def __str__(self) -> str:
        replacing = f", replacing {listing(c.name for c in self.replaced)}" if self.replaced else ""
        return f"Commit {listing(c.name for c in self.configs)} to {self.root}{replacing}"


BuildStep = Download | Decode | Fetch | FindWindows | Write | Link | Commit
