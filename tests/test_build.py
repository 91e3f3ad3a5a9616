"""Subsets, what configs share, and sources in NSynth's layout."""

import gzip
import json
import shutil
import tarfile

import numpy as np
import pytest

import nsynth_windowed as nw
from nsynth_windowed.sources.nsynth import demo

import dummy
from fake_nsynth import GANSYNTH
from support import (
    DEMO,
    ROOT,
    cli,
    debris,
    dummy_files,
    fingerprint,
    load_all,
    loadable,
    manifest,
    noise,
    pcm_of,
    run,
    wav,
    write_archive,
    write_files,
)

NOTE = "nsynth-test/audio/guitar_synthetic_002-045-100.wav"
LABELS = "nsynth-test/examples.json"


def inodes(folder, split):
    return {path.stat().st_ino for path in folder.glob(f"*-{split}.tfrecord*")}


def test_dummy_data_is_what_the_generator_makes():
    assert {str(path): data for path, data in demo.members(dummy.NOTES)} == dummy_files()


def test_the_demo_is_the_same_on_every_machine(demo_dir):
    assert fingerprint(demo_dir / DEMO / "1.0.0") == "a3fb6bb1ff9924a2b8b721cf1c577006"


def test_demo_notes_have_their_pitch_and_some_silence():
    for pitch in (36, 57, 69):
        note = demo.synthesise("flute", pitch, 100, 0)
        hertz = np.abs(np.fft.rfft(note)).argmax() / 4
        assert hertz == pytest.approx(440 * 2 ** ((pitch - 69) / 12), abs=0.3)
        assert not note[-5000:].any()


def test_a_build_reports_from_disk_need_to_load_line_without_tensorflow(tmp_path):
    result = run(
        *("python", "-X", "importtime", "-m", "nsynth_windowed"),
        *("build", "w5120_h2048_min30_pcm_demo", "--data-dir", tmp_path),
    )
    folder = tmp_path / "nsynth_windowed/w5120_h2048_min30_pcm_demo/1.0.0"
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "pyarrow" in imported
    assert not imported & {"tensorflow", "apache_beam"}
    assert "needs about" in result.stderr
    train = manifest(folder)["splits"]["train"]
    assert train["windows"]["records"] + train["dropped"]["min_windows"] == 3352
    assert f"train: {train['windows']['records']:,} windows from 168 recordings" in result.stdout
    assert f"{train['dropped']['min_windows']} windows below the min level" in result.stdout
    assert fingerprint(folder) in result.stdout
    assert "tfds.load('nsynth_windowed/w5120_h2048_min30_pcm_demo', split=" in result.stdout
    assert not debris(tmp_path)


def test_each_split_is_downloaded_and_stored_once(official, tmp_path):
    def build(config):
        return nw.build(config, data_dir=tmp_path)

    test = build("w5120_h2048_test")
    assert [name for _, name, _ in official.requests] == ["nsynth-test.jsonwav.tar.gz"]
    everything, pcm, notes = build("w5120_h2048"), build("w5120_h2048_pcm"), build("notes")
    build("w999_h999_gansynth")
    assert len(official.requests) == 4
    assert inodes(test, "test") == inodes(everything, "test") == inodes(pcm, "test")
    assert inodes(notes, "train") == inodes(build("notes_pcm_train"), "train")
    assert inodes(notes, "valid") == inodes(build("notes_valid"), "valid")
    assert fingerprint(pcm) == fingerprint(everything) != fingerprint(test)
    cut_from = manifest(test)["splits"]["test"]["notes_fingerprint"]
    assert cut_from == manifest(notes)["splits"]["test"]["fingerprint"]
    assert not list(tmp_path.rglob("*.wav"))


def test_gansynth_has_its_own_splits(official, tmp_path):
    name = "nsynth_windowed/w8000_h8000_gansynth"
    before = {split: nw.windows(name, split, data_dir=tmp_path) for split in GANSYNTH}
    notes, folder = nw.build("notes_gansynth", data_dir=tmp_path), nw.build(name, data_dir=tmp_path)
    wavs = {path.split("/")[-1]: content for path, content in dummy_files().items()}
    for split, ids in GANSYNTH.items():
        assert {i.decode() for i in load_all(name, tmp_path, split)["id"]} == set(ids)
        assert before[split].fingerprint == manifest(folder)["splits"][split]["fingerprint"]
        for note in nw.windows(notes, split):
            assert np.array_equal(note["audio"] * 32768, pcm_of(wavs[f"{note['id'].decode()}.wav"]))


