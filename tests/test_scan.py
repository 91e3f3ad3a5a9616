"""A scan accounts for all of a folder, or says what it doubts. Its table builds the same."""

import csv
import json
import os
import re
import shlex
import shutil
import unicodedata

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import nsynth_windowed as nw
from nsynth_windowed.cli import main
from nsynth_windowed.sources.layout import placing, scan

from support import ROOT, cli, clips, fingerprint, manifest, recordings_of, write_files

SIX = [f"{number}.wav" for number in range(1, 7)]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def make(audio, others=None):
        return write_files(clips(tmp_path / "in", audio, 16000), others or {})

    return make


@pytest.fixture
def build(tmp_path):
    def build_from(source, name="x", **options):
        data_dir = tmp_path / "data"
        return nw.build(
            "notes", source=source, name=name, data_dir=data_dir, num_shards=1, workers=1, **options
        )

    return build_from


def command(line):
    return CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)


def lines(*rows):
    return "".join(f"{row}\n" for row in rows)


# Each has its audio files, its other files, and a part of what its doubt says.
DOUBTFUL = {
    "a counter beside the files": (
        SIX[:2],
        {"t.csv": "id,recording,bird\n1,2,owl\n2,1,jay\n"},
        "by id or recording",
    ),
    "a counter, and files by other names": (
        SIX[:2],
        {"t.csv": "id,file,bird\n1,b,owl\n2,a,jay\n"},
        "t.csv is not used",
    ),
    "flags for splits": (SIX[:2], {"t.csv": "file,is_test\n1.wav,0\n2.wav,1\n"}, "may flag"),
    "a folder beside a split": (["train_set/a.wav", "secret/b.wav"], {}, "outside them"),
    "a name that only looks like a split": (["a/1.wav", "test_tones/2.wav"], {}, "test_tones"),
    "a split's word beside its like": (["train_clean/1.wav", "final_clean/2.wav"], {}, "train_c"),
    "some files named for a split": (["1.wav", "test_1.wav", "test_2.wav"], {}, "outside them"),
    "a list of other paths": (["a/1.wav"], {"test.txt": "/old/place/1.flac\n"}, "test.txt"),
    "a list with no reason": (SIX, {"bad.txt": "1.wav\n"}, "bad.txt is not used"),
    "a file in two lists": (SIX[:2], {"train.txt": lines(*SIX[:2]), "dev.txt": "1.wav\n"}, "two"),
    "train within test": (["test/1.wav"], {"t.csv": "file,split\n1.wav,train\n"}, "two splits"),
    "splits by number": (SIX[:2], {"t.csv": "file,split\n1.wav,0\n2.wav,1\n"}, "'0' in the col"),
    "a table named for splits": (SIX[:2], {"split.csv": "file,x\n1.wav,0\n2.wav,2\n"}, "splits"),
    "labels beside each file": (SIX[:1], {"1.lab": "dog"}, "labels of one recording"),
    "a table of speakers": (["7/a.wav", "8/b.wav"], {"s.txt": "7 F\n8 M\n"}, "s.txt is not used"),
    "a workbook": (SIX[:1], {"labels.xlsx": b"PK\3\4\xff"}, "CSV UTF-8"),
    "other folders in test": (
        ["train/cat/1.wav", "train/dog/2.wav", "test/part1/3.wav", "test/part2/4.wav"],
        {},
        "may be no classes",
    ),
    "a split within train": (["train/cat/1.wav", "train/val/2.wav", "test/cat/3.wav"], {}, "val"),
    "most files named for splits": (["train_a.wav", "test_b.wav", "noise.wav"], {}, "outside"),
    "splits among other values": (
        SIX[:3],
        {"t.csv": "file,group\n1.wav,train\n2.wav,test\n3.wav,unused\n"},
        "'unused' in the column group",
    ),
    "a lone table with a split's word": (SIX[:1], {"ear_test.csv": "file,x\n1.wav,a\n"}, "plain"),
    "answers to fill in": (SIX[:1], {"sample_submission.csv": "fname,label\n1,cat\n"}, "not used"),
    "a table called like a notice": (SIX[:1], {"authors.jsonl": '{"a": "b"}'}, "not used"),
    "Unicode text": (SIX[:1], {"t.txt": "file\tx\n1.wav\ta\n".encode("utf-16")}, "CSV UTF-8"),
    "segments in no unit": (SIX[:1], {"t.csv": "file,start,end\n1.wav,800,1600\n"}, "times"),
    "folders of actors": (["Actor_01/a.wav", "Actor_02/b.wav"], {}, "may be no classes"),
    "segments": (
        SIX[:1],
        {"m.jsonl": '{"path": "1.wav", "offset": 0.5, "duration": 0.2}'},
        "times",
    ),
    "segments in samples": (
        SIX[:1],
        {"t.csv": "file,start_sample,end_sample\n1.wav,800,1600\n"},
        "times",
    ),
    "stems in a folder": (["s/mixture.wav", "s/bass.wav"], {}, "stems"),
    "stems in two folders": (["clean/1.wav", "noisy/1.wav"], {}, "stems"),
    "stems in a column": (SIX[:1], {"t.csv": "file_name,dry_file_name\n1.wav,x.wav\n"}, "stems"),
}


