"""What we are compared with. Builds return seconds, and reads return windows per second."""

import json
import os
import tarfile
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.corpus import SOURCES
from benchmarks.harness import best_rate, fresh, seconds
from nsynth_windowed.sources.nsynth.classes import FAMILIES, QUALITIES

WINDOW, HOP, BATCH = 5120, 2048, 256


def _prepare(builder_class: Any, out: str) -> float:
    import tensorflow as tf  # noqa: F401 (to keep it out of the timing)
    import tensorflow_datasets as tfds

    builder = builder_class(data_dir=fresh(Path(out)))
    offline = tfds.download.DownloadConfig(try_download_gcs=False)
    return seconds(lambda: builder.download_and_prepare(download_config=offline))


def tuned_builder(archive: str, out: str) -> float:
    """A `GeneratorBasedBuilder` that trims with librosa, and stores int16 bytes."""
    import librosa
    import tensorflow_datasets as tfds

    label = tfds.features.ClassLabel
    features = {
        "id": np.str_,
        "audio": tfds.features.Tensor(shape=(WINDOW,), dtype=np.int16, encoding="bytes"),
        "start": np.int64,
        "rms": np.float32,
        "pitch": label(num_classes=128),
        "velocity": label(num_classes=128),
        "instrument": {
            "label": label(num_classes=1006),
            "family": label(names=FAMILIES),
            "source": label(names=SOURCES),
        },
        "qualities": dict.fromkeys(QUALITIES, np.bool_),
    }

    class Baseline(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, dl_manager):
            return {"test": self._generate_examples(dl_manager.extract(archive) / "nsynth-test")}

        def _generate_examples(self, folder):
            for name, note in json.loads((folder / "examples.json").read_text()).items():
                audio, _ = librosa.load(os.fspath(folder / "audio" / f"{name}.wav"), sr=None)
                audio, (begin, _) = librosa.effects.trim(audio, frame_length=WINDOW)
                for start in range(0, len(audio) - WINDOW + 1, HOP):
                    window = audio[start : start + WINDOW]
                    yield f"{name}/{start}", _example(note, window, begin + start)

    librosa.effects.trim(np.ones(WINDOW, np.float32))
    return _prepare(Baseline, out)


def _example(note: dict[str, Any], window: np.ndarray, start: int) -> dict[str, Any]:
    return {
        "id": note["note_str"],
        "audio": (window * 32768).astype(np.int16),
        "start": start,
        "rms": np.sqrt(np.mean(window * window)),
        "pitch": note["pitch"],
        "velocity": note["velocity"],
        "instrument": {
            "label": note["instrument"],
            "family": note["instrument_family"],
            "source": note["instrument_source"],
        },
        "qualities": dict(zip(QUALITIES, map(bool, note["qualities"]), strict=True)),
    }


