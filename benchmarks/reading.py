"""One shuffled epoch through each interface, in windows per second."""

import itertools
import os
import shutil
from pathlib import Path
from typing import Any

import numpy as np

import nsynth_windowed as nw
from benchmarks import corpus
from benchmarks.harness import (
    ROUNDS,
    best_rate,
    drain,
    drop_from_cache,
    heading,
    isolated,
    row,
    seconds,
    yardstick,
)
from nsynth_windowed.threads import thread_map

PLAIN, PCM = "w5120_h2048_test", "w5120_h2048_pcm_test"
AUGMENT = {"jitter": 1024, "gain_db": 6, "polarity": True, "noise_db": -60}
# The loaders that work example by example are timed on this many.
_SOME = 40 * 256


def prepare(manual: str, data: str, configs: list[str]) -> None:
    corpus.pose_as_official(manual)
    for config in configs:
        nw.build(config, data_dir=data, manual_dir=manual)


def load(data: str, config: str, size: int = 256, later: bool = False, seed: Any = None) -> float:
    import tensorflow_datasets as tfds

    dataset, info = tfds.load(
        f"nsynth_windowed/{config}",
        split="test",
        data_dir=data,
        shuffle_files=True,
        batch_size=None if later else size,
        read_config=tfds.ReadConfig(shuffle_seed=seed),
        with_info=True,
    )
    dataset = dataset.batch(size) if later else dataset
    return best_rate(lambda: dataset, info.splits["test"].num_examples)


def batches(
    data: str, config: str, size: int = 256, tf: bool = False, augment: Any = None
) -> float:
    windows = nw.windows(config, data_dir=data)
    run = windows.batches(size, seed=0, epochs=1, augment=nw.Augment(**augment or {}))
    epoch = run.to_tf() if tf else run
    return best_rate(lambda: epoch, len(run) * size)


