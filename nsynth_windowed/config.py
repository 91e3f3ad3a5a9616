"""A recipe and its one name: `w5120_h2048_db40_test` <-> WindowConfig(...)."""

import dataclasses
import difflib
import re
from dataclasses import dataclass
from typing import Any, Self

from nsynth_windowed.errors import UsageError, choices, whole_number

DATASET = "nsynth_windowed"
VERSION = "1.0.0"
SPLITS = ("train", "valid", "test")
SUBSETS = (*SPLITS, "gansynth", "demo")
DEFAULT_THRESHOLD_DB = 60
GRAMMAR = (
    "w<window>_h<hop>[_db<N>|_notrim][_min<N>][_pad][_pcm][_<subset>] or notes[_pcm][_<subset>], "
    f"where <subset> is one of {', '.join(SUBSETS)}"
)
_MOST_SAMPLES = 10**9
_MOST_DB = 200


@dataclass(frozen=True, kw_only=True)
class Config:
    """What every config has. By itself it is `notes`: one record per whole recording."""

    pcm: bool = False
    subset: str | None = None

    def __post_init__(self) -> None:
        if self.subset is not None and self.subset not in SUBSETS:
            raise UsageError(f"There is no subset {self.subset!r}. {choices(self.subset, SUBSETS)}")
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.type is bool and not isinstance(value, bool):
                raise UsageError(f"{field.name} must be true or false, not {value!r}.")

    @property
    def rule(self) -> str:
        """The part of the name that decides which windows exist."""
        return "notes"

    @property
    def name(self) -> str:
        return "_".join(filter(None, [self.rule, "pcm" if self.pcm else None, self.subset]))

    @property
    def collection(self) -> str | None:
        """Configs of one collection mean the same recordings by the same split name."""
        return None if self.subset in SPLITS else self.subset

    @property
    def description(self) -> str:
        served = "samples as stored" if self.pcm else "float32 samples"
        subset = f" Subset: {self.subset}." if self.subset else ""
        return f"{self._contents()}, as {served}.{subset}"

    def _contents(self) -> str:
        return "Whole recordings"

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)


@dataclass(frozen=True, kw_only=True)
class WindowConfig(Config):
    """A recipe for windows.

    Attributes:
        window_size: Samples in a window.
        hop_size: Samples from one window's start to the next.
        silence_threshold_db: Silence is this many dB below the recording's loudest frame. None
            trims nothing.
        min_level_db: 40 also drops windows whose RMS is not above -40 dBFS.
        pad: Keep the tail as a last window, and add the feature `length`.
        pcm: Serve the samples as stored, with stock TFDS features only.
        subset: "train", "valid", "test", "gansynth" or "demo". None is all of NSynth.
    """

    window_size: int = 5120
    hop_size: int = 2048
    silence_threshold_db: int | None = DEFAULT_THRESHOLD_DB
    min_level_db: int | None = None
    pad: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("window_size", "hop_size", "silence_threshold_db", "min_level_db"):
            value, is_level = getattr(self, name), name.endswith("_db")
            if value is not None or not is_level:
                most = _MOST_DB if is_level else _MOST_SAMPLES
                object.__setattr__(self, name, whole_number(name, value, 1, most))

    @property
    def rule(self) -> str:
        parts = [f"w{self.window_size}", f"h{self.hop_size}"]
        if self.silence_threshold_db is None:
            parts.append("notrim")
        elif self.silence_threshold_db != DEFAULT_THRESHOLD_DB:
            parts.append(f"db{self.silence_threshold_db}")
        if self.min_level_db is not None:
            parts.append(f"min{self.min_level_db}")
        if self.pad:
            parts.append("pad")
        return "_".join(parts)

    def _contents(self) -> str:
        parts = [f"Windows of {self.window_size} samples every {self.hop_size}"]
        if self.silence_threshold_db is not None:
            parts.append(f"trimmed at {self.silence_threshold_db} dB below the loudest frame")
        if self.min_level_db is not None:
            parts.append(f"louder than -{self.min_level_db} dBFS")
        if self.pad:
            parts.append("with the tail padded")
        return ", ".join(parts)


_NUMBERED = {
    "w": "window_size",
    "h": "hop_size",
    "db": "silence_threshold_db",
    "min": "min_level_db",
}
_WORDS: dict[str, tuple[str, object]] = {
    "notes": ("notes", True),
    "notrim": ("silence_threshold_db", None),
    "pad": ("pad", True),
    "pcm": ("pcm", True),
    **{subset: ("subset", subset) for subset in SUBSETS},
}


def parse_config(name: str) -> Config:
    """The recipe that a name spells, with its parts in any order or letter case."""
    settings: dict[str, Any] = {}
    try:
        for part in name.lower().split("_"):
            if (setting := _setting(part)) is None:
                raise UsageError(f"{part!r} is no part of a name.")
            if settings.setdefault(*setting) != setting[1]:
                raise UsageError(f"It sets {setting[0]} twice.")
        return _from_settings(settings)
    except UsageError as reason:
        raise UsageError(
            f"Bad config name {name!r}. {reason} The grammar is {GRAMMAR}. "
            f"The nearest good name is {_nearest(name).name!r}."
        ) from None


def _setting(part: str) -> tuple[str, object] | None:
    if match := re.fullmatch(r"(w|h|db|min)([0-9]{1,20})", part):
        return _NUMBERED[match[1]], int(match[2])
    return _WORDS.get(part)


def _from_settings(settings: dict[str, Any]) -> Config:
    if settings.pop("notes", False):
        if set(settings) - {"pcm", "subset"}:
            raise UsageError("`notes` are whole recordings, and take no window settings.")
        return Config(**settings)
    if not {"window_size", "hop_size"} <= set(settings):
        raise UsageError("It needs both a window and a hop.")
    return WindowConfig(**settings)


def _nearest(name: str) -> Config:
    """Keep each part of a bad name that can be understood and fits with those before it."""
    parts = []
    for word, digits in re.findall(r"([a-z]+)[-=]?([0-9]*)", name.lower()):
        if digits:
            parts += [prefix + digits for prefix in _NUMBERED if word.startswith(prefix)]
        else:
            parts += difflib.get_close_matches(word, _WORDS, n=1)
    config = Config() if parts[:1] == ["notes"] else WindowConfig()
    for field, value in filter(None, map(_setting, reversed(parts))):
        if hasattr(config, field):
            try:
                config = config.replace(**{field: value})
            except UsageError:
                continue
    return config
