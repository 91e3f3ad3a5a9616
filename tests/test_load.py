"""`tfds.load` through our class, against TFDS's stock reader on the same files."""

import collections

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds

import nsynth_windowed as nw

from support import DEMO, assert_same, flatten, join, keys, load_all, stock_builder

Config = tfds.ReadConfig


def as_batches(dataset, batch_size):
    data = tfds.as_numpy(dataset if batch_size else dataset.batch(100))
    batches = [data] if batch_size == -1 else list(data)
    return [b if isinstance(b, dict) else dict(zip("xy", b, strict=True)) for b in batches]


def both(demo_dir, name, **options):
    stock = stock_builder(nw.build(name, data_dir=demo_dir)).as_dataset(**options)
    return tfds.load(name, data_dir=demo_dir, **options), stock


CASES = [
    {},
    {"batch_size": 100},
    {"batch_size": 1, "split": "test[:5]"},
    {"split": "train[:50%]+train[2000:2100]+test[839:]+valid[1shard]"},
    {"split": "all", "batch_size": 999},
    {"split": tfds.even_splits("train", 3)[1]},
    {"split": tfds.split_for_jax_process("valid", process_index=2, process_count=5)},
    {"as_supervised": True},
    {"as_supervised": True, "batch_size": 64},
    {
        "shuffle_files": True,
        "read_config": Config(shuffle_seed=3, interleave_cycle_length=16),
        "batch_size": 50,
    },
    {
        "shuffle_files": True,
        "read_config": Config(shuffle_seed=3, interleave_block_length=5),
        "split": "train[5:1500]",
    },
    {
        "shuffle_files": True,
        "read_config": Config(
            shuffle_seed=1, shuffle_reshuffle_each_iteration=False, interleave_cycle_length=4
        ),
    },
    {"read_config": Config(interleave_cycle_length=3, interleave_block_length=2)},
    {"read_config": Config(experimental_interleave_sort_fn=lambda files: files[::-1])},
    {"read_config": Config(try_autocache=False, skip_prefetch=True, assert_cardinality=False)},
    {"batch_size": -1},
    {"read_config": Config(add_tfds_id=True), "split": "valid[20:]+test"},
    {"decoders": {"audio": tfds.decode.make_decoder()(lambda x, f: f.decode_example(x)[:3])()}},
    {"decoders": {"qualities": {"dark": tfds.decode.SkipDecoding()}}, "batch_size": 7},
    {"decoders": {"audio": tfds.decode.SkipDecoding()}},
    {"decoders": tfds.decode.PartialDecoding({"pitch": True, "audio": True}), "batch_size": 9},
]


@pytest.mark.parametrize("options", CASES, ids=lambda options: "-".join(options))
def test_same_as_the_stock_reader(demo_dir, options):
    ours, stock = both(demo_dir, DEMO, **{"split": "valid"} | options)
    size = options.get("batch_size")
    if size != -1:
        assert ours.element_spec == stock.element_spec
        assert ours.cardinality() == stock.cardinality()
    for _epoch in range(2):
        for mine, theirs in zip(as_batches(ours, size), as_batches(stock, size), strict=True):
            assert_same(mine, theirs)


@pytest.mark.parametrize("config", ["w999_h5000_pad_pcm_demo", "notes_demo", "notes_pcm_demo"])
def test_unlisted_configs_are_the_same(demo_dir, config):
    ours, stock = both(demo_dir, f"nsynth_windowed/{config}", split="test", batch_size=10)
    assert ours.element_spec == stock.element_spec
    assert_same(join(tfds.as_numpy(ours)), join(tfds.as_numpy(stock)))


@pytest.mark.parametrize("split", ["train", "train[33:1234]+test"])
@pytest.mark.parametrize("size", [None, 100])
def test_an_unseeded_shuffle_has_the_same_examples(demo_dir, split, size):
    ours, stock = both(demo_dir, DEMO, split=split, shuffle_files=True, batch_size=size)
    assert (ours.element_spec, len(ours)) == (stock.element_spec, len(stock))
    batches = [as_batches(dataset, size) for dataset in (ours, stock)]
    assert [len(b["id"]) for b in batches[0]] == [len(b["id"]) for b in batches[1]]
    data = [join(some) for some in batches]
    orders = [sorted(range(len(d["id"])), key=keys(d).__getitem__) for d in data]
    assert_same(*({k: v[o] for k, v in d.items()} for d, o in zip(data, orders, strict=True)))


