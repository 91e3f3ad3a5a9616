"""Scripts that end while a reader is at work: they end at once, and print nothing."""

import os
import signal
import subprocess
import sys
import time

import pytest

from servers import Web
from support import DEMO

# Far more than an interpreter needs to end on a busy machine, and less than a stalled request.
AT_ONCE_SECONDS = 12
START = f"""
import sys, threading, time
import nsynth_windowed as nw
NAME, (DATA, URL) = {DEMO!r}, sys.argv[1:]
local, remote = nw.windows(NAME, data_dir=DATA), nw.windows(NAME, data_dir=URL)
def endless(windows):
    return windows.batches(64, seed=0, epochs=None)
def ready():
    print("ready", file=sys.stderr, flush=True)
"""
PLAIN = """
zipped = zip(endless(local), endless(remote), endless(remote.where(family="bass")))
held = [zipped, iter(local), iter(remote)]
list(map(next, held))
def feed():
    for _ in endless(local):
        pass
threading.Thread(target=feed, daemon=True).start()
"""
TORCH = """
held = [iter(endless(windows).to_torch()) for windows in (local, remote)]
list(map(next, held))
"""
TENSORFLOW = """
import tensorflow as tf, tensorflow_datasets as tfds
def costly(batch):
    return tf.abs(tf.signal.stft(batch["audio"], 512, 64))
load = tfds.load(NAME, split="train", data_dir=URL, shuffle_files=True, batch_size=64)
datasets = [
    tf.data.Dataset.zip(endless(local).to_tf(), endless(remote).to_tf()).prefetch(30),
    endless(local).to_tf().map(costly).prefetch(30),
    load.repeat().map(costly).prefetch(30),
    local.batches(256, seed=0, epochs=5).to_tf().prefetch(30),
]
held = []
for dataset in datasets:
    held.append(iter(dataset))
    next(held[-1])
"""
WAITING = """
import tensorflow as tf, tensorflow_datasets as tfds
tf.compat.v1.disable_eager_execution()
load = tfds.load(NAME, split="train", data_dir=URL, shuffle_files=True, batch_size=64)
session = tf.compat.v1.Session()
for dataset in (endless(remote).to_tf(), load.repeat()):
    session.run(tf.compat.v1.data.make_one_shot_iterator(dataset).get_next())
"""
OPENING = """
ready()
sys.stdin.readline()
try:
    nw.windows(NAME, "test", data_dir=URL)
except KeyboardInterrupt:
    pass
"""


@pytest.fixture
def web(demo_dir):
    with Web(demo_dir) as server:
        yield server


@pytest.fixture
def start(demo_dir, web):
    """Starts a script, and gives its process once that has said that it is ready."""
    started = []

    def start(script):
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            [sys.executable, "-c", START + script, demo_dir, web.url],
            env=os.environ | {"TF_CPP_MIN_LOG_LEVEL": "0"},
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            bufsize=0,
        )
        started.append(process)
        before = []
        for line in process.stderr:
            if line == b"ready\n":
                return process
            before.append(line.decode())
        pytest.fail("".join(before))

    yield start
    for process in started:
        process.kill()
        process.communicate()


def assert_ends_quietly(process):
    assert process.communicate(timeout=AT_ONCE_SECONDS) == (b"", b"")
    assert process.returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("script", [PLAIN, TORCH, TENSORFLOW], ids=["plain", "torch", "tensorflow"])
def test_a_script_with_live_iterators_ends(start, web, script):
    web.delay = 0.3
    if script == TORCH:
        pytest.importorskip("torch", reason="PyTorch is optional: make frameworks")
    assert_ends_quietly(start(script + "ready()"))


@pytest.mark.slow
def test_a_script_ends_while_tensorflow_waits_for_a_slow_store(start, web):
    web.delay = 0.5
    assert_ends_quietly(start(WAITING + "ready()"))


def test_ctrl_c_ends_a_script_whose_store_has_stalled(start, web):
    process = start(OPENING)
    web.hanging = [".arrow"]
    process.stdin.write(b"\n")
    time.sleep(1)
    process.send_signal(signal.SIGINT)
    assert_ends_quietly(process)


@pytest.mark.skipif(
    (3, 12) <= sys.version_info < (3, 12, 3), reason="This Python starts no threads by then."
)
def test_a_thread_reads_on_after_the_main_one_has_ended(start):
    script = """
def train():
    threading.main_thread().join()
    print(sum(1 for _ in local.batches(64, seed=0, epochs=2)))
threading.Thread(target=train).start()
ready()
"""
    assert start(script).communicate(timeout=60) == (b"104\n", b"")
