"""Selections that can be trusted: their identity, holding out, levels, and the views of them."""

import duckdb
import numpy as np
import pytest
import tensorflow as tf

import nsynth_windowed as nw

from support import assert_same, join, keys, noise

MARKUP = "<img src=x onerror=alert(1)>"


def dataset(tmp_path, name, rows, config="w100_h100"):
    """From (id, the seed of its noise, its label)."""
    source = [
        {"id": i, "audio": noise(s, 400), "sample_rate": 8000, "label": c, "text": MARKUP.encode()}
        for i, s, c in rows
    ]
    return nw.windows(nw.build(config, source=source, name=name, data_dir=tmp_path, num_shards=1))


def ids(windows):
    return set(windows.table["id"].to_pylist())


def test_a_selection_has_a_fingerprint_and_a_repr_of_its_own(demo):
    different = [
        demo,
        demo.select(range(100)),
        demo.select(range(100, 200)),
        demo.select(range(99, -1, -1)),
    ]
    assert len({w.fingerprint for w in different}) == len(set(map(repr, different))) == 4
    assert demo.where(min_rms=0).fingerprint == demo.fingerprint
    assert (
        demo.where(family="bass").fingerprint == demo.exclude(family=list(range(1, 11))).fingerprint
    )


def test_holdout_does_not_depend_on_the_filter_before_it(demo):
    for by in ("id", "instrument"):
        held = ids(demo.holdout(0.4, by)[1])
        for filtered in (demo.where(pitch=range(50)), demo.exclude(family=["bass", "vocal"])):
            assert ids(filtered.holdout(0.4, by)[1]) == held & ids(filtered)


def test_holdout_goes_by_names_and_keeps_identical_audio_together(tmp_path):
    rows = [(f"r{n}", n % 30, f"class {n % 10}") for n in range(40)]
    windows = dataset(tmp_path, "a", rows)
    more = dataset(tmp_path, "b", [*rows, ("new", 99, "a class that comes first")])
    for seed in range(5):
        before, after = (ids(w.holdout(0.3, "label", seed)[1]) for w in (windows, more))
        assert after == before or ("new" in after and after - {"new"} < before)
        rest, held = (set(map(bytes, side[:]["audio"])) for side in windows.holdout(0.3, seed=seed))
        assert not rest & held
    assert ids(windows.unique()) == {min(i for i, s, _ in rows if s == seed) for seed in range(30)}


def test_stratify_takes_the_same_share_of_each_class(demo):
    _, held = demo.holdout(0.33, "id", stratify="family")
    frame = held.to_pandas()
    assert frame.groupby("instrument/family", observed=True)["id"].nunique().tolist() == [2] * 7


@pytest.mark.parametrize(
    ("config", "bounds"),
    [
        ("w6144_h64000_notrim_demo", {"min_rms": 0.01}),
        ("w2048_h2048_min30_demo", {}),
        ("w2048_h2048_db20_demo", {"max_rms": 0.2}),
    ],
)
def test_a_moved_window_meets_the_thresholds_and_the_bounds(demo_dir, config, bounds):
    notes = {n["id"]: n["audio"] for n in nw.windows("notes_demo", "test", data_dir=demo_dir)}
    windows = nw.windows(config, "test", data_dir=demo_dir).where(**bounds)
    moved = join(
        windows.batches(
            6, seed=0, epochs=2, augment=nw.Augment(jitter=64000), features=["audio", "id", "start"]
        )
    )
    rms, size = np.sqrt((moved["audio"].astype(float) ** 2).mean(axis=1)), moved["audio"].shape[1]
    assert len(set(keys(moved)) - set(keys(windows[:]))) > 0.8 * len(rms)
    assert rms.min() >= bounds.get("min_rms", 0.0316 if "min30" in config else 0) - 1e-7
    assert rms.max() <= bounds.get("max_rms", 1) + 1e-7
    for (name, start), audio, level in zip(keys(moved), moved["audio"], rms, strict=True):
        assert np.array_equal(audio, notes[name][start : start + size])
        if "db20" in config:
            frames = np.lib.stride_tricks.sliding_window_view(np.pad(notes[name], 1024), size)[
                ::512
            ]
            assert level > 0.0999 * np.sqrt((frames**2).mean(axis=1)).max()


