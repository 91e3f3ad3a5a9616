"""The window rule, for many recordings at once. docs/configs.md gives it in words."""

import math
from dataclasses import dataclass

import numpy as np

from nsynth_windowed.config import Config
from nsynth_windowed.plan.energy import Energy
from nsynth_windowed.schema import FULL_SCALE, Array


@dataclass(frozen=True)
class Spans:
    """Per recording: its stretch of sound, and the energy that a window must exceed."""

    begin: Array
    end: Array
    exists: Array
    loudest: Array
    threshold: Array


@dataclass(frozen=True)
class Cut:
    """Every window that fits in a span, with the two tests that it must pass to be kept."""

    spans: Spans
    recording: Array
    start: Array
    energy: Array
    is_sound: Array
    is_loud: Array

    @property
    def kept(self) -> Array:
        return self.is_sound & self.is_loud


def cut(
    samples: Array, origin: Array, length: Array, channels: int, config: Config, grid: int = 1
) -> Cut:
    """Apply the rule to recordings that begin at `origin` in the flat array `samples`.

    With window 2 and hop 1, the recording [0, 0, 9, 9, 9, 0, 0] has the span [2, 6) and windows at
    2, 3 and 4. Starts are rounded down to multiples of `grid`.
    """
    window = config.window
    energy = Energy(samples, origin, length, channels, _mark_spacing(config))
    spans = _find_spans(energy, length, config)

    span_length = spans.end - spans.begin
    counts = spans.exists * count_windows(span_length, length, config)
    moved_left = np.minimum(spans.begin, length - window).clip(0)
    first_start = np.where(span_length < window, moved_left, spans.begin) // grid * grid
    recording, number = _number_off(counts)
    start = first_start[recording] + number * config.hop

    energies = energy.of(recording, start, window)
    is_sound = energies > spans.threshold[recording]
    is_loud = energies > energy_floor(config, channels)
    return Cut(spans, recording, start, energies, is_sound, is_loud)


def energy_floor(config: Config, channels: int) -> int:
    """The energy that the config's min level makes a window exceed."""
    if config.min_level_db is None:
        return -1
    return int(config.window * channels * FULL_SCALE**2 * _power_ratio(config.min_level_db))


def count_windows(span_length: Array, length: Array, config: Config) -> Array:
    """How many windows fit in each span. Given whole lengths as spans, that is an upper bound."""
    window, hop = config.window, config.hop
    if config.pad:
        fitting = -(-np.minimum(span_length, span_length - window + hop) // hop)
    else:
        fitting = (span_length - window) // hop + 1
    return np.where(span_length < window, config.pad | (length >= window), fitting)


def count_marks(length: Array, config: Config) -> Array:
    """How many running sums `cut` keeps for each recording. Its memory grows with this."""
    return length // _mark_spacing(config) + 1


def _find_spans(energy: Energy, length: Array, config: Config) -> Spans:
    if config.silence_threshold_db is None:
        zeros = np.zeros_like(length)
        return Spans(zeros, length, length > 0, loudest=zeros, threshold=zeros - 1)
    window, step = config.window, _frame_step(config)
    recording, frame = _number_off(length // step + 1)
    frames = energy.of(recording, frame * step - window // 2, window)
    firsts = np.flatnonzero(frame == 0)

    loudest = np.maximum.reduceat(frames, firsts)
    # An integer is above a number exactly if it is above that number's floor.
    threshold = (loudest * _power_ratio(config.silence_threshold_db)).astype(np.int64)
    is_sound = frames > threshold[recording]
    first = np.minimum.reduceat(np.where(is_sound, frame, len(frame)), firsts)
    last = np.maximum.reduceat(np.where(is_sound, frame, -1), firsts)
    exists = last >= 0
    end = np.minimum(length, (last + 1) * step)
    return Spans(exists * first * step, end, exists, loudest, threshold)


def _number_off(counts: Array) -> tuple[Array, Array]:
    """[2, 0, 3] -> the owners [0, 0, 2, 2, 2] and their numbers [0, 1, 0, 1, 2]."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]


def _power_ratio(db_below: int) -> float:
    return 10 ** (-db_below / 10)


def _frame_step(config: Config) -> int:
    return min(512, max(1, config.window // 2))


def _mark_spacing(config: Config) -> int:
    """A spacing that all frames and windows begin and end on, if there is a coarse one."""
    strides, edges = [config.hop], [config.window]
    if config.silence_threshold_db is not None:
        strides.append(_frame_step(config))
        edges.append(config.window // 2)
    common = math.gcd(*strides, *edges)
    return common if 16 <= common <= 1 << 16 else min(64, *strides)
