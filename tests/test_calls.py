"""Dry runs, quiet calls, the Python forms of the commands, and every spelling of a name."""

import json
import os
import re
import shutil
import time

import pytest
from places import NOTES, A, B, InBucket, audio_in

import nsynth_windowed as nw

from support import DEMO, cli, clips, fingerprint, flip, loadable, noise, run, write_archive


def state(folder):
    """All that is in a folder, with the times at which it last changed."""
    return {path: path.lstat().st_ctime_ns for path in (folder, *folder.rglob("*"))}


@pytest.fixture
def dry_run(tmp_path, capsys, monkeypatch):
    """Gives the steps and the whole text of a dry run, which must change nothing."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def run_dry(*arguments, **options):
        capsys.readouterr()
        before = state(tmp_path)
        nw.build(*arguments, dry_run=True, **options)
        assert state(tmp_path) == before
        text = capsys.readouterr().out
        return re.findall(r"(?m)^ *\d+\. (\w+)", text), text

    return run_dry


def test_a_dry_run_of_all_nsynth_gives_the_download_and_the_disk(tmp_path):
    roomy = "import nsynth_windowed.cli as c, nsynth_windowed.write.space as s; "
    roomy += "s.free_bytes = lambda path: 10**12; c.main()"
    build = ["build", "w5120_h2048", "--dry-run", "--data-dir", tmp_path / "data"]
    text = run("python", "-c", roomy, *build).stdout
    assert re.search(r"nsynth-train.jsonwav.tar.gz \(23.8 GB\)", text)
    assert "Downloading 25.2 GB" in text
    assert re.search(r"needs about 11\d.\d GB", text)
    assert not list(tmp_path.iterdir())


def test_a_dry_run_fails_on_too_little_disk_after_its_steps(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("nsynth_windowed.write.space.free_bytes", lambda path: 60 * 10**9)
    with pytest.raises(nw.DiskError, match=r"needs about 11\d.\d GB"):
        nw.build("w5120_h2048", data_dir=tmp_path, dry_run=True)
    assert "Commit w5120_h2048" in capsys.readouterr().out


def test_a_dry_run_lists_only_what_is_left_to_do(official, dry_run, tmp_path):
    options = {"data_dir": tmp_path / "data"}
    steps, _ = dry_run("w999_h999_test", **options)
    assert steps == ["Download", "Decode", "Commit", "Find", "Write", "Commit"]
    assert not official.requests
    nw.build("w999_h999_test", **options)
    assert dry_run("w999_h999_pcm_test", **options)[0] == ["Link", "Commit"]
    assert dry_run("w999_h999_test", overwrite=True, **options)[0] == ["Find", "Write", "Commit"]
    steps, text = dry_run("w999_h999_test", **options)
    assert not steps
    assert "Nothing to do" in text


def test_a_dry_run_estimates_windows_from_notes_that_it_leaves_unmarked(
    demo_dir, dry_run, tmp_path
):
    shutil.copytree(
        demo_dir / "nsynth_windowed/notes_demo", tmp_path / "nsynth_windowed/notes_demo"
    )
    megabytes = float(re.search(r"needs about ([\d.]+) MB", dry_run(DEMO, data_dir=tmp_path)[1])[1])
    written = sum(path.stat().st_size for path in (demo_dir / DEMO).rglob("*.tfrecord-*"))
    assert megabytes == pytest.approx(written / 1e6, rel=0.1)


def test_a_dry_run_shows_all_that_an_overwrite_replaces(team, dry_run):
    options = {"source": team.sources["new"], "data_dir": team.build("old", A, B)}
    with pytest.raises(nw.SourceError, match="has changed"):
        dry_run(A, **options)
    commit = re.search("Commit.*", dry_run(A, overwrite=True, **options)[1])[0]
    assert all(name in commit for name in ("notes", "w500_h500", "w400_h400", "replac"))


def test_a_dry_run_uses_up_no_source_and_builds_no_other_dataset(dry_run, tmp_path):
    recordings = iter([{"id": "a", "audio": noise(0, 900), "sample_rate": 8000}])
    files = {path.name: path.read_bytes() for path in clips(tmp_path / "in", ["a.wav"]).iterdir()}
    for source in (recordings, "notes_demo", write_archive(tmp_path / "a.tar.gz", files)):
        steps, text = dry_run(A, source=source, data_dir=tmp_path / "data")
        assert steps[0] == "Decode"
        assert ("needs about" in text) == isinstance(source, os.PathLike)
    assert next(recordings)


def test_a_dry_run_writes_nothing_to_a_bucket(team, s3, line, dry_run):
    there, work = InBucket(s3), team.folder / "work"
    team.push("old", there, NOTES)
    line.requests.clear()
    steps, text = dry_run(A, data_dir=there.dir, work_dir=work, publish_dir=s3.new_url())
    assert steps == ["Copy", "Commit", "Find", "Write", "Commit"]
    assert "push" in text
    assert {method for method, _ in line.requests} <= {"GET", "HEAD"}


def test_a_dry_run_remembers_no_check_of_a_prepared_source(team, dry_run, tmp_path):
    data = shutil.copytree(team.build("old", A), tmp_path / "copy")
    time.sleep(0.05)  # The check of a newer file would not be remembered anyway.
    assert dry_run("other/notes", source=A, data_dir=data)[0][0] == "Decode"


def test_a_dry_run_foresees_that_publishing_is_refused(team, dry_run):
    options = {"data_dir": team.build("new", A), "publish_dir": team.build("old", A)}
    with pytest.raises(nw.UsageError, match="other content"):
        dry_run(A, **options)
    assert "replacing" in dry_run(A, overwrite=True, **options)[1].splitlines()[-1]


def test_quiet_calls_print_nothing(tmp_path):
    script = """import nsynth_windowed as nw
