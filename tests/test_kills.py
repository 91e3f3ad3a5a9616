"""Real processes, killed at seeded random moments. `make kills` runs many more of them."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import nsynth_windowed as nw
from nsynth_windowed.share.verify import find_faults
from nsynth_windowed.sources.nsynth import demo
from nsynth_windowed.store.directory import Disk
from nsynth_windowed.store.folder import Folder

from support import clips, debris, fingerprint, loadable, write_archive

KILLS = int(os.environ.get("NSYNTH_WINDOWED_KILLS", 12))
SCENARIOS = ("demo", "archive", "audio", "overwrite")


def start(arguments, data_dir, fatal=0, number=signal.SIGKILL):
    text = json.dumps(arguments | {"data_dir": data_dir}, default=str)
    command = [sys.executable, Path(__file__).with_name("doomed_build.py"), text, str(fatal)]
    process = subprocess.Popen(
        [*command, str(int(number))],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        # A shell ignores Ctrl-C in background jobs, and that would be inherited.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert process.stdout.readline() == "begun\n"
    return process


def state(data_dir):
    """The fingerprint of everything that could load, all of which must be whole."""
    assert not any(find_faults(Folder(Disk(data_dir / name))) for name in loadable(data_dir))
    return {name: fingerprint(data_dir / name) for name in loadable(data_dir)}


def served(data_dir):
    """What readers get under each name, which must be all old or all new."""
    names = ("mine/notes", "mine/w5120_h2048", "mine/w999_h9999")
    return [nw.windows(name, data_dir=data_dir, download=False).fingerprint for name in names]


@pytest.fixture(scope="module")
def scenarios(tmp_path_factory):
    """For each: the arguments, the data folder before, the state after, and the size of a run."""
    root, found = tmp_path_factory.mktemp("kills"), {}
    notes = {str(path): content for path, content in demo.members(demo.DEMO_NOTES[::3])}
    audio = clips(root / "audio", [f"{n % 3}/{n}.wav" for n in range(90)], 30_000)
    own = {"config": "w5120_h2048", "name": "mine"}
    for name, arguments in {
        "demo": {"config": "w5120_h2048_demo"},
        "archive": own | {"source": write_archive(root / "notes.tar.gz", notes)},
        "audio": own | {"source": audio, "splits": "6,2,2"},
        "overwrite": own | {"source": audio, "overwrite": True},
    }.items():
        before = root / f"{name} before"
        before.mkdir()
        if name == "overwrite":
            for config in ("w5120_h2048", "w999_h9999"):
                nw.build(config, source=audio / "0", name="mine", data_dir=before)
        after = shutil.copytree(before, root / f"{name} after")
        process, began = start(arguments, after), time.perf_counter()
        changes = int(process.communicate()[0].split()[-1])
        found[name] = arguments, before, state(after), changes, time.perf_counter() - began
    return found


@pytest.mark.parametrize("seed", range(KILLS))
def test_a_killed_build_leaves_nothing_partial_and_a_rerun_finishes(scenarios, tmp_path, seed):
    rng, (turn, scenario) = random.Random(seed), divmod(seed, len(SCENARIOS))
    arguments, before, expected, changes, seconds = scenarios[SCENARIOS[scenario]]
    number = signal.SIGINT if turn % 5 == 2 else signal.SIGKILL
    delay = rng.uniform(0, 0.6 * seconds)
    # The count falls in the instants around a commit, which a timer would hardly ever hit.
    fatal = changes - 2 - int(changes * rng.random() ** (1 + 4 * (turn % 3 == 1)) * 0.98)
    # A run that ends before its kill shows nothing, so it is tried again with an earlier one.
    for attempt in range(8):
        data = shutil.copytree(before, tmp_path / str(attempt))
        if turn % 3 == 0:
            process = start(arguments, data)
            time.sleep(delay / 2**attempt)
            process.send_signal(number)
        else:
            process = start(arguments, data, fatal - 5 * attempt, number)
        process.communicate()
        if process.returncode:
            break
    assert process.returncode == -number

    left = state(data)
    if "overwrite" in arguments:
        assert left.items() <= state(before).items() | expected.items()
        assert served(data) in (served(before), served(before.with_name("overwrite after")))
    else:
        assert left.items() <= expected.items()
    nw.build(**arguments, data_dir=data)
    assert state(data) == expected
    assert not debris(data)
