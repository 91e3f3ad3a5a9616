"""`nw.windows`: opening, indexing and selecting."""

import multiprocessing
import pickle
import shutil

import numpy as np
import psutil
import pytest

import nsynth_windowed as nw
from nsynth_windowed.store import plans

from support import (
    DEMO,
    as_user,
    assert_same,
    flatten,
    flip,
    keys,
    load_all,
    loadable,
    manifest,
    run,
    stack,
)


@pytest.fixture
def notes_only(demo_dir, tmp_path):
    notes = "nsynth_windowed/notes_demo"
    shutil.copytree(demo_dir / notes, tmp_path / "data" / notes)
    return tmp_path / "data"


@pytest.fixture(scope="module")
def everything(demo):
    return flatten(demo[:])


@pytest.mark.parametrize("config", ["w5120_h2048_demo", "w4001_h9000_min30_pad_pcm_demo"])
def test_notes_prepared_windows_and_tfds_load_agree(demo_dir, notes_only, tmp_path, config):
    name = f"nsynth_windowed/{config}"
    folder = nw.build(name, data_dir=demo_dir)
    shutil.copytree(folder.parent, tmp_path / "windows" / name)
    expected = load_all(name, demo_dir, "test")
    for data_dir in (notes_only, tmp_path / "windows", demo_dir):
        windows = nw.windows(name, "test", data_dir=data_dir, download=False)
        assert_same(windows[:], expected)
        assert windows.fingerprint == manifest(folder)["splits"]["test"]["fingerprint"]
    assert_same(nw.windows(str(folder.parent), "test")[:], expected)
    assert len(loadable(notes_only)) == len(loadable(tmp_path / "windows")) == 1


def test_only_the_split_asked_for_is_prepared(official, tmp_path):
    with pytest.raises(nw.DataError, match="download=True"):
        nw.windows(split="valid", data_dir=tmp_path, download=False)
    with pytest.raises(nw.UsageError, match="no split 'train', only test"):
        nw.windows("w5120_h2048_test", "train", data_dir=tmp_path)
    assert len(nw.windows(nw.WindowConfig(), "valid", data_dir=tmp_path)) > 0
    assert loadable(tmp_path) == ["nsynth_windowed/notes_valid/1.0.0"]


def test_a_plan_is_remembered_and_a_damaged_one_is_made_again(notes_only, everything, monkeypatch):
    made, real = [], plans.make_plan
    monkeypatch.setattr(plans, "make_plan", lambda *a: made.append(a) or real(*a))
    for _ in range(2):
        nw.windows(DEMO, "valid", data_dir=notes_only)
    assert len(made) == 1
    (cached,) = notes_only.glob("nsynth_windowed/.cache/*.arrow")
    flip(cached)
    assert_same(nw.windows(DEMO, "valid", data_dir=notes_only)[:], everything)
    assert len(made) == 2


def test_a_read_only_data_folder_works(notes_only, tmp_path):
    run("chmod", "-R", "a-w", notes_only)
    script = f"import nsynth_windowed as nw; print(len(nw.windows({DEMO!r}, 'valid')))"
    env = {"TFDS_DATA_DIR": notes_only, "XDG_CACHE_HOME": tmp_path / "cache"}
    assert as_user("python", "-c", script, env=env).stdout == "836\n"
    assert len(list((tmp_path / "cache").rglob("*.arrow"))) == 1
    error = as_user("nsynth-windowed", "build", DEMO, env=env, ok=False).stderr
    assert "choose another data folder" in error
    run("chmod", "-R", "u+w", notes_only)


def test_indexing(demo, everything):
    assert_same(stack([demo[7], demo[-1], demo[np.int32(0)]]), demo[[7, 835, 0]])
    assert_same(
        stack(demo.__getitems__([3, 3, -2])), {k: v[[3, 3, -2]] for k, v in everything.items()}
    )
    assert_same(demo[800::7], {name: values[800::7] for name, values in everything.items()})
    for key in (836, -837, [0, 836]):
        with pytest.raises(IndexError, match="836"):
            demo[key]


@pytest.mark.parametrize("config", ["w5120_h2048_demo", "w5120_h2048_pcm_demo"])
def test_arrays_belong_to_the_caller(demo_dir, config):
    windows = nw.windows(config, data_dir=demo_dir)
    for read in (
        lambda: windows[0],
        lambda: windows[:2],
        lambda: next(iter(windows.eval_batches(2))),
    ):
        before = {name: values.copy() for name, values in flatten(read()).items()}
        for values in flatten(read()).values():
            values[...] = 1
        assert_same(read(), before)


def test_the_table_is_the_index(demo, everything):
    chosen = demo.select([5, 2, 9])
    expected = {k: v[[5, 2, 9]].tolist() for k, v in everything.items() if k != "audio"}
    assert chosen.table.to_pydict() == expected | {"id": [i.decode() for i in expected["id"]]}
    assert demo.table.num_rows == 836
    assert demo.class_names("family")[3] == "guitar"
    assert demo.sample_rate == 16000


