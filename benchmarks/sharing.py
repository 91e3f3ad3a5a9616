"""Copying to and from a bucket, and training straight from one."""

import os
import resource
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import nsynth_windowed as nw
from benchmarks import baselines, reading, stores
from benchmarks.harness import best_of, drain, execute, fresh, heading, isolated, row, seconds
from nsynth_windowed.store.bucket import Bucket
from nsynth_windowed.threads import thread_map

NAME, URL = f"nsynth_windowed/{reading.PLAIN}", "s3://bucket/ours0"


def _rate_and_first(open_epoch: Callable[[], Iterable[Any]]) -> tuple[float, float]:
    """Opening is timed too. As for litdata, each figure is the better of two epochs."""

    def epoch() -> tuple[float, float]:
        began, first, windows = time.perf_counter(), 0.0, 0
        for batch in open_epoch():
            windows += len(batch["audio"])
            first = first or time.perf_counter() - began
        return windows / (time.perf_counter() - began), first

    rates, firsts = zip(epoch(), epoch(), strict=True)
    return max(rates), min(firsts)


def batches() -> tuple[float, float]:
    return _rate_and_first(lambda: nw.windows(NAME, data_dir=URL).batches(256, seed=0, epochs=1))


def load() -> tuple[float, float]:
    import tensorflow as tf  # noqa: F401 (to keep it out of the timing)
    import tensorflow_datasets as tfds

    return _rate_and_first(
        lambda: tfds.load(NAME, split="test", data_dir=URL, shuffle_files=True, batch_size=256)
    )


def whole_shards() -> float:
    """Windows per second, were their shards only fetched."""
    folder = Bucket.at(f"{URL}/{NAME}/1.0.0")
    names = [name for name in folder.find(0) if "tfrecord" in name]
    elapsed = seconds(lambda: drain(thread_map(lambda n: drain(folder.blocks(n)), names, 16)))
    return len(nw.windows(NAME, data_dir=URL)) / elapsed


def one_of_eight(size: int) -> int:
    """The peak memory of one host's epoch, imports included."""
    drain(nw.windows(NAME, data_dir=URL).batches(size, seed=0, epochs=1, host=3, hosts=8))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10


def speed(work: Path, notes: int, rounds: int) -> None:
    heading(f"Sharing {notes:,} notes")
    data = reading.prepared(work, notes)
    with stores.seaweed(work) as port:
        _copying(data, work / "data", rounds)
        pcm = data / "nsynth_windowed" / reading.PCM / "1.0.0"
        isolated(baselines.litdata_build, pcm, work / "data")
        execute("rclone", "copy", work / "data", ":s3:bucket/litdata")
        os.sync()
        with stores.delayed(port) as sent:
            _streaming(rounds)
            total = sum(path.stat().st_size for path in (data / NAME).rglob("*.tfrecord-*"))
            for size in (256, 4096):
                before, memory = sent(), isolated(one_of_eight, size)
                title = f"one of 8 hosts, batches of {size:,}"
                row(f"{title}: share of the bytes", 100 * (sent() - before) / total, "%")
                row(f"{title}: memory", memory / 2**20, " MiB")


def _copying(data: Path, copy: Path, rounds: int) -> None:
    def timed(*command: object) -> float:
        fresh(copy)
        return seconds(partial(execute, *command))

    ours, theirs = (map(f"bucket/{who}{{}}".format, range(rounds)) for who in ("ours", "theirs"))
    cases = {
        "push": lambda: timed(
            "nsynth-windowed", "push", NAME, f"s3://{next(ours)}", "--data-dir", data
        ),
        "rclone push": lambda: timed("rclone", "copy", data / NAME, f":s3:{next(theirs)}"),
        "pull": lambda: timed("nsynth-windowed", "pull", NAME, URL, "--data-dir", copy),
        "rclone pull": lambda: timed("rclone", "copy", ":s3:bucket/theirs0", copy),
    }
    # A new SeaweedFS makes its volumes during the first large upload.
    execute("rclone", "copy", data / NAME, ":s3:bucket/warm")
    best = best_of(cases, rounds)
    for way in ("push", "pull"):
        row(f"`{way}`, whole process", best[way], " s", ("`rclone copy`", best[f"rclone {way}"]))


def _streaming(rounds: int) -> None:
    cases = {"litdata": (baselines.litdata_read, "s3://bucket/litdata")}
    cases |= {"`batches`": (batches,), "`tfds.load`": (load,)}
    results = [{name: isolated(*case) for name, case in cases.items()} for _ in range(rounds)]
    rate = {name: max(result[name][0] for result in results) for name in cases}
    first = {name: min(result[name][1] for result in results) for name in cases}
    for name in list(cases)[1:]:
        row(name, rate[name], "/s", ("litdata", rate["litdata"]))
        row(f"{name}, first batch", first[name], " s", ("litdata", first["litdata"]))
    row("`batches`", rate["`batches`"], "/s", ("fetching whole shards", isolated(whole_shards)))