@pytest.mark.parametrize("case", DOUBTFUL)
def test_a_doubt_stops_a_build_and_not_a_scan(folder, build, case):
    audio, others, doubt = DOUBTFUL[case]
    source = folder(audio, others)
    with pytest.raises(nw.SourceError, match=doubt) as error:
        build(source)
    assert "skip_bad" not in str(error.value)
    assert str(error.value).endswith(f"nw.scan({str(source)!r}, out='recordings.csv')")
    table = nw.scan(source, out="recordings.csv")
    assert sorted(table.id) == sorted(audio)
    assert re.search(doubt, " ".join(table.attrs["doubts"]))


@pytest.mark.parametrize(
    "case", ["flags for splits", "a file in two lists", "splits by number", "segments"]
)
def test_a_doubt_that_shows_in_the_table_stops_that_too(folder, build, case):
    for table in (nw.scan(folder(*DOUBTFUL[case][:2]), out="t.csv"), "t.csv"):
        with pytest.raises(nw.SourceError, match=r"may flag|has no split|times"):
            build(table)


def test_ordinary_folders_need_no_flags(folder, build):
    extras = ["a/cover.jpg", "a.m3u", "b/rip.log", "b/a.cue", "README", "Thumbs.db", "LICENSE.txt"]
    audio = ["a/Night Train/01 Mix.wav", "b/x/01.wav", "train_whistle/01.wav"]
    built = build(folder(audio, dict.fromkeys(extras, "01.wav\n")))
    assert recordings_of(built, "label") == {
        name: ("train", name.partition("/")[0]) for name in audio
    }


@pytest.mark.parametrize(
    "expected",
    [
        {"ToyTrain/test/a.wav": "test", "ToyTrain/train/a.wav": "train", "fan/test/a.wav": "test"},
        {"train/test/a.wav": "test", "train/train/a.wav": "train", "car/train/a.wav": "train"},
        {"dev-clean/a.wav": "valid", "train-clean-100/a.wav": "train"},
        {"dev_data/fan/train/a.wav": "train", "dev_data/fan/test/a.wav": "test"},
    ],
)
def test_split_words_count_among_their_like(folder, expected):
    table = nw.scan(folder(list(expected)))
    assert (dict(zip(table.id, table.split, strict=True)), table.attrs["doubts"]) == (expected, [])


@pytest.mark.parametrize("form", ["{0}/{0}/{1}/1.wav", "{0}/audio/{1}/1.wav"])
def test_classes_below_folders_that_say_nothing(folder, form):
    audio = [form.format("train", "cat"), form.format("train", "dog"), form.format("test", ".")]
    table = nw.scan(folder(audio))
    assert (list(table.label), table.attrs["doubts"]) == (["", "cat", "dog"], [])


def test_a_link_that_leads_nowhere_is_a_doubt(folder):
    (folder(["cat/1.wav"]) / "fox").symlink_to("unmounted")
    assert "fox" in nw.scan("in").attrs["doubts"][0]


def test_the_advice_to_ignore_fits_no_table_that_is_used(folder, tmp_path):
    folder(["a/1.wav"], {"metadata.csv": "author\nme\n", "a/metadata.csv": "file,x\n1.wav,y\n"})
    line = "build notes --source in --name x --data-dir data"
    command(f"{line} {re.search('  (--ignore.*)', command(line).output)[1]}")
    assert recordings_of(tmp_path / "data/x/notes/1.0.0", "x") == {"a/1.wav": ("train", "y")}


