"""Downloads that resume, and that are kept only if their checksum is right."""

import hashlib
import io
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nsynth_windowed.errors import SourceError
from nsynth_windowed.locks import locked
from nsynth_windowed.progress import bar, say
from nsynth_windowed.store.files import sync

FIRST_CONTACT_SECONDS = 7.0
STALL_SECONDS = 30.0
FIRST_PAUSE_SECONDS = 0.5
MOST_FAILURES_IN_A_ROW = 7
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
        self._remote, self._urls, self._offset = remote, list(urls), offset
        self._response: Any = None
        self._ever_answered = False
        self._failures = 0
        self._problems: dict[str, str] = {}

    def readable(self) -> bool:
        return True

    def read(self, size: int = _BLOCK, /) -> bytes:
        # Imported here to keep it out of the start-up of everything that only reads.
        from urllib3.exceptions import HTTPError

        while self._offset < self._remote.size:
            try:
                self._response = self._response or self._connect()
                block = self._receive(min(size, _BLOCK, self._remote.size - self._offset))
            except (OSError, HTTPError) as error:
                self._recover(error)
            else:
                self._offset += len(block)
                self._failures = 0
                return block
        return b""

    def _receive(self, size: int) -> bytes:
        if block := self._response.raw.read1(size):
            return block
        raise ConnectionError("the connection ended early")

    def _connect(self) -> Any:
        self._response = response = self._request()
        self._ever_answered = True
        if response.status_code in (408, 429) or response.status_code >= 500:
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
        return response

    def _request(self) -> Any:
        import requests

        headers = {"Accept-Encoding": "identity"}
        if self._offset:
            headers["Range"] = f"bytes={self._offset}-"
        url, verify = self._urls[0], self._remote.verify_ssl
        answer: Future[Any] = Future()

        def ask() -> None:
            try:
                answer.set_result(
                    requests.get(
                        url, headers=headers, stream=True, timeout=STALL_SECONDS, verify=verify
                    )
                )
            except Exception as error:
                answer.set_exception(error)

        # No socket timeout covers a name look-up, so a thread is left behind if that hangs.
        threading.Thread(target=ask, daemon=True).start()
        first_contact = FIRST_CONTACT_SECONDS / len(self._remote.urls)
        return answer.result(2 * STALL_SECONDS if self._ever_answered else first_contact)

    def _recover(self, error: Exception) -> None:
        self._hang_up()
        url = self._urls.pop(0)
        self._problems[url] = _cause(error)
        # With no answer yet, there is likely no network, and waiting would only hide that.
        if self._ever_answered and not isinstance(error, _WrongFile):
            self._urls.append(url)
        self._failures += 1
        if not self._urls or self._failures >= MOST_FAILURES_IN_A_ROW:
            tried = "; ".join(f"{url}: {problem}" for url, problem in self._problems.items())
            raise SourceError(f"Could not download {self._remote.name} ({tried}).") from None
        if self._ever_answered:
            say(f"{url}: {self._problems[url]}. Going on from byte {self._offset:,}.")
            time.sleep(FIRST_PAUSE_SECONDS * (2 ** (self._failures - 1) - 1))

    def _hang_up(self) -> None:
        if self._response is not None:
            self._response.close()
        self._response = None

    def close(self) -> None:
        self._hang_up()
        super().close()


def _cause(error: BaseException) -> str:
    while error.__context__:
        error = error.__context__
    return str(error) or "no answer in time"


def partial_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.partial")


def download(remote: Remote, path: Path) -> None:
    """Make `path` the remote file. An interrupted call is continued by the next."""
    partial = partial_path(path)
    with locked(path):
        # Wrong bytes may be an earlier run's or one server's, so each address gets a clean start.
        turns = [0] * partial.exists() + list(range(len(remote.urls)))
        for turn in turns:
            if path.exists():
                return
            found = _complete(remote, remote.urls[turn:] + remote.urls[:turn], partial)
            if found == remote.sha256:
                sync(partial)
                partial.replace(path)
                return
            partial.unlink()
    raise SourceError(
        f"{remote.name} from {remote.urls[0]} has the SHA-256 {found}, not the official "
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
