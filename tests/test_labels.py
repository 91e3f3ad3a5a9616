"""Labels keep their values and their classes' numbers, and settings are only what was asked."""

import ast
import datetime
import enum
import json
import re
import shlex
import shutil

import numpy as np
import pandas
import pytest

import nsynth_windowed as nw

from support import ROOT, cli, clips, fingerprint, manifest, noise, run, wav, write_files

ANIMALS = ["cat/a.wav", "dog/b.wav", "owl/c.wav"]


@pytest.fixture
def build(tmp_path):
    def build_notes(source, **options):
        usual = {"name": "x", "data_dir": tmp_path / "data", "num_shards": 1}
        return nw.build("notes", source=source, **usual | options)

    return build_notes


@pytest.fixture
def animals(tmp_path):
    return clips(tmp_path / "in", ANIMALS)


def with_values(*values, name="value"):
    return [
        {"id": f"r{n}", "audio": noise(n, 100), "sample_rate": 8000, name: value}
        for n, value in enumerate(values)
    ]


def named(folder, label="label", split="train"):
    rows = nw.windows(folder, split).named_table.to_pylist()
    return [row[label] for row in sorted(rows, key=lambda row: row["id"])]


def classes(folder, label="label"):
    return nw.windows(folder).class_names(label)


@pytest.mark.parametrize("is_prepared", [False, True])
def test_a_map_that_relabels_some_recordings_keeps_the_others_names(build, animals, is_prepared):
    source = build(animals, name="parent") if is_prepared else animals
    folder = build(source, map=lambda r: r | ({"label": "other"} if r["label"] == 2 else {}))
    assert named(folder) == list(classes(folder)) == ["cat", "dog", "other"]


def test_a_map_that_only_drops_or_moves_recordings_keeps_all_numbers(build, animals):
    folder = build(animals, map=lambda r: r | {"label": 2} if r["label"] else None)
    assert (named(folder), classes(folder)) == (["owl", "owl"], ("cat", "dog", "owl"))
    with pytest.raises(nw.SourceError, match=r"'label' of owl/c\.wav is 3.* 3 classes"):
        build(animals, map=lambda r: r | {"label": r["label"] + 1}, name="beyond")


def test_a_map_gets_and_returns_several_classes_as_flags_or_names(build):
    def function(recording):
        return recording | ({"value": ["z", "a"]} if recording["value"].all() else {})

    assert named(build(with_values(["b"], ["a", "b"]), map=function), "value") == [
        ["b"],
        ["a", "z"],
    ]


@pytest.mark.parametrize("given", [["dog", "ant"], [1, "ant"]], ids=str)
def test_a_selection_beside_an_iterable_gives_each_class_one_number(build, animals, given):
    selection = nw.windows(build(animals, name="parent"))
    folder = build({"train": selection, "test": with_values(*given, name="label")}, rate=8000)
    assert classes(folder) == ("cat", "dog", "owl", "ant")
    assert (named(folder), named(folder, split="test")) == (["cat", "dog", "owl"], ["dog", "ant"])


def test_selections_of_differently_numbered_datasets_meet_by_name(build, animals, tmp_path):
    first = nw.windows(build(animals, name="first"))
    second = nw.windows(build(clips(tmp_path / "b", ["dog/a.wav", "yak/b.wav"]), name="second"))
    folder = build({"train": first, "test": second})
    assert sorted(nw.windows(folder, "test")[:]["label"]) == [1, 3]


@pytest.mark.parametrize("change", ["--version 1.1.0", "--overwrite"])
@pytest.mark.parametrize("more", ["", "--map builtins:dict"], ids=["plain", "mapped"])
def test_a_new_class_that_would_renumber_stops_and_prints_the_flag(animals, tmp_path, change, more):
    data, command = tmp_path / "data", f"build notes --name x --num-shards 1 {more}".split()
    command += ["--source", animals, "--data-dir", data]
    cli(*command)
    clips(animals, ["cow, 'brown'/d.wav"])
    said = cli(*command, *change.split(), ok=False).stderr
    assert "dog" in said
    cli(*command, *change.split(), *shlex.split(re.search(r"(?m)^ +(--classes .*)", said)[1]))
    expected = ("cat", "dog", "owl", "cow, 'brown'")
    assert nw.windows("x/notes", data_dir=data).class_names("label") == expected


