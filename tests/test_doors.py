"""Every way into `tfds.load` gives our reader, and behaves as a TFDS user expects."""

import collections
import pickle
import shutil

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from tensorflow_datasets.core import read_only_builder
from tensorflow_datasets.core.utils import file_utils

import nsynth_windowed as nw

from support import (
    DEMO,
    assert_same,
    clips,
    fingerprint,
    join,
    keys,
    load_all,
    loadable,
    run,
    stack,
    stock_builder,
)

Config = tfds.ReadConfig
OWN = "own/w100_h10_notrim"


@pytest.fixture(scope="module")
def data(demo_dir, tmp_path_factory):
    data = shutil.copytree(demo_dir, tmp_path_factory.mktemp("doors") / "data")
    source = clips(data.parent / "in", [f"{n % 3}/{n}.wav" for n in range(12)], 1090)
    nw.build(OWN, source=source, data_dir=data, num_shards=20)
    return data


DOORS = {
    "bare": (DEMO, lambda data: tfds.builder(DEMO, data_dir=data)),
    "pinned": (DEMO, lambda data: tfds.builder(f"{DEMO}:1.0.0", data_dir=data)),
    "wildcard": (DEMO, lambda data: tfds.builder(f"{DEMO}:1.*.*", data_dir=data)),
    "directory": (DEMO, lambda data: tfds.builder_from_directory(data / DEMO / "1.0.0")),
    "own": (OWN, lambda data: tfds.builder("own", data_dir=data)),
    "own pinned": (OWN, lambda data: tfds.builder(f"{OWN}:1.0.0", data_dir=data)),
    "own wildcard": (OWN, lambda data: tfds.builder("own:1.*.*", data_dir=data)),
    "own directory": (OWN, lambda data: tfds.builder_from_directory(data / OWN / "1.0.0")),
}


@pytest.mark.parametrize("door", DOORS)
def test_each_door_has_the_stock_readers_examples_and_even_shares(data, door):
    name, open_builder = DOORS[door]
    builder, stock = (
        pickle.loads(pickle.dumps(open_builder(data))),
        stock_builder(data / name / "1.0.0"),
    )
    assert builder.info.features.get_tensor_spec() == stock.info.features.get_tensor_spec()
    assert builder.info.metadata["fingerprint"] == fingerprint(data / name / "1.0.0")
    assert builder.info.splits["train"].filepaths == stock.info.splits["train"].filepaths
    ours, theirs = (
        join(tfds.as_numpy(b.as_dataset("train[:900]", batch_size=128))) for b in (builder, stock)
    )
    assert_same(ours, theirs)
    source = builder.as_data_source("train[:900]")
    assert source.dataset_info.name == builder.name
    assert sorted(keys(stack(source))) == sorted(keys(theirs))

    only_keys = tfds.decode.PartialDecoding({"id", "start"})
    for hosts in (3, 7, 100) if door in ("pinned", "own") else (3,):
        shares = []
        for host in range(hosts):
            config = Config(input_context=tf.distribute.InputContext(hosts, host))
            options = {"read_config": config, "decoders": only_keys, "shuffle_files": hosts < 100}
            shares.append(
                keys(tfds.as_numpy(builder.as_dataset("train[:899]", batch_size=-1, **options)))
            )
        assert max(map(len, shares)) - min(map(len, shares)) == 1
        expected = collections.Counter(keys(source[:899]))
        assert collections.Counter(key for share in shares for key in share) == expected


@pytest.mark.parametrize("name", [f"{DEMO}:1.0.0", "own", "own:1.*.*"])
def test_data_source_by_name(data, name):
    source = tfds.data_source(name, split="train", data_dir=data)
    assert_same(source[3], nw.windows(name, data_dir=data)[3])


@pytest.mark.parametrize(
    "decoders", [tfds.decode.PartialDecoding({"pitch"}), {"audio": tfds.decode.SkipDecoding()}]
)
def test_partial_and_skipped_decoding_parse_whole_batches(data, decoders):
    graph = tf.compat.v1.GraphDef()
    dataset = tfds.load(DEMO, split="test", data_dir=data, decoders=decoders, batch_size=9)
    graph.ParseFromString(dataset._as_serialized_graph().numpy())
    steps = [
        node.op for node in graph.node if node.op.startswith(("Batch", "Padded", "ParallelMap"))
    ]
    assert steps == ["BatchDatasetV2", "ParallelMapDatasetV2"]


