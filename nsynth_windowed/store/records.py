"""TFRecords of `tf.train.Example`, written without TensorFlow and without a message per window.

    length, CRC | stamp | id and labels | start, rms, length | frames | samples | CRC
    `------ head: one per recording ---'`- fields: by NumPy -'`--- tracks ----'

Each head is encoded once. The fields have a fixed width (protobuf allows a varint to be longer
than it need be), so NumPy lays them out for a whole shard. The tracks come last and are only
copied and summed. The stamp is the beginning of the split's fingerprint.
"""

import functools
import itertools
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from google_crc32c import extend

from nsynth_windowed.config import NOTES, Config
from nsynth_windowed.plan.index import Plan
from nsynth_windowed.plan.order import share
from nsynth_windowed.schema import Array, Label, Schema, Track, window_columns
from nsynth_windowed.store.directory import Block
from nsynth_windowed.store.notes import MappedNotes
from nsynth_windowed.store.samples import Layout, Located, gap_bytes
from nsynth_windowed.store.tables import column

HEADER_BYTES = 12
FOOTER_BYTES = 4
# Where the stamp lies in a record's content.
STAMP_OFFSET, STAMP_BYTES = 2, 8
_BLOCK = 1 << 19
_PREFETCH_ROWS = 1024
_ZEROS = memoryview(bytes(_BLOCK))
# Field numbers. Example has no field 15, so parsers skip the stamp.
_FEATURES = _ENTRY = _KEY = _VALUES = _BYTES_LIST = 1
_FEATURE = _FLOAT_LIST = 2
_INT64_LIST = 3
_STAMP = 15


class RecordEncoder:
    """Makes the records of one split."""

    def __init__(self, schema: Schema, config: Config, table: pa.Table, fingerprint: str) -> None:
        self._config, self._tracks = config, list(schema.tracks.values())
        self._length = column(table, "length")
        self._sizes = Layout(schema, config, table).size
        track_bytes = np.sum([self._sizes[t.name] + gap_bytes(t.name) for t in self._tracks], 0)
        are_alike = all(track.items(config) for track in self._tracks)
        self._rows_per_block = _BLOCK // int(track_bytes[0]) if are_alike else 0
        nothing = np.empty(0, np.int32)
        field_bytes = sum(_widths(self._fields(Plan(nothing, nothing, nothing))))
        after_head = track_bytes + field_bytes
        before_samples = after_head - self._sizes["audio"]

        stamp = bytes.fromhex(fingerprint)
        entries = [_label_entries(label, table) for label in schema.scalars(NOTES)]
        sizes = zip(after_head.tolist(), before_samples.tolist(), strict=True)
        heads = [
            _head(stamp, b"".join(labels), *size)
            for size, *labels in zip(sizes, *entries, strict=True)
        ]
        self._heads = np.array(heads, object)
        self._head_crcs = np.array([extend(0, head[HEADER_BYTES:]) for head in heads])
        head_bytes = np.array([len(head) for head in heads])
        self._before_samples = head_bytes + before_samples
        self.record_bytes = head_bytes + after_head + FOOTER_BYTES

    def _fields(self, plan: Plan) -> list[Any]:
        """The parts of each window's own features: bytes for all, or a row of bytes for each."""
        if self._config.is_notes:
            return []
        inside = np.minimum(self._length[plan.recording] - plan.start, self._config.window)
        values = {
            "start": _wide_varints(plan.start),
            "rms": plan.rms.astype("<f4")[:, None].view(np.uint8),
            "length": _wide_varints(inside),
        }
        parts: list[Any] = []
        for label in window_columns(self._config):
            width = values[label.name].shape[1]
            parts += [_entry(label, bytes(width))[:-width], values[label.name]]
        return parts

    def _gap(self, track: Track, plan: Plan) -> list[Any]:
        """The parts of all of a track's feature but its values."""
        size, key = self._sizes[track.name][plan.recording], _field(_KEY, track.name.encode())
        parts = [_tag(_ENTRY), _wide_varints(size + 18 + len(key)), key]
        for number, headers_within in ((_FEATURE, 2), (_BYTES_LIST, 1), (_VALUES, 0)):
            parts += [_tag(number), _wide_varints(size + 6 * headers_within)]
        return parts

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

    def encode(self, plan: Plan, notes: MappedNotes) -> Iterator[Block]:
        """The windows' records, in blocks."""
        for first in range(0, len(plan), _PREFETCH_ROWS):
            part = plan.take(slice(first, first + _PREFETCH_ROWS))
            gaps = [self._gap(track, part) for track in self._tracks]
            gaps[0] = self._fields(part) + gaps[0]
            joined_gaps = [_joined_rows(parts, len(part)) for parts in gaps]
            finish = self._short_records if self._rows_per_block else self._long_records
            yield from finish(notes.locate(part.recording, part.start), joined_gaps)

    def _short_records(self, windows: Located, gaps: list[list[bytes]]) -> Iterator[Block]:
        """Many records to a block. NumPy fetches the samples, as it does so without the GIL."""
        heads = self._heads[windows.recording].tolist()
        head_crcs = self._head_crcs[windows.recording].tolist()
        tracks = [windows.rows(track, track.items(self._config) or 0) for track in self._tracks]
        for first in range(0, len(heads), self._rows_per_block):
            end = first + self._rows_per_block
            pieces: list[Sequence[Any]] = []
            for gap, rows in zip(gaps, tracks, strict=True):
                pieces += [gap[first:end], list(rows.copy(first, end))]
            crcs = head_crcs[first:end]
            for piece in pieces:
                crcs = map(extend, crcs, piece)
            footers = struct.iter_unpack("4s", mask(np.fromiter(crcs, np.uint32)).data)
            records = zip(heads[first:end], *pieces, (footer for (footer,) in footers), strict=True)
            yield b"".join(itertools.chain.from_iterable(records))

    def _long_records(self, windows: Located, gaps: list[list[bytes]]) -> Iterator[Block]:
        """Many blocks to a record, which may be hours long."""
        for row, recording in enumerate(windows.recording.tolist()):
            yield self._heads[recording]
            crc = int(self._head_crcs[recording])
            for track, gap in zip(self._tracks, gaps, strict=True):
                values = windows.one(row).view(track, track.items(self._config))
                inside = values.reshape(-1).view(np.uint8).data
                padding = int(self._sizes[track.name][recording]) - len(inside)
                blocks: list[Any] = [gap[row], *_blocks(inside, padding)]
                for block in blocks:
                    crc = extend(crc, block)
                    yield block
            yield struct.pack("<I", mask(crc))


