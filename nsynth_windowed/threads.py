"""Maps over threads. NumPy, the codecs and the hashes release the GIL."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_worker = threading.local()


def cores() -> int:
    """The number of cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def thread_map(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    workers: int | None = None,
    ahead: int = 2,
) -> Iterator[Result]:
    """A lazy `map`, with `ahead` items per worker under way. `items` may be endless.

    It may be dropped at any point, and it goes on in a forked child.
    """
    workers = workers or cores()
    items = iter(items)
    process, pool = os.getpid(), ThreadPoolExecutor(workers)
    pending: deque[tuple[Item, Future[Result]]] = deque()
    try:
        while True:
            if process != os.getpid():
                # A fork copies no threads, so what they had under way is begun again.
                process, pool = os.getpid(), ThreadPoolExecutor(workers)
                pending = deque((item, pool.submit(function, item)) for item, _ in pending)
            for item in items:
                pending.append((item, pool.submit(function, item)))
                if len(pending) > ahead * workers:
                    break
            if not pending:
                return
            yield pending.popleft()[1].result()
    finally:
        # The collector may run this inside any thread, where waiting for others could deadlock.
        if process == os.getpid():
            pool.shutdown(wait=False, cancel_futures=True)


def run_all(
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
    """End the calling task of `run_all`, if its result is no longer wanted."""
    cancelled = getattr(_worker, "cancelled", None)
    if cancelled and cancelled.is_set():
        raise CancelledError
