import collections
import itertools

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds

import nsynth_windowed as nw
from nsynth_windowed.read import steps

from support import DEMO, assert_same, flatten, join, keys, noise

HOSTS = [1, 2, 3, 4, 6, 8]
AUGMENT = nw.Augment(jitter=300, gain_db=6, polarity=True, noise_db=-50)
VARIANTS = {
    "plain": {},
    "blocks": {"shuffle": "blocks", "augment": nw.Augment(gain_db=6, noise_db=-50)},
    "balance": {"balance": "family"},
    "everything": {"balance": "pitch", "augment": AUGMENT, "normalize": "rms"},
}


@pytest.fixture(autouse=True)
def many_order_blocks(monkeypatch):
    monkeypatch.setattr(steps, "_MOST_STRETCH_ROWS", 500)


def together(make, hosts):
    """The global batches, from each host's rows of each step."""
    runs = [make(host=host, hosts=hosts) for host in range(hosts)]
    return [join(step) for step in zip(*runs, strict=True)]


@pytest.mark.parametrize("filtered", [False, True])
@pytest.mark.parametrize("variant", VARIANTS)
def test_hosts_make_up_the_one_host_batch_and_resume_on_any_count(demo, variant, filtered):
    windows = demo.where(pitch=range(50), min_rms=0.02) if filtered else demo

    def make(**share):
        return windows.batches(48, seed=3, epochs=2, **VARIANTS[variant], **share)

    alone = list(make())
    assert len(alone) == len(make()) == 2 * (len(windows) // 48)
    for hosts in HOSTS:
        assert_same(join(together(make, hosts)), join(alone))
        resumed = together(lambda s=hosts, **share: make(start_step=s, **share), hosts)
        assert_same(join(resumed), join(alone[hosts:]))


@pytest.mark.parametrize("hosts", HOSTS)
def test_eval_batches_cover_each_window_once_in_order(demo, hosts):
    for windows in (demo, demo.where(family="mallet"), demo.select([4])):
        data = join(together(lambda w=windows, **share: w.eval_batches(48, **share), hosts))
        mask = data.pop("mask")
        assert mask.tolist() == [True] * len(windows) + [False] * (-len(windows) % 48)
        order = sorted(range(len(windows)), key=keys(windows[:]).__getitem__)
        assert_same({name: values[mask] for name, values in data.items()}, windows[order])


def test_epochs_are_new_permutations_of_real_examples(demo):
    run = demo.batches(100, seed=0, epochs=2)
    assert run.steps_per_epoch == 8
    data, row = join(run), {key: number for number, key in enumerate(keys(demo[:]))}
    rows = np.array([row[key] for key in keys(data)])
    assert_same(data, demo[rows])
    assert len(set(rows[:800])) == len(set(rows[800:])) == 800
    assert set(rows[:800]) != set(rows[800:])
    assert (rows[:800] == rows[800:]).sum() < 8


def test_a_batch_by_its_number(demo):
    batches = demo.batches(100, seed=0, epochs=2, start_step=2, augment=AUGMENT)
    assert_same(batches[-1], list(batches)[-1])
    with pytest.raises(IndexError):
        batches[len(batches)]


def test_an_endless_run_seeks_anywhere(demo):
    far = demo.batches(8, seed=0, epochs=None, start_step=10**12)
    further = demo.batches(8, seed=0, epochs=None, start_step=10**12 + 30)
    assert_same(next(itertools.islice(far, 30, None)), next(iter(further)))
    assert not list(demo.batches(100, seed=0, epochs=1, start_step=8))


def test_balance_gives_classes_equal_turns_and_uses_every_window(demo):
    batches = list(demo.batches(70, seed=0, epochs=2, balance="family"))
    for batch in batches:
        assert set(collections.Counter(batch["instrument"]["family"]).values()) == {10}
    assert set(keys(join(batches))) == set(keys(demo[:]))


@pytest.mark.parametrize("config", ["w5120_h2048_demo", "w30000_h30000_notrim_pad_demo"])
def test_jitter_reads_the_true_slice(demo_dir, config):
    notes = {n["id"]: n["audio"] for n in nw.windows("notes_demo", "test", data_dir=demo_dir)}
    windows = nw.windows(config, "test", data_dir=demo_dir)
    plain = join(windows.batches(42, seed=0, epochs=1))
    moved = join(windows.batches(42, seed=0, epochs=1, augment=nw.Augment(jitter=3)))
    assert set(moved["start"] - plain["start"]) == set(range(-3, 4))
    size = moved["audio"].shape[1]
    assert (moved["start"] <= np.maximum(plain["start"], 64000 - size)).all()
    for row, (name, start) in enumerate(keys(moved)):
        inside = notes[name][start : start + size]
        assert np.array_equal(moved["audio"][row], np.pad(inside, (0, size - len(inside))))
        assert moved["rms"][row] == pytest.approx(np.sqrt(np.sum(inside**2.0) / size), rel=1e-4)
        assert "length" not in moved or moved["length"][row] == len(inside)


def test_gain_polarity_noise_and_normalize(demo):
    def audio(windows=demo, **options):
        return join(windows.batches(len(windows), seed=0, epochs=1, **options))["audio"]

    plain = audio()
    power = (plain**2).sum(axis=1)
    factor = (audio(augment=nw.Augment(gain_db=(-12, -6), polarity=True)) * plain).sum(1) / power
    decibels = 20 * np.log10(np.abs(factor))
    assert -12.01 < decibels.min() < -11.9
    assert -6.1 < decibels.max() < -5.99
    assert 0.44 < (factor < 0).mean() < 0.56
    added = audio(augment=nw.Augment(noise_db=-40)) - plain
    assert added.std() == pytest.approx(0.01, rel=0.01)
    assert abs(np.corrcoef(added[0], added[1])[0, 1]) < 0.06
    assert np.abs(audio(augment=nw.Augment(gain_db=40))).max() <= 1
    assert np.array_equal(np.abs(audio(normalize="peak")).max(axis=1), np.ones(836))
    levelled = audio(normalize="rms")
    is_unlimited = np.abs(levelled).max(axis=1) < 1
    assert np.sqrt((levelled[is_unlimited] ** 2).mean(axis=1)) == pytest.approx(0.1, rel=1e-3)
    assert np.abs(levelled).max() <= 1


def test_normalizing_the_rms_does_not_count_padding(tmp_path):
    sizes = {"short": 100, "half": 500, "whole": 1000}
    source = [
        {"id": name, "audio": noise(size, size, 2) // 8, "sample_rate": 8000}
        for name, size in sizes.items()
    ]
    windows = nw.windows(nw.build("w1000_h1000_pad", source=source, name="x", data_dir=tmp_path))
    (batch,) = windows.eval_batches(3, normalize="rms")
    for audio, length in zip(batch["audio"], batch["length"], strict=True):
        assert np.sqrt(np.mean(audio[:length] ** 2)) == pytest.approx(0.1, rel=1e-5)


def test_silence_and_padding_stay_zero(demo_dir):
    windows = nw.windows("w5000_h30000_notrim_pad_demo", "test", data_dir=demo_dir)
    silent = next(iter(windows.where(max_rms=0).eval_batches(4, normalize="rms")))
    assert not silent["audio"].any()
    noisy = join(windows.where(length=4000).batches(6, seed=0, epochs=1, augment=AUGMENT))
    assert (noisy["length"] < 5000).all()
    for audio, length in zip(noisy["audio"], noisy["length"], strict=True):
        assert audio[length - 1] != 0
        assert not audio[length:].any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hosts": 3}, "batch of 32 cannot be shared equally by 3 hosts.*30 or 33"),
        ({"host": 2, "hosts": 2}, "host must be a whole number from 0 to 1"),
        ({"start_step": 27}, "start_step must be a whole number from 0 to 26"),
        ({"epochs": 0}, "epochs must be"),
        ({"seed": None}, "seed must be"),
        ({"batch_size": 837}, "up to 836 would work"),
        ({"balance": "famly"}, "Did you mean 'family'"),
        ({"normalize": True}, "peak, rms"),
        ({"augment": {"jitter": 1}}, "nw.Augment"),
    ],
)
def test_mistakes_say_what_would_work(demo, options, message):
    with pytest.raises(nw.UsageError, match=message):
        demo.batches(**{"batch_size": 32, "seed": 0, "epochs": 1} | options)


