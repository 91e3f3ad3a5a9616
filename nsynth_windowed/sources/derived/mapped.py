"""A source whose recordings pass through a user's function.

Nothing can show that a function is unchanged, with all that it calls and reads. So its earlier
results are kept only on the user's word, or by the version of the built-in one.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import numpy as np

from nsynth_windowed.errors import SourceError, listing, option
from nsynth_windowed.plan.order import hash_texts
from nsynth_windowed.schema import (
    UNLABELLED,
    Array,
    AudioFormat,
    Frames,
    Label,
    class_names,
    nest,
    to_float32,
)
from nsynth_windowed.sources.audio.convert import convert
from nsynth_windowed.sources.audio.decode import Excerpt
from nsynth_windowed.sources.collection import Collection
from nsynth_windowed.sources.derived import pitch
from nsynth_windowed.sources.label_types import require_distinct_paths
from nsynth_windowed.sources.recording import (
    BadRecording,
    Item,
    Notice,
    Notices,
    Outcome,
    Part,
    Reader,
    Recording,
    Source,
    StoredItems,
)
from nsynth_windowed.sources.settings import Settings
from nsynth_windowed.sources.stored import Earlier, StoredRecording
from nsynth_windowed.sources.values import features_of, id_text, samples_of
from nsynth_windowed.store.fingerprint import digest_of
from nsynth_windowed.store.origin import MapRecord
from nsynth_windowed.threads import thread_map


@dataclass(frozen=True)
class Map:
    """A function, and how it is to be called.

    Attributes:
        batch: How many recordings it takes at once, in a list. None if it takes one by itself.
        is_unchanged: The user's word that it is the one that made any earlier results.
    """

    function: Callable[[Any], Any]
    batch: int | None = None
    is_unchanged: bool = False

    def record(self, labels: Iterable[Label]) -> MapRecord:
        """What the manifest says of it, when it gets recordings with these labels."""
        function = self.function
        while isinstance(function, functools.partial):
            function = function.func
        named = function if hasattr(function, "__qualname__") else type(function)
        version = pitch.VERSION if self.function is pitch.f0_and_loudness else None
        return MapRecord(named.__qualname__, version, class_names(labels))


class Mapped(Source):
    """What a map makes of each recording of a collection."""

    def __init__(self, source: Collection, map_: Map, earlier: Earlier) -> None:
        self._source, self._map, self._earlier = source, map_, earlier
        self.audio, self.label_rules = source.audio, source.label_rules
        self.sound_share, self.batch = source.sound_share, map_.batch or 1
        self._record = map_.record(source.label_rules.known)
        self.origin = source.origin.replace(map=self._record)
        self.is_repeatable = map_.is_unchanged or bool(self._record.version)
        require_distinct_paths([label.name for label in source.label_rules.known])

    def lengths(self) -> Array:
        return self._source.lengths()

    def inventory(self) -> Mapping[str, str]:
        return self._source.inventory()

    def require_storable(self, notices: Notices) -> None:
        self._source.require_storable(notices)

    def reader(self) -> Reader:
        known = {label.name: label for label in self.label_rules.known}
        return _MapReader(self._map, self.audio, known, self.label_rules.settings)

    def parts(self) -> list[Part]:
        rules = self.label_rules
        forms = rules.settings.columns, [(label.kind, label.shape) for label in rules.known]
        now, then = (
            digest_of(ascii((r, forms)).encode()) for r in (self._record, self._earlier_map())
        )
        pairs = zip(self._source.entries, self._source.parts(), strict=True)
        return [
            part._replace(key=part.key + now, stored=self._stored(part.key + then, entry.split))
            for entry, part in sorted(pairs, key=lambda pair: pair[0].split)
        ]

    def _earlier_map(self) -> MapRecord | None:
        """The last build's map, if it had this name and saw the same numbers for its classes."""
        notes, now = self._earlier.notes, self._record
        then = notes.manifest.origin.map if notes else None
        if not then:
            return None
        are_kept = (now.classes.get(k, ())[: len(v)] == v for k, v in then.classes.items())
        is_same = (then.function, then.version) == (now.function, now.version)
        return then if is_same and all(are_kept) else None

    def _stored(self, key: str, split: str) -> StoredItems | None:
        if not self.is_repeatable or key not in self._earlier.mapped:
            return None
        outcome = msgspec.msgpack.decode(self._earlier.mapped[key], type=Outcome)
        stored = [self._earlier.recordings.get(name, {}).get(split) for name in outcome.labels]
        return functools.partial(_read_stored, outcome, stored)


def _read_stored(outcome: Outcome, stored: Sequence[StoredRecording | None]) -> list[Item] | None:
    items: list[Item] = list(outcome.notices)
    for (name, labels), one in zip(outcome.labels.items(), stored, strict=True):
        if not one or not (found := one.read()):
            return None
        blocks, arrays = found
        items.append(Recording(one.split.name, name, blocks, labels, arrays))
    return items


def _as_served(label: Label, value: Any) -> Any:
    if label.kind == "text":
        return value.encode()
    if label.kind == "classes":
        flags = np.zeros(label.classes, bool)
        flags[[label.number_of[name.lower()] for name in value]] = True
        return flags
    if isinstance(value, str):
        return np.int64(label.number_of.get(value.lower(), UNLABELLED))
    return label.dtype(value)


class _Input(NamedTuple):
    """A decoded recording, the dict that the function gets, and what was noticed on the way.

    Attributes:
        seed: None if a label of the user's has that name.
    """

    recording: Recording
    given: dict[str, Any]
    seed: int | None
    notices: list[Notice]


