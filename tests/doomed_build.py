"""Runs `nw.build(**JSON)`, or the function that "call" names.

It sends itself a signal at its nth change to the file system.

With n = 0 it only counts. It prints a line when it begins, and the count when it ends.
"""

import itertools
import json
import os
import sys
import threading

import pandas  # noqa: F401 (Arrow would import it in mid-build)

import nsynth_windowed as nw
import nsynth_windowed.source_argument
import nsynth_windowed.tfds_bridge.card

arguments, fatal, signal = json.loads(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
changes, seen, lock = itertools.count(1), set(), threading.Lock()
# The count must be the same in every run, so bytecode is left out of it, and so is a change that
# two threads may both make.
sys.dont_write_bytecode = True
process = os.getpid()


def count(event, details):
    is_change = event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.link")
    if is_change and os.getpid() == process:
        with lock:
            is_fatal = (change := (event, str(details[0]))) not in seen and next(changes) == fatal
            seen.add(change)
        if is_fatal:
            os.kill(os.getpid(), signal)


print("begun", flush=True)
sys.addaudithook(count)
getattr(nw, arguments.pop("call", "build"))(**arguments)
print(next(changes) - 1)
