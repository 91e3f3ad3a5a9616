"""What iterators fetch and hold, on many threads, and what they do after an error."""

import itertools
import os
import shutil
import threading
import time
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds

import nsynth_windowed as nw
from nsynth_windowed.plan import order
from nsynth_windowed.read import tf_calls
from nsynth_windowed.store import records
from nsynth_windowed.tfds_bridge.gfile import GfileDirectory

from servers import Web
from support import assert_same, clips, join, keys, load_all, overwrite, run

NAME = "mine/w1000_h20_notrim"
WINDOWS = 12_000
AUGMENT = nw.Augment(jitter=300, gain_db=6, polarity=True, noise_db=-50)


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ahead")
    source = clips(folder / "in", [f"{n % 12}/{n}.wav" for n in range(24)], 10_980)
    nw.build(NAME, source=source, data_dir=folder / "data", num_shards=4)
    return folder / "data"


@pytest.fixture
def copy(local, tmp_path):
    return shutil.copytree(local, tmp_path / "copy")


@pytest.fixture
def web(copy):
    with Web(copy) as server:
        yield server


@pytest.fixture
def cores(monkeypatch):
    """Sets how many cores the process seems to have."""
    return lambda count: monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(count))


def shards_of(data_dir):
    return sorted((data_dir / NAME).glob("*/*.tfrecord-*"))


@pytest.mark.parametrize("shuffle", ["uniform", "blocks"])
def test_a_seed_gives_the_same_batches_on_any_number_of_threads(local, cores, shuffle):
    options = {"shuffle": shuffle, "augment": AUGMENT, "normalize": "rms"}
    batches = nw.windows(NAME, data_dir=local).batches(500, seed=0, epochs=1, **options)
    expected = join(batches[k] for k in range(len(batches)))
    for count in (1, 3, 16):
        cores(count)
        assert_same(join(batches), expected)


@pytest.mark.parametrize("door", [iter, nw.Batches.to_tf])
def test_sixteen_threads_fetch_each_record_once(web, copy, cores, monkeypatch, door):
    cores(16)
    monkeypatch.setattr(order, "_BLOCK_BYTES", 100_000)
    batches = nw.windows(NAME, data_dir=web.url, features="audio").batches(10, seed=0, epochs=2)
    assert sum(1 for _ in door(batches)) == 2 * WINDOWS // 10
    assert web.shard_bytes() == 2 * sum(path.stat().st_size for path in shards_of(copy))


def test_a_sparse_selection_costs_little_more_than_its_audio(web, local, cores):
    cores(16)
    chosen = nw.windows(NAME, data_dir=web.url).where(label=0).select(slice(500))
    batches, audio_bytes = chosen.batches(50, seed=0, epochs=1), 500 * 2000
    on_disk = nw.windows(NAME, data_dir=local).where(label=0).select(slice(500))
    assert_same(join(batches), join(on_disk.batches(50, seed=0, epochs=1, shuffle="blocks")))
    assert web.shard_bytes() < 3.5 * audio_bytes
    kept = chosen.selection.examples.split.shards.fetch(chosen.selection.rows)
    assert kept.data.nbytes < 1.1 * audio_bytes


def test_batches_that_are_kept_hold_little_more_than_themselves(local):
    batches = nw.windows(NAME, data_dir=local, features="audio").batches(500, seed=0, epochs=20)
    batches[0]
    tracemalloc.start()
    kept = list(itertools.islice(batches, 0, None, 50))
    time.sleep(0.2)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 3 * sum(batch["audio"].nbytes for batch in kept)


def test_one_batch_fetches_only_its_own_records(web):
    nw.windows(NAME, data_dir=web.url).batches(16, seed=0, epochs=1)[3]
    assert web.shard_bytes() < 3.5 * 16 * 2000


def test_iterators_of_one_tf_dataset_do_not_disturb_each_other(web, copy):
    windows = nw.windows(NAME, data_dir=web.url, features=["audio", "index"])
    dataset = windows.batches(400, seed=0, epochs=1).to_tf()
    for step in tf.data.Dataset.zip((dataset,) * 5):
        assert len({tuple(batch["index"].numpy()) for batch in step}) == 1
    assert web.shard_bytes() == 5 * sum(path.stat().st_size for path in shards_of(copy))


def test_a_tf_iterator_that_is_dropped_lets_go_of_its_read_ahead(local):
    dataset = nw.windows(NAME, data_dir=local).batches(1000, seed=0, epochs=None).to_tf()
    before = set(threading.enumerate())
    for _ in range(10):
        next(iter(dataset))
    time.sleep(0.3)
    ours = [thread for thread in set(threading.enumerate()) - before if "work" in thread.name]
    assert len(ours) <= 2 * (len(os.sched_getaffinity(0)) + 1)


def test_once_python_exits_tensorflow_no_longer_calls_it(local):
    dataset = nw.windows(NAME, data_dir=local).batches(1000, seed=0, epochs=1).to_tf()
    tf.io.write_file(tf_calls._GATE_FILE, "")
    try:
        with pytest.raises(tf.errors.InvalidArgumentError, match="Python exits"):
            next(iter(dataset))
    finally:
        tf.io.gfile.remove(tf_calls._GATE_FILE)


DOORS = {
    "batches": lambda windows: windows.batches(100, seed=0, epochs=1),
    "to_torch": lambda windows: windows.batches(100, seed=0, epochs=1).to_torch(),
    "to_tf": lambda windows: windows.batches(100, seed=0, epochs=1).to_tf(),
    "examples": lambda windows: windows,
}