def test_other_datasets_get_tfdss_own_objects(tmp_path):
    class SomebodyElses(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.0.0")
        BUILDER_CONFIGS = (tfds.core.BuilderConfig(name="notes"),)

        def _info(self):
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict({"x": np.int64})
            )

        def _split_generators(self, dl_manager):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            return ((n, {"x": n}) for n in range(10))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tfds.core.DatasetInfo, "initialize_from_bucket", lambda self: None)
        made = SomebodyElses(data_dir=tmp_path)
        made.download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False)
        )
    for builder in (
        tfds.builder("somebody_elses", data_dir=tmp_path),
        tfds.builder("somebody_elses/notes:1.0.0", data_dir=tmp_path),
        pickle.loads(pickle.dumps(tfds.builder_from_directory(made.data_dir))),
    ):
        assert type(builder) is read_only_builder.ReadOnlyBuilder
        assert len(builder.as_dataset("train[50%:]")) == 5
    file_utils.publish_data(made.data_path, tfds.core.Path(tmp_path / "out"))
    assert (tmp_path / "out/dataset_info.json").exists()
    with pytest.raises(tfds.core.registered.DatasetNotFoundError):
        tfds.builder("nobodys", data_dir=tmp_path)


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    """A builder of 40,000 short windows, each of which is told by its start."""
    folder = tmp_path_factory.mktemp("many")
    source = clips(folder / "in", ["a.wav"], 40_003)
    return tfds.builder_from_directory(
        nw.build("w4_h1_notrim", source=source, name="x", data_dir=folder)
    )


@pytest.mark.parametrize(("size", "seed"), [(16, None), (24, 1), (200, None), (256, 2)])
def test_few_batch_mates_meet_again_in_the_next_epoch(many, size, seed):
    def load():
        return many.as_dataset(
            "train", batch_size=size, shuffle_files=True, read_config=Config(shuffle_seed=seed)
        )

    def epoch(dataset):
        return np.concatenate([batch["start"] for batch in dataset.rebatch(8192)])

    dataset = load()
    first, second = epoch(dataset), epoch(dataset)
    assert np.array_equal(np.sort(first), np.arange(40_000))
    batch_of = [np.argsort(order) // size for order in (first, second)]
    together = np.unique(batch_of[0] * 10**6 + batch_of[1], return_counts=True)[1]
    assert (together * (together - 1)).sum() / (40_000 * (size - 1)) < 0.02
    assert np.array_equal(epoch(load()), first) == (seed is not None)


@pytest.mark.parametrize("options", [{"batch_size": 50}, {}], ids=str)
def test_an_iterator_is_restored_exactly(data, tmp_path, options):
    def iterator():
        config = Config(shuffle_seed=4)
        return iter(
            tfds.load(
                "own",
                split="train",
                data_dir=data,
                shuffle_files=True,
                read_config=config,
                **options,
            )
        )

    running, restored = iterator(), iterator()
    for _ in range(7):
        next(running)
    path = tf.train.Checkpoint(iterator=running).write(tmp_path / "saved")
    tf.train.Checkpoint(iterator=restored).read(path).assert_consumed()
    rest = [np.ravel(batch["audio"]) for batch in running]
    assert np.array_equal(
        np.concatenate([np.ravel(b["audio"]) for b in restored]), np.concatenate(rest)
    )


def test_the_tf_data_service_shards_dynamically(data):
    service = tf.data.experimental.service
    dispatcher = service.DispatchServer()
    address = dispatcher.target.partition("://")[2]
    workers = [service.WorkerServer(service.WorkerConfig(address)) for _ in range(2)]
    config = Config(assert_cardinality=False)
    dataset = tfds.load(
        "own", split="train", data_dir=data, shuffle_files=True, batch_size=64, read_config=config
    )
    served = dataset.apply(service.distribute(service.ShardingPolicy.DYNAMIC, dispatcher.target))
    assert sorted(keys(join(tfds.as_numpy(served)))) == sorted(keys(load_all("own", data)))
    del workers


@pytest.mark.parametrize(
    "split",
    [["test[:80%]", "test[80%:]"], "valid+test[-20%:]", tfds.even_splits("test[80%:]", 2)[0]],
    ids=str,
)
@pytest.mark.parametrize("door", [tfds.load, tfds.data_source])
def test_a_percent_slice_that_would_leak_is_refused(data, door, split):
    with pytest.raises(nw.UsageError, match=r"leak.*nw.build.*splits='80,20'"):
        door(DEMO, split=split, data_dir=data)


@pytest.mark.parametrize(
    "split",
    [
        "test[-100:]",
        "valid+test[-100:-50]",
        "test[-2shard:]",
        ["test[:700]", "test[700:]"],
        {"train": "test[:-100]", "valid": "valid+test[742:]"},
        ["test[:50%]", tfds.even_splits("test[500:]", 2)[1]],
    ],
    ids=str,
)
@pytest.mark.parametrize("door", [tfds.load, tfds.data_source])
def test_other_slices_that_would_leak_are_refused_alike(data, door, split):
    with pytest.raises(nw.UsageError, match=r"leak.*nw.build.*splits='\d+,\d+'"):
        door(DEMO, split=split, data_dir=data)


@pytest.mark.parametrize(
    ("name", "split", "lengths"),
    [
        (DEMO, ["test[40:]"], [802]),
        (DEMO, tfds.even_splits("test", 2), [421, 421]),
        (DEMO, tfds.even_splits("test[:100]", 2), [50, 50]),
        (DEMO, ["test", "test[:100]", "valid[:100]"], [842, 100, 100]),
        ("own/notes", ["train[:-3]", "train[-3:]"], [9, 3]),
    ],
    ids=str,
)
def test_slices_that_hide_no_leak_work(data, name, split, lengths):
    assert list(map(len, tfds.load(name, split=split, data_dir=data))) == lengths


@pytest.mark.parametrize(
    ("name", "split", "recordings"), [("own", "train", 12), (DEMO, "test", 42)]
)
def test_the_advice_against_leaks_works_and_other_slices_stay(data, name, split, recordings):
    with pytest.raises(nw.UsageError) as error:
        tfds.load(name, split=f"{split}[70%:]", data_dir=data)
    exec(str(error.value).partition("by recording: ")[2])
    train, valid = (set(load_all("my_notes", data, split)["id"]) for split in ("train", "valid"))
    assert len(train) + len(valid) == len(train | valid) == recordings
    nw.remove("my_notes", data_dir=data, yes=True)
    assert len(tfds.load("own", split="train[:10%]", data_dir=data)) == 120
    assert len(tfds.load("own/notes", split="train[75%:]", data_dir=data)) == 3


@pytest.mark.parametrize("policy", ["AUTO", "USE_CODE", "USE_FILES"])
def test_mock_data_gives_fake_examples(data, policy):
    before, name = loadable(data), DEMO if policy == "USE_FILES" else "nsynth_windowed"
    folder = {"data_dir": str(data)} if policy == "USE_FILES" else {}
    with tfds.testing.mock_data(num_examples=5, policy=tfds.testing.MockPolicy[policy], **folder):
        for pin in ("", ":1.0.0"):
            examples = list(tfds.load(name + pin, split="train"))
            assert [example["audio"].shape for example in examples] == [(5120,)] * 5
            source = tfds.data_source(name + pin, split="train")
            assert (len(source), source[4]["audio"].shape) == (5, (5120,))
    assert loadable(data) == before


def test_a_data_dir_under_the_home_folder(official, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert len(tfds.load("nsynth_windowed/notes_test", split="test", data_dir="~/x")) == 1
    assert loadable(tmp_path / "x")


def test_added_data_dirs_are_searched(official, tmp_path, monkeypatch, data):
    nw.build("notes_test", data_dir=tmp_path / "team")
    official.stop()
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "mine"))
    monkeypatch.setattr(file_utils, "_REGISTERED_DATA_DIRS", set())
    tfds.core.add_data_dir(tmp_path / "team")
    tfds.core.add_data_dir(data)
    windows = nw.windows("nsynth_windowed/w999_h999_test:1.*.*")
    assert len(tfds.load("nsynth_windowed/w999_h999_test", split="test")) == len(windows)
    assert loadable(tmp_path / "mine") == ["nsynth_windowed/w999_h999_test/1.0.0"]
    assert len(tfds.load("own", split="train")) == len(nw.windows("own")) == 1200


