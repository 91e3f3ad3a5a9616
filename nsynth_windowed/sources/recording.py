"""What a source gives to a build: recordings, in parts that can be read independently."""

import abc
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nsynth_windowed.schema import Array, AudioFormat, Label


@dataclass(slots=True)
class Recording:
    """Samples in the source's format, and labels, which may be filled in until the part ends."""

    split: str
    id: str
    blocks: Iterable[Array]
    labels: dict[str, Any]


class Remark(NamedTuple):
    """Something for the report and the manifest, such as ("clipped", "a.wav", 3)."""

    topic: str
    subject: str
    detail: Any


class Part(NamedTuple):
    """A unit of reading, of about `size` bytes. `key` changes whenever its result would."""

    key: str
    read: Callable[[], Iterator[Recording | Remark]]
    size: int = 0


class BadRecording(Exception):
    """Raised by a recording's blocks. It becomes the remark ("skipped", id, its message)."""


Remarks = Mapping[str, Mapping[str, Any]]


class Source(abc.ABC):
    """Anything that a dataset is built from.

    Attributes:
        labels: The labels whose types are known beforehand. Others are told by their values.
        origin: What the manifest says that the dataset came from.
        sound_share: How much of it the default threshold is likely to keep.
    """

    audio: AudioFormat
    labels: tuple[Label, ...]
    origin: dict[str, Any]
    sound_share = 1.0

    @abc.abstractmethod
    def parts(self) -> list[Part]:
        """The units of reading, best in their recordings' stored order."""

    @abc.abstractmethod
    def lengths(self) -> Array:
        """About how long each recording is, for the estimate of the disk that is needed."""

    def inventory(self) -> dict[str, str]:
        """A digest of each input, by which a later build can tell what has changed."""
        return {}

    def conclude(self, remarks: Remarks) -> None:
        """Raise if what was read must not be stored."""
        return


class UnreadSource(Source):
    """Stands in for a source that a dry run would use up, or would have to prepare."""

    audio, labels = AudioFormat(16000, 1), ()

    def parts(self) -> list[Part]:
        return []

    def lengths(self) -> Array:
        return np.zeros(1, np.int64)
