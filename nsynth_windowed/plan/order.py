"""Hashes, permutations and shares. They are part of the format: docs/format.md spells them out.

None rests on a library's random stream, which may change between versions.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from blake3 import blake3

from nsynth_windowed.schema import Array

_ROUNDS = 8
_LEAST_SIDE = 8


def hash_texts(purpose: str, texts: Iterable[object]) -> Array:
    """A 64-bit key for each text. Keys of different purposes are unrelated."""
    digests = (blake3(f"{purpose}:{text}".encode()).digest(8) for text in texts)
    return np.frombuffer(b"".join(digests), "<u8")


def combine(key: Array, number: Any) -> Array:
    """Output `number` of the SplitMix64 generator seeded with `key`, for arrays of either."""
    step = np.atleast_1d(number).astype(np.uint64) + np.uint64(1)
    state = key + step * np.uint64(0x9E3779B97F4A7C15)
    state ^= state >> np.uint64(30)
    state *= np.uint64(0xBF58476D1CE4E5B9)
    state ^= state >> np.uint64(27)
    state *= np.uint64(0x94D049BB133111EB)
    state ^= state >> np.uint64(31)
    return state


def unit_interval(hashes: Array) -> Array:
    """Hashes as uniform floats in [0, 1)."""
    return (hashes >> np.uint64(11)) * 2.0**-53


def id_keys(ids: Iterable[str]) -> Array:
    """A window is stored in the order of `combine(its id's key, its start)`."""
    return hash_texts("order", ids)


def recording_keys(ids: Iterable[str]) -> Array:
    """What whole recordings are stored in the order of: each is a window that starts at 0."""
    return combine(id_keys(ids), 0)


def permute(index: Array, size: Any, key: Array) -> Array:
    """Where the permutation of range(size) that `key` names sends each index.

    A Feistel network shuffles the cells of a square that holds `size`, and is applied again to
    whatever lands outside. So any position costs the same, and no table is built. `size` and
    `key` may differ from index to index.
    """
    index, size, key = np.broadcast_arrays(index, np.asarray(size, np.uint64), key)
    side = np.maximum(np.ceil(np.sqrt(size)), _LEAST_SIDE).astype(np.uint64)
    result = index.astype(np.uint64)
    outside = np.arange(len(result))
    while len(outside):
        result[outside] = _feistel(result[outside], side[outside], key[outside])
        outside = outside[result[outside] >= size[outside]]
    return result.astype(np.int64)


def _feistel(cell: Array, side: Array, key: Array) -> Array:
    left, right = np.divmod(cell, side)
    half = np.uint64(32)
    for turn in range(_ROUNDS):
        shift = (combine(key, right + np.uint64(turn << 32)) >> half) * side >> half
        shift += left
        # (left + shift) % side without a division: where it is below `side`, subtracting wraps.
        left, right = right, np.minimum(shift, shift - side)
    return left * side + right


def share(total: int, parts: int, part: int) -> slice:
    """Run `part` of `parts` runs that tile range(total) and differ in length by at most one."""
    return slice(total * part // parts, total * (part + 1) // parts)
