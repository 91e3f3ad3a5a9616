"""Finds the recordings of a source that have the same samples, before it is decoded."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from nsynth_windowed.schema import Array, to_float32
from nsynth_windowed.sources.audio.decode import Excerpt
from nsynth_windowed.sources.collection import Entry
from nsynth_windowed.sources.recording import BadRecording
from nsynth_windowed.store.fingerprint import digest_of_blocks
from nsynth_windowed.threads import thread_map

_OPENING_SAMPLES = 4096


def audio_keys(entries: Sequence[Entry]) -> list[Hashable]:
    """A value for each recording that is equal where the samples are, in whichever file format.

    Only recordings that are alike so far are looked into: first at their beginnings, then whole.
    """
    if all(entry.audio_digest for entry in entries):
        return [entry.audio_digest for entry in entries]
    headers = (entry.sound.header for entry in entries)
    keys: list[Any] = [(header.rate, header.channels, header.frames) for header in headers]
    for look in (_opening_digest, _whole_digest):
        _tell_apart(entries, keys, look)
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


def _opening_digest(entry: Entry) -> str:
    samples = np.zeros(0, np.float32)
    for block in _float_blocks(entry):
        samples = np.concatenate([samples, block[:_OPENING_SAMPLES]])
        if len(samples) >= _OPENING_SAMPLES:
            break
    return digest_of_blocks([samples[:_OPENING_SAMPLES].tobytes()])


def _whole_digest(entry: Entry) -> str:
    return digest_of_blocks(block.tobytes() for block in _float_blocks(entry))


def _float_blocks(entry: Entry) -> Iterator[Array]:
    for item in entry.sound.read()[0]:
        if isinstance(item, Excerpt):
            yield to_float32(item.samples).reshape(-1)
