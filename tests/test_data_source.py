"""`tfds.data_source`, and PyTorch and Grain over it and over `nw.windows`."""

import pickle

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds

from support import DEMO, assert_same, fingerprint, join, keys, load_all, loadable, run, stack


@pytest.fixture(params=["data_source", "windows"])
def source(request, demo_dir, demo):
    if request.param == "windows":
        return demo
    return tfds.data_source(DEMO, split="valid", data_dir=demo_dir)


@pytest.mark.parametrize("split", ["test", "train[300:600]", "valid[831:]+test[:1shard]"])
def test_it_has_the_records_of_tfds_load(demo_dir, split):
    before = loadable(demo_dir)
    source = pickle.loads(pickle.dumps(tfds.data_source(DEMO, split=split, data_dir=demo_dir)))
    expected = load_all(DEMO, demo_dir, split)
    assert_same(stack(source), expected)
    assert_same(stack(source.__getitems__(list(range(len(source))))), expected)
    assert loadable(demo_dir) == before


def test_with_no_data_dir_it_builds_the_same_tfrecords(tmp_path, demo_dir):
    script = f"import tensorflow_datasets as t; print(len(t.data_source({DEMO!r})['test']))"
    assert run("python", "-c", script, env={"TFDS_DATA_DIR": tmp_path}).stdout.endswith("\n842\n")
    assert fingerprint(tmp_path / DEMO / "1.0.0") == fingerprint(demo_dir / DEMO / "1.0.0")


def test_decoders_and_raw_bytes(demo_dir, demo):
    def source(**options):
        return tfds.data_source(DEMO, split="valid", data_dir=demo_dir, **options)

    files = sorted(map(str, (demo_dir / DEMO / "1.0.0").glob("*-valid.tfrecord*")))
    raw = source(deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES)
    assert list(pickle.loads(pickle.dumps(raw))) == [
        r.numpy() for r in tf.data.TFRecordDataset(files)
    ]
    skipped = source(decoders={"audio": tfds.decode.SkipDecoding()})[9]
    assert np.array_equal(np.frombuffer(skipped["audio"], "<i2") / 32768, demo[9]["audio"])
    assert skipped["pitch"] == demo[9]["pitch"]


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 1, "multiprocessing_context": "spawn"}], ids=["here", "spawn"]
)
def test_pytorch_dataloader(source, demo, options):
    torch = pytest.importorskip("torch", reason="PyTorch is optional: make frameworks")
    data = join(torch.utils.data.DataLoader(source, batch_size=100, **options))
    data["id"] = data["id"].astype(object)
    assert_same(data, demo[:])


def test_pytorch_dataloader_with_whole_batches(source, demo):
    torch = pytest.importorskip("torch", reason="PyTorch is optional: make frameworks")
    sampler = torch.utils.data.BatchSampler(range(len(source)), 100, drop_last=False)
    assert_same(join(torch.utils.data.DataLoader(source, None, sampler=sampler)), demo[:])


def test_grain(source, demo):
    grain = pytest.importorskip("grain", reason="Grain is optional: make frameworks")
    data = join(grain.MapDataset.source(source).shuffle(0).batch(100).to_iter_dataset())
    data["id"] = data["id"].astype(object)
    row = {key: number for number, key in enumerate(keys(demo[:]))}
    rows = [row[key] for key in keys(data)]
    assert sorted(rows) == list(range(836)) != rows
    assert_same(data, demo[rows])
    assert isinstance(source, grain.sources.RandomAccessDataSource)
    assert keys(stack(grain.MapDataset.source(source)._getitems([4, 2]))) == keys(demo[[4, 2]])
