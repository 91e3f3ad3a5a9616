"""A name and version have one content, through every door and at every address."""

import shutil

import pytest
import tensorflow_datasets as tfds
from places import NOTES, RECORD, A, B, InBucket, OnDisk, audio_in, flipped

import nsynth_windowed as nw
from nsynth_windowed.store import catalog

from servers import Web
from support import cli, clips, loadable


def assert_outdated(name, data_dir):
    path = f"{data_dir}/{name}/1.0.0"
    for door in (
        lambda: nw.windows(path),
        lambda: nw.windows(name, data_dir=data_dir, download=False),
        lambda: tfds.load(name, data_dir=data_dir, download=False),
        lambda: tfds.builder_from_directory(path).as_dataset(),
        lambda: nw.pull(name, data_dir),
        lambda: nw.verify(name, data_dir=data_dir),
        lambda: nw.verify(path),
    ):
        with pytest.raises(nw.DataError, match="is outdated"):
            door()


@pytest.mark.parametrize("door", ["push", "pull", "publish"])
def test_a_copy_that_replaces_a_version_brings_its_other_configs(team, there, door):
    team.push("old", there, A, B)
    ours = team.build("new", A, B)
    if door == "push":
        nw.push(A, there.dir, data_dir=ours, overwrite=True)
    elif door == "pull":
        nw.pull(A, ours, data_dir=there.dir, overwrite=True)
    else:
        team.build("new", A, publish_dir=there.dir, overwrite=True)
    assert [audio_in(name, there.dir) for name in (A, B)] == ["new", "new"]
    assert not any(name.startswith(NOTES) for name in there.files())


def test_configs_that_cannot_follow_are_kept_and_not_served(team, there, capsys):
    team.push("old", there, A, B)
    kept = {name: content for name, content in there.files().items() if name.startswith(B)}
    team.push("new", there, A, overwrite=True)
    assert f"{B}:1.0.0" in capsys.readouterr().err
    assert audio_in(A, there.dir) == "new"
    assert_outdated(B, there.dir)
    assert kept.items() <= there.files().items()
    assert "is outdated" in cli("info", "--data-dir", there.dir).stdout


def test_a_web_server_serves_no_outdated_config(team, tmp_path):
    there = OnDisk(tmp_path / "there")
    team.push("old", there, A, B)
    team.push("new", there, A, overwrite=True)
    with Web(there.path) as web:
        web.token = "secret"
        for name, data_dir in (
            (B, f"{web.url}?sig=secret"),
            (f"{web.url}/{B}/1.0.0?sig=secret", None),
        ):
            with pytest.raises(nw.DataError, match="is outdated"):
                nw.windows(name, data_dir=data_dir)


@pytest.mark.parametrize("work", ["same", "fresh"])
@pytest.mark.parametrize("change", [{"overwrite": True}, {"version": "1.1.0"}], ids=str)
def test_a_build_into_a_bucket_makes_all_its_configs_again(team, s3, work, change):
    url, names = s3.new_url(), (A, B, f"{B}_pcm", NOTES)
    team.build("old", *names, data_dir=url, work_dir=team.folder / "same")
    team.build("new", A, data_dir=url, work_dir=team.folder / work, **change)
    assert {audio_in(name, url) for name in names} == {"new"}


def test_a_config_that_cannot_be_made_again_stops_the_build_before_the_bucket_changes(team, s3):
    there, work = InBucket(s3), team.folder / "work"
    team.build("old", A, "mine/w1900_h1900", data_dir=there.dir, work_dir=work)
    before = there.files()
    team.sources["new"] = clips(team.folder / "short", ["new.wav"], 1500)
    with pytest.raises(nw.UsageError, match=r"Nothing was replaced.*remove.*w1900_h1900"):
        team.build("new", A, data_dir=there.dir, work_dir=work, overwrite=True)
    assert there.files() == before