def test_where(demo, everything):
    e = everything
    found = demo.where(family=["bass", "Guitar"], pitch=range(40, 60), min_rms=0.01)
    wanted = np.isin(e["instrument/family"], [0, 3]) & (e["pitch"] >= 40) & (e["pitch"] < 60)
    assert keys(found[:]) == keys(demo[wanted & (e["rms"] >= 0.01)])
    chained = demo.where({"qualities/percussive": True}).where(max_rms=0.1, tempo_synced=False)
    assert keys(chained[:]) == keys(demo[e["qualities/percussive"] & (e["rms"] <= 0.1)])
    assert len(demo.where(id=e["id"][0].decode(), start=e["start"][0])) == 1
    assert len(demo.where(instrument="bass_synthetic_001")) == len(demo.where(family=0))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda w: w.where(famly="bass"), "Did you mean 'family'"),
        (lambda w: w.where(family="gutar"), "Did you mean 'guitar'"),
        (lambda w: w.where(family=11), "a class name or a number below 11"),
        (lambda w: w.where(family="organ"), "No window has family='organ'.*bass, flute"),
        (lambda w: w.where(pitch="60"), "a number below 128"),
        (lambda w: w.where(family="bass", pitch=1), "conditions before it have: 36, 42"),
        (lambda w: w.where(bright="yes"), "True or False"),
        (lambda w: w.where(min_rms=0.99), "an RMS from"),
        (lambda w: w.where(min_rms=-40), "from 0 to 1"),
        (
            lambda w: w.where(id="bass_synthetic_001-036"),
            "Did you mean 'bass_synthetic_001-036-075'",
        ),
        (lambda w: w.select([]), "selects none"),
        (lambda w: w.select([True, False]), "mask of 836"),
        (lambda w: w.select([0.5]), "whole-number"),
        (lambda w: w.holdout(10), "between 0 and 1"),
        (lambda w: w.holdout(0.1, by="source"), "same source"),
        (lambda w: w.holdout(0.1, by="start"), "no label 'start'"),
        (lambda w: w.eval_batches(4, features=["pich"]), "Did you mean 'pitch'"),
    ],
)
def test_mistakes_say_what_would_work(demo, call, message):
    with pytest.raises(nw.UsageError, match=message):
        call(demo)


@pytest.mark.parametrize(
    ("by", "column", "held"), [("id", "id", 13), ("instrument", "instrument/label", 2)]
)
def test_holdout_leaks_nothing(demo, by, column, held):
    rest, out = (flatten(part[:]) for part in demo.holdout(0.3, by=by))
    assert sorted(keys(rest) + keys(out)) == sorted(keys(demo[:]))
    assert not set(rest[column]) & set(out[column])
    assert len(set(out[column])) == held
    assert keys(demo.holdout(0.3, by=by)[1][:]) == keys(out)
    assert any(keys(demo.holdout(0.3, by, seed)[1][:]) != keys(out) for seed in (1, 2, 3))


def test_features(demo_dir, everything):
    windows = nw.windows(DEMO, "valid", data_dir=demo_dir, features=["family", "qualities"])
    names = [name for name in everything if name.startswith(("instrument/family", "qualities"))]
    assert_same(windows[:], {name: everything[name] for name in names})
    assert flatten(windows.where(pitch=36)[0]).keys() == set(names)


def read_in_child(windows, results):
    results.put((windows[3], next(iter(windows.batches(4, seed=0, epochs=1)))))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_other_processes(demo, method):
    chosen = demo.where(family="vocal")
    under_way = iter(chosen.batches(4, seed=0, epochs=None))
    first = next(under_way)
    context = multiprocessing.get_context(method)
    results = context.Queue()
    child = context.Process(target=read_in_child, args=(chosen, results))
    child.start()
    example, batch = results.get(timeout=60)
    child.join()
    assert_same(example, chosen[3])
    assert_same(batch, first)


def test_pickles_are_small_and_files_are_not_kept_open(demo_dir, demo):
    assert len(pickle.dumps(demo)) < 2000
    batches = demo.batches(8, seed=1, epochs=2, start_step=150, balance="family")
    assert_same(next(iter(pickle.loads(pickle.dumps(batches)))), next(iter(batches)))
    before = psutil.Process().num_fds()
    opened = [nw.windows(demo_dir / DEMO) for _ in range(3)]
    assert all(len(windows[:]["id"]) for windows in opened)
    assert psutil.Process().num_fds() <= before


def test_a_fingerprint_pins_the_data(demo_dir, notes_only):
    stored = manifest(demo_dir / DEMO / "1.0.0")
    for quoted in (
        stored["fingerprint"],
        f" {stored['splits']['test']['fingerprint'][:10].upper()}\n",
    ):
        assert len(nw.windows(DEMO, "test", data_dir=notes_only, fingerprint=quoted)) == 842
        assert len(nw.windows(demo_dir / DEMO, "test", fingerprint=quoted)) == 842
        with pytest.raises(nw.DataError, match="is not the data with fingerprint"):
            nw.windows("w5120_h2047_demo", "test", data_dir=notes_only, fingerprint=quoted)
    with pytest.raises(nw.UsageError, match="at least its first 8"):
        nw.windows(DEMO, data_dir=demo_dir, fingerprint="")


def test_lost_recordings_are_reported_as_a_build_reports_them(tmp_path, capsys):
    source = [
        {"id": f"r{n}", "audio": np.full(500 + 100 * n, 0.5), "sample_rate": 8000} for n in range(7)
    ]
    nw.build("notes", source=source, name="digits", data_dir=tmp_path)
    lost = "dropped: 5 recordings shorter than the window"
    for _planned_before in (False, True):
        capsys.readouterr()
        assert len(nw.windows("digits/w1000_h1000", data_dir=tmp_path)) == 2
        said = capsys.readouterr().err
        assert "2 windows from 2 of 7 recordings" in said
        assert lost in said
        assert "add _pad" in said
    nw.windows("digits/w1000_h1000_pad", data_dir=tmp_path)
    assert not capsys.readouterr().err
    nw.build("digits/w1000_h1000", data_dir=tmp_path)
    assert lost in capsys.readouterr().out
