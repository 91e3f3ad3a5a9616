"""Which recordings of a split are held out. That depends on names and audio, and on no filter."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from nsynth_windowed.plan.order import hash_texts
from nsynth_windowed.schema import Array


def held_out(
    groups: Sequence[str], digests: Array, strata: Sequence[str], fraction: float, seed: int
) -> Array:
    """Whether each recording is held out, such that about `fraction` of the groups are.

    Args:
        groups: The name of each recording's group, which stays on one side.
        digests: Of each one's samples. Groups that share audio stay together too.
        strata: The name of each one's stratum, of which each gives the same fraction.
    """
    leader = _leaders(groups, digests)
    members = defaultdict(set)
    stratum_of: dict[str, str] = {}
    for group, stratum in zip(groups, strata, strict=True):
        members[leader[group]].add(group)
        stratum_of[leader[group]] = min(stratum, stratum_of.get(leader[group], stratum))
    names = list(members)
    ranked = defaultdict(list)
    for number in np.argsort(hash_texts(f"holdout {seed}", names)).tolist():
        ranked[stratum_of[names[number]]].append(names[number])

    held = set()
    for leaders in ranked.values():
        # Both sides get something, so a stratum that is a single group stays with the rest.
        totals = np.cumsum([len(members[name]) for name in leaders])
        if len(leaders) > 1:
            distance = np.abs(totals[:-1] - round(fraction * totals[-1]))
            held.update(leaders[: distance.argmin() + 1])
    return np.array([leader[group] in held for group in groups])


def _leaders(groups: Sequence[str], digests: Array) -> dict[str, str]:
    """For each group, the first by name of those that identical audio connects it with."""
    above = {group: group for group in groups}

    def top(group: str) -> str:
        while above[group] != group:
            above[group] = above[above[group]]
            group = above[group]
        return group

    first_with: dict[bytes, str] = {}
    for group, digest in zip(groups, map(bytes, digests), strict=True):
        first, second = sorted((top(group), top(first_with.setdefault(digest, group))))
        above[second] = first
    return {group: top(group) for group in above}
