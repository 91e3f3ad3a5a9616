"""Maps over threads. NumPy, the kernel, the codecs and the hashes release the GIL."""

import atexit
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

# How often a thread that waits for another looks whether it still should.
_GLANCE_SECONDS = 0.05

_worker = threading.local()
_exiting = threading.Event()
_awaited_calls: set[object] = set()
os.register_at_fork(after_in_child=_awaited_calls.clear)


def cores() -> int:
    """The number of cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def thread_map[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    workers: int | None = None,
    ahead: int = 2,
    *,
    may_stall: bool = False,
) -> Iterator[Result]:
    """A lazy `map`, with `ahead` items per worker under way. `items` may be endless.

    It may be dropped at any point, and Python may exit while it is at work.

    Args:
        may_stall: Whether the function waits for a network. Then Python exits without it.
    """
    workers, threads = workers or cores(), 0
    tasks: SimpleQueue[tuple[Item, SimpleQueue[Any]] | None] = SimpleQueue()
    outcomes: deque[SimpleQueue[Any]] = deque()
    dropped = threading.Event()

    def run(item: Item, outcome: SimpleQueue[Any]) -> None:
        try:
            stop_if_cancelled()
            outcome.put((function(item) if may_stall else _call_before_exit(function, item), None))
        except BaseException as error:
            outcome.put((None, error))

    def work() -> None:
        _worker.cancelled = dropped
        while task := tasks.get():
            run(*task)

    try:
        for item in items:
            outcomes.append(SimpleQueue())
            tasks.put((item, outcomes[-1]))
            if threads < workers:
                threads += 1
                threading.Thread(target=work, daemon=True).start()
            if len(outcomes) > ahead * workers:
                yield _wait_for(outcomes.popleft())
        while outcomes:
            yield _wait_for(outcomes.popleft())
    finally:
        # The collector may run this inside any thread, where waiting for others could deadlock.
        dropped.set()
        for _ in range(threads):
            tasks.put(None)


def _wait_for(outcome: SimpleQueue[Any]) -> Any:
    while True:
        with suppress(Empty):
            result, error = outcome.get(timeout=_GLANCE_SECONDS)
            break
        stop_if_cancelled()
    if error:
        raise error
    return result


def run_all[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None
) -> list[Result]:
    """The results for all items. After an error or Ctrl-C, no thread is left at work.

    A function that may take long calls `stop_if_cancelled` now and then.
    """
    cancelled = threading.Event()

    def run(item: Item) -> Result:
        _worker.cancelled = cancelled
        return function(item)

    pool = ThreadPoolExecutor(workers or cores())
    try:
        return list(pool.map(run, items))
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)


def stop_if_cancelled() -> None:
    """End the calling task if its result is no longer wanted, or its thread if Python exits."""
    if _exiting.is_set():
        raise SystemExit  # The one exception that ends a thread without a traceback.
    cancelled = getattr(_worker, "cancelled", None)
    if cancelled and cancelled.is_set():
        raise CancelledError


def _call_before_exit[Item, Result](function: Callable[[Item], Result], item: Item) -> Result:
    """Call a function from a thread that Python does not join, and make Python's exit await it.

    An exiting Python kills such a thread when it next asks for the GIL. Inside PyTorch, that
    aborts the process.
    """
    call = object()
    _awaited_calls.add(call)
    try:
        stop_if_cancelled()
        return function(item)
    finally:
        _awaited_calls.discard(call)


@atexit.register
def stop_for_exit() -> None:
    """Cancel the work of all threads, and wait for that which cannot be abandoned."""
    _exiting.set()
    while _awaited_calls:
        time.sleep(0.001)
