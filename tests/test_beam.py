"""The same tasks on Beam, in real worker processes on loopback."""

import socket
import subprocess

import pytest

import nsynth_windowed as nw
from nsynth_windowed.write.executors import Beam, Tasks

from support import BIN, DEMO, cli, clips, contents, debris, run

FN_API = "runner=FnApiRunner,direct_num_workers=2,direct_running_mode=multi_processing"


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"tcp://127.0.0.1:{free.getsockname()[1]}"
    quiet = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    commands = [["scheduler", "--host", address]]
    commands += [["worker", address, "--host", "127.0.0.1", "--nthreads", "1", "--no-nanny"]] * 2
    folder = tmp_path_factory.mktemp("dask")
    processes = [subprocess.Popen([BIN / "dask", *c, *quiet], cwd=folder) for c in commands]
    yield f"runner=apache_beam.runners.dask.dask_runner.DaskRunner,dask_client_address={address}"
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture(params=["FnApiRunner", "DaskRunner"])
def options(request):
    return FN_API if request.param == "FnApiRunner" else request.getfixturevalue("dask")


@pytest.mark.slow
def test_own_audio_on_beam_is_byte_for_byte_the_local_build(tmp_path, options):
    source = clips(tmp_path / "in", [f"{n % 3}/{n}.wav" for n in range(40)], 5000)
    build = ["build", "w500_h200", "--source", source, "--name", "x", "--num-shards", 23]
    cli(*build, "--data-dir", tmp_path / "local")
    result = cli(*build, "--data-dir", tmp_path / "beam", "--beam-pipeline-options", options)
    assert contents(tmp_path / "beam") == contents(tmp_path / "local")
    assert not debris(tmp_path / "beam")
    assert "tasks on Beam" in result.stderr
    assert len(result.stderr.splitlines()) < 10, "Beam's own log is held back"


@pytest.mark.slow
def test_tfds_build_on_beam(tmp_path, demo_dir, options):
    nw.build("notes_demo", data_dir=tmp_path)
    result = run(
        "tfds", "build", DEMO, "--data_dir", tmp_path, f"--beam_pipeline_options={options}"
    )
    assert "tasks on Beam" in result.stderr
    assert contents(tmp_path / DEMO) == contents(demo_dir / DEMO)


def test_tasks_are_spread_over_other_processes(tmp_path, options):
    task = f"lambda n: (time.sleep(0.05), pathlib.Path(f'{tmp_path}/{{os.getpid()}}').touch())"
    script = (
        "import os, pathlib, time; from nsynth_windowed.write.executors import *;"
        f"Beam({options!r}).run(Tasks('Test', {task}, range(40), [1] * 40)); print(os.getpid())"
    )
    driver = run("python", "-c", script).stdout.split()[-1]
    workers = {path.name for path in tmp_path.iterdir()}
    assert len(workers) == 2
    assert driver not in workers


@pytest.mark.parametrize("options", ["direct_num_workers=1", "runner=DirectRunner"])
def test_beams_default_runner_downloads_nothing(tmp_path, options):
    source = clips(tmp_path / "in", ["a.wav", "b.wav"])
    folder = nw.build(
        "notes", source=source, name="x", data_dir=tmp_path, beam_pipeline_options=options
    )
    assert len(nw.windows(folder)) == 2


def test_runners_that_cannot_work_are_refused():
    with pytest.raises(nw.UsageError, match="would download a binary"):
        Beam("runner=PrismRunner")
    with pytest.raises(nw.UsageError, match="Beam refuses"):
        Beam("runner=Nonsense").run(Tasks("Test", print, [1], [1]))