def test_where_refuses_what_is_ambiguous_or_unknown(demo):
    with pytest.raises(nw.UsageError, match=r"\[24, 84\].*range\(24, 85\)"):
        demo.where(pitch=(24, 84))
    for choose in (demo.where, demo.exclude):
        with pytest.raises(nw.UsageError, match="'nobody'"):
            choose(id=[demo[0]["id"], "nobody"])
    assert (
        len(demo.exclude(family="bass", pitch=36)) + len(demo.where(family="bass", pitch=36)) == 836
    )


def test_balance_leaves_out_the_unlabelled(tmp_path):
    windows = dataset(
        tmp_path, "a", [("a", 0, "cat"), ("b", 1, "dog"), ("c", 2, None), ("d", 3, "dog")]
    )
    assert (
        sorted(join(windows.batches(8, seed=0, epochs=1, balance="label"))["label"])
        == [0] * 8 + [1] * 8
    )


def test_gain_stops_at_full_scale(demo):
    def audio(**options):
        return join(demo.batches(836, seed=0, epochs=1, normalize="peak", **options))["audio"]

    plain, louder = audio(), audio(augment=nw.Augment(gain_db=6))
    gain = np.abs(louder).max(axis=1, keepdims=True)
    assert np.allclose(louder, plain * gain, atol=1e-6)
    assert 0.4 < (gain == 1).mean() < 0.6


def test_two_augment_seeds_give_two_views_of_the_same_windows(demo):
    first, second, default = (
        demo.batches(50, seed=3, epochs=1, augment=nw.Augment(gain_db=6, seed=s))[0]
        for s in (3, 4, None)
    )
    assert keys(first) == keys(second)
    assert not np.array_equal(first["audio"], second["audio"])
    assert_same(first, default)


def test_index_joins_predictions_to_the_table(demo):
    chosen = demo.where(family=["flute", "vocal"])
    for run in (
        chosen.batches(16, seed=0, epochs=1, features=["index", "rms"]),
        chosen.eval_batches(16, features=["index", "rms"]),
    ):
        data = join(run)
        assert np.array_equal(chosen.table["rms"].to_numpy()[data["index"]], data["rms"])


def test_tables_and_the_notebook_view(tmp_path):
    windows = dataset(tmp_path, "a", [("a", 0, "cat"), ("b", 1, "dog"), ("c", 2, "dog")])
    assert windows.table.to_pandas()["text"].tolist() == [MARKUP] * 12
    assert windows.table.group_by("text").aggregate([("id", "count")])["id_count"].to_pylist() == [
        12
    ]
    counts = duckdb.from_arrow(windows.named_table).aggregate("label, count(*)").order("label")
    assert counts.fetchall() == [("cat", 4), ("dog", 8)]
    view = windows._repr_html_()
    assert view.count("<audio controls") == 5
    assert MARKUP not in view


def test_numbers_that_are_whole_are_taken_as_such(demo):
    floats = demo.batches(8.0, seed=0.0, epochs=1.0, start_step=10.0, host=1.0, hosts=2.0)
    assert_same(next(iter(floats)), demo.batches(8, seed=0, epochs=1, host=1, hosts=2)[10])
    with pytest.raises(nw.UsageError, match=r"in samples.*'w16000_h8000'"):
        nw.windows("w1s_h500ms")


@pytest.mark.parametrize("size", [10, 300])
def test_a_to_tf_iterator_is_restored_exactly(demo, tmp_path, size):
    batches = demo.batches(size, seed=0, epochs=3, augment=nw.Augment(gain_db=6))
    running, restored = iter(batches.to_tf()), iter(batches.to_tf())
    for _ in range(3):
        next(running)
    path = tf.train.Checkpoint(iterator=running).write(tmp_path / "saved")
    tf.train.Checkpoint(iterator=restored).read(path)
    assert_same(join(restored), join(batches.replace(start_step=3)))