@pytest.mark.parametrize(
    "other",
    [
        "file,split,é\n1.wav,train,a\n2.wav,test,a\n".encode("latin-1"),
        "1.wav,train\n2.wav,test\n",
        "file,is_test\n1.wav,0\n2.wav,1\n",
        '{"train": ["1.wav"], "test": ["2.wav"]}',
    ],
)
def test_choosing_labels_passes_over_nothing_with_splits(folder, build, other):
    with pytest.raises(nw.SourceError, match=r"meta\.csv"):
        build(folder(SIX[:2], {"meta.csv": other}), labels="folders")


def test_a_column_that_is_given_the_role_outranks_folders(folder, build):
    table = "file,split\na.wav,test\nb.wav,train\n"
    built = build(
        folder(["train/a.wav", "test/b.wav"], {"t.csv": table}), columns={"split": "split"}
    )
    assert recordings_of(built) == {"train/a.wav": ("test",), "test/b.wav": ("train",)}


def test_a_dataset_can_move_from_its_folder_to_its_table(folder, build):
    source, options = folder(["dev/a.wav", "eval/b.wav"]), {"split_of": {"dev": "train"}}
    before = fingerprint(build(source, **options))
    assert fingerprint(build(nw.scan(source, **options), version="1.1.0")) == before


def test_a_frame_keeps_what_pandas_might_not(folder, build):
    source = folder(SIX[:2], {"t.csv": f"file,n\n1.wav,{2**53 + 1}\n2.wav,\n"})
    table = nw.scan(source).set_index("id", drop=False).assign(**{"Unnamed: 0": [0, 1]})
    built = build(table, columns={"n": "text"})
    assert recordings_of(built, "n")["1.wav"] == ("train", str(2**53 + 1))


def test_a_stop_lists_all_doubts_and_flags_that_settle_them(folder, tmp_path):
    folder(["dev/a.wav", "eval/b.wav"], {"t.txt": "a one two\nb three\n"})
    line = "build notes --source in --name x --data-dir data"
    said = command(line).output
    assert said.count("\n  - ") == 2
    assert command(f"{line} {said.splitlines()[-1]}").exit_code == 0
    assert recordings_of(tmp_path / "data/x/notes/1.0.0", "text") == {
        "dev/a.wav": ("train", "one two"),
        "eval/b.wav": ("test", "three"),
    }


def test_an_archive_that_is_not_unpacked_gets_no_flag(folder, build):
    source = folder(["test/b.wav", "train/a.wav"])
    shutil.make_archive(source / "train", "zip", source, "train")
    shutil.rmtree(source / "train")
    with pytest.raises(nw.SourceError, match="Unpack it there") as error:
        build(source)
    assert "ignore=" not in str(error.value)


def test_skipping_never_loses_a_split(folder, build):
    source = folder(["train/a.wav", "test/b.wav"], {"t.csv": "file,label\na.wav,dog\n"})
    with pytest.raises(nw.SourceError, match=r"no row in t.csv for 1 file \(test/b.wav"):
        build(source, skip_bad=True)


def test_choosing_labels_keeps_the_splits_of_other_tables(folder, build):
    others = {
        "all.csv": lines("file,word", *(f"{name},yes" for name in SIX[:3])),
        "train.csv": "file,word\n1.wav,no\n",
        "test.csv": "file,word\n2.wav,no\n",
        "more.csv": "file,split\n3.wav,val\n",
    }
    assert recordings_of(build(folder(SIX[:3], others), labels="all.csv"), "word") == {
        "1.wav": ("train", "yes"),
        "2.wav": ("test", "yes"),
        "3.wav": ("valid", "yes"),
    }


def test_roles_and_the_splits_of_values(folder, build):
    source = folder(["001.wav", "002.wav"], {"t.csv": "id,recording,part\n1,2,a\n2,1,b\n"})
    options = {
        "columns": {"recording": "file", "part": "split"},
        "split_of": {"a": "train", "b": "test"},
    }
    assert recordings_of(build(source, **options), "my_id") == {
        "001.wav": ("test", 2),
        "002.wav": ("train", 1),
    }


def test_patterns_and_globs(folder, build):
    audio = ["yes/A/3_ann_0.wav", "no/B/4_bob_1.WAV", "no/B/old/x.wav", "extra/[1].wav"]
    source = folder(audio, {"no/notes.txt": "x"})
    options = {"pattern": "{word}/{split}/{digit}_{speaker}_{}.wav"}
    options["split_of"] = {"a": "train", "b": "test"}
    with pytest.raises(nw.SourceError, match="No pattern fits 2 files"):
        build(source, **options)
    built = build(source, ignore=["old", "/extra/[1].wav", "*.TXT"], **options)
    assert recordings_of(built, "word", "digit", "speaker") == {
        audio[0]: ("train", "yes", 3, "ann"),
        audio[1]: ("test", "no", 4, "bob"),
    }
    assert fingerprint(build(source, overwrite=True)) == fingerprint(built)


