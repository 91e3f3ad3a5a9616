"""A map's results are never stale, and are kept only on the user's word."""

import functools
import os
import shutil

import numpy as np
import pytest

import nsynth_windowed as nw
from nsynth_windowed.sources.audio import decode

import oracle
from support import cli, clips, debris, fingerprint, manifest, noise, run, write_files

COUNT = 200


def recordings(count=COUNT):
    return [
        {"id": f"r{n}", "audio": noise(n, 960), "sample_rate": 8000, "n": n} for n in range(count)
    ]


@pytest.fixture
def build(tmp_path):
    def build_notes(source=None, **options):
        usual = {"name": "x", "data_dir": tmp_path / "data", "num_shards": 1, "workers": 1}
        return nw.build("notes", source=source or recordings(), **usual | options)

    return build_notes


class Annotate:
    """A map whose text never changes. It reads a table, and fails after `most` calls."""

    def __init__(self):
        self.table, self.hop, self.most, self.calls = {}, 96, None, []

    def __call__(self, recording):
        if len(self.calls) == self.most:
            raise KeyError("no model")
        self.calls.append(int(recording["n"]))
        frames = nw.Frames(np.ones(10, np.float32), self.hop)
        return recording | {"mark": self.table.get(self.calls[-1], 0), "frames": frames}

    def crash(self, build, after=150, **options):
        self.most, self.calls = after, []
        with pytest.raises(nw.SourceError, match="KeyError: 'no model'") as raised:
            build(map=self, **options)
        self.most, done, self.calls = None, self.calls, []
        return done, str(raised.value)


@pytest.fixture
def annotate():
    return Annotate()


def marks(folder):
    found = nw.windows(folder)[:]
    return {int(n): int(mark) for n, mark in zip(found["n"], found["mark"], strict=True) if mark}


@pytest.mark.parametrize("overwrite", [False, True])
def test_crash_edit_and_run_again_stores_only_the_new_results(build, annotate, overwrite):
    done, _ = annotate.crash(build)
    annotate.table = dict.fromkeys(done[40:54], 7)
    assert marks(build(map=annotate, overwrite=overwrite)) == annotate.table


def test_new_frames_get_their_new_hop(build, annotate):
    annotate.crash(build)
    annotate.hop = 100
    assert manifest(build(map=annotate))["schema"]["arrays"][0]["hop"] == 100


