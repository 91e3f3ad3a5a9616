"""Folders as people keep them, their splits, and sources that change."""

import os
import shutil
import unicodedata

import numpy as np
import pytest
import tensorflow_datasets as tfds

import nsynth_windowed as nw
from nsynth_windowed.sources.audio import file as audio_file

import oracle
from support import (
    ROOT,
    assert_same,
    cli,
    clips,
    contents,
    debris,
    fingerprint,
    load_all,
    loadable,
    manifest,
    noise,
    run,
    wav,
    write_files,
)


@pytest.fixture
def source(tmp_path):
    return tmp_path / "audio"


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def build(source, data):
    def build_config(config="w100_h100", **options):
        return nw.build(config, **{"source": source, "name": "mine", "data_dir": data} | options)

    return build_config


@pytest.fixture
def decodes(monkeypatch):
    names, real = [], audio_file.decode
    monkeypatch.setattr(
        audio_file, "decode", lambda path, *a: names.append(path.name) or real(path, *a)
    )
    return names


def ids(folder, split="train"):
    return sorted(set(nw.windows(folder, split).table["id"].to_pylist()))


def test_a_folder_of_mp3s_with_one_command(source, data):
    mp3 = wav(noise(0, 24000, 2), 48000, "MPEG_LAYER_III", "MP3")
    write_files(
        source, {"one.mp3": mp3, "two.MP3": wav(noise(1, 5000), 22050, "MPEG_LAYER_III", "MP3")}
    )
    command = (
        "build w4410_h4410_notrim_pad --source audio/ --name my_music --rate 44100 --channels 2"
    )
    cli(*command.split(), cwd=source.parent, env={"TFDS_DATA_DIR": data})
    loaded = load_all("my_music", data)
    assert loaded["audio"].shape == (5 + 3, 4410, 2)
    assert loaded["length"].sum() == 22050 + 10000
    assert_same(loaded, nw.windows("my_music", data_dir=data)[:])
    assert nw.windows("my_music/w2048_h512", data_dir=data)[0]["audio"].shape == (2048, 2)
    assert "NSynth" not in tfds.builder("my_music", data_dir=data).info.description


def test_real_folders(source, build, tmp_path):
    names = ["A B.WAV", "deep/er/音楽 🎵.wav", "-x 'y' $(z)[1].wav", "Beyoncé.wav"]
    clips(source, [unicodedata.normalize("NFD", name) for name in names])
    clutter = ["._A B.WAV", ".hidden/a.wav", "__MACOSX/a.wav", "cover.jpg", "list.m3u", ".DS_Store"]
    write_files(source, dict.fromkeys(clutter, b"no audio"))
    clips(tmp_path / "elsewhere", ["far.wav"])
    links = {
        "deep/loop": "..",
        "up": "..",
        "alias": "deep",
        "linked": "../elsewhere",
        "self": "self",
    }
    for link, target in (links | {"again.wav": "A B.WAV"}).items():
        (source / link).symlink_to(target)
    (source / os.fsdecode(b"caf\xe9.wav")).write_bytes(wav(noise(9, 600)))
    assert ids(build()) == sorted([*names, "linked/far.wav", "again.wav", "caf\\xe9.wav"])


def test_a_mixed_folder_lists_what_was_found(source, build):
    stereo = wav(noise(0, 600, 2), 44100)
    write_files(clips(source, ["a.wav"]), {"b.wav": stereo, "c.wav": stereo})
    found = "2 with 44100 Hz, 2 channels; 1 with 16000 Hz, 1 channel"
    with pytest.raises(nw.UsageError, match=f"{found}.*rate=44100, channels=2"):
        build()
    with pytest.raises(nw.UsageError, match="rate=8000, channels=2"):
        build(rate=8000)


@pytest.mark.parametrize("prefix", ["", "all/"])
def test_class_folders(source, data, build, prefix):
    clips(source, [prefix + name for name in ("dog/1.wav", "dog/park/2.wav", "cat/3.wav")])
    build()
    windows = nw.windows("mine", data_dir=data)
    assert windows.class_names("label") == ("cat", "dog")
    assert len(windows.where(label="dog")) == 12
    batch = next(iter(windows.batches(8, seed=0, epochs=1, balance="label")))
    assert batch["label"].sum() == 4
    assert sorted(map(len, windows.holdout(0.5, by="label"))) == [6, 12]
    pairs, info = tfds.load(
        "mine", split="train", data_dir=data, as_supervised=True, with_info=True
    )
    assert sum(int(label) for _, label in pairs) == 12
    assert info.features["label"].names == ["cat", "dog"]


