"""A folder at a URL: in S3, Google Cloud Storage or Azure, or read-only on a web server."""

import base64
import functools
import hashlib
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, ClassVar, NamedTuple, Protocol
from urllib.parse import urlsplit

import numpy as np

from nsynth_windowed.errors import DeniedError, StoreError, UsageError, listing
from nsynth_windowed.store import relay
from nsynth_windowed.store.directory import Block, changed_file_error
from nsynth_windowed.threads import stop_if_cancelled

SCHEMES = ("s3", "gs", "az", "http", "https")
STALL_SECONDS = 20.0
FIRST_PAUSE_SECONDS = 0.1
_MOST_ATTEMPTS = 8
_STREAM_BYTES = 1 << 22
_PART_BYTES = 1 << 24
# Variables that say who the user is. With none set, obstore would ask the cloud's metadata address.
_KEY_VARIABLES = {
    "s3": "AWS_(ACCESS_KEY_ID|WEB_IDENTITY_TOKEN_FILE|CONTAINER_CREDENTIALS_.*|SKIP_SIGNATURE)",
    "gs": "GOOGLE_(APPLICATION_CREDENTIALS|SERVICE_ACCOUNT.*|SKIP_SIGNATURE)",
    "az": "AZURE_(.*_KEY|.*TOKEN.*|.*CLIENT_ID|USE_AZURE_CLI|.*USE_EMULATOR|SKIP_SIGNATURE)",
}
_KEY_ADVICE = {
    "s3": "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or set AWS_SKIP_SIGNATURE=false to "
    "use this machine's role.",
    "gs": "Check GOOGLE_APPLICATION_CREDENTIALS, or set GOOGLE_SKIP_SIGNATURE=false to use "
    "gcloud's login or this machine's account.",
    "az": "Check AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY, or set "
    "AZURE_SKIP_SIGNATURE=false to use this machine's identity.",
}
CONDITIONAL_ADVICE = "Writing needs conditional puts. Build on a disk, and copy with another tool."
# Google's cloud would go on serving a public file for an hour after it has changed.
_UNCACHED = {"Cache-Control": "no-cache"}


class Upload(NamedTuple):
    """A file in a bucket, and its ETag, which changes when the file does."""

    size: int
    tag: str


# What a store needs to tell that a file is still as it was read or written.
Revision = dict[str, str]


class Held(Protocol):
    def require_held(self) -> None: ...


class _Passing(StoreError):
    """A failure that another attempt may not meet."""


