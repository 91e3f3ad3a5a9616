"""The names of datasets, such as `my_music/notes:1.*.*`, and what a name alone tells."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from nsynth_windowed.config import DATASET, NOTES, SPLITS, SUBSETS, VERSION, Config


@dataclass(frozen=True)
class Dataset:
    """What is declared of a dataset before any of it is prepared. Of a user's, nothing is.

    Attributes:
        splits: Each is decoded by itself, into `notes_<split>`.
    """

    versions: tuple[str, ...] = ()
    splits: tuple[str, ...] = ()
    subsets: tuple[str, ...] = ()
    default_config: Config | None = None

    def decoded_into(self, config: Config, split: str) -> Config:
        """The notes into which a split of a config is decoded."""
        return NOTES.replace(subset=config.collection or split) if self.splits else NOTES


BUILT_IN = {DATASET: Dataset((VERSION,), SPLITS, SUBSETS, Config())}


class NameParts(NamedTuple):
    """The parts of `dataset[/config][:version]`."""

    dataset: str
    config: str | None
    version: str | None


def looks_like_config(word: str) -> bool:
    """Whether a word is meant as a config, be it a good one or not."""
    return bool(re.match(r"(notes|[wh][0-9][0-9.]*(ms|sec|s|k)?)(_|$)", word, re.IGNORECASE))


def parse_name(text: str) -> NameParts | None:
    """The parts of a name, or None for a path. A config alone is one of NSynth."""
    match = re.fullmatch(r"(\w[\w.-]*)(?:/([\w.+-]+))?(?::([^/]+))?", text)
    if not match:
        return None
    name = NameParts(*match.groups())
    if not name.config and looks_like_config(name.dataset):
        return NameParts(DATASET, name.dataset, name.version)
    return name


def version_numbers(text: str) -> tuple[int, ...]:
    """(1, 10, 0) for '1.10.0', and () for what is no version."""
    if not re.fullmatch(r"(0|[1-9][0-9]*)(\.(0|[1-9][0-9]*)){2}", text):
        return ()
    return tuple(map(int, text.split(".")))
