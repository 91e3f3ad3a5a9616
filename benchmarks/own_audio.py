"""A user's folder of music, beside a plain TFDS builder, and at the limits."""

import resource
import shutil
from functools import partial
from pathlib import Path

import nsynth_windowed as nw
from benchmarks import baselines, corpus
from benchmarks.building import import_everything, watched_build
from benchmarks.harness import best_of, fresh, heading, isolated, row, seconds


def ours(source: str, data: str, rate: int) -> float:
    import_everything()
    fresh(Path(data))
    config = f"w{rate // 10}_h{rate // 10}_notrim_pad"
    return seconds(lambda: nw.build(config, source=source, name="m", data_dir=data, rate=rate))


def speed(work: Path, minutes: int, rounds: int) -> None:
    heading(f"Own audio: {minutes} minutes of stereo at 44.1 kHz, in 12 files")
    cases = {"ours": ours, "pydub": baselines.pydub_builder}
    for suffix in ("mp3", "wav"):
        source = corpus.music_folder(work / f"{suffix}{minutes}", 12, 5 * minutes, suffix)
        for rate in (44100, 16000):
            runs = {n: partial(isolated, c, source, work / "data", rate) for n, c in cases.items()}
            best = best_of(runs, rounds)
            title = f"{suffix.upper()}{' to 16 kHz' * (rate == 16000)}"
            row(title, best["ours"], " s", ("TFDS builder with pydub", best["pydub"]))


def notes_version(source: str, data: str, version: str) -> float:
    import_everything()
    return seconds(lambda: nw.build(f"m/notes:{version}", source=source, data_dir=data))


def one_more_file(work: Path, files: int = 20_000) -> None:
    source = corpus.music_folder(work / "many", files, 0.25, "mp3", rate=16000, channels=1)
    first = isolated(notes_version, source, fresh(work / "data"), "1.0.0")
    corpus.write_music(source / "0/new.mp3", 0.25, files, 16000, 1)
    second = isolated(notes_version, source, work / "data", "1.1.0")
    row(f"one file added to {files:,} short MP3s", second, " s", ("the first build", first))
    shutil.rmtree(source)


def limited_build(source: str, data: str) -> dict[str, float]:
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    return watched_build("w4410_h4410_pad", source, data)


def footprint(work: Path) -> None:
    heading("Own audio at its limits, with 256 open files")
    for title, files, length in (
        ("one recording of 3 hours", 1, 10800),
        ("50,000 clips", 50_000, 0.25),
    ):
        source = corpus.music_folder(work / "extreme", files, length, "wav")
        found = isolated(limited_build, source, work / "data")
        row(f"{title}: time", found["seconds"], " s")
        row(f"{title}: memory", found["memory"] / 2**20, " MiB")
        for folder in (source, work / "data"):
            shutil.rmtree(folder)
    one_more_file(work)