@dataclass(frozen=True)
class Bucket:
    """A folder at a URL. It holds no password or signed query, so it can be shown and pickled.

    Attributes:
        lease: If there is one, nothing is written or deleted once it is lost.
    """

    root: str
    prefix: str = ""
    lease: Held | None = field(default=None, compare=False, repr=False)
    is_remote: ClassVar[bool] = True

    @classmethod
    def at(cls, url: str) -> Bucket:
        """The folder that a user's URL names."""
        parts = urlsplit(url)
        if parts.scheme not in SCHEMES:
            raise UsageError(f"{parts.scheme}:// is not supported. Use {listing(SCHEMES)}.")
        if parts.scheme in _KEY_ADVICE and (parts.username or parts.query):
            raise UsageError(f"Keys do not belong in the URL. {_KEY_ADVICE[parts.scheme]}")
        root = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}".rstrip("/")
        if parts.fragment or (parts.scheme in _KEY_ADVICE and "//" in parts.path.rstrip("/")):
            raise UsageError(f"The URL {root} cannot have # or // in its path. Take those out.")
        if parts.username or parts.query:
            # Worker processes inherit the environment, so no pickle has to carry the secret.
            os.environ[_secret_variable(root)] = url
        return cls(root)

    def __str__(self) -> str:
        return f"{self.root}/{self.prefix}".rstrip("/")

    def __truediv__(self, name: str) -> Bucket:
        return Bucket(self.root, f"{self.prefix}{name}/", self.lease)

    @property
    def parent(self) -> Bucket:
        parts = urlsplit(os.environ.get(_secret_variable(self.root), self.root))
        path = f"{parts.path.rstrip('/')}/{self.prefix}".rstrip("/")
        return Bucket.at(parts._replace(path=path.rpartition("/")[0]).geturl())

    @property
    def is_web(self) -> bool:
        """Whether this is a web server, which can neither list nor be written to."""
        return self.root.startswith("http")

    def read(self, name: str) -> bytes:
        return bytes(self._request(_get, name))

    def blocks(self, name: str) -> Iterator[Block]:
        if relay.is_needed():
            yield self.read(name)
            return
        # A web server may lack ranges, so a broken stream is read again up to where it broke.
        given = 0
        for attempt in _retrying():
            with attempt, _Explained(self, name):
                position = 0
                for block in _store(self.root).get(self.prefix + name).stream(_STREAM_BYTES):
                    stop_if_cancelled()
                    position += len(block)
                    if position > given:
                        fresh, given = position - given, position
                        yield memoryview(block)[-fresh:]

    def read_into(self, name: str, start: int, buffer: memoryview) -> None:
        data = self._request(_get, name, start, start + len(buffer))
        if len(data) != len(buffer):
            raise changed_file_error(f"{self}/{name}")
        np.asarray(buffer)[:] = np.frombuffer(data, np.uint8)  # NumPy copies without the GIL.

    def find(self, depth: int) -> list[str] | None:
        if self.is_web:
            return None
        return [
            path for path in self.uploads() if path.count("/") == depth and not _is_hidden(path)
        ]

    def uploads(self) -> dict[str, Upload]:
        """Every file below this folder, hidden or not, by its path."""
        found = {} if self.is_web else self._request(_list, "")
        return {path.removeprefix(self.prefix): upload for path, upload in found.items()}

    def revision(self, name: str) -> Revision:
        return self._request(_head, name)

    def write(self, name: str, blocks: Iterable[Block]) -> None:
        self.require_writable()
        parts = _in_parts(blocks)
        first, second = next(parts), next(parts, None)
        if second is None:
            _with_retries(lambda: self._write_whole(name, first))
        else:
            self._write_parts(name, itertools.chain([first, second], parts))

    def _write_whole(self, name: str, content: Block) -> None:
        # The condition keeps a put that was long on its way from undoing a later writer's.
        expected = None
        with suppress(FileNotFoundError):
            expected = self.revision(name)
        self._require_lease()
        with _Explained(self, name):
            written = relay.call(_put_if, self.root, self.prefix + name, content, expected)
        if not written:
            raise _Passing(f"Somebody else is writing {self}/{name}. Run this again.")
        self._require_stored(name, _tag(written), _md5_tag([_md5(content)]))

    def _require_lease(self) -> None:
        if self.lease:
            self.lease.require_held()

    def _write_parts(self, name: str, parts: Iterator[Block]) -> None:
        digests: list[bytes] = []
        failures: list[BaseException] = []

        def hashed_parts() -> Iterator[Block]:
            try:
                for part in parts:
                    digests.append(_md5(part))
                    yield part
                self._require_lease()
            except Exception as error:
                failures.append(error)  # obstore would wrap it beyond recognition.
                raise

        try:
            with _Explained(self, name):
                tag = _put_parts(self.root, self.prefix + name, hashed_parts())
        finally:
            if failures:
                raise failures[0]
        self._require_stored(name, tag, _md5_tag(digests))

    def _require_stored(self, name: str, tag: str, sent: str) -> None:
        # Not every store's tag is a checksum, so only the bytes can show that they differ.
        if tag != sent and checksum_tag(self.blocks(name)) != sent:
            self.delete([name])
            raise _Passing(f"{self}/{name} arrived damaged, and was deleted. Run this again.")

    def read_revision(self, name: str) -> tuple[bytes, Revision]:
        """A small file, and its revision."""
        return self._request(_get_revision, name)

    def write_if(self, name: str, content: bytes, expected: Revision | None) -> Revision | None:
        """Write a small file if it has this revision, or with None, if it is absent.

        Returns:
            Its new revision, or None if it was not as expected.
        """
        return self._request(_put_if, name, content, expected)

    def delete(self, names: Iterable[str]) -> None:
        for name in names:
            self._require_lease()
            with suppress(FileNotFoundError):
                self._request(_delete, name)

    def require_writable(self) -> None:
        if self.is_web:
            raise UsageError(
                f"{self.root} is a web server, which is read-only. Give the bucket or the folder "
                "that it serves."
            )

    def _request(self, operation: Any, name: str, *arguments: Any) -> Any:
        def attempt() -> Any:
            with _Explained(self, name):
                return relay.call(operation, self.root, self.prefix + name, *arguments)

        return _with_retries(attempt)


