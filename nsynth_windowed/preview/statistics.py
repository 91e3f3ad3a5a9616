"""What a config and its neighbours keep of a split: exactly, or on a large one from a sample."""

from dataclasses import dataclass

import numpy as np

from nsynth_windowed.config import DEFAULT_THRESHOLD_DB, Config
from nsynth_windowed.plan.cut import count_windows, energy_floor
from nsynth_windowed.plan.energy import rms_of
from nsynth_windowed.schema import UNLABELLED, Array, Label
from nsynth_windowed.store.notes import Notes
from nsynth_windowed.store.plans import cut_groups
from nsynth_windowed.store.tables import label_column
from nsynth_windowed.write.space import shard_bytes

FLOOR_DB = -100
# The config itself is planned exactly up to this many samples, and its many neighbours up to this.
MOST_EXACT_SAMPLES = 4_000_000_000
MOST_SAMPLED_SAMPLES = 300_000_000
_MOST_SAMPLED_WINDOWS = 3_000_000
_MOST_LABELS = 3
_THRESHOLDS_DB = range(20, 85, 5)
_MIN_LEVELS_DB = range(20, 75, 5)


@dataclass(frozen=True)
class Kept:
    """The windows that a config keeps of some recordings, and each recording's loudest frame."""

    recording: Array
    energy: Array
    loudest: Array


@dataclass(frozen=True)
class Alternative:
    """A config, the level that sets it apart, and what it keeps of all the untrimmed windows."""

    config: Config
    level_db: int | None
    windows: int
    share: float
    size: float


def decibels(power_ratio: Array | float) -> Array:
    return 10 * np.log10(np.maximum(power_ratio, 10 ** (FLOOR_DB / 10)))


