"""`python -m benchmarks.rehearsal`: a train split's worth of notes, which needs 50 GB of disk.

The archive is fed through a named pipe and never stored. The windows go to a bucket on loopback
that forgets them. Everything is deleted at the end.
"""

import itertools
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

import nsynth_windowed as nw
from benchmarks import corpus, reading, stores
from benchmarks.building import import_everything
from benchmarks.harness import drain, drop_from_cache, heading, isolated, row, watched
from nsynth_windowed.sources.nsynth.classes import NOTES_IN_SPLIT
from nsynth_windowed.store.resolver import resolve

NAME, CONFIG = "rehearsal", "w5120_h2048"


def build(data: str, source: str) -> dict[str, float]:
    import_everything()
    with watched(Path(data)) as found:
        url = nw.build(CONFIG, source=source, name=NAME, data_dir="s3://bucket", work_dir=data)
    split = resolve(url, []).prepared().splits["test"]
    return found | {"windows": split.examples, "sent": split.shard_bytes}


def first_batch(data: str, config: str) -> dict[str, float]:
    """Open a config, and read the last batch of a hundred epochs."""
    with watched(Path(data)) as found:
        windows = nw.windows(f"{NAME}/{config}", data_dir=data)
        step = 100 * (len(windows) // 256) - 1
        drain(windows.batches(256, seed=0, epochs=100, start_step=step))
    return found | {"windows": len(windows)}


def epoch(data: str, config: str, steps: int) -> dict[str, float]:
    with watched(Path(data)) as found:
        run = nw.windows(f"{NAME}/{config}", data_dir=data).batches(256, seed=0, epochs=1)
        drain(itertools.islice(run, steps))
    return found | {"windows": min(steps, len(run)) * 256}


def report(case: str, found: dict[str, float]) -> None:
    row(f"{case} ({found['windows']:,} windows)", found["seconds"], " s")
    memory = found["memory_before"] + found["memory"]
    row("its private memory, imports included", memory / 2**20, " MiB")


@click.command(help=__doc__)
@click.option("--notes", default=NOTES_IN_SPLIT["train"], show_default=True)
@click.option("--work", type=click.Path(exists=True), help="Where to put the data.")
@click.option("--archive", type=click.Path(exists=True), help="Real notes, in place of synthetic.")
def main(notes: int, work: str | None, archive: str | None) -> None:
    from benchmarks import rehearsal as cases  # Under the name that another process can import.

    os.environ[corpus.ARCHIVE_VARIABLE] = archive or ""
    heading(f"Rehearsal with {notes:,} notes")
    with tempfile.TemporaryDirectory(dir=work) as data, ThreadPoolExecutor() as pool:
        pipe, stored = Path(data) / "archive", Path(data) / NAME / "notes"
        os.mkfifo(pipe)
        with stores.forgetful():
            pool.submit(corpus.write_large_archive, pipe, notes)
            found = isolated(cases.build, data, pipe)
        report(f"`{CONFIG}`, from the archive into the bucket", found)
        row("sent to the bucket", found["sent"] / 1e9, " GB")
        row("left on the local disk", found["final_disk"] / 1e9, " GB")
        row("the peak on the local disk", found["disk"] / 1e9, " GB")

        drop_from_cache(stored)
        for title in ("first plan from `notes`", "opening again, at a late step"):
            report(title, isolated(cases.first_batch, data, CONFIG))
        disk = ("16 threads of cold `pread`", isolated(reading.random_reads, stored, 160_000))
        found = isolated(cases.epoch, data, CONFIG, 4000)
        report("4,000 steps with a cold cache", found)
        row("their rate", found["windows"] / found["seconds"], "/s", disk)


if __name__ == "__main__":
    main()
