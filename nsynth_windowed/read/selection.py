"""`Windows`: some or all windows of a split, in their stored order."""

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from nsynth_windowed.errors import UsageError, choices, listing, whole_number
from nsynth_windowed.plan.order import hash_texts
from nsynth_windowed.read import orders
from nsynth_windowed.read.augment import Augment
from nsynth_windowed.read.batches import Batches
from nsynth_windowed.read.examples import Examples
from nsynth_windowed.read.names import describe_values, find_features, find_label, matches
from nsynth_windowed.schema import Array, Label, nest

Features = str | Iterable[str] | None
_RMS_BOUNDS = {"min_rms": operator.ge, "max_rms": operator.le}


class Windows:
    """A sequence of examples, for PyTorch and Grain, and the way to batches. Never changes.

    Examples are dicts of NumPy values that belong to the caller.
    """

    def __init__(
        self, examples: Examples, rows: Array | None = None, features: Features = None
    ) -> None:
        """`rows` are rows of the split's plan. None is all of them, and takes no memory."""
        self._examples, self._rows = examples, rows
        self._features = examples.all_features
        self._features = self._chosen(features)
        self._length = len(examples.gather.plan if rows is None else rows)

    def _chosen(self, features: Features) -> tuple[str, ...]:
        if features is None:
            return self._features
        return find_features(features, self._examples.labels)

    def _plan_rows(self, indices: Any = slice(None)) -> Any:
        return indices if self._rows is None else self._rows[indices]

    def _row_array(self, indices: Array) -> Array:
        return self._plan_rows(indices).astype(np.int32)

    @property
    def fingerprint(self) -> str:
        """Of the whole split, whatever is selected from it."""
        return self._examples.gather.fingerprint

    @property
    def sample_rate(self) -> int:
        return self._examples.gather.schema.audio.rate

    def class_names(self, label: str) -> tuple[str, ...]:
        """The name of each number that a class label can have."""
        classes = [label for label in self._examples.labels if label.kind == "class"]
        found = find_label(label, classes)
        return found.names or tuple(map(str, range(found.classes)))

    @property
    def table(self) -> pa.Table:
        """A row per window with every feature but `audio`. Text is dictionary-encoded."""
        examples, rows = self._examples, self._plan_rows()
        recording = pa.array(examples.gather.plan.recording[rows])
        columns = {}
        for label in examples.labels:
            if label.kind == "text":
                texts = examples.gather.table[label.name].combine_chunks()
                columns[label.name] = pa.DictionaryArray.from_arrays(recording, texts)
            else:
                columns[label.name] = examples.window_column(label, rows)
        return pa.table(columns)

    def __repr__(self) -> str:
        # Grain compares this when it restores a checkpoint, so it holds no address.
        name = self._examples.gather.config.name
        return f"<Windows: {len(self):,} of {name}, fingerprint {self.fingerprint}>"

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> dict[str, Any]:
        """One example; or, for a slice, list or array, those examples stacked."""
        if not isinstance(key, int | np.integer) and (isinstance(key, slice) or np.ndim(key)):
            return nest(self._examples.many(self._plan_rows(self._indices(key)), self._features))
        index = operator.index(key)
        if not -self._length <= index < self._length:
            raise IndexError(f"There is no window {index}: there are {self._length:,}.")
        return nest(self._examples.one(self._plan_rows(index % self._length), self._features))

    def __getitems__(self, keys: Sequence[int]) -> list[dict[str, Any]]:
        """A list of examples from one read. PyTorch calls this, and Grain `_getitems`."""
        if self._examples.gather.window is None:
            return [self[key] for key in keys]
        batch = self._examples.many(self._plan_rows(self._indices(keys)), self._features)
        return [
            nest(dict(zip(batch, row, strict=True))) for row in zip(*batch.values(), strict=True)
        ]

    _getitems = __getitems__

    def _indices(self, key: Any) -> Array:
        if isinstance(key, slice):
            return np.arange(*key.indices(len(self)))
        chosen = np.asarray(key)
        if chosen.dtype == bool and chosen.shape == (len(self),):
            return np.flatnonzero(chosen)
        if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "iu"):
            raise UsageError(
                f"Give whole-number indices or a mask of {len(self):,} booleans, not "
                f"{chosen.dtype} of shape {chosen.shape}."
            )
        if chosen.size and not -len(self) <= chosen.min() <= chosen.max() < len(self):
            raise IndexError(f"Indices must lie below {len(self):,}, the number of windows.")
        return chosen.astype(np.int64, copy=False) % len(self)

    def select(self, mask_or_indices: Any) -> "Windows":
        """The windows that a mask, a slice or indices pick, in the order given."""
        if not len(indices := self._indices(mask_or_indices)):
            raise UsageError(f"That selects none of the {len(self):,} windows. Loosen it.")
        return Windows(self._examples, self._row_array(indices), self._features)

    def where(self, conditions: Mapping[str, Any] | None = None, /, **more: Any) -> "Windows":
        """The windows that meet every condition.

        `family="bass"`, `pitch=range(24, 85)`, `percussive=False` and `id=[...]` match values.
        `min_rms` and `max_rms` bound the level, where full scale is 1.
        """
        chosen = np.ones(len(self), bool)
        for name, wanted in [*(conditions or {}).items(), *more.items()]:
            before, chosen = chosen, chosen & self._meets(name, wanted)
            if not chosen.any():
                raise UsageError(
                    f"No window has {name}={wanted!r}. {self._what_there_is(name, wanted, before)}"
                )
        return self.select(chosen)

    def _meets(self, name: str, wanted: Any) -> Array:
        examples, rows = self._examples, self._plan_rows()
        if name in _RMS_BOUNDS:
            if not isinstance(wanted, int | float | np.number) or wanted < 0:
                raise UsageError(f"{name} is a level from 0 to 1, such as 0.01, not {wanted!r}.")
            return _RMS_BOUNDS[name](examples.gather.plan.rms[rows], wanted)
        label = find_label(name, [*examples.labels, *(Label(n, "float") for n in _RMS_BOUNDS)])
        if label.name in examples.per_window:
            return matches(label, examples.window_column(label, rows), wanted)
        of_recording = matches(label, examples.recording_column(label.name), wanted)
        return of_recording[examples.gather.plan.recording[rows]]

    def _what_there_is(self, name: str, wanted: Any, among: Array) -> str:
        rows = self._plan_rows(np.flatnonzero(among))
        left = "The windows" if among.all() else "Those that meet the conditions before it"
        if name in _RMS_BOUNDS:
            rms = self._examples.gather.plan.rms[rows]
            return f"{left} have an RMS from {rms.min():.3g} to {rms.max():.3g}."
        label = find_label(name, self._examples.labels)
        recording = self._examples.gather.plan.recording[rows]
        if label.name not in self._examples.per_window:
            rows = rows[np.unique(recording, return_index=True)[1]]
        values = describe_values(label, self._examples.window_column(label, rows))
        return (
            choices(wanted, values)
            if label.kind == "text"
            else f"{left} have: {listing(values, 24)}."
        )

    def _groups(self, name: str) -> tuple[Array, Array, Array]:
        """A label's values among these windows, each window's number among them, and the sizes."""
        examples = self._examples
        labels = [label for label in examples.labels if label.name not in examples.per_window]
        column = examples.recording_column(find_label(name, labels).name)
        recording = examples.gather.plan.recording[self._plan_rows()]
        windows_of = np.bincount(recording, minlength=len(column))
        present = np.flatnonzero(windows_of)
        values, numbers = np.unique(column[present], return_inverse=True)
        group = np.zeros(len(column), np.min_scalar_type(len(values)))
        group[present] = numbers
        sizes = np.bincount(numbers, windows_of[present]).astype(np.int64)
        return values, group[recording], sizes

    def holdout(self, fraction: float, by: str = "id", seed: int = 0) -> "tuple[Windows, Windows]":
        """(the rest, the held out), where about `fraction` of the values of `by` are held out.

        No recording, or with `by="instrument"` no instrument, is on both sides.
        """
        if not isinstance(fraction, float | np.floating) or not 0 < fraction < 1:
            raise UsageError(f"fraction must lie between 0 and 1, such as 0.1, not {fraction!r}.")
        values, group, _ = self._groups(by)
        if len(values) < 2:
            raise UsageError(f"All these windows have the same {by}. Hold out by another label.")
        texts = [v.decode() if isinstance(v, bytes) else v for v in values.tolist()]
        ranked = np.argsort(hash_texts(f"holdout {whole_number('seed', seed, 0)}", texts))
        is_held = np.zeros(len(values), bool)
        is_held[ranked[: np.clip(round(fraction * len(values)), 1, len(values) - 1)]] = True
        return self.select(~is_held[group]), self.select(is_held[group])

    def batches(
        self,
        batch_size: int,
        *,
        seed: int,
        epochs: int | None,
        host: int = 0,
        hosts: int = 1,
        start_step: int = 0,
        balance: str | None = None,
        augment: Augment | None = None,
        normalize: str | None = None,
        features: Features = None,
    ) -> Batches:
        """Training batches: a new uniform shuffle each epoch, without the short last batch.

        Args:
            batch_size: Over all hosts. Each gets `batch_size / hosts` rows of every step.
            seed: The same on every host.
            epochs: None is endless.
            start_step: The first step to give, counted over all epochs.
            balance: A label whose classes are to come equally often.
            normalize: "peak" scales each window's peak to 1, and "rms" its RMS to 0.1.
            features: Only these are read.
        """
        batch_size, seed = whole_number("batch_size", batch_size, 1), whole_number("seed", seed, 0)
        if not (steps := len(self) // batch_size):
            raise UsageError(
                f"A batch of {batch_size} needs more than these {len(self)} windows. "
                f"A batch size of up to {len(self)} would work."
            )
        order: orders.Shuffled | orders.Balanced
        if balance is None:
            order = orders.Shuffled(self._rows, len(self), steps * batch_size, seed)
        else:
            _, group, sizes = self._groups(balance)
            order = orders.Balanced(self._row_array(np.argsort(group, kind="stable")), sizes, seed)
        return Batches(
            self._examples,
            self._chosen(features),
            order,
            batch_size,
            steps_per_epoch=steps,
            end_step=None if epochs is None else steps * whole_number("epochs", epochs, 1),
            host=host,
            hosts=hosts,
            start_step=start_step,
            normalize=normalize,
            augment=Augment() if augment is None else augment,
            seed=seed,
        )

    def eval_batches(
        self,
        batch_size: int,
        *,
        host: int = 0,
        hosts: int = 1,
        normalize: str | None = None,
        features: Features = None,
    ) -> Batches:
        """Every window once, in (id, start) order. `mask` is False for the last step's padding."""
        batch_size = whole_number("batch_size", batch_size, 1)
        plan, rows = self._examples.gather.plan, self._plan_rows()
        key = plan.recording[rows].astype(np.int64)
        key <<= 32
        key |= plan.start[rows]
        steps = -(-len(self) // batch_size)
        return Batches(
            self._examples,
            self._chosen(features),
            orders.InOrder(self._row_array(np.argsort(key))),
            batch_size,
            steps_per_epoch=steps,
            end_step=steps,
            host=host,
            hosts=hosts,
            normalize=normalize,
            unmasked=len(self),
        )
