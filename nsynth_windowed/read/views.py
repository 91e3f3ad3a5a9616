"""Windows to look at: their labels as a table, and a few of them with players for a notebook."""

import html

import numpy as np
import pyarrow as pa

from nsynth_windowed.label_names import value_names
from nsynth_windowed.read.examples import INDEX
from nsynth_windowed.read.selection import Selection
from nsynth_windowed.schema import UNLABELLED, Array, Label, wav_url

_NOTEBOOK_ROWS = 5
_MOST_PLAYED_SECONDS = 10


def label_table(selection: Selection, *, named: bool) -> pa.Table:
    """A row per window with every label. `named` gives classes by name, and adds the index."""
    examples, chosen = selection.examples, selection.choose(slice(None))
    columns = {INDEX: np.arange(len(selection))} if named else {}
    for name, label in examples.labels.items():
        if name in examples.per_window:
            columns[name] = examples.scalars([name], chosen)[name]
        elif label.kind == "text":
            columns[name] = (
                examples.split.table[name]
                .combine_chunks()
                .dictionary_encode()
                .take(chosen.recording)
            )
        else:
            values = examples.split.label_values(label)
            columns[name] = _arrow_column(label, values, named).take(chosen.recording)
    return pa.table(columns)


def _arrow_column(label: Label, values: Array, named: bool) -> pa.Array:
    if label.kind == "classes" and named:
        names = np.array(label.names, object)
        return pa.array([names[flags].tolist() for flags in values], pa.list_(pa.string()))
    if label.kind == "classes":
        return pa.FixedSizeListArray.from_arrays(values.ravel(), label.classes)
    if label.names and named:
        numbers = pa.array(values.astype(np.int32), mask=values == UNLABELLED)
        return pa.DictionaryArray.from_arrays(numbers, list(label.names))
    return pa.array(values)


def notebook_rows(selection: Selection) -> str:
    """An HTML table of the first few windows."""
    examples = selection.examples
    labels, rate = examples.labels.values(), examples.split.schema.audio.rate
    rows = [["audio", *(html.escape(label.name) for label in labels)]]
    for index in range(min(len(selection), _NOTEBOOK_ROWS)):
        chosen = selection.choose(np.array([index]))
        located = examples.split.locate(chosen.row, chosen.recording, chosen.start).one(0)
        items = min(examples.split.window or np.inf, _MOST_PLAYED_SECONDS * rate)
        sound = wav_url(located.view(examples.tracks["audio"], int(items)), rate)
        values = examples.scalars(examples.labels, chosen)
        texts = (html.escape(value_names(label, values[label.name])[0]) for label in labels)
        rows.append([f'<audio controls src="{sound}"></audio>', *texts])
    cells = "".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in row) + "</tr>" for row in rows)
    return f"<table>{cells}</table>"
