"""Stores on loopback: a web server that misbehaves on request, and an S3 server."""

import contextlib
import functools
import http.client
import os
import re
import socket
import subprocess
import sys
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import boto3
import botocore


class _Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        web, path = self.server.web, Path(self.translate_path(self.path))
        if web.token and not self.path.endswith(f"?sig={web.token}"):
            return self.send_error(403)
        if not path.is_file():
            return self.send_error(web.missing)
        fault = web.faults.pop(0) if web.faults and "tfrecord" in path.name else ""
        time.sleep(web.delay if "tfrecord" in path.name else 0)
        if path.suffix in web.hanging:
            return time.sleep(60)
        if fault.isdigit():
            return self.send_error(int(fault))
        content, wanted = path.read_bytes(), re.findall(r"\d+", self.headers.get("Range", ""))
        self.send_response(206 if wanted else 200)
        if wanted:
            first, last = int(wanted[0]), min(int(wanted[1]), len(content) - 1)
            self.send_header("Content-Range", f"bytes {first}-{last}/{len(content)}")
            content = content[first : last + 1]
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        web.sent.append((path.name, len(content)))
        self.wfile.write(content[: len(content) // 2] if fault else content)
        self.close_connection = bool(fault)
        return time.sleep(3 if fault == "stall" else 0)

    def log_message(self, *arguments):
        pass


class _Serving:
    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()


class Web(_Serving):
    """Serves a folder. `faults` says what the next requests for shards get.

    Those wait for `delay` seconds, and files whose suffix is in `hanging` get no answer.
    """

    def __init__(self, folder, ranges=True):
        self.faults, self.sent, self.token = [], [], None
        self.delay, self.hanging, self.missing = 0, (), 404
        handler = _Handler if ranges else SimpleHTTPRequestHandler
        self._server = _Server(("127.0.0.1", 0), functools.partial(handler, directory=folder))
        self._server.web = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def shard_bytes(self):
        return sum(size for name, size in self.sent if "tfrecord" in name)


class _Forwarder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        line = self.server.line
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        line.requests.append((self.command, self.path))
        body = line.on_request(self.command, self.path, body)
        headers = {
            name: value for name, value in self.headers.items() if name.lower() not in line.dropped
        }
        store = http.client.HTTPConnection(line.endpoint.removeprefix("http://"))
        with contextlib.closing(store):
            store.request(self.command, self.path, body, headers)
            reply = store.getresponse()
            content = line.on_reply(self.command, self.path, reply.read())
        self.send_response(reply.status)
        for name, value in reply.getheaders():
            if name.lower() not in ("content-length", "transfer-encoding", "connection"):
                self.send_header(name, line.on_reply(name, self.path, value.encode()).decode())
        is_head = self.command == "HEAD"
        self.send_header(
            "Content-Length", reply.headers["Content-Length"] if is_head else len(content)
        )
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def log_message(self, *arguments):
        pass


class Line(_Serving):
    """The way to an S3 server, on which `on_request` and `on_reply` may change what passes.

    Both take the method (or a header's name), the path and the bytes, and give the bytes. The
    requests lose the headers that are named in `dropped`.
    """

    def __init__(self, endpoint):
        self.endpoint, self.requests, self.dropped = endpoint, [], ()
        self.mend()
        self._server = _Server(("127.0.0.1", 0), _Forwarder)
        self._server.line = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def mend(self):
        self.on_request = self.on_reply = lambda method, path, content: content

    def shard_requests(self, method):
        return [path for one, path in self.requests if one == method and "tfrecord" in path]


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *arguments):
        pass


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [one.getsockname()[1] for one in sockets]


def _seaweed_command(weed, folder, port):
    names = [f"{s}.port{kind}" for s in ("master", "volume", "filer") for kind in ("", ".grpc")]
    names.append("s3.port.grpc")
    ports = [f"-{name}={one}" for name, one in zip(names, free_ports(len(names)), strict=True)]
    sizes = ["-volume.max=200", "-master.volumeSizeLimitMB=1000", "-volume.minFreeSpace=0.1"]
    quiet = ["-master.telemetry=false", "-s3.port.iceberg=0"]
    return [
        weed,
        "server",
        f"-dir={folder}",
        "-ip=127.0.0.1",
        "-s3",
        f"-s3.port={port}",
        *ports,
        *sizes,
        *quiet,
    ]


class S3:
    """SeaweedFS if NSYNTH_WINDOWED_WEED names its program, and otherwise moto."""

    def __init__(self, folder):
        (port,) = free_ports(1)
        self.endpoint, self.weed = (
            f"http://127.0.0.1:{port}",
            os.environ.get("NSYNTH_WINDOWED_WEED"),
        )
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
        if self.weed:
            command = _seaweed_command(self.weed, folder, port)
        self._process = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, cwd=folder
        )
        once = botocore.config.Config(retries={"max_attempts": 0})
        self.client = boto3.client("s3", endpoint_url=self.endpoint, config=once)

    def __enter__(self):
        for _ in range(300):
            with contextlib.suppress(
                botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError
            ):
                self.client.create_bucket(Bucket="bucket")
            with contextlib.suppress(
                botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError
            ):
                self.client.put_object(Bucket="bucket", Key="ready", Body=bytes(5000))
                return self
            time.sleep(0.2)
        self.__exit__()
        raise TimeoutError("The S3 server did not start.")

    def __exit__(self, *error):
        self._process.kill()
        self._process.wait()

    def new_url(self):
        return f"s3://bucket/{uuid.uuid4().hex}"

    def keys(self, url):
        pages = self.client.get_paginator("list_objects_v2")
        found = pages.paginate(Bucket="bucket", Prefix=url.removeprefix("s3://bucket/"))
        return [entry["Key"] for page in found for entry in page.get("Contents", ())]

    def put(self, url, content, **more):
        key = url.removeprefix("s3://bucket/")
        self.client.put_object(Bucket="bucket", Key=key, Body=content, **more)

    def contents(self, url):
        """Every object below a URL, by relative path."""
        prefix = url.removeprefix("s3://bucket/") + "/"
        return {
            Path(key.removeprefix(prefix)): self.client.get_object(Bucket="bucket", Key=key)[
                "Body"
            ].read()
            for key in self.keys(url + "/")
        }