def checksum_tag(blocks: Iterable[Block]) -> str:
    """The tag that S3 gives these bytes, if they are uploaded as `Bucket.write` does it."""
    return _md5_tag([_md5(part) for part in _in_parts(blocks)])


def _md5(part: Block) -> bytes:
    return hashlib.md5(part, usedforsecurity=False).digest()


def _md5_tag(digests: list[bytes]) -> str:
    if len(digests) == 1:
        return digests[0].hex()
    return f"{_md5(b''.join(digests)).hex()}-{len(digests)}"


def _is_hidden(path: str) -> bool:
    return path.startswith(".") or "/." in path


def _in_parts(blocks: Iterable[Block]) -> Iterator[Block]:
    """The same bytes in parts of one size, but for the last. There is at least one."""
    part = bytearray()
    for block in blocks:
        stop_if_cancelled()
        rest = memoryview(block)
        while len(rest) > (room := _PART_BYTES - len(part)):
            part += rest[:room]
            yield memoryview(part)
            part, rest = bytearray(), rest[room:]
        part += rest
    yield memoryview(part)


def _with_retries(attempt: Callable[[], Any]) -> Any:
    try:
        return attempt()
    except _Passing:
        return _retrying()(attempt)


def _retrying() -> Any:
    """Attempts at a request that broke off or was throttled for longer than obstore waits."""
    import tenacity

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(_Passing),
        stop=tenacity.stop_after_attempt(_MOST_ATTEMPTS),
        wait=tenacity.wait_random_exponential(2 * FIRST_PAUSE_SECONDS),
        reraise=True,
    )


@dataclass(frozen=True)
class _Explained:
    """Turns obstore's errors into ours. Theirs quote URLs and replies, which may hold secrets."""

    bucket: Bucket
    name: str

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        where = f"{self.bucket}/{self.name}"
        if isinstance(error, FileNotFoundError) and "NoSuchBucket" not in str(error):
            raise FileNotFoundError(where) from None
        if error is None or not (relay.is_from_obstore(error) or isinstance(error, OSError)):
            return
        text = str(error)
        status = re.search(r"status code: (\d{3})", text)
        code = re.search(r"<Code>(\w+)</Code>", text)
        reply = " ".join(found[1] for found in (status, code) if found)
        scheme = self.bucket.root.partition(":")[0]
        if reply.startswith(("401", "403")) or re.search("Missing(Sec|Acc)|token request", text):
            advice = _KEY_ADVICE.get(scheme, "Check the URL's password or signature.")
            cause = reply or "no valid key"
            raise DeniedError(f"Access to {where} is denied ({cause}). {advice}") from None
        if reply.startswith("501"):
            problem = f"The store cannot do what {where} needs ({reply}). {CONDITIONAL_ADVICE}"
        elif reply.startswith("416"):
            raise changed_file_error(where) from None
        elif re.search("RangeNotSupported|NotPartial|Range request not supported", text):
            problem = (
                f"The server of {self.bucket.root} does not serve parts of files (HTTP ranges), "
                "so it cannot be read in place. Copy the data with `nsynth-windowed pull`."
            )
        elif reply.startswith(("429", "5")) or re.search("(?i)body|timed ?out|incomplete", text):
            if not reply.startswith(("3", "40")) and "Connect," not in text:
                cause = reply or "the connection broke or stalled"
                raise _Passing(f"{where} keeps failing ({cause}). Try again later.") from None
            problem = f"Cannot use {where} ({reply or 'no answer'}). Check the URL and the region."
        else:
            problem = f"Cannot use {where} ({reply or 'no answer'}). Check the URL and endpoint."
        raise StoreError(problem) from None