def test_split_folders_and_identical_audio(source, build, capsys):
    clips(source, ["Train/dog/a.wav", "validation/cat/b.wav", "test/c.wav"])
    shutil.copy(source / "Train/dog/a.wav", source / "test/copy.wav")
    folder = build()
    assert ids(folder, "valid") == ["validation/cat/b.wav"]
    assert [nw.windows(folder, s)[0]["label"] for s in ("train", "valid", "test")] == [1, 0, -1]
    assert (
        "two splits, 1 time: Train/dog/a.wav (train) = test/copy.wav (test)"
        in capsys.readouterr().out
    )
    assert ids(build("w200_h200_test"), "test") == ["test/c.wav", "test/copy.wav"]
    with pytest.raises(nw.UsageError, match="Drop splits"):
        build(name="other", splits="8,1,1")
    clips(source, ["stray.wav"])
    with pytest.raises(nw.SourceError, match=r"outside them 1 file .stray\.wav"):
        build(name="other")


@pytest.mark.parametrize(
    "ratios",
    ["60,20,20", "0.6/0.2/0.2", "Test=1, train=3, val=1", (3, 1, 1), "60% 20% 20%"],
    ids=str,
)
def test_ratios_go_by_the_id_alone(source, build, ratios):
    names = [f"{number}.wav" for number in range(40)]
    clips(source, names)
    folder = build("notes", splits=ratios, num_shards=1)
    for split, (low, high) in {"train": (0, 0.6), "valid": (0.6, 0.8), "test": (0.8, 1)}.items():
        expected = [name for name in names if low <= oracle.key("split", name) / 2**64 < high]
        assert ids(folder, split) == sorted(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"splits": "80"}, "Give two or three"),
        ({"splits": "train=1,dev=1"}, "train=0.9,test=0.1"),
        ({"splits": "1,1,1"}, "none of the 1 recordings"),
        ({"rate": 44}, "rate must be"),
        ({"precision": "int24"}, "int16, float32"),
        ({"name": "mnist"}, "TFDS already has.*name='my_mnist'"),
        ({"name": "nsynth"}, "TFDS already has"),
        ({"name": "My Music"}, "lower-case.*name='my_music'"),
        ({"name": "../up"}, "lower-case"),
        ({"name": None}, "name of its own"),
        ({"version": "2.0.0"}, "like 1.1.0"),
        ({"config": "w9_h9_demo"}, "subset of NSynth"),
        ({"source": None, "rate": 8000}, "rate can only go with source"),
    ],
    ids=str,
)
def test_bad_options(source, data, build, options, message):
    clips(source, ["a.wav"])
    with pytest.raises(nw.UsageError, match=message):
        build(**options)
    assert not loadable(data)


def test_sources_and_names_that_are_not_there(source, data, build):
    with pytest.raises(nw.SourceError, match="does not exist"):
        build()
    write_files(source, {"notes.txt": "hello"})
    with pytest.raises(nw.SourceError, match="holds no audio"):
        build()
    build(source=clips(source, ["a.wav"]) / "a.wav")
    with pytest.raises(nw.DataError, match=r"no dataset mien.*prepared there: mine"):
        nw.windows("mien", data_dir=data)


BAD = {
    "empty.wav": b"",
    "silent header.wav": wav(noise(0, 0)),
    "text.mp3": b"not audio at all" * 99,
    "nan.wav": wav(np.array([0, np.nan]), subtype="FLOAT"),
}


