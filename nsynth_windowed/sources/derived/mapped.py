"""A source whose recordings pass through a user's function."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from nsynth_windowed.errors import SourceError, option
from nsynth_windowed.schema import Array, AudioFormat, Frames, Label, nest, to_float32
from nsynth_windowed.sources.audio.convert import Conversion
from nsynth_windowed.sources.audio.decode import Excerpt
from nsynth_windowed.sources.columns import stored_values
from nsynth_windowed.sources.derived.values import id_text, labels_of, samples_of
from nsynth_windowed.sources.recording import (
    BadRecording,
    Part,
    Recording,
    Remark,
    Remarks,
    Source,
)
from nsynth_windowed.store.fingerprint import digest_of

Function = Callable[[dict[str, Any]], Mapping[str, Any] | None]


class Mapped(Source):
    """What a function makes of each recording of another source. None drops the recording."""

    def __init__(self, source: Source, function: Function) -> None:
        self._source = source
        self.audio, self.labels, self.sound_share = source.audio, source.labels, source.sound_share
        self.origin = source.origin
        self.origin["map"] = _identity(function)
        self._apply = _Application(function, source.audio, source.labels)

    def lengths(self) -> Array:
        return self._source.lengths()

    def inventory(self) -> dict[str, str]:
        return self._source.inventory()

    def conclude(self, remarks: Remarks) -> None:
        self._source.conclude(remarks)

    def parts(self) -> list[Part]:
        code = self.origin["map"]["code"]
        return [
            Part(f"{part.key} {code}", functools.partial(self._apply.read, part.read), part.size)
            for part in self._source.parts()
        ]


def _identity(function: Any) -> dict[str, str]:
    """A function's name, and a digest of its text. What it calls or reads is not in either."""
    while isinstance(function, functools.partial):
        function = function.func
    named = function if hasattr(function, "__qualname__") else type(function)
    code = getattr(named, "__code__", None)
    text = repr((code.co_code, code.co_names)) if code else ""
    with suppress(OSError, TypeError):
        text = inspect.getsource(named)
    return {"function": named.__qualname__, "code": digest_of(text.encode())}


class _Application:
    """Calls the function with a recording as `notes` serves it, and takes its result back."""

    def __init__(self, function: Function, audio: AudioFormat, labels: tuple[Label, ...]) -> None:
        self._function, self._audio = function, audio
        self._labels = {label.name: label for label in labels}

    def read(
        self, read: Callable[[], Iterator[Recording | Remark]]
    ) -> Iterator[Recording | Remark]:
        for item in read():
            if isinstance(item, Remark):
                yield item
                continue
            try:
                stored = np.concatenate(list(item.blocks))
            except BadRecording as problem:
                yield Remark("skipped", item.id, str(problem))
                continue
            yield from self._call(item, stored.reshape(len(stored), -1))

    def _served(self, name: str, value: Any) -> Any:
        label = self._labels.get(name)
        if isinstance(value, Frames):
            return Frames(value.values.copy(), value.hop)
        if label is None or isinstance(value, np.ndarray):
            return value.copy() if isinstance(value, np.ndarray) else value
        if label.kind == "text":
            return value if isinstance(value, bytes) else value.encode()
        if label.kind == "classes" or (label.kind == "class" and isinstance(value, str)):
            value = (stored_values(label, [value]) or [value])[0]
        return np.array(value, label.dtype)[()]

    def _call(self, recording: Recording, stored: Array) -> Iterator[Recording | Remark]:
        name, audio = recording.id, self._audio
        samples = to_float32(stored[:, 0] if audio.channels == 1 else stored)
        given = {key: self._served(key, value) for key, value in recording.labels.items()}
        given |= {"id": name.encode(), "audio": samples, "sample_rate": audio.rate}
        try:
            result = self._function(nest(given))
        except Exception as error:
            raise SourceError(
                f"The map failed on the recording {name}: {type(error).__name__}: {error}. "
                "Finished work is kept for the next try."
            ) from error
        if result is None:
            yield Remark("dropped_by_map", name, True)
            return
        if not isinstance(result, Mapping) or "audio" not in result:
            raise SourceError(
                f"For the recording {name}, the map returned no dict with 'audio'. Return the "
                "recording with your changes, as in `recording | {...}`, or None to drop it."
            )
        result = dict(result)
        rate, samples = result.pop("sample_rate", audio.rate), samples_of(result["audio"], name)
        if (rate, samples.shape[1]) != (audio.rate, audio.channels):
            raise SourceError(
                f"For the recording {name}, the map returned {AudioFormat(rate, samples.shape[1])}"
                f" in place of {audio}. Convert with {option('rate')} and {option('channels')}, "
                "which apply before the map."
            )
        labels = labels_of(result, name)
        for key, label in self._labels.items():
            if key == "sample_rate":
                labels[key] = recording.labels[key]
            elif label.kind == "classes" and isinstance(labels.get(key), np.ndarray):
                labels[key] = labels[key].tolist()
        conversion = Conversion([Excerpt(samples, audio.rate)], audio)
        try:
            blocks = list(conversion)
        except BadRecording as problem:
            raise SourceError(f"The audio that the map returned for {name}: {problem}.") from None
        yield Recording(recording.split, id_text(result.get("id", name)), blocks, labels)
        yield from conversion.remarks(name)
