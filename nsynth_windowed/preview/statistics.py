"""What a config and its neighbours would keep of a split, from a sample of its recordings."""

from dataclasses import dataclass

import numpy as np

from nsynth_windowed.config import DEFAULT_THRESHOLD_DB, WindowConfig
from nsynth_windowed.plan.cut import count_windows
from nsynth_windowed.plan.energy import rms_of
from nsynth_windowed.schema import UNLABELLED, Array, Label
from nsynth_windowed.store.plans import cut_groups
from nsynth_windowed.store.recordings import Recordings
from nsynth_windowed.write.space import shard_bytes

FLOOR_DB = -100
_MOST_RECORDINGS = 4096
_MOST_SAMPLES = 300_000_000
_MOST_WINDOWS = 3_000_000
_THRESHOLDS_DB = (20, 30, 40, 50, 60, 80)
_MIN_LEVELS_DB = (30, 40, 50, 60)


@dataclass(frozen=True)
class Kept:
    """The windows that a config keeps of the sample, and each sampled recording's loudest frame."""

    recording: Array
    energy: Array
    loudest: Array


@dataclass(frozen=True)
class Alternative:
    config: WindowConfig
    windows: int
    size: float


def decibels(power_ratio: Array) -> Array:
    return 10 * np.log10(np.maximum(power_ratio, 10 ** (FLOOR_DB / 10)))


class Statistics:
    """Counts are scaled up to the whole split, and are exact if the sample is all of it."""

    def __init__(self, recordings: Recordings, config: WindowConfig) -> None:
        self._recordings, self._config = recordings, config
        # The stored order is a shuffle, so its beginning is a fair sample.
        rows = recordings.whole().recording[:_MOST_RECORDINGS]
        possible = count_windows(recordings.length, recordings.length, config)
        fits = (np.cumsum(recordings.length[rows]) <= _MOST_SAMPLES) & (
            np.cumsum(possible[rows]) <= _MOST_WINDOWS
        )
        self.sample = rows[: max(1, int(fits.sum()))]
        self._scale = possible.sum() / max(1, possible[self.sample].sum())
        self._kept: dict[WindowConfig, Kept] = {}

    def kept(self, config: WindowConfig) -> Kept:
        if config not in self._kept:
            recording, energy, loudest = [], [], np.zeros(len(self._recordings))
            for rows, cut in cut_groups(self._recordings, self.sample, config):
                recording.append(rows[cut.recording[cut.kept]])
                energy.append(cut.energy[cut.kept])
                loudest[rows] = cut.spans.loudest
            self._kept[config] = Kept(np.concatenate(recording), np.concatenate(energy), loudest)
        return self._kept[config]

    def alternative(self, config: WindowConfig) -> Alternative:
        windows = round(len(self.kept(config).energy) * self._scale)
        size = shard_bytes(self._recordings.schema, config, self._recordings.length, windows)
        return Alternative(config, windows, size)

    def thresholds(self) -> list[Alternative]:
        levels = sorted(
            {*_THRESHOLDS_DB, self._config.silence_threshold_db or DEFAULT_THRESHOLD_DB}
        )
        configs = (self._config.replace(silence_threshold_db=db) for db in (*levels, None))
        return list(map(self.alternative, configs))

    def min_levels(self) -> list[Alternative]:
        levels = sorted({*_MIN_LEVELS_DB, self._config.min_level_db or _MIN_LEVELS_DB[0]})
        return [self.alternative(self._config.replace(min_level_db=db)) for db in (*levels, None)]

    def levels(self) -> tuple[Array, Array]:
        """Of the untrimmed windows: dB below their recording's loudest frame, and dBFS."""
        config = self._config
        every = self.kept(config.replace(silence_threshold_db=None, min_level_db=None))
        loudest = self.kept(config.replace(silence_threshold_db=DEFAULT_THRESHOLD_DB)).loudest
        rms = rms_of(every.energy, config.window_size * self._recordings.schema.audio.channels)
        return decibels(every.energy / np.maximum(loudest[every.recording], 1)), decibels(rms**2)

    def balance(self, label: Label) -> list[tuple[str, int]]:
        """Kept windows per class, for each class that the sample has, the largest first."""
        column = self._recordings.table[label.name].to_numpy() - UNLABELLED
        names = ("(no label)", *label.names)
        counts = np.bincount(column[self.kept(self._config).recording], minlength=len(names))
        present = sorted(np.unique(column[self.sample]).tolist(), key=lambda n: -counts[n])
        return [(names[number], round(counts[number] * self._scale)) for number in present]

    def varied(self, count: int) -> list[int]:
        """Recordings that range from the most kept to the most dropped."""
        kept = np.bincount(self.kept(self._config).recording, minlength=len(self._recordings))
        share = kept[self.sample] / self._recordings.length[self.sample]
        ranked = self.sample[np.argsort(-share, kind="stable")]
        places = np.linspace(0, len(ranked) - 1, min(count, len(ranked))).round().astype(int)
        return ranked[places].tolist()
