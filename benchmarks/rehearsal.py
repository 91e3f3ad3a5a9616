"""`python -m benchmarks.rehearsal`: a train split's worth of notes, which needs 50 GB of disk.

The archive is fed through a named pipe and never stored. Everything is deleted at the end.
"""

import itertools
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

import nsynth_windowed as nw
from benchmarks import corpus, reading
from benchmarks.building import import_everything
from benchmarks.harness import drain, drop_from_cache, heading, isolated, row, seconds, watched
from nsynth_windowed.sources.official import NOTES_IN_SPLIT

NAME = "rehearsal"


def build(data: str, config: str, source: str | None = None) -> dict[str, float]:
    import_everything()
    with watched(Path(data)) as found:
        folder = nw.build(config, source=source, name=NAME, data_dir=data)
    return found | {"windows": len(nw.windows(folder))}


def first_batch(data: str, config: str) -> dict[str, float]:
    """Open a config, and read the last batch of a hundred epochs."""
    with watched(Path(data)) as found:
        windows = nw.windows(f"{NAME}/{config}", data_dir=data)
        step = 100 * (len(windows) // 256) - 1
        drain(windows.batches(256, seed=0, epochs=100, start_step=step))
    return found | {"windows": len(windows)}


def epoch(data: str, config: str, steps: int | None = None) -> dict[str, float]:
    with watched(Path(data)) as found:
        run = nw.windows(f"{NAME}/{config}", data_dir=data).batches(256, seed=0, epochs=1)
        drain(itertools.islice(run, steps))
    return found | {"windows": (steps or len(run)) * 256}


def read_through(folder: str) -> float:
    def read(path: Path) -> None:
        with path.open("rb", buffering=0) as file:
            block = bytearray(1 << 20)
            drain(iter(lambda: file.readinto(block), 0))

    return seconds(lambda: drain(map(read, Path(folder).rglob("*.tfrecord-*"))))


def report(case: str, found: dict[str, float], against: object = None, target: float = 0) -> None:
    row(f"{case} ({found['windows']:,} examples)", found["seconds"], " s", against, target)
    row(
        "its private memory, imports included",
        (found["memory_before"] + found["memory"]) / 2**20,
        " MiB",
    )


@click.command(help=__doc__)
@click.option("--notes", default=NOTES_IN_SPLIT["train"], show_default=True)
@click.option("--work", type=click.Path(exists=True), help="Where to put the data.")
def main(notes: int, work: str | None) -> None:
    from benchmarks import rehearsal as cases  # Under the name that another process can import.

    heading(f"Rehearsal with {notes:,} notes")
    with tempfile.TemporaryDirectory(dir=work) as data, ThreadPoolExecutor() as pool:
        pipe, stored = Path(data) / "archive", Path(data) / NAME / "notes"
        os.mkfifo(pipe)
        pool.submit(corpus.write_archive, pipe, notes)
        found = isolated(cases.build, data, "notes", pipe)
        report("`notes`", found)
        row("its size", found["final_disk"] / 1e9, " GB")
        row("its peak disk", found["disk"] / 1e9, " GB")

        drop_from_cache(stored)
        once = ("reading `notes` once", read_through(str(stored)))
        for config in ("w5120_h2048", "w5120_h512"):
            drop_from_cache(stored)
            report(f"first plan of `{config}`", isolated(cases.first_batch, data, config), once)
            found = isolated(cases.first_batch, data, config)
            report(f"opening `{config}` again, at a late step", found, ("limit", 2), 1)
        found = isolated(cases.build, data, "w5120_h32000")
        report("building `w5120_h32000`", found)
        row("its size", found["final_disk"] / 1e9, " GB")

        disk = ("16 threads of cold `pread`", isolated(reading.random_reads, stored, 160_000))
        drop_from_cache(stored)
        found = isolated(cases.epoch, data, "w5120_h2048")
        report("an epoch of `w5120_h2048`", found)
        row("its rate", found["windows"] / found["seconds"], "/s", disk, 1)


if __name__ == "__main__":
    main()
