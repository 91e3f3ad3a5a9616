"""One recording on the page: what to draw of it, and what to play."""

from typing import Any

import numpy as np

from nsynth_windowed.config import WindowConfig
from nsynth_windowed.plan.cut import Cut
from nsynth_windowed.preview import pictures
from nsynth_windowed.schema import UNLABELLED, Array, to_float32
from nsynth_windowed.store.plans import cut_groups
from nsynth_windowed.store.recordings import Recordings
from nsynth_windowed.wav import wav_url

WAVE_HEIGHT = 70
_MOST_SECONDS = 10
_MOST_LANES = 4
_LANE_HEIGHT = 7
_MOST_BOXES = 1000


def excerpt(recordings: Recordings, row: int, config: WindowConfig) -> dict[str, Any]:
    """Of a long recording, the stretch in which its sound begins."""
    audio, length = recordings.schema.audio, int(recordings.length[row])
    ((_, cut),) = cut_groups(recordings, np.array([row]), config)
    source, origin = recordings.open()
    samples = source.samples[origin[row] :][: length * audio.channels].reshape(length, -1)
    begin, end = int(cut.spans.begin[0]), int(cut.spans.end[0])
    size = min(length, _MOST_SECONDS * audio.rate)
    first = int(np.clip(begin - audio.rate, 0, length - size))

    def mono(start: int, count: int) -> Array:
        return to_float32(samples[start : start + min(count, size)]).mean(axis=1)

    shown, scale = mono(first, size), pictures.WIDTH / size
    covered = np.zeros(size + 1, np.int64)
    np.add.at(covered, (cut.start[cut.kept] - first).clip(0, size), 1)
    np.add.at(covered, (cut.start[cut.kept] + config.window_size - first).clip(0, size), -1)
    left_out = shown[np.cumsum(covered)[:size] == 0]
    sounds = {"Recording": shown, "What no kept window covers": left_out}
    if cut.kept.any():
        quietest = cut.start[cut.kept][cut.energy[cut.kept].argmin()]
        sounds["Quietest kept window"] = mono(quietest, config.window_size)
    return {
        "id": recordings.ids[row],
        "labels": _labels(recordings, row),
        "seconds": (first / audio.rate, (first + size) / audio.rate, length / audio.rate),
        "span_seconds": (begin / audio.rate, end / audio.rate) if cut.spans.exists[0] else None,
        "span": ((begin - first) * scale, (end - begin) * scale),
        "kept": int(cut.kept.sum()),
        "dropped": int((~cut.kept).sum()),
        "waveform": pictures.waveform_path(shown, WAVE_HEIGHT),
        "spectrogram": pictures.spectrogram_url(shown),
        "players": {
            name: wav_url(sound, audio.rate) for name, sound in sounds.items() if len(sound)
        },
        **_window_boxes(cut, config, first, size),
    }


def _window_boxes(cut: Cut, config: WindowConfig, first: int, size: int) -> dict[str, Any]:
    """Overlapping windows take turns in lanes, so that each can be told from its neighbours."""
    visible = np.flatnonzero((cut.start < first + size) & (cut.start + config.window_size > first))
    visible = visible[:: max(1, -(-len(visible) // _MOST_BOXES))]
    lanes = min(_MOST_LANES, config.window_size // config.hop_size + 1)
    top = np.arange(len(visible)) % lanes * _LANE_HEIGHT + 1
    scale = pictures.WIDTH / size
    left, width = (cut.start[visible] - first) * scale, max(config.window_size * scale, 0.5)
    kept = cut.kept[visible]
    return {
        "lanes_height": lanes * _LANE_HEIGHT + 1,
        "kept_boxes": pictures.boxes_path(left[kept], width, top[kept], _LANE_HEIGHT - 2),
        "dropped_boxes": pictures.boxes_path(left[~kept], width, top[~kept], _LANE_HEIGHT - 2),
    }


def _labels(recordings: Recordings, row: int) -> list[str]:
    words = []
    for label in recordings.schema.labels:
        name, value = label.name.rpartition("/")[2], recordings.table[label.name][row].as_py()
        if label.kind == "bool":
            words += [name] * value
        elif label.names:
            words += [f"{name}: {label.names[value]}"] * (value != UNLABELLED)
        else:
            words.append(f"{name}: {value:g}" if label.kind == "float" else f"{name}: {value}")
    return words