@pytest.mark.parametrize("door", DOORS)
def test_after_an_error_an_iterator_tries_the_same_step_again(web, copy, door):
    if door == "to_torch":
        pytest.importorskip("torch", reason="PyTorch is optional: make frameworks")
    windows = nw.windows(NAME, data_dir=web.url, features=["audio", "index"])
    expected = [np.ravel(batch["index"]) for batch in DOORS[door](windows)]
    shard, given, iterator = shards_of(copy)[2], [], iter(DOORS[door](windows))
    shard.rename(copy / "aside")
    for _ in range(2):
        with pytest.raises((nw.DataError, tf.errors.UnknownError), match=shard.name):
            given.extend(np.ravel(batch["index"]) for batch in iterator)
    (copy / "aside").rename(shard)
    for _ in range(20):
        with suppress(tf.errors.UnknownError):  # TensorFlow has read some errors ahead.
            given.extend(np.ravel(batch["index"]) for batch in iterator)
    assert np.array_equal(given, expected)


def test_a_shard_that_is_cut_under_a_reader_of_blocks_is_an_error(copy):
    batches = nw.windows(copy / NAME).batches(100, seed=0, epochs=None, shuffle="blocks")
    iterator, shard = iter(batches), shards_of(copy)[1]
    next(iterator)
    time.sleep(0.3)
    shard.chmod(0o644)
    os.truncate(shard, shard.stat().st_size - 5000)
    with pytest.raises(nw.DataError, match=f"{shard.name} is cut"):
        list(itertools.islice(iterator, 10 * batches.steps_per_epoch))


CUT_UNDER_A_MAP = """
import os, sys, time, nsynth_windowed as nw
data_dir, shard = sys.argv[1:]
windows = nw.windows("mine", data_dir=data_dir)
iterator = iter(windows.batches(100, seed=0, epochs=None))
next(iterator)
time.sleep(0.5)
os.chmod(shard, 0o644)
os.truncate(shard, 100)
for read in (lambda: list(iterator), lambda: windows[:], lambda: windows[0]):
    try:
        read()
    except nw.DataError as error:
        print(error)
"""


def test_a_mapped_shard_that_is_cut_between_steps_is_an_error(copy):
    shard = min((copy / "mine/notes").glob("*/*.tfrecord-*"))
    assert run("python", "-c", CUT_UNDER_A_MAP, copy, shard).stdout.count(f"{shard} is cut") == 3


def test_tensorflows_file_system_fills_the_buffer_or_fails(tmp_path):
    (tmp_path / "short").write_bytes(bytes(10))
    with pytest.raises(nw.DataError, match="short is cut"):
        GfileDirectory(str(tmp_path)).read_into("short", 5, memoryview(bytearray(6)))


def test_a_record_of_other_data_is_noticed_anywhere_in_a_run(web, copy, local, tmp_path):
    """The record has a good CRC, and the size of the one that it replaces."""
    source = clips(tmp_path / "in", [f"{n % 12}/{n}.wav" for n in range(24)][::-1], 10_980)
    nw.build(NAME, source=source, data_dir=tmp_path / "other", num_shards=4)
    ours, theirs = (shards_of(folder)[0].read_bytes() for folder in (copy, tmp_path / "other"))
    first_end = records.HEADER_BYTES + int.from_bytes(ours[:8], "little") + records.FOOTER_BYTES
    windows = nw.windows(NAME, data_dir=web.url)
    overwrite(shards_of(copy)[0], ours[:first_end] + theirs[first_end:])
    with pytest.raises(nw.DataError, match="is changed, or was replaced"):
        windows[:5]


@pytest.mark.parametrize("config", [{}, {"interleave_cycle_length": 2}], ids=str)
@pytest.mark.parametrize("where", ["disk", "url"])
def test_workers_that_shard_by_themselves_see_each_window_once(web, copy, config, where):
    from tensorflow.python.distribute import input_ops

    def share(worker):
        dataset = tfds.load(
            NAME,
            split="train",
            data_dir=web.url if where == "url" else copy,
            shuffle_files=True,
            batch_size=100,
            read_config=tfds.ReadConfig(**config),
        )
        return keys(join(input_ops.auto_shard_dataset(dataset, 2, worker)))

    assert sorted(share(0) + share(1)) == sorted(keys(load_all(NAME, copy)))
    assert web.shard_bytes() <= sum(path.stat().st_size for path in shards_of(copy))


def test_a_hosts_own_share_is_not_sharded_again(local):
    from tensorflow.python.distribute import input_ops

    config = tfds.ReadConfig(input_context=tf.distribute.InputContext(2, 1))
    dataset = tfds.load(NAME, split="train", data_dir=local, batch_size=100, read_config=config)
    assert len(keys(join(input_ops.auto_shard_dataset(dataset, 2, 1)))) == WINDOWS // 2


@pytest.mark.parametrize("door", ["tfds.load", "to_tf"])
def test_a_users_plain_map_runs_several_calls_at_once(local, door):
    running, most = [], []

    def costly():
        running.append(None)
        most.append(len(running))
        time.sleep(0.01)
        return np.int64(running.pop() is None)

    dataset = tfds.load(NAME, split="train", data_dir=local, batch_size=100)
    if door == "to_tf":
        dataset = nw.windows(NAME, data_dir=local).batches(100, seed=0, epochs=1).to_tf()
    mapped = dataset.map(
        lambda batch: tf.numpy_function(lambda _: costly(), [batch["start"]], tf.int64, False)
    )
    assert sum(mapped.as_numpy_iterator()) == 120
    assert max(most) > 1 or len(os.sched_getaffinity(0)) == 1
