"""Configs, and the grammar of their names: `w5120_h2048_db40_test`."""

import dataclasses
import difflib
import re
from contextlib import suppress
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
    """A recipe for a dataset's examples. Without a window and a hop, they are whole recordings.

    Attributes:
        window_size: Samples in a window.
        hop_size: Samples from one window's start to the next.
        silence_threshold_db: Silence is this many dB below the recording's loudest frame. None
            trims nothing.
        min_level_db: 40 also drops windows whose RMS is not above -40 dBFS.
        pad: Keep the tail as a last window, and add the feature `length`.
        pcm: Serve the samples as stored, with stock TFDS features only.
        subset: "train", "valid", "test", "gansynth" or "demo". None is all of the dataset.
    """

    pcm: bool = False
    subset: str | None = None
    window_size: int | None = 5120
    hop_size: int | None = 2048
    silence_threshold_db: int | None = DEFAULT_THRESHOLD_DB
    min_level_db: int | None = None
    pad: bool = False

    def __post_init__(self) -> None:
        if self.subset is not None and self.subset not in SUBSETS:
            raise UsageError(f"There is no subset {self.subset!r}. {choices(self.subset, SUBSETS)}")
        for name in ("pcm", "pad"):
            if not isinstance(getattr(self, name), bool):
                raise UsageError(f"{name} must be true or false, not {getattr(self, name)!r}.")
        if self.window_size is None and self.hop_size is None:
            if self.pad or self.min_level_db is not None:
                raise UsageError("`notes` are whole recordings, and take no window settings.")
            object.__setattr__(self, "silence_threshold_db", None)
            return
        for name in ("window_size", "hop_size"):
            self._require_number(name, _MOST_SAMPLES)
        for name in ("silence_threshold_db", "min_level_db"):
            if getattr(self, name) is not None:
                self._require_number(name, _MOST_DB)

    def _require_number(self, name: str, most: int) -> None:
        object.__setattr__(self, name, whole_number(name, getattr(self, name), 1, most))

    @property
    def is_notes(self) -> bool:
        """Whether the window rule is absent."""
        return self.window_size is None

    @property
    def window(self) -> int:
        """The window's size, for a config that has one."""
        assert self.window_size is not None
        return self.window_size

    @property
    def hop(self) -> int:
        """The hop's size, for a config that has one."""
        assert self.hop_size is not None
        return self.hop_size

    @property
    def rule(self) -> str:
        """The part of the name that decides which windows exist."""
        if self.is_notes:
            return "notes"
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

    @property
    def name(self) -> str:
        """The one name of this recipe."""
        return "_".join(filter(None, [self.rule, "pcm" if self.pcm else None, self.subset]))

    @property
    def collection(self) -> str | None:
        """The subset, if it has splits of its own. Within one, a split's name has one meaning."""
        return None if self.subset in SPLITS else self.subset

    @property
    def is_selection(self) -> bool:
        """Whether its recordings are picked from the dataset's splits, and not decoded for it."""
        return self.subset == "gansynth"

    @property
    def possible_splits(self) -> tuple[str, ...]:
        """The splits that it has, of a dataset that has all."""
        return (self.subset,) if self.subset in SPLITS else SPLITS

    @property
    def notes(self) -> Config:
        """The whole recordings of the same subset."""
        return NOTES.replace(subset=self.subset)

    @property
    def recipe(self) -> dict[str, Any]:
        """The settings that apply, as the manifest lists them."""
        if self.is_notes:
            return {"pcm": self.pcm, "subset": self.subset}
        return dataclasses.asdict(self)

    @property
    def description(self) -> str:
        """The recipe in words."""
        parts = [f"Windows of {self.window_size} samples every {self.hop_size}"]
        if self.is_notes:
            parts = ["Whole recordings"]
        if self.silence_threshold_db is not None:
            parts.append(f"trimmed at {self.silence_threshold_db} dB below the loudest frame")
        if self.min_level_db is not None:
            parts.append(f"louder than -{self.min_level_db} dBFS")
        if self.pad:
            parts.append("with the tail padded")
        parts.append("as samples as stored" if self.pcm else "as float32 samples")
        subset = f" Subset: {self.subset}." if self.subset else ""
        return f"{', '.join(parts)}.{subset}"

    def replace(self, **changes: Any) -> Self:
        """A copy with these settings changed."""
        return dataclasses.replace(self, **changes)


NOTES = Config(window_size=None, hop_size=None)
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
            setting = _setting(part)
            if setting is None:
                raise UsageError(f"{part!r} is no part of a name.")
            field, value = setting
            if settings.setdefault(field, value) != value:
                raise UsageError(f"It sets {field} twice.")
        return _from_settings(settings)
    except UsageError as reason:
        units = ""
        if re.search(r"[0-9]m?s(ec)?(_|$)", name.lower()):
            units = " Sizes are in samples, and the nearest name counts 16,000 to a second."
        raise UsageError(
            f"Bad config name {name!r}. {reason}{units} The grammar is {GRAMMAR}. "
            f"The nearest good name is {_nearest(name).name!r}."
        ) from None


def stored_config(folder_name: str) -> Config | None:
    """The config that is stored in a folder of this name, if any is."""
    with suppress(UsageError):
        config = parse_config(folder_name)
        if config.name == folder_name:
            return config
    return None


def _setting(part: str) -> tuple[str, object] | None:
    match = re.fullmatch(r"(w|h|db|min)([0-9]{1,20})", part)
    return (_NUMBERED[match[1]], int(match[2])) if match else _WORDS.get(part)


def _from_settings(settings: dict[str, Any]) -> Config:
    if settings.pop("notes", False):
        if set(settings) - {"pcm", "subset"}:
            raise UsageError("`notes` are whole recordings, and take no window settings.")
        return NOTES.replace(**settings)
    if not {"window_size", "hop_size"} <= set(settings):
        raise UsageError("It needs both a window and a hop.")
    return Config(**settings)


def _nearest(name: str) -> Config:
    """The config made of each part of a bad name that can be understood and fits the others."""
    parts = []
    pattern = r"([a-z]+)[-=]?(?:([0-9]{1,20}(?:\.[0-9]+)?)(ms|sec|s|k)?)?"
    for word, number, unit in re.findall(pattern, name.lower()):
        if number:
            scale = {"": 1, "k": 1000, "ms": 16}.get(unit, 16000)
            size = round(float(number) * scale)
            parts += [f"{prefix}{size}" for prefix in _NUMBERED if word.startswith(prefix)]
        else:
            parts += difflib.get_close_matches(word, _WORDS, n=1)
    config = NOTES if parts[:1] == ["notes"] else Config()
    for field, value in filter(None, map(_setting, reversed(parts))):
        if field != "notes":
            with suppress(UsageError):
                config = config.replace(**{field: value})
    return config