def test_all_bad_files_are_listed_and_the_good_work_is_kept(source, data, build, decodes):
    write_files(clips(source, ["a.wav", "b.wav"]), BAD)
    (source / "gone.wav").symlink_to("nowhere")
    with pytest.raises(nw.SourceError, match="skip_bad=True") as error:
        build()
    assert all(f"\n  {name}: " in str(error.value) for name in [*BAD, "gone.wav"])
    assert not loadable(data)
    write_files(source, {"nan.wav": wav(noise(5, 600))})
    folder = build(skip_bad=True)
    assert (decodes.count("a.wav"), decodes.count("b.wav")) == (1, 1)
    assert ids(folder) == ["a.wav", "b.wav", "nan.wav"]
    assert manifest(folder)["source"]["skipped"].keys() == {*BAD, "gone.wav"} - {"nan.wav"}
    assert not debris(data)


def test_an_unchanged_source_is_not_decoded_again(source, build, decodes, tmp_path):
    clips(source, ["a.wav"])
    build(rate=8000)
    moved = shutil.copytree(source, tmp_path / "moved", copy_function=shutil.copyfile)
    assert nw.windows(build("w50_h50", source=moved)).sample_rate == 8000
    assert len(nw.windows(build("w60_h60", source=None))) == 5
    assert decodes == ["a.wav"]


def test_a_changed_source_is_never_served_as_new(source, data, build):
    clips(source, ["a.wav", "b.wav", "c.wav"])
    first, other = build(), build("w200_h200")
    old = fingerprint(other)
    for setting in ({"rate": 8000}, {"channels": 2}, {"precision": "float32"}):
        with pytest.raises(nw.SourceError, match=f"{next(iter(setting))} was .* and is now"):
            build(**setting)
    times = (source / "a.wav").stat()
    write_files(source, {"a.wav": wav(noise(7, 600)), "d.wav": wav(noise(8, 600))})
    os.utime(source / "a.wav", ns=(times.st_atime_ns, times.st_mtime_ns))
    (source / "b.wav").unlink()
    changes = "1 added: d.wav; 1 removed: b.wav; 1 changed: a.wav.*version='1.1.0'.*overwrite=True"
    for config in ("w100_h100", "w300_h300"):
        with pytest.raises(nw.SourceError, match=changes):
            build(config)

    newer = build("w200_h200", version="1.1.0")
    assert fingerprint(other) == old != fingerprint(newer)
    assert b"d.wav" in nw.windows("mine/w100_h100", data_dir=data)[:]["id"]
    assert b"d.wav" not in nw.windows("mine/w100_h100:1.0.0", data_dir=data)[:]["id"]
    assert b"d.wav" in load_all("mine", data)["id"]

    (data / "mine" / "my notes.txt").write_text("kept")
    build(version="1.0.0", overwrite=True)
    assert ids(first) == ["a.wav", "c.wav", "d.wav"]
    assert fingerprint(other) == fingerprint(newer)
    assert (data / "mine" / "my notes.txt").read_text() == "kept"
    assert not debris(data)


def test_a_change_is_noticed_after_notes_were_deleted(source, data, build):
    clips(source, ["a.wav"])
    build()
    shutil.rmtree(data / "mine/notes")
    with pytest.raises(nw.DataError, match="Copy them there, or build with source"):
        nw.windows("mine/w7_h7", data_dir=data)
    clips(source, ["b.wav"])
    with pytest.raises(nw.SourceError, match="1 added"):
        build("w7_h7")


@pytest.mark.parametrize("change", [BAD, {"a.wav": wav(noise(0, 150))}], ids=["bad", "too short"])
def test_a_failed_overwrite_loses_nothing(source, data, build, change):
    clips(source, ["a.wav"])
    build(), build("w500_h500")
    before = contents(data)
    write_files(source, change)
    with pytest.raises(nw.Error, match=r"cannot be used|Nothing was replaced"):
        build(overwrite=True)
    assert {p: c for p, c in contents(data).items() if ".staging" not in str(p)} == before


def test_whole_recordings_of_different_lengths(source, data, build):
    audio = {f"{length}.wav": noise(length, length, 2) for length in (1, 50, 400_000)}
    write_files(source, {name: wav(pcm) for name, pcm in audio.items()})
    build("notes")
    notes = nw.windows("mine/notes", data_dir=data)
    for examples in (tfds.as_numpy(tfds.load("mine", split="train", data_dir=data)), notes):
        found = {example["id"].decode(): example["audio"] * 32768 for example in examples}
        assert found.keys() == audio.keys()
        assert all(np.array_equal(found[name], audio[name]) for name in audio)
    with pytest.raises(nw.UsageError, match="differ in length"):
        notes.eval_batches(2)
    build("w40_h40")
    assert load_all("mine", data)["audio"].shape[1:] == (40, 2)


