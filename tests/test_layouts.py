"""Small imitations of well-known datasets. Each builds right, or stops with advice that works."""

import json
import re
import shlex
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from click.testing import CliRunner

import nsynth_windowed as nw
from nsynth_windowed.cli import main

from support import (
    ROOT,
    assert_same,
    cli,
    clips,
    dummy_files,
    fingerprint,
    load_all,
    manifest,
    recordings_of,
    write_files,
)


class Layout:
    def __init__(self, folder):
        self.source, self.data = folder / "in", folder / "data"

    def build(self, audio, others=None, flags=""):
        write_files(clips(self.source, audio, 16000), others or {})
        words = ["build", "notes", "--source", self.source, "--name", "x", "--data-dir", self.data]
        result = CliRunner().invoke(
            main, [*map(str, words), *shlex.split(flags)], catch_exceptions=False
        )
        self.flags, self.said = flags, result.output
        assert len(self.said.splitlines()) < 40
        return result.exit_code == 0

    def follow(self, pattern):
        """Build again with the flags that the error gave."""
        advice = re.search(pattern, self.said)
        assert advice, self.said
        return self.build([], flags=f"{self.flags} {advice[0]}")

    def read(self, *columns):
        return recordings_of(self.data / "x/notes/1.0.0", *columns)

    @property
    def kinds(self):
        return {
            x["name"]: x["kind"] for x in manifest(self.data / "x/notes/1.0.0")["schema"]["labels"]
        }


@pytest.fixture
def layout(tmp_path):
    return Layout(tmp_path)


def test_esc_50(layout):
    table = "filename,fold,target,category,esc10\n1-100-A-0.wav,1,0,dog,True\n2-200-A-45.wav,2,45,train,False\n"
    human = {"meta/esc50-human.xlsx": b"PK\0", "README.md": "Listen to 1-100-A-0.wav.\n"}
    assert not layout.build(
        ["audio/1-100-A-0.wav", "audio/2-200-A-45.wav"], {"meta/esc50.csv": table} | human
    )
    assert layout.follow("--ignore .*")
    assert layout.read("category", "fold") == {
        "audio/1-100-A-0.wav": ("train", "dog", 1),
        "audio/2-200-A-45.wav": ("train", "train", 2),
    }
    assert "category: 2 classes (dog, train)" in layout.said
    assert "Labels from meta/esc50.csv" in layout.said


def test_urbansound8k(layout):
    files = ["audio/fold1/7-3-0-0.wav", "audio/fold10/8-2-0-17.wav"]
    assert not layout.build(files)
    assert "--split-of" in layout.said
    table = "slice_file_name,fsID,start,end,fold,class\n7-3-0-0.wav,7,0,1,1,dog_bark\n8-2-0-17.wav,8,58.5,59.5,10,siren\n"
    assert layout.build([], {"metadata/UrbanSound8K.csv": table}, "--split-of fold10=test")
    assert layout.read("class", "my_start") == {
        files[0]: ("train", "dog_bark", 0),
        files[1]: ("test", "siren", 58.5),
    }
    assert "start to my_start" in layout.said


def test_speech_commands(layout):
    files = [f"{word}/{speaker}_nohash_0.wav" for word in ("no", "yes") for speaker in "abc"]
    lists = {
        "testing_list.txt": "no/a_nohash_0.wav\n",
        "validation_list.txt": "yes/b_nohash_0.wav\n",
    }
    assert layout.build(files, lists)
    expected = {name: ("train", name.partition("/")[0]) for name in files}
    assert layout.read("label") == expected | {files[0]: ("test", "no"), files[4]: ("valid", "yes")}
    assert "Splits come from the lists testing_list.txt, validation_list.txt" in layout.said


def test_maestro(layout):
    rows = [
        f'Bach,"Prelude, No. {n}",{split},2004,2004/p{n}.midi,2004/p{n}.wav,698.661160313'
        for n, split in enumerate(["train", "validation", "test"])
    ]
    table = "composer,title,split,year,midi_filename,audio_filename,duration\n" + "\n".join(rows)
    same = json.dumps({"audio_filename": {n: f"2004/p{n}.wav" for n in range(3)}})
    files, others = (
        [f"2004/p{n}.wav" for n in range(3)],
        {"m.csv": table, "m.json": same, "2004/p0.midi": b"MThd\0"},
    )
    assert not layout.build(files, others, "--labels m.csv --splits 80,10,10")
    assert "Drop --splits" in layout.said
    assert not layout.build([])
    assert layout.follow("--ignore .*")
    assert list(layout.read("duration").values()) == [
        (s, 698.661160313) for s in ("train", "valid", "test")
    ]


