"""One audio file as blocks of samples: all of them, or an error. Its content decides what it is.

soundfile reads plain samples, and PyAV everything else.
"""

import errno
import itertools
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import av
import numpy as np
import soundfile

from nsynth_windowed.errors import reading_from
from nsynth_windowed.schema import Array
from nsynth_windowed.sources.audio.containers import check_extent, check_mp3_extent, end_of_tags
from nsynth_windowed.sources.recording import BadRecording

# Named in the manifest. Its first number counts changes to how this package reads a source.
DECODER = f"2, PyAV {av.__version__}, soundfile {soundfile.__version__}"
AUDIO_SUFFIXES = frozenset(
    [
        ".aac",
        ".ac3",
        ".aif",
        ".aifc",
        ".aiff",
        ".amr",
        ".ape",
        ".au",
        ".caf",
        ".flac",
        ".m4a",
        ".m4b",
        ".mka",
        ".mp2",
        ".mp3",
        ".oga",
        ".ogg",
        ".opus",
        ".rf64",
        ".snd",
        ".sph",
        ".tta",
        ".w64",
        ".wav",
        ".wave",
        ".wma",
        ".wv",
    ]
)
_VIDEO_SUFFIXES = frozenset(
    [".3gp", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpg", ".webm", ".wmv"]
)
_MAGIC = re.compile(
    rb"(RIFF|RIFX|RF64|BW64)....(WAVE|AVI )|riff\.|FORM....AIF|caff|\.snd|NIST_1A|OggS|fLaC|wvpk"
    rb"|ID3[\x02-\x04]|....ftyp(?!hei|avif|mif1)|\x1a\x45\xdf\xa3|\x30\x26\xb2\x75|MAC |TTA1|#!AMR"
    rb"|FLV\x01|\0\0\x01\xba|\x47.{187}\x47.{187}\x47|\xff[\xe2\xe3\xf0-\xf5\xf8-\xfd]|\x0b\x77",
    re.DOTALL,
)
# None of these formats refers to other files or to addresses, and no protocol is left to open any.
_INPUT_OPTIONS = {
    "format_whitelist": "aac,ac3,aiff,amr,ape,asf,au,avi,caf,eac3,flac,flv,matroska,mov,mp3,mpeg,"
    "mpegts,nistsphere,ogg,tta,w64,wav,wv",
    "protocol_whitelist": "none",
}
_FORMATS_THAT_STATE_LENGTH = ("flac", "mov", "ogg", "wv", "ape", "tta")
_CODECS_WITH_CHECKSUMS = ("flac", "ac3", "eac3", "wavpack", "tta")
_WAV_ORDER = [
    "FL",
    "FR",
    "FC",
    "LFE",
    "BL",
    "BR",
    "FLC",
    "FRC",
    "BC",
    "SL",
    "SR",
    "TC",
    "TFL",
    "TFC",
    "TFR",
    "TBL",
    "TBC",
    "TBR",
]
# A broken link, a closed file, or a seek to where a damaged header points.
_FAULTS_OF_THE_FILE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES, errno.EINVAL)
_SYSTEM_ERROR_OF_LIBSNDFILE = 2
_BLOCK_FRAMES = 1 << 16
_PADDING_SECONDS = 0.15


@dataclass(frozen=True)
class Header:
    """A recording's format as it begins, and about how many samples it has."""

    rate: int
    channels: int
    frames: int
    is_plain: bool = False


class Excerpt(NamedTuple):
    """Samples of shape (frames, channels), as int16 or float32, with the channels in WAV's order.

    Attributes:
        speakers: The channels' names, where the file gives them.
    """

    samples: Array
    rate: int
    speakers: tuple[str, ...] = ()


class Doubt(NamedTuple):
    """Something that is odd about a file, and yet loses no samples."""

    text: str


