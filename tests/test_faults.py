"""Resuming, full disks, and several builders at once."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import nsynth_windowed as nw
from nsynth_windowed.sources.nsynth import demo
from nsynth_windowed.write import draft, space, staging

from support import DEMO, assert_same, cli, clips, debris, fingerprint, loadable, run


@pytest.fixture
def expected(demo_dir):
    return fingerprint(demo_dir / DEMO / "1.0.0")


class Work:
    """Counts shards and notes as they are made, and fills the disk after `room` shards."""

    def __init__(self, monkeypatch):
        self.shards, self.notes, self.room = [], [], None
        write, synthesise = draft.write_file, demo.synthesise

        def write_file(path, *arguments, **options):
            is_shard = "tfrecord" in path.name
            if is_shard and self.room is not None and len(self.shards) >= self.room:
                raise OSError(errno.ENOSPC, "No space left on device")
            write(path, *arguments, **options)
            self.shards += [path] * is_shard

        monkeypatch.setattr(draft, "write_file", write_file)
        monkeypatch.setattr(demo, "synthesise", lambda *a: self.notes.append(a) or synthesise(*a))

    def interrupt(self, room, *arguments, **options):
        self.room = room
        with pytest.raises(nw.DiskError, match=r"disk filled up.*finished work is kept"):
            nw.build(*arguments, **options)
        self.room = None


@pytest.fixture
def work(monkeypatch):
    return Work(monkeypatch)


@pytest.mark.parametrize("room", [0, 40, 100, 200])
def test_finished_stages_and_shards_are_not_done_again(tmp_path, work, expected, room):
    work.interrupt(room, DEMO, data_dir=tmp_path)
    assert len(loadable(tmp_path)) == (room > 128)
    assert fingerprint(nw.build(DEMO, data_dir=tmp_path)) == expected
    assert len(work.shards) == len(set(work.shards)) == len(list(tmp_path.rglob("*.tfrecord-*")))
    assert len(work.notes) == len(demo.DEMO_NOTES)
    assert not debris(tmp_path)


@pytest.mark.parametrize(
    "harm", [lambda path: path.unlink(), lambda path: path.write_bytes(bytes(path.stat().st_size))]
)
def test_a_spool_that_a_power_cut_damaged_is_decoded_again(tmp_path, work, expected, harm):
    work.interrupt(20, DEMO, data_dir=tmp_path)
    harm(next(path for path in tmp_path.rglob("spool/*/valid-*") if not path.suffix))
    assert fingerprint(nw.build(DEMO, data_dir=tmp_path)) == expected


def test_a_source_that_changes_during_a_pause_is_not_mixed_with_its_past(tmp_path, work):
    source = clips(tmp_path / "in", [f"{n}.wav" for n in range(40)])
    options = {"source": source, "name": "mine"}
    work.interrupt(16, "notes", data_dir=tmp_path / "a", **options)
    clips(source, ["new.wav", "3.wav"])
    resumed, fresh = (nw.build("notes", data_dir=tmp_path / name, **options) for name in "ab")
    assert {p.name: p.read_bytes() for p in resumed.iterdir()} == {
        p.name: p.read_bytes() for p in fresh.iterdir()
    }


def test_the_spool_is_freed_as_shards_are_finished(tmp_path, monkeypatch):
    source = clips(tmp_path / "in", [f"{n}.wav" for n in range(1000)], 20_000)
    peaks, write = [], draft.write_file

    def write_file(path, *arguments, **options):
        write(path, *arguments, **options)
        if "tfrecord" in path.name:
            peaks.append(staging.Staging(tmp_path / "x/notes/.1.0.0.staging").bytes_held())

    monkeypatch.setattr(draft, "write_file", write_file)
    folder = nw.build("notes", source=source, name="x", data_dir=tmp_path, workers=1)
    assert max(peaks) < 1.1 * sum(path.stat().st_size for path in folder.iterdir())


def test_too_little_disk_for_windows_keeps_the_notes(tmp_path, monkeypatch):
    nw.build("notes_demo", data_dir=tmp_path)
    monkeypatch.setattr(space, "free_bytes", lambda path: 50 * 10**6)
    with pytest.raises(nw.DiskError, match=r"needs about 54.6 MB.*50.0 MB are free.*nw\.windows"):
        nw.build(DEMO, data_dir=tmp_path)
    with pytest.raises(nw.DiskError, match=r"needs about [\d.]+ GB"):
        nw.build("w5120_h1_demo", data_dir=tmp_path)
    assert loadable(tmp_path) == ["nsynth_windowed/notes_demo/1.0.0"]
    assert len(nw.windows(DEMO, data_dir=tmp_path)) == 3352


def test_a_disk_that_really_fills(tmp_path, expected):
    private = ["unshare", "--map-root-user", "--mount"]
    mount = ["mount", "-t", "tmpfs", "-o", "size=60m", "none", tmp_path]
    if (
        not shutil.which("unshare")
        or subprocess.run([*private, *mount], capture_output=True).returncode
    ):
        pytest.skip("cannot mount a small file system here")
    optimist = (
        "from nsynth_windowed import cli; from nsynth_windowed.write import space;"
        "space.free_bytes = lambda path: 10**12; cli.main()"
    )
    script = f"""set -e
        mount -t tmpfs -o size=60m none "$TFDS_DATA_DIR"
        python -c '{optimist}' build {DEMO} && exit 1
        test ! -e "$TFDS_DATA_DIR/{DEMO}/1.0.0"
        mount -o remount,size=100m "$TFDS_DATA_DIR"
        nsynth-windowed build {DEMO}
        nsynth-windowed verify {DEMO} --fingerprint {expected}"""
    assert (
        "Error: The disk filled up"
        in run(*private, "sh", "-c", script, env={"TFDS_DATA_DIR": tmp_path}).stderr
    )


def test_our_overwrite_keeps_the_old_data_until_the_new_is_whole(tmp_path, work):
    folder = nw.build(DEMO, data_dir=tmp_path, num_shards=2)
    reader = nw.windows(folder)
    first = reader[0]["audio"]
    work.interrupt(len(work.shards) + 5, DEMO, data_dir=tmp_path, overwrite=True)
    cli("verify", folder)
    assert len(list(folder.glob("*tfrecord*"))) == 6
    nw.build(DEMO, data_dir=tmp_path, overwrite=True)
    assert len(list(folder.glob("*tfrecord*"))) > 6
    assert (reader[0]["audio"] == first).all()


def test_a_commit_cut_between_its_renames_loses_nothing(tmp_path):
    name = "nsynth_windowed/w9_h9000_demo"
    folder = nw.build(name, data_dir=tmp_path, num_shards=1)
    shutil.rmtree(tmp_path / "nsynth_windowed/notes_demo")
    before = nw.windows(name, data_dir=tmp_path)[:]
    root = folder.with_name(".1.0.0.staging")
    root.mkdir()
    folder.rename(root / "replaced")
    assert_same(nw.windows(name, data_dir=tmp_path, download=False)[:], before)
    assert nw.build(name, data_dir=tmp_path) == folder
    assert not debris(tmp_path)


def test_of_several_processes_one_builds_and_all_read(tmp_path):
    script = f"import tensorflow_datasets as t; print(len(t.data_source({DEMO!r}, split='test')))"
    with ThreadPoolExecutor() as pool:
        env = {"TFDS_DATA_DIR": tmp_path}
        results = list(pool.map(lambda _: run("python", "-c", script, env=env), range(4)))
    assert all(result.stdout.endswith("842\n") for result in results)
    assert sum("needs about" in result.stderr for result in results) == 1
    assert any("waiting" in result.stderr for result in results)
    assert not debris(tmp_path)


def test_a_dead_builder_blocks_nobody(tmp_path, expected):
    arguments = json.dumps({"config": DEMO, "data_dir": str(tmp_path)})
    script = Path(__file__).with_name("doomed_build.py")
    frozen = subprocess.Popen([sys.executable, script, arguments, "100", str(int(signal.SIGSTOP))])
    os.waitpid(frozen.pid, os.WUNTRACED)
    command = [sys.executable, "-m", "nsynth_windowed", "build", DEMO, "--data-dir", tmp_path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as waiter:
        said = waiter.stderr.readline()
        frozen.kill()
        frozen.wait()
        waiter.communicate(timeout=60)
    assert "Another process is preparing" in said
    assert fingerprint(tmp_path / DEMO / "1.0.0") == expected
