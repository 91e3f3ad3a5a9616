"""TFRecords of `tf.train.Example`, written without TensorFlow and without a message per window.

    length, CRC | stamp | id and labels | start, rms, length | samples | CRC
    `------ head: one per recording ---'`- fields: by NumPy -'

Each head is encoded once. The fields have a fixed width (protobuf allows a varint to be longer
than it need be), so NumPy lays them out for a whole shard. The samples come last and are only
copied and summed.
"""

import functools
import itertools
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from google_crc32c import extend
from numpy.lib.stride_tricks import sliding_window_view

from nsynth_windowed.config import Config
from nsynth_windowed.plan.order import share
from nsynth_windowed.plan.windows import Plan
from nsynth_windowed.schema import Array, Label, Schema, window_columns
from nsynth_windowed.store.files import Block
from nsynth_windowed.store.mapping import SampleMap

HEADER_BYTES = 12
FOOTER_BYTES = 4
_BLOCK = 1 << 19
_PREFETCH_ROWS = 1024
_ZEROS = memoryview(bytes(_BLOCK))
# Field numbers. Example has no field 15, so parsers skip the stamp.
_FEATURES = _ENTRY = _KEY = _VALUES = _BYTES_LIST = 1
_FEATURE = _FLOAT_LIST = 2
_INT64_LIST = 3
_STAMP = 15
_STAMP_BYTES = 8