class _Nameless:
    """A file without its name, from which FFmpeg would guess its format."""

    def __init__(self, file: BinaryIO) -> None:
        self.read, self.seek, self.tell = file.read, file.seek, file.tell


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    """A file whose own faults are a BadRecording. Those of the system stop the build."""
    with reading_from(path):
        try:
            if path.exists() and not path.is_file():
                raise BadRecording("no regular file")
            with path.open("rb", buffering=0) as file:
                yield file
        except soundfile.LibsndfileError as error:
            if error.code == _SYSTEM_ERROR_OF_LIBSNDFILE:
                raise OSError(errno.EIO, "an error of the system") from None
            raise BadRecording(f"damaged or not audio ({error.error_string.rstrip('.')})") from None
        except av.FFmpegError as error:
            raise BadRecording(f"damaged or not audio ({error.strerror})") from None
        except OSError as error:
            if error.errno not in _FAULTS_OF_THE_FILE:
                raise
            raise BadRecording(f"unreadable ({error.strerror})") from None


def _container(file: BinaryIO) -> Any:
    file.seek(0)
    return av.open(_Nameless(file), "r", container_options=_INPUT_OPTIONS)


def read_header(path: Path) -> Header | None:
    """A file's header, or None if it neither holds audio nor is named as if it did."""
    suffix = path.suffix.lower()
    if suffix not in AUDIO_SUFFIXES | _VIDEO_SUFFIXES and not _begins_like_audio(path):
        return None
    with _opened(path) as file:
        if not os.fstat(file.fileno()).st_size:
            raise BadRecording("empty")
        if check_extent(file).is_sized_pcm:
            with suppress(soundfile.LibsndfileError), _sound_file(file) as sound:
                # soundfile knows no channel layouts, and guesses the length of MPEG audio.
                if sound.channels <= 2 and not sound.subtype.startswith(("MPEG", "ALAC")):
                    return Header(sound.samplerate, sound.channels, sound.frames, is_plain=True)
        with _container(file) as container:
            if not container.streams.audio and suffix not in AUDIO_SUFFIXES:
                return None
            codec = container.streams.audio[0].codec_context if container.streams.audio else None
            if not codec or not codec.sample_rate or not codec.layout.nb_channels:
                raise BadRecording("damaged or not audio")
            seconds = (container.duration or 0) / av.time_base
            frames = round(seconds * codec.sample_rate)
            return Header(codec.sample_rate, codec.layout.nb_channels, frames)


def _begins_like_audio(path: Path) -> bool:
    with suppress(BadRecording), _opened(path) as file:
        return bool(_MAGIC.match(file.read(512)))
    return False


def _sound_file(file: BinaryIO) -> Any:
    file.seek(0)
    # libsndfile closes the descriptor that it is given, also when it fails.
    return soundfile.SoundFile(os.dup(file.fileno()))


def decode(path: Path, header: Header) -> Iterator[Excerpt | Doubt]:
    """All samples of a file, and then any doubts of them."""
    with _opened(path) as file:
        if header.is_plain:
            with _sound_file(file) as sound:
                dtype = "int16" if sound.subtype == "PCM_16" else "float32"
                while len(block := sound.read(_BLOCK_FRAMES, dtype, always_2d=True)):
                    yield Excerpt(block, sound.samplerate)
            return
        doubts = list(filter(None, [check_extent(file).doubt]))
        with _container(file) as container:
            stream, seconds = container.streams.audio[0], 0.0
            if len(container.streams.audio) > 1:
                doubts.append("has several audio streams, of which the first is used")
            if stream.codec_context.name in _CODECS_WITH_CHECKSUMS:
                stream.codec_context.options = {"err_detect": "crccheck+explode"}
            for excerpt in _excerpts(_frames(container, file, doubts)):
                seconds += len(excerpt.samples) / excerpt.rate
                yield excerpt
            _check_length(container, seconds, doubts)
    yield from map(Doubt, doubts)