def test_permissions_and_the_rest_of_the_interface(official, tmp_path):
    builder = tfds.builder("nsynth_windowed/notes_test", data_dir=tmp_path)
    assert not builder.is_prepared()
    builder.download_and_prepare(permissions=file_utils.Permissions(mode=0o750))
    assert builder.is_prepared()
    assert builder.data_path.stat().mode & 0o777 == 0o750
    assert builder.info.splits["test"].num_examples == len(builder.as_data_source()["test"]) == 1
    assert builder.get_reference().tfds_name() == "nsynth_windowed/notes_test:1.0.0"
    assert "tfrecord" in builder.get_file_spec("test")
    assert builder.info.dataset_size > 128_000


@pytest.mark.parametrize(("name", "folder"), [(DEMO, DEMO), (f"{DEMO}:1.0.0", DEMO), ("own", OWN)])
def test_a_fingerprint_can_be_pinned(data, name, folder):
    def load(door, quoted):
        return door(name, split="train", data_dir=data, builder_kwargs={"fingerprint": quoted})

    for door in (tfds.load, tfds.data_source):
        assert len(load(door, fingerprint(data / folder / "1.0.0")[:8])) > 1000
        with pytest.raises(nw.DataError, match="is not the data with fingerprint"):
            load(door, "0" * 8)


@pytest.mark.slow
def test_tfds_build_is_quiet_and_a_failed_one_leaves_nothing(tmp_path):
    result = run("tfds", "build", "nsynth_windowed/notes_demo", "--data_dir", tmp_path / "a")
    assert "has no dataset_info.json" not in result.stderr
    env = {"NSYNTH_WINDOWED_MIRROR": "http://127.0.0.1:9"}
    run(
        "nsynth-windowed",
        "build",
        "w5120_h2048_test",
        "--data_dir",
        tmp_path / "b",
        env=env,
        ok=False,
    )
    assert not (tmp_path / "b").exists()
