"""`Windows`: some or all windows of a split, and the ways to choose among them."""

import dataclasses
import html
import operator
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from nsynth_windowed.errors import UsageError, choices, listing, whole_number
from nsynth_windowed.label_names import ID, describe_values, find_name, value_names
from nsynth_windowed.plan import order
from nsynth_windowed.plan.groups import deal, group_names
from nsynth_windowed.read.augment import Augment
from nsynth_windowed.read.batches import Batches
from nsynth_windowed.read.conditions import matches
from nsynth_windowed.read.hosts import Share
from nsynth_windowed.read.iterator import Restarting
from nsynth_windowed.read.run import Schedule
from nsynth_windowed.read.selection import Selection
from nsynth_windowed.read.tracks import compile_kernel
from nsynth_windowed.read.views import label_table, notebook_rows
from nsynth_windowed.schema import UNLABELLED, Array, Label, nest
from nsynth_windowed.store.samples import longest_read
from nsynth_windowed.store.tables import column

Features = str | Iterable[str] | None
SHUFFLES = ("uniform", "blocks")
_ITERATED_BYTES = 1 << 22
_RMS_BOUNDS = {"min_rms": operator.ge, "max_rms": operator.le}


class Windows:
    """A sequence of examples, for PyTorch and Grain, and the way to batches. It never changes.

    Examples are dicts of NumPy values that belong to the caller. `nw.windows` makes one.
    """

    def __init__(self, selection: Selection, features: Features = None) -> None:
        self.selection, self._examples = selection, selection.examples
        self._split, self._length = selection.examples.split, len(selection)
        self._features = self._examples.all_features
        self._features = self._chosen(features)
        if "torch" in sys.modules and "audio" in self._features:
            # Or each worker that a DataLoader forks would take a second for it, in every epoch.
            compile_kernel(self._examples.tracks["audio"].dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return Windows, (self.selection, self._features)

    def _chosen(self, features: Features) -> tuple[str, ...]:
        return self._features if features is None else self._examples.find_features(features)

    @property
    def fingerprint(self) -> str:
        """A digest of these very windows in this order. A whole split has the split's own."""
        return self.selection.fingerprint

    @property
    def sample_rate(self) -> int:
        return self._split.schema.audio.rate

    def class_names(self, label: str) -> tuple[str, ...]:
        """The name of each number that a class label can have."""
        labels = {name: one for name, one in self._examples.labels.items() if one.classes}
        found = labels[find_name(label, list(labels))]
        return found.names or tuple(map(str, range(found.classes)))

    @property
    def table(self) -> pa.Table:
        """A row per window with every label, as it is served. Text is dictionary-encoded."""
        return label_table(self.selection, named=False)

    @property
    def named_table(self) -> pa.Table:
        """`table` with each class by its name, and the column `index`. DuckDB can query it."""
        return label_table(self.selection, named=True)

    def to_pandas(self) -> Any:
        """`named_table` as a DataFrame, whose classes are categories."""
        return self.named_table.to_pandas()

    def __repr__(self) -> str:
        # Grain compares this when it restores a checkpoint, so it holds no address.
        name = self._split.config.name
        return f"<Windows: {len(self):,} of {name}, fingerprint {self.fingerprint}>"

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(repr(self))}</p>{notebook_rows(self.selection)}"

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return Restarting(self._examples_from)

    def _examples_from(self, index: int) -> Iterator[dict[str, Any]]:
        example_bytes = longest_read(self._split.schema, self._split.config)
        at_once = max(1, _ITERATED_BYTES // example_bytes) if example_bytes else 1
        for first in range(index, len(self), at_once):
            yield from self.__getitems__(range(first, min(first + at_once, len(self))))

    def __getitem__(self, key: Any) -> dict[str, Any]:
        """One example; or, for a slice, list or array, those examples stacked."""
        if not isinstance(key, int | np.integer) and (isinstance(key, slice) or np.ndim(key)):
            chosen = self.selection.choose(self._indices(key))
            return nest(self._examples.many(chosen, self._features))
        index = operator.index(key)
        if not -self._length <= index < self._length:
            raise IndexError(f"There is no window {index}: there are {self._length:,}.")
        chosen = self.selection.choose(index % self._length)
        return nest(self._examples.one(chosen, self._features))

    def __getitems__(self, keys: Sequence[int]) -> list[dict[str, Any]]:
        """A list of examples from one read. PyTorch calls this, and Grain `_getitems`."""
        if self._split.window is None:
            return [self[key] for key in keys]
        batch = self._examples.many(self.selection.choose(self._indices(keys)), self._features)
        rows = zip(*batch.values(), strict=True)
        return [nest(dict(zip(batch, row, strict=True))) for row in rows]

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

    def select(self, mask_or_indices: Any) -> Windows:
        """The windows that a mask, a slice or indices pick, in the order given."""
        return self._select(self._indices(mask_or_indices), self.selection.rms_bounds)

    def _select(self, indices: Array, rms_bounds: tuple[float, float]) -> Windows:
        if not len(indices):
            raise UsageError(f"That selects none of the {len(self):,} windows. Loosen it.")
        rows = self.selection.plan_rows(indices).astype(np.int32)
        return Windows(
            Selection(self._examples, rows, rms_bounds, self.selection.side), self._features
        )

    def where(self, conditions: Mapping[str, Any] | None = None, /, **more: Any) -> Windows:
        """The windows that meet every condition.

        `family="bass"`, `pitch=range(24, 85)`, `percussive=False` and `id=[...]` match values. A
        label of several classes matches if it has any of those given. `min_rms` and `max_rms`
        bound the level, where full scale is 1.
        """
        chosen, (least, most) = np.ones(len(self), bool), self.selection.rms_bounds
        for name, wanted in [*(conditions or {}).items(), *more.items()]:
            before, chosen = chosen, chosen & self._meets(name, wanted)
            if not chosen.any():
                raise UsageError(f"No window has {name}={wanted!r}. {self._there_is(name, before)}")
            least = max(least, wanted) if name == "min_rms" else least
            most = min(most, wanted) if name == "max_rms" else most
        return self._select(np.flatnonzero(chosen), (least, most))

    def exclude(self, conditions: Mapping[str, Any] | None = None, /, **more: Any) -> Windows:
        """The windows that `where` with the same conditions would leave out."""
        pairs = [*(conditions or {}).items(), *more.items()]
        excluded, (least, most) = np.ones(len(self), bool), self.selection.rms_bounds
        for name, wanted in pairs:
            excluded &= self._meets(name, wanted)
        if len(pairs) == 1:
            ((name, wanted),) = pairs
            least = max(least, wanted) if name == "max_rms" else least
            most = min(most, wanted) if name == "min_rms" else most
        return self._select(np.flatnonzero(~excluded), (least, most))

    def _meets(self, name: str, wanted: Any) -> Array:
        if name in _RMS_BOUNDS:
            if not isinstance(wanted, int | float | np.number) or wanted < 0:
                raise UsageError(f"{name} is a level from 0 to 1, such as 0.01, not {wanted!r}.")
            return _RMS_BOUNDS[name](self._split.plan.rms[self.selection.plan_rows()], wanted)
        label = self._examples.labels[find_name(name, [*self._examples.labels, *_RMS_BOUNDS])]
        if label.name in self._examples.per_window:
            return matches(label, self._window_values(label, slice(None)), wanted)
        return matches(label, self._split.label_values(label), wanted)[self.selection.recording]

    def _window_values(self, label: Label, index: Any) -> Array:
        return self._examples.scalars([label.name], self.selection.choose(index))[label.name]

    def _there_is(self, name: str, among: Array) -> str:
        """What the windows that are left have, for the error when none meets a condition."""
        left = "The windows" if among.all() else "Those that meet the conditions before it"
        index = np.flatnonzero(among)
        if name in _RMS_BOUNDS:
            rms = self._split.plan.rms[self.selection.plan_rows(index)]
            return f"{left} have an RMS from {rms.min():.3g} to {rms.max():.3g}."
        label = self._examples.find_label(name)
        if label.name not in self._examples.per_window:
            index = index[np.unique(self.selection.recording[index], return_index=True)[1]]
        values = describe_values(label, self._window_values(label, index))
        return f"{left} have: {listing(values, 24)}."

    def unique(self) -> Windows:
        """These windows, with only the first by id of any recordings that have identical audio."""
        present = np.unique(self.selection.recording)
        digests = column(self._split.table, "digest")[present]
        firsts = present[np.unique(digests, axis=0, return_index=True)[1]]
        return self.select(np.isin(self.selection.recording, firsts))

    def holdout(
        self, fraction: float, by: str | None = None, seed: int = 0, *, stratify: str | None = None
    ) -> tuple[Windows, Windows]:
        """(the rest, the held out), where about `fraction` of the values of `by` are held out.

        The values are chosen by name among those of the whole split, or of the side that an earlier
        `holdout` has left. So no filter moves one. Recordings with identical audio stay together.

        Args:
            by: A label of which no value is on both sides. By default the dataset's group: the
                `split_by` of its build, or NSynth's instrument, or else "id".
            stratify: A label of which each value gives up the same fraction.
        """
        if not isinstance(fraction, float | np.floating) or not 0 < fraction < 1:
            raise UsageError(f"fraction must lie between 0 and 1, such as 0.1, not {fraction!r}.")
        return self._parted(
            self._sides([float(fraction), 1 - float(fraction)], by, seed, stratify), 0
        )

    def folds(
        self, count: int, by: str | None = None, seed: int = 0, *, stratify: str | None = None
    ) -> list[tuple[Windows, Windows]]:
        """`count` pairs of (the rest, the held out), for cross-validation.

        Each window is held out in exactly one of them. The arguments are those of `holdout`.
        """
        count = whole_number("The number of folds", count, 2, 10_000)
        sides = self._sides([1 / count] * count, by, seed, stratify)
        return [self._parted(sides, held) for held in range(count)]

    def _parted(self, sides: Array, held: int) -> tuple[Windows, Windows]:
        """The windows of all other sides, and those of one."""

        def part(side: Array) -> Windows:
            selection = self.select(side[self.selection.recording]).selection
            return Windows(dataclasses.replace(selection, side=side), self._features)

        return part((sides != held) & (sides >= 0)), part(sides == held)

    def _sides(self, shares: list[float], by: str | None, seed: int, stratify: str | None) -> Array:
        """The side of each recording of the split, or -1 if an earlier `holdout` has taken it."""
        if by is None:
            labels = self._examples.labels
            by = self._split.folder.manifest.origin.group_among(labels) or ID
            if by not in labels:
                raise UsageError(
                    f"This dataset's group is {by}, which it does not store. Give another label "
                    f"as by, or by={ID!r} if its recordings have nothing in common."
                )
        rows = np.arange(len(self._split.table))
        rows = rows if self.selection.side is None else rows[self.selection.side]
        groups = group_names(self._value_names(by), self._value_names(ID))
        strata = self._value_names(stratify) if stratify else None
        sides = np.full(len(groups), -1)
        sides[rows] = deal(
            [groups[row] for row in rows],
            map(bytes, column(self._split.table, "digest")[rows]),
            shares,
            f"holdout {whole_number('seed', seed, 0)}",
            strata=[strata[row] for row in rows] if strata else None,
        )
        selected = np.unique(self.selection.recording)
        present = len({groups[row] for row in selected})
        if present < 2:
            raise UsageError(f"All these windows have the same {by}. Hold out by another label.")
        if present < len(shares):
            raise UsageError(
                f"These windows have {present} values of {by}, too few for {len(shares)} folds. "
                "Make fewer, or go by another label."
            )
        if len(np.unique(sides[selected])) < len(shares):
            raise UsageError(
                f"By {by}, one side gets none of these windows. Sides are chosen over the whole "
                "split, and identical audio stays together. Try another seed or share, or "
                "stratify by the label that you selected by."
            )
        return sides

    def _value_names(self, name: str) -> list[str]:
        label = self._examples.find_label(name, per_recording=True)
        return value_names(label, self._split.label_values(label))

    def _by_class(self, name: str) -> tuple[Array, Array]:
        """The indices of the labelled windows, sorted by class, and the size of each class."""
        label = self._examples.find_label(name, per_recording=True)
        values, recording = self._split.label_values(label), self.selection.recording
        if label.kind == "classes":
            members = [np.flatnonzero(flags[recording]) for flags in values.T]
            index, sizes = np.concatenate(members), np.array(list(map(len, members)))
        else:
            is_gap = values == UNLABELLED if label.kind == "class" else values != values
            is_gap |= values == b"" if label.kind == "text" else False
            class_ = np.unique(values, return_inverse=True)[1]
            class_ = class_.astype(np.min_scalar_type(class_.max()))
            index = np.flatnonzero(~is_gap[recording])
            sizes = np.bincount(class_[recording[index]])
            index = index[np.argsort(class_[recording[index]], kind="stable")]
        if not len(index):
            raise UsageError(f"None of these windows has a {name}. Balance by another label.")
        return index.astype(np.int32), sizes[sizes > 0]

    def batches(
        self,
        batch_size: int,
        *,
        seed: int,
        epochs: int | None,
        host: int | None = None,
        hosts: int | None = None,
        start_step: int = 0,
        shuffle: str | None = None,
        balance: str | None = None,
        augment: Augment | None = None,
        normalize: str | None = None,
        features: Features = None,
    ) -> Batches:
        """Training batches: a new shuffle each epoch, without the short last batch.

        Args:
            batch_size: Over all hosts. Each gets `batch_size / hosts` rows of every step.
            seed: The same on every host.
            epochs: None is endless.
            host, hosts: By default 0 of 1, or what `torch.distributed` says to a loader.
            start_step: The first step to give, counted over all epochs.
            shuffle: "uniform", the default on a disk, or "blocks", the default at a URL, which
                reads prepared windows in long runs. Either is the same wherever the data lies.
            balance: A label whose classes are to come equally often, in an order of their own.
                Unlabelled windows are left out.
            augment: Random changes to the windows.
            normalize: "peak" scales each window's peak to 1, and "rms" its RMS to 0.1.
            features: Only these are read.
        """
        batch_size, seed = whole_number("batch_size", batch_size, 1), whole_number("seed", seed, 0)
        steps = len(self) // batch_size
        if not steps:
            raise UsageError(
                f"A batch of {batch_size} needs more than these {len(self)} windows. "
                f"A batch size of up to {len(self)} would work."
            )
        if shuffle not in (None, *SHUFFLES):
            raise UsageError(f"shuffle cannot be {shuffle!r}. {choices(shuffle, SHUFFLES)}")
        augment = Augment() if augment is None else augment
        if not isinstance(augment, Augment):
            raise UsageError(f"augment must be an nw.Augment(...), not {augment!r}.")
        schedule = self._schedule(batch_size, seed, shuffle, balance)
        return Batches(
            self.selection,
            self._chosen(features),
            schedule,
            Share(host, hosts),
            start_step,
            end_step=None if epochs is None else steps * whole_number("epochs", epochs, 1),
            normalize=normalize,
            augment=dataclasses.replace(augment, seed=seed) if augment.seed is None else augment,
        )

    def _schedule(
        self, batch_size: int, seed: int, shuffle: str | None, balance: str | None
    ) -> Schedule:
        steps, rows = len(self) // batch_size, self.selection.rows
        shuffle = shuffle or ("blocks" if self._split.is_remote else "uniform")
        run_order: order.Order
        ranking: Array | None
        if balance is not None:
            ranking, sizes = self._by_class(balance)
            run_order, shuffle = order.Balanced(sizes, seed), None
            balance = self._examples.find_label(balance, per_recording=True).name
        elif shuffle == "blocks":
            self._split.require_window()
            tracks = self._examples.tracks.values()
            size = sum(self._examples.items(track.name) * track.item_bytes for track in tracks)
            run_order = order.Blocks(len(self), batch_size, size, seed)
            ranking = None if rows is None else np.argsort(rows, kind="stable")
        else:
            run_order, ranking = order.Uniform(len(self), steps * batch_size, seed), None
        arguments = {"seed": seed, "shuffle": shuffle, "balance": balance}
        return Schedule(run_order, ranking, batch_size, steps, arguments)

    def eval_batches(
        self,
        batch_size: int,
        *,
        host: int | None = None,
        hosts: int | None = None,
        normalize: str | None = None,
        features: Features = None,
    ) -> Batches:
        """Every window once, in (id, start) order. `mask` is False for the last step's padding.

        The arguments are those of `batches`.
        """
        batch_size = whole_number("batch_size", batch_size, 1)
        key = self.selection.recording.astype(np.int64)
        key <<= 32
        key |= self._split.plan.start[self.selection.plan_rows()]
        steps = -(-len(self) // batch_size)
        ranking = np.argsort(key).astype(np.int32)
        schedule = Schedule(order.InOrder(len(self)), ranking, batch_size, steps, {}, len(self))
        return Batches(
            self.selection,
            self._chosen(features),
            schedule,
            Share(host, hosts),
            end_step=steps,
            normalize=normalize,
        )