def test_fsd50k(layout):
    tables = {
        "truth/dev.csv": 'fname,labels,split\n63,"Guitar,Music",train\n136,"Bark,Dog",val\n',
        "truth/eval.csv": 'fname,labels\n99,"Dog,Music"\n',
        "truth/vocabulary.csv": "".join(f"{n},Class_{n},/m/0g{n}\n" for n in range(200)),
    }
    assert not layout.build(
        ["FSD50K.dev_audio/63.wav", "FSD50K.dev_audio/136.wav", "FSD50K.eval_audio/99.wav"], tables
    )
    assert not layout.follow(r"--column labels=classes")
    assert layout.follow(r"--ignore .*"), layout.said
    assert layout.read("labels") == {
        "FSD50K.dev_audio/63.wav": ("train", ["Guitar", "Music"]),
        "FSD50K.dev_audio/136.wav": ("valid", ["Bark", "Dog"]),
        "FSD50K.eval_audio/99.wav": ("test", ["Dog", "Music"]),
    }
    windows = nw.windows("x/w8000_h8000", "test", data_dir=layout.data)
    assert windows.where(labels="dog")[0]["labels"].tolist() == [False, True, False, True]
    assert len(windows.exclude(labels=["Bark", "Guitar"])) == 2
    assert_same(load_all("x/w8000_h8000", layout.data, "test"), windows[:])


def test_common_voice(layout):
    sentences = ['"Hello," he said.', '"No', "今天天气很好", "Fine."]
    rows = [f"c{n}\tcv_{n}.wav\t{text}\n" for n, text in enumerate(sentences)]
    parts = {
        "train": rows[:1],
        "dev": rows[1:2],
        "test": rows[2:3],
        "validated": rows[:3],
        "other": rows[3:],
    }
    tables = {
        f"{name}.tsv": "client_id\tpath\tsentence\n" + "".join(some) for name, some in parts.items()
    }
    assert not layout.build([f"clips/cv_{n}.wav" for n in range(4)], tables)
    assert "--skip-bad" not in layout.said
    assert layout.build([], flags="--ignore cv_3.wav")
    assert list(layout.read("sentence").values()) == list(
        zip(("train", "valid", "test"), sentences, strict=False)
    )
    assert layout.kinds["sentence"] == "text"


def test_librispeech(layout):
    chapters = {
        "train-clean-100/19/198": "19-198",
        "dev-clean/84/121": "84-121",
        "test-other/61/709": "61-709",
    }
    files = [f"LibriSpeech/{folder}/{name}-0000.wav" for folder, name in chapters.items()]
    texts = {
        f"LibriSpeech/{f}/{n}.trans.txt": f"{n}-0000 IT'S CHAPTER {n}\n"
        for f, n in chapters.items()
    }
    assert not layout.build(files, texts | {"LibriSpeech/SPEAKERS.TXT": ";ID |SEX\n19 | F\n"})
    assert "has no header" in layout.said
    assert not layout.follow(r"--header file_name,text")
    assert layout.follow(r"--ignore .*")
    assert list(layout.read("text").values()) == [
        (split, f"IT'S CHAPTER {name}")
        for split, name in zip(("train", "valid", "test"), chapters.values(), strict=True)
    ]


