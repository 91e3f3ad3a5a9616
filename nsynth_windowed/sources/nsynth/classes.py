"""NSynth's labels, numbered as the TFDS dataset `nsynth` numbers them."""

import json
from typing import Any

from nsynth_windowed.errors import SourceError
from nsynth_windowed.schema import AudioFormat, Label, Schema

AUDIO = AudioFormat(rate=16000, channels=1)
NOTE_SAMPLES = 64000
SOURCES = ("acoustic", "electronic", "synthetic")
QUALITIES = (
    "bright",
    "dark",
    "distortion",
    "fast_decay",
    "long_release",
    "multiphonic",
    "nonlinear_env",
    "percussive",
    "reverb",
    "tempo-synced",
)
# Instruments of each family, per source. Their numbers run from 000 without gaps.
_INSTRUMENT_COUNTS = {
    "bass": (1, 40, 153),
    "brass": (67, 2, 0),
    "flute": (36, 1, 8),
    "guitar": (37, 47, 13),
    "keyboard": (21, 112, 13),
    "mallet": (81, 14, 5),
    "organ": (4, 130, 0),
    "reed": (62, 1, 2),
    "string": (91, 2, 0),
    "synth_lead": (0, 0, 13),
    "vocal": (30, 4, 16),
}
FAMILIES = tuple(_INSTRUMENT_COUNTS)
INSTRUMENTS = tuple(
    f"{family}_{source}_{number:03d}"
    for family, counts in _INSTRUMENT_COUNTS.items()
    for source, count in zip(SOURCES, counts, strict=True)
    for number in range(count)
)
LABELS = (
    Label("pitch", "class", classes=128),
    Label("velocity", "class", classes=128),
    Label.of_names("instrument/label", INSTRUMENTS),
    Label.of_names("instrument/family", FAMILIES),
    Label.of_names("instrument/source", SOURCES),
    *(Label(f"qualities/{quality}", "bool") for quality in QUALITIES),
)
LABEL_NAMES = tuple(label.name for label in LABELS)
SCHEMA = Schema(AUDIO, LABELS, NOTE_SAMPLES)
NOTES_IN_SPLIT = {"train": 289_205, "valid": 12_678, "test": 4_096}

# The JSON's own `instrument` number is not TFDS's label, so all three go by name.
_VALUES: dict[str, dict[Any, Any]] = {
    key: {value: value for value in values}
    for key, values in {
        "pitch": range(128),
        "velocity": range(128),
        "instrument_str": INSTRUMENTS,
        "instrument_family_str": FAMILIES,
        "instrument_source_str": SOURCES,
    }.items()
}


def parse_examples(content: bytes, where: str) -> dict[str, tuple[Any, ...]]:
    """Each note's values for LABELS, from the content of an `examples.json`."""
    try:
        # Each entry shrinks as it is parsed: the train split has 289,205 of them.
        notes = json.loads(content, object_hook=lambda entry: _labels(entry) or entry)
    except (ValueError, RecursionError) as error:
        raise SourceError(f"{where} is not valid JSON ({error}). Get it again.") from None
    if not isinstance(notes, dict):
        raise SourceError(f"{where} must map each note's name to its entry, as NSynth's does.")
    for name, entry in notes.items():
        if not isinstance(entry, tuple):
            raise SourceError(
                f"In {where}, the entry of {name} {_flaw(entry)}. Correct it, or use a "
                "table for labels that are not NSynth's."
            )
    return notes


def _labels(entry: dict[str, Any]) -> tuple[Any, ...] | None:
    if _flaw(entry):
        return None
    # All notes share these objects, where the JSON has a text for each.
    values = (known[entry[key]] for key, known in _VALUES.items())
    return (*values, *map(bool, entry["qualities"]))


def _flaw(entry: Any) -> str | None:
    for key in (*_VALUES, "qualities"):
        if not isinstance(entry, dict) or key not in entry:
            return f"has no {key}"
    for key, known in _VALUES.items():
        if not isinstance(entry[key], int | float | str) or entry[key] not in known:
            return f"has the {key} {entry[key]!r}, which NSynth does not have"
    flags = entry["qualities"]
    if not isinstance(flags, list) or not len(flags) == flags.count(0) + flags.count(1) == 10:
        return f"has the qualities {flags!r}, not ten flags of 0 or 1"
    return None
