"""Ratios, `holdout` and `folds` keep each group, and identical audio, on one side."""

import shutil
from collections import Counter, defaultdict

import numpy as np
import pytest

import nsynth_windowed as nw
from nsynth_windowed.store.directory import Disk
from nsynth_windowed.store.folder import Folder

import oracle
from support import clips, manifest, noise, wav, write_files


def spoken(speakers=10, takes=4, label="speaker"):
    return [
        {
            "id": f"{speaker}_{take}",
            "audio": noise([speaker, take], 300),
            "sample_rate": 8000,
            label: f"s{speaker}",
            "word": "yes" if take else "no",
        }
        for speaker in range(speakers)
        for take in range(takes)
    ]


def on_disk(folder, recordings):
    files = {f"{one['id']}.wav": wav(one["audio"], 8000) for one in recordings}
    rows = "".join(f"{one['id']}.wav,{one['speaker']}\n" for one in recordings)
    return write_files(folder, files | {"t.csv": f"file_name,speaker\n{rows}"})


@pytest.fixture
def build(tmp_path):
    def build_from(source, name="x", **options):
        return nw.build(
            "notes", source=source, name=name, data_dir=tmp_path, num_shards=1, **options
        )

    return build_from


def values(windows, label="speaker"):
    return set(windows.named_table[label].to_pylist())


def splits_of(folder, label="id"):
    found = defaultdict(set)
    for split in manifest(folder)["splits"]:
        for value in values(nw.windows(folder, split), label):
            found[value].add(split)
    return dict(found)


@pytest.mark.parametrize("kind", ["iterable", "folder", "prepared"])
def test_ratios_keep_each_group_in_one_split(build, tmp_path, kind):
    source = spoken()
    if kind == "folder":
        source = on_disk(tmp_path / "in", source)
    elif kind == "prepared":
        source = build(source, "parent")
    with pytest.raises(nw.UsageError, match=r"split_by='speaker'.*split_by='id'"):
        build(source, splits="80,10,10")
    folder = build(source, splits="80,10,10", split_by="Speaker")
    ranked = sorted((f"s{n}" for n in range(10)), key=lambda name: oracle.key("split", name))
    expected = [{"train"}] * 8 + [{"valid"}, {"test"}]
    assert splits_of(folder, "speaker") == dict(zip(ranked, expected, strict=True))


@pytest.mark.parametrize("label", ["artist_name", "song_id", "session", "patient_uid", "client_id"])
def test_ratios_ask_about_a_label_that_names_groups(build, label):
    with pytest.raises(nw.UsageError, match=f"split_by='{label}'"):
        build(spoken(label=label), splits="80,20")
    parted = splits_of(build(spoken(label=label), splits="80,20", split_by="id"), label)
    assert {"train", "valid"} in parted.values()


def test_ratios_ask_about_such_a_label_even_if_it_is_skipped(build):
    with pytest.raises(nw.UsageError, match="one speaker"):
        build(spoken(), splits="80,20", columns={"speaker": "skip"})


def test_the_group_is_remembered_and_inherited(build):
    build(spoken(), split_by="speaker")
    again = nw.windows(build(spoken(takes=5), version="1.1.0"))
    derived = build(again, "y", splits="70,30")
    assert all(len(splits) == 1 for splits in splits_of(derived, "speaker").values())
    for windows in (again, nw.windows(derived)):
        rest, held = windows.holdout(0.3)
        assert not values(rest) & values(held)
        rest, held = windows.holdout(0.3, by="id")
        assert values(rest) & values(held)


def test_nsynths_group_is_the_instrument(build, demo, demo_dir):
    rest, held = demo.holdout(0.3)
    assert not values(rest, "instrument/label") & values(held, "instrument/label")
    folder = build(nw.windows("nsynth_windowed/notes_demo", data_dir=demo_dir), splits="80,20")
    assert all(len(splits) == 1 for splits in splits_of(folder, "instrument/label").values())


def test_more_recordings_move_no_old_one(build):
    options = {"splits": "50,50", "split_by": "speaker"}
    before = splits_of(build(spoken(4), **options), "speaker")
    for speakers in range(5, 9):
        now = splits_of(build(spoken(speakers), overwrite=True), "speaker")
        assert now.items() > before.items()
        before = now


@pytest.mark.parametrize("group", ["id", "label"])
def test_identical_audio_stays_together_in_any_format(build, tmp_path, group):
    files = {}
    for number in range(12):
        samples = np.concatenate([np.zeros(9000, np.int16), noise(number, 300)])
        files[f"a{number}/one.wav"] = wav(samples)
        files[f"b{number}/copy.flac"] = wav(samples, format="FLAC")
    splits = splits_of(build(write_files(tmp_path / "in", files), splits="1,1", split_by=group))
    assert all(splits[f"a{n}/one.wav"] == splits[f"b{n}/copy.flac"] for n in range(12))


def test_a_new_copy_goes_where_its_original_is(build, tmp_path):
    names = [f"m{number}.wav" for number in range(12)]
    source = clips(tmp_path / "in", names)
    before = splits_of(build(source, splits="1,1"))
    for name in names:
        shutil.copy(source / name, source / f"a_{name}")
    now = splits_of(build(source, overwrite=True))
    assert all(now[name] == now[f"a_{name}"] == before[name] for name in names)