def test_a_replacement_in_a_bucket_that_fails_midway_mixes_nothing_and_is_finished(team, s3, line):
    url, work = s3.new_url(), team.folder / "work"
    team.build("old", A, B, data_dir=url, work_dir=work)
    line.on_request = lambda method, path, content: (
        content[::-1] if method == "PUT" and f"{B}/1.0.0/manifest" in path else content
    )
    with pytest.MonkeyPatch.context() as patch, pytest.raises(nw.StoreError):
        patch.setattr("nsynth_windowed.store.bucket._MOST_ATTEMPTS", 1)
        team.build("new", A, data_dir=url, work_dir=work, overwrite=True)
    with pytest.raises(nw.DataError):
        audio_in(A, url)
    line.mend()
    team.build("new", A, data_dir=url, work_dir=work, overwrite=True)
    assert [audio_in(name, url) for name in (A, B)] == ["new", "new"]


@pytest.mark.parametrize("is_recorded", [True, False])
def test_outdated_windows_do_not_come_back_when_the_notes_go(team, there, is_recorded):
    team.push("old", there, NOTES, A)
    team.push("new", there, NOTES, overwrite=True)
    if not is_recorded:
        there.delete(RECORD)  # As release 1.1.0 left it.
    nw.remove(NOTES, data_dir=there.dir, yes=True)
    assert_outdated(A, there.dir)
    with pytest.raises(nw.UsageError, match="other content"):
        team.push("old", there, B)


def test_remove_promises_no_outdated_config_that_it_will_load(team, there, capsys):
    team.push("old", there, NOTES, A, B)
    nw.remove(NOTES, data_dir=team.build("new", A), yes=True)
    nw.push(A, there.dir, data_dir=team.folder / "new", overwrite=True)
    capsys.readouterr()
    nw.remove(NOTES, data_dir=there.dir, yes=True)
    assert "will still load" not in capsys.readouterr().out


def test_outdated_windows_are_cut_again_only_on_request(team, tmp_path):
    there = OnDisk(tmp_path / "there")
    team.push("old", there, NOTES, A)
    team.push("new", there, NOTES, overwrite=True)
    before = there.files()
    assert audio_in(A, there.dir) == "new", "They are cut from the notes."
    for door in (nw.build, tfds.load):
        with pytest.raises(nw.DataError, match=r"is outdated.*overwrite=True"):
            door(A, data_dir=there.dir)
    assert there.files() == before
    assert audio_in(nw.build(A, data_dir=there.dir, overwrite=True), None) == "new"


def test_unrecorded_folders_that_disagree_open_only_by_path(team, tmp_path):
    data = tmp_path / "by hand"
    for source, name in (("old", A), ("new", B)):
        shutil.copytree(team.build(source, name) / name, data / name)
    for name in (A, B):
        with pytest.raises(nw.DataError, match="nothing records which"):
            nw.windows(name, data_dir=data)
    assert audio_in(data / A, None) == "old"
    nw.remove(A, data_dir=data, yes=True)
    assert audio_in(B, data) == "new"


def test_the_record_holds_where_no_folder_can_be_read(team):
    data = team.build("old", A)
    shutil.rmtree(data / NOTES)
    (data / A).rename(data / f"{A}_of_a_later_release")
    with pytest.raises(nw.UsageError, match=r"other content.*overwrite=True"):
        team.build("new", A, data_dir=data)
    team.build("new", A, data_dir=data, overwrite=True)
    assert audio_in(A, data) == "new"


def test_notes_that_are_unreadable_for_a_while_still_decide(team, tmp_path):
    there = OnDisk(tmp_path / "there")
    team.push("old", there, NOTES, A, B)
    team.push("new", there, NOTES, overwrite=True)
    there.delete(RECORD)
    sound = there.files()[name := f"{NOTES}/1.0.0/manifest.json"]
    there.put(name, b"{")
    nw.build(A, data_dir=there.dir)
    nw.remove(B, data_dir=there.dir, yes=True)
    with pytest.raises(nw.DataError, match="manifest"):
        team.push("old", there, B)
    there.put(name, sound)
    assert audio_in(A, there.dir) == "new"


