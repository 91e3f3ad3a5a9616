"""The kernel against plain float64 arithmetic, and where Numba's cache is of no use."""

import shutil

import numpy as np
import pytest

import nsynth_windowed as nw
from nsynth_windowed.read.memory import Recycler, joined

from support import DEMO, ROOT, as_user, join, run


@pytest.fixture(scope="module", params=[("int16", 1), ("int16", 3), ("float32", 2)], ids=str)
def windows(request, tmp_path_factory):
    """Loud, faint, silent and short recordings, in padded windows of an odd size."""
    (precision, channels), rng = request.param, np.random.default_rng(0)
    levels = {"loud": 2, "middling": 0.1, "faint": 1e-4, "silent": 0}
    source = [
        {
            "id": f"{name} {size}",
            "audio": rng.normal(0, level, (size, channels)).clip(-1, 1).astype(np.float32),
            "sample_rate": 8000,
        }
        for name, level in levels.items()
        for size in (1, 40, 700)
    ]
    data_dir = tmp_path_factory.mktemp("kernel")
    config = "x/w101_h77_notrim_pad"
    nw.build(config, source=source, precision=precision, data_dir=data_dir)
    return nw.windows(config, data_dir=data_dir)


def epoch(windows, **options):
    batch = join(windows.batches(len(windows), seed=0, epochs=1, **options))
    return batch | {"audio": batch["audio"].reshape(len(windows), 101, -1).astype(np.float64)}


@pytest.mark.parametrize("gain_db", [-9, 0, 9])
@pytest.mark.parametrize("normalize", [None, "peak", "rms"])
def test_levels_are_those_of_plain_arithmetic(windows, normalize, gain_db):
    plain = epoch(windows)
    served = epoch(windows, normalize=normalize, augment=nw.Augment(gain_db=(gain_db, gain_db)))
    for audio, length, found in zip(plain["audio"], plain["length"], served["audio"], strict=True):
        peak, rms = np.abs(audio).max(), np.sqrt(np.mean(audio[:length] ** 2))
        if peak:
            audio = audio / {None: 1, "peak": peak, "rms": max(peak, rms / 0.1)}[normalize]
            audio = audio * min(10 ** (gain_db / 20), 1 / np.abs(audio).max())
        np.testing.assert_allclose(found, audio, rtol=1e-6)
    assert np.abs(served["audio"]).max() <= 1


@pytest.mark.parametrize("shuffle", ["uniform", "blocks"])
def test_noise_is_clipped_and_leaves_the_padding_alone(windows, shuffle):
    plain = epoch(windows, shuffle=shuffle)
    noisy = epoch(windows, shuffle=shuffle, augment=nw.Augment(noise_db=-20))["audio"]
    is_inside = np.arange(101) < plain["length"][:, None]
    assert not noisy[~is_inside].any()
    assert np.abs(noisy).max() == 1
    is_quiet = is_inside & (plain["rms"] < 0.2)[:, None]
    assert (noisy - plain["audio"])[is_quiet].std() == pytest.approx(0.1, rel=0.06)


def test_a_moved_window_has_the_level_that_a_plan_gives_it(windows):
    name = f"{windows.selection.examples.split.folder.manifest.name}/w101_h1_notrim_pad"
    data_dir = windows.selection.examples.split.folder.disk.path.parents[2]
    every = nw.windows(name, data_dir=data_dir)[:]
    rms = dict(zip(zip(every["id"], every["start"], strict=True), every["rms"], strict=True))
    moved = epoch(windows.where(length=101), augment=nw.Augment(jitter=50))
    assert (moved["start"] % 77).any()
    expected = [rms[key] for key in zip(moved["id"], moved["start"], strict=True)]
    assert moved["rms"].tolist() == expected


def test_memory_is_used_again_only_when_nothing_refers_to_it():
    allocate = Recycler(64, buffers=4)
    first = allocate(64)
    address, view = first.ctypes.data, first.view(np.float32).reshape(4, 4)[1][2:]
    del first
    assert allocate(64).ctypes.data != address
    del view
    assert allocate(32).ctypes.data == address
    assert address % 64 == 0


READ = f"""
import nsynth_windowed as nw
print(nw.__file__, nw.windows({DEMO!r}, "valid", features="audio")[3]["audio"].sum())
"""


@pytest.mark.slow
def test_it_works_where_its_cache_cannot_be_written_or_is_damaged(demo, demo_dir, tmp_path):
    package = tmp_path / "nsynth_windowed"
    shutil.copytree(ROOT / "nsynth_windowed", package, ignore=shutil.ignore_patterns("__pycache__"))
    expected = f"{package / '__init__.py'} {demo[3]['audio'].sum()!s}\n"
    env = {"TFDS_DATA_DIR": demo_dir, "XDG_CACHE_HOME": package / "read/cache"}

    def read():
        result = as_user("python", "-c", READ, cwd=tmp_path, env=env)
        assert (result.stdout, result.stderr) == (expected, "")
        return list(package.rglob("*.nb?"))

    (package / "read").chmod(0o555)
    assert not read()
    (package / "read").chmod(0o755)
    cached = read()
    assert cached
    for path in cached:
        path.write_bytes(path.read_bytes()[:40])
    read()
    read()
    assert all(path.stat().st_size > 40 for path in cached)


def test_forked_workers_of_pytorch_find_it_compiled(demo_dir):
    pytest.importorskip("torch", reason="PyTorch is optional: make frameworks")
    script = f"""
import sys, torch, nsynth_windowed as nw
windows = nw.windows({DEMO!r})
compiled = sys.modules["nsynth_windowed.read.kernel"].convert._function.signatures
windows[0], windows.batches(8, seed=0, epochs=1, normalize="rms")[0]
print(len(compiled), compiled == nw.read.kernel.convert._function.signatures)"""
    assert run("python", "-c", script, env={"TFDS_DATA_DIR": demo_dir}).stdout == "1 True\n"


def test_joining_copies_all_but_neighbours():
    whole = np.arange(40_000.0).reshape(4, -1)
    assert np.shares_memory(joined([whole[1:2], whole[2:3]]), whole)
    for rows in ([1, 2], [0, 2], [1, 0]):
        assert np.array_equal(joined([whole[row : row + 1] for row in rows]), whole[rows])


def test_info_verify_and_labels_need_no_numba(demo_dir):
    script = f"""
import sys, nsynth_windowed as nw
from nsynth_windowed.cli import main
for command in (["info"], ["verify", "notes_demo"], ["verify", {DEMO!r}]):
    main(command, standalone_mode=False)
nw.windows({DEMO!r}, features="pitch").batches(8, seed=0, epochs=1)[0]
print("numba" in sys.modules)"""
    assert run("python", "-c", script, env={"TFDS_DATA_DIR": demo_dir}).stdout.endswith("False\n")
