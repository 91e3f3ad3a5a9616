"""The ways to run a build's tasks. Tasks leave their results in the staging folder."""

import copy
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from typing import Any, Protocol

import threadpoolctl

from nsynth_windowed.errors import Error, UsageError, option, whole_number
from nsynth_windowed.progress import bar, say
from nsynth_windowed.threads import cores, run_all

# More would only wait for the GIL, and use up open files.
_MOST_THREADS = 32
_IN_PROCESS_RUNNER = "apache_beam.runners.portability.fn_api_runner.fn_runner.FnApiRunner"
# These keep threads or a GPU that a fork would break. Their own work runs without the GIL.
_UNFORKABLE = ("tensorflow", "torch", "jax", "onnxruntime", "cupy")


@dataclass(frozen=True)
class Tasks:
    """A function to call with each item, perhaps twice.

    Attributes:
        sizes: About how many bytes each call will write.
        holds_gil: Whether it spends its time in Python, so that threads would take turns.
        shares_a_model: Whether one call at a time is all that a device may have room for.
    """

    title: str
    function: Callable[[Any], object]
    items: Sequence[Any]
    sizes: Sequence[int]
    most_at_once: int = _MOST_THREADS
    holds_gil: bool = False
    shares_a_model: bool = False


class Executor(Protocol):
    def run(self, tasks: Tasks) -> None: ...


@dataclass(frozen=True)
class Local:
    """The cores of this machine."""

    workers: int | None = None

    def __post_init__(self) -> None:
        if self.workers is not None:
            whole_number(option("workers"), self.workers, 1)

    def run(self, tasks: Tasks) -> None:
        workers = self.workers or (1 if tasks.shares_a_model else None)
        processes = min(workers or cores(), len(tasks.items))
        if tasks.holds_gil and processes > 1 and _can_fork():
            _run_forked(tasks, processes)
            return
        # Two per core keep the cores busy while some wait for the disk.
        threads = min(workers or 2 * cores(), tasks.most_at_once)
        with bar(tasks.title, sum(tasks.sizes), "B") as progress:

            def run_one(number: int) -> None:
                tasks.function(tasks.items[number])
                progress.update(tasks.sizes[number])

            run_all(run_one, range(len(tasks.items)), threads)


def _can_fork() -> bool:
    has_framework = any(name in sys.modules for name in _UNFORKABLE)
    is_worker = multiprocessing.current_process().daemon
    return sys.platform == "linux" and not has_framework and not is_worker


_inherited: Tasks


def _run_forked(tasks: Tasks, processes: int) -> None:
    """Children inherit the tasks, so a user's function need not be one that can be pickled."""
    others = set(multiprocessing.active_children())
    context = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(processes, context, _begin_worker, (tasks,))
    try:
        results = pool.map(_run_inherited, range(len(tasks.items)))
        with bar(tasks.title, sum(tasks.sizes), "B") as progress:
            for _, size in zip(results, tasks.sizes, strict=True):
                progress.update(size)
    except BaseException as error:
        for worker in set(multiprocessing.active_children()) - others:
            worker.kill()
        if isinstance(error, BrokenProcessPool):
            raise Error(
                f"{tasks.title}: a worker process died, perhaps for lack of memory. Finished work "
                f"is kept; run this again with {option('workers', 1)}."
            ) from None
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _begin_worker(tasks: Tasks) -> None:
    global _inherited
    _inherited = tasks
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threadpoolctl.threadpool_limits(1)
    if "numpy.random" in sys.modules:  # Each worker has inherited the same state.
        sys.modules["numpy.random"].seed()
    os.environ["OMP_NUM_THREADS"] = "1"
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _run_inherited(number: int) -> None:
    _inherited.function(_inherited.items[number])


class BeamError(Error):
    """A pipeline failed for a reason that only Beam's log may show."""


class Beam:
    """Apache Beam. Workers need this package, and the same paths to the data and the source."""

    def __init__(self, options: Any = None, runner: Any = None) -> None:
        """`options` are Beam's `PipelineOptions`, or "key=value,key=value" as TFDS takes them."""
        from apache_beam.options import pipeline_options

        if options is None or isinstance(options, str):
            flags = [f"--{o.strip().lstrip('-')}" for o in (options or "").split(",") if o.strip()]
            options = pipeline_options.PipelineOptions(flags)
        self._options = options
        self._runner = runner or options.view_as(pipeline_options.StandardOptions).runner
        name = str(self._runner or "DirectRunner")
        # Beam's default would try to download Prism before it fell back to this very runner.
        if "direct" in name.lower() or "fnapi" in name.lower():
            self._runner = _IN_PROCESS_RUNNER
        elif "prism" in name.lower() and not options.get_all_options().get("prism_location"):
            raise UsageError(
                "PrismRunner would download a binary. Give its prism_location, or use "
                "runner=FnApiRunner."
            )
        elif "dask" in name.lower():
            from apache_beam.runners.dask.dask_runner import DaskOptions

            # Older releases of Beam hand every option to Dask, which refuses this one.
            self._options = copy.deepcopy(options)
            self._options.view_as(pipeline_options.StandardOptions).runner = None
            # By default, Dask would give up to 128 tasks to a single worker.
            dask = self._options.view_as(DaskOptions)
            dask.partition_size = dask.partition_size or (None if dask.npartitions else 1)

    def run(self, tasks: Tasks) -> None:
        import apache_beam as beam

        if not tasks.items:
            return
        say(f"{tasks.title}: {len(tasks.items):,} tasks on Beam.")
        try:
            pipeline = beam.Pipeline(self._runner, self._options)
        except ValueError as error:
            raise UsageError(f"Beam refuses its pipeline options: {error}") from None
        # Beam would pickle the items with pickle, which cannot take a user's lambda.
        pickled = [beam.internal.pickler.dumps(item) for item in tasks.items]
        try:
            with pipeline:
                _ = pipeline | beam.Create(pickled) | beam.Map(_call, tasks.function)
        except Error, OSError:
            raise
        except Exception as error:
            cause = str(error).strip().splitlines()[-1:]
            raise BeamError(
                f"{tasks.title} failed on Beam: {''.join(cause) or repr(error)}. Check that the "
                "workers have this package and see the same folders. Finished tasks are kept."
            ) from error


def _call(pickled_item: bytes, function: Any) -> None:
    # Beam reads these annotations, and older releases fail on `Callable[...]`.
    from apache_beam.internal import pickler

    function(pickler.loads(pickled_item))
