"""Finds the recordings of a source that will be stored with the same samples."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from nsynth_windowed.schema import AudioFormat
from nsynth_windowed.sources.audio.convert import convert, frames_after
from nsynth_windowed.sources.collection import Entry
from nsynth_windowed.sources.recording import BadRecording, Notice
from nsynth_windowed.store.fingerprint import digest_of, digest_of_blocks
from nsynth_windowed.threads import thread_map

_OPENING_BYTES = 8192


def audio_keys(entries: Sequence[Entry], audio: AudioFormat) -> list[Hashable]:
    """A value for each recording that is equal where the samples are, from whichever file format.

    Only recordings that are alike so far are decoded: first their beginnings, then all.
    """
    if all(entry.audio_digest for entry in entries):
        return [entry.audio_digest for entry in entries]

    def blocks(entry: Entry) -> Iterator[bytes]:
        items = convert(entry.sound.read()[0], audio, entry.id)
        return (item.tobytes() for item in items if not isinstance(item, Notice))

    keys: list[Any] = [frames_after(entry.sound.header, audio) for entry in entries]
    _tell_apart(entries, keys, lambda entry: _opening_digest(blocks(entry)))
    _tell_apart(entries, keys, lambda entry: digest_of_blocks(blocks(entry)))
    return keys


def _tell_apart(entries: Sequence[Entry], keys: list[Any], look: Callable[[Entry], str]) -> None:
    """Add to equal keys what a look shows, unless their inputs are the same byte for byte."""
    inputs = defaultdict(set)
    for entry, key in zip(entries, keys, strict=True):
        inputs[key].add(entry.sound.digest)
    rows = [row for row, key in enumerate(keys) if len(inputs[key]) > 1]

    def look_at(row: int) -> str:
        try:
            return look(entries[row])
        except BadRecording:  # Decoding it for the build will report it.
            return entries[row].name

    for row, found in zip(rows, thread_map(look_at, rows), strict=True):
        keys[row] = (keys[row], found)


def _opening_digest(blocks: Iterator[bytes]) -> str:
    opening = b""
    for block in blocks:
        opening += block[:_OPENING_BYTES]
        if len(opening) >= _OPENING_BYTES:
            break
    return digest_of(opening[:_OPENING_BYTES])
