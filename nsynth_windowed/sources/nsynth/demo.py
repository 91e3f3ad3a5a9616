"""Synthetic notes in NSynth's layout, for the `demo` subset.

All arithmetic is on integers, since `sin` and `exp` differ in their last bit between machines.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from nsynth_windowed.config import SPLITS, VERSION
from nsynth_windowed.schema import Array, wav_bytes
from nsynth_windowed.sources.archive import Members
from nsynth_windowed.sources.nsynth import stream
from nsynth_windowed.sources.nsynth.classes import (
    AUDIO,
    FAMILIES,
    INSTRUMENTS,
    NOTE_SAMPLES,
    QUALITIES,
)
from nsynth_windowed.store.origin import Origin


@dataclass(frozen=True)
class _Voice:
    """The strength of each harmonic, and the times in samples at which the envelope turns."""

    harmonics: tuple[int, ...]
    peak: int
    release: int
    silence: int
    qualities: tuple[str, ...] = ()


# The families of which NSynth has synthetic instruments enough for three splits.
_VOICES = {
    "bass": _Voice((16, 9, 2), 200, 24000, 40000, ("dark",)),
    "flute": _Voice((16, 0, 1), 4000, 44000, 50000),
    "guitar": _Voice((10, 12, 8, 0, 5, 3), 60, 60, 44000),
    "keyboard": _Voice((14, 4, 0, 9), 40, 8000, 56000, ("long_release",)),
    "mallet": _Voice((9, 0, 0, 0, 0, 0, 12), 20, 20, 16000, ("fast_decay", "percussive")),
    "synth_lead": _Voice((8, 7, 7, 6, 6, 5, 5, 4), 400, 46000, 48000, ("bright",)),
    "vocal": _Voice((3, 5, 16, 10, 2), 6000, 36000, 46000),
}
# 2 ** (semitone / 12) in units of 1/10000, from A.
_SEMITONES = (10000, 10595, 11225, 11892, 12599, 13348, 14142, 14983, 15874, 16818, 17818, 18877)
_CYCLE = 4096
_ONE = 1 << 15

# (split, family, pitch, velocity)
Note = tuple[str, str, int, int]
DEMO_NOTES: tuple[Note, ...] = tuple(
    (split, family, pitch, velocity)
    for split, pitches, velocities in (
        ("train", range(36, 72, 3), (50, 127)),
        ("valid", range(36, 72, 6), (75,)),
        ("test", range(39, 72, 6), (100,)),
    )
    for family in _VOICES
    for pitch in pitches
    for velocity in velocities
)


def synthesise(family: str, pitch: int, velocity: int, variant: int) -> Array:
    """Four seconds: some silence, a tone with the family's timbre and envelope, then silence."""
    voice = _VOICES[family]
    phase = np.arange(_CYCLE)
    table = np.zeros(_CYCLE, np.int64)
    for number, strength in enumerate(voice.harmonics, start=1):
        table += strength * _sine(phase * number + variant * number * number * 300)
    table = table * 28000 // np.abs(table).max()

    octave, semitone = divmod(pitch - 9, 12)  # MIDI 9 is the A at 13.75 Hz.
    advance = (1375 * _SEMITONES[semitone] << octave + 32) // (100 * 10000 * AUDIO.rate)
    time = np.arange(NOTE_SAMPLES) - (pitch * 1500 + variant * 700) % 7000
    tone = table[(time * advance >> 20) % _CYCLE]

    rise = (time * _ONE // voice.peak).clip(0, _ONE)
    fall = ((voice.silence - time) * _ONE // (voice.silence - voice.release)).clip(0, _ONE)
    envelope = rise * fall * fall // _ONE * fall // _ONE // _ONE
    return ((tone * envelope * velocity // 127 + _ONE // 2) // _ONE).astype(np.int16)


def _sine(phase: Array) -> Array:
    """Bhaskara's rational approximation, good to 0.2%."""
    half = _CYCLE // 2
    is_negative, angle = np.divmod(phase % _CYCLE, half)
    arch = angle * (half - angle)
    return (1 - 2 * is_negative) * (16 * arch * _ONE // (5 * half * half - 4 * arch))


def members(notes: Iterable[Note]) -> Members:
    """The files of these notes. As in NSynth, train has instruments of its own."""
    examples: dict[str, dict[str, Any]] = {}
    for number, (split, family, pitch, velocity) in enumerate(notes):
        variant = SPLITS.index(split)
        instrument = f"{family}_synthetic_{variant:03d}"
        name = f"{instrument}-{pitch:03d}-{velocity:03d}"
        qualities = _VOICES[family].qualities
        examples.setdefault(split, {})[name] = {
            "note": number,
            "note_str": name,
            "pitch": pitch,
            "velocity": velocity,
            "sample_rate": AUDIO.rate,
            "instrument": INSTRUMENTS.index(instrument),
            "instrument_str": instrument,
            "instrument_family": FAMILIES.index(family),
            "instrument_family_str": family,
            "instrument_source": 2,
            "instrument_source_str": "synthetic",
            "qualities": [int(quality in qualities) for quality in QUALITIES],
            "qualities_str": list(qualities),
        }
        wav = wav_bytes(synthesise(family, pitch, velocity, variant), AUDIO.rate)
        yield PurePosixPath(f"nsynth-{split}/audio/{name}.wav"), wav
    for split, entries in examples.items():
        content = json.dumps(entries, indent=1).encode()
        yield PurePosixPath(f"nsynth-{split}/{stream.EXAMPLES}"), content


class Demo(stream.Stream):
    """The source of the `demo` subset."""

    def __init__(self) -> None:
        super().__init__("the demo", f"demo {VERSION}", len(DEMO_NOTES), Origin("demo"))

    def members(self) -> Members:
        return members(DEMO_NOTES)
