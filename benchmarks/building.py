"""From an archive to prepared shards, and the other commands."""

import shutil
import sys
from pathlib import Path

from isal import igzip

import nsynth_windowed as nw
from benchmarks import corpus
from benchmarks.harness import (
    ROUNDS,
    SYNCED_ZEROS,
    disk_limit,
    drain,
    drop_from_cache,
    execute,
    fresh,
    heading,
    isolated,
    least_times,
    row,
    seconds,
    skip_syncs,
    watched,
    yardstick,
)

CONFIG = "w5120_h2048_test"


def import_everything() -> None:
    """What a build would import on its way."""
    import nsynth_windowed.store.card
    import nsynth_windowed.write.own_data  # noqa: F401
    import pandas  # noqa: F401 (Arrow imports it wherever it is installed)
    from nsynth_windowed.tfds_internals import is_known_name

    is_known_name("")


def inflate(archive: str) -> float:
    with igzip.open(archive) as file:
        return seconds(lambda: drain(iter(lambda: file.read(1 << 20), b"")))


def build(manual: str, data: str, from_notes: bool = False, synced: bool = True) -> float:
    import_everything()
    corpus.pose_as_official(manual)
    fresh(Path(data))
    if from_notes:
        nw.build("notes_test", data_dir=data, manual_dir=manual)
    if not synced:
        skip_syncs()
    return seconds(lambda: nw.build(CONFIG, data_dir=data, manual_dir=manual))


def watched_build(config: str, source: str, data: str, **options: object) -> dict[str, float]:
    import_everything()
    with watched(fresh(Path(data))) as found:
        folder = nw.build(config, source=source, name="measured", data_dir=data, **options)
    windows = nw.windows(folder)
    found["shards"] = sum(path.stat().st_size for path in folder.glob("*.tfrecord-*"))
    found["samples"] = len(windows) * windows[0]["audio"].size * 2
    return found


def speed(work: Path, notes: int, has_targets: bool) -> None:
    heading(f"Building {notes:,} notes")
    manual, data = corpus.manual_folder(work, notes), work / "data"
    archive = next(manual.glob("*.gz"))

    def one_round() -> dict[str, float | None]:
        return {
            "ours": isolated(build, manual, data),
            "disk": disk_limit(data),
            "unsynced": isolated(build, manual, data, synced=False),
            "second": isolated(build, manual, data, from_notes=True),
            "second disk": disk_limit(data / "nsynth_windowed" / CONFIG),
            "second unsynced": isolated(build, manual, data, from_notes=True, synced=False),
            "inflate": isolated(inflate, archive),
            "tuned": yardstick("build", "tuned", archive, fresh(work / f"tuned{notes}")),
            "hf": yardstick("build", "hf", archive, fresh(work / f"hf{notes}")),
        }

    best = least_times(one_round, has_targets)
    tuned, hugging_face = ("tuned TFDS builder", best["tuned"]), ("Hugging Face", best["hf"])
    limit = ("inflate, then a synced write of as many zeros", best["inflate"] + best["disk"])
    row("archive to shards", best["ours"], " s", tuned, 10 * has_targets)
    row("archive to shards", best["ours"], " s", hugging_face, 3 * has_targets)
    row("archive to shards", best["ours"], " s", ("inflate alone", best["inflate"]))
    row("archive to shards", best["ours"], " s", limit)
    row("the same without `fsync`", best["unsynced"], " s", tuned)
    row("the same without `fsync`", best["unsynced"], " s", hugging_face)
    row("a config from `notes`", best["second"], " s", tuned, 25 * has_targets)
    row("a config from `notes`", best["second"], " s", (SYNCED_ZEROS, best["second disk"]))
    row("the same without `fsync`", best["second unsynced"], " s", tuned)

    for door, title in (("tfds", "tfds build"), ("ours", "nsynth-windowed build")):
        command = [sys.executable, "-m", "benchmarks.stand_in", door, manual, "build"]
        command += [f"nsynth_windowed/{CONFIG}", "--data_dir", data]
        row(f"`{title}`, whole process", _whole_process(command, lambda: fresh(data)), " s")
    for words in (
        ["--help"],
        ["info"],
        ["verify", CONFIG],
        ["preview", CONFIG, "--out", work / "p"],
    ):
        command = ["nsynth-windowed", *words, *["--data-dir", data] * (words != ["--help"])]
        row(f"`{words[0]}`, whole process", _whole_process(command), " s")
    folder = data / "nsynth_windowed" / CONFIG
    cold = _whole_process(["nsynth-windowed", "verify", folder], lambda: drop_from_cache(folder))
    cat = ["sh", "-c", f'cat "{folder}"/*/* > /dev/null']
    row(
        "`verify`, cold",
        cold,
        " s",
        ("`cat`", _whole_process(cat, lambda: drop_from_cache(folder))),
    )


def _whole_process(command: list[object], before=lambda: None) -> float:
    return min((before(), seconds(lambda: execute(*command)))[1] for _ in range(ROUNDS))


def footprint(work: Path, notes: int) -> None:
    heading("Memory and disk while building")
    for count in (notes, 10 * notes):
        archive = corpus.write_archive(work / "many.tar.gz", count)
        found = isolated(watched_build, "w5120_h2048", archive, work / "data")
        row(f"{count:,} notes: time", found["seconds"], " s")
        row(f"{count:,} notes: memory", found["memory"] / 2**20, " MiB", ("limit", 512), 1)
        over = 100 * (found["disk"] / found["final_disk"] - 1)
        row(f"{count:,} notes: peak disk over the final size", max(over, 0), "%")
        over = 100 * (found["shards"] / found["samples"] - 1)
        row(f"{count:,} notes: shards over their samples", over, "%", ("limit", 6), 1)
        shutil.rmtree(work / "data")
        archive.unlink()
