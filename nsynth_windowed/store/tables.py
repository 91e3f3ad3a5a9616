"""Arrow tables on disk. Each is one record batch, so its columns map without a copy."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from nsynth_windowed.plan.windows import Plan
from nsynth_windowed.schema import Array, Label
from nsynth_windowed.store.files import DIGEST_BYTES, whole_file


def write_table(path: Path, table: pa.Table) -> None:
    with whole_file(path) as file, pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table.combine_chunks())


def read_table(path: Path) -> pa.Table:
    with pa.memory_map(str(path)) as file:
        return pa.ipc.open_file(file).read_all()


def columns_of(table: pa.Table) -> dict[str, Array]:
    return {name: table[name].to_numpy() for name in table.column_names}


def plan_in(table: pa.Table, dropped: dict[str, int]) -> Plan:
    recording, start, rms = (table[name].to_numpy() for name in ("recording", "start", "rms"))
    return Plan(recording, start, rms, dropped)


def recordings_table(
    ids: Sequence[str],
    lengths: Sequence[int],
    digests: Sequence[str],
    labels: Mapping[Label, Sequence[Any]],
) -> pa.Table:
    columns = {
        "id": pa.array(ids, pa.string()),
        "length": pa.array(lengths, pa.int64()),
        "digest": pa.array(list(map(bytes.fromhex, digests)), pa.binary(DIGEST_BYTES)),
    }
    for label, values in labels.items():
        kind = pa.string() if label.kind == "text" else pa.from_numpy_dtype(np.dtype(label.dtype))
        columns[label.name] = pa.array(values, kind)
    return pa.table(columns)