def test_a_class_that_goes_renumbers_too_and_one_at_the_end_does_not(build, animals):
    build(animals)
    assert classes(build(clips(animals, ["yak/d.wav"]), version="1.1.0"))[-1] == "yak"
    shutil.rmtree(animals / "cat")
    with pytest.raises(nw.SourceError, match=r"classes=.*\['cat', 'dog', 'owl', 'yak'\]"):
        build(animals, version="1.2.0")
    assert classes(build(animals, version="1.2.0", classes={"label": "auto"}))[0] == "dog"


@pytest.mark.parametrize(
    "given", [{"label": ["owl", "cat", "dog"]}, "Label = owl, cat,dog"], ids=str
)
def test_classes_fix_the_numbers_of_a_set_that_lacks_one(build, tmp_path, given):
    source = clips(tmp_path / "test", ["dog/a.wav", "owl/b.wav"])
    folder = build(source, classes=given)
    assert sorted(nw.windows(folder)[:]["label"]) == [0, 2]
    assert classes(build(clips(source, ["cat/c.wav"]), version="1.1.0")) == classes(folder)
    with pytest.raises(
        nw.SourceError, match=r"(?s)ant/d\.wav.*'ant'.*\['owl', 'cat', 'dog', 'ant'\]"
    ):
        build(clips(source, ["ant/d.wav"]), version="1.2.0")


def test_a_map_sees_the_classes_that_were_asked_for_if_they_name_its_inputs(build, animals):
    options = {"map": lambda r: r | {"seen": r["label"]}, "classes": {"label": "yak,owl,dog,cat"}}
    assert named(build(animals, **options), "seen") == [3, 2, 1]


def moods(recording):
    return recording | {"label": ["calm", "loud", "owl", "brash"][recording["label"]]}


@pytest.mark.parametrize("is_prepared", [False, True])
def test_classes_for_a_maps_results_leave_its_inputs_alone(build, animals, is_prepared):
    source = build(animals, name="parent") if is_prepared else animals
    folder = build(source, map=moods, classes={"label": ["owl", "loud", "calm"]})
    assert (named(folder), classes(folder)) == (["calm", "loud", "owl"], ("owl", "loud", "calm"))


def advised_classes(error):
    return ast.literal_eval(re.search(r"(?m)^ +classes=(.*)", str(error.value))[1])


def test_the_advice_for_a_maps_new_class_keeps_all_labels(build, animals):
    build(animals, map=moods)
    options = {"source": clips(animals, ["yak/d.wav"]), "map": moods, "version": "1.1.0"}
    with pytest.raises(nw.SourceError, match="other numbers") as error:
        build(**options)
    folder = build(classes=advised_classes(error), **options)
    assert named(folder) == list(classes(folder)) == ["calm", "loud", "owl", "brash"]


@pytest.mark.parametrize("key", ["label", "kind"])
def test_a_new_class_does_not_renumber_what_a_map_gets(build, animals, key):
    def function(recording):
        return recording | {key: "other" if recording.pop("label") else "feline"}

    build(animals, map=function)
    options = {"source": clips(animals, ["ant/d.wav"]), "map": function, "version": "1.1.0"}
    with pytest.raises(nw.SourceError, match="0 was 'cat' and would be 'ant'") as error:
        build(**options)
    if key == "label":
        assert "To keep" not in str(error.value), "`classes` is about the map's own classes here."
    else:
        folder = build(classes=advised_classes(error), **options)
        assert named(folder, key) == ["other", "feline", "other", "other"]


@pytest.mark.parametrize(
    ("values", "names", "expected"),
    [
        ((True, False), ["true", "false"], ["true", "false"]),
        ((1.0, 2.0), [1.0, 2.0, 3.0], ["1.0", "2.0"]),
        (("1", "0"), ["cat", "dog"], ["dog", "cat"]),
    ],
    ids=str,
)
def test_only_whole_numbers_count_among_classes(build, values, names, expected):
    assert named(build(with_values(*values), classes={"value": names}), "value") == expected


@pytest.mark.parametrize("names", [{"dog": 1, "cat": 0}, {"cat", "dog"}, ["cat", "cat"], ""])
def test_classes_with_no_plain_order_are_refused(build, names):
    with pytest.raises(nw.UsageError, match="Name each once"):
        build(with_values(0, 1), classes={"value": names})


