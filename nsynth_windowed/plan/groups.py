"""Deals groups of recordings to sides: the splits of ratios, and those of `holdout` and `folds`.

A group's side depends on its name and its audio, and on no filter.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np

from nsynth_windowed.plan.order import hash_texts, unit_interval
from nsynth_windowed.schema import Array


def group_names(values: Iterable[str], ids: Iterable[str]) -> list[str]:
    """Each recording's group. One with no value has nothing in common with the others."""
    return [value or f"/{id_}" for value, id_ in zip(values, ids, strict=True)]


def deal(
    groups: Sequence[str],
    digests: Iterable[Hashable],
    shares: Sequence[float],
    purpose: str,
    *,
    strata: Sequence[str] | None = None,
    by_rank: bool = True,
    settled: Mapping[str, int] | None = None,
) -> Array:
    """Each recording's side, such that each side has about its share of the groups.

    Args:
        groups: The name of each recording's group, which stays on one side.
        digests: Of each one's samples. Groups that share audio stay together too.
        purpose: What the groups' hashes are of, beside their names.
        strata: The name of each one's stratum, of which each is dealt by itself.
        by_rank: Whether the shares are met as nearly as whole groups allow. Otherwise a group's
            hash alone decides, and no other group can move it.
        settled: The sides that some groups have already, and keep.
    """
    leader = _leaders(groups, digests)
    sizes = Counter(leader.values())
    names, edges = list(sizes), np.cumsum(shares)[:-1]
    hashes = hash_texts(purpose, names)
    sides = np.searchsorted(edges, unit_interval(hashes), side="right")
    if by_rank:
        stratum_of: dict[str, str] = {}
        for group, stratum in zip(groups, strata or [""] * len(groups), strict=True):
            stratum_of[leader[group]] = min(stratum, stratum_of.get(leader[group], stratum))
        ranked = defaultdict(list)
        for number in np.argsort(hashes).tolist():
            ranked[stratum_of[names[number]]].append(number)
        dealt = 0
        for _, numbers in sorted(ranked.items()):
            sides[numbers] = _sides_in_turn([sizes[names[n]] for n in numbers], edges)
            if strata and len(shares) > 2:  # Or all small strata would go to the same folds.
                dealt += len(numbers)
                sides[numbers] = (sides[numbers] + dealt) % len(shares)
    side_of = dict(zip(names, sides.tolist(), strict=True))
    settled = settled or {}
    side_of |= {leader[group]: settled[group] for group in sorted(settled.keys() & leader.keys())}
    return np.array([settled.get(group, side_of[leader[group]]) for group in groups])


def _sides_in_turn(sizes: Sequence[int], edges: Array) -> Array:
    """The sides of things in a row. Each side gets one; if they are too few, the last ones do."""
    totals, ends = np.cumsum(sizes), [0]
    for number, edge in enumerate(edges):
        nearest = int(np.abs(totals - round(edge * totals[-1])).argmin()) + 1
        last_possible = len(sizes) - (len(edges) - number)
        ends.append(max(0, min(max(nearest, ends[-1] + 1), last_possible)))
    return np.searchsorted(ends[1:], np.arange(len(sizes)), side="right")


def _leaders(groups: Sequence[str], digests: Iterable[Hashable]) -> dict[str, str]:
    """For each group, the first by name of those that identical audio connects it with."""
    above = {group: group for group in groups}

    def top(group: str) -> str:
        while above[group] != group:
            above[group] = above[above[group]]
            group = above[group]
        return group

    first_with: dict[Hashable, str] = {}
    for group, digest in zip(groups, digests, strict=True):
        first, second = sorted((top(group), top(first_with.setdefault(digest, group))))
        above[second] = first
    return {group: top(group) for group in above}
