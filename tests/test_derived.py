"""Datasets from prepared data, from selections, from iterables, and through a map."""

import shutil

import numpy as np
import pytest
import soxr
import tensorflow_datasets as tfds
from pydub import AudioSegment

import nsynth_windowed as nw

from support import assert_same, cli, clips, fingerprint, flatten, manifest, noise, write_files

NOTES = "nsynth_windowed/notes_demo"


@pytest.fixture
def data(demo_dir, tmp_path):
    shutil.copytree(demo_dir / NOTES, tmp_path / "data" / NOTES)
    return tmp_path / "data"


@pytest.fixture
def build(data):
    def build_config(source, config="notes", **options):
        return nw.build(
            config, **{"source": source, "name": "x", "data_dir": data, "num_shards": 1} | options
        )

    return build_config


def by_id(windows):
    return {example["id"]: flatten(example) for example in windows}


def recordings(count=6, **more):
    for n in range(count):
        yield {"id": f"r{n}", "audio": noise(n, 1000), "sample_rate": 8000, "n": n} | more


def test_a_copy_by_name_has_the_same_fingerprint_and_says_where_it_came_from(build, data):
    folder = build(NOTES)
    assert fingerprint(folder) == fingerprint(data / NOTES / "1.0.0")
    origins = manifest(folder)["source"]["from"]
    assert [(one["dataset"], one["split"]) for one in origins] == [
        (f"{NOTES}:1.0.0", s) for s in ("train", "valid", "test")
    ]
    assert "ynthetic" in tfds.builder("x", data_dir=data).info.description


def test_selections_become_splits_at_another_rate_with_their_labels(build, data):
    rest, held = (
        nw.windows(NOTES, "test", data_dir=data)
        .where(pitch=range(50))
        .holdout(0.3, by="instrument")
    )
    folder = build({"train": rest, "validation": held}, rate=8000)
    for split, windows in (("train", rest), ("valid", held)):
        made = by_id(nw.windows(folder, split))
        assert made.keys() == by_id(windows).keys()
        for name, example in by_id(windows).items():
            expected = soxr.resample(example.pop("audio"), 16000, 8000)
            assert np.abs(made[name].pop("audio") - expected).max() < 1e-4
            assert_same(made[name], example)
    assert nw.windows(folder).class_names("instrument") == rest.class_names("instrument")
    assert build({"train": rest, "valid": held}) == folder
    with pytest.raises(nw.SourceError, match="has changed"):
        build({"train": held, "valid": rest})


def test_ratios_give_splits_by_recording(sample, tmp_path):
    nw.build("notes", source=sample, name="real", data_dir=tmp_path)
    cli(
        "build",
        "w5120_h2048",
        "--source",
        "real/notes_test",
        "--name",
        "mine",
        "--splits",
        "80,20",
        "--data-dir",
        tmp_path,
    )
    train, valid = (
        nw.windows("mine/notes", split, data_dir=tmp_path)[:] for split in ("train", "valid")
    )
    assert (len(train["id"]) + len(valid["id"]), len(valid["id"])) == (
        512,
        pytest.approx(102, abs=30),
    )
    assert not set(map(bytes, train["audio"])) & set(map(bytes, valid["audio"]))
    assert "CC BY 4.0" in tfds.builder("mine", data_dir=tmp_path).info.redistribution_info.license


def test_a_selection_of_some_windows_is_refused(build, data):
    windows = nw.windows("w5120_h2048_demo", "test", data_dir=data)
    with pytest.raises(nw.UsageError, match=r"only some of the windows.*_min"):
        build(windows.where(min_rms=0.05))
    assert len(nw.windows(build(windows.where(family="bass")), "test")) == 6
    with pytest.raises(nw.UsageError, match="splits of its own"):
        build(NOTES, name="y", splits="80,20")


def test_an_iterable_takes_arrays_paths_and_pydub(build, tmp_path):
    pcm, path = noise(0, 600), clips(tmp_path / "in", ["a.wav"]) / "a.wav"
    sounds = {
        "int16": {"audio": pcm, "sample_rate": 16000},
        "float": {"audio": pcm / 32768, "sample_rate": 16000},
        "int32": {"audio": pcm.astype(np.int32) << 16, "sample_rate": 16000},
        "path": {"audio": path},
        "text": {"audio": str(path)},
        "pydub": {"audio": AudioSegment.from_wav(path)},
        "pydub stereo": {"audio": AudioSegment.from_wav(path).set_channels(2).set_sample_width(4)},
    }
    labels = {
        "kind": "dog",
        "gain": np.float32(0.1),
        "ok": True,
        "raw": b"a",
        "in": {"n": np.int32(3)},
    }
    windows = nw.windows(
        build(({"id": name} | sound | labels for name, sound in sounds.items()), channels=1)
    )
    assert np.array_equal(windows[:]["audio"] * 32768, np.tile(pcm, (len(sounds), 1)))
    found = flatten(windows[0])
    assert [found[name].dtype for name in ("kind", "gain", "ok", "in/n")] == [
        "int64",
        "float32",
        "bool",
        "int64",
    ]
    assert (found["gain"], found["raw"], windows.class_names("kind")) == (
        np.float32(0.1),
        b"a",
        ("dog",),
    )


