"""512 real notes, against their own WAV and JSON files, the reference and librosa."""

import json
import random

import librosa
import numpy as np
import pytest
import tensorflow_datasets as tfds
from scipy import stats

import nsynth_windowed as nw
from nsynth_windowed.config import parse_config
from nsynth_windowed.sources.nsynth.classes import INSTRUMENTS

import oracle
from support import fingerprint, keys, load_all, manifest, pcm_of, write_archive, write_files

COUNTS = {
    "w5120_h2048": 11_744,
    "w5120_h2048_notrim": 14_848,
    "w5120_h2048_db40": 10_738,
    "w5120_h2048_min40": 10_106,
    "w5120_h2048_pad": 12_128,
    "w5120_h512": 46_291,
    "w1024_h160": 154_085,
    "w16000_h8000": 2_908,
    "w64000_h64000": 512,
}


@pytest.fixture(scope="module")
def built(sample, tmp_path_factory):
    return nw.build(
        "w5120_h2048", source=sample, name="real", data_dir=tmp_path_factory.mktemp("d")
    )


@pytest.fixture(scope="module")
def data_dir(built):
    return built.parents[2]


@pytest.fixture(scope="module")
def notes(sample_files):
    wavs = {name: content for name, content in sample_files.items() if name.endswith(".wav")}
    return {name.split("/")[-1][:-4].encode(): pcm_of(content) for name, content in wavs.items()}


@pytest.mark.parametrize("name", COUNTS)
def test_counts_and_starts(name, data_dir, notes, reference):
    found = keys(nw.windows(f"real/{name}", data_dir=data_dir, features=["id", "start"])[:])
    c = parse_config(name)
    settings = (c.window_size, c.hop_size, c.silence_threshold_db, c.min_level_db, c.pad)
    assert len(found) == COUNTS[name]
    assert set(found) == {(n, s) for n, pcm in notes.items() for s in reference(pcm, *settings)}


def test_every_window_is_its_slice_of_the_wav_with_its_labels(
    data_dir, notes, sample, sample_files
):
    data = load_all("real", data_dir, "test")
    examples = json.loads(sample_files["nsynth-test/examples.json"])
    instruments = (sample.parent / "nsynth-instrument_labels.txt").read_text().split()
    assert tuple(instruments) == INSTRUMENTS
    assert len(data["id"]) == COUNTS["w5120_h2048"]
    assert data["audio"].dtype == np.float32
    qualities = [name for name in data if name.startswith("qualities/")]
    assert len(qualities) == 10
    for row, (name, start) in enumerate(keys(data)):
        expected, note = notes[name][start : start + 5120] / 32768, examples[name.decode()]
        assert np.array_equal(data["audio"][row], expected)
        assert data["rms"][row] == pytest.approx(np.sqrt(np.mean(expected**2)), rel=1e-6)
        assert (data["pitch"][row], data["velocity"][row]) == (note["pitch"], note["velocity"])
        assert instruments[data["instrument/label"][row]] == note["instrument_str"]
        assert data["instrument/family"][row] == note["instrument_family"]
        assert data["instrument/source"][row] == note["instrument_source"]
        assert {q[10:] for q in qualities if data[q][row]} == set(note["qualities_str"])
    order = [oracle.combine(oracle.key("order", n.decode()), start) for n, start in keys(data)]
    assert order == sorted(order)


def test_windows_begin_where_librosa_trims(data_dir, notes):
    found = keys(nw.windows("real", data_dir=data_dir, features=["id", "start"])[:])
    compared = 0
    for name, pcm in notes.items():
        y = pcm / 32768
        _, (begin, end) = librosa.effects.trim(y, frame_length=5120, hop_length=512)
        # librosa has a floor at -100 dBFS, under which it trims nothing.
        if librosa.feature.rms(y=y, frame_length=5120).max() > 1e-2 and end - begin >= 5120:
            starts = {start for n, start in found if n == name}
            assert begin in starts
            assert starts <= set(range(begin, end - 5119, 2048))
            compared += 1
    assert compared > 450


def test_shards_are_even_and_small(built):
    shards = manifest(built)["splits"]["test"]["shards"]
    assert len(shards) == 64
    assert {shard["records"] for shard in shards} == {183, 184}
    assert sum(p.stat().st_size for p in built.glob("*tfrecord*")) < 1.06 * 11_744 * 5120 * 2


def test_packaging_workers_and_shards_leave_the_fingerprint_alone(built, sample_files, tmp_path):
    reordered = dict(random.Random(0).sample(sorted(sample_files.items()), len(sample_files)))
    variants = [
        (write_archive(tmp_path / "other.tar", reordered, "w"), 1, 3),
        (write_files(tmp_path / "folder", sample_files), 7, 100),
    ]
    for number, (source, workers, shards) in enumerate(variants):
        folder = nw.build(
            "w5120_h2048",
            source=source,
            name=f"again{number}",
            data_dir=tmp_path,
            workers=workers,
            num_shards=shards,
        )
        assert len(list(folder.glob("*tfrecord*"))) == shards
        assert fingerprint(folder) == fingerprint(built)


def test_shuffled_epochs_are_as_mixed_as_a_uniform_shuffle(data_dir):
    def mixing(ids):
        batches = [np.unique(ids[i : i + 256], return_counts=True)[1] for i in range(0, 11520, 256)]
        by_note = np.argsort(ids, kind="stable")
        gaps = np.diff(by_note)[ids[by_note][1:] == ids[by_note][:-1]]
        return sum((counts * (counts - 1) // 2).sum() for counts in batches), gaps

    config = tfds.ReadConfig(shuffle_seed=0)
    dataset = tfds.load(
        "real", split="test", data_dir=data_dir, shuffle_files=True, read_config=config
    )
    ids = np.concatenate([batch["id"].numpy() for batch in dataset.batch(1024)])
    pairs, gaps = mixing(ids)
    uniform = [mixing(np.random.default_rng(seed).permutation(ids)) for seed in range(20)]
    expected = [found for found, _ in uniform]
    assert abs(pairs - np.mean(expected)) < 4 * np.std(expected)
    assert stats.ks_2samp(gaps, np.concatenate([g for _, g in uniform])).statistic < 0.02
