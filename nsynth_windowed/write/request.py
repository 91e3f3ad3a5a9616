"""All that a build is asked to do."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, field

from nsynth_windowed.config import Config
from nsynth_windowed.schema import ClassNames
from nsynth_windowed.sources.nsynth.official import NSynth
from nsynth_windowed.sources.recording import Source
from nsynth_windowed.store.manifest import Manifest
from nsynth_windowed.write.executors import Executor, Local
from nsynth_windowed.write.sharding import Sharding


class Redo(enum.IntEnum):
    """From which stage on a build does again what is there already."""

    NOTHING = 0
    SHARDS = 1
    DECODING = 2
    DOWNLOAD = 3


@dataclass(frozen=True)
class Request:
    """A config to prepare, from what, and how.

    Attributes:
        built_in: The dataset's source, if it has one of its own.
        card: Gives the files that make a folder a TFDS dataset, by name.
        source: A user's source. Unless it is to be decoded again, it is the version's own.
        earlier_classes: Those of an earlier build, which must keep their numbers.
    """

    config: Config
    built_in: NSynth | None
    card: Callable[[Manifest], dict[str, bytes]]
    redo: Redo = Redo.NOTHING
    sharding: Sharding = field(default_factory=Sharding)
    executor: Executor = field(default_factory=Local)
    source: Source | None = None
    earlier_classes: ClassNames = field(default_factory=dict)


def redo_for_overwrite(config: Config, built_in: NSynth | None, has_source: bool) -> Redo:
    """What `overwrite` asks for: a config from its notes, and notes from their source."""
    is_decoded = built_in and config.is_notes and not config.is_selection
    return Redo.DECODING if has_source or is_decoded else Redo.SHARDS