def test_many_files_need_few_descriptors(source, data):
    clips(source, [f"{n % 7}/{n}.wav" for n in range(700)], length=100)
    script = (
        'ulimit -n 48 && nsynth-windowed build w10_h10 --source "$0" --name many --num-shards 300'
    )
    result = run("sh", "-c", script, source, env={"TFDS_DATA_DIR": data})
    assert "7,000 windows from 700 recordings" in result.stdout


@pytest.mark.parametrize("advice", [{"version": "1.1.0"}, {"overwrite": True}], ids=str)
def test_a_new_version_keeps_its_settings(source, build, advice):
    clips(source, [f"{n}.wav" for n in range(30)])
    test_ids = ids(build("notes", splits="60,20,20", rate=8000, num_shards=1), "test")
    clips(source, ["new.wav"])
    folder = build("notes", **advice)
    assert set(test_ids) <= set(ids(folder, "test")) <= {*test_ids, "new.wav"}
    assert nw.windows(folder).sample_rate == 8000
    assert list(manifest(build("notes", splits="none", overwrite=True))["splits"]) == ["train"]


@pytest.mark.parametrize(
    "edit",
    [
        {"metadata.csv": "file_name,label\na.wav,owl\nb.wav,cat\n"},
        {"a.wav": wav(noise(5, 600), 8000), "b.wav": wav(noise(6, 600), 8000)},
        {"c.wav": wav(noise(7, 600))},
    ],
    ids=["a label", "files", "a new file"],
)
def test_a_source_that_is_edited_during_a_build_is_not_stored(
    source, data, build, monkeypatch, edit
):
    write_files(
        clips(source, ["a.wav", "b.wav"]),
        {"metadata.csv": "file_name,label\na.wav,dog\nb.wav,cat\n"},
    )
    real = audio_file.decode
    monkeypatch.setattr(audio_file, "decode", lambda *a: write_files(source, edit) and real(*a))
    with pytest.raises(nw.SourceError, match="changed while it was being read"):
        build(workers=1)
    assert not loadable(data)


def test_adding_a_file_decodes_only_that_file(source, build, decodes, tmp_path):
    mp3 = {
        f"{n % 2}/{n}.mp3": wav(noise(n, 3000) // 4, 16000, "MPEG_LAYER_III", "MP3")
        for n in range(12)
    }
    write_files(source, dict(list(mp3.items())[:10]))
    build(rate=8000)
    for name, advice in (("0/10.mp3", {"version": "1.1.0"}), ("1/11.mp3", {"overwrite": True})):
        decodes.clear()
        write_files(source, {name: mp3[name]})
        folder = build(**advice)
        assert decodes == [name[2:]]
    assert fingerprint(folder) == fingerprint(build(rate=8000, data_dir=tmp_path / "fresh"))
    assert "PyAV" in manifest(folder)["source"]["decoder"]


def test_a_released_dataset_whose_source_is_now_read_otherwise_says_what_differs(tmp_path):
    """Release 1.0.0 made a class of the folder that all files share."""
    data = shutil.copytree(ROOT / "tests/formats/read_otherwise", tmp_path / "data")
    assert nw.windows("old/notes", data_dir=data).class_names("label") == ("audio",)
    source = clips(tmp_path / "in", ["audio/a.wav", "audio/b.wav"], 20)
    with pytest.raises(
        nw.SourceError, match=r"label was class \(audio\) and is now absent.*version"
    ):
        nw.build("notes", source=source, name="old", data_dir=data)


def test_the_commands_errors_name_its_flags(source, data):
    write_files(clips(source, ["a.wav"]), {"b.wav": wav(noise(0, 600, 2), 44100)})
    error = cli("build", "notes", "--source", source, "--name", "x", "--data-dir", data, ok=False)
    assert (
        "--rate 16000 --channels 1" in error.stderr or "--rate 44100 --channels 2" in error.stderr
    )
    assert not data.exists()
