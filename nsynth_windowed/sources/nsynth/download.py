"""Downloads that resume, and that are kept only if their checksum is right."""

import hashlib
import io
import socket
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from nsynth_windowed.errors import SourceError
from nsynth_windowed.progress import bar, say
from nsynth_windowed.store.directory import sync

CONNECT_SECONDS = 4.0
STALL_SECONDS = 30.0
FIRST_PAUSE_SECONDS = 0.5
_MOST_FAILURES_IN_A_ROW = 7
_MOST_PAUSE_SECONDS = 600
_BLOCK = 1 << 18


@dataclass(frozen=True)
class Remote:
    """A file, and the addresses to try for it, in order."""

    name: str
    size: int
    sha256: str
    urls: tuple[str, ...]
    verify_ssl: bool = True


class _WrongFile(OSError):
    """This address will not give the file, however often it is asked."""


class RemoteStream(io.RawIOBase):
    """A remote file from `offset` on, which reconnects where a connection drops or stalls."""

    def __init__(self, remote: Remote, urls: Sequence[str], offset: int = 0) -> None:
        # Imported here to keep them out of the start-up of everything that only reads.
        import tenacity
        from urllib3.exceptions import HTTPError

        self._remote, self._urls, self._offset = remote, list(urls), offset
        self._response: Any = None
        self._ever_answered = False
        self._asked_pause = 0.0
        self._problems: dict[str, str] = {}
        self._retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type((OSError, HTTPError)),
            after=self._move_on,
            stop=lambda state: not self._urls or state.attempt_number >= _MOST_FAILURES_IN_A_ROW,
            wait=self._pause,
            retry_error_callback=self._give_up,
        )

    def readable(self) -> bool:
        return True

    def read(self, size: int = _BLOCK, /) -> bytes:
        size = min(size, _BLOCK, self._remote.size - self._offset)
        block = self._retrying(self._read_once, size) if size > 0 else b""
        self._offset += len(block)
        return block

    def _read_once(self, size: int) -> bytes:
        if self._response is None:
            self._connect()
        return self._receive(size)

    def _receive(self, size: int) -> bytes:
        block = self._response.raw.read1(size)
        if not block:
            raise ConnectionError("the connection ended early")
        return block

    def _connect(self) -> None:
        import requests
        import urllib3

        url, headers = self._urls[0], {"Accept-Encoding": "identity"}
        if self._offset:
            headers["Range"] = f"bytes={self._offset}-"
        if not self._ever_answered and not requests.utils.get_environ_proxies(url):
            _require_name_service(url)
        timeout, verify = (CONNECT_SECONDS, STALL_SECONDS), self._remote.verify_ssl
        response = requests.get(url, headers=headers, stream=True, timeout=timeout, verify=verify)
        self._response, self._ever_answered = response, True
        if response.status_code in (408, 429) or response.status_code >= 500:
            with suppress(urllib3.exceptions.InvalidHeader):
                self._asked_pause = urllib3.Retry().get_retry_after(response.raw) or 0
            raise ConnectionError(f"HTTP {response.status_code}")
        if response.status_code not in (200, 206):
            raise _WrongFile(f"HTTP {response.status_code}")
        first, total = "0", response.headers.get("Content-Length", "*")
        if response.status_code == 206:
            span, _, total = response.headers.get("Content-Range", "").partition("/")
            first = span.removeprefix("bytes ").partition("-")[0]
        if total not in ("*", str(self._remote.size)):
            raise _WrongFile(f"it has {total} bytes, not {self._remote.size}")
        if not first.isdecimal() or int(first) > self._offset:
            raise _WrongFile("it sent another range than the one asked for")
        # A server that ignores Range starts again from the top.
        repeated = self._offset - int(first)
        while repeated:
            repeated -= len(self._receive(min(repeated, _BLOCK)))

    def _move_on(self, state: Any) -> None:
        """After a failure, turn to the next address."""
        self._hang_up()
        error, url = state.outcome.exception(), self._urls.pop(0)
        self._problems[_shown(url)] = _cause(error)
        # With no answer yet, there is likely no network, and waiting would only hide that.
        if self._ever_answered and not isinstance(error, _WrongFile):
            self._urls.append(url)
            say(f"{_shown(url)}: {_cause(error)}. Going on from byte {self._offset:,}.")

    def _pause(self, state: Any) -> float:
        backoff = FIRST_PAUSE_SECONDS * (2 ** (state.attempt_number - 1) - 1)
        asked, self._asked_pause = min(self._asked_pause, _MOST_PAUSE_SECONDS), 0
        return max(backoff, asked) if self._ever_answered else 0

    def _give_up(self, state: Any) -> None:
        tried = "; ".join(f"{url}: {problem}" for url, problem in self._problems.items())
        raise SourceError(f"Could not download {self._remote.name} ({tried}).")

    def _hang_up(self) -> None:
        if self._response is not None:
            self._response.close()
        self._response = None

    def close(self) -> None:
        self._hang_up()
        super().close()


def _require_name_service(url: str) -> None:
    """Give up on a name look-up that hangs, which no socket timeout covers."""

    def look_up() -> None:
        with suppress(OSError):
            socket.getaddrinfo(urlsplit(url).hostname, None)

    thread = threading.Thread(target=look_up, daemon=True)
    thread.start()
    thread.join(CONNECT_SECONDS)
    if thread.is_alive():
        raise TimeoutError("no answer in time")


def _shown(url: str) -> str:
    """A mirror's URL without its password."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _cause(error: BaseException) -> str:
    while error.__context__:
        error = error.__context__
    return str(error)


def partial_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.partial")


def download(remote: Remote, path: Path) -> None:
    """Make `path` the remote file. An interrupted call is continued by the next."""
    partial = partial_path(path)
    # Wrong bytes may be an earlier run's or one server's, so each address gets a clean start.
    first_addresses = list(range(len(remote.urls)))
    if partial.exists():
        first_addresses.insert(0, 0)
    for first in first_addresses:
        found = _complete(remote, remote.urls[first:] + remote.urls[:first], partial)
        if found == remote.sha256:
            sync(partial)
            partial.replace(path)
            return
        partial.unlink()
    raise SourceError(
        f"{remote.name} from {_shown(remote.urls[0])} has the SHA-256 {found}, not the official "
        f"{remote.sha256}, and was deleted. Try again later or from a mirror."
    )


def _complete(remote: Remote, urls: Sequence[str], partial: Path) -> str:
    """Fetch what `partial` lacks, and return the SHA-256 of all of it."""
    try:
        with partial.open("a+b") as file:
            file.seek(0)
            hasher = hashlib.file_digest(file, "sha256")
            with (
                RemoteStream(remote, urls, file.tell()) as stream,
                bar(f"Downloading {remote.name}", remote.size - file.tell(), "B") as progress,
            ):
                while block := stream.read():
                    file.write(block)
                    hasher.update(block)
                    progress.update(len(block))
    except SourceError:
        if not partial.stat().st_size:
            partial.unlink()
        raise
    return hasher.hexdigest()