@pytest.mark.parametrize("harm", [flipped, lambda content: content[:9]])
def test_a_damaged_record_is_named_and_can_be_replaced(team, there, harm):
    team.push("old", there, A)
    there.put(RECORD, harm(there.files()[RECORD]))
    with pytest.raises(nw.DataError, match=r"version-1\.0\.0\.json is cut or changed"):
        audio_in(A, there.dir)
    team.push("old", there, A, overwrite=True)
    assert audio_in(A, there.dir) == "old"


def test_unrecorded_data_is_pulled_from_a_server_that_denies_what_is_missing(team, tmp_path):
    data = team.build("old", A)
    (data / RECORD).unlink()
    with Web(data) as web:
        web.missing = 403
        assert audio_in(nw.pull(A, web.url, data_dir=tmp_path / "theirs"), None) == "old"


def test_replacing_a_subset_in_a_bucket_records_all_of_the_new_version(s3, tmp_path):
    url, names = s3.new_url(), ["train/a.wav", "test/b.wav"]
    for order in (1, -1):
        options = {"source": clips(tmp_path / "in", names[::order], 2000), "overwrite": True}
        nw.build(f"{A}_test", data_dir=url, work_dir=tmp_path / "work", **options)
    nw.push(NOTES, url, data_dir=tmp_path / "work")
    nw.verify(NOTES, data_dir=url)


def test_a_push_that_failed_on_another_config_brings_that_when_it_is_run_again(team, s3, line):
    there = InBucket(s3)
    team.push("old", there, A, B)
    line.on_request = lambda method, path, content: (
        content[::-1] if method == "PUT" and f"{B}/1.0.0/mine" in path else content
    )
    ours = team.build("new", A, B)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(nw.StoreError):
        patch.setattr("nsynth_windowed.store.bucket._MOST_ATTEMPTS", 1)
        nw.push(A, there.dir, data_dir=ours, overwrite=True)
    line.mend()
    nw.push(A, there.dir, data_dir=ours, overwrite=True)
    assert [audio_in(name, there.dir) for name in (A, B)] == ["new", "new"]


def test_a_split_that_a_version_has_lost_is_outdated(tmp_path):
    source = clips(tmp_path / "in", ["train/a.wav", "test/b.wav"], 2000)
    for name in (A, f"{A}_test"):
        nw.build(name, source=source, data_dir=tmp_path / "ours", publish_dir=tmp_path / "there")
    shutil.rmtree(source / "test")
    nw.push(
        nw.build(A, source=source, data_dir=tmp_path / "new"), tmp_path / "there", overwrite=True
    )
    assert len(loadable(tmp_path / "there")) == 2
    with pytest.raises(nw.DataError, match="is outdated"):
        nw.windows(tmp_path / "there" / f"{A}_test")


@pytest.mark.parametrize("renames", [1, 2, 3, 4, 5, 6])
def test_a_replacement_that_is_cut_at_any_rename_serves_the_old_version(team, tmp_path, renames):
    data = team.build("old", A, B)
    new = team.build("new", A, B)
    steps = []
    for name in (NOTES, A, B):
        staging = data / name / ".1.0.0.staging"
        shutil.copytree(new / name / "1.0.0", staging / "out")
        steps += [
            (data / name / "1.0.0", staging / "replaced"),
            (staging / "out", data / name / "1.0.0"),
        ]
    for before, after in steps[:renames]:
        before.rename(after)
    for _ in range(2):
        for name in (NOTES, A, B):
            assert audio_in(name, data) == audio_in(data / name / "1.0.0", None) == "old"
        nw.build("mine/w300_h300", data_dir=data)
    assert not list(data.rglob("replaced"))