def window_starts(pcm: np.ndarray) -> range:
    """The windows of a note between its first and last frame within 60 dB of the loudest."""
    running = np.cumsum(np.pad(pcm.astype(np.int64) ** 2, (WINDOW // 2 + 1, WINDOW // 2)))
    energy = running[WINDOW::512] - running[:-WINDOW:512]
    loud = np.flatnonzero(energy >= energy.max() / 1e6)
    return range(loud[0] * 512, min(len(pcm), (loud[-1] + 1) * 512) - WINDOW + 1, HOP)


def hugging_face_build(archive: str, out: str) -> float:
    """`datasets` with two processes, and only three columns."""
    folder = fresh(Path(out))
    os.environ["HF_DATASETS_CACHE"] = str(folder / "cache")
    import datasets
    import soundfile

    began = time.perf_counter()
    with tarfile.open(archive, "r|gz") as tar:
        tar.extractall(folder, filter="data")
    notes = json.loads((folder / "nsynth-test/examples.json").read_text())

    def cut(batch: dict[str, list[str]]) -> dict[str, list[Any]]:
        rows: dict[str, list[Any]] = {"id": [], "audio": [], "pitch": []}
        for name in batch["id"]:
            pcm, _ = soundfile.read(folder / f"nsynth-test/audio/{name}.wav", dtype="int16")
            starts = window_starts(pcm)
            rows["id"] += [name] * len(starts)
            rows["audio"] += [pcm[start : start + WINDOW] for start in starts]
            rows["pitch"] += [notes[name]["pitch"]] * len(starts)
        return rows

    value = datasets.Value
    audio = datasets.List(value("int16"), length=WINDOW)
    features = datasets.Features(id=value("string"), audio=audio, pitch=value("int64"))
    table = datasets.Dataset.from_dict({"id": list(notes)})
    table = table.map(cut, batched=True, batch_size=64, num_proc=2, features=features)
    table.shuffle(0).save_to_disk(str(folder / "windows"))
    return time.perf_counter() - began


def hugging_face_read(folder: str) -> float:
    """Shuffled, as Arrow, to float32."""
    import datasets

    table = datasets.load_from_disk(f"{folder}/windows")

    def epoch():
        for batch in table.shuffle(keep_in_memory=True).with_format("arrow").iter(BATCH):
            pcm = batch["audio"].combine_chunks().flatten().to_numpy()
            yield np.multiply(pcm, np.float32(1 / 32768), dtype=np.float32)

    return best_rate(epoch, len(table))


def stock_read(folder: str, size: int = BATCH) -> float:
    """TFDS's own reader, over what the tuned builder wrote."""
    import tensorflow_datasets as tfds

    builder = tfds.builder_from_directory(f"{folder}/baseline/1.0.0")
    config = tfds.ReadConfig(try_autocache=False)
    dataset = builder.as_dataset("test", shuffle_files=True, batch_size=size, read_config=config)
    return best_rate(lambda: dataset, builder.info.splits["test"].num_examples)


def hand_tuned_read(folder: str, size: int = BATCH) -> float:
    """The same files: interleave, batch, and then parse to float32."""
    import tensorflow as tf
    import tensorflow_datasets as tfds

    info = tfds.builder_from_directory(f"{folder}/baseline/1.0.0").info
    files = list(map(os.fspath, info.splits["test"].filepaths))

    def parse(records):
        example = tf.io.parse_example(records, info.features.tf_example_spec)
        pcm = tf.io.decode_raw(example["audio"], tf.int16)
        return example | {"audio": tf.cast(pcm, tf.float32) * (1 / 32768)}

    dataset = tf.data.Dataset.from_tensor_slices(files).interleave(
        lambda path: tf.data.TFRecordDataset(path, buffer_size=1 << 18), 8, 16
    )
    dataset = dataset.batch(size).map(parse, tf.data.AUTOTUNE).prefetch(2)
    return best_rate(lambda: dataset, info.splits["test"].num_examples)


def pydub_builder(source: str, out: str, rate: int) -> float:
    """A `GeneratorBasedBuilder` over a folder of stereo files, in windows of 100 ms."""
    import tensorflow_datasets as tfds
    from pydub import AudioSegment

    size = rate // 10
    # Bytes, since the default of a number per sample is slower still.
    audio = tfds.features.Tensor(shape=(size, 2), dtype=np.int16, encoding="bytes")
    features = tfds.features.FeaturesDict({"id": np.str_, "start": np.int64, "audio": audio})

    class Plain(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            return tfds.core.DatasetInfo(builder=self, features=features)

        def _split_generators(self, dl_manager):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            for path in Path(source).rglob("*.*"):
                segment = AudioSegment.from_file(path).set_frame_rate(rate)
                samples = np.frombuffer(segment.raw_data, np.int16).reshape(-1, 2)
                for start in range(0, len(samples) - size + 1, size):
                    audio = samples[start : start + size]
                    yield f"{path.name}/{start}", {"id": path.name, "start": start, "audio": audio}

    return _prepare(Plain, out)


def litdata_build(folder: str, out: str) -> None:
    """A `_pcm` folder's windows, with two labels, as litdata's chunks."""
    from litdata.streaming.cache import Cache

    import nsynth_windowed as nw

    cache = Cache(str(fresh(Path(out), 0)), chunk_bytes="64MB")
    for number, window in enumerate(nw.windows(folder, features=["audio", "pitch", "velocity"])):
        cache[number] = window | {name: int(window[name]) for name in ("pitch", "velocity")}
    cache.done()
    cache.merge()


def litdata_read(url: str) -> tuple[float, float]:
    """The rate and the seconds to a first batch, with an empty cache: the better of two setups."""
    import litdata
    from litdata.streaming import downloader

    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # It has no setting for plain HTTP.

    def epoch(workers: int) -> tuple[float, float]:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
            began, first, windows = time.perf_counter(), 0.0, 0
            dataset = litdata.StreamingDataset(url, cache_dir=cache, shuffle=True)
            for batch in litdata.StreamingDataLoader(
                dataset, batch_size=BATCH, num_workers=workers
            ):
                windows += len(batch["audio"].float() / 32768)
                first = first or time.perf_counter() - began
            return windows / (time.perf_counter() - began), first

    rates, firsts = zip(*map(epoch, (2, 0)), strict=True)
    return max(rates), min(firsts)
