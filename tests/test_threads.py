"""Iterators that are dropped or forked, and Ctrl-C."""

import multiprocessing
import os
import signal
import threading
import time

import numpy as np
import pytest

import nsynth_windowed as nw
from nsynth_windowed.sources.audio import file as audio_file
from nsynth_windowed.sources.audio.decode import Excerpt

from support import assert_same, clips, loadable, run

DROPPING = """
import faulthandler, gc, nsynth_windowed as nw
faulthandler.dump_traceback_later(60, exit=True)
batches = nw.windows("w5120_h2048_demo", "test", features="pitch").batches(4, seed=0, epochs=None)
gc.set_threshold(20)
for _ in range(600):
    cycle = [iter(batches)]
    cycle.append(cycle)
    next(cycle[0])
print("done")
"""


def test_iterators_that_are_dropped_in_cycles_block_nothing(demo_dir):
    assert run("python", "-c", DROPPING, env={"TFDS_DATA_DIR": demo_dir}).stdout == "done\n"


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("shuffle", ["uniform", "blocks"])
def test_a_started_iterator_goes_on_in_a_forked_child(demo, shuffle):
    batches = demo.batches(256, seed=0, epochs=None, shuffle=shuffle)
    started, context = iter(batches), multiprocessing.get_context("fork")
    next(started)
    results = context.Queue()
    child = context.Process(target=lambda: results.put([next(started) for _ in range(40)][-1]))
    child.start()
    assert_same(results.get(timeout=30), batches[40])
    child.join()


def test_ctrl_c_does_not_wait_for_a_long_file(tmp_path, monkeypatch):
    blocks = []

    def slow_decode(*arguments):
        for number in range(600):
            blocks.append(time.sleep(0.02))
            if number == 5:
                threading.Timer(0, os.kill, [os.getpid(), signal.SIGINT]).start()
            yield Excerpt(np.ones((100, 1), np.int16), 16000)

    monkeypatch.setattr(audio_file, "decode", slow_decode)
    source = clips(tmp_path / "in", ["long.wav"])
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        nw.build("notes", source=source, name="x", data_dir=tmp_path / "data")
    signal.signal(signal.SIGINT, before)
    assert len(blocks) < 300
    assert not loadable(tmp_path / "data")