def test_ljspeech(layout):
    table = 'LJ001-0001|"Printing, in|"Printing, in\nLJ001-0002|the only sense"|the only sense"\n'
    assert not layout.build(["wavs/LJ001-0001.wav", "wavs/LJ001-0002.wav"], {"metadata.csv": table})
    assert layout.build([], {"metadata.csv": "id|text|normalized_text\n" + table})
    assert [text for _, text in layout.read("text").values()] == [
        '"Printing, in',
        'the only sense"',
    ]


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_a_hugging_face_audiofolder(layout, kind):
    for split, text in (("train", "one two three four"), ("test", "five six seven eight")):
        row, path = (
            {"file_name": "a.wav", "text": text, "n": 3},
            layout.source / f"data/{split}/metadata.{kind}",
        )
        path.parent.mkdir(parents=True)
        if kind == "parquet":
            pyarrow.parquet.write_table(pa.Table.from_pylist([row]), path)
        else:
            path.write_text(
                json.dumps(row) if kind == "jsonl" else f"file_name,text,n\na.wav,{text},3\n"
            )
    assert layout.build(["data/train/a.wav", "data/test/a.wav"])
    assert list(layout.read("text", "n").values()) == [
        ("train", "one two three four", 3),
        ("test", "five six seven eight", 3),
    ]


@pytest.mark.parametrize(
    "expected",
    [
        {"all/training/dog/a.wav": ("train", "dog"), "all/testing/train/b.wav": ("test", "train")},
        {"dog/train/a.wav": ("train", "dog"), "cat/TestSet/b.wav": ("test", "cat")},
        {"train_whistle/a.wav": ("train", "train_whistle"), "dog/b.wav": ("train", "dog")},
        {"x/train_01.wav": ("train", "x"), "y/test_01.wav": ("test", "y")},
    ],
)
def test_split_folders_at_any_level(layout, expected):
    assert layout.build(list(expected))
    assert layout.read("label") == expected


@pytest.mark.parametrize(
    ("files", "advice", "splits"),
    [
        (["dev/a.wav", "eval/b.wav"], r"--split-of dev=train", ["train", "test"]),
        (["train/a.wav", "holdout/b.wav"], r"--split-of holdout=test", ["train", "test"]),
        (["train/a.wav", "car/b.wav"], r"--split-of train=none", ["train", "train"]),
    ],
)
def test_what_cannot_be_placed_names_the_flag(layout, files, advice, splits):
    assert not layout.build(files)
    assert layout.follow(advice)
    assert [layout.read()[name][0] for name in files] == splits


def test_numbered_folders_are_their_numbers_and_a_shared_one_is_no_label(layout, tmp_path):
    assert layout.build([f"{n}/a.wav" for n in range(12)])
    assert nw.windows("x/notes", data_dir=layout.data).where(id="10/a.wav")[0]["label"] == 10
    other = Layout(tmp_path / "other")
    assert other.build(["audio/a.wav", "audio/b.wav"])
    assert other.kinds == {}


@pytest.mark.parametrize(
    ("title", "cells", "advice", "values"),
    [
        ("label", ['"3,17"', "4"], "--column label=classes", [["3", "17"], ["4"]]),
        ("code", ['"1,10"', '"1,1"'], "--column code=classes", [["1", "10"], ["1"]]),
        ("gain", ['"1,5"', '"2,25"'], "--column gain=float", [1.5, 2.25]),
        ("release", ["1.10", "1.1"], "--column release=class", ["1.10", "1.1"]),
        ("time", ["1700000001.5", "1700000002.5"], None, [1700000001.5, 1700000002.5]),
        ("serial", ["20000001", ""], None, [20000001, pytest.approx(np.nan, nan_ok=True)]),
    ],
)
def test_cells_keep_their_meaning(layout, title, cells, advice, values):
    table = f"file,{title}\na.wav,{cells[0]}\nb.wav,{cells[1]}\n"
    assert layout.build(["a.wav", "b.wav"], {"labels.csv": table}) == (advice is None)
    assert advice is None or layout.follow(advice)
    assert [layout.read(title)[name][1] for name in ("a.wav", "b.wav")] == values


def test_chinese_transcripts_are_text_and_chinese_names_are_classes(layout):
    assert layout.build(
        ["a.wav", "b.wav"],
        {"t.csv": "file,said,animal\na.wav,今天天气很好,狗\nb.wav,我们去公园散步,猫\n"},
    )
    assert layout.kinds == {"animal": "class", "said": "text"}


