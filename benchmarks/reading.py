"""One shuffled epoch through each interface, in windows per second."""

import itertools
import os
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import nsynth_windowed as nw
from benchmarks import baselines, corpus
from benchmarks.harness import (
    best_of,
    best_rate,
    drain,
    drop_from_cache,
    heading,
    isolated,
    row,
    seconds,
)
from nsynth_windowed.read.tracks import compile_kernel
from nsynth_windowed.threads import thread_map

PLAIN, PCM = "w5120_h2048_test", "w5120_h2048_pcm_test"
AUGMENT = {"jitter": 1024, "gain_db": 6, "polarity": True, "noise_db": -60}
# The loaders that work example by example are timed on this many.
_SOME = 40 * 256


def prepare(manual: str, data: str, configs: list[str]) -> None:
    corpus.pose_as_official(manual)
    for config in configs:
        nw.build(config, data_dir=data, manual_dir=manual)


def load(data: str, name: str, size: int = 256, later: bool = False, seed: Any = None) -> float:
    import tensorflow_datasets as tfds

    dataset, info = tfds.load(
        name,
        split="test",
        data_dir=data,
        shuffle_files=True,
        batch_size=None if later else size,
        read_config=tfds.ReadConfig(shuffle_seed=seed),
        with_info=True,
    )
    dataset = dataset.batch(size) if later else dataset
    return best_rate(lambda: dataset, info.splits["test"].num_examples)


def load_directory(folder: str, size: int = 256, stock: bool = False) -> float:
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core.read_only_builder import ReadOnlyBuilder

    builder = ReadOnlyBuilder(folder) if stock else tfds.builder_from_directory(folder)
    dataset = builder.as_dataset("test", shuffle_files=True, batch_size=size)
    return best_rate(lambda: dataset, builder.info.splits["test"].num_examples)


