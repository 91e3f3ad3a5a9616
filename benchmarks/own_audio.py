"""A user's folder of music, beside a plain TFDS builder and beside decoding alone."""

import resource
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
import soxr

import nsynth_windowed as nw
from benchmarks import corpus
from benchmarks.building import import_everything, watched_build
from benchmarks.harness import (
    SYNCED_ZEROS,
    disk_limit,
    drain,
    fresh,
    heading,
    isolated,
    least_times,
    row,
    seconds,
    skip_syncs,
)
from nsynth_windowed.threads import thread_map


def _config(rate: int) -> str:
    return f"w{rate // 10}_h{rate // 10}_notrim_pad"


def ours(source: str, data: str, rate: int, synced: bool = True) -> float:
    import_everything()
    fresh(Path(data))
    if not synced:
        skip_syncs()
    return seconds(
        lambda: nw.build(_config(rate), source=source, name="m", data_dir=data, rate=rate)
    )


def decode_alone(source: str, rate: int) -> float:
    """On all cores, to samples in memory that are then thrown away."""

    def decode(path: Path) -> None:
        is_plain = path.suffix == ".wav" and rate == 44100
        samples, own_rate = soundfile.read(path, dtype="int16" if is_plain else "float32")
        if own_rate != rate:
            soxr.resample(samples, own_rate, rate)

    return seconds(lambda: drain(thread_map(decode, Path(source).rglob("*.*"))))


def plain_builder(source: str, data: str, rate: int) -> float:
    import tensorflow as tf  # noqa: F401 (to keep it out of the timing)
    import tensorflow_datasets as tfds
    from pydub import AudioSegment

    size = rate // 10

    class Plain(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            # Bytes, since the default of a number per sample is slower still.
            audio = tfds.features.Tensor(shape=(size, 2), dtype=np.int16, encoding="bytes")
            features = tfds.features.FeaturesDict(
                {"id": np.str_, "start": np.int64, "audio": audio}
            )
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

    builder = Plain(data_dir=fresh(Path(data)))
    offline = tfds.download.DownloadConfig(try_download_gcs=False)
    return seconds(lambda: builder.download_and_prepare(download_config=offline))


def speed(work: Path, minutes: int, has_targets: bool) -> None:
    heading(f"Own audio: {minutes} minutes of stereo at 44.1 kHz, in 12 files")
    for suffix in ("mp3", "wav"):
        source = corpus.music_folder(work / f"{suffix}{minutes}", 12, 5 * minutes, suffix)
        for rate in (44100, 16000):
            best = least_times(partial(_one_round, source, work / "data", rate), has_targets)
            case = f"{suffix.upper()}{' to 16 kHz' * (rate == 16000)}"
            plain = ("plain builder with pydub", best["plain"])
            row(case, best["ours"], " s", plain, 5 * has_targets)
            row(case, best["ours"], " s", ("decoding alone", best["decode"]), has_targets / 1.5)
            row(case, best["ours"], " s", (SYNCED_ZEROS, best["disk"]))
            row("the same without `fsync`", best["unsynced"], " s", plain)


def _one_round(source: Path, data: Path, rate: int) -> dict[str, float]:
    return {
        "ours": isolated(ours, source, data, rate),
        "disk": disk_limit(data),
        "unsynced": isolated(ours, source, data, rate, synced=False),
        "decode": isolated(decode_alone, source, rate),
        "plain": isolated(plain_builder, source, data, rate),
    }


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
        row(f"{title}: memory", found["memory"] / 2**20, " MiB", ("limit", 1024), 1)
        for folder in (source, work / "data"):
            shutil.rmtree(folder)
