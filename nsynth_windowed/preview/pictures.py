"""Waveforms, spectrograms and histograms, as SVG paths and inline images. All are WIDTH wide."""

import base64
import io

import numpy as np
from PIL import Image

from nsynth_windowed.preview.statistics import FLOOR_DB, decibels
from nsynth_windowed.schema import Array

WIDTH = 1000
_FFT_SIZE = 512
_SPECTROGRAM_RANGE_DB = 90
_COLOURS = np.array([(8, 10, 30), (60, 30, 110), (190, 60, 100), (250, 160, 60), (255, 250, 200)])
_HISTOGRAM_BINS = 50


def waveform_path(mono: Array, height: int) -> str:
    """The outline of each column's lowest and highest sample, scaled to the peak."""
    firsts = np.arange(WIDTH) * len(mono) // WIDTH
    scale = height / 2 / max(float(np.abs(mono).max()), 1e-9)
    top = height / 2 - np.maximum.reduceat(mono, firsts) * scale - 0.3
    bottom = height / 2 - np.minimum.reduceat(mono, firsts) * scale + 0.3
    points = [*enumerate(top), *reversed(list(enumerate(bottom)))]
    return "M" + "L".join(f"{x},{y:.1f}" for x, y in points) + "Z"


def boxes_path(left: Array, width: Array | float, top: Array, height: Array | float) -> str:
    boxes = zip(*np.broadcast_arrays(left, top, width, height), strict=True)
    return "".join(f"M{x:.1f},{y:.1f}h{w:.1f}v{h:.1f}h{-w:.1f}Z" for x, y, w, h in boxes)


def spectrogram_url(mono: Array) -> str:
    """Linear frequency up to half the rate, and colour for dB below the strongest bin."""
    padded = np.pad(mono, _FFT_SIZE // 2)
    frames = padded[(np.arange(WIDTH) * len(mono) // WIDTH)[:, None] + np.arange(_FFT_SIZE)]
    power = np.abs(np.fft.rfft(frames * np.hanning(_FFT_SIZE))) ** 2
    strength = 1 + decibels(power / max(power.max(), 1e-20)) / _SPECTROGRAM_RANGE_DB
    stops = np.linspace(0, 1, len(_COLOURS))
    pixels = np.stack([np.interp(strength.T[::-1], stops, tint) for tint in _COLOURS.T], axis=-1)
    file = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(file, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


def level_x(level_db: float) -> float:
    """Where a level lies on a histogram's axis."""
    return max(0, WIDTH * (1 - level_db / FLOOR_DB))


def histogram_path(levels_db: Array, height: int) -> str:
    counts, _ = np.histogram(levels_db.clip(FLOOR_DB, 0), _HISTOGRAM_BINS, (FLOOR_DB, 0))
    # On a linear scale, the bins of silence and of full level would flatten all between.
    bars = height * np.sqrt(counts / max(counts.max(), 1))
    width = WIDTH / _HISTOGRAM_BINS
    return boxes_path(np.arange(_HISTOGRAM_BINS) * width + 1, width - 2, height - bars, bars)
