"""Which rows of every step a host gets: as the user said, or else as a framework says."""

import sys
from dataclasses import dataclass

from nsynth_windowed.errors import UsageError, whole_number


@dataclass(frozen=True)
class Share:
    """One host of several. None is a value that the user left out."""

    host: int | None = None
    hosts: int | None = None

    def __post_init__(self) -> None:
        if self.hosts is not None:
            object.__setattr__(self, "hosts", whole_number("hosts", self.hosts, 1))
        if self.host is not None:
            last = (self.hosts or 1) - 1
            object.__setattr__(self, "host", whole_number("host", self.host, 0, last))

    def __str__(self) -> str:
        return f"host {self.host or 0} of {self.hosts or 1}"

    def rows(self, batch_size: int) -> range:
        """This host's rows of a batch."""
        host, hosts = self.host or 0, self.hosts or 1
        return range(host * batch_size // hosts, (host + 1) * batch_size // hosts)

    def within(self, group: Share | None) -> Share:
        """The share to read in a process that a framework counts as one of a `group`."""
        is_explicit = self.hosts == 1 or None not in (self.host, self.hosts)
        if is_explicit or group is None or group.hosts == 1:
            return self
        if self != Share():
            raise UsageError(
                f"This process is {group}. Give both `host` and `hosts`, or neither to get its "
                "own rows of every step."
            )
        return group


def torch_group() -> Share | None:
    """This process's place under `torch.distributed`, if that has begun."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return Share(distributed.get_rank(), distributed.get_world_size())
    return None


def require_divisible(batch_size: int, parts: int, what: str) -> None:
    if batch_size % parts:
        below = batch_size // parts * parts
        sizes = " or ".join(str(size) for size in (below, below + parts) if size)
        raise UsageError(
            f"A batch of {batch_size} cannot be shared equally by {parts} {what}. "
            f"A batch size of {sizes} would work."
        )
