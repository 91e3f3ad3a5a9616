"""The iterator that every reader hands out."""

import os
from collections.abc import Callable, Iterator


class Restarting[Item](Iterator[Item]):
    """An iterator that keeps its place through an error or a fork.

    A generator that has raised an error seems to have ended, and a forked child lacks the threads
    that read ahead. In both cases this starts a new one, at the item that is due.

    Args:
        start: Gives the items that follow the first so many.
    """

    def __init__(self, start: Callable[[int], Iterator[Item]]) -> None:
        self._start, self._given = start, 0
        self._items: Iterator[Item] = iter(())
        self._running_in: int | None = None

    def __next__(self) -> Item:
        process = os.getpid()
        if self._running_in != process:
            self._items, self._running_in = self._start(self._given), process
        try:
            item = next(self._items)
        except BaseException as error:
            if not isinstance(error, StopIteration):
                self._running_in = None
            raise
        self._given += 1
        return item
