"""Scanning many files, beside only listing them and reading their headers."""

import shutil
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import nsynth_windowed as nw
from benchmarks.harness import best_of, heading, isolated, row, seconds
from nsynth_windowed.schema import wav_bytes
from nsynth_windowed.sources.audio.file import survey
from nsynth_windowed.sources.layout.walk import find_files

_FILES = 100_000


def headers(source: str) -> float:
    return seconds(lambda: survey(find_files(Path(source)), digests=False))


def scan(source: str, **options: Any) -> float:
    out = Path(source).with_suffix(".csv")
    return seconds(lambda: nw.scan(source, out=out, overwrite=True, quiet=True, **options))


def speed(work: Path, rounds: int) -> None:
    heading(f"Scanning {_FILES:,} synthetic clips, to a CSV and a DataFrame")
    source, clip = work / "clips", wav_bytes(np.ones(80, np.int16), 8000)
    lines = ["clip,speaker,gain,text"]
    for number in range(_FILES):
        name = f"{'train' if number % 10 else 'test'}/c{number % 97}/{number % 9}_{number}.wav"
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_bytes(clip)
        lines.append(f"{Path(name).stem},s{number % 500},{number / 7:.2f},This is clip {number}.")
    (source / "table.csv").write_text("\n".join(lines))
    cases: dict[str, dict[str, Any]] = {
        "class folders": {"ignore": "table.csv"},
        "a pattern": {"ignore": "table.csv", "pattern": "{split}/{kind}/{digit}_{take}.wav"},
        "a table with three labels": {},
    }
    runs = {name: partial(isolated, scan, source, **options) for name, options in cases.items()}
    best = best_of(runs | {"headers": partial(isolated, headers, source)}, rounds)
    for name in cases:
        row(name, best[name], " s", ("listing and headers alone", best["headers"]))
    shutil.rmtree(source)
