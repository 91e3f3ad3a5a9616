"""Waveforms, spectrograms and histograms, as SVG paths and inline images. All are WIDTH wide."""

import base64
import io

import numpy as np
from PIL import Image

from nsynth_windowed.preview.statistics import FLOOR_DB, decibels
from nsynth_windowed.schema import Array

WIDTH = 1000
LOWEST_HERTZ = 30
_FFT_SECONDS = 0.064
_SPECTROGRAM_ROWS = 160
_SPECTROGRAM_RANGE_DB = 90
_COLOURS = np.array([(8, 10, 30), (60, 30, 110), (190, 60, 100), (250, 160, 60), (255, 250, 200)])
_HISTOGRAM_BINS = 50


def waveform_path(samples: Array, height: int) -> str:
    """The outline of each column's lowest and highest sample of any channel, scaled to the peak."""
    firsts, flat = np.arange(WIDTH) * len(samples) // WIDTH * samples.shape[1], samples.reshape(-1)
    highest, lowest = (how.reduceat(flat, firsts).astype(float) for how in (np.maximum, np.minimum))
    scale = height / 2 / max(highest.max(), -lowest.min(), 1e-9)
    top, bottom = height / 2 - highest * scale - 0.3, height / 2 - lowest * scale + 0.3
    points = [*enumerate(top), *reversed(list(enumerate(bottom)))]
    return "M" + "L".join(f"{x},{y:.1f}" for x, y in points) + "Z"


def boxes_path(left: Array, width: Array | float, top: Array | float, height: Array | float) -> str:
    boxes = zip(*np.broadcast_arrays(left, top, width, height), strict=True)
    return "".join(f"M{x:.1f},{y:.1f}h{w:.1f}v{h:.1f}h{-w:.1f}Z" for x, y, w, h in boxes)


def stretches_path(stretches: Array, length: int, height: float) -> str:
    """A band over the columns that any of these (begin, end) stretches of a recording touch."""
    edges = np.zeros(WIDTH + 1, np.int64)
    np.add.at(edges, stretches[:, 0] * WIDTH // length, 1)
    np.add.at(edges, -(-stretches[:, 1] * WIDTH // length), -1)
    changes = np.flatnonzero(np.diff(np.cumsum(edges) > 0, prepend=False))
    return boxes_path(changes[::2], changes[1::2] - changes[::2], 0, height)


def spectrogram_url(samples: Array, rate: int) -> str:
    """A picture of all channels' power, with log frequency from LOWEST_HERTZ to half the rate."""
    size = 1 << round(np.log2(rate * _FFT_SECONDS))
    places = (np.arange(WIDTH) * len(samples) // WIDTH)[:, None] + np.arange(size) - size // 2
    window = np.hanning(size) * ((places >= 0) & (places < len(samples)))
    inside = places.clip(0, len(samples) - 1)
    power = sum(np.abs(np.fft.rfft(channel[inside] * window)) ** 2 for channel in samples.T)
    bins = np.geomspace(LOWEST_HERTZ, rate / 2, _SPECTROGRAM_ROWS) * size / rate
    rows = np.maximum.reduceat(power, bins.round().astype(int), axis=1)
    strength = 1 + decibels(rows / max(rows.max(), 1e-20)) / _SPECTROGRAM_RANGE_DB
    stops = np.linspace(0, 1, len(_COLOURS))
    pixels = np.stack([np.interp(strength.T[::-1], stops, tint) for tint in _COLOURS.T], axis=-1)
    file = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(file, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


def frequency_ticks(rate: int) -> dict[str, float]:
    """The labels of a spectrogram's axis, and how many percent up it each lies."""
    ticks = {"100 Hz": 100, "1 kHz": 1000, "10 kHz": 10000}
    decades = np.log10(rate / 2 / LOWEST_HERTZ)
    heights = {text: 100 * np.log10(hz / LOWEST_HERTZ) / decades for text, hz in ticks.items()}
    return {text: round(float(height), 1) for text, height in heights.items() if height < 93}


def level_x(level_db: float) -> float:
    """Where a level lies on a histogram's axis."""
    return max(0, WIDTH * (1 - level_db / FLOOR_DB))


def histogram_path(levels_db: Array, weights: Array, height: int) -> str:
    counts, _ = np.histogram(
        levels_db.clip(FLOOR_DB, 0), _HISTOGRAM_BINS, (FLOOR_DB, 0), weights=weights
    )
    # On a linear scale, the bins of silence and of full level would flatten all between.
    bars = height * np.sqrt(counts.clip(0) / max(counts.max(), 1))
    width = WIDTH / _HISTOGRAM_BINS
    return boxes_path(np.arange(_HISTOGRAM_BINS) * width + 1, width - 2, height - bars, bars)
