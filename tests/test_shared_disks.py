"""File systems that hide an open file that is deleted, as NFS and FUSE do, or that lack things."""

import errno
import fcntl
import os
import shutil
import stat
import subprocess

import pytest

import nsynth_windowed as nw
from nsynth_windowed.sources.nsynth import demo
from nsynth_windowed.write import draft

from support import assert_same, cli, clips, fingerprint, manifest


@pytest.fixture
def mounted(tmp_path):
    real, mount = tmp_path / "real", tmp_path / "mount"
    real.mkdir(), mount.mkdir()
    if not shutil.which("bindfs") or subprocess.run(["bindfs", real, mount]).returncode:
        pytest.skip("cannot mount bindfs here")
    yield mount
    subprocess.run(["fusermount", "-uz", mount], check=True)


@pytest.fixture
def options(tmp_path, mounted):
    source = clips(tmp_path / "in", [f"{n}.wav" for n in range(20)], 5000)
    return {"source": source, "name": "x", "data_dir": mounted, "num_shards": 8}


def test_ctrl_c_and_a_rerun_in_one_process(options, monkeypatch):
    written, write = [], draft.write_file

    def write_file(path, *arguments, **more):
        written.append(path)
        if "w500_h100" in str(path) and path.name.endswith("00004-of-00008"):
            raise KeyboardInterrupt
        write(path, *arguments, **more)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as interrupted:
        patch.setattr(draft, "write_file", write_file)
        nw.build("w500_h100", **options)
    folder = nw.build("w500_h100", **options)
    del interrupted  # Until now its traceback has kept files mapped, as a notebook's would.
    assert not [f for f in manifest(folder)["side_files"] if f["name"].startswith(".")]
    cli("verify", folder)


def test_overwrite_with_a_reader_open(options):
    folder = nw.build("w500_h100", **options)
    readers = [nw.windows(folder), nw.windows("x/notes", data_dir=options["data_dir"])]
    before = readers[0][:]
    for _ in range(2):
        nw.build("w500_h100", **options, overwrite=True)
    assert_same(readers[0][:], before)
    cli("verify", folder)


def test_beam(options, tmp_path):
    runner = "runner=FnApiRunner,direct_num_workers=2,direct_running_mode=multi_threading"
    folder = nw.build("w500_h100", **options, beam_pipeline_options=runner)
    assert fingerprint(folder) == fingerprint(
        nw.build("w500_h100", **options | {"data_dir": tmp_path})
    )


def refusing(real, applies):
    def call(target, *arguments):
        if applies(target):
            raise OSError(errno.ENOSYS, "Function not implemented")
        return real(target, *arguments)

    return call


@pytest.mark.parametrize(
    ("module", "name", "applies", "message"),
    [
        (fcntl, "flock", lambda _: True, "lock files"),
        (os, "rename", lambda path: os.path.basename(path) in ("probe", "out"), "rename a folder"),
        (os, "fsync", lambda fd: stat.S_ISDIR(os.fstat(fd).st_mode), "sync a folder"),
    ],
)
def test_what_a_file_system_lacks_is_said_before_the_work(
    tmp_path, monkeypatch, module, name, applies, message
):
    monkeypatch.setattr(module, name, refusing(getattr(module, name), applies))
    monkeypatch.delattr(demo, "synthesise")
    with pytest.raises(nw.DiskError, match=f"cannot {message}.*local"):
        nw.build("notes_demo", data_dir=tmp_path)


def test_nothing_is_removed_under_a_lock_that_is_none(team, monkeypatch):
    data = team.build("old", "mine/notes")
    monkeypatch.setattr(fcntl, "flock", refusing(fcntl.flock, lambda _: True))
    with pytest.raises(nw.DiskError, match="cannot lock files"):
        nw.remove("mine", data_dir=data, yes=True)
    assert (data / "mine/notes/1.0.0").exists()
