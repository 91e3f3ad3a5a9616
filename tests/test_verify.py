"""`info`, `verify`, and what the readers make of a damaged copy."""

import json
import shutil

import pytest
import tensorflow_datasets as tfds
from click.testing import CliRunner

import nsynth_windowed as nw
from nsynth_windowed.cli import main

from support import (
    DEMO,
    ROOT,
    cli,
    clips,
    fingerprint,
    flip,
    manifest,
    noise,
    overwrite,
    wav,
    write_files,
)

KINDS = [
    "mine-train.tfrecord-00001-of-00002",
    "train.recordings.arrow",
    "train.windows.arrow",
    "source.arrow",
    "manifest.json",
    "dataset_info.json",
    "features.json",
    "instrument-label.labels.txt",
    "LICENSE",
]


HARMS = {
    "changed": flip,
    "cut": lambda path: overwrite(path, path.read_bytes()[:-1]),
    "missing": lambda path: path.unlink(),
}


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    source, data_dir = ROOT / "dummy_data/nsynth-train", tmp_path_factory.mktemp("original")
    return nw.build("w5120_h2048", source=source, name="mine", data_dir=data_dir, num_shards=2)


@pytest.fixture
def copy(original, tmp_path):
    return shutil.copytree(original, tmp_path / "mine/w5120_h2048/1.0.0")


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("name", KINDS)
def test_verify_names_every_kind_of_harm_to_every_kind_of_file(copy, name, harm):
    HARMS[harm](copy / name)
    result = command("verify", copy)
    assert result.exit_code == 1
    assert harm in result.output.partition(f"{name} is ")[2].splitlines()[0]
    for where in (copy, "mine/w5120_h2048"):
        with pytest.raises(nw.DataError, match=f"{name} is "):
            nw.windows(where, data_dir=copy.parents[2])


def test_verify_lists_all_faults_and_exits_with_1(copy):
    assert (
        f"is whole: 12 files checked. Fingerprint: {fingerprint(copy)}"
        in cli("verify", copy).stdout
    )
    flip(copy / KINDS[0])
    (copy / "LICENSE").unlink()
    error = cli("verify", "mine", "--data_dir", copy.parents[2], ok=False).stderr
    assert f"{KINDS[0]} is changed" in error
    assert "LICENSE is missing" in error


def test_verify_takes_a_quoted_fingerprint(copy):
    for quoted in (fingerprint(copy), manifest(copy)["splits"]["train"]["fingerprint"][:8].upper()):
        assert command("verify", copy, "--fingerprint", quoted).exit_code == 0
    result = command("verify", copy, "--fingerprint", "0" * 32)
    assert result.exit_code == 1
    assert fingerprint(copy) in result.output


def test_shards_of_equal_size_from_elsewhere_are_refused(tmp_path):
    """The two builds differ only in samples in the middle of one shard."""
    source, folders = clips(tmp_path / "in", ["a.wav"], 9000), []
    for name in "ab":
        options = {"source": source, "name": "x", "data_dir": tmp_path / name, "num_shards": 3}
        folders.append(nw.build("w1000_h1000_notrim", **options))
        samples = noise(0, 9000)
        samples[4500:4502] = samples[4501], samples[4500]
        write_files(source, {"a.wav": wav(samples)})
    ours, theirs = (sorted(folder.glob("*tfrecord*")) for folder in folders)
    for path, stranger in [*zip(ours, theirs, strict=True), (ours[0], ours[1])]:
        content = path.read_bytes()
        assert len(content) == stranger.stat().st_size
        overwrite(path, stranger.read_bytes())
        with pytest.raises(nw.DataError, match=f"{path.name} is changed, or from another build"):
            nw.windows(folders[0])
        overwrite(path, content)
    name = "train.recordings.arrow"
    overwrite(folders[0] / name, (folders[1] / name).read_bytes())
    with pytest.raises(nw.DataError, match=r"recordings\.arrow is changed"):
        nw.windows(folders[0])


def test_tfds_load_refuses_a_partial_copy_before_training_starts(demo_dir, tmp_path):
    folder = shutil.copytree(demo_dir / DEMO, tmp_path / DEMO) / "1.0.0"
    next(folder.glob("*train.tfrecord-00003*")).unlink()
    with pytest.raises(nw.DataError, match=r"00003-of-\d+ is missing"):
        tfds.load(DEMO, data_dir=tmp_path)


def test_unknown_keys_are_ignored_and_a_later_format_is_named(copy):
    stored = manifest(copy)
    stored["later"] = stored["schema"]["audio"]["later"] = stored["splits"]["train"]["later"] = 1
    overwrite(copy / "manifest.json", json.dumps(stored).encode())
    assert len(nw.windows(copy)) == stored["splits"]["train"]["windows"]["records"]
    overwrite(copy / "manifest.json", json.dumps(stored | {"format": 99}).encode())
    with pytest.raises(nw.DataError, match=r"format 99.*Upgrade"):
        nw.windows(copy)


def test_info(original, copy, tmp_path):
    data_dir = original.parents[2]
    listed = json.loads(cli("info", "--json", "--data-dir", data_dir).stdout)
    assert [entry["config"] for entry in listed] == ["notes", "w5120_h2048"]
    assert listed[1]["recipe"]["hop_size"] == 2048
    assert listed[1]["splits"]["train"]["examples"] == len(nw.windows(original))
    assert listed[1]["bytes"] == sum(
        p.stat().st_size for p in original.iterdir() if p.name != KINDS[4]
    )
    for name, count in (("mine", 2), ("mine/w5120_h2048", 1), (original, 1)):
        output = command("info", name, "--data-dir", data_dir).output
        assert output.count("Fingerprint: ") == count
        assert fingerprint(original) in output
    assert "Nothing is prepared" in command("info", "--data-dir", tmp_path / "empty").output
    assert "Prepared there: notes" in command("info", "mine/w1_h1", "--data-dir", data_dir).output
    (copy / KINDS[0]).unlink()
    assert f"{KINDS[0]} is missing" in command("info", "--data-dir", tmp_path).output
