"""Damaged data is never served, cut from or called whole; and readers beside builds and users."""

import json
import os
import shutil
import threading

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from blake3 import blake3

import nsynth_windowed as nw

from support import (
    ROOT,
    as_user,
    assert_same,
    cli,
    clips,
    fingerprint,
    flip,
    load_all,
    manifest,
    overwrite,
    run,
)

NAMES = [f"{n % 2}/{n}.wav" for n in range(8)]


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def build(tmp_path, data):
    source = clips(tmp_path / "in", NAMES, 4000)

    def build_config(config="w500_h250", **options):
        defaults = {"source": source, "name": "mine", "data_dir": data, "num_shards": 4}
        return nw.build(config, **defaults | options)

    return build_config


def first_shard(folder):
    return min(folder.glob("*.tfrecord-*"))


def redigest(folder, stored):
    """Write a manifest with a good digest, as another release would."""
    stored.pop("digest")
    text = json.dumps(stored, sort_keys=True, separators=(",", ":"))
    stored["digest"] = blake3(text.encode()).hexdigest(16)
    overwrite(folder / "manifest.json", json.dumps(stored).encode())


@pytest.mark.parametrize("keeps_time", [False, True])
def test_damaged_notes_are_refused_by_every_door(build, data, keeps_time):
    shard = first_shard(build("notes"))
    nw.windows("mine/w100_h100", data_dir=data)
    times = shard.stat()
    flip(shard)
    if keeps_time:
        os.utime(shard, ns=(times.st_atime_ns, times.st_mtime_ns))
    for door in (
        lambda: build(source=None),
        lambda: build("notes", source=None, overwrite=True),
        lambda: build("notes_pcm", source=None),
        lambda: nw.build("notes", source="mine", name="other", data_dir=data),
        lambda: nw.windows("mine/w100_h100", data_dir=data),
        lambda: nw.windows("mine/w7_h7", data_dir=data),
        lambda: nw.windows(shard.parent),
        lambda: tfds.data_source("mine/notes", data_dir=data),
        lambda: tfds.load("mine/notes", data_dir=data),
        lambda: nw.push("mine/notes", data.parent / "copy", data_dir=data),
    ):
        with pytest.raises(nw.DataError, match=f"{shard.name} is .*changed"):
            door()


def test_damaged_windows_are_refused(build, data):
    folder = build()
    flip(first_shard(folder))
    expected = nw.windows("mine", data_dir=data)[:]  # The notes stand in for them.
    for door in (lambda: nw.windows(folder), lambda: tfds.data_source("mine", data_dir=data)):
        with pytest.raises(nw.DataError, match="is changed"):
            door()
    build(source=None, overwrite=True)
    assert_same(nw.windows(folder)[:], expected)


def test_a_copy_is_read_for_its_check_only_once(build, data, tmp_path):
    build()
    shutil.copytree(data / "mine/notes", tmp_path / "copy/mine/notes")
    script = """import nsynth_windowed as nw, psutil
before = psutil.Process().io_counters().read_chars
nw.windows("mine/notes")
print(psutil.Process().io_counters().read_chars - before)"""
    env = {"TFDS_DATA_DIR": tmp_path / "copy"}
    first, second = (int(run("python", "-c", script, env=env).stdout) for _ in range(2))
    assert first - second > 0.9 * len(NAMES) * 8000


def test_verify_finds_damage_that_was_written_with_a_good_digest(build, data):
    folder = build("notes")
    nw.windows("mine/w100_h100", data_dir=data)
    shard, stored = first_shard(folder), manifest(folder)
    content = bytearray(shard.read_bytes())
    content[3000] ^= 1
    overwrite(shard, content)
    stored["splits"]["train"]["shards"][0]["digest"] = blake3(content).hexdigest(16)
    redigest(folder, stored)
    error = cli("verify", folder, "--fingerprint", stored["fingerprint"], ok=False).stderr
    assert f"{shard.name} is changed" in error
    assert not list(data.glob("mine/.cache/*.arrow")), "Plans that were made from it are gone."
    with pytest.raises(nw.DataError, match=shard.name):
        nw.windows(folder)


def test_a_repair_is_not_outlived_by_linked_notes(official, data):
    notes, linked = (nw.build(name, data_dir=data) for name in ("notes_test", "notes_pcm_test"))
    expected = nw.windows("w999_h999_test", data_dir=data)[:]
    flip(first_shard(notes))
    nw.build("notes_test", data_dir=data, overwrite=True)
    assert_same(nw.windows("w999_h999_test", data_dir=data)[:], expected)
    assert_same(nw.windows(nw.build("w999_h999_test", data_dir=data))[:], expected)
    with pytest.raises(nw.DataError, match="overwrite=True"):
        nw.windows(linked)
    cli("verify", nw.build("notes_pcm_test", data_dir=data, overwrite=True))


def test_a_manifest_is_checked_as_it_is_stored(build):
    folder = build()
    stored = manifest(folder)
    stored["later"] = stored["schema"]["labels"][0]["later"] = 1
    redigest(folder, stored)
    assert len(nw.windows(folder)) == stored["splits"]["train"]["windows"]["records"]
    stored["splits"]["train"]["shards"][0]["name"] = "../../notes/1.0.0/manifest.json"
    redigest(folder, stored)
    with pytest.raises(nw.DataError, match=r"manifest\.json is cut or changed"):
        nw.windows(folder)


