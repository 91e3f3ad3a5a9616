"""Every order: that of stored windows, and those of a run. docs/format.md spells them out.

None rests on a library's random stream, which may change between versions.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from blake3 import blake3

from nsynth_windowed.schema import Array

_ROUNDS = 8
_LEAST_SIDE = 8
_BLOCK_BYTES = 3 << 19
_LANES = (64, 128)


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
    """The keys of recordings. A window is stored in the order of `combine(key, its start)`."""
    return hash_texts("order", ids)


def recording_keys(ids: Iterable[str]) -> Array:
    """The keys that whole recordings are stored in the order of: each is a window at 0."""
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


class Order(Protocol):
    """The window at each position of a run. Position p is row p % B of batch p // B."""

    def __call__(self, position: Array) -> Array: ...


@dataclass(frozen=True)
class Uniform:
    """A new permutation of the windows each epoch, of which the first `per_epoch` are served."""

    windows: int
    per_epoch: int
    seed: int

    def __call__(self, position: Array) -> Array:
        epoch, place = np.divmod(position, self.per_epoch)
        return permute(place, self.windows, combine(hash_texts("epoch", [self.seed]), epoch))


@dataclass(frozen=True)
class Blocks:
    """A shuffle that reads runs of neighbouring windows, which the stored order has already mixed.

    Each epoch turns the ring of windows by a new amount, and cuts it into a lane for each group of
    neighbouring rows of the batch. A lane is cut into blocks that last `block_steps` steps. It
    goes through its blocks in a new order, and through each block in a new order. So a host needs
    only the lanes of its own rows, and only one block of each at a time.
    """

    windows: int
    batch_size: int
    window_bytes: int
    seed: int

    @property
    def lanes(self) -> int:
        return min(self.batch_size, int(np.clip(self.batch_size // 16, *_LANES)))

    @property
    def block_steps(self) -> int:
        step_bytes = self.window_bytes * self.batch_size
        steps = self.windows // self.batch_size
        return int(np.clip(_BLOCK_BYTES * self.lanes // step_bytes, 1, steps))

    def __call__(self, position: Array) -> Array:
        size, lanes, block_steps = self.batch_size, self.lanes, self.block_steps
        steps = self.windows // size
        epoch, place = np.divmod(position, steps * size)
        step, row = np.divmod(place, size)
        lane = row * lanes // size
        first_row = -(-lane * size // lanes)
        width = -(-(lane + 1) * size // lanes) - first_row
        epoch_key = combine(hash_texts("blocks", [self.seed]), epoch)
        lane_key = combine(epoch_key, lane)

        # The steps that fill no whole block come last, in time and in the lane.
        whole_blocks, steps_left = divmod(steps, block_steps)
        turn, step_in_block = np.divmod(step, block_steps)
        is_whole = turn < whole_blocks
        block = np.where(is_whole, permute(turn % whole_blocks, whole_blocks, lane_key), turn)
        block_size = np.where(is_whole, block_steps, steps_left) * width
        item = step_in_block * width + row - first_row
        item = permute(item, block_size, combine(lane_key, block))

        rotation = (epoch_key % np.uint64(self.windows)).astype(np.int64)
        return (first_row * steps + block * block_steps * width + item + rotation) % self.windows


@dataclass(frozen=True)
class Balanced:
    """An order of the windows sorted by class, in which the classes take turns.

    Each round has every class once, in a new order. A class goes through all of its windows
    before it repeats one.
    """

    class_sizes: Array
    seed: int

    def __call__(self, position: Array) -> Array:
        sizes = self.class_sizes
        round_, turn = np.divmod(position, len(sizes))
        class_ = permute(turn, len(sizes), combine(hash_texts("round", [self.seed]), round_))
        lap, place = np.divmod(round_, sizes[class_])
        lap_key = combine(combine(hash_texts("class", [self.seed]), class_), lap)
        first = np.cumsum(sizes) - sizes
        return first[class_] + permute(place, sizes[class_], lap_key)


@dataclass(frozen=True)
class InOrder:
    """Each window once. Positions past the end repeat the last."""

    windows: int

    def __call__(self, position: Array) -> Array:
        return np.minimum(position, self.windows - 1)