nw.build("w5120_h512_demo", data_dir="a", publish_dir="b", quiet=True)
nw.push("notes_demo", "b", data_dir="a", quiet=True)
nw.pull("notes_demo", "b", data_dir="c", quiet=True)
nw.verify("notes_demo", data_dir="c", quiet=True)"""
    for result in (
        run("python", "-c", script, cwd=tmp_path),
        cli("pull", "notes_demo", "b", "--data-dir", "d", "--quiet", cwd=tmp_path),
    ):
        assert result.stdout + result.stderr == ""
    assert loadable(tmp_path / "d")


def test_the_python_forms_give_what_the_commands_give(team, tmp_path):
    data = team.build("old", A)
    assert nw.info(data_dir=data) == json.loads(cli("info", "--json", "--data-dir", data).stdout)
    cli("preview", A, "--data-dir", data, "--out", tmp_path / "command.html")
    for _ in range(2):  # Importing the page's modules must not hide the function.
        page = nw.preview(A, tmp_path / "python.html", data_dir=data)
        assert page.read_bytes() == (tmp_path / "command.html").read_bytes()
    assert nw.verify(A, data_dir=data) == fingerprint(data / A / "1.0.0")
    flip(shard := min((data / A).rglob("*.tfrecord-*")))
    with pytest.raises(nw.DataError, match=f"{shard.name} is changed"):
        nw.verify(A, data_dir=data)


CONFIG = nw.WindowConfig(window_size=999, hop_size=999, subset="test")
NSYNTH = "nsynth_windowed/w999_h999_test"
SPELLINGS = [
    CONFIG,
    "w999_h999_test",
    "H999_W999_Test:1.0.0",
    f"{NSYNTH}:1.*.*",
    f"{NSYNTH}/1.0.0",
    f"{NSYNTH}/",
    f"data/{NSYNTH}/1.0.0/",
    f"./data/{NSYNTH}",
]


@pytest.mark.parametrize("name", SPELLINGS, ids=str)
def test_every_call_takes_every_spelling(official, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    folder = nw.build(NSYNTH, data_dir="data", num_shards=1)
    is_path = "data/" in str(name)
    here = {} if is_path else {"data_dir": "data"}
    assert nw.build(name, **here) == folder
    assert nw.verify(name, **here) == fingerprint(folder)
    assert [entry["path"] for entry in nw.info(name, **here)] == [str(folder)]
    assert nw.windows(name, **here).fingerprint == nw.windows(folder).fingerprint
    assert "w999_h999_test" in nw.preview(name, "page.html", recordings=1, **here).read_text()
    assert fingerprint(nw.push(name, "pushed", **here)) == fingerprint(folder)
    assert fingerprint(nw.pull(name, "data", data_dir="pulled")) == fingerprint(folder)
    source = name.replace("w999_h999", "notes") if is_path else name
    derived = nw.build("notes", source=source, name="derived", data_dir="data")
    assert len(nw.windows(derived)) == 1
    nw.remove(name, **here)
    assert not os.path.exists(folder)


def test_a_build_takes_a_datasets_bare_name(team):
    data = team.build("old", A)
    assert nw.build("mine", data_dir=data) == data / A / "1.0.0"
    nw.build("mine:1.1.0", source=team.sources["new"], data_dir=data)
    assert audio_in(A, data) == "new"
    with pytest.raises(nw.UsageError, match=r"Bad config name 'window500'"):
        nw.build("window500", source=team.sources["new"], data_dir=data)
