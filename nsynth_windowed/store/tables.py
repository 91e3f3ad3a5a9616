"""Arrow tables as files and as NumPy columns. Each is one batch, so it maps without a copy."""

import types
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from nsynth_windowed.plan.index import Plan
from nsynth_windowed.schema import UNLABELLED, Array, Label


def table_blocks(table: pa.Table) -> list[memoryview]:
    """A table as the content of a file. The blocks share the table's memory."""
    blocks: list[Any] = []
    sink = types.SimpleNamespace(write=blocks.append, closed=False)
    with pa.ipc.new_file(pa.PythonFile(sink, "w"), table.schema) as writer:
        writer.write_table(table.combine_chunks())
    return [memoryview(block).cast("B") for block in blocks]


def read_table(source: Path | bytes) -> pa.Table:
    """The table in a file, which is mapped, or in its content."""
    with (
        pa.memory_map(str(source)) if isinstance(source, Path) else pa.BufferReader(source) as file
    ):
        table = pa.ipc.open_file(file).read_all()
    table.validate()
    return table


def table_of(columns: Mapping[str, Array], metadata: Any = None) -> pa.Table:
    """A table of numeric columns."""
    return pa.table(
        {name: _numeric_array(values) for name, values in columns.items()}, metadata=metadata
    )


def _numeric_array(values: Array) -> pa.Array:
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def fixed_size_array(rows: Array) -> pa.Array:
    """An Arrow column that holds each row of a matrix of bytes or flags."""
    buffer = pa.py_buffer(np.ascontiguousarray(rows).view(np.uint8))
    return pa.Array.from_buffers(pa.binary(rows.shape[1]), len(rows), [None, buffer])


def label_array(label: Label, values: Sequence[Any]) -> pa.Array:
    """An Arrow column of a label's values, which give classes by name if they have names."""
    if label.kind == "text":
        return pa.array(values, pa.string())
    number_of = {name: number for number, name in enumerate(label.names)}
    if label.kind == "classes":
        flags = np.zeros((len(values), label.classes), np.bool_)
        for row, names in enumerate(values):
            flags[row, [number_of[name] for name in names]] = True
        return fixed_size_array(flags)
    if label.kind == "class" and len(label.names) == label.classes:
        values = [number_of[name] if name else UNLABELLED for name in values]
    return pa.array(np.array(values, label.dtype))


def column(table: pa.Table, name: str) -> Array:
    """A column as a NumPy array. Text is bytes, and values of a fixed size are rows of uint8.

    Arrow's own `to_numpy` imports pandas, which takes longer than opening a dataset.
    """
    chunks = table[name]
    values = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
    if values.type == pa.string():
        return np.array(values.view(pa.binary()).to_pylist(), object)
    data, rows = values.buffers()[1], slice(values.offset, values.offset + len(values))
    if values.type == pa.bool_():
        return np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little")[rows].view(np.bool_)
    if pa.types.is_fixed_size_binary(values.type):
        width = values.type.byte_width
        return np.frombuffer(data, np.uint8, rows.stop * width).reshape(-1, width)[rows]
    kind = "f" if pa.types.is_floating(values.type) else "i"
    return np.frombuffer(data, f"{kind}{values.type.byte_width}", rows.stop)[rows]


def label_column(table: pa.Table, label: Label) -> Array:
    """A label's values as they are served, one for each recording."""
    values = column(table, label.name)
    return values.view(np.bool_) if label.kind == "classes" else values


def plan_in(table: pa.Table, dropped: dict[str, int]) -> Plan:
    """The plan whose columns a table has."""
    return Plan(column(table, "recording"), column(table, "start"), column(table, "rms"), dropped)
