"""The real `tfds build` command, flag by flag."""

import sys

import pytest
import tensorflow_datasets as tfds
from absl import flags
from tensorflow_datasets.scripts.cli import main

import nsynth_windowed as nw

from support import (
    DEMO,
    ROOT,
    assert_same,
    fingerprint,
    load_all,
    loadable,
    manifest,
    overwrite,
    run,
)


@pytest.fixture
def tfds_build(tmp_path, monkeypatch):
    """The command's own parser and code, in this process, where the archives are the small ones."""
    monkeypatch.chdir(tmp_path)

    def build(*arguments):
        words = ["tfds", "build", *map(str, arguments), "--data_dir", str(tmp_path / "data")]
        monkeypatch.setattr(sys, "argv", words)
        main._parse_flags(words).execute()
        return tmp_path / "data" / "nsynth_windowed"

    yield build
    flags.FLAGS.unparse_flags()


def shard_sizes(folder):
    return [shard["size"] for shard in manifest(folder)["splits"]["train"]["shards"]]


@pytest.mark.slow
def test_both_commands_write_the_same_bytes(tmp_path, demo_dir):
    run("tfds", "build", DEMO, "--data_dir", tmp_path, cwd=tmp_path.parent)
    ours, theirs = demo_dir / DEMO / "1.0.0", tmp_path / DEMO / "1.0.0"
    assert {p.name: p.read_bytes() for p in theirs.iterdir()} == {
        p.name: p.read_bytes() for p in ours.iterdir()
    }


def test_the_bare_name_builds_the_two_listed_configs(official, tfds_build):
    built = tfds_build("nsynth_windowed", "--manual_dir", official.folder)
    assert (built / "notes/1.0.0").exists()
    assert not official.requests
    assert len(set(load_all("nsynth_windowed", built.parent)["id"])) == 3


@pytest.mark.parametrize(
    "config", ['{"window_size": 800, "hop_size": 8000, "subset": "test"}', "test_h8000_w800_db60"]
)
def test_config_flag(official, tfds_build, config):
    assert (tfds_build("nsynth_windowed", "--config", config) / "w800_h8000_test/1.0.0").exists()


def test_shard_flags_and_overwrite(official, tfds_build):
    name = "nsynth_windowed/w5120_h64_train"
    folder = tfds_build(name, "--num_shards", 5) / "w5120_h64_train/1.0.0"
    before = fingerprint(folder)
    assert len(shard_sizes(folder)) == 5
    with pytest.raises(nw.UsageError, match=r"other shards.*--overwrite"):
        tfds_build(name, "--max_shard_size_mb", 1)
    tfds_build(name, "--overwrite", "--num_shards", 7)
    assert len(shard_sizes(folder)) == 7
    assert fingerprint(folder) == before
    with pytest.raises(nw.UsageError, match="over the limit"):
        tfds_build(name, "--overwrite", "--num_shards", 2, "--max_shard_size_mb", 1)
    assert len(shard_sizes(folder)) == 7, "What is refused deletes nothing."
    with pytest.raises(nw.UsageError, match="has only 3 examples"):
        tfds_build("nsynth_windowed/notes_train", "--overwrite", "--num_shards", 4)


def test_max_shard_size(official, tfds_build):
    built = tfds_build("nsynth_windowed/w5120_h12_train", "--max_shard_size_mb", 1)
    sizes = shard_sizes(built / "w5120_h12_train/1.0.0")
    assert 2**19 < max(sizes) <= 2**20


def test_overwrite_mends_a_damaged_folder(official, tfds_build):
    folder = tfds_build("nsynth_windowed/w5120_h2048_test") / "w5120_h2048_test/1.0.0"
    before = fingerprint(folder)
    overwrite(folder / "manifest.json", b"{")
    with pytest.raises(nw.DataError, match=r"manifest.json is cut.*--overwrite"):
        tfds_build("nsynth_windowed/w5120_h2048_test")
    tfds_build("nsynth_windowed/w5120_h2048_test", "--overwrite")
    assert fingerprint(folder) == before


def test_download_only_fetches_the_subset_for_a_later_build(official, tfds_build):
    built = tfds_build("nsynth_windowed/w5120_h2048_valid", "--download_only")
    assert [name for _, name, _ in official.requests] == ["nsynth-valid.jsonwav.tar.gz"]
    assert not built.exists()
    official.stop()
    assert (tfds_build("nsynth_windowed/w5120_h2048_valid") / "w5120_h2048_valid/1.0.0").exists()


def test_a_published_folder_loads_by_the_bare_name(official, tfds_build, tmp_path):
    built = tfds_build("nsynth_windowed/w5120_h2048", "--publish_dir", tmp_path / "published")
    official.stop()
    published = load_all("nsynth_windowed", tmp_path / "published")
    assert_same(published, load_all("nsynth_windowed", built.parent))
    assert_same(published, nw.windows(data_dir=tmp_path / "published", download=False)[:])


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["--max_examples_per_split", "10"], "_test.*_demo"),
        (["--max_examples_per_split", "0"], "_test.*_demo"),
        (["--file_format", "parquet"], "parquet is refused.*loses records"),
        (["--file_format", "array_record"], "array_record is refused"),
        (["--register_checksums"], "checksums are fixed"),
        (["--update_metadata_only"], "--overwrite"),
    ],
)
def test_refused_flags(tfds_build, tmp_path, arguments, reason):
    with pytest.raises(nw.UsageError, match=reason):
        tfds_build(DEMO, *arguments)
    assert not loadable(tmp_path / "data")


def test_tfrecord_is_accepted_and_an_empty_version_folder_is_not_prepared(
    official, tfds_build, tmp_path
):
    folder = tmp_path / "data/nsynth_windowed/notes_test/1.0.0"
    folder.mkdir(parents=True)
    tfds_build("nsynth_windowed/notes_test", "--file_format", "tfrecord")
    assert len(nw.windows(folder)) == 1


def test_force_redownload(official, tmp_path):
    builder = tfds.builder("nsynth_windowed/w5120_h2048_test", data_dir=tmp_path)
    builder.download_and_prepare()
    again = tfds.download.DownloadConfig(download_mode=tfds.GenerateMode.FORCE_REDOWNLOAD)
    builder.download_and_prepare(download_config=again)
    assert len(official.requests) == 2


def test_the_dataset_card(tmp_path):
    info = tfds.builder("nsynth_windowed", data_dir=tmp_path).info
    assert info.full_name == "nsynth_windowed/w5120_h2048/1.0.0"
    assert "305,979" in info.description
    assert "Engel" in info.citation
    assert "CC BY 4.0" in info.redistribution_info.license
    assert "1.0.0" in info.release_notes
    assert info.supervised_keys == ("audio", "pitch")
    assert info.features["audio"].sample_rate == 16000
    assert info.features["instrument"]["label"].str2int("bass_synthetic_033") == 74
    assert "ynthetic" in tfds.builder(DEMO, data_dir=tmp_path).info.description
    assert (ROOT / "checksums.tsv").resolve() == (ROOT / "nsynth_windowed/checksums.tsv").resolve()


def test_labels_are_those_of_tfds_nsynth(tmp_path):
    from tensorflow_datasets.datasets.nsynth import nsynth_dataset_builder

    theirs = nsynth_dataset_builder.Builder(data_dir=tmp_path).info.features
    ours = tfds.builder("nsynth_windowed/notes", data_dir=tmp_path).info.features
    assert ours.get_tensor_spec() == theirs.get_tensor_spec()
    for name in ("family", "source"):
        assert ours["instrument"][name].names == theirs["instrument"][name].names
