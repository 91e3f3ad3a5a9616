"""Runs each case in a process of its own, and measures time, private memory and disk."""

import importlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
ENVIRONMENT = {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "PYTHONPATH": str(ROOT),
    "PYTHONDONTWRITEBYTECODE": "1",
    "NO_GCE_CHECK": "true",
    "HF_HUB_OFFLINE": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "LITDATA_DISABLE_VERSION_CHECK": "1",
    "JAX_PLATFORMS": "cpu",
    "TF_CPP_MIN_LOG_LEVEL": "3",
}
ROUNDS = 3


def execute(*command: object) -> str:
    result = subprocess.run(
        list(map(str, command)), env=os.environ | ENVIRONMENT, capture_output=True, text=True
    )
    if result.returncode:
        raise SystemExit(f"{command} failed:\n{result.stderr[-3000:]}")
    return result.stdout


def isolated(case: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """The result of a module-level function, from a new interpreter."""
    call = json.dumps([case.__module__, case.__name__, arguments, options], default=str)
    return json.loads(execute(sys.executable, "-m", "benchmarks.harness", call).splitlines()[-1])


def on_one_core(module: str, name: str, *arguments: Any, **options: Any) -> Any:
    """A case's result when the process may use a single core."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    return getattr(importlib.import_module(module), name)(*arguments, **options)


def gil_share(work: Callable[[], object]) -> float:
    """The share of a piece of work's time in which some thread holds the GIL, by py-spy."""
    rate = 200
    with tempfile.NamedTemporaryFile("r") as out:
        command = f"py-spy record --gil --nonblocking -f raw -r {rate} -o {out.name}".split()
        spy = subprocess.Popen([*command, "-p", str(os.getpid())], stdout=subprocess.PIPE)
        spy.stdout.readline()
        elapsed = seconds(work)
        spy.send_signal(signal.SIGINT)
        spy.communicate()
        return sum(int(line.rpartition(" ")[2]) for line in out) / rate / elapsed


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def drain(items: Iterable[object]) -> None:
    for _ in items:
        pass


def best_rate(epoch: Callable[[], Iterable[object]], windows: int) -> float:
    return windows / min(seconds(lambda: drain(epoch())) for _ in range(ROUNDS))


def best_of(
    cases: dict[str, Callable[[], float]], rounds: int, best: Any = min
) -> dict[str, float]:
    """Cases take turns, so that a slow minute hits ours and the baselines alike."""
    results = [{name: case() for name, case in cases.items()} for _ in range(rounds)]
    return {name: best(result[name] for result in results) for name in cases}


def fresh(folder: Path, claim_bytes: int = 2 << 30) -> Path:
    """Empty a folder for a timed build, ours or a baseline's, and touch the memory it will use.

    A virtual machine may hand idle memory back to its host, and then pays for each page that it
    touches again. That can be most of a short build's time, and varies from minute to minute.
    """
    shutil.rmtree(folder, ignore_errors=True)
    Path(folder).mkdir(parents=True)
    os.sync()
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        file.writelines([bytes(1 << 20)] * (claim_bytes >> 20))
    return Path(folder)


def drop_from_cache(folder: Path) -> None:
    for path in Path(folder).rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.fdatasync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def private_bytes() -> int:
    status = Path("/proc/self/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]) << 10


@contextmanager
def watched(folder: Path) -> Iterator[dict[str, float]]:
    """Fills a dict with seconds, and with the peaks of private memory and disk above the start."""
    memory, disk = private_bytes(), shutil.disk_usage(folder).used
    found = {"memory_before": memory, "memory": 0.0, "disk": 0.0}
    finished = threading.Event()

    def sample() -> None:
        while not finished.wait(0.01):
            found["memory"] = max(found["memory"], private_bytes() - memory)
            found["disk"] = max(found["disk"], shutil.disk_usage(folder).used - disk)

    sampler, began = threading.Thread(target=sample), time.perf_counter()
    sampler.start()
    try:
        yield found
    finally:
        found["seconds"] = time.perf_counter() - began
        finished.set()
        sampler.join()
        found["memory"] = max(found["memory"], private_bytes() - memory)
        found["final_disk"] = shutil.disk_usage(folder).used - disk


def heading(title: str) -> None:
    print(f"\n### {title}\n\n| case | measured | baseline | ratio |\n|---|---|---|---|")


def row(case: str, value: float, unit: str, against: tuple[str, float] | None = None) -> None:
    """`against` is a baseline's name and value. A ratio above 1 is in our favour."""

    def text(number: float) -> str:
        return f"{number:,.0f}{unit}" if unit == "/s" or number >= 100 else f"{number:.2f}{unit}"

    cells = [case, text(value), "", ""]
    if against:
        name, theirs = against
        ratio = value / theirs if unit.endswith("/s") else theirs / value
        cells[2:] = f"{name}: {text(theirs)}", f"{ratio:.2f}"
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    module, name, arguments, options = json.loads(sys.argv[1])
    with redirect_stdout(sys.stderr):
        result = getattr(importlib.import_module(module), name)(*arguments, **options)
    print(json.dumps(result))
