"""What `tfds.data_source` returns: random access to the TFRecord shards, through their index."""

import bisect
import itertools
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from nsynth_windowed import tfds_internals
from nsynth_windowed.opening import open_folder
from nsynth_windowed.read.examples import Examples
from nsynth_windowed.read.selection import Windows
from nsynth_windowed.store.folder import Folder
from nsynth_windowed.store.gather import example_bytes
from nsynth_windowed.store.records import FOOTER_BYTES, HEADER_BYTES


def data_source(info: Any, path: Path, split: Any, decoders: Any, method: Any) -> Any:
    """A `Windows` where one will do."""
    methods = tfds.decode.DeserializeMethod
    parts: list[Any] = []
    for name, run in tfds_internals.split_ranges(info, split):
        if decoders is None and method == methods.DESERIALIZE_AND_DECODE:
            is_all = len(run) == info.splits[name].num_examples
            rows = None if is_all else np.arange(run.start, run.stop, dtype=np.int32)
            parts.append(Windows(Examples(partial(open_folder, path, name)), rows))
            continue
        parse = {
            methods.RAW_BYTES: bytes,
            methods.DESERIALIZE_NO_DECODE: tfds.core.FileFormat.TFRECORD.deserialize,
        }.get(method, partial(info.features.deserialize_example_np, decoders=decoders))
        parts.append(_Records(path, name, run, parse))
    return parts[0] if isinstance(parts[0], Windows) and len(parts) == 1 else _Chain(parts)


class _Records:
    """Whole records, for TFDS to parse in its own way."""

    def __init__(self, path: Path, split: str, run: range, parse: Callable[[bytes], Any]) -> None:
        self._arguments, self._run, self._parse = (path, split), run, parse
        folder = Folder(path)
        folder.require_whole(folder.splits[split].shards)
        self._paths = [shard for shard, _ in folder.shards(split)]
        _, self._shard, offset = folder.index(split)
        self._end = offset + example_bytes(folder.schema, folder.config)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Records, (*self._arguments, self._run, self._parse)

    def __repr__(self) -> str:
        return f"<records of {self._arguments[1]}, {self._run}>"

    def __len__(self) -> int:
        return len(self._run)

    def __getitem__(self, index: int) -> Any:
        row = self._run[index]
        follows_another = row > 0 and self._shard[row - 1] == self._shard[row]
        begin = HEADER_BYTES + (int(self._end[row - 1]) + FOOTER_BYTES if follows_another else 0)
        with self._paths[self._shard[row]].open("rb") as file:
            file.seek(begin)
            return self._parse(file.read(int(self._end[row]) - begin))


class _Chain(Sequence[Any]):
    """Sources one after another, for a union of splits."""

    def __init__(self, parts: list[Any]) -> None:
        self._parts = parts
        self._firsts = [0, *itertools.accumulate(map(len, parts))]

    def __repr__(self) -> str:
        return " + ".join(map(repr, self._parts))

    def __len__(self) -> int:
        return self._firsts[-1]

    def __getitem__(self, key: Any) -> Any:
        index = range(len(self))[key]
        part = bisect.bisect_right(self._firsts, index) - 1
        return self._parts[part][index - self._firsts[part]]

    def __getitems__(self, keys: Sequence[int]) -> list[Any]:
        return [self[key] for key in keys]