def test_a_change_in_what_a_function_reads_is_seen_in_any_one_recording(build, annotate):
    function = functools.partial(annotate)
    folder = build(map=function)
    assert build(map=function) == folder
    for n in (annotate.calls[COUNT // 2], annotate.calls[COUNT - 1]):
        annotate.table = {n: 1}
        with pytest.raises(nw.SourceError, match=rf"1 would now have another mark: r{n}\b"):
            build(map=function)
    assert not debris(folder.parents[2])


def test_running_a_map_again_is_said_and_a_failure_names_the_way_out(build, annotate, capsys):
    _, message = annotate.crash(build)
    assert "reuse_mapped=True" in message
    for _ in range(2):
        capsys.readouterr()
        build(map=annotate)
        said = capsys.readouterr().err
        assert "again" in said
        assert "reuse_mapped=True" in said


def test_on_the_users_word_a_failed_trys_results_are_kept(build, annotate):
    done, _ = annotate.crash(build)
    folder = build(map=annotate, reuse_mapped=True)
    assert len(set(done) & set(annotate.calls)) < 5
    assert fingerprint(folder) == fingerprint(build(map=annotate, name="fresh"))


@pytest.mark.parametrize("change", [{"version": "1.1.0"}, {"overwrite": True}], ids=str)
def test_on_the_users_word_only_changed_recordings_are_mapped(build, annotate, change):
    def function(recording):
        result = annotate(recording) | {"odd": None if recording["n"] % 3 else True}
        copies = [result | {"id": f"{result['n']}/{k}"} for k in range(recording["n"] % 3)]
        return copies if recording["n"] > 9 else result

    source = recordings(40)
    build(source, map=function)
    annotate.calls.clear()
    build(source, map=function, reuse_mapped=True)
    assert not annotate.calls
    source = [source[0] | {"audio": noise(99, 960)}, source[1] | {"n": 77}, *recordings(42)[3:]]
    folder = build(source, map=function, reuse_mapped=True, **change)
    assert sorted(annotate.calls) == [0, 40, 41, 77]
    fresh = build(source, map=function, name="fresh")
    assert fingerprint(folder) == fingerprint(fresh)
    assert manifest(folder)["source"] == manifest(fresh)["source"]


@pytest.mark.parametrize("after", [0, 100])
def test_resuming_an_edited_map_takes_nothing_from_the_data_that_it_replaces(
    build, annotate, after
):
    build(map=annotate)
    annotate.table = dict.fromkeys(range(COUNT), 1)
    annotate.crash(build, after, overwrite=True)
    assert marks(build(map=annotate, overwrite=True, reuse_mapped=True)) == annotate.table


def test_nor_does_it_if_the_try_had_other_settings(build, annotate):
    build(map=annotate)
    annotate.table = dict.fromkeys(range(COUNT), 1)
    with pytest.raises(nw.UsageError, match="reuse_mapped"):
        build(map=annotate, overwrite=True, columns={"mistyped": "skip"})
    assert marks(build(map=annotate, overwrite=True, reuse_mapped=True)) == annotate.table


@pytest.mark.parametrize("change", [{"version": "1.1.0"}, {"overwrite": True}], ids=str)
def test_the_results_of_an_edit_that_was_given_up_are_not_kept(build, annotate, change):
    build(map=annotate)
    annotate.table = dict.fromkeys(range(COUNT), 1)
    annotate.crash(build, **change)
    annotate.table = {}
    build(map=annotate)
    assert not marks(build(map=annotate, reuse_mapped=True, **change))


def test_a_failure_in_the_comparison_names_the_way_out_too(build, annotate):
    build(map=annotate)
    advice = "unchanged since x:1.0.0 was built, give reuse_mapped=True"
    assert advice in annotate.crash(build)[1], "No result of this run would be kept."


def test_results_are_kept_when_a_class_is_added_at_the_end(build, tmp_path):
    source, calls = clips(tmp_path / "in", ["cat/a.wav", "dog/b.wav"]), []
    options = {"map": lambda r: calls.append(r["id"]) or r, "reuse_mapped": True}
    build(source, **options)
    build(clips(source, ["yak/c.wav"]), version="1.1.0", **options)
    assert calls[2:] == [b"yak/c.wav"]


def test_results_are_not_kept_for_a_recording_whose_class_has_another_number(build, tmp_path):
    source = clips(tmp_path / "in", ["cat/a.wav", "dog/b.wav"])
    options = {"map": lambda r: r | {"label": 1, "number": r["label"]}, "reuse_mapped": True}
    build(source, **options)
    clips(source, ["cow/c.wav"])
    found = nw.windows(build(source, overwrite=True, classes={"label": "auto"}, **options))[:]
    assert (sorted(found["number"]), set(found["label"])) == ([0, 1, 2], {1})


def test_the_built_in_map_needs_no_word(build, tmp_path, monkeypatch):
    source = clips(tmp_path / "in", ["a.wav", "b.wav"], 2000)
    build(source, map="f0_and_loudness")
    calls, yin = [], nw.sources.derived.pitch.yin
    monkeypatch.setattr(nw.sources.derived.pitch, "yin", lambda *a: calls.append(a) or yin(*a))
    build(source, map=nw.f0_and_loudness)
    build(clips(source, ["a.wav", "b.wav", "c.wav"], 2000), map="f0_and_loudness", version="1.1.0")
    assert len(calls) == 1


def test_a_dry_run_runs_no_map(build, annotate, capsys):
    build(map=annotate)
    annotate.calls.clear(), capsys.readouterr()
    build(map=annotate, dry_run=True)
    assert not annotate.calls
    assert "would run the map" in capsys.readouterr().out


@pytest.mark.parametrize("feature", ["embedding", "level", "audio"])
def test_a_difference_of_rounding_is_given_by_its_size(build, feature):
    def function(recording, error=0.0):
        result = recording | {"embedding": np.full(4, 2, np.float32), "level": np.float32(2)}
        return result | {feature: result[feature] + np.float32(error)}

    options = {"source": recordings(5), "precision": "float32"}
    build(map=function, **options)
    size = rf"another {feature}.* by up to (9\.5|1)e-0[67].*reuse_mapped=True"
    with pytest.raises(nw.SourceError, match=size):
        build(map=functools.partial(function, error=2**-20), **options)


NOISY = """
import numpy as np
weights = np.random.random(3)
def seeded(recording):
    return recording | {"drawn": np.random.default_rng(recording["seed"]).random()}
def unseeded(recording):
    return recording | {"drawn": np.random.random()}
"""


@pytest.mark.parametrize("function", ["seeded", "unseeded"])
def test_no_two_workers_draw_the_same_numbers(tmp_path, function):
    write_files(clips(tmp_path / "in", [f"{n}.wav" for n in range(99)]).parent, {"m.py": NOISY})
    command = ["build", "notes", "--source", "in", "--name", "x", "--data-dir", "data"]
    cli(*command, "--map", f"m:{function}", "--workers", 2, cwd=tmp_path)
    found = nw.windows("x/notes", data_dir=tmp_path / "data")[:]
    assert len(set(found["drawn"])) == 99
    assert "seed" not in found
    if function == "seeded":
        seeds = [oracle.key("map", name.decode()) >> 32 for name in found["id"]]
        assert found["drawn"].tolist() == [np.random.default_rng(s).random() for s in seeds]


def test_a_label_that_is_called_seed_stays_the_users(build):
    source = [one | {"seed": 5} for one in recordings(2)]
    found = nw.windows(build(source, map=lambda r: r | {"seen": r["seed"]}))[:]
    assert found["seed"].tolist() == found["seen"].tolist() == [5, 5]
    made = build(recordings(2), map=lambda r: r | {"seed": 3}, name="made")
    assert nw.windows(made)[:]["seed"].tolist() == [3, 3]


def halves(recording):
    for half, audio in enumerate(np.split(recording["audio"], 2)):
        yield recording | {"id": f"{recording['id'].decode()}/{half}", "audio": audio}


@pytest.mark.parametrize("function", [halves, lambda r: list(halves(r))])
def test_a_map_may_make_several_recordings_of_one(build, function):
    folder = build({"train": recordings(2), "test": recordings(3)[2:]}, map=function)
    assert sorted(nw.windows(folder)[:]["id"]) == [b"r0/0", b"r0/1", b"r1/0", b"r1/1"]
    second = nw.windows(folder, "test").where(id="r2/1")[0]
    assert np.array_equal(second["audio"] * 32768, noise(2, 960)[480:])
    with pytest.raises(nw.SourceError, match=r"for r0 .*same id"):
        build(recordings(1), map=lambda r: [r, r], name="same")


def doubled(recording):
    return None if recording["n"] % 5 == 0 else recording | {"twice": 2 * recording["n"]}


@pytest.mark.parametrize(
    ("one", "many"),
    [
        (doubled, lambda batch: list(map(doubled, batch))),
        (doubled, lambda batch: filter(None, map(doubled, reversed(batch)))),
        (halves, lambda batch: [list(halves(one)) for one in batch]),
    ],
    ids=["in order", "filtered and reordered", "several"],
)
def test_batches_give_what_single_calls_give(build, one, many):
    source, sizes = {"train": recordings(50), "test": recordings(20)}, []
    batched = build(
        source, map=lambda b: sizes.append(len(b)) or many(b), map_batch=8, workers=None
    )
    assert fingerprint(batched) == fingerprint(build(source, map=one, name="single"))
    assert sorted(sizes) == [4, 4, 6, *[8] * 7], "A batch ends with its split."


@pytest.mark.parametrize(
    "function",
    [lambda batch: batch[0], lambda batch: [half for one in batch for half in halves(one)]],
    ids=["no list", "new ids in one list"],
)
def test_a_batch_whose_results_cannot_be_paired_is_refused(build, function):
    with pytest.raises(nw.SourceError, match="an item for each"):
        build(recordings(4), map=function, map_batch=4)


def test_a_smaller_batch_goes_on_from_a_larger_one(build, annotate):
    def many(batch):
        return list(map(annotate, batch))

    annotate.most = 150
    with pytest.raises(nw.SourceError, match=r"failed on the recordings r\d+, r\d+"):
        build(map=many, map_batch=16)
    annotate.most, annotate.calls = None, []
    build(map=many, map_batch=4, reuse_mapped=True)
    assert len(annotate.calls) == COUNT - 144


def decay(folder, samples):
    """Change one stored recording as a disk would: unseen by the check that is remembered."""
    script = f"""
import nsynth_windowed as nw
from nsynth_windowed.store.directory import Disk
from nsynth_windowed.store.folder import Folder
from pathlib import Path
folder = Folder(Disk(Path({str(folder)!r})))
folder.remember(folder.manifest.files)"""
    (shard,) = folder.glob("*.tfrecord-*")
    content = shard.read_bytes()
    assert samples.tobytes() in content
    shard.chmod(0o644)
    shard.write_bytes(content.replace(samples.tobytes(), (samples ^ 1).tobytes()))
    run("python", "-c", script)


@pytest.mark.parametrize("change", [{"version": "1.1.0"}, {"overwrite": True}], ids=str)
@pytest.mark.parametrize("more", [{}, {"map": "f0_and_loudness"}], ids=["decoded", "mapped"])
def test_decay_in_the_old_notes_gets_no_fresh_digest(build, tmp_path, change, more):
    source = clips(tmp_path / "in", ["a.wav", "b.wav"])
    folder = build(source, **more)
    expected = fingerprint(folder)
    decay(folder, noise(0, 600))
    assert fingerprint(build(source, **more, **change)) == expected


def test_nor_does_decay_in_a_dataset_that_is_a_source(build):
    parent = build(recordings(3))
    decay(parent, noise(1, 960))
    with pytest.raises(nw.DataError, match="r1 is not as it was stored"):
        build(parent, name="child")


def with_class(name="dog", rate=8000, frames="frames", hop=96):
    more = {"sample_rate": rate, "label": name, frames: nw.Frames(np.ones(10), hop)}
    return [one | more for one in recordings(2)]


@pytest.mark.parametrize("more", [{}, {"map": dict}, {"map": dict, "reuse_mapped": True}], ids=len)
@pytest.mark.parametrize(
    "change", [{"rate": 16000}, {"name": "cat"}, {"frames": "other"}, {"hop": 100}], ids=str
)
def test_a_dataset_has_changed_when_its_parent_has(build, tmp_path, change, more):
    parent = build(with_class(), name="parent")
    assert build(parent, **more) == build(parent, **more)
    shutil.rmtree(tmp_path / "data/parent")
    build(with_class(**change), name="parent")
    with pytest.raises(nw.SourceError, match="has changed"):
        build(parent, **more)


def test_an_unchanged_source_under_another_decoder_is_compared_whole(build, tmp_path, monkeypatch):
    source = clips(tmp_path / "in", [f"{n}.wav" for n in range(30)])
    folder = build(source)
    monkeypatch.setattr("nsynth_windowed.sources.layout.files.DECODER", "another")
    assert build(source) == folder

    def otherwise(path, *arguments):
        for excerpt in decode.decode(path, *arguments):
            yield excerpt._replace(samples=excerpt.samples ^ (os.path.basename(path) == "7.wav"))

    monkeypatch.setattr("nsynth_windowed.sources.audio.file.decode", otherwise)
    with pytest.raises(nw.SourceError, match=r"1 would now have another audio: 7\.wav"):
        build(source)
