"""Digests of bytes, and fingerprints: digests of content alone, however it is packed or sharded."""

import dataclasses
import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from blake3 import blake3

from nsynth_windowed.config import Config
from nsynth_windowed.plan.index import Plan
from nsynth_windowed.schema import Array, Schema
from nsynth_windowed.store.directory import Block
from nsynth_windowed.store.tables import column

DIGEST_BYTES = 16


def digest_of(data: Block) -> str:
    return blake3(data).hexdigest(DIGEST_BYTES)


def digest_of_blocks(blocks: Iterable[Block]) -> str:
    hasher = blake3()
    for block in blocks:
        hasher.update(block)
    return hasher.hexdigest(DIGEST_BYTES)


def canonical_json(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def notes_fingerprint(schema: Schema, table: pa.Table) -> str:
    """The fingerprint of whole recordings: their format, ids, samples, labels and arrays."""
    labels = [dataclasses.astuple(label) for label in schema.labels]
    header = ["notes", dataclasses.astuple(schema.audio), labels, table["id"].to_pylist()]
    parts: list[Block] = [canonical_json(header), _bytes_of(column(table, "digest"))]
    for label in schema.labels:
        if label.kind == "text":
            parts.append(canonical_json(table[label.name].to_pylist()))
        else:
            parts.append(_bytes_of(column(table, label.name)))
    for track in schema.arrays:
        parts.append(canonical_json([track.name, track.dtype, track.shape, track.hop]))
        parts.append(_bytes_of(column(table, track.column("digest"))))
    return _fingerprint(parts)


def split_fingerprint(notes: str, config: Config, plan: Plan) -> str:
    """The fingerprint of a split: that of its notes, the rule, and the windows in their order."""
    if config.is_notes:
        return notes
    header = canonical_json(["windows", notes, config.rule])
    return _fingerprint([header, _bytes_of(plan.recording), _bytes_of(plan.start)])


def selection_fingerprint(split: str, rows: Array) -> str:
    """The fingerprint of some rows of a split, in this order."""
    return _fingerprint([canonical_json(["selection", split]), _bytes_of(rows.astype("<i4"))])


def dataset_fingerprint(splits: Mapping[str, str]) -> str:
    return _fingerprint([canonical_json(["dataset", splits])])


def _bytes_of(values: Array) -> memoryview:
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8).data


def _fingerprint(parts: Iterable[Block]) -> str:
    return digest_of_blocks(
        block for part in parts for block in (len(part).to_bytes(8, "little"), part)
    )