def test_copied_notes_serve_every_subset_with_no_download(official, tmp_path):
    shutil.copytree(
        nw.build("notes", data_dir=tmp_path), tmp_path / "b/nsynth_windowed/notes/1.0.0"
    )
    official.stop()
    nw.build("w64_h6400_valid", data_dir=tmp_path / "b")
    assert len(loadable(tmp_path / "b")) == 2


def test_the_manual_folder_takes_archives_and_whole_folders(official, tmp_path):
    packed = nw.build("notes", data_dir=tmp_path / "a", manual_dir=official.folder)
    extracted = nw.build("notes", data_dir=tmp_path / "b", manual_dir=ROOT / "dummy_data")
    assert fingerprint(packed) == fingerprint(extracted)
    assert not official.requests


def test_a_partial_folder_is_refused_with_a_command_that_works(tmp_path):
    error = cli(
        *("build", "notes_test", "--manual-dir", ROOT / "dummy_data", "--data-dir", tmp_path),
        ok=False,
    ).stderr
    assert "has 1 notes, and NSynth's test split has 4,096" in error
    assert not loadable(tmp_path)
    run("sh", "-c", error.partition("of your own: ")[2], env={"TFDS_DATA_DIR": tmp_path})
    assert len(nw.windows("my_notes/notes", "test", data_dir=tmp_path)) == 1


def test_official_notes_cannot_change_under_their_windows(official, tmp_path):
    windows = nw.build("w5120_h2048_test", data_dir=tmp_path)
    other = write_files(tmp_path / "manual", dummy_files() | {NOTE: wav(noise(0, 64000))})
    shutil.rmtree(tmp_path / "downloads")
    with pytest.raises(nw.UsageError, match=f"other test notes.*{windows}"):
        nw.build("notes_test", data_dir=tmp_path, manual_dir=other, overwrite=True)
    assert not nw.windows("notes_test", data_dir=tmp_path)[0]["audio"][-100:].any()


def test_a_mistyped_manual_folder_starts_no_download(tmp_path):
    with pytest.raises(nw.UsageError, match="nowhere is not a folder"):
        nw.build("notes", data_dir=tmp_path, manual_dir=tmp_path / "nowhere")


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:bz2", "w:xz"])
def test_any_tar_with_clutter_equals_its_folder(tmp_path, mode):
    clutter = {"x/README": b"hello", "x/nsynth-test/audio/._a.wav": b"junk"}
    files = {f"./x/{name}": content for name, content in reversed(dummy_files().items())}
    archive = write_archive(tmp_path / "notes.bin", files | clutter, mode)
    packed = nw.build("notes", source=archive, name="packed", data_dir=tmp_path)
    folder = nw.build("notes", source=ROOT / "dummy_data", name="packed", data_dir=tmp_path / "b")
    assert fingerprint(packed) == fingerprint(folder)
    assert list(manifest(packed)["splits"]) == ["train", "valid", "test"]


