"""The built-in map: pitch by YIN (de Cheveigné and Kawahara, 2002), and A-weighted loudness."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nsynth_windowed.errors import UsageError, option
from nsynth_windowed.schema import Array, Frames

# Raised whenever results change, since builds keep those of the same version.
VERSION = 1
FRAMES_PER_SECOND = 250
_RATE = 16000
_HOP = _RATE // FRAMES_PER_SECOND
# A frame compares its first half with itself at every lag, so pitches run from 31 Hz to 4 kHz.
_FRAME, _MOST_LAG, _LEAST_LAG = 1024, 512, 4
_THRESHOLD = 0.1
_FRAMES_AT_ONCE = 64
_LOUDNESS_FRAMES = 17
_FLOOR_DB = -120


def f0_and_loudness(recording: dict[str, Any]) -> dict[str, Any]:
    """A map that adds `f0/hz`, `f0/midi`, `f0/confidence` and `loudness/db`, 250 times a second.

    The names are those of TFDS's `nsynth`, but its values come from CREPE and are not these. The
    confidence is 1 less YIN's aperiodicity. Loudness is A-weighted, in dB below full scale.
    """
    rate = int(recording["sample_rate"])
    hop, rest = divmod(rate, FRAMES_PER_SECOND)
    if rest:
        raise UsageError(
            f"At {rate} Hz, {FRAMES_PER_SECOND} frames a second are no whole number of samples "
            f"apart. Give {option('rate', 16000)} or another multiple of {FRAMES_PER_SECOND}"
        )
    mono = np.asarray(recording["audio"], np.float32)
    mono = mono if mono.ndim == 1 else mono.mean(axis=1)
    frames = -(-len(mono) // hop)
    hertz, confidence = yin(_at_analysis_rate(mono, rate), frames)
    midi = np.where(hertz > 0, 69 + 12 * np.log2(np.maximum(hertz, 1) / 440), 0)
    f0 = {"hz": hertz, "midi": midi, "confidence": confidence}
    return recording | {
        "f0": {name: Frames(values.astype(np.float32), hop) for name, values in f0.items()},
        "loudness": {"db": Frames(loudness_db(mono, rate, frames), hop)},
    }


def _at_analysis_rate(mono: Array, rate: int) -> Array:
    import soxr

    return mono if rate == _RATE else soxr.resample(mono, rate, _RATE)


def yin(mono: Array, frames: int) -> tuple[Array, Array]:
    """The pitch in Hz and the confidence of each frame of 16 kHz audio. Silence has 0 for both."""
    padded = np.zeros(frames * _HOP + _FRAME, np.float32)
    inside = mono[: len(padded) - _FRAME // 2]
    padded[_FRAME // 2 :][: len(inside)] = inside
    hertz, confidence = np.empty(frames), np.empty(frames)
    for first in range(0, frames, _FRAMES_AT_ONCE):
        some = slice(first, min(first + _FRAMES_AT_ONCE, frames))
        samples = padded[first * _HOP : (some.stop - 1) * _HOP + _FRAME]
        hertz[some], confidence[some] = _best_lags(*_differences(samples))
    return hertz, confidence


def _differences(samples: Array) -> tuple[Array, Array]:
    """For each frame and lag: the squared difference, and that over its mean at shorter lags."""
    half = _FRAME - _MOST_LAG
    frames = sliding_window_view(samples, _FRAME)[::_HOP]
    first_halves = frames.copy()
    first_halves[:, half:] = 0
    # With this norm, NumPy keeps float32 all the way.
    spectrum = np.fft.rfft(first_halves, norm="ortho").conj()
    spectrum *= np.fft.rfft(frames, norm="ortho")
    correlation = np.fft.irfft(spectrum, norm="ortho")[:, :_MOST_LAG]

    running = np.concatenate([[0], np.cumsum(np.square(samples, dtype=np.float64))])
    energy = (running[half:] - running[:-half]).astype(np.float32)
    energies = sliding_window_view(energy, _MOST_LAG)[::_HOP][: len(frames)]
    difference = correlation * np.float32(-2 * np.sqrt(_FRAME))
    difference += energies
    difference += energies[:, :1]
    difference[:, 0] = 0
    mean = np.cumsum(difference, axis=1)
    mean *= 1 / np.arange(_MOST_LAG, dtype=np.float32).clip(1)
    tiny = np.float32(1e-12)
    return difference, (difference + tiny) / (np.abs(mean) + tiny)


def _best_lags(difference: Array, relative: Array) -> tuple[Array, Array]:
    """Each frame's first dip that is nearly its deepest, as a pitch and a confidence."""
    rows, middle = np.arange(len(relative)), relative[:, _LEAST_LAG:-1]
    deepest = middle.min(axis=1, keepdims=True)
    is_dip = (middle <= relative[:, _LEAST_LAG + 1 :]) & (middle <= deepest + _THRESHOLD)
    lag = np.where(is_dip.any(axis=1), is_dip.argmax(axis=1), middle.argmin(axis=1)) + _LEAST_LAG
    before, at, after = (difference[rows, lag + side].astype(np.float64) for side in (-1, 0, 1))
    curvature = before - 2 * at + after
    shift = np.divide(before - after, 2 * curvature, out=np.zeros(len(lag)), where=curvature > 0)
    confidence = (1 - relative[rows, lag]).clip(0, 1)
    return np.where(confidence > 0, _RATE / (lag + shift.clip(-1, 1)), 0), confidence


def loudness_db(mono: Array, rate: int, frames: int) -> Array:
    """The A-weighted power around each frame, over 64 ms. A full-scale sine of 1 kHz has -3 dB."""
    hop = rate // FRAMES_PER_SECOND
    # Room for the filter's tails, and a length with small factors, at which the FFT is quick.
    unit = 1 << max(0, (len(mono) + rate // 10).bit_length() - 4)
    size = -(-(len(mono) + rate // 10) // unit) * unit
    spectrum = np.fft.rfft(mono, size, norm="ortho") * _a_weights(np.fft.rfftfreq(size, 1 / rate))
    weighted = np.roll(np.fft.irfft(spectrum, size, norm="ortho"), hop // 2)[: frames * hop]
    blocks = weighted.reshape(frames, hop)
    window = np.hanning(_LOUDNESS_FRAMES)
    power = np.convolve(np.vecdot(blocks, blocks) / hop, window / window.sum())
    power = power[_LOUDNESS_FRAMES // 2 :][:frames]
    return (10 * np.log10(np.maximum(power, 10 ** (_FLOOR_DB / 10)))).astype(np.float32)


def _a_weights(hertz: Array) -> Array:
    """The gain of IEC 61672's A-weighting, which is 1 at 1 kHz."""
    f2 = hertz**2
    below = (f2 + 20.6**2) * np.sqrt((f2 + 107.7**2) * (f2 + 737.9**2)) * (f2 + 12194.0**2)
    return (12194.0**2 * f2**2 / below * 10 ** (2 / 20)).astype(np.float32)