def test_true_is_one_even_beside_a_gap(build, tmp_path):
    table = table_source(tmp_path / "in", "t.csv", ["TRUE", ""])
    for folder in (build(with_values(True, None)), build(table, name="table")):
        assert sorted(nw.windows(folder)[:]["value"]) == [-1, 1]


def test_flags_that_have_become_numbers_are_not_read_as_classes(build):
    with pytest.raises(nw.SourceError, match=r"'value' of r\d could be flags or"):
        build(with_values(["a"], ["b"]), map=lambda r: r | {"value": r["value"].astype("uint8")})


def test_a_class_without_names_has_gaps_too(build, demo_dir):
    notes = nw.windows("notes_demo", "test", data_dir=demo_dir).where(family="bass")
    folder = build(notes, map=lambda r: r | {"pitch": None if r["pitch"] > 40 else r["pitch"]})
    assert set(nw.windows(folder)[:]["pitch"].tolist()) == {-1, 39}


def test_a_label_of_nothing_but_gaps(build):
    assert nw.windows(build(with_values(None), columns={"value": "class"}))[0]["value"] == -1
    with pytest.raises(nw.SourceError, match=r"No recording has any 'value'.*skip"):
        build(with_values([], []), name="y")


def test_names_that_clash_are_refused(build):
    both = [with_values(1, name="a")[0] | {"a/b": 2}]
    with pytest.raises(nw.SourceError, match="one kind of thing"):
        build(both, map=dict)
    with pytest.raises(nw.SourceError, match="r0 has two labels called 'a/b'"):
        build([both[0] | {"a": {"b": 1}}])


def test_an_iterable_has_changed_by_a_bad_recording_and_not_by_its_keys_order(build):
    (one,), arrays = with_values(1), {"a": np.ones(2), "b": np.zeros(2)}
    folder = build([one | arrays])
    assert build([one | dict(reversed(arrays.items()))]) == folder
    with pytest.raises(nw.SourceError, match="1 cannot be used: bad"):
        build([one | arrays, {"id": "bad", "audio": "nowhere.wav"}])


def test_an_old_version_is_replaced_with_its_own_settings(build, animals):
    build(animals), build(animals, version="1.1.0", rate=4000)
    assert nw.windows(build(animals, version="1.0.0", overwrite=True)).sample_rate == 16000


@pytest.mark.parametrize(
    ("names", "expected"), [(["no", "yes"], ["yes", "no", None]), ([1, 0, -1], ["1", "0", "-1"])]
)
def test_whole_numbers_under_classes_are_names_only_if_the_names_are_numbers(
    build, names, expected
):
    assert named(build(with_values(1, 0, -1), classes={"value": names}), "value") == expected


def test_a_format_that_was_found_is_not_inherited(build, tmp_path):
    source = write_files(tmp_path / "in", {"a.wav": wav(noise(0, 800), 8000)})
    build(source), build(source, name="asked", rate=8000)
    write_files(source, {"a.wav": wav(noise(0, 4800, 2), 48000)})
    for name, rate in (("x", 48000), ("asked", 8000)):
        audio = manifest(build(source, name=name, version="1.1.0"))["schema"]["audio"]
        assert (audio["rate"], audio["channels"]) == (rate, 2)


def test_data_that_does_not_record_what_was_asked_gets_a_question(build, tmp_path):
    shutil.copytree(ROOT / "tests/formats/read_otherwise", tmp_path / "data")
    source = write_files(tmp_path / "in", {"a.wav": wav(noise(0, 4800), 48000)})
    with pytest.raises(nw.UsageError, match=r"rate=16000.*rate=48000"):
        build(source, name="old", version="1.1.0")
    assert nw.windows(build(source, name="old", version="1.1.0", rate=48000)).sample_rate == 48000


@pytest.mark.parametrize("door", ["iterable", "map"])
@pytest.mark.parametrize(
    "values",
    [
        (b"text", b"\xff\x00"),
        ("text", "\udcff"),
        (1, 2**63),
        (1, -(2**70)),
        (1, np.uint64(2**63)),
        (None, 2**60 + 1),
        (0.5, 2**60 + 1),
        (1, "one"),
        (True, 2),
        (["a"], "b"),
        (["a"], ["k", "ae", "k"]),
        (["a"], [[1], [2, 3]]),
        (["a"], {b"\xff"}),
        ([1.0, 2.0], [2**53 + 1, 0.5]),
        ([1, 2], np.ma.array([1, 2], mask=[0, 1])),
        (1.0, np.longdouble(1) / 3),
        ("a", datetime.date(2020, 1, 2)),
    ],
    ids=ascii,
)
def test_a_value_that_cannot_be_stored_as_it_is_is_refused_with_its_id(build, values, door):
    source, function = with_values(*values), None
    if door == "map":
        source, function = with_values(0, 1, name="n"), lambda r: r | {"value": values[r["n"]]}
    with pytest.raises(nw.SourceError, match=r"'value' of r1\b"):
        build(source, map=function)