def test_a_pattern_of_names_keeps_the_class_folders(folder):
    table = nw.scan(folder(["no/ann_1.wav", "yes/bob_1.wav"]), pattern="{speaker}_{}")
    assert table[["speaker", "label"]].values.tolist() == [["ann", "no"], ["bob", "yes"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ignore": "*.mid"}, "fits nothing"),
        ({"pattern": "{a}-{b}.wav"}, "gives no column"),
        ({"pattern": "{}.wav"}, "gives no column"),
        ({"pattern": "{a:zz}.wav"}, "Cannot read"),
        ({"pattern": "{x}_{y}.wav"}, "in several ways"),
        ({"pattern": "{x}_{}.wav"}, "in several ways"),
        ({"pattern": "{stem}.wav"}, "stems"),
        ({"split_of": {"test": "test"}}, "changes nothing"),
        ({"split_of": {"dev": "train"}}, "changes nothing"),
        ({"labels": "README"}, "README is not used"),
        ({"columns": {"t0": "start"}}, "no label"),
    ],
    ids=str,
)
def test_a_flag_with_no_effect_is_refused(folder, build, options, message):
    with pytest.raises(nw.Error, match=message):
        build(folder(["train/a_b_c.wav", "test/b.wav"], {"README": "Hello.\n"}), **options)


RECORDS = [
    {"file": "-a.wav", "say": "=1+1", "n": "7", "v": [0.5, 1], "on": True, "x": 1.234, "@": "a"},
    {"file": "b.wav", "say": " b\r\n", "n": "8", "v": [2.5, 3], "on": None, "x": None, "@": "b"},
]
ROUND_TRIPS = {
    "numbered folders": (["train/1/a.wav", "train/2/a.wav", "test/1/b.wav", "test/c.wav"], {}, {}),
    "classes called like splits": (
        ["train/a.wav", "test/b.wav"],
        {},
        {"split_of": {"train": "none", "test": "none"}},
    ),
    "folders with commas": (["Earth, Wind/a.wav", "true/a.wav"], {}, {}),
    "accents of macOS": ([unicodedata.normalize("NFD", "é/ü.wav"), "b/c.wav"], {}, {}),
    "bytes that are no UTF-8": ([os.fsdecode(b"caf\xe9/a.wav"), "b/c.wav"], {}, {}),
    "a German table": (
        SIX[:2],
        {"t.csv": "Datei;Tempo;ID;Start;Code\n1.wav;1,234;7;3;007\n2.wav;90,5;8;4;\n"},
        {},
    ),
    "asked types": (
        SIX[:2],
        {"t.csv": 'file,tags,word,n,split\n1.wav,"a,b",x,1,train\n2.wav,c,y,2,test\n'},
        {"columns": {"tags": "classes", "word": "text", "n": "float", "split": "class"}},
    ),
    "typed cells": (["-a.wav", "b.wav"], {"t.jsonl": lines(*map(json.dumps, RECORDS))}, {}),
}


@pytest.mark.parametrize("case", [*ROUND_TRIPS, "NSynth"])
def test_a_scanned_table_builds_as_its_folder_does(folder, build, tmp_path, case):
    audio, others, options = ROUND_TRIPS.get(case, ([], {}, {}))
    source = folder(audio, others) if audio else ROOT / "dummy_data"
    (tmp_path / "tables").mkdir()
    frame = nw.scan(source, out="tables/t.csv", **options)
    assert frame.attrs["doubts"] == []
    assert all(map(os.path.isabs, frame.file_name))
    expected = manifest(build(source, **options))
    for name, table in {"frame": frame, "file": "tables/t.csv"}.items():
        found = manifest(build(table, name))
        assert (found["fingerprint"], found["schema"]) == (
            expected["fingerprint"],
            expected["schema"],
        )
        assert found["source"]["kind"] == expected["source"]["kind"]
    with open("tables/t.csv", newline="") as file:
        assert not any(re.match("[=+@]|-[^0-9]", cell) for row in csv.reader(file) for cell in row)