def with_entry(**changes):
    entries = json.loads(dummy_files()[LABELS])
    return json.dumps({name: entry | changes for name, entry in entries.items()}).encode()


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"nsynth-test/audio/extra.wav": wav(noise(0, 9))},
            "no (entry|row) in examples.json.*extra",
        ),
        ({LABELS: None}, "no (entry|row) in examples.json.*guitar"),
        ({NOTE: wav(noise(0, 9), 44100)}, "44100 Hz.*rate=16000, channels=1"),
        ({NOTE: wav(noise(0, 9, 2))}, "2 channel.*rate=16000, channels=1"),
        ({NOTE: wav(noise(0, 900))[:-100]}, "045-100.wav.*cut.* of "),
        ({NOTE: b"RIFF"}, "045-100.wav.*(no PCM WAV|not audio)"),
        ({LABELS: b'{"a": '}, "examples.json.*not valid JSON"),
        ({LABELS: b"[]"}, "examples.json.*must map"),
        ({LABELS: with_entry(pitch=128)}, "guitar_synthetic_002-045-100 has the pitch 128"),
        ({LABELS: with_entry(instrument_str="kazoo")}, "instrument_str 'kazoo'"),
        ({LABELS: with_entry(qualities=[1])}, "not ten flags"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_notes_are_named_and_nothing_loads(tmp_path, changes, message, packed):
    files = {name: data for name, data in (dummy_files() | changes).items() if data is not None}
    source = (write_archive if packed else write_files)(tmp_path / "source", files)
    with pytest.raises(nw.Error, match=message):
        nw.build("w5120_h2048", source=source, name="bad", data_dir=tmp_path / "data")
    assert not loadable(tmp_path / "data")


@pytest.mark.parametrize("keep", [0, 1, 1000, 50_000, -9, -1])
def test_a_cut_archive_is_refused(tmp_path, keep):
    archive = write_archive(tmp_path / "cut.tar.gz", dummy_files())
    archive.write_bytes(archive.read_bytes()[:keep])
    with pytest.raises(nw.SourceError, match=r"cut\.tar\.gz is cut.*Get it again"):
        nw.build("notes", source=archive, name="bad", data_dir=tmp_path)
    assert not loadable(tmp_path)


@pytest.mark.parametrize(
    ("name", "kind", "size", "message"),
    [
        ("../escaped.wav", tarfile.REGTYPE, 0, "points outside"),
        ("/tmp/escaped.wav", tarfile.REGTYPE, 0, "points outside"),
        ("nsynth-test/audio/a.wav", tarfile.SYMTYPE, 0, "is a link"),
        ("nsynth-test/audio/a.wav", tarfile.LNKTYPE, 0, "is a link"),
        ("nsynth-test/pipe", tarfile.FIFOTYPE, 0, "special file"),
        ("nsynth-test/audio/a.wav", tarfile.REGTYPE, 10**12, "claims 1.0 TB"),
        ("nsynth-test/examples.json", tarfile.REGTYPE, 10**9, "claims 1.0 GB"),
        ("header", tarfile.XHDTYPE, 10**9, "claims 1.0 GB"),
    ],
)
def test_unsafe_members_are_refused_at_once(tmp_path, name, kind, size, message):
    member = tarfile.TarInfo(name)
    member.type, member.size, member.linkname = kind, size, "../escaped.wav"
    archive = tmp_path / "in" / "unsafe.tar.gz"
    archive.parent.mkdir()
    archive.write_bytes(gzip.compress(member.tobuf() + bytes(1 << 20)))
    with pytest.raises(nw.SourceError, match=f"unsafe.tar.gz is refused: .*{message}"):
        nw.build("notes", source=archive, name="bad", data_dir=tmp_path / "data")
    assert [path for path in tmp_path.rglob("*") if not path.is_dir()] == [archive]


@pytest.mark.parametrize(
    ("config", "message"),
    [("w64001_h1_demo", "shorter than the window .add _pad"), ("w5120_h2048_min1_demo", "_min<N>")],
)
def test_a_split_with_no_windows_says_which_setting_removed_them(demo_dir, config, message):
    with pytest.raises(nw.UsageError, match=f"'train' with no windows.*{message}"):
        nw.build(config, data_dir=demo_dir)
    assert not any(config in folder for folder in loadable(demo_dir))


def test_recordings_without_a_window_are_counted_by_reason(tmp_path):
    files = {
        "loud.wav": noise(0, 500),
        "zeros.wav": np.zeros(500, np.int16),
        "short.wav": noise(1, 50),
        "faint.wav": noise(2, 500) // 1000,
    }
    source = write_files(tmp_path / "in", {name: wav(pcm) for name, pcm in files.items()})
    folder = nw.build("w100_h100_min40", source=source, name="x", data_dir=tmp_path)
    assert manifest(folder)["splits"]["train"]["dropped"] == {
        "silent_recordings": 1,
        "short_recordings": 1,
        "min_recordings": 1,
        "min_windows": 5,
    }


@pytest.mark.parametrize("call", [nw.build, nw.windows])
def test_a_hop_of_one_on_all_of_nsynth_is_refused_with_its_size(tmp_path, call):
    with pytest.raises(nw.UsageError, match=r"17,028,679,605 windows \(18\d.\d TB\).*longer hop"):
        call("w5120_h1", data_dir=tmp_path)