@pytest.mark.parametrize(
    ("values", "kind", "stored"),
    [
        ((2**63 - 1, -(2**63)), None, None),
        ((2**63, 2**70), "text", [str(2**63), str(2**70)]),
        (("one two three four\r\n", "five six seven eight"), None, None),
        (("dog", float("nan")), None, ["dog", None]),
        ((1, "one"), "class", ["1", "one"]),
        ((["k", "ae", "k"], ["a"]), "text", ['["k", "ae", "k"]', '["a"]']),
        (([3, 1], [2]), "classes", [["1", "3"], ["2"]]),
        (({b"a"}, np.array(["a", "b"])), None, [["a"], ["a", "b"]]),
        ((np.array([2**63], np.uint64), [np.int8(3), b"a"]), "text", [f"[{2**63}]", '[3, "a"]']),
        ((datetime.date(2020, 1, 2), pandas.NA), "text", ["2020-01-02", ""]),
        ((enum.Enum("Colour", {"RED": "red"}, type=str).RED, pandas.NaT), None, ["red", None]),
        (("007", 2.0), "int", [7, 2]),
        (("1.5", 2), "float", [1.5, 2]),
    ],
    ids=ascii,
)
def test_other_values_are_stored(build, values, kind, stored):
    folder = build(with_values(*values), columns=kind and {"value": kind})
    assert named(folder, "value") == (stored or list(values))


def table_source(folder, name, values):
    lines = [f"{n}.wav,{value}" for n, value in enumerate(values)]
    text = "\n".join(["file_name,value", *lines])
    if name.endswith("jsonl"):
        rows = [{"file_name": f"{n}.wav", "value": value} for n, value in enumerate(values)]
        text = "\n".join(map(json.dumps, rows))
    return write_files(clips(folder, [f"{n}.wav" for n in range(len(values))]), {name: text})


@pytest.mark.parametrize(
    "values",
    [["192.168.100.201", "192.168.100.202"], ["12e3", "45e1"], [2**63 - 1, 10**18], [1e-05, 2.5]],
    ids=str,
)
@pytest.mark.parametrize("name", ["t.csv", "t.jsonl"])
def test_a_tables_values_are_stored_as_they_were_given(build, tmp_path, name, values):
    expected = pytest.approx(values) if isinstance(values[0], float) else values
    assert named(build(table_source(tmp_path / "in", name, values)), "value") == expected


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("t.csv", [1, 2**63]),
        ("t.jsonl", [1, 2**63]),
        ("t.jsonl", [["a"], ["k", "ae", "t"]]),
        ("t.jsonl", [None, [{"a": 1}]]),
    ],
    ids=str,
)
def test_or_refused_with_advice_that_keeps_them(build, tmp_path, name, values):
    source = table_source(tmp_path / "in", name, values)
    with pytest.raises(nw.SourceError, match=r"1\.wav.*columns=\{'value': 'text'\}"):
        build(source)
    assert json.loads(named(build(source, columns={"value": "text"}), "value")[1]) == values[1]


@pytest.mark.parametrize("cell", ["1e+999", "1e-400"])
def test_a_number_beyond_float64_is_refused(build, tmp_path, cell):
    with pytest.raises(nw.SourceError, match=r"line 3.*beyond a float64"):
        build(table_source(tmp_path / "in", "t.csv", [0.5, cell]))


def test_a_list_of_numbers_in_a_table_is_an_array(build, tmp_path):
    source = table_source(tmp_path / "in", "t.jsonl", [[0.5, 0.25, 0.5], [3, 1, 2]])
    folder = build(source)
    assert nw.windows(folder).where(id="1.wav")[0]["value"].tolist() == [3, 1, 2]
    table_source(source, "t.jsonl", [[0.5, 0.25, 0.5], [3, 1, 4]])
    again = build(source, overwrite=True)
    assert nw.windows(again).where(id="1.wav")[0]["value"].tolist() == [3, 1, 4]