def test_a_file_keeps_its_split_under_another_name(build, tmp_path):
    source = clips(tmp_path / "in", [f"{number}.wav" for number in range(12)])
    before = splits_of(build(source, splits="1,1"))
    archive = shutil.make_archive(tmp_path / "in", "zip", tmp_path, "in")
    assert splits_of(build(archive, version="1.1.0")) == {f"in/{k}": v for k, v in before.items()}


def test_a_group_keeps_its_split_though_a_map_drops_its_label(build):
    options = {"map": lambda one: {"audio": one["audio"]}, "workers": 1, "overwrite": True}
    before = splits_of(build(spoken(4), splits="1,1", split_by="speaker", **options))
    for speakers in range(5, 9):
        assert splits_of(build(spoken(speakers), **options)).items() > before.items()


def test_audio_that_is_identical_as_it_is_stored_stays_together(build, tmp_path):
    files = {f"{n}_{c}.wav": wav(noise(n, 300, 1).repeat(c, 1)) for n in range(12) for c in (1, 2)}
    splits = splits_of(build(write_files(tmp_path / "in", files), splits="1,1", channels=1))
    assert all(splits[f"{n}_1.wav"] == splits[f"{n}_2.wav"] for n in range(12))


@pytest.mark.parametrize(
    ("form", "message"),
    [("a/b{}/speaker1/1.wav", "split_by"), ("fold{}/1.wav", "split_by"), ("test/{}.wav", "of its")],
)
def test_ratios_heed_what_the_paths_say(build, tmp_path, form, message):
    with pytest.raises(nw.UsageError, match=message):
        build(clips(tmp_path / "in", map(form.format, range(9))), splits="1,1", labels="folders")


def test_what_a_holdout_leaves_is_dealt_evenly_again(build):
    rest, _ = nw.windows(build(spoken(25, 2), split_by="speaker")).holdout(0.2)
    assert [len(values(held)) for _, held in rest.folds(4)] == [5] * 4
    held = values(rest.holdout(0.25)[1])
    assert len(held) == 5
    assert values(rest.where(word="no").holdout(0.25)[1]) == held


def test_small_strata_fill_all_folds(build):
    folds = nw.windows(build(spoken(10, 2))).folds(5, stratify="speaker")
    assert [len(held) for _, held in folds] == [4] * 5


def test_a_dataset_from_before_groups_keeps_its_splits(build):
    folder = build(spoken(), splits="80,20", split_by="id")
    before, old = splits_of(folder), Folder(Disk(folder)).manifest
    del old.source["group"], old.source["asked"]["split_by"]
    (folder / "manifest.json").write_bytes(old.to_bytes())
    for version in ("1.1.0", "1.2.0"):
        assert splits_of(build(spoken(takes=5), version=version)).items() > before.items()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split_by": "speeker"}, "Did you mean 'speaker'"),
        ({"split_by": "speaker", "columns": {"speaker": "classes"}}, "several classes"),
        ({"split_by": "word", "splits": "8,1,1"}, "none of the 2 values of word"),
    ],
    ids=str,
)
def test_a_group_that_cannot_work_is_refused(build, options, message):
    with pytest.raises(nw.UsageError, match=message):
        build(spoken(), **options)


def test_a_group_that_a_map_has_dropped_is_not_forgotten(build):
    folder = build(spoken(), split_by="speaker", map=lambda one: {"audio": one["audio"]}, workers=1)
    with pytest.raises(nw.UsageError, match="by='id'"):
        nw.windows(folder).holdout(0.2)


def test_folds_hold_out_every_group_once(build):
    windows = nw.windows(build(spoken(), split_by="speaker"))
    folds = windows.folds(5)
    assert all(values(rest) == values(windows) - values(held) for rest, held in folds)
    assert [len(values(held)) for _, held in folds] == [2] * 5
    assert Counter(name for _, held in folds for name in values(held)) == Counter(values(windows))
    assert values(folds[0][1]) == values(windows.holdout(0.2)[1])
    assert [values(held) for _, held in windows.folds(5, seed=1)] != [values(h) for _, h in folds]
    by_word = windows.folds(5, by="id", stratify="word")
    assert [len(held.where(word="no")) for _, held in by_word] == [2] * 5
    with pytest.raises(nw.UsageError, match="too few"):
        windows.folds(11)


def test_the_report_has_hours_lacking_classes_and_parted_groups(build, capsys):
    long = {"audio": noise(0, 8000 * 90), "sample_rate": 8000, "speaker": "ann"}
    source = {"train": [*spoken(), long | {"id": "a", "word": "up"}], "test": spoken(2, 1)}
    build(source)
    said = capsys.readouterr().out
    assert "41 recordings of 0.03 hours" in said
    assert "lacks 2 of 3 classes of word: up, yes" in said
    assert "In two splits, 2 of 11 values of speaker: s0 (train, test), s1 (train, test)" in said
