"""Fingerprints: digests of content alone, whatever the source's packaging or the shard count."""

import dataclasses
import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from blake3 import blake3

from nsynth_windowed.config import Config, WindowConfig
from nsynth_windowed.errors import DataError, UsageError
from nsynth_windowed.plan.windows import Plan
from nsynth_windowed.schema import Array, Schema
from nsynth_windowed.store.files import DIGEST_BYTES, Block

_LEAST_QUOTED_DIGITS = 8


def canonical_json(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def notes_fingerprint(schema: Schema, table: pa.Table) -> str:
    """Of the audio format, the labels' meanings, and the sorted (id, samples' digest, labels)."""
    labels = [dataclasses.astuple(label) for label in schema.labels]
    header = ["notes", dataclasses.astuple(schema.audio), labels, table["id"].to_pylist()]
    columns = (
        canonical_json(table[label.name].to_pylist())
        if label.kind == "text"
        else _bytes_of(table[label.name].to_numpy())
        for label in schema.labels
    )
    return _digest([canonical_json(header), b"".join(table["digest"].to_pylist()), *columns])


def split_fingerprint(notes: str, config: Config, plan: Plan) -> str:
    """For windows: of the notes' fingerprint, the rule, and the ordered (recording, start)."""
    if not isinstance(config, WindowConfig):
        return notes
    header = canonical_json(["windows", notes, config.rule])
    return _digest([header, _bytes_of(plan.recording), _bytes_of(plan.start)])


def dataset_fingerprint(splits: Mapping[str, str]) -> str:
    return _digest([canonical_json(["dataset", splits])])


def plan_digest(plan: Plan) -> str:
    return _digest([canonical_json(plan.dropped), *map(_bytes_of, plan.columns.values())])


def is_quoted(quoted: str, fingerprint: str) -> bool:
    """Whether `quoted` is this fingerprint or its beginning, however it was pasted."""
    digits = quoted.strip().lower()
    if len(digits) < _LEAST_QUOTED_DIGITS or digits.strip("0123456789abcdef"):
        raise UsageError(
            f"{quoted!r} is no fingerprint. Give at least its first {_LEAST_QUOTED_DIGITS} "
            "hexadecimal digits, as `nsynth-windowed info` prints them."
        )
    return fingerprint.startswith(digits)


def require_quoted(quoted: str, found: Mapping[str, str], where: object) -> None:
    """`quoted` must be one of the fingerprints found, which are keyed by what they are of."""
    if not any(is_quoted(quoted, fingerprint) for fingerprint in found.values()):
        have = ", ".join(f"{fingerprint} ({of})" for of, fingerprint in found.items())
        raise DataError(
            f"{where} is not the data with fingerprint {quoted}: it has {have}. Compare the "
            "config, split and version with those of the quoted data, or get a copy of that."
        )


def _bytes_of(column: Array) -> memoryview:
    return np.ascontiguousarray(column).view(np.uint8).data


def _digest(parts: Iterable[Block]) -> str:
    hasher = blake3()
    for part in parts:
        hasher.update(len(part).to_bytes(8, "little"))
        hasher.update(part)
    return hasher.hexdigest(DIGEST_BYTES)
