"""The manual's commands for well-known datasets, on small synthetic copies of their layouts."""

import re
import runpy
import shlex

import pandas as pd
import pytest
from click.testing import CliRunner

import nsynth_windowed as nw
from nsynth_windowed.cli import main

from support import ROOT, SHARED, clips, recordings_of, write_files

PAGE = (ROOT / "docs/layouts.md").read_text().partition("## Well-known datasets")[2]
FLAGS = dict(re.findall(r"^\| (.*?) \| `(.*?)`", PAGE, re.M))
# For each: the labels to look at, each audio file's split and those labels, and the other files.
LAYOUTS = {
    "Clotho": (
        ["caption_1"],
        {
            "development/ Wind.wav": ("train", "It blows."),
            "validation/Rain.wav": ("valid", "It pours."),
            "evaluation/Rain.wav": ("test", "It drips."),
        },
        {
            "clotho_captions_development.csv": "file_name,caption_1\n Wind.wav,It blows.\n",
            "clotho_captions_validation.csv": "file_name,caption_1\nRain.wav,It pours.\n",
            "clotho_captions_evaluation.csv": "file_name,caption_1\nRain.wav,It drips.\n",
        },
    ),
    "CREMA-D": (
        ["actor", "emotion"],
        {"AudioWAV/1001_IEO_ANG_HI.wav": ("train", 1001, "ANG")},
        {
            "AudioMP3/1001_IEO_ANG_HI.mp3": b"",
            "VideoFlash/1001_IEO_ANG_HI.flv": b"",
            "VideoDemographics.csv": '"ActorID","Age"\n1001,44\n',
        },
    ),
    "ESC-50": (
        ["category", "fold"],
        {"audio/1-1-A-0.wav": ("train", "dog", 1), "audio/2-2-A-45.wav": ("train", "train", 2)},
        {
            "meta/esc50.csv": "filename,fold,category\n1-1-A-0.wav,1,dog\n2-2-A-45.wav,2,train\n",
            "meta/esc50-human.xlsx": b"PK\3\4\xff",
        },
    ),
    "Free Spoken Digit": (
        ["digit", "speaker"],
        {
            "recordings/7_ann_0.wav": ("valid", 7, "ann"),
            "recordings/8_bob_0.wav": ("train", 8, "bob"),
        },
        {"metadata.py": "", "pip_requirements.txt": "scipy\n"},
    ),
    "FSD50K": (
        ["labels"],
        {
            "FSD50K.dev_audio/63.wav": ("train", ["Guitar", "Music"]),
            "FSD50K.dev_audio/136.wav": ("valid", ["Dog"]),
            "FSD50K.eval_audio/99.wav": ("test", ["Dog", "Music"]),
        },
        {
            "truth/dev.csv": 'fname,labels,mids,split\n63,"Guitar,Music",m,train\n136,Dog,m,val\n',
            "truth/eval.csv": 'fname,labels,mids\n99,"Dog,Music",m\n',
            "truth/vocabulary.csv": "".join(f"{n},Class_{n},/m/0g{n}\n" for n in range(200)),
            "FSD50K.metadata/collection_dev.csv": "fname,labels\n63,Guitar\n",
        },
    ),
    "Groove": (
        ["drummer", "my_id"],
        {
            "d1/eval_session/1_funk.wav": ("test", "d1", "a"),
            "d1/s1/1_pop.wav": ("train", "d1", "b"),
        },
        {
            "info.csv": "drummer,id,midi_filename,audio_filename,split\n"
            "d1,a,d1/eval_session/1_funk.mid,d1/eval_session/1_funk.wav,test\n"
            "d1,b,d1/s1/1_pop.mid,d1/s1/1_pop.wav,train\nd1,c,d1/s1/2_pop.mid,,train\n",
            "d1/eval_session/1_funk.mid": b"MThd\0",
            "d1/eval_session/2_funk.mid": b"MThd\0",
        },
    ),
    "GTZAN": (
        ["label"],
        {"blues/blues.00000.wav": ("train", "blues"), "rock/rock.00000.wav": ("train", "rock")},
        {"bl.mf": "/home/genres/blues/blues.00000.wav\n"},
    ),
    "LibriSpeech": (
        ["speaker", "text"],
        {
            "train-clean-100/19/198/19-198-0000.flac": ("train", 19, "IT'S ONE"),
            "dev-clean/84/121/84-121-0000.flac": ("valid", 84, "IT'S TWO"),
        },
        {
            "train-clean-100/19/198/19-198.trans.txt": "19-198-0000 IT'S ONE\n",
            "dev-clean/84/121/84-121.trans.txt": "84-121-0000 IT'S TWO\n",
            **dict.fromkeys(
                ["SPEAKERS.TXT", "CHAPTERS.TXT", "BOOKS.TXT"],
                ";ID |SEX\n19 | F | |A|B\n84 | M | C\n",
            ),
        },
    ),
    "LJSpeech": (
        ["text"],
        {"wavs/LJ001-0001.wav": ("train", '"One, in'), "wavs/LJ001-0002.wav": ("train", 'two"')},
        {"metadata.csv": 'LJ001-0001|"One, in|"One, in\nLJ001-0002|two"|two"\n'},
    ),
    "MAESTRO": (
        ["duration"],
        {"2004/a.wav": ("train", 698.661160313), "2004/b.wav": ("valid", 1.5)},
        {
            "maestro-v3.0.0.csv": "split,midi_filename,audio_filename,duration\n"
            "train,2004/a.midi,2004/a.wav,698.661160313\nvalidation,2004/b.midi,2004/b.wav,1.5\n",
            "maestro-v3.0.0.json": '{"split": {"0": "train", "1": "validation"}}',
            "2004/a.midi": b"MThd\0",
        },
    ),
    "RAVDESS": (
        ["emotion", "actor"],
        {
            "Actor_01/03-01-05-01-01-01-01.wav": ("train", "05", "01"),
            "Actor_12/03-01-08-02-02-01-12.wav": ("train", "08", "12"),
        },
        {},
    ),
    "Speech Commands": (
        ["label", "speaker"],
        {
            "no/a_nohash_0.wav": ("test", "no", "a"),
            "no/b_nohash_0.wav": ("valid", "no", "b"),
            "yes/c_nohash_0.wav": ("train", "yes", "c"),
        },
        {
            "testing_list.txt": "no/a_nohash_0.wav\n",
            "validation_list.txt": "no/b_nohash_0.wav\n",
            "_background_noise_/README.md": "",
        },
    ),
    "UrbanSound8K": (
        ["class", "my_start"],
        {
            "audio/fold1/7-3.wav": ("train", "dog", 0),
            "audio/fold10/8-2.wav": ("train", "car", 58.5),
        },
        {
            "metadata/UrbanSound8K.csv": "slice_file_name,start,end,fold,class\n"
            "7-3.wav,0,1,1,dog\n8-2.wav,58.5,59.5,10,car\n",
        },
    ),
    "VCTK": (
        ["speaker", "line"],
        {"wav48/p225/p225_001_mic1.flac": ("train", "p225", "001")},
        {"wav48/p225/p225_001_mic2.flac": b"", "txt/p225/p225_001.txt": "Hello.\n"},
    ),
}