def test_the_command_prints_or_writes_and_replaces_nothing(folder, build, tmp_path):
    source = folder(["cat/a.wav", "dog/b.wav"])
    printed = command("scan in").stdout
    assert printed.splitlines()[:2] == ["file_name,id,label", f"{source}/cat/a.wav,cat/a.wav,cat"]
    before = fingerprint(build(source))
    assert "All is accounted for" in command("scan in --out in/t.csv").stderr
    written = (source / "t.csv").read_text()
    assert written == printed.replace(f"{source}/", "")
    assert "--overwrite" in command("scan in --out in/t.csv").stderr
    assert command("scan in --out in/t.csv --overwrite").exit_code == 0
    assert (source / "t.csv").read_text() == written
    assert fingerprint(build(source, "y")) == before


def test_a_table_in_an_ascii_locale(folder, tmp_path):
    folder(["é/a.wav", "b/b.wav"])
    env = {"LC_ALL": "C", "PYTHONUTF8": 0, "PYTHONCOERCECLOCALE": 0, "TFDS_DATA_DIR": tmp_path}
    cli("scan", "in", "--out", "t.csv", env=env)
    cli("build", "notes", "--source", "t.csv", "--name", "x", "--num-shards", 1, env=env)
    assert nw.windows("x", data_dir=tmp_path).class_names("label") == ("b", "é")


def test_a_table_of_ones_own(folder, build, tmp_path):
    source = folder(["a/1.wav", "b/2.wav"], {"junk.xlsx": b"x"})
    files = [source / "a/1.wav", source / "b/2.wav"]
    frame = pd.DataFrame({"Split": ["Training", "dev"], "v": list(np.eye(2))}, index=files)
    frame = frame.rename_axis("file_name").assign(day=pd.to_datetime(["2020-01-02", None]))
    with pytest.raises(nw.SourceError, match=r"row 2.*not dev"):
        build(frame)
    built = build(frame, split_of={"dev": "valid"})
    assert recordings_of(built, "day") == {
        "a/1.wav": ("train", "2020-01-02 00:00:00"),
        "b/2.wav": ("valid", None),
    }
    assert nw.windows(built, "valid")[0]["v"].tolist() == [0, 1]
    frame["day"] = "never"
    with pytest.raises(nw.SourceError, match="has changed"):
        build(frame)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("path,x\n1.wav,a\n", "path, x.*column file_name"),
        ("file_name\n", "a row for each"),
        ("file_name,x\n1.wav,a\n,b\n", "line 3 has no file_name"),
        ("file_name,x\n1,a\n", "None of the files"),
        ("file_name\n1.wav\n3.wav\n", "3.wav: unreadable"),
        ("file_name\n1.wav\nt.csv\n", "t.csv: no audio file"),
        ("file_name\n1.wav\n./1.wav\n", "line 3 has the same file as .*line 2"),
        ("file_name,id\n1.wav,a\n2.wav,a\n", "line 3 has the same id"),
        ("file_name,split\n1.wav,test\n2.wav,\n", "line 3 has no split"),
        ("file_name,subset\n1.wav,test\n2.wav,train\n", "subset': 'split'"),
        ("file_name,start_seconds,end_seconds\n1.wav,0,1\n", "start and end times"),
        ("file_name,clean_file_name\n1.wav,2.wav\n", "stems"),
    ],
)
def test_a_table_is_applied_strictly(folder, build, table, message):
    with pytest.raises(nw.SourceError, match=message):
        build(folder(SIX[:2], {"t.csv": table}) / "t.csv")


def test_a_rebuild_keeps_what_the_first_scan_decided(folder, build, monkeypatch):
    source = folder(["train/1.wav", "eval/2.wav"], {"t.csv": "take,x\n1.wav,a\n2.wav,b\n"})
    build(source)
    monkeypatch.setattr(placing, "meaning", lambda name: {"eval": "valid"}.get(name, name))
    table = "take,x,path\n1.wav,a,2.wav\n2.wav,b,3.wav\n3.wav,c,1.wav\n"
    folder(["train/1.wav", "eval/2.wav", "eval/3.wav"], {"t.csv": table})
    assert recordings_of(build(source, overwrite=True), "x") == {
        "train/1.wav": ("train", "a"),
        "eval/2.wav": ("test", "b"),
        "eval/3.wav": ("test", "c"),
    }


def test_another_scan_of_the_same_files_cannot_replace_a_dataset(folder, build, monkeypatch):
    source = folder(["a/x/1.wav", "b/y/2.wav"])
    build(source)
    monkeypatch.setattr(scan.patterns, "class_folders", lambda paths: [p[-1] for p in paths])
    with pytest.raises(nw.SourceError, match="would give it other labels or splits"):
        build(source, overwrite=True)