def test_every_int16_becomes_exactly_its_float():
    from nsynth_windowed.features import Waveform

    pcm = np.arange(-32768, 32768).astype(np.int16)
    feature = Waveform(shape=(None,), sample_rate=8000, stored_dtype="int16")
    stored = feature.encode_example(pcm / 32768)
    assert stored == pcm.tobytes()
    assert np.array_equal(feature.decode_example(tf.constant(stored)), pcm / 32768)
    assert np.array_equal(feature.decode_example_np(stored), pcm / 32768)


def test_several_splits_repeats_and_the_dataframe(demo_dir):
    everything, info = tfds.load(DEMO, data_dir=demo_dir, with_info=True)
    assert {name: len(ds) for name, ds in everything.items()} == {
        "train": 3352,
        "valid": 836,
        "test": 842,
    }
    assert list(map(len, tfds.load(DEMO, data_dir=demo_dir, split=["test", "valid[:2]"]))) == [
        842,
        2,
    ]
    endless = Config(repeat_filenames=True, assert_cardinality=False)
    repeated = tfds.load(DEMO, data_dir=demo_dir, split="test[:20]", read_config=endless)
    assert len(list(repeated.take(50))) == 50
    frame = tfds.as_dataframe(everything["test"].take(2), info)
    assert frame["audio"][0].shape == (5120,)
    assert frame._repr_html_().count("<audio controls") == 2


@pytest.mark.parametrize(
    ("hosts", "options"),
    [(3, {}), (3, {"decoders": tfds.decode.PartialDecoding({"id", "start"})})],
)
def test_input_context_gives_even_shares(demo_dir, hosts, options):
    builder, split = tfds.builder(DEMO, data_dir=demo_dir), "valid+test[3:]"
    shares = []
    for host in range(hosts):
        config = Config(input_context=tf.distribute.InputContext(hosts, host))
        dataset = builder.as_dataset(split, batch_size=999, read_config=config, **options)
        shares.append(keys(join(tfds.as_numpy(dataset))))
    assert max(map(len, shares)) - min(map(len, shares)) == 1
    whole = keys(load_all(DEMO, demo_dir, split))
    assert collections.Counter(k for share in shares for k in share) == collections.Counter(whole)


@pytest.mark.parametrize("name", [DEMO, f"{DEMO}:1.0.0"])
def test_even_splits_with_drop_remainder_give_equal_steps(demo_dir, name):
    seen = [
        [keys(flatten(b)) for b in tfds.load(name, split=split, data_dir=demo_dir, batch_size=93)]
        for split in tfds.even_splits("valid", 3, drop_remainder=True)
    ]
    assert [list(map(len, host)) for host in seen] == [[93, 93, 92]] * 3
    assert len({key for host in seen for batch in host for key in batch}) == 834


@pytest.mark.parametrize("seed", [None, 5])
@pytest.mark.parametrize(
    ("name", "split", "size"), [(DEMO, "train", 256), ("nsynth_windowed/notes_demo", "test", 8)]
)
def test_batch_mates_change_each_epoch(demo_dir, seed, name, split, size):
    config = Config(shuffle_seed=seed)
    dataset = tfds.load(
        name,
        split=split,
        data_dir=demo_dir,
        shuffle_files=True,
        batch_size=size,
        read_config=config,
    )

    def pairs():
        batches = [[hash(row.tobytes()) for row in b["audio"].numpy()] for b in dataset]
        return {(a, b) for batch in batches for a in batch for b in batch if a < b}

    first = pairs()
    assert np.mean([len(first & pairs()) / len(first) for _ in range(4)]) < 0.5


def test_config_objects_and_pinned_versions(demo_dir):
    for config in (nw.WindowConfig(subset="demo"), "w5120_h2048_demo:1.0.0", "demo_h2048_w5120"):
        dataset = tfds.load(
            "nsynth_windowed", split="test", data_dir=demo_dir, builder_kwargs={"config": config}
        )
        assert len(dataset) == 842
    with pytest.raises(nw.UsageError, match=r"has no version 2\.0\.0"):
        tfds.builder("nsynth_windowed", config="w5120_h2048_demo:2.0.0", data_dir=demo_dir)


def test_errors_name_the_value_and_the_next_step(official, tmp_path):
    with pytest.raises(nw.UsageError, match="nearest good name is 'w64_h2048'"):
        tfds.load("nsynth_windowed/w64", data_dir=tmp_path)
    with pytest.raises(nw.DataError, match=r"not prepared.*download=True"):
        tfds.load("nsynth_windowed/notes_test", data_dir=tmp_path, download=False)
    with pytest.raises(nw.UsageError, match=r"no split 'train', only test.*subset includes"):
        tfds.load("nsynth_windowed/notes_test", split="train[:1]", data_dir=tmp_path)
