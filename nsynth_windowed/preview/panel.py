"""One recording on the page: all of it drawn, what is kept and lost of it, and its players."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nsynth_windowed.config import Config
from nsynth_windowed.label_names import value_names
from nsynth_windowed.plan.cut import Cut, count_windows
from nsynth_windowed.plan.energy import rms_of, row_energy, total_energy
from nsynth_windowed.preview import pictures
from nsynth_windowed.preview.statistics import decibels
from nsynth_windowed.schema import Array, wav_url
from nsynth_windowed.store.notes import Notes
from nsynth_windowed.store.plans import cut_groups
from nsynth_windowed.store.tables import label_column

WAVE_HEIGHT, BAND_HEIGHT = 70, 10
_MOST_PLAYED_SECONDS = 10
_MOST_WINDOW_SECONDS = 30
_MOST_LANES = 4
_LANE_HEIGHT = 6
_MOST_BOXES = 300


@dataclass(frozen=True)
class Player:
    """A sound, with its length and level, and what it is a part of if it is an excerpt."""

    title: str
    url: str
    seconds: float
    level_db: float | None
    excerpt: str | None


def describe(notes: Notes, row: int, config: Config) -> dict[str, Any]:
    """All that the page shows of a recording."""
    audio, length = notes.schema.audio, int(notes.length[row])
    ((_, cut),) = cut_groups(notes, np.array([row]), config)
    samples = notes.map().locate(row, 0).view(notes.schema.tracks["audio"]).reshape(length, -1)
    begin, end = (int(cut.spans.begin[0]), int(cut.spans.end[0])) if cut.spans.exists[0] else (0, 0)
    starts = cut.start[cut.kept]
    lost = _uncovered(starts, config.window, length)
    in_span = lost.clip(begin, end)
    outside = np.concatenate([lost.clip(0, begin), lost.clip(end, length)])
    untrimmed = int(count_windows(notes.length[[row]], notes.length[[row]], config)[0])

    def band(stretches: Array) -> str:
        stretches = stretches[stretches[:, 1] > stretches[:, 0]]
        return pictures.stretches_path(stretches, length, BAND_HEIGHT)

    return {
        "id": notes.ids[row],
        "labels": _labels(notes, row),
        "seconds": length / audio.rate,
        "lost_seconds": int(np.diff(lost).sum()) / audio.rate,
        "kept": len(starts),
        "dropped": int((~cut.kept).sum()),
        "trimmed": max(0, untrimmed - len(cut.start)),
        "reason": None if len(starts) else _why_none(cut),
        "dropped_band": band(in_span),
        "trimmed_band": band(outside),
        "waveform": pictures.waveform_path(samples, WAVE_HEIGHT),
        "spectrogram": pictures.spectrogram_url(samples, audio.rate),
        "players": _players(samples, audio.rate, cut, lost, config.window),
        **_window_boxes(cut, config, length),
    }


def _uncovered(starts: Array, window: int, length: int) -> Array:
    """The (begin, end) of each stretch that no window at these ascending starts covers."""
    gaps = np.stack([np.append(0, starts + window), np.append(starts, length)], axis=1)
    return gaps[gaps[:, 1] > gaps[:, 0]]


def _why_none(cut: Cut) -> str:
    if not cut.spans.exists[0]:
        return "it is all zeros"
    if not len(cut.start):
        return "it is shorter than the window; _pad would keep it"
    if not cut.is_sound.any():
        return "no window is above the silence threshold"
    return "no window is above the min level"


def _players(samples: Array, rate: int, cut: Cut, lost: Array, window: int) -> list[Player]:
    def player(title: str, sound: Array, first: int = 0, whole: int = 0) -> Player:
        energy = total_energy(sound.reshape(-1))
        level = float(decibels(rms_of(np.array(energy), sound.size) ** 2)) if energy else None
        excerpt = None
        if whole > len(sound):
            excerpt = f"from {first / rate:,.1f} s; all of it is {whole / rate:,.1f} s"
        # A mix to mono could cancel, and browsers differ over more than two channels.
        channels = np.sort(np.argsort(-np.abs(sound.astype(np.float32)).max(axis=0))[:2])
        return Player(title, wav_url(sound[:, channels], rate), len(sound) / rate, level, excerpt)

    most = _MOST_PLAYED_SECONDS * rate
    begin = int(cut.spans.begin[0]) - rate
    first = int(np.clip(begin, 0, max(0, len(samples) - most)))
    players = [player("Recording", samples[first : first + most], first, len(samples))]
    lost_samples = int(np.diff(lost).sum())
    if 0 < lost_samples <= most:
        players.append(player("All that is lost", np.concatenate([samples[a:b] for a, b in lost])))
    elif lost_samples:
        first, end = _loudest_stretch(samples, lost, most, max(1, rate // 10))
        players.append(player("The loudest that is lost", samples[first:end], first, lost_samples))
    if cut.kept.any():
        first = int(cut.start[cut.kept][cut.energy[cut.kept].argmin()])
        whole = samples[first : first + window]
        sound = whole[: _MOST_WINDOW_SECONDS * rate]
        players.append(player("Quietest kept window", sound, first, len(whole)))
    return players


def _loudest_stretch(samples: Array, stretches: Array, most: int, block: int) -> tuple[int, int]:
    """At most `most` samples of one of these stretches, around the loudest block of them all."""
    best = (-1, 0, 0, 0)
    for begin, end in stretches.tolist():
        size = min(block, end - begin)
        blocks = (end - begin) // size
        energy = row_energy(samples[begin : begin + blocks * size].reshape(blocks, -1))
        best = max(best, (int(energy.max()), begin + int(energy.argmax()) * size, begin, end))
    _, place, begin, end = best
    first = max(begin, min(place - most // 4, end - most))
    return first, min(end, first + most)


def _window_boxes(cut: Cut, config: Config, length: int) -> dict[str, Any]:
    """Each window as a box, where there are few enough to tell. Overlapping ones take turns."""
    if len(cut.start) > _MOST_BOXES:
        return {"lanes_height": 0, "kept_boxes": "", "dropped_boxes": ""}
    lanes = min(_MOST_LANES, config.window // config.hop + 1)
    top = np.arange(len(cut.start)) % lanes * _LANE_HEIGHT + 2
    left, width = (
        cut.start * pictures.WIDTH / length,
        max(config.window * pictures.WIDTH / length, 0.5),
    )
    kept, height = cut.kept, _LANE_HEIGHT - 2
    return {
        "lanes_height": lanes * _LANE_HEIGHT + 2,
        "kept_boxes": pictures.boxes_path(left[kept], width, top[kept], height),
        "dropped_boxes": pictures.boxes_path(left[~kept], width, top[~kept], height),
    }


def _labels(notes: Notes, row: int) -> list[str]:
    words = []
    for label in notes.schema.labels:
        name, value = label.name.rpartition("/")[2], label_column(notes.table.slice(row, 1), label)
        if label.kind == "bool" and value[0]:
            words.append(name)
        elif label.kind == "float":
            words.append(f"{name}: {value[0]:g}")
        elif label.kind != "bool":
            words += [f"{name}: {text}" for text in value_names(label, value) if text]
    return words