def test_prepared_files_are_read_only(build, data):
    build(), build("w500_h250_pcm")
    modes = {path.stat().st_mode & 0o222 for path in data.glob("mine/*/1.0.0/*")}
    assert modes == {0}


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_running_load_never_mixes_old_and_new(build, data, tmp_path, shuffled):
    build()
    config = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False, skip_prefetch=True)
    options = {"shuffle_files": True} if shuffled else {"read_config": config}
    dataset = tfds.load("mine", split="train", data_dir=data, batch_size=4, **options)
    next(iter(dataset))
    clips(tmp_path / "in", NAMES[::-1], 4000)
    build(overwrite=True)
    with pytest.raises(tf.errors.InvalidArgumentError, match="was replaced while"):
        list(dataset)


def test_opening_during_overwrites_gives_old_or_new_and_no_error(build, data, tmp_path):
    sources = [tmp_path / "in", clips(tmp_path / "other", NAMES[::-1], 4000)]
    known = set()
    for source in sources:
        build(source=source, overwrite=True)
        known.add(nw.windows("mine", data_dir=data)[:]["audio"].tobytes())
    builds = threading.Thread(
        target=lambda: [build(source=sources[n % 2], overwrite=True) for n in range(12)]
    )
    builds.start()
    seen = set()
    while builds.is_alive():
        for name in ("mine", data / "mine/w500_h250/1.0.0"):
            seen.add(nw.windows(name, data_dir=data, download=False)[:]["audio"].tobytes())
    assert seen == known


def test_both_readers_take_the_bare_name_alike_after_an_older_version(build, data, tmp_path):
    build()
    old = shutil.copytree(tmp_path / "in", tmp_path / "old")
    clips(tmp_path / "in", ["0/new.wav"], 4000)
    build(version="1.1.0")
    build("w300_h300", source=old, version="1.0.0")
    loaded = load_all("mine/w300_h300", data)
    assert b"0/new.wav" in loaded["id"]
    assert_same(loaded, nw.windows("mine/w300_h300", data_dir=data)[:])


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files to another user")
def test_a_colleague_who_reads_leaves_nothing_in_the_owners_folder(build, data):
    build()
    run("chown", "-R", "12345", data)
    run("chmod", "-R", "a+w", data)
    before = set(data.rglob("*"))
    assert len(nw.windows("mine/w77_h77", data_dir=data)) > 0
    assert set(data.rglob("*")) == before


def test_an_unreadable_folder_stops_only_its_own_config(build, data):
    hidden = build("w100_h100")
    build()
    hidden.chmod(0)
    env = {"TFDS_DATA_DIR": data}
    script = """import nsynth_windowed as nw
nw.build("mine/w200_h200")
print(len(nw.windows("mine/w500_h250")))"""
    assert as_user("python", "-c", script, env=env).stdout.endswith("\n120\n")
    assert "w500_h250" in as_user("nsynth-windowed", "info", env=env).stdout
    error = as_user("nsynth-windowed", "verify", "mine/w100_h100", env=env, ok=False).stderr
    assert "unreadable" in error
    hidden.chmod(0o755)


def test_linked_folders_stay_links(build, data, tmp_path):
    build()
    for place in ("mine/notes", "mine/w500_h250/1.0.0"):
        moved = shutil.move(data / place, tmp_path / place.replace("/", " "))
        (data / place).symlink_to(moved)
    clips(tmp_path / "in", ["0/new.wav"], 4000)
    newer = build(version="1.1.0")
    assert fingerprint(build(version="1.0.0", overwrite=True)) == fingerprint(newer)
    assert (data / "mine/notes").is_symlink()
    assert (data / "mine/w500_h250/1.0.0").is_symlink()
    assert (tmp_path / "mine notes/1.1.0/manifest.json").exists()


def test_file_names_cannot_drive_the_terminal(tmp_path, data):
    source = clips(tmp_path / "in", ["\x1b[2Jred/a.wav", "b/b.wav"])
    (source / "\x1b]0;bad\x07.wav").write_bytes(b"")
    command = ["build", "notes", "--source", source, "--name", "x", "--data-dir", data]
    results = [
        cli(*command, ok=False),
        cli(*command, "--skip-bad"),
        cli("info", "--data-dir", data),
    ]
    for result in results:
        assert "\x1b" not in result.stdout + result.stderr
        assert "\\x1b]0;bad\\x07.wav" in result.stdout + result.stderr


def test_a_released_folder_is_checked_like_any_other(tmp_path):
    data = shutil.copytree(ROOT / "tests/formats/1", tmp_path / "data")
    assert np.any(nw.windows("tiny_notes/w8_h8", data_dir=data)[:]["audio"])
    flip(first_shard(data / "tiny_notes/notes/1.0.0"))
    with pytest.raises(nw.DataError, match="is changed"):
        nw.windows("tiny_notes/w8_h8", data_dir=data)