def estimate_record_bytes(schema: Schema, config: Config, samples: float) -> float:
    """About what a record of this many samples takes, with its row of the index."""
    names = sum(len(label.name) + 12 for label in schema.scalars(config))
    tracks = schema.tracks.values()
    return sum(t.item_bytes * (samples / t.hop if t.hop else 1) for t in tracks) + names + 130


def mask(crc: Any) -> Any:
    """TFRecord's scrambling of a CRC, or of an array of them."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _head(stamp: bytes, labels: bytes, after_head: int, before_samples: int) -> bytes:
    features = _header(_FEATURES, len(labels) + after_head) + labels
    # The stamp grows until the samples are aligned, so a map of shards is one typed array.
    padding = -(STAMP_OFFSET + len(features) + before_samples) % 4
    body = _field(_STAMP, stamp[: STAMP_BYTES + padding]) + features
    length = struct.pack("<Q", len(body) + after_head)
    return length + struct.pack("<I", mask(extend(0, length))) + body


def _widths(parts: list[Any]) -> list[int]:
    return [len(part) if isinstance(part, bytes) else part.shape[1] for part in parts]


def _joined_rows(parts: list[Any], rows: int) -> list[bytes]:
    """For each row, its parts end to end."""
    arrays = [np.frombuffer(p, np.uint8) if isinstance(p, bytes) else p for p in parts]
    joined = np.hstack([np.broadcast_to(array, (rows, array.shape[-1])) for array in arrays])
    return np.ascontiguousarray(joined).view(f"V{joined.shape[1]}").ravel().tolist()


def _blocks(values: memoryview, padding: int) -> Iterator[memoryview]:
    for first in range(0, len(values), _BLOCK):
        yield values[first : first + _BLOCK]
    for left in range(padding, 0, -_BLOCK):
        yield _ZEROS[:left]


def _label_entries(label: Label, table: pa.Table) -> Iterator[bytes]:
    def encode(value: Any) -> bytes:
        if label.kind == "text":
            return _entry(label, value.encode())
        if label.kind in ("float", "double"):
            return _entry(label, np.array(value, label.dtype).tobytes())
        return _entry(label, _varint(value % 2**64))

    if label.kind == "classes":  # These may be large, and are seldom alike.
        return (_entry(label, flags.tobytes()) for flags in column(table, label.name))
    return map(functools.lru_cache(4096)(encode), table[label.name].to_pylist())


def _entry(label: Label, value: bytes) -> bytes:
    kind = _FLOAT_LIST if label.kind == "float" else _INT64_LIST
    if label.kind == "text" or label.is_packed:
        kind = _BYTES_LIST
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
