"""What a source gives to a build."""

import abc
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nsynth_windowed.schema import Array, AudioFormat, Schema

# keep(split, id, blocks of samples) stores one recording.
Keep = Callable[[str, str, Iterable[Array]], None]
# What reading a piece found out beside the samples, as JSON. A piece with an "error" is tried again
# by the next build.
Facts = dict[str, Any]

SPLIT_FOLDERS = {
    "train": "train",
    "valid": "valid",
    "val": "valid",
    "validation": "valid",
    "test": "test",
}


@dataclass(frozen=True)
class Piece:
    """A unit of reading that is done whole or not at all. `key` changes when its input does."""

    key: str
    read: Callable[[Keep], Facts]
    size: int = 0


@dataclass(frozen=True)
class Survey:
    """What a source expects to hold, before any decoding.

    `sound_share` is the part of its windows that the default threshold is likely to keep.
    """

    schema: Schema
    lengths: Array
    sound_share: float = 1.0


@dataclass(frozen=True)
class Catalog:
    """What a source held.

    Attributes:
        labels: By split and id, a value for each of the schema's labels.
        identity: The manifest's `source`.
        inventory: A digest for each source file of a user's, to tell later what has changed.
    """

    schema: Schema
    labels: dict[str, dict[str, Sequence[Any]]]
    identity: dict[str, Any]
    inventory: dict[str, str] = field(default_factory=dict)


class Source(abc.ABC):
    audio: AudioFormat

    @abc.abstractmethod
    def survey(self) -> Survey: ...

    @abc.abstractmethod
    def pieces(self) -> list[Piece]:
        """Many pieces may be read in parallel, so they come in their recordings' stored order."""

    @abc.abstractmethod
    def catalog(self, facts: Sequence[Facts]) -> Catalog:
        """Put together what each of the pieces found, or say what is wrong with the source."""

    def other_inputs(self) -> object:
        """As JSON, whatever the catalog depends on beside the pieces."""
        return None


class UserSource(Source):
    """A source that its owner may change between builds."""

    @property
    def settings(self) -> dict[str, Any]:
        return {}

    @abc.abstractmethod
    def inventory(self) -> dict[str, str]:
        """The catalog's inventory as it would be now, without decoding."""


def file_stamp(path: Path) -> str:
    """Changes when the file does, and costs no read."""
    status = path.stat()
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