def _secret_variable(root: str) -> str:
    return "NSYNTH_WINDOWED_URL_" + hashlib.sha256(root.encode()).hexdigest()[:16]


def _store(root: str) -> Any:
    settings = [(name, os.environ[name]) for name in os.environ if re.match("AWS|GOOG|AZ", name)]
    return _connect(os.environ.get(_secret_variable(root), root), tuple(settings), STALL_SECONDS)


@functools.lru_cache(16)
def _connect(url: str, settings: tuple[tuple[str, str], ...], stall_seconds: float) -> Any:
    """A client, which keeps its connections. It reads `settings` from the environment itself."""
    from obstore.store import from_url

    relay.note_use()
    parts, config = urlsplit(url), {}
    pattern = _KEY_VARIABLES.get(parts.scheme)
    if pattern and not any(re.fullmatch(pattern, name) for name, _ in settings):
        config["skip_signature"] = True
    if parts.scheme == "s3" and "AWS_UNSIGNED_PAYLOAD" not in os.environ:
        config["unsigned_payload"] = True  # Each upload is checked by its tag, so one hash will do.
    pause = timedelta(seconds=FIRST_PAUSE_SECONDS)
    client: Any = {
        "allow_http": True,
        "timeout": timedelta(days=1),
        "read_timeout": timedelta(seconds=stall_seconds),
    }
    if parts.username:
        login = base64.b64encode(f"{parts.username}:{parts.password or ''}".encode()).decode()
        client["default_headers"] = {"Authorization": f"Basic {login}"}
        url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    retry: Any = {"max_retries": 5, "backoff": {"init_backoff": pause, "max_backoff": 20 * pause}}
    if not pattern:
        from obstore.store import HTTPStore

        return HTTPStore.from_url(url, client_options=client, retry_config=retry)
    return from_url(url, client_options=client, retry_config=retry, **config)  # type: ignore[call-overload]


def _get(root: str, path: str, start: int = 0, stop: int | None = None) -> Block:
    if stop is None:
        return memoryview(_store(root).get(path).bytes())
    return memoryview(_store(root).get_range(path, start=start, end=stop))


def _get_revision(root: str, path: str) -> tuple[bytes, Revision]:
    result = _store(root).get(path)
    return bytes(result.bytes()), _revision(result.meta)


def _head(root: str, path: str) -> Revision:
    return _revision(_store(root).head(path))


def _revision(meta: Any) -> Revision:
    return {key: meta[key] for key in ("e_tag", "version") if meta[key]}


def _list(root: str, prefix: str) -> dict[str, Upload]:
    found = _store(root).list(prefix or None).collect()
    return {meta["path"]: Upload(meta["size"], _tag(meta)) for meta in found}


def _tag(meta: Any) -> str:
    return (meta["e_tag"] or "").strip('"')


def _put_parts(root: str, path: str, parts: Iterator[Block]) -> str:
    result = _store(root).put(
        path, parts, use_multipart=True, chunk_size=_PART_BYTES, max_concurrency=2
    )
    return _tag(result)


def _put_if(root: str, path: str, content: Block, expected: Revision | None) -> Revision | None:
    from obstore.exceptions import AlreadyExistsError, PreconditionError

    attributes = _UNCACHED if path.endswith((".json", ".lock")) else {}
    with suppress(AlreadyExistsError, PreconditionError):
        result = _store(root).put(
            path, content, attributes=attributes, mode=expected or "create", use_multipart=False
        )
        return _revision(result)
    return None


def _delete(root: str, path: str) -> None:
    _store(root).delete(path)
