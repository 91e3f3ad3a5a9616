"""Copies, readers without this package, and data from released formats."""

import shutil

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds

import nsynth_windowed as nw
from nsynth_windowed.store.manifest import FORMAT

from formats import make
from support import (
    DEMO,
    ROOT,
    assert_same,
    cli,
    flatten,
    join,
    keys,
    load_all,
    loadable,
    manifest,
    run,
    stock_builder,
)

BARE_TFDS = """
import sys
sys.modules["nsynth_windowed"] = sys.modules["_nsynth_windowed_hook"] = None
import numpy as np, tensorflow_datasets as tfds
name = "nsynth_windowed/w5120_h2048_pcm_demo"
data, info = tfds.load(name, split="test[:13]", batch_size=-1, with_info=True)
assert type(info.features["audio"]) is tfds.features.Audio
assert info.features["audio"].sample_rate == 16000
np.save(sys.argv[1], data["audio"])
"""


def test_a_copy_loads_by_name_by_version_and_by_directory(demo_dir, tmp_path):
    copy = shutil.copytree(demo_dir / DEMO, tmp_path / DEMO)
    expected = load_all(DEMO, demo_dir)
    assert_same(load_all(DEMO, tmp_path), expected)
    assert_same(load_all(f"{DEMO}:1.0.0", tmp_path), expected)
    in_order = tfds.ReadConfig(interleave_cycle_length=1)
    builder = tfds.builder_from_directory(copy / "1.0.0")
    assert_same(
        tfds.as_numpy(builder.as_dataset("train", batch_size=-1, read_config=in_order)), expected
    )


def test_bare_tfds_reads_the_pcm_form(demo_dir, tmp_path):
    folder = nw.build("w5120_h2048_pcm_demo", data_dir=demo_dir)
    env = {"TFDS_DATA_DIR": demo_dir, "NSYNTH_WINDOWED_NO_HOOK": "1"}
    run("python", "-c", BARE_TFDS, tmp_path / "audio.npy", env=env, cwd=tmp_path)
    audio = np.load(tmp_path / "audio.npy")
    assert audio.dtype == np.int16
    assert np.array_equal(audio, nw.windows(folder, "test")[:13]["audio"])


def test_a_store_that_tensorflow_reads_itself(demo_dir, monkeypatch):
    """TensorFlow's in-memory file system stands in for gs://."""
    remote = f"ram://bucket/{DEMO}/1.0.0"
    tf.io.gfile.makedirs(remote)
    for path in (demo_dir / DEMO / "1.0.0").iterdir():
        with tf.io.gfile.GFile(f"{remote}/{path.name}", "wb") as file:
            file.write(path.read_bytes())
    from etils.epath import gpath, register

    # etils knows only the schemes of real stores, and sends those to tf.io.gfile.
    monkeypatch.setitem(register._URI_PREFIXES_TO_CLS, "ram://", gpath.PosixGPath)
    monkeypatch.setattr(gpath, "_URI_PREFIXES", (*gpath._URI_PREFIXES, "ram://"))
    monkeypatch.setattr(gpath, "_URI_SCHEMES", gpath._URI_SCHEMES | {"ram"})
    monkeypatch.setitem(gpath._URI_MAP_ROOT, "ram://", "/ram/")
    monkeypatch.setitem(gpath._PREFIX_TO_BACKEND, "ram", gpath.backend_lib.tf_backend)
    assert_same(load_all(DEMO, "ram://bucket", "test"), load_all(DEMO, demo_dir, "test"))
    shuffled = tfds.load(
        DEMO, split="test", data_dir="ram://bucket", shuffle_files=True, batch_size=99
    )
    assert len(set(keys(join(tfds.as_numpy(shuffled))))) == 842
    assert "PyFunc" not in str(shuffled._as_serialized_graph()), "It must run on remote workers."
    assert_same(load_all(f"{DEMO}:1.0.0", "ram://bucket", "test"), load_all(DEMO, demo_dir, "test"))
    with pytest.raises(nw.DataError, match=r"Prepared there: w5120_h2048_demo\. Check the URL"):
        tfds.load("nsynth_windowed/notes_demo", data_dir="ram://bucket")


@pytest.mark.parametrize(
    ("version", "name"), [(v, name) for v in range(1, FORMAT + 1) for name in make.CONFIGS[v]]
)
def test_released_formats_open_whole(tmp_path, version, name):
    data_dir = shutil.copytree(ROOT / f"tests/formats/{version}", tmp_path / "data")
    cli("verify", name, "--data-dir", data_dir, "--fingerprint", make.CONFIGS[version][name])
    expected = make.expected(name)
    ours = tfds.as_numpy(tfds.load(name, split="train", data_dir=data_dir))
    stock = tfds.as_numpy(stock_builder(data_dir / name / "1.0.0").as_dataset("train"))
    windows = nw.windows(name, data_dir=data_dir), nw.windows(data_dir / name)
    for examples in (ours, stock, *windows):
        found = sorted(map(flatten, examples), key=lambda e: (e["id"].item(), e.get("start")))
        assert len(found) == len(expected)
        for example, wanted in zip(found, expected, strict=True):
            assert all(np.array_equal(example[key], value) for key, value in wanted.items())


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_todays_build_has_the_released_fingerprints_and_the_oldest_format(tmp_path, version):
    assert make.build_all(tmp_path, version) == make.CONFIGS[version]
    assert {manifest(tmp_path / name)["format"] for name in loadable(tmp_path)} == {version}


def test_a_released_dataset_takes_its_unchanged_source_and_a_new_config(tmp_path):
    data_dir = shutil.copytree(ROOT / "tests/formats/1", tmp_path / "data")
    assert make.build_all(data_dir, 1) == make.CONFIGS[1]
    assert len(nw.windows(nw.build("tiny_audio/w8_h8_notrim", data_dir=data_dir))) == 4 + 7
