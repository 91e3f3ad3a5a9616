"""Requests to buckets from a forked process, such as a worker of PyTorch's DataLoader.

obstore waits for threads that it started once per process, and a fork does not copy them. So the
child of a process that has used it starts a fresh helper process, and relays its requests there.
"""

import os
import pickle
import secrets
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Client, Listener
from typing import Any

_user: int | None = None
_helpers: dict[int, tuple[subprocess.Popen[bytes], str, bytes]] = {}
_locks: dict[int, threading.Lock] = {}
_thread = threading.local()


class RelayedError(Exception):
    """An error of obstore's, which cannot be pickled itself."""


def note_use() -> None:
    """Record that this process has started obstore's threads."""
    global _user
    _user = os.getpid()


def is_needed() -> bool:
    return _user not in (None, os.getpid())


def is_from_obstore(error: BaseException) -> bool:
    return isinstance(error, RelayedError) or "obstore" in type(error).__module__


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """The result of a module-level function that uses obstore."""
    if not is_needed():
        return function(*arguments)
    if getattr(_thread, "process", None) != os.getpid():
        address, key = _helper()
        _thread.connection, _thread.process = Client(address, authkey=key), os.getpid()
    _thread.connection.send((function, [_plain(argument) for argument in arguments]))
    result = _thread.connection.recv()
    if isinstance(result, Exception):
        raise result
    return result


def _plain(value: Any) -> Any:
    return bytes(value) if isinstance(value, memoryview) else value


def _helper() -> tuple[str, bytes]:
    """The address and the key of this process's helper."""
    process = os.getpid()
    with _locks.setdefault(process, threading.Lock()):
        if process not in _helpers:
            command = [sys.executable, "-c", f"import {__name__} as relay; relay.serve()"]
            environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
            pipe = subprocess.PIPE
            helper = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, env=environment, start_new_session=True
            )
            assert helper.stdout
            address, key = pickle.load(helper.stdout)
            _helpers[process] = (helper, address, key)
    return _helpers[process][1:]


def serve() -> None:
    """Be the helper, until the process that started it ends."""
    key = secrets.token_bytes(32)
    with Listener(family="AF_UNIX", backlog=128, authkey=key) as listener:
        pickle.dump((listener.address, key), sys.stdout.buffer)
        sys.stdout.flush()
        threading.Thread(target=_accept, args=[listener], daemon=True).start()
        sys.stdin.read()


def _accept(listener: Listener) -> None:
    with suppress(OSError):
        while True:
            with suppress(EOFError, ConnectionError):  # The caller ended while it was connecting.
                threading.Thread(target=_answer, args=[listener.accept()], daemon=True).start()


def _answer(connection: Any) -> None:
    with suppress(EOFError, OSError), connection:
        while True:
            function, arguments = connection.recv()
            try:
                result = _plain(function(*arguments))
            except Exception as error:
                result = RelayedError(str(error)) if is_from_obstore(error) else error
            connection.send(result)
