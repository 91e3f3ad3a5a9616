"""`push`, `pull`, `remove`, and builds that write to a bucket."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from blake3 import blake3

import nsynth_windowed as nw
from nsynth_windowed.store import bucket
from nsynth_windowed.write import lease

from servers import Web
from support import (
    DEMO,
    assert_same,
    cli,
    clips,
    contents,
    debris,
    fingerprint,
    flip,
    loadable,
    manifest,
    overwrite,
    run,
)

NAME = "mine/w2000_h100_notrim"
KILLS = int(os.environ.get("NSYNTH_WINDOWED_KILLS", 12)) // 6


@pytest.fixture
def build(tmp_path):
    source = clips(tmp_path / "in", [f"{n % 3}/{n}.wav" for n in range(12)], 11_900)

    def build_config(config=NAME, **options):
        defaults = {"source": source, "data_dir": tmp_path / "ours", "num_shards": 8}
        return nw.build(config, **defaults | options)

    return build_config


@pytest.fixture(params=["path", "s3"])
def other(request, tmp_path):
    return (
        tmp_path / "other" if request.param == "path" else request.getfixturevalue("s3").new_url()
    )


def test_there_and_back_moves_only_what_is_lacking(build, other, tmp_path, capsys):
    folder, theirs = build(), tmp_path / "theirs"
    for _ in range(2):
        nw.push("mine", other, data_dir=tmp_path / "ours")
    assert ": 0 Bytes of" in capsys.readouterr().out.splitlines()[-1]
    copy = nw.pull("mine", other, data_dir=theirs, fingerprint=fingerprint(folder))
    assert contents(copy) == contents(folder)
    reader, shards = nw.windows(copy), sorted(copy.glob("*.tfrecord-*"))
    before, inodes = reader[:150], [path.stat().st_ino for path in shards]
    flip(shards[-1])
    shards[-2].unlink()
    nw.pull("mine", other, data_dir=theirs)
    assert contents(copy) == contents(folder)
    assert [path.stat().st_ino for path in shards[:-2]] == inodes[:-2]
    assert_same(reader[:150], before)
    assert not debris(theirs)
    with pytest.raises(nw.DataError, match="is not the data with fingerprint"):
        nw.pull("mine", other, data_dir=tmp_path / "third", fingerprint="0" * 8)


def test_other_content_is_replaced_only_on_request(build, other, tmp_path):
    ours, old = tmp_path / "ours", fingerprint(build())
    for name in ("mine/notes", NAME):
        nw.push(name, other, data_dir=ours)
    clips(tmp_path / "in", ["0/new.wav"], 11_900)
    new = fingerprint(build(overwrite=True, num_shards=3))
    build("mine/w500_h500")
    for name, message in ((NAME, "other content"), ("mine/w500_h500", "other train notes")):
        with pytest.raises(nw.Error, match=f"{message}.*overwrite=True"):
            nw.push(name, other, data_dir=ours)
    cli("verify", NAME, "--data-dir", other, "--fingerprint", old)
    for name in ("mine/notes", NAME):
        nw.push(name, other, data_dir=ours, overwrite=True)
    assert fingerprint(nw.pull(NAME, other, data_dir=tmp_path / "theirs")) == new


def test_pull_from_pythons_own_server_finds_the_default_and_the_latest(build, tmp_path):
    build()
    clips(tmp_path / "in", ["0/new.wav"], 11_900)
    latest = build(version="1.10.0")
    with Web(tmp_path / "ours", ranges=False) as web:
        cli("pull", "mine", web.url, "--data-dir", tmp_path / "theirs")
        with pytest.raises(nw.UsageError, match="read-only"):
            nw.push("mine", web.url, data_dir=tmp_path / "ours")
    assert contents(tmp_path / "theirs" / NAME / "1.10.0") == contents(latest)


def test_a_card_that_names_a_foreign_class_is_not_pulled(build, tmp_path):
    folder = build()
    card, stored = (folder / "features.json").read_text(), manifest(folder)
    content = card.replace("nsynth_windowed.features.Waveform", "antigravity.Waveform").encode()
    overwrite(folder / "features.json", content)
    entry = next(file for file in stored["side_files"] if file["name"] == "features.json")
    entry.update(size=len(content), digest=blake3(content).hexdigest(16))
    del stored["digest"]
    digest = blake3(json.dumps(stored, sort_keys=True, separators=(",", ":")).encode()).hexdigest(
        16
    )
    overwrite(folder / "manifest.json", json.dumps(stored | {"digest": digest}).encode())
    with pytest.raises(nw.DataError, match=r"names the class antigravity\.Waveform"):
        nw.pull("mine", tmp_path / "ours", data_dir=tmp_path / "theirs")


def test_large_files_go_in_parts_and_a_damaged_one_never_arrives(build, s3, tmp_path, monkeypatch):
    monkeypatch.setattr(bucket, "_PART_BYTES", 5 << 20)
    folder, url = build("mine/w5000_h50_notrim", num_shards=1), s3.new_url()
    nw.push(folder, url)
    assert contents(nw.pull("mine", url, data_dir=tmp_path / "theirs")) == contents(folder)
    flip(next(folder.glob("*.tfrecord-*")))
    with pytest.raises(nw.DataError, match="changed"):
        nw.push(folder, url := s3.new_url())
    assert not [key for key in s3.keys(url) if "tfrecord" in key or key.endswith(".json")]


@pytest.mark.parametrize("seed", range(KILLS))
@pytest.mark.parametrize("call", ["push", "pull"])
def test_a_killed_copy_leaves_nothing_partial_and_a_rerun_finishes(
    build, s3, tmp_path, monkeypatch, call, seed
):
    monkeypatch.setattr(lease, "SECONDS", 1)
    folder, url, rng = build(num_shards=40), s3.new_url(), random.Random(seed)
    began = time.perf_counter()
    nw.push(folder, url)
    delay = rng.uniform(0.1, 0.9) * (time.perf_counter() - began)
    script = Path(__file__).with_name("doomed_build.py")
    for attempt in range(10):
        target = s3.new_url() if call == "push" else str(tmp_path / str(attempt))
        ends = (
            {"to": target, "data_dir": str(tmp_path / "ours")}
            if call == "push"
            else {"url": url, "data_dir": target}
        )
        fatal = rng.randrange(5, 130) // (attempt + 1) if call == "pull" else 0
        command = [
            sys.executable,
            script,
            json.dumps({"call": call, "name": NAME} | ends),
            str(fatal),
            "9",
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            if call == "push":
                time.sleep(delay / 2**attempt)
                process.kill()
            process.stdout.read()
        if process.returncode:
            break
    assert process.returncode == -signal.SIGKILL
    try:
        left = nw.windows(f"{NAME}:1.0.0", data_dir=target)
    except nw.DataError as error:
        assert "There is no dataset" in str(error)
    else:
        assert_same(left[:], nw.windows(folder)[:])
    getattr(nw, call)(NAME, **ends)
    cli("verify", "mine", "--data-dir", target, "--fingerprint", fingerprint(folder))
    assert call == "push" or not debris(Path(target))


def test_a_build_writes_windows_straight_to_a_bucket(build, s3, tmp_path):
    url, work = s3.new_url(), tmp_path / "work"
    for _ in range(2):
        assert build(data_dir=url, work_dir=work) == f"{url}/{NAME}/1.0.0"
    assert loadable(work) == ["mine/notes/1.0.0"]
    assert not debris(work)
    assert contents(nw.pull("mine", url, data_dir=tmp_path / "theirs")) == contents(build())
    build("mine/notes", data_dir=url, work_dir=work, num_shards=None)
    assert len(nw.windows("mine/notes", data_dir=url)) == 12
    clips(tmp_path / "in", ["0/new.wav"], 11_900)
    with pytest.raises(nw.SourceError, match="has changed"):
        build(data_dir=url, work_dir=tmp_path / "elsewhere")


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--data_dir", "--publish_dir"])
def test_both_commands_take_a_url(s3, demo_dir, tmp_path, flag):
    env = {"TFDS_DATA_DIR": tmp_path / "work"}
    for program in ("tfds", "nsynth-windowed"):
        url = s3.new_url()
        run(program, "build", DEMO, flag, url, "--num_shards", 2, env=env)
        assert_same(
            nw.windows(DEMO, "test", data_dir=url)[:],
            nw.windows(DEMO, "test", data_dir=demo_dir)[:],
        )
    assert (tmp_path / "work" / DEMO / "1.0.0").exists() == (flag == "--publish_dir")


def test_remove_says_what_it_frees_and_asks_before_the_last_audio(build, tmp_path):
    folder, env = build(), {"TFDS_DATA_DIR": tmp_path / "ours"}
    build(f"{NAME}_pcm"), build("mine/w500_h500")
    size = sum(path.stat().st_size for path in folder.iterdir())
    total = sum(
        {
            p.stat().st_ino: p.stat().st_size for p in env["TFDS_DATA_DIR"].glob("mine/*/1.0.0/*")
        }.values()
    )
    assert f"In all: {total / 1e6:.1f} MB" in cli("info", env=env).stdout
    assert " kB." in cli("remove", f"{NAME}_pcm", env=env).stdout
    assert f"frees {size / 1e6:.1f} MB" in cli("remove", NAME, env=env).stdout
    assert nw.windows("mine", data_dir=tmp_path / "ours")[0]["audio"].shape == (500,)
    for answer in ("n\n", ""):
        result = cli("remove", "mine/notes", env=env, input=answer, ok=False)
        assert "only copy" in result.stdout
        assert "w500_h500" in result.stdout
    assert len(loadable(tmp_path / "ours")) == 2
    cli("remove", "mine", env=env, input="y\n")
    assert not list((tmp_path / "ours").iterdir())


def test_remove_at_a_url(build, s3):
    url = s3.new_url()
    nw.push(build(), url)
    with pytest.raises(nw.UsageError, match="yes=True"):
        nw.remove("mine", data_dir=url)
    nw.remove("mine", data_dir=url, yes=True)
    assert not s3.keys(url)