def test_what_cannot_be_augmented_is_refused(demo_dir, demo):
    with pytest.raises(TypeError, match="'seed' and 'epochs'"):
        demo.batches(32)
    with pytest.raises(nw.UsageError, match="needs `notes`"):
        nw.windows(demo_dir / DEMO).batches(8, seed=0, epochs=1, augment=AUGMENT)
    with pytest.raises(nw.UsageError, match="Use w5120_h2048_demo"):
        nw.windows("w5120_h2048_pcm_demo", data_dir=demo_dir).eval_batches(8, normalize="peak")
    for setting in ({"jitter": -1}, {"gain_db": -6}, {"gain_db": "6"}, {"noise_db": 30}):
        with pytest.raises(nw.UsageError, match=next(iter(setting))):
            nw.Augment(**setting)


@pytest.mark.parametrize("size", [10, 300])
@pytest.mark.parametrize("config", ["w5120_h2048_demo", "w999_h2048_pad_pcm_demo"])
def test_to_tf_has_the_same_batches_with_static_shapes(demo_dir, config, size):
    windows = nw.windows(config, "test", data_dir=demo_dir)
    for run in (windows.batches(size, seed=0, epochs=2, start_step=1), windows.eval_batches(size)):
        dataset = run.to_tf()
        assert len(dataset) == len(run)
        specs = tf.nest.flatten(dataset.element_spec)
        assert all(spec.shape.is_fully_defined() and spec.shape[0] == size for spec in specs)
        for ours, theirs in zip(tfds.as_numpy(dataset), run, strict=True):
            assert_same(ours, theirs)


