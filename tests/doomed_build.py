"""Runs `nw.build(**JSON)`, and sends itself a signal at its nth change to the file system.

With n = 0 it only counts. It prints a line when it begins, and the count when it ends.
"""

import itertools
import json
import os
import sys

import pandas  # noqa: F401 (Arrow would import it in mid-build)

import nsynth_windowed as nw
import nsynth_windowed.store.card
import nsynth_windowed.write.own_data

arguments, fatal, signal = json.loads(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
changes = itertools.count(1)


def count(event, details):
    if (
        event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.link")
        and next(changes) == fatal
    ):
        os.kill(os.getpid(), signal)


print("begun", flush=True)
sys.addaudithook(count)
nw.build(**arguments)
print(next(changes) - 1)
