"""Opens one audio file as a stream of blocks, and notices when it is damaged."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from nsynth_windowed.schema import Array

SOUNDFILE_SUFFIXES = (
    ".wav",
    ".wave",
    ".flac",
    ".ogg",
    ".oga",
    ".opus",
    ".aif",
    ".aiff",
    ".aifc",
    ".mp3",
)
FFMPEG_SUFFIXES = (".m4a", ".aac", ".wma", ".webm")
_BLOCK_FRAMES = 1 << 16
_UNKNOWN_FRAMES = 2**63 - 1
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
# A file that is really a playlist must not make ffmpeg open other files, or the network.
_FFMPEG_INPUT = (
    *("-v", "error", "-protocol_whitelist", "file"),
    *("-format_whitelist", "mov,aac,asf,matroska,ogg,mp3,wav,flac"),
)


class BadFile(Exception):
    """The message completes "<file>: ..."."""


@dataclass(frozen=True)
class Header:
    """`frames` is only an estimate unless `is_exact`."""

    rate: int
    channels: int
    frames: int
    is_exact: bool
    format: str
    is_16_bit: bool = False


class _Stream(soundfile.SoundFile):
    def seekable(self) -> bool:
        # Otherwise soundfile seeks after every read, which corrupts the next frames of an MP3.
        return False


def needs_ffmpeg(path: Path) -> bool:
    return path.suffix.lower() in FFMPEG_SUFFIXES


def has_ffmpeg() -> bool:
    return bool(shutil.which("ffmpeg") and shutil.which("ffprobe"))


@contextmanager
def _as_bad_file() -> Iterator[None]:
    try:
        yield
    except soundfile.LibsndfileError as error:
        raise BadFile(f"damaged or not audio ({error.error_string.rstrip('.')})") from None
    except OSError as error:
        raise BadFile(f"unreadable ({error.strerror})") from None


def read_header(path: Path) -> Header:
    with _as_bad_file():
        if not path.stat().st_size:
            raise BadFile("empty")
        if needs_ffmpeg(path):
            return _ffprobe(path)
        with _Stream(os.fsencode(path)) as file:
            _require_uncut(file.extra_info)
            is_known = file.frames != _UNKNOWN_FRAMES
            return Header(
                file.samplerate,
                file.channels,
                file.frames * is_known,
                is_known and file.format != "MP3",
                file.format,
                file.subtype == "PCM_16",
            )


def _require_uncut(log: str) -> None:
    """libsndfile reads what is left of a cut file, and says so only in its log."""
    for promised, found in re.findall(r"^ *(?:data|SSND) : (\d+) \(should be (\d+)\)", log, re.M):
        # A WAV that was written to a pipe claims about 2 or 4 GiB.
        if int(found) < int(promised) - 1 and int(promised) % 2**31 < 2**31 - 2**17:
            raise BadFile(f"cut: {int(found):,} of {int(promised):,} bytes of audio")
    if "lacks an end-of-stream bit" in log and "Junk after the last page" in log:
        raise BadFile("cut in the middle of a page")


def read_blocks(path: Path, header: Header, dtype: str) -> Iterator[Array]:
    """Blocks of shape (frames, channels). Floats may lie beyond full scale."""
    with _as_bad_file():
        if needs_ffmpeg(path):
            yield from _ffmpeg_blocks(path, header)
            return
        with _open_mp3(path) if header.format == "MP3" else _Stream(os.fsencode(path)) as file:
            frames = 0
            while len(block := file.read(_BLOCK_FRAMES, dtype, always_2d=True)):
                frames += len(block)
                yield block
            if frames < file.frames != _UNKNOWN_FRAMES:
                raise BadFile(f"cut or damaged: {frames:,} of {file.frames:,} samples")


@contextmanager
def _open_mp3(path: Path) -> Iterator[Any]:
    """Through a pipe. Given a file that does not state its length, libsndfile guesses one from
    the first frame and stops there, which silently loses most of a variable-rate recording."""
    with path.open("rb") as source:
        # Tags are skipped here, because libsndfile cannot skip cover art in a pipe.
        while len(tag := source.read(10)) == 10 and tag[:3] == b"ID3":
            size = sum(byte << 7 * place for place, byte in enumerate(reversed(tag[6:])))
            source.seek(size + 10 * bool(tag[5] & 0x10), os.SEEK_CUR)
        source.seek(-len(tag), os.SEEK_CUR)
        outlet, inlet = os.pipe()
        failures: list[OSError] = []

        def feed() -> None:
            try:
                with suppress(BrokenPipeError), open(inlet, "wb") as pipe:
                    shutil.copyfileobj(source, pipe)
            except OSError as error:
                failures.append(error)

        feeder = threading.Thread(target=feed, daemon=True)
        feeder.start()
        try:
            # libsndfile closes the descriptor that it is given, also when it fails.
            with _Stream(os.dup(outlet)) as file:
                yield file
        finally:
            os.close(outlet)
            feeder.join()
        if failures:
            raise failures[0]


def _ffprobe(path: Path) -> Header:
    entries = "stream=sample_rate,channels,duration:format=duration,format_name"
    command = ["ffprobe", *_FFMPEG_INPUT, "-select_streams", "a:0", "-show_entries", entries]
    result = subprocess.run([*command, "-of", "json", f"file:{path}"], capture_output=True)
    if result.returncode:
        raise _ffmpeg_complaint(result.stderr)
    found = json.loads(result.stdout)
    stream: dict[str, Any] = next(iter(found["streams"]), {})
    rate, channels = int(stream.get("sample_rate", 0)), stream.get("channels", 0)
    if not rate or not channels:
        raise BadFile("holds no audio")
    if found["format"]["format_name"] == "asf":
        _require_uncut_wma(path)
    seconds = float(stream.get("duration") or found["format"].get("duration") or 0)
    # Only MP4 states the true length, without the encoder's padding.
    is_exact = "mp4" in found["format"]["format_name"] and seconds > 0
    return Header(rate, channels, round(seconds * rate), is_exact, "ffmpeg")


def _require_uncut_wma(path: Path) -> None:
    """ffmpeg reads what is left of a cut file without an error, but the header states its size."""
    with path.open("rb") as file:
        properties = file.read(1 << 20).partition(_ASF_FILE_PROPERTIES)[2]
    if (size := path.stat().st_size) < (promised := int.from_bytes(properties[24:32], "little")):
        raise BadFile(f"damaged: cut at {size:,} of {promised:,} bytes")


def _ffmpeg_blocks(path: Path, header: Header) -> Iterator[Array]:
    command = ["ffmpeg", "-nostdin", "-xerror", *_FFMPEG_INPUT, "-i", f"file:{path}"]
    command += ["-map", "0:a:0", "-ar", str(header.rate), "-ac", str(header.channels)]
    left = header.frames if header.is_exact else _UNKNOWN_FRAMES
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen([*command, "-f", "f32le", "-"], stdout=subprocess.PIPE, stderr=log) as run,
    ):
        assert run.stdout
        while data := run.stdout.read(_BLOCK_FRAMES * header.channels * 4):
            block = np.frombuffer(data, "<f4").reshape(-1, header.channels)[:left]
            left -= len(block)
            yield block
        failed = run.wait()
        log.seek(0)
        if (complaint := log.read()) or failed:
            raise _ffmpeg_complaint(complaint)


def _ffmpeg_complaint(log: bytes) -> BadFile:
    first_line = log.decode(errors="replace").partition("\n")[0]
    return BadFile(f"damaged or not audio ({re.sub(r'^.*(: |] )', '', first_line)})")