class Statistics:
    """The figures of a page.

    Attributes:
        labels: The class labels whose balance is shown.
        sample: The recordings that the neighbours are tried on. Every class is among them.
        is_exact: Whether the config's own figures come from every recording.
    """

    def __init__(self, notes: Notes, config: Config) -> None:
        self._notes, self._config = notes, config
        named = [label for label in notes.schema.labels if label.names]
        self.labels = sorted(named, key=lambda label: label.classes)[:_MOST_LABELS]
        self._possible = count_windows(notes.length, notes.length, config)
        self.sample, self._weight = self._choose_sample()
        self._of_sample: dict[Config, Kept] = {}
        size, windows = int(notes.length.sum()), int(self._possible.sum())
        is_cheap = size <= MOST_EXACT_SAMPLES and windows <= 10 * _MOST_SAMPLED_WINDOWS
        self.is_exact = is_cheap or len(self.sample) == len(notes)
        self._estimate = self._counts(self._kept(config).recording) * self._weight
        self._own = self._estimate
        if is_cheap and len(self.sample) < len(notes):
            self._own = self._counts(self._cut(config, notes.whole.recording).recording)

    def _choose_sample(self) -> tuple[Array, Array]:
        """The same share of each combination of classes, and how many each recording stands for."""
        notes, possible = self._notes, self._possible + 1e-9
        share = min(
            MOST_SAMPLED_SAMPLES / notes.length.sum(), _MOST_SAMPLED_WINDOWS / possible.sum()
        )
        classes = [
            self._classes(label).argmax(axis=1) if label.shape else self._classes(label)
            for label in self.labels
        ]
        stratum = np.unique(np.stack([notes.length * 0, *classes]), axis=1, return_inverse=True)[
            1
        ].ravel()
        # The stored order is a shuffle, so the first of each stratum are a fair sample of it.
        order = notes.whole.recording[np.argsort(stratum[notes.whole.recording], kind="stable")]
        sizes = np.bincount(stratum)
        rank = np.arange(len(order)) - (np.cumsum(sizes) - sizes)[stratum[order]]
        sample = order[rank < (share * sizes)[stratum[order]]]
        scale = np.bincount(stratum, possible) / np.bincount(stratum[sample], possible[sample])
        return sample, scale[stratum]

    def _classes(self, label: Label) -> Array:
        return label_column(self._notes.table, label)

    def _counts(self, recording: Array) -> Array:
        return np.bincount(recording, minlength=len(self._notes))

    def _cut(self, config: Config, rows: Array) -> Kept:
        recording, energy, loudest = [], [], np.zeros(len(self._notes))
        for some, cut in cut_groups(self._notes, rows, config):
            recording.append(some[cut.recording[cut.kept]])
            energy.append(cut.energy[cut.kept])
            loudest[some] = cut.spans.loudest
        return Kept(np.concatenate(recording), np.concatenate(energy), loudest)

    def _kept(self, config: Config) -> Kept:
        """What a config keeps of the sample. The min level only filters, so it needs no new cut."""
        unfiltered = config.replace(min_level_db=None)
        if unfiltered not in self._of_sample:
            self._of_sample[unfiltered] = self._cut(unfiltered, self.sample)
        kept = self._of_sample[unfiltered]
        is_loud = kept.energy > energy_floor(config, self._notes.schema.audio.channels)
        return Kept(kept.recording[is_loud], kept.energy[is_loud], kept.loudest)

    def alternative(self, config: Config, level_db: int | None = None) -> Alternative:
        total, estimate = (
            int(self._possible.sum()),
            self._weight[self._kept(config).recording].sum(),
        )
        # Where the config's own count is exact, it corrects the estimates of its neighbours.
        correction = self._own.sum() / self._estimate.sum() if self._estimate.any() else 1
        windows = min(total, round(estimate * correction))
        size = shard_bytes(self._notes.schema, config, self._notes.length, windows)
        return Alternative(config, level_db, windows, windows / max(1, total), size)

    def thresholds(self) -> list[Alternative]:
        levels = sorted(
            {*_THRESHOLDS_DB, self._config.silence_threshold_db or DEFAULT_THRESHOLD_DB}
        )
        return [
            self.alternative(self._config.replace(silence_threshold_db=db), db)
            for db in (*levels, None)
        ]

    def min_levels(self) -> list[Alternative]:
        levels = sorted({*_MIN_LEVELS_DB, self._config.min_level_db or _MIN_LEVELS_DB[0]})
        return [
            self.alternative(self._config.replace(min_level_db=db), db) for db in (*levels, None)
        ]

    def levels(self) -> tuple[Array, Array, Array]:
        """Of the untrimmed windows: dB below their recording's loudest frame, dBFS, and weights."""
        config = self._config
        every = self._kept(config.replace(silence_threshold_db=None, min_level_db=None))
        loudest = self._kept(config.replace(silence_threshold_db=DEFAULT_THRESHOLD_DB)).loudest
        rms = rms_of(every.energy, config.window * self._notes.schema.audio.channels)
        relative = every.energy / np.maximum(loudest[every.recording], 1)
        return decibels(relative), decibels(rms**2), self._weight[every.recording]

    def balance(self, label: Label) -> list[tuple[str, int]]:
        """The kept windows of each class that the split has, the largest first."""
        classes = self._classes(label)
        if label.shape:
            present = np.flatnonzero(classes.any(axis=0)).tolist()
            counts = {label.names[n]: self._own[classes[:, n]].sum() for n in present}
        else:
            names, numbers = ("(no label)", *label.names), classes - UNLABELLED
            sums = np.bincount(numbers, self._own)
            counts = {names[n]: sums[n] for n in np.unique(numbers).tolist()}
        return sorted(((name, round(count)) for name, count in counts.items()), key=lambda c: -c[1])

    def varied(self, count: int) -> list[int]:
        """Recordings that range from the most kept to the most lost."""
        rows = self._notes.whole.recording if self.is_exact else self.sample
        kept = (self._own if self.is_exact else self._estimate / self._weight)[rows]
        ranked = rows[np.argsort(-kept / np.maximum(self._possible[rows], 1), kind="stable")]
        places = np.linspace(0, len(ranked) - 1, min(count, len(ranked))).round().astype(int)
        return ranked[places].tolist()