@pytest.mark.parametrize(
    "files",
    [
        {
            "meta.tsv": "filename\tonset\toffset\tevent_label\na.wav\t0.1\t0.3\tdog\nb.wav\t0.2\t0.9\tcat\n"
        },
        {"meta.csv": "file,start,end,label\na.wav,0,1,dog\na.wav,1,2,cat\nb.wav,0,1,dog\n"},
        {"a.txt": "0.100000\t0.300000\tdog\n"},
        {
            "a.Table.1.selections.txt": "Selection\tView\tBegin Time (s)\tEnd Time (s)\n1\tWaveform\t0.1\t0.3\n"
        },
    ],
    ids=["DCASE", "several rows", "Audacity", "Raven"],
)
def test_timed_labels_point_to_the_recipe(layout, files):
    assert not layout.build(["a.wav", "b.wav"], files)
    assert "Timed events" in layout.said
    assert "## Timed events" in (ROOT / "docs/features.md").read_text()
    assert layout.build([], flags="--labels folders")


def test_thousands_of_unmatched_rows_fit_on_a_screen(layout):
    table = "file,label\n" + "".join(f"clip{n}.wav,dog\n" for n in range(8732))
    assert not layout.build(["clip1.wav"], {"t.csv": table})
    assert "No file fits 8,731 rows" in layout.said
    assert layout.follow("--skip-bad")


def test_identical_recordings_within_a_split_are_reported(layout):
    clips(layout.source, ["b.wav"], 16000)
    assert layout.build(["a.wav"])
    assert "Identical audio in one split, 1 time: a.wav (train) = b.wav (train)" in layout.said


@pytest.mark.parametrize(
    "rename",
    [
        lambda name: f"extra/level/{name}",
        lambda name: name.replace("nsynth-", "nsynth_"),
        lambda name: name.replace("nsynth-", "").replace("audio/", ""),
    ],
    ids=["extra level", "underscore", "flat"],
)
@pytest.mark.parametrize("zipped", [False, True])
def test_other_peoples_copies_of_nsynth(tmp_path, rename, zipped):
    files = {rename(name): content for name, content in dummy_files().items()}
    source = tmp_path / "copy.zip" if zipped else write_files(tmp_path / "copy", files)
    if zipped:
        with zipfile.ZipFile(source, "w") as archive:
            for name, content in files.items():
                archive.writestr(name, content)
    copy = nw.build("notes", source=source, name="a", data_dir=tmp_path)
    assert fingerprint(copy) == fingerprint(
        nw.build("notes", source=ROOT / "dummy_data", name="b", data_dir=tmp_path)
    )


def test_some_notes_with_the_full_examples_json(layout):
    note = "guitar_synthetic_002-045-100"
    entry = json.loads(dummy_files()["nsynth-test/examples.json"])[note]
    entries = {note: entry} | {f"other{n}": entry for n in range(4095)}
    assert layout.build([f"{note}.wav"], {"examples.json": json.dumps(entries)})
    assert layout.read("pitch") == {note: ("test", 45)}
    assert "no file: 4,095 of test" in layout.said


def test_an_ascii_locale(tmp_path):
    source = write_files(
        clips(tmp_path / "in", ["a.wav"]), {"t.csv": "file,género\na.wav,canción\n"}
    )
    env = {"LC_ALL": "C", "PYTHONUTF8": 0, "PYTHONCOERCECLOCALE": 0, "TFDS_DATA_DIR": tmp_path}
    cli("build", "notes", "--source", source, "--name", "x", env=env)
    cli("verify", "x", env=env)
    assert nw.windows("x", data_dir=tmp_path).class_names("género") == ("canción",)


@pytest.mark.parametrize("spelling", ["Jazz", "jazz.", "\uff4aazz"])
def test_a_class_in_two_spellings_stops_the_build(layout, spelling):
    table = f"file_name,genre\na.wav,jazz\nb.wav,{spelling}\n"
    assert not layout.build(["a.wav", "b.wav"], {"metadata.csv": table})
    assert "Spell them alike" in layout.said


def test_an_empty_table_stops_the_build(layout):
    assert not layout.build(["x/a.wav", "y/b.wav"], {"metadata.csv": ""})
    assert layout.follow("--ignore /metadata.csv")
    assert layout.read("label") == {"x/a.wav": ("train", "x"), "y/b.wav": ("train", "y")}
