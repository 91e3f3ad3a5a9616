"""Buckets on loopback: SeaweedFS, a relay that adds a real bucket's delay, and one that forgets."""

import contextlib
import fcntl
import hashlib
import multiprocessing
import os
import re
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import ClassVar
from urllib.parse import parse_qs, unquote, urlsplit

from benchmarks.harness import execute

DELAY_SECONDS = 0.02


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def use_endpoint(port: int) -> None:
    """Point this process and its children, rclone among them, at a store."""
    endpoint = f"http://127.0.0.1:{port}"
    os.environ.update(
        AWS_ENDPOINT_URL=endpoint,
        AWS_ACCESS_KEY_ID="benchmark",
        AWS_SECRET_ACCESS_KEY="benchmark",
        AWS_REGION="us-east-1",
        RCLONE_S3_ENDPOINT=endpoint,
        RCLONE_S3_PROVIDER="SeaweedFS",
        RCLONE_S3_ACCESS_KEY_ID="benchmark",
        RCLONE_S3_SECRET_ACCESS_KEY="benchmark",
    )


@contextlib.contextmanager
def seaweed(work: Path) -> Iterator[int]:
    """The port of a SeaweedFS that has an empty bucket called `bucket`."""
    port = _free_port()
    services = ("master", "volume", "filer")
    names = ["s3.port.grpc", *(f"{s}.port{kind}" for s in services for kind in ("", ".grpc"))]
    flags = "-ip=127.0.0.1 -s3 -volume.max=100 -master.volumeSizeLimitMB=1000"
    flags += f" -master.telemetry=false -s3.port.iceberg=0 -s3.port={port}"
    with tempfile.TemporaryDirectory(dir=work) as folder:
        command = ["weed", "server", f"-dir={folder}", *flags.split()]
        command += [f"-{name}={_free_port()}" for name in names]
        use_endpoint(port)  # The server takes the same keys for its own.
        server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            execute("rclone", "mkdir", ":s3:bucket", "--retries=30", "--retries-sleep=1s")
            execute("rclone", "touch", ":s3:bucket/ready", "--retries=30", "--retries-sleep=1s")
            yield port
        finally:
            server.kill()
            server.wait()


@contextlib.contextmanager
def _serving(serve: Callable[..., None], *arguments: object) -> Iterator[None]:
    """Run a server in a process of its own, as the store that is in use."""
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        process = multiprocessing.get_context("fork").Process(
            target=serve, args=(listener, *arguments)
        )
        process.start()
        use_endpoint(listener.getsockname()[1])
    try:
        yield
    finally:
        process.kill()


@contextlib.contextmanager
def delayed(port: int) -> Iterator[Callable[[], int]]:
    """Hold each read of a store for `DELAY_SECONDS`. Gives a function for the bytes sent so far."""
    sent = multiprocessing.get_context("fork").Value("q", 0)
    with _serving(_relay, port, sent):
        yield lambda: sent.value


def _relay(listener: socket.socket, port: int, sent) -> None:
    def requests(client: socket.socket, server: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := client.recv(1 << 16):
                if data[:4] in (b"GET ", b"HEAD"):
                    time.sleep(DELAY_SECONDS)
                server.sendall(data)
            server.shutdown(socket.SHUT_WR)

    def replies(client: socket.socket, server: socket.socket) -> None:
        outlet, inlet = os.pipe()  # Splicing keeps the relay's own cost small.
        fcntl.fcntl(inlet, fcntl.F_SETPIPE_SZ, 1 << 20)
        with contextlib.suppress(OSError), server, client:
            while left := os.splice(server.fileno(), inlet, 1 << 20):
                with sent.get_lock():
                    sent.value += left
                while left:
                    left -= os.splice(outlet, client.fileno(), left)
        os.close(outlet)
        os.close(inlet)

    while True:
        ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
        for end, direction in zip(ends, (requests, replies), strict=True):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=direction, args=ends, daemon=True).start()


def forgetful() -> contextlib.AbstractContextManager[None]:
    """An S3 store that takes shards of any size, and keeps only their sizes and checksums."""
    return _serving(_serve_forgetfully)


def _serve_forgetfully(listener: socket.socket) -> None:
    server = ThreadingHTTPServer(listener.getsockname(), _Forgetful, bind_and_activate=False)
    server.socket = listener
    server.serve_forever()


class _Forgetful(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    sizes: ClassVar[dict[str, int]] = {}
    digests: ClassVar[dict[str, dict[int, bytes]]] = {}
    tags: ClassVar[dict[str, str]] = {}
    kept: ClassVar[dict[str, dict[int, bytes]]] = {}

    def _answer(self) -> None:
        parts = urlsplit(self.path)
        key = unquote(parts.path).removeprefix("/bucket").lstrip("/")
        query = parse_qs(parts.query, keep_blank_values=True)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, reply = 200, b""
        if "list-type" in query:
            reply = self._listing(query.get("prefix", [""])[0])
        elif "delete" in query:
            key = re.search("<Key>(.*?)</Key>", body.decode())[1]
            self.sizes.pop(key, None)
            reply = f"<DeleteResult><Deleted><Key>{key}</Key></Deleted></DeleteResult>".encode()
        elif self.command == "POST":
            digests = [digest for _, digest in sorted(self.digests.pop(key, {}).items())]
            self.tags[key] = f"{hashlib.md5(b''.join(digests)).hexdigest()}-{len(digests)}"
            reply = f"<Result><UploadId>1</UploadId><ETag>{self.tags[key]}</ETag></Result>".encode()
        elif self.headers.get("If-None-Match") and key in self.sizes:
            status = 412
        elif self.command == "PUT":
            number = int(query.get("partNumber", [0])[0])
            self.sizes[key] = len(body) + (self.sizes.get(key, 0) if number else 0)
            digest = self.digests.setdefault(key, {})[number] = hashlib.md5(body).digest()
            self.tags[key] = digest.hex()
            self.kept.setdefault(key, {})[number] = b"" if "tfrecord" in key else body
        elif key in self.sizes:
            reply = b"".join(part for _, part in sorted(self.kept[key].items()))
        else:
            status = 404
        is_head = self.command == "HEAD"
        self.send_response(status)
        self.send_header("ETag", self.tags.get(key, "none"))
        self.send_header("Last-Modified", self.date_time_string())
        self.send_header("Content-Length", str(self.sizes.get(key, 0) if is_head else len(reply)))
        self.end_headers()
        self.wfile.write(b"" if is_head else reply)

    do_GET = do_HEAD = do_PUT = do_POST = _answer

    def _listing(self, prefix: str) -> bytes:
        entries = "".join(
            f"<Contents><Key>{key}</Key><Size>{size}</Size>"
            "<LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
            for key, size in sorted(self.sizes.items())
            if key.startswith(prefix)
        )
        return f"<ListBucketResult>{entries}</ListBucketResult>".encode()

    def log_message(self, *arguments: object) -> None:
        pass
