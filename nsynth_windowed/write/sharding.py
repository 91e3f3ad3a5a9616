"""How many shards a split gets. That changes no fingerprint."""

from dataclasses import dataclass

from nsynth_windowed.errors import UsageError, option, whole_number
from nsynth_windowed.progress import size_text
from nsynth_windowed.store.manifest import SplitEntry

# With fewer shards, TFDS's own interleave of 16 files makes the same batches every epoch.
_LEAST_SHARDS = 64
_MOST_SHARDS = 16384
_DEFAULT_SHARD_BYTES = 1 << 30


@dataclass(frozen=True)
class Sharding:
    """What was asked of each split's shards: their number, or a limit on their size."""

    count: int | None = None
    most_bytes: int | None = None

    def __post_init__(self) -> None:
        if self.count is not None:
            whole_number(option("num_shards"), self.count, 1, _MOST_SHARDS)
        if self.most_bytes is not None:
            whole_number("The limit on a shard's size", self.most_bytes, 1)

    def choose(self, records: int, largest_record: int, total_bytes: int, split: str) -> int:
        """The count asked for, or else the least power of two that keeps shards small enough."""
        most = min(records, _MOST_SHARDS)
        if self.count and self.count > most:
            raise UsageError(
                f"{option('num_shards')} is {self.count}, but {split} has only {records} examples. "
                "Ask for fewer shards, or leave the choice to the build."
            )

        def largest_shard(count: int) -> int:
            # A limit that was asked for is kept for certain, and the default on average.
            if self.most_bytes:
                return -(-records // count) * largest_record
            return total_bytes // count

        count = self.count or min(_LEAST_SHARDS, 1 << records.bit_length() - 1)
        limit = self.most_bytes or _DEFAULT_SHARD_BYTES
        while not self.count and count < most and largest_shard(count) > limit:
            count = min(2 * count, most)
        if self.most_bytes and largest_shard(count) > limit:
            other = f" or {option('num_shards')}" if self.count else ""
            raise UsageError(
                f"In {count} shards, one of {split} may take {size_text(largest_shard(count))}, "
                f"which is over the limit of {size_text(limit)}. Raise the limit{other}."
            )
        return count

    def accepts(self, split: SplitEntry) -> bool:
        """Whether a prepared split has the shards that were asked for."""
        largest = max(shard.size for shard in split.shards)
        return self.count in (None, len(split.shards)) and largest <= (self.most_bytes or largest)
