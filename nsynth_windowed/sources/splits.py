"""Which split each of a user's files goes to."""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

from nsynth_windowed.config import SPLITS
from nsynth_windowed.errors import SourceError, UsageError, listing
from nsynth_windowed.plan.order import hash_texts, unit_interval
from nsynth_windowed.sources.source import SPLIT_FOLDERS

Ratios = str | Mapping[str, float] | Sequence[float]


def parse_ratios(ratios: Ratios) -> dict[str, float]:
    """'80,10,10', 'train=0.9,test=0.1' or the like, as shares that add up to 1."""
    try:
        pairs = _pairs(ratios)
        shares = {SPLIT_FOLDERS[name.lower()]: float(share) for name, share in pairs}
        total = sum(shares.values())
        if len(shares) == len(pairs) and min(shares.values()) >= 0 and 0 < total < math.inf:
            return {s: round(shares[s] / total, 12) for s in SPLITS if shares.get(s)}
    except (KeyError, ValueError, TypeError):
        pass
    raise UsageError(
        f"Cannot read the split ratios {ratios!r}. Give three, for train, valid and test, as in "
        "80,10,10, or name them, as in train=0.9,test=0.1."
    )


def _pairs(ratios: Ratios) -> list[tuple[str, str | float]]:
    if isinstance(ratios, Mapping):
        return list(ratios.items())
    if not isinstance(ratios, str):
        return list(zip(SPLITS, ratios, strict=True))
    words = re.findall(r"[^\s,;/:=%]+", ratios)
    if re.match(r"\s*[a-zA-Z]", ratios):
        return list(zip(words[::2], words[1::2], strict=True))
    return list(zip(SPLITS, words, strict=True))


def split_folder(name: str) -> str | None:
    top, slash, _ = name.partition("/")
    return SPLIT_FOLDERS.get(top.lower()) if slash else None


def assign_splits(ids: Sequence[str], ratios: dict[str, float] | None) -> dict[str, str]:
    """By folder, or else by a hash of the id alone, so that adding files moves no old one."""
    by_folder = {name: split for name in ids if (split := split_folder(name))}
    if by_folder and ratios:
        raise UsageError(
            f"The source has split folders ({next(iter(by_folder))}), and --splits gives ratios "
            "too. Drop --splits, or give one of those folders as the source."
        )
    if by_folder and (strays := [name for name in ids if name not in by_folder]):
        raise SourceError(
            f"The source has split folders ({next(iter(by_folder))}), but these files lie outside "
            f"them: {listing(strays)}. Move them into train/, valid/ or test/, or rename the "
            "folder if it is no split."
        )
    if not ratios:
        return by_folder or dict.fromkeys(ids, "train")
    edges = np.cumsum(list(ratios.values()))[:-1]
    chosen = np.searchsorted(edges, unit_interval(hash_texts("split", ids)), side="right")
    splits = np.array(list(ratios))[chosen].tolist()
    if empty := [split for split in ratios if split not in splits]:
        raise UsageError(
            f"With these ratios, none of the {len(ids)} files falls to {listing(empty)}. "
            "Give it a larger share, or use train/, valid/ and test/ folders."
        )
    return dict(zip(ids, splits, strict=True))
