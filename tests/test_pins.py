"""One rule for a pinned fingerprint, at every door."""

import shutil

import pytest
import tensorflow_datasets as tfds
from click.testing import CliRunner

import nsynth_windowed as nw
from nsynth_windowed.cli import main

from support import DEMO, manifest

NOTES = "nsynth_windowed/notes_demo"


@pytest.fixture(scope="module")
def pins(demo_dir):
    pins = {}
    for kind, name in (("windows", DEMO), ("notes", NOTES)):
        stored = manifest(demo_dir / name / "1.0.0")
        pins[kind] = stored["fingerprint"]
        pins |= {f"{kind} {split}": one["fingerprint"] for split, one in stored["splits"].items()}
    return pins


@pytest.fixture(scope="module")
def doors(demo_dir, tmp_path_factory):
    """Each reads the train split."""
    only = {name: tmp_path_factory.mktemp("only") for name in (DEMO, NOTES)}
    for name, folder in only.items():
        shutil.copytree(demo_dir / name, folder / name)

    def by_tfds(door):
        return lambda pin: door(
            DEMO, split="train", data_dir=only[DEMO], builder_kwargs={"fingerprint": pin}
        )

    return {
        "tfds.load": by_tfds(tfds.load),
        "tfds.data_source": by_tfds(tfds.data_source),
        "windows": lambda pin: nw.windows(DEMO, data_dir=only[DEMO], fingerprint=pin),
        "windows from notes": lambda pin: nw.windows(DEMO, data_dir=only[NOTES], fingerprint=pin),
        "windows by path": lambda pin: nw.windows(only[DEMO] / DEMO, fingerprint=pin),
    }


@pytest.mark.parametrize("pin", ["windows", "windows train", "notes", "notes train"])
def test_every_reader_takes_a_pin_that_covers_its_split(doors, pins, pin):
    assert [len(door(pins[pin][:8])) for door in doors.values()] == [3352] * 5


@pytest.mark.parametrize("pin", ["windows test", "notes test"])
def test_no_reader_takes_the_pin_of_another_split(doors, pins, pin):
    for door in doors.values():
        with pytest.raises(nw.DataError, match=r"is that of test.*says nothing of train"):
            door(pins[pin])


@pytest.mark.parametrize("split", [None, "all", "test+train[:5]", ["test", "train"]], ids=str)
def test_a_pin_must_cover_all_that_a_call_reads(demo_dir, pins, split):
    def load(pin):
        return tfds.load(DEMO, split=split, data_dir=demo_dir, builder_kwargs={"fingerprint": pin})

    assert len(load(pins["notes"])) > 1
    with pytest.raises(nw.DataError, match="says nothing of train"):
        load(pins["windows test"])


def test_pull_and_verify_take_any_of_them(demo_dir, pins, tmp_path):
    for pin in pins.values():
        assert nw.pull(DEMO, demo_dir, data_dir=tmp_path, fingerprint=pin).exists()
        arguments = ["verify", DEMO, "--data-dir", str(tmp_path), "--fingerprint", pin]
        assert CliRunner().invoke(main, arguments).exit_code == 0


def test_the_pin_of_one_splits_own_folder_covers_that_split(official, tmp_path):
    pin = manifest(nw.build("notes_test", data_dir=tmp_path))["fingerprint"]
    nw.build("w5120_h2048", data_dir=tmp_path)
    assert len(nw.windows(split="test", data_dir=tmp_path, fingerprint=pin))
    assert len(
        tfds.load(
            "nsynth_windowed", split="test", data_dir=tmp_path, builder_kwargs={"fingerprint": pin}
        )
    )