def _frames(container: Any, file: BinaryIO, doubts: list[str]) -> Iterator[Any]:
    """The first audio stream's frames. Tags and padding between them are no damage."""
    stream = container.streams.audio[0]
    decode_packet, first_position, last = stream.codec_context.decode, None, None
    tags_end = expected_time = first_size = 0
    gap = _PADDING_SECONDS / stream.time_base
    for packet in container.demux(stream):
        position, time = packet.pos, packet.pts
        if time is not None:
            if expected_time and time - expected_time > gap:
                doubts.append(
                    f"has a gap in time at {float(expected_time * stream.time_base):.1f} s"
                )
            expected_time = time + packet.duration if packet.duration else 0
        if first_position is None:
            first_position, first_size = position, packet.size
        if position is None or position >= tags_end:
            try:
                yield from decode_packet(packet)
                last = packet if packet.size else last
                continue
            except av.FFmpegError:
                tags_end = end_of_tags(file, position) if position is not None else 0
                if not position or tags_end == position:
                    raise BadRecording(f"cut or damaged near byte {position or 0:,}") from None
        if position + packet.size > tags_end:
            doubts.append("is several files joined")
            yield from decode_packet(av.Packet(bytes(packet)[tags_end - position :]))
    if last and last.pos is not None and first_position is not None:
        if container.format.name == "mp3":
            doubts.extend(filter(None, [check_mp3_extent(file, first_position, bytes(last))]))
        elif _ends_in_a_frame(container.format.name, file, first_size, last):
            doubts.append("ends in the middle of a frame")


def _ends_in_a_frame(kind: str, file: BinaryIO, first_size: int, last: Any) -> bool:
    """Whether a stream that states no length has part of a frame at its end."""
    if kind in ("ac3", "eac3") and abs(last.size - first_size) > 2:
        return True
    has_rest = end_of_tags(file, last.pos + last.size) < os.fstat(file.fileno()).st_size
    return has_rest and kind in ("aac", "ac3", "eac3")


def _excerpts(frames: Iterator[Any]) -> Iterator[Excerpt]:
    """Frames gathered into blocks, since each array that is made has a fixed cost."""
    queue = av.AudioFifo()
    for frame in itertools.chain(frames, [None]):
        if frame is not None:
            frame.pts = None
            with suppress(ValueError):  # The queue refuses a frame of another format.
                queue.write(frame)
                if queue.samples < _BLOCK_FRAMES:
                    continue
                frame = None
        if queue.samples:
            yield _as_excerpt(queue.read())
        if frame is not None:
            queue = av.AudioFifo()
            queue.write(frame)


def _as_excerpt(frame: Any) -> Excerpt:
    channels, values = frame.layout.nb_channels, frame.to_ndarray()
    samples = values.T if frame.format.is_planar else values.reshape(-1, channels)
    if channels <= 2:
        return Excerpt(as_samples(samples), frame.sample_rate)
    speakers = [channel.name for channel in frame.layout.channels]
    if not set(speakers) <= set(_WAV_ORDER):
        return Excerpt(as_samples(samples), frame.sample_rate)
    order = np.argsort([_WAV_ORDER.index(name) for name in speakers])
    return Excerpt(
        as_samples(samples[:, order]), frame.sample_rate, tuple(speakers[n] for n in order)
    )


def as_samples(values: Array) -> Array:
    """Samples of any type as int16, if they are that, or else as float32 with full scale at 1."""
    if values.dtype.kind == "f":
        return values.astype(np.float32, copy=False)
    if values.dtype == np.int16:
        return values
    full_scale = 2.0 ** (8 * values.itemsize - 1)
    middle = np.float32(full_scale if values.dtype.kind == "u" else 0)
    return (values.astype(np.float32) - middle) / np.float32(full_scale)


def _check_length(container: Any, seconds: float, doubts: list[str]) -> None:
    stream, kind = container.streams.audio[0], container.format.name.partition(",")[0]
    if kind not in _FORMATS_THAT_STATE_LENGTH or not stream.duration:
        return
    stated = float(stream.duration * stream.time_base)
    slack = _PADDING_SECONDS if kind in ("mov", "ogg") else 1e-6
    if seconds < stated - slack:
        raise BadRecording(f"cut or damaged: {seconds:.2f} of {stated:.2f} s")
    if seconds > stated + slack and not doubts:
        doubts.append(f"lasts {seconds:.2f} s, and its header says {stated:.2f}")
