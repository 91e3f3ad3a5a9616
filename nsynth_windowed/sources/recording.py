"""What a source gives to a build.

A source has *parts*, which can be read in any order and in any process. Reading one gives
recordings, whose classes go by name, and notices for the report. It changes nothing in the source.
"""

import abc
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from nsynth_windowed.schema import Array, AudioFormat, Frames
from nsynth_windowed.sources.label_types import LabelRules, Values
from nsynth_windowed.store.origin import Origin

type Arrays = Mapping[str, Array | Frames]
Topic = Literal["skipped", "doubts", "clipped", "absent", "dropped", "input", "difference"]


class Notice(NamedTuple):
    """Something that was noticed in reading, such as ("clipped", "a.wav", 3)."""

    topic: Topic
    subject: str
    detail: Any


@dataclass(frozen=True, slots=True)
class Recording:
    """One recording. `blocks` are its samples in the source's format, and notices about them."""

    split: str
    id: str
    blocks: Iterable[Array | Notice]
    labels: Values = field(default_factory=dict)
    arrays: Arrays = field(default_factory=dict)


class Labelled(NamedTuple):
    """The labels of an earlier recording of the part, from an archive that has them last."""

    split: str
    id: str
    labels: Values


class BadRecording(Exception):
    """Raised by a recording's blocks. It becomes the notice ("skipped", id, its message)."""


type Item = Recording | Labelled | Notice
type Notices = Mapping[Topic, Mapping[str, Any]]
type StoredItems = Callable[[], list[Item] | None]
# Gives the items of each of some parts.
type Reader = Callable[[Sequence[Part]], Iterator[Iterable[Item]]]


class Part(NamedTuple):
    """A unit of reading, of about `size` bytes. `key` changes whenever its inputs do.

    Attributes:
        stored: Gives what an earlier build made of it, or None if that is damaged.
    """

    key: str
    read: Callable[[], Iterable[Item]]
    size: int = 0
    stored: StoredItems | None = None


def read_each(parts: Sequence[Part]) -> Iterator[Iterable[Item]]:
    return ((part.stored and part.stored()) or part.read() for part in parts)


class Outcome(NamedTuple):
    """All that a map made of one input, apart from the samples and arrays. `labels` go by id."""

    labels: dict[str, dict[str, Any]]
    notices: list[Notice]


class Source(abc.ABC):
    """Anything that a dataset is built from.

    Attributes:
        sound_share: How much of it the default threshold is likely to keep.
        batch: How many parts its reader takes at once.
        is_repeatable: Whether a part with the same key is known to give the same items again.
    """

    audio: AudioFormat
    label_rules: LabelRules
    origin: Origin
    sound_share = 1.0
    batch = 1
    is_repeatable = True

    @abc.abstractmethod
    def parts(self) -> list[Part]:
        """The units of reading, best in their recordings' stored order."""

    def reader(self) -> Reader:
        """What reads the parts. It may be sent to other processes."""
        return read_each

    @abc.abstractmethod
    def lengths(self) -> Array:
        """About how long each recording is, for the estimate of the disk that is needed."""

    def inventory(self) -> Mapping[str, str]:
        """A digest of each input, by which a later build can tell what has changed."""
        return {}

    def require_storable(self, notices: Notices) -> None:
        """Raise if what was read must not be stored."""
        return


class UnreadSource(Source):
    """Stands in for a source that a dry run would use up, or would have to prepare."""

    audio, label_rules, origin = AudioFormat(16000, 1), LabelRules(), Origin("audio")

    def parts(self) -> list[Part]:
        return []

    def lengths(self) -> Array:
        return np.zeros(1, np.int64)