def cold_batches(data: str) -> float:
    """A twentieth of an epoch, before overlapping windows have brought the rest into the cache."""
    drop_from_cache(Path(data))
    run = nw.windows(PLAIN, data_dir=data).batches(256, seed=0, epochs=1)
    steps = max(4, len(run) // 20)
    return steps * 256 / seconds(lambda: drain(itertools.islice(run, steps)))


def random_reads(folder: str, count: int = 6400) -> float:
    """Cold reads of 10 kB per second, from 16 threads."""
    drop_from_cache(Path(folder))
    files = [
        (os.open(p, os.O_RDONLY), p.stat().st_size) for p in Path(folder).rglob("*.tfrecord-*")
    ]

    def read_some(seed: int) -> None:
        for pick, place in np.random.default_rng(seed).random((count // 16, 2)).tolist():
            descriptor, size = files[int(pick * len(files))]
            os.pread(descriptor, 10240, int(place * (size - 10240)))

    return count / seconds(lambda: drain(thread_map(read_some, range(16), 16)))


def _source(data: str, kind: str) -> Any:
    """A "list" costs nothing to read, and so shows what a loader itself takes."""
    if kind == "list":
        return [nw.windows(PLAIN, data_dir=data)[0]] * _SOME
    if kind == "windows":
        return nw.windows(PLAIN, data_dir=data)
    import tensorflow_datasets as tfds

    if kind == "stock":
        return tfds.builder_from_directory(Path(data) / "array_record").as_data_source("test")
    return tfds.data_source(f"nsynth_windowed/{PLAIN}", split="test", data_dir=data)


def one_by_one(data: str, kind: str) -> float:
    source = _source(data, kind)
    order = np.random.default_rng(0).permutation(len(source))[:_SOME].tolist()
    return best_rate(lambda: map(source.__getitem__, order), len(order))


def grain_rate(
    data: str, kind: str, whole_batches: bool = False, threads: int | None = None
) -> float:
    import grain

    source = _source(data, kind)
    count = min(len(source), _SOME * (8 if whole_batches else 1))
    if whole_batches:
        dataset = (
            grain.MapDataset.range(len(source)).shuffle(0)[:count].batch(256, batch_fn=np.array)
        )
        dataset = dataset.map(source.__getitem__)
    else:
        dataset = grain.MapDataset.source(source).shuffle(0)[:count].batch(256)
    options = None if threads is None else grain.ReadOptions(threads, 2 * threads)
    return best_rate(lambda: dataset.to_iter_dataset(options), count)


def torch_rate(data: str, kind: str, whole_batches: bool = False) -> float:
    from torch.utils.data import BatchSampler, DataLoader, RandomSampler

    source = _source(data, kind)
    count = min(len(source), _SOME * (8 if whole_batches else 1))
    sampler = BatchSampler(RandomSampler(source, num_samples=count), 256, drop_last=False)
    loader = (
        DataLoader(source, None, sampler=sampler)
        if whole_batches
        else DataLoader(source, batch_sampler=sampler)
    )
    return best_rate(lambda: loader, count)


def write_array_record(data: str) -> None:
    """The same windows as a stock TFDS dataset, with stock features, in ArrayRecord."""
    import tensorflow as tf
    import tensorflow_datasets as tfds

    builder = tfds.builder_from_directory(Path(data) / "nsynth_windowed" / PCM / "1.0.0")
    out = Path(data) / "array_record"
    out.mkdir()
    adapter = tfds.core.file_adapters.ADAPTER_FOR_FORMAT[tfds.core.FileFormat.ARRAY_RECORD]
    for path in builder.info.splits["test"].filepaths:
        records = enumerate(tf.data.TFRecordDataset(str(path)).as_numpy_iterator())
        adapter.write_examples(out / path.name.replace("tfrecord", "array_record"), records)
    builder.info.set_file_format("array_record", override=True, override_if_initialized=True)
    builder.info.write_to_directory(out)


def speed(work: Path, notes: int, has_targets: bool) -> None:
    heading(f"Reading {notes:,} notes")
    manual, data = corpus.manual_folder(work, notes), work / "data"
    shutil.rmtree(data, ignore_errors=True)
    isolated(prepare, manual, data, [PLAIN, PCM])
    isolated(write_array_record, data)
    for kind in ("tuned", "hf"):
        if not (work / f"{kind}{notes}").exists():
            yardstick("build", kind, next(manual.glob("*.gz")), work / f"{kind}{notes}")

    processes = ROUNDS if has_targets else 1

    def best(case: Any, *arguments: Any, **options: Any) -> float:
        """Each process already takes its best epoch; processes differ too."""
        return max(isolated(case, data, *arguments, **options) for _ in range(processes))

    def baseline(title: str, reader: str, kind: str) -> tuple[str, float | None]:
        rates = [yardstick("read", reader, work / f"{kind}{notes}") for _ in range(processes)]
        return title, max(filter(None, rates), default=None)

    def report(case: str, rate: float, against: Any, target: float = 0) -> None:
        row(case, rate, "/s", against, target * has_targets)

    stock = baseline("stock `tfds.load`", "stock", "tuned")
    by_hand = baseline("hand-tuned tf.data", "tfdata", "tuned")
    rate = best(load, PLAIN)
    report("`tfds.load(batch_size=256)`", rate, stock, 4)
    report("`tfds.load(batch_size=256)`", rate, by_hand, 1)
    report("the same with `shuffle_seed`", best(load, PLAIN, seed=0), by_hand)
    report("the same with `_pcm`", isolated(load, data, PCM), stock, 5)
    report("`tfds.load(...).batch(256)`", isolated(load, data, PLAIN, later=True), stock, 3)
    report("`to_tf`", best(batches, PLAIN, tf=True), by_hand, 2.5)
    hugging_face = baseline("Hugging Face", "hf", "hf")
    report("`batches`", best(batches, PLAIN), hugging_face, 2.5)
    report("`batches` with `_pcm`", best(batches, PCM), hugging_face, 5)
    report(
        "`batches` with all augmentation",
        isolated(batches, data, PLAIN, augment=AUGMENT),
        hugging_face,
    )

    def other_shape(title: str, config: str, size: int) -> None:
        # A pinned version gets TFDS's own reader.
        same_files = ("stock reader, same files", isolated(load, data, f"{config}:1.0.0", size))
        report(f"`tfds.load`, {title}", isolated(load, data, config, size), same_files)
        report(f"`batches`, {title}", isolated(batches, data, config, size), same_files)
        report(f"`to_tf`, {title}", isolated(batches, data, config, size, tf=True), same_files)

    for size in (32, 1024):
        other_shape(f"batches of {size}", PLAIN, size)
    for config in ("w1024_h1024_test", "w64000_h64000_test"):
        isolated(prepare, manual, data, [config])
        other_shape(f"`{config.removesuffix('_test')}`", config, 256)
        shutil.rmtree(data / "nsynth_windowed" / config)

    def both(case: Any, **options: Any) -> tuple[float, tuple[str, float]]:
        ours, theirs = (isolated(case, data, kind, **options) for kind in ("data_source", "stock"))
        return ours, ("the same over ArrayRecord", theirs)

    report("`tfds.data_source`, one by one", *both(one_by_one))
    rate, by_default = both(grain_rate)
    report("Grain, as it comes", rate, by_default, 10)
    rate, unthreaded = both(grain_rate, threads=0)
    report("Grain, without threads", rate, unthreaded, 10)
    ceiling = ("the same over a list in memory", isolated(grain_rate, data, "list", threads=0))
    report("Grain, without threads", rate, ceiling)
    quickest = ("the quicker of those two", max(by_default[1], unthreaded[1]))
    report("Grain, whole batches", isolated(grain_rate, data, "data_source", True, 2), quickest, 10)
    rate, by_default = both(torch_rate)
    report("DataLoader", rate, by_default)
    report("DataLoader, whole batches", isolated(torch_rate, data, "windows", True), by_default)
    disk = ("16 threads of `pread`", isolated(random_reads, data / "nsynth_windowed/notes_test"))
    report("`batches`, cold cache", isolated(cold_batches, data), disk, 0.7)
