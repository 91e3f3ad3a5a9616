"""From an archive to prepared shards, and the other commands."""

import shutil
import sys
from functools import partial
from pathlib import Path
from typing import Any

import nsynth_windowed as nw
from benchmarks import baselines, corpus
from benchmarks.harness import best_of, execute, fresh, heading, isolated, row, seconds, watched

CONFIG = "w5120_h2048_test"


def import_everything() -> None:
    """What a build would import on its way."""
    import pandas  # noqa: F401 (Arrow imports it wherever it is installed)

    import nsynth_windowed.source_argument
    import nsynth_windowed.tfds_bridge.card  # noqa: F401
    from nsynth_windowed.tfds_bridge.internals import is_known_name

    is_known_name("")


def build(manual: str, data: str, from_notes: bool = False, measure: Any = seconds) -> float:
    import_everything()
    corpus.pose_as_official(manual)
    fresh(Path(data))
    if from_notes:
        nw.build("notes_test", data_dir=data, manual_dir=manual)
    return measure(lambda: nw.build(CONFIG, data_dir=data, manual_dir=manual))


def watched_build(config: str, source: str, data: str, **options: object) -> dict[str, float]:
    import_everything()
    with watched(fresh(Path(data))) as found:
        folder = nw.build(config, source=source, name="measured", data_dir=data, **options)
    windows = nw.windows(folder)
    found["shards"] = sum(path.stat().st_size for path in folder.glob("*.tfrecord-*"))
    found["samples"] = len(windows) * windows[0]["audio"].size * 2
    return found


def speed(work: Path, notes: int, rounds: int) -> None:
    heading(f"Building {notes:,} notes")
    manual, data = corpus.manual_folder(work, notes), work / "data"
    archive = next(manual.glob("*.gz"))
    cases = {
        "ours": (build, manual, data),
        "second": (build, manual, data, True),
        "tuned": (baselines.tuned_builder, archive, work / f"tuned{notes}"),
        "hf": (baselines.hugging_face_build, archive, work / f"hf{notes}"),
    }
    best = best_of({name: partial(isolated, *case) for name, case in cases.items()}, rounds)
    tuned = ("tuned TFDS builder", best["tuned"])
    row("archive to shards", best["ours"], " s", tuned)
    row("archive to shards", best["ours"], " s", ("Hugging Face", best["hf"]))
    row("a config from `notes`", best["second"], " s", tuned)

    for door, title in (("tfds", "tfds build"), ("ours", "nsynth-windowed build")):
        command = [sys.executable, "-m", "benchmarks.stand_in", door, manual, "build"]
        command += [f"nsynth_windowed/{CONFIG}", "--data_dir", fresh(data)]
        row(f"`{title}`, whole process", seconds(partial(execute, *command)), " s")
    for words in (["info"], ["verify", CONFIG], ["preview", CONFIG, "--out", data / "page"]):
        command = ["nsynth-windowed", *words, "--data-dir", data]
        row(f"`{words[0]}`, whole process", seconds(partial(execute, *command)), " s")


def footprint(work: Path, notes: int) -> None:
    heading("Memory and disk while building")
    for count in (notes, 10 * notes):
        archive = corpus.write_large_archive(work / "many.tar.gz", count)
        found = isolated(watched_build, "w5120_h2048", archive, work / "data")
        row(f"{count:,} notes: time", found["seconds"], " s")
        row(f"{count:,} notes: memory", found["memory"] / 2**20, " MiB")
        over = 100 * (found["disk"] / found["final_disk"] - 1)
        row(f"{count:,} notes: peak disk over the final size", max(over, 0), "%")
        over = 100 * (found["shards"] / found["samples"] - 1)
        row(f"{count:,} notes: shards over their samples", over, "%")
        shutil.rmtree(work / "data")
        archive.unlink()