def test_columns_apply_to_a_prepared_source(build):
    more = {"words": "dog", "frames": nw.Frames(np.ones(10), 10)}
    parent = build([one | more for one in with_values(5, 7)], name="parent")
    folder = build(parent, columns={"value": "class", "words": "text", "frames": "skip"})
    assert classes(folder, "value") == ("5", "7")
    assert nw.windows(folder)[0].keys() == {"id", "audio", "value", "words"}
    assert nw.windows(folder)[0]["words"] == b"dog"
    with pytest.raises(nw.UsageError, match="'frames'"):
        build(parent, name="y", columns={"frames": "int"})


@pytest.mark.parametrize("is_files", [False, True])
def test_columns_apply_to_a_maps_labels(build, animals, is_files):
    source = animals if is_files else with_values(1, 2, 3)
    options = {"map": lambda r: r | {"Extra": 3, "code": 7}}
    folder = build(source, columns={"extra": "skip", "code": "class"}, **options)
    assert "Extra" not in nw.windows(folder)[0]
    assert classes(folder, "code") == ("7",)
    with pytest.raises(nw.UsageError, match=r"'cood'.*Did you mean 'code'"):
        build(source, name="y", columns={"cood": "class"}, **options)


@pytest.mark.parametrize("wanted", [2, 2.0, np.int64(1), [1, 2], range(1, 3), 3], ids=repr)
@pytest.mark.parametrize("method", ["where", "exclude"])
def test_a_number_that_could_mean_another_class_is_refused(build, tmp_path, wanted, method):
    windows = nw.windows(build(clips(tmp_path / "in", ["1/a.wav", "2/b.wav", "3/c.wav"])))
    with pytest.raises(nw.UsageError, match=r"Give the name as text, such as '[123]'"):
        getattr(windows, method)(label=wanted)
    assert windows.where(label="2")[0]["id"] == b"2/b.wav"


def test_a_number_that_is_its_own_name_is_not(build, tmp_path):
    windows = nw.windows(build(clips(tmp_path / "in", ["0/a.wav", "1/b.wav", "2/c.wav"])))
    assert windows.where(label=2)[0]["id"] == b"2/c.wav"


def test_nor_does_an_iterable_beside_a_selection_get_away_with_one(build, tmp_path):
    parent = build(clips(tmp_path / "in", ["1/a.wav", "2/b.wav", "3/c.wav"]), name="parent")
    with pytest.raises(nw.SourceError, match=r"'label' of r0 is 2.*as text"):
        build({"train": nw.windows(parent), "test": with_values(2, name="label")})
    with pytest.raises(nw.SourceError, match=r"'label' of ./.\.wav is 2.*as text"):
        build(parent, map=lambda r: r | {"label": 2})
    assert named(build(parent, map=dict)) == ["1", "2", "3"]


MANY_CLASSES = """
import re, sys, numpy as np, nsynth_windowed as nw
def recordings(count):
    for n in range(count):
        tags = {f"tag{n}", f"tag{n * 7 % count}"}
        yield {"id": str(n), "audio": np.full(367, n, np.int16), "sample_rate": 8000, "tags": tags}
def peak():
    return int(re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1]) / 1024
nw.build("notes", source=recordings(2), name="first", data_dir=sys.argv[1])
before = peak()
nw.build("notes", source=recordings(10_000), name="x", data_dir=sys.argv[1])
print(peak() - before)
"""


def test_ten_thousand_classes_take_little_more_memory_than_their_flags(tmp_path):
    """The flags take 95 MiB in the table, and again in the records."""
    assert float(run("python", "-c", MANY_CLASSES, tmp_path).stdout.split()[-1]) < 280
    windows = nw.windows("x/notes", data_dir=tmp_path)
    assert sorted(windows.where(tags="tag7")[:]["id"]) == [b"1", b"7"]


def test_released_data_of_an_iterable_counts_as_unchanged(tmp_path):
    from formats.make import _with_frames

    data = shutil.copytree(ROOT / "tests/formats/2", tmp_path / "data")
    before = fingerprint(data / "tiny_frames/notes/1.0.0")
    built = nw.build("notes", source=_with_frames(), name="tiny_frames", data_dir=data)
    assert fingerprint(built) == before
