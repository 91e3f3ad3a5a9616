"""The real download code, against a server on loopback."""

import shutil
import socket
import threading
import time

import pytest
import tensorflow_datasets as tfds

import nsynth_windowed as nw
from nsynth_windowed.sources.nsynth import download
from nsynth_windowed.write import space

from support import ROOT, debris, dummy_files, fingerprint, loadable, noise, wav, write_files

ARCHIVE = "nsynth-test.jsonwav.tar.gz"


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def expected(tmp_path):
    source = ROOT / "dummy_data/nsynth-test"
    return fingerprint(nw.build("notes", source=source, name="same", data_dir=tmp_path / "same"))


@pytest.fixture
def tight_disk(monkeypatch, data):
    """Room for one note with its spool, but not for its archive too."""
    monkeypatch.setattr(space, "free_bytes", lambda path: 260_000)


def cached(data):
    return [path.name for path in (data / "downloads").rglob("*") if path.is_file()]


def test_the_size_and_what_is_prepared_come_before_a_download(official, data, capsys):
    nw.build("notes_valid", data_dir=data)
    capsys.readouterr()
    nw.build("notes_test", data_dir=data)
    size = (official.folder / ARCHIVE).stat().st_size
    said = capsys.readouterr().err
    assert f"Downloading {size / 1000:.1f} kB" in said
    assert "nsynth_windowed/notes_valid" in said


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("faults", "offsets"),
    [
        ({"main": ["drop"] * 2, "fallback": ["drop"]}, [0, 5000, 10000, 15000]),
        ({"main": ["stall"]}, [0, 5000]),
        ({"main": ["drop"], "fallback": ["ignore range"]}, [0, 5000]),
        ({"main": ["drop"], "fallback": ["late range"]}, [0, 5000, 5000]),
        ({"main": ["503"], "fallback": ["500"]}, [0, 0, 0]),
        ({"main": ["404"]}, [0, 0]),
        ({"main": ["login page"]}, [0, 0]),
        ({"main": ["silent"]}, [0, 0]),
    ],
    ids=str,
)
def test_a_faulty_server_is_outlasted(request, official, expected, data, faults, offsets, streamed):
    if streamed:
        request.getfixturevalue("tight_disk")
    official.faults = {host: list(some) for host, some in faults.items()}
    assert fingerprint(nw.build("notes_test", data_dir=data)) == expected
    assert [first for _, _, first in official.requests] == offsets
    assert cached(data) == ([] if streamed else [ARCHIVE])
    assert not debris(data)


def test_retries_are_bounded_and_the_next_run_resumes(official, expected, data):
    official.faults = {"main": ["drop"] + ["503"] * 99, "fallback": ["drop, ignore range"] * 99}
    with pytest.raises(nw.SourceError, match=f"Could not download {ARCHIVE}.*HTTP 503.*again"):
        nw.build("notes_test", data_dir=data)
    assert len(official.requests) == 7
    assert not loadable(data)
    official.faults = {}
    assert fingerprint(nw.build("notes_test", data_dir=data)) == expected
    assert official.requests[7:] == [("main", ARCHIVE, 5000)]


def test_other_bytes_from_one_address_are_replaced_from_the_next(official, expected, data):
    official.faults = {"main": ["other bytes"]}
    assert fingerprint(nw.build("notes_test", data_dir=data)) == expected


def test_a_wrong_checksum_is_never_cached(official, data):
    official.faults = {"main": ["other bytes"], "fallback": ["other bytes"]}
    with pytest.raises(nw.SourceError, match=f"{ARCHIVE}.*SHA-256.*deleted"):
        nw.build("notes_test", data_dir=data)
    assert not cached(data)
    assert not loadable(data)


def repacked(path):
    """A sound archive of the same size and notes, but with another time in its gzip header."""
    content = bytearray(path.read_bytes())
    content[4] ^= 1
    path.write_bytes(content)


def test_a_stream_is_committed_only_if_its_checksum_matches(official, data, tight_disk):
    repacked(official.folder / ARCHIVE)
    with pytest.raises(nw.SourceError, match="SHA-256"):
        nw.build("notes_test", data_dir=data)
    assert not data.exists()


