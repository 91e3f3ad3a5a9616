"""How to build. None of this changes a fingerprint."""

from dataclasses import dataclass, field
from pathlib import Path

from nsynth_windowed.errors import UsageError, whole_number
from nsynth_windowed.progress import size_text
from nsynth_windowed.sources.official import Places
from nsynth_windowed.store.dataset import PathLike, local_path
from nsynth_windowed.store.manifest import SplitEntry
from nsynth_windowed.write.executors import Executor, Threads

# With fewer shards, TFDS's interleave of 16 files makes the same batches every epoch.
_LEAST_SHARDS = 64
_MOST_SHARDS = 16384
_DEFAULT_SHARD_BYTES = 1 << 30


@dataclass(frozen=True)
class Sharding:
    count: int | None = None
    most_bytes: int | None = None

    def __post_init__(self) -> None:
        if self.count is not None:
            whole_number("num_shards", self.count, 1, _MOST_SHARDS)
        if self.most_bytes is not None:
            whole_number("max_shard_size", self.most_bytes, 1)

    def choose(self, records: int, largest_record: int, total_bytes: int, split: str) -> int:
        """The count asked for, or else the least power of two that keeps shards small enough."""
        most = min(records, _MOST_SHARDS)
        if self.count and self.count > most:
            raise UsageError(
                f"num_shards is {self.count}, but {split} has only {records} examples. "
                "Ask for fewer shards, or leave the choice to the build."
            )
        count = self.count or min(_LEAST_SHARDS, 1 << records.bit_length() - 1)

        def largest_shard() -> int:
            """A limit that was asked for is kept for certain, and the default on average."""
            return (
                -(-records // count) * largest_record if self.most_bytes else total_bytes // count
            )

        while not self.count and largest_shard() > (self.most_bytes or _DEFAULT_SHARD_BYTES):
            if count == most:
                break
            count = min(2 * count, most)
        if self.most_bytes and largest_shard() > self.most_bytes:
            raise UsageError(
                f"In {count} shards, one of {split} may take {size_text(largest_shard())}, which "
                f"is over the limit of {size_text(self.most_bytes)}. Raise the limit"
                f"{' or num_shards' if self.count else ''}."
            )
        return count

    def accepts(self, split: SplitEntry) -> bool:
        return self.count in (None, len(split.shards)) and (
            not self.most_bytes or all(shard.size <= self.most_bytes for shard in split.shards)
        )


@dataclass(frozen=True)
class Options:
    """`overwrite` makes the config again; `redownload` starts again from the official files."""

    places: Places
    sharding: Sharding = field(default_factory=Sharding)
    executor: Executor = field(default_factory=Threads)
    overwrite: bool = False
    redownload: bool = False


def places_in(
    root: Path,
    manual_dir: PathLike | None = None,
    download_dir: PathLike | None = None,
    mirror: str | None = None,
) -> Places:
    """With the defaults that TFDS has."""
    downloads = local_path(download_dir or root / "downloads")
    manual = local_path(manual_dir or downloads / "manual")
    if manual_dir and not manual.is_dir():
        # Going on would start a download of up to 25 GB over a slip of the finger.
        raise UsageError(f"The manual folder {manual} is not a folder. Check its path.")
    return Places(manual, downloads, mirror)
