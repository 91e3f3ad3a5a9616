"""A lock between processes, which the system releases when its holder dies."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nsynth_windowed.progress import say


@contextmanager
def locked(target: Path, *, wait: bool = True) -> Iterator[None]:
    """Hold the right to make `target`. Without `wait`, raise BlockingIOError if it is taken."""
    path = target.with_name(f".{target.name}.lock")
    while (descriptor := _take(path, target, wait)) is None:
        pass
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
        # A forked child may hold a copy of the descriptor, so closing alone would not release it.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def _take(path: Path, target: Path, wait: bool) -> int | None:
    """The locked file, or None if its last holder removed it meanwhile."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    except FileNotFoundError:
        return None
    except PermissionError:
        if not path.exists():
            raise
        descriptor = os.open(path, os.O_RDONLY)  # Another user's file can still be locked.
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if not wait:
                raise
            say(f"Another process is preparing {target}; waiting for it.")
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        if os.path.samestat(os.fstat(descriptor), os.stat(path)):
            return os.dup(descriptor)
    except FileNotFoundError:
        pass
    finally:
        os.close(descriptor)
    return None