def test_a_wrong_manual_archive_is_refused_and_left_alone(official, data):
    repacked(official.folder / ARCHIVE)
    with pytest.raises(nw.SourceError, match=f"{ARCHIVE} has the SHA-256.*source="):
        nw.build("notes_test", data_dir=data, manual_dir=official.folder)
    assert (official.folder / ARCHIVE).exists()
    assert not loadable(data)


def test_a_download_that_rotted_is_deleted(official, expected, data):
    shutil.rmtree(nw.build("notes_test", data_dir=data))
    repacked(data / "downloads/nsynth_windowed" / ARCHIVE)
    with pytest.raises(nw.SourceError, match="bad download was deleted"):
        nw.build("notes_test", data_dir=data)
    assert fingerprint(nw.build("notes_test", data_dir=data)) == expected


def test_a_mirror_replaces_the_official_addresses(official, data, monkeypatch):
    nw.build("notes_test", data_dir=data, mirror=f"{official.url}/mirror/")
    monkeypatch.setenv("NSYNTH_WINDOWED_MIRROR", f"{official.url}/mirror")
    official.faults = {"mirror": ["404"]}
    with pytest.raises(nw.SourceError, match="HTTP 404"):
        nw.build("notes_valid", data_dir=data)
    assert [host for host, _, _ in official.requests] == ["mirror", "mirror"]


def test_with_no_network_it_names_the_demo_and_the_manual_folder(official, data):
    official.stop()
    with pytest.raises(nw.SourceError, match=f"{data}/downloads/manual.*w5120_h2048_demo"):
        nw.build("w5120_h2048", data_dir=data)
    assert not data.exists()


def test_a_name_look_up_that_hangs_is_given_up_after_one_try_each(official, data, monkeypatch):
    asked, release = [], threading.Event()
    monkeypatch.setattr(socket, "getaddrinfo", lambda *name: (asked.append(name), release.wait(60)))
    began = time.monotonic()
    with pytest.raises(nw.SourceError, match="no answer in time"):
        nw.build("notes_test", data_dir=data)
    release.set()
    assert time.monotonic() - began < 20, "It waited for the look-up."
    assert len(asked) == 2


def test_a_server_that_takes_four_seconds_to_answer_is_used(official, expected, data, monkeypatch):
    monkeypatch.setattr(download, "STALL_SECONDS", 30)
    official.faults = {"main": ["slow"]}
    assert fingerprint(nw.build("notes_test", data_dir=data)) == expected
    assert len(official.requests) == 1


def test_retry_after_is_obeyed(official, expected, data):
    official.faults = {"mirror": ["wait 2 s"]}
    began = time.monotonic()
    folder = nw.build("notes_test", data_dir=data, mirror=f"{official.url}/mirror")
    assert time.monotonic() - began > 2
    assert fingerprint(folder) == expected


def test_the_manual_folder_comes_before_an_earlier_download(official, data, tmp_path):
    nw.remove(nw.build("notes_test", data_dir=data), yes=True)
    note, samples = "nsynth-test/audio/guitar_synthetic_002-045-100.wav", noise(0, 64000)
    manual = write_files(tmp_path / "manual", dummy_files() | {note: wav(samples)})
    folder = nw.build("notes_pcm_test", data_dir=data, manual_dir=manual)
    assert (nw.windows(folder)[0]["audio"] == samples).all()


def test_a_refusal_names_the_smaller_subset_and_what_is_prepared(official, data, monkeypatch):
    nw.build("w5120_h2048_test", data_dir=data)
    monkeypatch.setattr(space, "free_bytes", lambda path: 1000)
    named = r"prepared.*nsynth_windowed/w5120_h2048_test.*subset.*w5120_h2048_valid"
    with pytest.raises(nw.DiskError, match=named):
        tfds.load("nsynth_windowed", split="test", data_dir=data)


def test_too_little_disk_is_refused_before_any_download(data, monkeypatch):
    monkeypatch.setattr(space, "free_bytes", lambda path: 60 * 10**9)
    with pytest.raises(
        nw.DiskError, match=r"about 11\d.\d GB.*60.0 GB are free.*_test.*nw.windows"
    ):
        nw.build("w5120_h2048", data_dir=data)
    assert not data.exists()
