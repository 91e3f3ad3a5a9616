"""Every option against every kind of source: each has its effect, or is refused."""

import json
import zipfile

import numpy as np
import pytest

import nsynth_windowed as nw

from support import dummy_files, manifest, noise, wav, write_archive, write_files

CLASSES = ("cat", "dog")
NAMES = [f"{CLASSES[n % 2]}/{n}.wav" for n in range(12)]
FILES = {name: wav(noise(n, 800)) for n, name in enumerate(NAMES)}
TABLE = "file_name,label\n" + "".join(f"{name},{name[:3]}\n" for name in NAMES)


def nsynth_files():
    files = dummy_files()
    ((note, entry),) = json.loads(files["nsynth-test/examples.json"]).items()
    notes = {f"nsynth-test/audio/{note}{n}.wav": wav(noise(n, 800)) for n in range(12)}
    entries = json.dumps({f"{note}{n}": entry for n in range(12)}).encode()
    return notes | {"nsynth-test/examples.json": entries}


def recordings():
    return [
        {"id": name, "audio": noise(n, 800), "sample_rate": 16000, "label": name[:3]}
        for n, name in enumerate(NAMES)
    ]


def zipped(folder):
    with zipfile.ZipFile(folder / "in.zip", "w") as archive:
        for name, content in FILES.items():
            archive.writestr(name, content)
    return folder / "in.zip"


def recordings_table(folder):
    nw.scan(SOURCES["folders"](folder), out=folder / "recordings.csv", overwrite=True)
    return folder / "recordings.csv"


def prepared(folder):
    nw.build("notes", source=recordings(), name="parent", data_dir=folder, num_shards=1)
    return "parent"


def selection(folder):
    return nw.windows(f"{prepared(folder)}/notes", data_dir=folder)


SOURCES = {
    "folders": lambda folder: write_files(folder / "in", FILES),
    "table": lambda folder: write_files(folder / "in", FILES | {"t.csv": TABLE}),
    "file": lambda folder: write_files(folder / "in", FILES) / NAMES[0],
    "zip": zipped,
    "nsynth folder": lambda folder: write_files(folder / "in", nsynth_files()),
    "nsynth tar": lambda folder: write_archive(folder / "in.tar.gz", nsynth_files()),
    "name": prepared,
    "selection": selection,
    "iterable": lambda folder: iter(recordings()),
    "mapping": lambda folder: {"train": selection(folder), "test": recordings()},
    "recordings": recordings_table,
    "frame": lambda folder: nw.scan(SOURCES["folders"](folder)),
    "official": lambda folder: None,
}
OWN = SOURCES.keys() - {"official"}
LABELLED = OWN - {"file"}


def label_of(kind):
    return "instrument/family" if "nsynth" in kind else "label"


def labels(folder):
    return {label["name"]: label for label in manifest(folder)["schema"]["labels"]}


def audio(folder):
    return manifest(folder)["schema"]["audio"]


def marked(recording):
    return recording | {"mark": 1}


def is_marked(folder, _):
    return "mark" in labels(folder)


# For each option: its arguments, whether it had its effect, and the sources that must take it.
OPTIONS = {
    "rate": (lambda _: {"rate": 8000}, lambda f, _: audio(f)["rate"] == 8000, OWN),
    "channels": (lambda _: {"channels": 2}, lambda f, _: audio(f)["channels"] == 2, OWN),
    "precision": (
        lambda _: {"precision": "float32"},
        lambda f, _: audio(f)["precision"] == "float32",
        OWN,
    ),
    "splits": (
        lambda _: {"splits": "1,1", "split_by": "id"},
        lambda f, _: list(manifest(f)["splits"]) == ["train", "valid"],
        LABELLED - {"mapping"},
    ),
    "split_by": (
        lambda label: {"split_by": label},
        lambda f, label: manifest(f)["source"]["group"] == label,
        LABELLED,
    ),
    "pattern": (
        lambda _: {"pattern": "{take}.wav"},
        lambda f, _: "take" in labels(f),
        OWN - {"iterable", "name", "selection", "mapping", "recordings", "frame"},
    ),
    "ignore": (
        lambda _: {"ignore": "dog"},
        lambda f, _: len(nw.windows(f)) == 6,
        {"folders", "table", "zip"},
    ),
    "columns file": (lambda _: {"columns": {"nothing": "file"}}, None, set()),
    "split_of": (
        lambda _: {"split_of": {"dog": "valid"}},
        lambda f, _: "valid" in manifest(f)["splits"],
        {"folders", "table", "zip"},
    ),
    "labels": (
        lambda _: {"labels": "t.csv"},
        lambda f, _: manifest(f)["source"]["labels_from"] == "t.csv",
        {"table"},
    ),
    "header": (lambda _: {"header": "file_name,word"}, None, set()),
    "columns text": (
        lambda label: {"columns": {label: "text"}},
        lambda f, label: labels(f)[label]["kind"] == "text",
        LABELLED,
    ),
    "columns classes": (
        lambda label: {"columns": {label: "classes"}},
        lambda f, label: labels(f)[label]["kind"] == "classes",
        LABELLED,
    ),
    "columns skip": (
        lambda label: {"columns": {label: "skip"}},
        lambda f, label: label not in labels(f),
        LABELLED,
    ),
    "columns int": (lambda label: {"columns": {label: "int"}}, None, set()),
    "columns unknown": (lambda _: {"columns": {"nothing": "skip"}}, None, set()),
    "classes": (
        lambda label: {"classes": {label: ["guitar", "dog", "cat"]}},
        lambda f, label: labels(f)[label]["names"] == ["guitar", "dog", "cat"],
        LABELLED,
    ),
    "classes too few": (lambda label: {"classes": {label: ["dog"]}}, None, set()),
    "classes unknown": (lambda _: {"classes": {"nothing": ["a"]}}, None, set()),
    "map": (lambda _: {"map": marked}, is_marked, OWN),
    "map_batch": (
        lambda _: {"map": lambda batch: list(map(marked, batch)), "map_batch": 5},
        is_marked,
        OWN,
    ),
    "map_batch alone": (lambda _: {"map_batch": 5}, None, set()),
    "map_batch built in": (lambda _: {"map": "f0_and_loudness", "map_batch": 5}, None, set()),
    "reuse_mapped alone": (lambda _: {"reuse_mapped": True}, None, set()),
}


