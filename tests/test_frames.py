"""Frames and arrays that are stored with the audio. Here they are a function of the samples."""

import numpy as np
import pytest
import tensorflow_datasets as tfds

import nsynth_windowed as nw

import oracle
from servers import Web
from support import (
    cli,
    fingerprint,
    flatten,
    flip,
    join,
    keys,
    load_all,
    manifest,
    noise,
    stack,
    stock_builder,
)

HOP = 48
FADE = np.exp(-np.arange(6000) / 500)
PCM = {
    f"r{n}": np.pad((noise(n, 6000) * FADE).astype(np.int16), (777 * n, 0))[: 5000 + 333 * n]
    for n in range(5)
}


def frames_of(audio):
    """For each hop, its first and its highest sample; and for each third of it, a byte."""
    blocks = np.pad(audio, (0, -len(audio) % HOP)).reshape(-1, HOP)
    coarse = np.stack([blocks[:, 0], blocks.max(axis=1)], axis=1).astype(np.float16)
    return coarse, (audio[:: HOP // 3] * 32768).astype(np.int16).astype(np.uint8)


def with_frames(recording):
    coarse, fine = frames_of(recording["audio"])
    embedding = np.full((2, 3), int(recording["id"][1:]), np.int8)
    return recording | {
        "coarse": nw.Frames(coarse, HOP),
        "a": {"fine": nw.Frames(fine, HOP // 3)},
        "embedding": embedding,
    }


def build(config, data_dir, **options):
    source = [{"id": name, "audio": pcm, "sample_rate": 8000} for name, pcm in PCM.items()]
    return nw.build(
        config,
        **{"source": source, "map": with_frames, "name": "x", "data_dir": data_dir, "num_shards": 2}
        | options,
    )


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return build("notes", tmp_path_factory.mktemp("frames")).parents[2]


def assert_frames_match(batch, size):
    assert len(batch["id"]) > 5
    for row, (name, start) in enumerate(keys(batch)):
        audio = np.pad(PCM[name.decode()], (0, size))[start : start + size] / np.float32(32768)
        coarse, fine = frames_of(audio)
        assert start % HOP == 0
        assert np.array_equal(batch["audio"][row], audio) or np.array_equal(
            batch["audio"][row], audio * 32768
        )
        np.testing.assert_array_equal(batch["coarse"][row], coarse, strict=True)
        np.testing.assert_array_equal(batch["a/fine"][row], fine, strict=True)
        assert batch["embedding"][row].tolist() == [[int(name[1:])] * 3] * 2


@pytest.mark.parametrize(
    "config", ["w480_h96", "w960_h720_notrim_pad", "w480_h480_pad_pcm", "w288000_h48_pad"]
)
def test_every_reader_gives_each_window_its_own_frames(data, config):
    name, size = f"x/{config}", int(config[1:].partition("_")[0])
    unbuilt = nw.windows(name, data_dir=data)
    folder = nw.build(name, data_dir=data, num_shards=2)
    assert unbuilt.fingerprint == manifest(folder)["splits"]["train"]["fingerprint"]
    jitter = unbuilt.batches(5, seed=0, epochs=2, augment=nw.Augment(jitter=200))
    with Web(data) as web:
        readers = [
            flatten(unbuilt[:]),
            stack(unbuilt[n] for n in range(len(unbuilt))),
            flatten(nw.windows(folder)[:]),
            join(jitter),
            join(tfds.as_numpy(jitter.to_tf())),
            join(nw.windows(folder).batches(5, seed=0, epochs=2, shuffle="blocks")),
            join(nw.windows(name, data_dir=web.url).batches(5, seed=0, epochs=2)),
            load_all(name, web.url),
            load_all(name, data),
            stack(tfds.data_source(name, split="train", data_dir=data)),
            join(tfds.as_numpy(stock_builder(folder).as_dataset("train", batch_size=7))),
        ]
    for batch in readers:
        assert_frames_match(
            {key: np.concatenate([values] * 2) for key, values in batch.items()}, size
        )


def test_starts_are_the_rules_rounded_down(data):
    found = keys(nw.windows("x/w480_h96_db30", data_dir=data)[:])
    for name, pcm in PCM.items():
        starts = {start // HOP * HOP for start in oracle.window_starts(pcm, 480, 96, db=30)}
        assert len(starts ^ {start for n, start in found if n == name.encode()}) <= 1 < len(starts)


def test_whole_recordings_have_all_their_frames(data):
    for examples in (
        nw.windows("x/notes", data_dir=data),
        tfds.as_numpy(tfds.load("x/notes", split="train", data_dir=data)),
    ):
        for example in examples:
            assert np.array_equal(example["coarse"], frames_of(example["audio"])[0])


def test_frames_alone_are_read_without_audio(data):
    windows = nw.windows("x/w480_h96", data_dir=data, features=["coarse"])
    assert next(iter(windows.batches(4, seed=0, epochs=1))).keys() == {"coarse"}
    assert windows[0]["coarse"].shape == (10, 2)


@pytest.mark.parametrize("door", [nw.windows, nw.build, tfds.load])
def test_sizes_that_cut_through_frames_get_the_nearest_that_work(data, door):
    with pytest.raises(nw.UsageError, match=r"multiples of 48.*w480_h96"):
        door("x/w500_h100", data_dir=data)


def test_frames_count_in_the_fingerprint_and_under_verify(data, tmp_path):
    def other(recording):
        return with_frames(recording) | {
            "coarse": nw.Frames(frames_of(recording["audio"] / 2)[0], HOP)
        }

    folder = build("notes", tmp_path, map=other)
    assert fingerprint(folder) != fingerprint(data / "x/notes/1.0.0")
    assert manifest(folder)["format"] == 2
    cli("verify", folder)
    flip(min(folder.glob("*.tfrecord-*")))
    cli("verify", folder, ok=False)


def test_frames_go_into_a_derived_dataset_and_follow_its_rate(data):
    same = nw.build("notes", source="x", name="same", data_dir=data, num_shards=1)
    assert fingerprint(same) == fingerprint(data / "x/notes/1.0.0")
    nw.build("notes", source="x", name="half", data_dir=data, rate=4000, num_shards=1)
    assert nw.windows("half/w240_h240", data_dir=data)[0]["coarse"].shape == (10, 2)
