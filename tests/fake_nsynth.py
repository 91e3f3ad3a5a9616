"""A stand-in for NSynth's host: synthetic archives, and a server that misbehaves on request."""

import hashlib
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from nsynth_windowed.sources.nsynth import download, official, official_files

from support import dummy_files, write_archive

GANSYNTH = {
    "train": ["bass_synthetic_000-036-127", "guitar_synthetic_002-045-100"],
    "valid": ["mallet_synthetic_000-069-050"],
    "test": ["flute_synthetic_001-060-075"],
}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        fake, (_, host, name) = self.server.fake, self.path.split("/")
        first = int(self.headers.get("Range", "bytes=0-")[6:-1])
        fake.requests.append((host, name, first))
        faults = fake.faults.get(host, [])
        fault = faults.pop(0) if faults else ""
        if fault.isdigit():
            return self.send_error(int(fault))
        if fault == "wait 2 s":
            self.send_response(429)
            self.send_header("Retry-After", "2")
            return self.end_headers()
        if fault == "slow":
            time.sleep(4.2)
        if fault == "silent":
            return time.sleep(3)
        content = (fake.folder / name).read_bytes()
        if "other bytes" in fault:
            content = content[:-20] + bytes(20)
        if fault == "login page":
            content = b"<html>Log in</html>"
        first = 0 if "ignore range" in fault else first + 10 * (fault == "late range")
        self.send_response(206 if first else 200)
        if first:
            self.send_header("Content-Range", f"bytes {first}-{len(content) - 1}/{len(content)}")
        self.send_header("Content-Length", str(len(content) - first))
        self.end_headers()
        is_cut = "drop" in fault or fault == "stall"
        self.wfile.write(content[first : first + 5000] if is_cut else content[first:])
        self.wfile.flush()
        return time.sleep(2 * (fault == "stall"))

    def log_message(self, *arguments):
        pass


class FakeNSynth:
    """Serves /main/, /fallback/ and /mirror/. `faults[host]` says what the next requests get."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.requests, self.faults = folder, [], {}
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.fake = self
        self._server.handle_error = lambda *arguments: None
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        folder.mkdir()
        for split in ("train", "valid", "test"):
            files = {n: c for n, c in dummy_files().items() if n.startswith(f"nsynth-{split}")}
            write_archive(folder / official_files.archive_name(split), files)
            monkeypatch.setitem(official.NOTES_IN_SPLIT, split, len(files) - 1)
        rows = [f"{name},{split}\n" for split, names in GANSYNTH.items() for name in names]
        (folder / official_files.GANSYNTH_FILE).write_text("id,split\n" + "".join(rows))
        self.checksums = folder.with_suffix(".tsv")
        self.checksums.write_text("".join(map(self._checksum_line, folder.iterdir())))
        monkeypatch.setattr(official_files, "CHECKSUMS", self.checksums)
        monkeypatch.setattr(official, "GANSYNTH_NOTES", len(rows))
        monkeypatch.setattr(official_files, "HTTPS_FALLBACK", f"{self.url}/fallback")
        monkeypatch.setattr(download, "STALL_SECONDS", 0.7)
        monkeypatch.setattr(download, "FIRST_PAUSE_SECONDS", 0.001)

    def _checksum_line(self, path):
        sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
        return f"{self.url}/main/{path.name}\t{path.stat().st_size}\t{sha256}\t{path.name}\n"

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.stop()