class RecordEncoder:
    """Makes the records of one split."""

    def __init__(self, schema: Schema, config: Config, table: pa.Table, fingerprint: str) -> None:
        self._columns = window_columns(config)
        self._frame_bytes = schema.audio.frame_bytes
        self._length = table["length"].to_numpy()
        frames = schema.example_length(config) or self._length
        self._payload = np.broadcast_to(frames * self._frame_bytes, self._length.shape)
        self._are_short = self._payload.min() == self._payload.max() <= _BLOCK
        nothing = np.empty(0, np.int32)
        self._field_bytes = self._fields(Plan(nothing, nothing, nothing)).shape[1]

        stamp = bytes.fromhex(fingerprint)
        entries = [_label_entries(label, table) for label in schema.scalars(Config())]
        heads = [
            self._head(stamp, b"".join(labels), payload)
            for payload, *labels in zip(self._payload.tolist(), *entries, strict=True)
        ]
        self._heads = np.array(heads, object)
        self._head_crcs = np.array([extend(0, head[HEADER_BYTES:]) for head in heads])
        self._before_samples = np.array([len(head) for head in heads]) + self._field_bytes
        self.record_bytes = self._before_samples + self._payload + FOOTER_BYTES

    def _head(self, stamp: bytes, labels: bytes, payload: int) -> bytes:
        rest = self._field_bytes + payload
        features = _header(_FEATURES, len(labels) + rest) + labels
        # The stamp grows until the samples are aligned, so a map of shards is one typed array.
        padding = -(2 + len(features) + self._field_bytes) % 4
        body = _field(_STAMP, stamp[: _STAMP_BYTES + padding]) + features
        length = struct.pack("<Q", len(body) + rest)
        return length + struct.pack("<I", _mask(extend(0, length))) + body

    def _fields(self, plan: Plan) -> Array:
        """A row of bytes per window: its own features, then all of `audio` but the samples."""
        values = {
            "start": _wide_varints(plan.start),
            "rms": plan.rms.astype("<f4")[:, None].view(np.uint8),
            "length": _wide_varints(self._stored_bytes(plan) // self._frame_bytes),
        }
        parts: list[Any] = []
        for label in self._columns:
            width = values[label.name].shape[1]
            parts += [_entry(label, bytes(width))[:-width], values[label.name]]
        payload, key = self._payload[plan.recording], _field(_KEY, b"audio")
        parts += [_tag(_ENTRY), _wide_varints(payload + 18 + len(key)), key]
        for number, headers_within in ((_FEATURE, 2), (_BYTES_LIST, 1), (_VALUES, 0)):
            parts += [_tag(number), _wide_varints(payload + 6 * headers_within)]
        arrays = [np.frombuffer(p, np.uint8) if isinstance(p, bytes) else p for p in parts]
        return np.hstack([np.broadcast_to(a, (len(plan), a.shape[-1])) for a in arrays])

    def _stored_bytes(self, plan: Plan) -> Array:
        """How much of each window lies inside its recording."""
        left = (self._length[plan.recording] - plan.start) * self._frame_bytes
        return np.minimum(left, self._payload[plan.recording])

    def locate(self, plan: Plan, shards: int) -> dict[str, Array]:
        """Each window's shard, and the byte offset of its samples in that shard."""
        shard, offset = np.empty(len(plan), np.int32), np.empty(len(plan), np.int64)
        for number in range(shards):
            rows = share(len(plan), shards, number)
            recording = plan.recording[rows]
            sizes = self.record_bytes[recording]
            shard[rows] = number
            offset[rows] = np.cumsum(sizes) - sizes + self._before_samples[recording]
        return {"shard": shard, "offset": offset}

    def encode(self, plan: Plan, source: SampleMap, position: Array) -> Iterator[Block]:
        """The windows' records, in blocks. Their samples lie at `position` in `source`."""
        for first in range(0, len(plan), _PREFETCH_ROWS):
            rows = slice(first, first + _PREFETCH_ROWS)
            part = plan.take(rows)
            stored = self._stored_bytes(part)
            source.prefetch(position[rows], stored)
            fields = self._fields(part).view(f"V{self._field_bytes}").ravel().tolist()
            heads = self._heads[part.recording].tolist()
            crcs = list(map(extend, self._head_crcs[part.recording].tolist(), fields))
            begins = position[rows] * source.samples.itemsize
            payload = self._payload[part.recording]
            finish = _short_records if self._are_short else _long_records
            yield from finish(
                heads, fields, crcs, source.samples.view("u1"), begins, stored, payload
            )


def _short_records(
    heads: list[bytes],
    fields: list[bytes],
    crcs: list[int],
    source: Array,
    begins: Array,
    stored: Array,
    payload: Array,
) -> Iterator[Block]:
    """Many records to a block. NumPy fetches the samples, as it does so without the GIL."""
    size = int(payload[0])
    every_window = sliding_window_view(source, size)
    at_once = _BLOCK // size
    for first in range(0, len(heads), at_once):
        rows = slice(first, first + at_once)
        samples = every_window[begins[rows]]
        for row in np.flatnonzero(stored[rows] < size).tolist():
            samples[row, stored[first + row] :] = 0
        audio = list(samples)
        sums = np.array(list(map(extend, crcs[rows], audio)), np.uint64)
        footers = _mask(sums).astype("<u4").view("V4").tolist()
        records = zip(heads[rows], fields[rows], audio, footers, strict=True)
        yield b"".join(itertools.chain.from_iterable(records))


def _long_records(
    heads: list[bytes],
    fields: list[bytes],
    crcs: list[int],
    source: Array,
    begins: Array,
    stored: Array,
    payload: Array,
) -> Iterator[Block]:
    """Many blocks to a record, which may be hours long."""
    for row, crc in enumerate(crcs):
        yield heads[row] + fields[row]
        audio = source[begins[row] : begins[row] + stored[row]].data
        for block in _blocks(audio, int(payload[row] - stored[row])):
            crc = extend(crc, block)
            yield block
        yield struct.pack("<I", _mask(crc))


def estimate_record_bytes(schema: Schema, config: Config, samples: float) -> float:
    """About what a record of this many samples takes, with its row of the index."""
    names = sum(len(label.name) + 12 for label in schema.scalars(config))
    return samples * schema.audio.frame_bytes + names + 130


def _blocks(audio: memoryview, padding: int) -> Iterator[memoryview]:
    for first in range(0, len(audio), _BLOCK):
        yield audio[first : first + _BLOCK]
    for left in range(padding, 0, -_BLOCK):
        yield _ZEROS[:left]


def _mask(crc: Any) -> Any:
    """TFRecord's scrambling of a CRC, or of an array of them."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _label_entries(label: Label, table: pa.Table) -> Iterator[bytes]:
    def encode(value: Any) -> bytes:
        if label.kind == "text":
            return _entry(label, value.encode())
        if label.kind == "float":
            return _entry(label, struct.pack("<f", value))
        return _entry(label, _varint(value % 2**64))

    return map(functools.lru_cache(4096)(encode), table[label.name].to_pylist())


def _entry(label: Label, value: bytes) -> bytes:
    kind = {"text": _BYTES_LIST, "float": _FLOAT_LIST}.get(label.kind, _INT64_LIST)
    feature = _field(kind, _field(_VALUES, value))
    return _field(_ENTRY, _field(_KEY, label.name.encode()) + _field(_FEATURE, feature))


def _field(number: int, content: bytes) -> bytes:
    return _header(number, len(content)) + content


@functools.lru_cache(4096)
def _header(number: int, size: int) -> bytes:
    return _tag(number) + _varint(size)


def _tag(number: int) -> bytes:
    return bytes([number << 3 | 2])


def _varint(value: int) -> bytes:
    digits = bytearray()
    while value > 0x7F:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    digits.append(value)
    return bytes(digits)


def _wide_varints(values: Array) -> Array:
    """Each value as a varint of exactly five bytes."""
    digits = (values.astype(np.int64)[:, None] >> np.arange(0, 35, 7) & 0x7F).astype(np.uint8)
    digits[:, :-1] |= 0x80
    return digits
