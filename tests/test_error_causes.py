"""An error is explained only where it is about the call that raised it."""

import errno
import os
import shutil
from pathlib import Path

import pytest

import nsynth_windowed as nw

from support import clips, loadable, noise

ARCHIVE = "downloads/nsynth_windowed/nsynth-test.jsonwav.tar.gz"


def failure(number):
    return OSError(number, os.strerror(number))


@pytest.mark.parametrize(
    "error",
    [NotImplementedError("mine"), *map(failure, (errno.EACCES, errno.ENOSPC, errno.ENOLCK))],
    ids=repr,
)
def test_an_error_of_a_users_generator_is_their_own(tmp_path, error):
    def recordings():
        yield {"id": "a", "audio": noise(0, 900), "sample_rate": 8000}
        raise error

    with pytest.raises(type(error)) as raised:
        nw.build("notes", source=recordings(), name="mine", data_dir=tmp_path)
    assert raised.value is error


def fail_to_open(patch, name, number, after=0):
    """Let a file be opened some times, and then no more."""
    opened, real = [], Path.open

    def open_file(path, *arguments, **options):
        opened.extend([path] * (path.name == name))
        if path.name == name and len(opened) > after:
            raise failure(number)
        return real(path, *arguments, **options)

    patch.setattr(Path, "open", open_file)


@pytest.mark.parametrize("after", [0, 1, 2])
@pytest.mark.parametrize("number", [errno.EIO, errno.EMFILE, errno.ESTALE])
def test_a_fault_of_the_machine_makes_no_file_a_bad_recording(tmp_path, number, after):
    source = clips(tmp_path / "in", ["a.wav", "b.wav"])
    options = {"source": source, "name": "mine", "data_dir": tmp_path / "data", "skip_bad": True}
    with pytest.MonkeyPatch.context() as patch:
        fail_to_open(patch, "b.wav", number, after)
        with pytest.raises(nw.DiskError, match=f"b.wav.*{os.strerror(number)}"):
            nw.build("notes", **options)
    assert not loadable(tmp_path / "data")
    assert len(nw.windows(nw.build("notes", **options))) == 2


def test_a_download_outlives_an_error_in_reading_it(official, tmp_path, monkeypatch):
    shutil.rmtree(nw.build("notes_test", data_dir=tmp_path))
    real = Path.open

    def open_file(path, *arguments, **options):
        # Reading this process's memory from address 0 gives a real EIO.
        is_archive = path == tmp_path / ARCHIVE
        return real(Path("/proc/self/mem") if is_archive else path, *arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(nw.DiskError, match="Input/output error"):
        patch.setattr(Path, "open", open_file)
        nw.build("notes_test", data_dir=tmp_path)
    assert (tmp_path / ARCHIVE).exists()
    nw.build("notes_test", data_dir=tmp_path)
    assert len(official.requests) == 1


def test_a_download_is_deleted_only_if_its_checksum_is_wrong(official, tmp_path, monkeypatch):
    shutil.rmtree(nw.build("notes_test", data_dir=tmp_path))
    monkeypatch.setattr("nsynth_windowed.sources.archive.MOST_MEMBER_BYTES", 10)
    with pytest.raises(nw.SourceError, match="is refused"):
        nw.build("notes_test", data_dir=tmp_path)
    assert (tmp_path / ARCHIVE).exists()
