"""What a version is: the fingerprint of the notes of each of its splits.

    {"train": "3f2a…", "valid": null, "test": "90c1…", "demo/train": "7be0…"}

Null says that there is no such split, and a missing key says nothing. Each folder has the part
that it was cut from, and the whole is recorded beside the configs.
"""

from collections.abc import Iterable, Mapping

from nsynth_windowed.config import SPLITS, Config

Content = dict[str, str | None]
# In place of a fingerprint where two claims differ. No folder agrees with it.
DISPUTED = "disputed"


def content_key(config: Config, split: str) -> str:
    return f"{config.collection}/{split}" if config.collection else split


def content_of(config: Config, notes: Mapping[str, str]) -> Content:
    """What a config's folder says, given the fingerprint of the notes of each of its splits."""
    return {content_key(config, split): notes.get(split) for split in config.possible_splits}


def part_for(config: Config, content: Content) -> Content:
    """The undisputed entries of a config's collection, such as the demo or the whole dataset."""
    keys = {content_key(config, split) for split in SPLITS}
    return {key: value for key, value in content.items() if key in keys and value != DISPUTED}


def agree(first: Mapping[str, str | None], second: Mapping[str, str | None]) -> bool:
    return all(first[key] == second[key] for key in first.keys() & second.keys())


def joined(claims: Iterable[Content]) -> Content:
    """All that several claims of equal rank say."""
    whole: Content = {}
    for claim in claims:
        for key, fingerprint in claim.items():
            if whole.setdefault(key, fingerprint) != fingerprint:
                whole[key] = DISPUTED
    return whole
