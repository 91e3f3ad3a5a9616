"""Runs each case in a process of its own, and measures time, private memory and disk."""

import importlib
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
SHARED = Path(os.environ.get("NSYNTH_WINDOWED_SHARED", ROOT.parent / "shared"))
YARDSTICK = SHARED / "yardstick.py"
ENVIRONMENT = os.environ | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "PYTHONPATH": str(ROOT),
    "PYTHONDONTWRITEBYTECODE": "1",
    "NO_GCE_CHECK": "true",
    "HF_HUB_OFFLINE": "1",
    "JAX_PLATFORMS": "cpu",
    "TF_CPP_MIN_LOG_LEVEL": "3",
}
ROUNDS = 3
SYNCED_ZEROS = "a synced write of as many zeros"


def execute(*command: object) -> str:
    result = subprocess.run(
        list(map(str, command)), env=ENVIRONMENT, capture_output=True, text=True
    )
    if result.returncode:
        raise SystemExit(f"{command} failed:\n{result.stderr[-3000:]}")
    return result.stdout


def isolated(case: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """The result of a module-level function, from a new interpreter."""
    call = json.dumps([case.__module__, case.__name__, arguments, options], default=str)
    return json.loads(execute(sys.executable, "-m", "benchmarks.harness", call).splitlines()[-1])


def yardstick(*words: object) -> Any:
    """The one figure that a baseline prints first, or None where the baselines are not at hand."""
    if not YARDSTICK.exists():
        return None
    return next(
        iter(json.loads(execute(sys.executable, YARDSTICK, *words).splitlines()[-1]).values())
    )


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def drain(items: Iterable[object]) -> None:
    for _ in items:
        pass


def best_rate(epoch: Callable[[], Iterable[object]], windows: int) -> float:
    return windows / min(seconds(lambda: drain(epoch())) for _ in range(ROUNDS))


def least_times(one_round: Callable[[], dict[str, Any]], has_targets: bool) -> dict[str, Any]:
    """Cases take turns, so that a slow minute hits ours and the baselines alike."""
    rounds = [one_round() for _ in range(ROUNDS if has_targets else 1)]
    return {name: min(filter(None, (r[name] for r in rounds)), default=None) for name in rounds[0]}


def write_zeros(folder: Path, size: int, synced: bool = True) -> float:
    """Seconds for a plain write of this many bytes."""
    block, path = bytes(1 << 20), Path(folder) / "zeros"
    began = time.perf_counter()
    with path.open("wb", buffering=0) as file:
        for _ in range(size >> 20):
            file.write(block)
        if synced:
            os.fsync(file.fileno())
    elapsed = time.perf_counter() - began
    path.unlink()
    return elapsed


def disk_limit(folder: Path) -> float:
    """Seconds to write and sync as many bytes as this folder holds, which is emptied."""
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    return write_zeros(fresh(folder), size)


def skip_syncs() -> None:
    """The baselines leave their files in the page cache. This shows our time on those terms."""
    os.fsync = lambda descriptor: None


def fresh(folder: Path, claim_bytes: int = 2 << 30) -> Path:
    """Empty a folder for a timed build, ours or a baseline's, and touch the memory it will use.

    A virtual machine may hand idle memory back to its host, and then pays for each page that it
    touches again. That can be most of a short build's time, and varies from minute to minute.
    """
    shutil.rmtree(folder, ignore_errors=True)
    Path(folder).mkdir(parents=True)
    os.sync()
    write_zeros(folder, claim_bytes, synced=False)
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
    print(
        f"\n### {title}\n\n| case | measured | baseline | ratio | target |\n|---|---|---|---|---|"
    )


def row(case: str, value: float | None, unit: str, against: Any = None, target: float = 0) -> None:
    """`against` is (name, value). A ratio above 1 is in our favour."""

    def text(number: float) -> str:
        return f"{number:,.0f}{unit}" if unit == "/s" or number >= 100 else f"{number:.2f}{unit}"

    if value is None:
        return
    cells = [case, text(value), "", "", ""]
    if against and against[1]:
        ratio = value / against[1] if unit.endswith("/s") else against[1] / value
        cells[2:4] = f"{against[0]}: {text(against[1])}", f"{ratio:.2f}"
        cells[4] = f"{target:.2g}, {'met' if ratio >= target else 'MISSED'}" if target else ""
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    module, name, arguments, options = json.loads(sys.argv[1])
    with redirect_stdout(sys.stderr):
        result = getattr(importlib.import_module(module), name)(*arguments, **options)
    print(json.dumps(result))