def build(source, data_dir, flags=""):
    line = f"build notes --source {source} --name x --data-dir {data_dir} --num-shards 1 {flags}"
    return CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)


@pytest.mark.parametrize("dataset", sorted(FLAGS | LAYOUTS))
def test_the_manuals_flags(tmp_path, dataset):
    labels, expected, others = LAYOUTS[dataset]
    result = build(
        write_files(clips(tmp_path / "in", expected, 16000), others), tmp_path, FLAGS[dataset]
    )
    assert result.exit_code == 0, result.output
    assert recordings_of(tmp_path / "x/notes/1.0.0", *labels) == expected


def test_the_manuals_pandas(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "data"))
    solos = ["Medley-solos-DB_training-0_a-1.wav", "Medley-solos-DB_test-4_b-2.wav"]
    facts = "subset,instrument,song_id,uuid4\ntest,piano,2,b-2\ntraining,clarinet,1,a-1\n"
    write_files(clips(tmp_path / "medley", solos), {"Medley-solos-DB_metadata.csv": facts})
    tables = {
        f"{name}.tsv": f'client_id\tpath\tsentence\nc{n}\t{name[0]}{n}.mp3\t"No {n}\n'
        for n, name in enumerate(["train", "dev", "test", "other"])
    }
    write_files(
        clips(tmp_path / "voice/clips", ["t0.mp3", "d1.mp3", "t2.mp3", "o3.mp3"]).parent, tables
    )
    _, chapters, texts = LAYOUTS["LibriSpeech"]
    write_files(clips(tmp_path / "libri", chapters), texts)
    exec(re.search(r"```py\n(.*?)```", PAGE, re.S)[1], {"nw": nw, "pd": pd})
    assert recordings_of(tmp_path / "data/medley/notes/1.0.0", "instrument") == {
        solos[0]: ("train", "clarinet"),
        solos[1]: ("test", "piano"),
    }
    speakers = recordings_of(tmp_path / "data/libri/notes/1.0.0", "sex")
    assert list(speakers.values()) == [("train", "F"), ("valid", "M")]
    assert recordings_of(tmp_path / "data/voice/notes/1.0.0", "sentence") == {
        "clips/t0.mp3": ("train", '"No 0'),
        "clips/d1.mp3": ("valid", '"No 1'),
        "clips/t2.mp3": ("test", '"No 2'),
    }


def test_odd_layouts_are_right_or_stop_whatever_advice_is_followed(tmp_path):
    if not (SHARED / "cases/layouts.py").exists():
        pytest.skip(f"no layouts in {SHARED}; set NSYNTH_WINDOWED_SHARED")
    built = 0
    for name, write in runpy.run_path(SHARED / "cases/layouts.py")["LAYOUTS"].items():
        right, flags = write(tmp_path / name / "in"), ""
        for _ in range(3):
            result = build(tmp_path / name / "in", tmp_path / name, flags)
            flags += " ".join(["", *re.findall(r"^  (--.*)", result.output, re.M)])
        if result.exit_code == 0:
            built += 1
            found = recordings_of(tmp_path / name / "x/notes/1.0.0", *list(right[0])[2:])
            assert found == {row["file_name"]: tuple(row.values())[1:] for row in right}, name
    assert built >= 6