def build(kind, folder, **options):
    source = SOURCES[kind](folder)
    name = None if kind == "official" else "x"
    config = "notes_demo" if kind == "official" else "notes"
    return nw.build(config, source=source, name=name, data_dir=folder, num_shards=1, **options)


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.parametrize("option", OPTIONS)
def test_an_option_has_its_effect_or_is_refused(tmp_path, option, kind):
    arguments, has_effect, takers = OPTIONS[option]
    options = arguments(label_of(kind))
    if kind in takers:
        assert has_effect(build(kind, tmp_path, **options), label_of(kind))
    else:
        with pytest.raises((nw.UsageError, nw.SourceError), match=f"{option.split()[0]}|ratios"):
            build(kind, tmp_path, **options)
        assert not (tmp_path / "x/notes/1.0.0").exists()


@pytest.mark.parametrize("kind", ["folders", "table", "nsynth tar", "name", "mapping"])
@pytest.mark.parametrize("option", [name for name in OPTIONS if "map" not in name])
def test_it_is_the_same_under_a_map_that_changes_nothing(tmp_path, option, kind):
    arguments, has_effect, takers = OPTIONS[option]
    options = arguments(label_of(kind)) | {"map": dict, "workers": 1}
    if kind in takers:
        assert has_effect(build(kind, tmp_path, **options), label_of(kind))
    else:
        with pytest.raises((nw.UsageError, nw.SourceError), match=f"{option.split()[0]}|ratios"):
            build(kind, tmp_path, **options)


@pytest.mark.parametrize("kind", sorted(OWN))
def test_reuse_mapped_spares_the_map(tmp_path, kind):
    calls = []
    options = {"map": lambda one: calls.append(one["id"]) or one, "workers": 1}
    build(kind, tmp_path, **options)
    first = len(calls)
    build(kind, tmp_path, overwrite=True, reuse_mapped=True, **options)
    assert len(calls) == first > 0


@pytest.mark.parametrize(
    "kind", ["folders", "table", "zip", "nsynth folder", "nsynth tar", "iterable"]
)
def test_skip_bad_leaves_out_what_else_stops_the_build(tmp_path, monkeypatch, kind):
    bad = wav(np.array([0, np.nan]), subtype="FLOAT")
    monkeypatch.setitem(FILES, NAMES[0], bad)
    files = nsynth_files()
    files[next(iter(files))] = bad
    source = {
        "nsynth folder": lambda folder: write_files(folder / "in", files),
        "nsynth tar": lambda folder: write_archive(folder / "in.tar.gz", files),
        "iterable": lambda _: [*recordings()[1:], recordings()[0] | {"audio": np.array([np.nan])}],
    }.get(kind, SOURCES[kind])(tmp_path)
    options = {"source": source, "name": "x", "data_dir": tmp_path, "num_shards": 1}
    with pytest.raises(nw.SourceError):
        nw.build("notes", **options)
    assert len(nw.windows(nw.build("notes", skip_bad=True, **options))) == 11


def test_header_names_the_columns_of_a_table_that_has_none(tmp_path):
    source = write_files(tmp_path / "in", FILES | {"t.csv": TABLE.partition("\n")[2]})
    folder = nw.build("notes", source=source, name="x", data_dir=tmp_path, header="file_name,word")
    assert list(labels(folder)) == ["word"]


def test_a_header_that_is_no_longer_needed_can_be_taken_back(tmp_path):
    source = write_files(tmp_path / "in", FILES | {"t.csv": TABLE.partition("\n")[2]})
    options = {"source": source, "name": "x", "data_dir": tmp_path, "overwrite": True}
    nw.build("notes", header="file_name,word", **options)
    write_files(source, {"t.csv": TABLE})
    with pytest.raises(nw.UsageError, match="header='none'"):
        nw.build("notes", **options)
    nw.build("notes", header="none", **options)
    assert list(labels(nw.build("notes", **options))) == ["label"]