def test_an_iterable_that_changes_is_a_changed_source(build):
    folder = build(recordings())
    assert build(list(recordings())) == folder
    for changed in (recordings(7), recordings(n=0), recordings(audio=noise(9, 1000))):
        with pytest.raises(nw.SourceError, match="has changed"):
            build(changed)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([], "no recordings"),
        ([noise(0, 9)], "Item 0 .* 'id' and 'audio'"),
        ([{"id": "a", "audio": noise(0, 9)}], "of a .* 'sample_rate'"),
        (list(recordings(1, audio=noise(0, 2, 900))), "r0 .* transpose"),
        (list(recordings(1, audio=np.array([np.nan]))), "r0: holds NaN"),
        (list(recordings(1, audio="nowhere.wav")), "r0: unreadable"),
        (list(recordings(2, id="a")), "2 recordings called train/a"),
        (list(recordings(1, start=3)), "my_start"),
        (list(recordings(1, thing=object())), "'thing' of r0"),
        (list(recordings(1, mel=nw.Frames(np.ones((64, 10)), 100))), "r0 .* first axis"),
        ([r | {"e": np.ones(r["n"] + 1)} for r in recordings(2)], "arrays differ.*nw.Frames"),
        ({"dev set": []}, "keys must be train, valid, test"),
        (7, "cannot be a source"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_recordings_are_named(build, source, message):
    with pytest.raises(nw.Error, match=message):
        build(source)


def test_a_map_sees_what_notes_serves_and_may_change_or_drop_it(build, data):
    notes, seen = nw.windows(NOTES, "test", data_dir=data), {}

    def halve(recording):
        seen[recording["id"]] = flatten(recording)
        del seen[recording["id"]]["seed"]
        if recording["pitch"] < 60:
            return recording | {
                "audio": recording["audio"][:1000] / 2,
                "octave": recording["pitch"] // 12,
            }

    made = nw.windows(build(notes, map=halve, precision="float32", workers=1), "test")
    for name, example in by_id(notes).items():
        assert_same(seen[name], example | {"sample_rate": np.asarray(16000)})
    expected = notes.where(pitch=range(60))[:]
    assert_same(
        made[:],
        expected | {"audio": expected["audio"][:, :1000] / 2, "octave": expected["pitch"] // 12},
    )
    assert made.class_names("family") == notes.class_names("family")


def scaled(factor):
    return lambda recording: recording | {"level": float(factor * recording["n"])}


def test_a_changed_function_never_serves_stale_data(build):
    folder = build(recordings(), map=scaled(1))
    assert build(recordings(), map=scaled(1)) == folder
    assert build(recordings(), map=lambda r: {**r, "level": r["n"] + 0.0}) == folder
    for function in (scaled(2), lambda r: scaled(1)(r) if r["n"] else None, lambda r: r, "none"):
        with pytest.raises(nw.SourceError, match="has changed"):
            build(recordings(), map=function)
    with pytest.raises(nw.UsageError, match="built with the map"):
        build(recordings(), version="1.1.0")
    assert nw.windows(build(recordings(), map=scaled(2), overwrite=True))[:]["level"].max() == 10


def test_an_error_names_the_recording_and_a_rerun_resumes_with_current_results(build, data):
    state, calls = {"factor": 1, "calls": 60}, []

    def flaky(recording):
        calls.append(recording["id"])
        if len(calls) > state["calls"]:
            raise KeyError("no model")
        return scaled(state["factor"])(recording)

    for name, factor, most_calls in (("same", 1, 60), ("changed", 2, 120)):
        state.update(factor=1, calls=60), calls.clear()
        with pytest.raises(nw.SourceError, match=r"recording r\d+: KeyError: 'no model'"):
            build(recordings(100), map=flaky, name=name, workers=1)
        state.update(factor=factor, calls=999), calls.clear()
        table = nw.windows(
            build(recordings(100), map=flaky, name=name, workers=1, reuse_mapped=name == "same")
        )[:]
        assert np.array_equal(table["level"], factor * table["n"])
        assert len(calls) <= most_calls


MODULE = """
import os, signal, time
def pid(recording):
    time.sleep(0.01)
    with open("calls", "a") as log:
        print(os.getpid(), file=log)
        if os.environ.get("FATAL") and log.tell() > 1200:
            os.killpg(0, signal.SIGKILL)
    return recording | {"audio": recording["audio"][:100], "top": recording["audio"].max()}
"""


@pytest.mark.slow
def test_the_command_maps_on_all_cores_resumes_after_a_kill_and_runs_on_beam(data, tmp_path):
    write_files(tmp_path, {"mine.py": MODULE})
    command = [
        "build",
        "notes",
        "--source",
        NOTES,
        "--map",
        "mine:pid",
        "--data-dir",
        data,
        "--num-shards",
        1,
    ]
    cli(
        *command,
        "--name",
        "x",
        "--workers",
        2,
        cwd=tmp_path,
        env={"FATAL": 1},
        ok=False,
        start_new_session=True,
    )
    assert len(set((tmp_path / "calls").read_text().split())) == 2
    (tmp_path / "calls").unlink()
    cli(*command, "--name", "x", "--reuse-mapped", cwd=tmp_path)
    assert len((tmp_path / "calls").read_text().split()) < 200
    beam = "runner=FnApiRunner,direct_num_workers=2,direct_running_mode=multi_processing"
    cli(*command, "--name", "y", "--beam-pipeline-options", beam, cwd=tmp_path)
    assert fingerprint(data / "x/notes/1.0.0") == fingerprint(data / "y/notes/1.0.0")


def test_a_map_over_files_and_a_lambda_on_beam(build, tmp_path):
    source = clips(tmp_path / "in", ["cat/a.wav", "dog/b.wav"])
    options = {
        "map": lambda r: r | {"twice": 2 * r["label"]},
        "beam_pipeline_options": "runner=FnApiRunner",
    }
    windows = nw.windows(build(source, **options))
    assert windows.where(label="dog")[0]["twice"] == 2