def fail_to_replace(team, there, line, **options):
    """Let `--overwrite` take a version's only config out of sight in a bucket, and then fail."""
    line.on_request = lambda method, path, content: (
        content[::-1] if method == "PUT" and "tfrecord" in path else content
    )
    with pytest.MonkeyPatch.context() as patch, pytest.raises(nw.StoreError):
        patch.setattr("nsynth_windowed.store.bucket._MOST_ATTEMPTS", 1)
        team.build("new", A, data_dir=there.dir, overwrite=True, **options)
    line.mend()


@pytest.mark.parametrize("is_listed", [True, False])
@pytest.mark.parametrize("then", ["run again", "remove"])
def test_a_version_that_is_being_replaced_is_still_the_latest(team, s3, line, then, is_listed):
    there, work = InBucket(s3), {"work_dir": team.folder / "work"}
    for version in ("1.0.0", "1.1.0"):
        team.build("old", A, data_dir=there.dir, version=version, **work)
    if not is_listed:
        there.delete("mine/.config/prepared.json")
    earlier = {name: content for name, content in there.files().items() if "1.0.0" in name}
    fail_to_replace(team, there, line, **work)
    nw.push(f"{NOTES}:1.0.0", there.dir, data_dir=work["work_dir"])
    with pytest.raises(nw.DataError, match=r"mine:1\.1\.0 is being replaced"):
        audio_in(A, there.dir)
    if then == "remove":
        nw.remove(A, data_dir=there.dir, yes=True)
        assert not [name for name in there.files() if "1.1.0" in name]
    else:
        team.build("new", A, data_dir=there.dir, overwrite=True, **work)
    assert audio_in(A, there.dir) == ("old" if then == "remove" else "new")
    assert earlier.items() <= there.files().items()


def test_a_version_that_was_deleted_by_hand_is_not_the_latest(team, there):
    team.push("old", there, A)
    team.push("new", there, f"{A}:1.1.0")
    for name in there.files():
        if "/1.1.0/" in name:
            there.delete(name)
    assert audio_in(A, there.dir) == "old"


def test_other_files_outlast_a_replacement_that_fails(team, s3, line):
    there, work = InBucket(s3), {"work_dir": team.folder / "work"}
    team.build("old", A, data_dir=there.dir, num_shards=3, **work)
    there.put(readme := f"{A}/1.0.0/README.txt", b"Ours.")
    for _ in range(2):
        fail_to_replace(team, there, line, **work)
    with pytest.raises(nw.UsageError, match="yes=True"):
        nw.remove(A, data_dir=there.dir)
    team.build("new", A, data_dir=there.dir, overwrite=True, **work)
    assert there.files()[readme] == b"Ours."
    assert not [name for name in there.files() if name.endswith("00003")]


@pytest.mark.parametrize("name", ["mine", "mine:1.0.0"])
def test_a_record_that_has_lost_its_folders_is_removed(team, there, name):
    team.push("old", there, A)
    for file in there.files():
        if ".config" not in file:
            there.delete(file)
    nw.remove(name, data_dir=there.dir)
    team.push("new", there, A)
    assert audio_in(A, there.dir) == "new"


def test_a_damaged_record_stays_if_the_build_that_was_to_replace_it_fails(team, tmp_path):
    there = OnDisk(team.build("old", A))
    there.put(RECORD, b"{")
    with pytest.raises(nw.SourceError):
        nw.build(A, source=tmp_path / "mistyped", data_dir=there.dir, overwrite=True)
    assert there.files()[RECORD] == b"{"


def test_a_reader_that_a_commit_overtakes_gets_the_old_version(team, monkeypatch):
    data, staging = team.build("old", A), team.folder / "old" / A / ".1.0.0.staging"
    shutil.copytree(team.build("new", A) / A / "1.0.0", staging / "out")
    look = catalog.version_directories

    def look_and_be_overtaken(directory):
        found = look(directory)
        if (staging / "out").exists():
            directory.path.rename(staging / "replaced")
            (staging / "out").rename(directory.path)
        return found

    monkeypatch.setattr(catalog, "version_directories", look_and_be_overtaken)
    assert audio_in(data / A / "1.0.0", None) == "old"