@dataclass(frozen=True)
class _MapReader:
    """A reader that calls a map with recordings as `notes` serves them, and checks its results."""

    map: Map
    audio: AudioFormat
    labels: Mapping[str, Label]
    settings: Settings

    def __call__(self, parts: Sequence[Part]) -> Iterator[Iterable[Item]]:
        size = self.map.batch or 1
        # While a model works on one batch, the next is decoded.
        loaded = thread_map(self._load, parts, 1, size) if size > 1 else map(self._load, parts)
        for batch in itertools.batched(loaded, size, strict=False):
            inputs = [one for one in batch if isinstance(one, _Input)]
            # An id is unique only within its split.
            calls = itertools.groupby(inputs, lambda one: one.recording.split)
            results = (result for _, some in calls for result in self._results(list(some)))
            for one in batch:
                yield self._items(one, next(results)) if isinstance(one, _Input) else one

    def _load(self, part: Part) -> _Input | list[Item]:
        """A part's recording for the function, or its items if there is nothing to map."""
        stored = part.stored() if part.stored else None
        if stored is not None:
            return stored
        (recording,) = part.read()
        assert isinstance(recording, Recording)
        try:
            blocks = list(recording.blocks)
        except BadRecording as problem:
            return [Notice("skipped", recording.id, str(problem))]
        samples = np.concatenate([one for one in blocks if not isinstance(one, Notice)])
        given = {key: _as_served(self.labels[key], one) for key, one in recording.labels.items()}
        for key, one in recording.arrays.items():
            given[key] = (
                Frames(one.values.copy(), one.hop) if isinstance(one, Frames) else one.copy()
            )
        given = nest(given)
        seed = None if "seed" in given else int(hash_texts("map", [recording.id])[0]) >> 32
        given = {"seed": seed} | given
        given["id"], given["sample_rate"] = recording.id.encode(), self.audio.rate
        given["audio"] = to_float32(samples[:, 0] if self.audio.channels == 1 else samples)
        return _Input(recording, given, seed, [one for one in blocks if isinstance(one, Notice)])

    def _results(self, inputs: Sequence[_Input]) -> list[list[Any]]:
        """For each input, the recordings that the function has made of it."""
        names = [one.recording.id for one in inputs]
        subject = f"recording{'s' if names[1:] else ''} {listing(names, 8)}"
        try:
            if not self.map.batch:
                return [_listed(self.map.function(inputs[0].given))]
            returned = self.map.function([one.given for one in inputs])
            is_list = isinstance(returned, Iterable) and not isinstance(returned, Mapping)
            results = list(map(_listed, returned)) if is_list else None
        except Exception as error:
            raise SourceError(
                f"The map failed on the {subject}: {type(error).__name__}: {error}."
            ) from error
        paired = None if results is None else _paired(names, results)
        if paired is None:
            raise SourceError(
                f"For the {subject}, the map's results cannot be told apart. Return a list with an "
                "item for each, in their order: a recording, None, or a list of recordings."
            )
        return paired

    def _items(self, source: _Input, results: Sequence[Any]) -> list[Item]:
        name = source.recording.id
        made = [self._recording(source, result) for result in results]
        if len({one.id for one in made}) < len(made):
            raise SourceError(f"The map's results for {name} have the same id. Give each its own.")
        return [*source.notices, *made] if made else [Notice("dropped", name, True)]

    def _recording(self, source: _Input, result: Any) -> Recording:
        name, audio = source.recording.id, self.audio
        if not isinstance(result, Mapping) or "audio" not in result:
            raise SourceError(
                f"For the recording {name}, the map returned no dict with 'audio'. Return the "
                "recording with your changes, as in `recording | {...}`, a list of such, or None."
            )
        result = dict(result)
        rate, samples = result.pop("sample_rate", audio.rate), samples_of(result["audio"], name)
        if (rate, samples.shape[1]) != (audio.rate, audio.channels):
            raise SourceError(
                f"For the recording {name}, the map returned {AudioFormat(rate, samples.shape[1])}"
                f" in place of {audio}. Convert with {option('rate')} and {option('channels')}, "
                "which apply before the map."
            )
        if type(result.get("seed")) is int and result["seed"] == source.seed:
            del result["seed"]
        if "sample_rate" in self.labels:  # A label of that name had to make way.
            result["sample_rate"] = source.recording.labels["sample_rate"]
        labels, arrays = features_of(
            result, name, self.settings, self.labels, source.recording.labels
        )
        new_name = id_text(result.get("id", name))
        try:
            blocks = list(convert([Excerpt(samples, audio.rate)], audio, new_name))
        except BadRecording as problem:
            raise SourceError(f"The audio that the map returned for {name}: {problem}.") from None
        return Recording(source.recording.split, new_name, blocks, labels, arrays)


def _listed(result: Any) -> list[Any]:
    """A function's result for one recording, as a list of recordings."""
    is_several = isinstance(result, list | tuple | Iterator)
    return [one for one in (result if is_several else [result]) if one is not None]


def _paired(names: Sequence[str], results: Sequence[list[Any]]) -> list[list[Any]] | None:
    """A batch's results in the order of its inputs: by id if they kept theirs, else by place."""
    made = [one for result in results for one in result]
    ids = [id_text(one.get("id", "")) if isinstance(one, Mapping) else "" for one in made]
    if not set(ids) <= set(names):
        return list(results) if len(results) == len(names) else None
    by_id: dict[str, list[Any]] = {name: [] for name in names}
    for name, one in zip(ids, made, strict=True):
        by_id[name].append(one)
    return list(by_id.values())