def costly_map(data: str, door: str) -> float:
    """A user's plain `map`, which names no parallelism, of a spectrogram for each batch."""
    import tensorflow as tf
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core.read_only_builder import ReadOnlyBuilder

    def spectrogram(batch: dict[str, Any]) -> Any:
        return tf.abs(tf.signal.stft(tf.cast(batch["audio"], tf.float32), 512, 128))

    if door == "to_tf":
        dataset = nw.windows(PLAIN, data_dir=data).batches(256, seed=0, epochs=1).to_tf()
    else:
        open_folder = ReadOnlyBuilder if door == "stock" else tfds.builder_from_directory
        builder = open_folder(f"{data}/nsynth_windowed/{PLAIN}/1.0.0")
        dataset = builder.as_dataset("test", shuffle_files=True, batch_size=256)
    mapped = dataset.take(_SOME // 256).map(spectrogram)
    return best_rate(lambda: mapped, _SOME)


def first_batch(data: str) -> float:
    """The seconds from opening to the first batch of a process, which loads the kernel."""
    return seconds(lambda: nw.windows(PLAIN, data_dir=data).batches(256, seed=0, epochs=1)[0])


def batches(data: str, config: str, size: int = 256, to: str = "", augment: Any = None) -> float:
    windows = nw.windows(config, data_dir=data)
    run = windows.batches(size, seed=0, epochs=1, augment=nw.Augment(**augment or {}))
    if to == "to_torch":
        return best_rate(run.to_torch, len(run) * size)
    epoch = run.to_tf() if to else run
    return best_rate(lambda: epoch, len(run) * size)


def cold_blocks(data: str) -> float:
    compile_kernel("int16")  # As an import, it is kept out of the timing.
    drop_from_cache(Path(data))
    run = nw.windows(PLAIN, data_dir=data).batches(256, seed=0, epochs=1, shuffle="blocks")
    return len(run) * 256 / seconds(lambda: drain(run))


def cold_in_order(data: str) -> float:
    """Windows per second, were they only read from their shards front to back."""
    folder = Path(data) / "nsynth_windowed" / PLAIN
    drop_from_cache(folder)
    return len(nw.windows(PLAIN, data_dir=data)) / read_through(str(folder))


def read_through(folder: str) -> float:
    def read(path: Path) -> None:
        with path.open("rb", buffering=0) as file:
            block = bytearray(1 << 20)
            drain(iter(lambda: file.readinto(block), 0))

    return seconds(lambda: drain(map(read, Path(folder).rglob("*.tfrecord-*"))))


def cold_batches(data: str) -> float:
    """A twentieth of an epoch, before overlapping windows have brought the rest into the cache."""
    compile_kernel("int16")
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


def torch_rate(data: str, kind: str) -> float:
    from torch.utils.data import DataLoader, RandomSampler

    source = _source(data, kind)
    count = min(len(source), _SOME)
    loader = DataLoader(source, 256, sampler=RandomSampler(source, num_samples=count))
    return best_rate(lambda: loader, count)


def write_array_record(data: str) -> None:
    """The same windows as a stock TFDS dataset, with stock features, in ArrayRecord."""
    import tensorflow as tf
    import tensorflow_datasets as tfds

    builder = tfds.core.read_only_builder.ReadOnlyBuilder(f"{data}/nsynth_windowed/{PCM}/1.0.0")
    out = Path(data) / "array_record"
    out.mkdir()
    adapter = tfds.core.file_adapters.ADAPTER_FOR_FORMAT[tfds.core.FileFormat.ARRAY_RECORD]
    for path in builder.info.splits["test"].filepaths:
        records = enumerate(tf.data.TFRecordDataset(str(path)).as_numpy_iterator())
        adapter.write_examples(out / path.name.replace("tfrecord", "array_record"), records)
    builder.info.set_file_format("array_record", override=True, override_if_initialized=True)
    builder.info.write_to_directory(out)


def prepared(work: Path, notes: int) -> Path:
    """A data folder with NSynth's default window, and the baselines' datasets beside it."""
    manual, data = corpus.manual_folder(work, notes), work / f"prepared{notes}"
    isolated(prepare, manual, data, [PLAIN, PCM])
    for kind, build in (("tuned", baselines.tuned_builder), ("hf", baselines.hugging_face_build)):
        if not (work / f"{kind}{notes}").exists():
            isolated(build, next(manual.glob("*.gz")), work / f"{kind}{notes}")
    return data


def speed(work: Path, notes: int, rounds: int) -> None:
    heading(f"Reading {notes:,} notes")
    data, name = prepared(work, notes), f"nsynth_windowed/{PLAIN}"
    tuned, folder = work / f"tuned{notes}", data / name / "1.0.0"
    isolated(copy_as_own, data)
    stock, by_hand, hf = "stock `tfds.load`", "hand-tuned tf.data", "Hugging Face"
    stock_map = "stock reader, same files and `map`"
    stock32, by_hand32 = f"{stock}, 32", f"{by_hand}, 32"
    cases = {
        stock: (None, baselines.stock_read, tuned),
        by_hand: (None, baselines.hand_tuned_read, tuned),
        hf: (None, baselines.hugging_face_read, work / f"hf{notes}"),
        stock32: (None, baselines.stock_read, tuned, 32),
        by_hand32: (None, baselines.hand_tuned_read, tuned, 32),
        stock_map: (None, costly_map, data, "stock"),
        "`tfds.load(batch_size=256)`": (stock, load, data, name),
        "with a pinned version and a seed": (stock, load, data, f"{name}:1.0.0", 256, False, 0),
        "with a dataset of your own": (stock, load, data, "own"),
        "`builder_from_directory`": (stock, load_directory, folder),
        "`tfds.load(...).batch(256)`": (stock, load, data, name, 256, True),
        "`tfds.load(batch_size=32)`": (stock32, load, data, name, 32),
        "`tfds.load` and a costly `map`": (stock_map, costly_map, data, "tfds.load"),
        "`to_tf` and a costly `map`": (stock_map, costly_map, data, "to_tf"),
        "`to_tf`": (by_hand, batches, data, PLAIN, 256, "to_tf"),
        "`to_tf`, batches of 32": (by_hand32, batches, data, PLAIN, 32, "to_tf"),
        "`batches`": (hf, batches, data, PLAIN),
        "`batches` of `_pcm`": (hf, batches, data, PCM),
        "`batches` with all augmentation": (hf, batches, data, PLAIN, 256, "", AUGMENT),
        "`to_torch`": ("`batches`", batches, data, PLAIN, 256, "to_torch"),
    }
    best = best_of({n: partial(isolated, *case[1:]) for n, case in cases.items()}, rounds, max)
    for title, (against, *_) in cases.items():
        if against:
            row(title, best[title], "/s", (against, best[against]))

    row("the first batch of a process", isolated(first_batch, data), " s")

    for config in ("w1024_h1024_test", "w64000_h64000_test"):
        isolated(prepare, corpus.manual_folder(work, notes), data, [config])
        folder, title = data / "nsynth_windowed" / config, config.removesuffix("_test")
        same = ("stock reader, same files", isolated(load_directory, folder / "1.0.0", stock=True))
        row(f"`tfds.load`, `{title}`", isolated(load_directory, folder / "1.0.0"), "/s", same)
        row(f"`batches`, `{title}`", isolated(batches, data, config), "/s", same)
        shutil.rmtree(folder)

    disk = ("16 threads of `pread`", isolated(random_reads, data / "nsynth_windowed/notes_test"))
    row("`batches`, cold cache", isolated(cold_batches, data), "/s", disk)
    cold = {case: partial(isolated, case, data) for case in (cold_blocks, cold_in_order)}
    best = best_of(cold, rounds, max)
    in_order = ("reading the files in order", best[cold_in_order])
    row('`shuffle="blocks"`, cold cache', best[cold_blocks], "/s", in_order)


def copy_as_own(data: str) -> None:
    source = {"test": nw.windows("notes_test", data_dir=data)}
    nw.build("w5120_h2048", source=source, name="own", data_dir=data)


def loaders(work: Path, notes: int) -> None:
    heading(f"Loaders that take example by example, on {notes:,} notes")
    data = prepared(work, notes)
    isolated(write_array_record, data)

    def compare(title: str, case: Any, **options: Any) -> tuple[str, float]:
        ours, theirs = (isolated(case, data, kind, **options) for kind in ("data_source", "stock"))
        row(title, ours, "/s", baseline := ("the same over ArrayRecord", theirs))
        return baseline

    compare("`tfds.data_source`, one by one", one_by_one)
    baseline = compare("Grain, without threads", grain_rate, threads=0)
    row("Grain, whole batches", isolated(grain_rate, data, "data_source", True, 2), "/s", baseline)
    compare("DataLoader", torch_rate)
    shutil.rmtree(data / "array_record")