def test_to_tf_for_keras(demo):
    endless = demo.batches(16, seed=0, epochs=None)
    assert endless.to_tf().cardinality() == tf.data.INFINITE_CARDINALITY
    audio, family = next(iter(endless.to_tf(label="family")))
    first = next(iter(endless))
    assert np.array_equal(audio, first["audio"])
    assert np.array_equal(family, first["instrument"]["family"])
    *_, (_, _, weight) = demo.eval_batches(100).to_tf(label="pitch")
    assert weight.numpy().tolist() == [1.0] * 36 + [0.0] * 64
    assert flatten(next(iter(demo.eval_batches(4, features="id").to_tf()))).keys() == {"id", "mask"}


def test_to_tf_cuts_a_hosts_rows_among_its_replicas(demo):
    run = demo.batches(24, seed=0, epochs=1)
    contexts = [tf.distribute.InputContext(2, host, num_replicas_in_sync=6) for host in range(2)]
    hosts = [list(tfds.as_numpy(run.to_tf(input_context=context))) for context in contexts]
    for step, batch in enumerate(run):
        assert_same(join(hosts[0][3 * step :][:3] + hosts[1][3 * step :][:3]), batch)
    with pytest.raises(nw.UsageError, match="for host 0 of 1, but the input context"):
        demo.batches(24, seed=0, epochs=1, host=0, hosts=1).to_tf(input_context=contexts[0])
    with pytest.raises(nw.UsageError, match="by 5 replicas"):
        run.to_tf(input_context=tf.distribute.InputContext(1, 0, 5))
