"""`remove` deletes what it names and no more, and it and `info` see what failed builds leave."""

import json
import shutil

import pytest
from places import NOTES, A, B, InBucket, audio_in, flipped

import nsynth_windowed as nw

from support import cli, clips, contents, loadable


@pytest.mark.parametrize("linked", [f"{A}/1.0.0", A, "mine"])
def test_a_link_is_removed_and_what_it_points_to_stays(team, tmp_path, linked, capsys):
    shared, data = team.build("old", A), tmp_path / "data"
    before = contents(shared)
    (data / linked).parent.mkdir(parents=True)
    (data / linked).symlink_to(shared / linked)
    nw.remove("mine" if linked == "mine" else A, data_dir=data)
    assert contents(shared) == before
    assert not list(data.iterdir())
    assert "frees 0 Bytes" in capsys.readouterr().out


def test_a_part_of_a_linked_folder_is_not_removed(team, tmp_path):
    shared = team.build("old", A)
    before = contents(shared)
    (tmp_path / "mine").symlink_to(shared / "mine")
    with pytest.raises(nw.UsageError, match=f"is a link to {shared}/mine"):
        nw.remove(A, data_dir=tmp_path, yes=True)
    assert contents(shared) == before


@pytest.mark.parametrize("harm", ["flip", "no shards", "manifest"])
def test_damaged_notes_do_not_count_as_another_copy(team, there, harm):
    team.push("old", there, NOTES, A)
    for name, content in there.files().items():
        if name.startswith(NOTES) and ("manifest" if harm == "manifest" else "tfrecord") in name:
            there.delete(name) if harm == "no shards" else there.put(name, flipped(content))
    before = there.files()
    with pytest.raises(nw.UsageError, match="yes=True"):
        nw.remove(A, data_dir=there.dir)
    assert there.files() == before


def test_whole_notes_do(team, there):
    team.push("old", there, NOTES, A)
    nw.remove(A, data_dir=there.dir)
    assert {name.split("/")[1] for name in there.files()} == {".config", "notes"}


def test_a_folder_that_cannot_be_read_is_not_removed_unasked(team, there):
    team.push("old", there, A)
    there.put(f"{A}/1.0.0/manifest.json", b"{")
    with pytest.raises(nw.UsageError, match="yes=True"):
        nw.remove(A, data_dir=there.dir)
    nw.remove(A, data_dir=there.dir, yes=True)
    assert not there.files()


def test_a_version_goes_alone(team):
    data = team.build("old", A)
    team.build("new", A, data_dir=data, version="1.1.0")
    nw.remove("mine:1.1.0", data_dir=data, yes=True)
    assert audio_in("mine", data) == "old"
    assert not list(data.rglob("*1.1.0*"))


@pytest.mark.parametrize("name", ["mine", NOTES, "mine:1.0.0"])
def test_what_a_failed_build_left_is_shown_and_removed(tmp_path, name):
    source, data = clips(tmp_path / "in", ["a.wav", "b.wav"], 50_000), tmp_path / "data"
    (source / "bad.wav").write_bytes(b"RIFF")
    with pytest.raises(nw.SourceError):
        nw.build(A, source=source, data_dir=data)
    for asked in ([], [name]):
        shown = cli("info", *asked, "--data-dir", data).stdout
        assert "mine/notes/.1.0.0.staging is unfinished: 200." in shown
    (entry,) = json.loads(cli("info", "--json", "--data-dir", data).stdout)
    assert entry["unfinished_bytes"] > 200_000
    assert "frees 200." in cli("remove", name, "--data-dir", data).stdout
    assert not list(data.iterdir())


def test_an_unfinished_download_is_shown_and_removed(official, tmp_path):
    data = tmp_path / "data"
    official.faults = {"main": ["drop", "404"], "fallback": ["404"]}
    with pytest.raises(nw.SourceError):
        nw.build("notes_test", data_dir=data)
    assert "tar.gz.partial is unfinished: 5.0 kB" in cli("info", "--data-dir", data).stdout
    nw.remove("nsynth_windowed", data_dir=data)
    assert not contents(data)


def test_an_unfinished_upload_is_shown_and_removed(team, s3):
    there, data = InBucket(s3), team.build("old", A, B)
    nw.push(B, there.dir, data_dir=data)
    before = there.files()
    max((data / A).rglob("*.tfrecord-*")).unlink()
    with pytest.raises(nw.DataError):
        nw.push(A, there.dir, data_dir=data)
    assert f"{A}/1.0.0 is unfinished" in cli("info", "--data-dir", there.dir).stdout
    nw.remove(A, data_dir=there.dir)
    assert there.files() == before


def test_a_folder_outside_a_data_folder_is_left_to_its_owner(team, tmp_path):
    loose = shutil.copytree(team.build("old", A) / A / "1.0.0", tmp_path / "loose")
    with pytest.raises(nw.UsageError, match="does not lie in a data folder"):
        nw.remove(loose, yes=True)
    assert audio_in(loose, None) == "old"
    assert len(loadable(tmp_path / "old")) == 2


def test_other_files_in_a_folder_are_not_removed_unasked(team, there, capsys):
    team.push("old", there, NOTES, A)
    there.put(f"{A}/1.0.0/precious.wav", b"RIFF")
    with pytest.raises(nw.UsageError, match="yes=True"):
        nw.remove(A, data_dir=there.dir)
    assert "precious.wav" in capsys.readouterr().out
