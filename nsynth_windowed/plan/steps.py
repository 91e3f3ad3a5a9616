"""Which window fills each position of a training run. Position p is row p % B of batch p // B."""

import numpy as np

from nsynth_windowed.plan.order import combine, hash_texts, permute
from nsynth_windowed.schema import Array


def shuffled(position: Array, windows: int, per_epoch: int, seed: int) -> Array:
    """A new permutation each epoch, of which the first `per_epoch` windows are served."""
    epoch, place = np.divmod(position, per_epoch)
    return permute(place, windows, combine(hash_texts("epoch", [seed]), epoch))


def balanced(position: Array, class_sizes: Array, seed: int) -> Array:
    """Indices into the windows sorted by class, such that the classes take turns.

    Each round has every class once, in a new order. A class goes through all of its windows
    before it repeats one.
    """
    round_, turn = np.divmod(position, len(class_sizes))
    class_ = permute(turn, len(class_sizes), combine(hash_texts("round", [seed]), round_))
    lap, place = np.divmod(round_, class_sizes[class_])
    lap_key = combine(combine(hash_texts("class", [seed]), class_), lap)
    first = np.cumsum(class_sizes) - class_sizes
    return first[class_] + permute(place, class_sizes[class_], lap_key)
