"""Whether an audio file is whole, by the sizes that it states of itself.

Decoders read what is left of a cut file, and stop at the end that a stale or joined header gives,
both without complaint. So each kind of file is held to its own sizes here first.
"""

import os
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from nsynth_windowed.sources.recording import BadRecording

_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_SLACK_BYTES = 8
_TAG_START = re.compile(rb"ID3[\x02-\x04]|TAG|APETAGEX|LYRICSBEGIN")
_MP3_KILOBITS = {
    True: (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),
    False: (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
}


@dataclass(frozen=True)
class Extent:
    """What a file's own sizes show.

    Attributes:
        is_sized_pcm: It is of a kind that holds plain samples, and states how many.
        doubt: Something for the report.
    """

    is_sized_pcm: bool = False
    doubt: str | None = None


@dataclass(frozen=True)
class _Chunks:
    """A family of files that are a list of named chunks."""

    first: int
    header: struct.Struct
    alignment: int
    samples: bytes
    sizes_include_header: bool = False


_RIFF = _Chunks(12, struct.Struct("<4sI"), 2, b"data")
_CHUNKED = {
    b"RIFF": _RIFF,
    b"RF64": _RIFF,
    b"BW64": _RIFF,
    b"RIFX": _Chunks(12, struct.Struct(">4sI"), 2, b"data"),
    b"FORM": _Chunks(12, struct.Struct(">4sI"), 2, b"SSND"),
    b"caff": _Chunks(8, struct.Struct(">4sQ"), 1, b"data"),
    b"riff": _Chunks(40, struct.Struct("<4s12xQ"), 8, b"data", sizes_include_header=True),
}


def check_extent(file: BinaryIO) -> Extent:
    """Refuse a file that is shorter or longer than it says."""
    size, head = os.fstat(file.fileno()).st_size, _read(file, 0, 1024)
    if head[:4] in _CHUNKED and head[8:12] != b"AVI ":
        return _chunked(file, size, _CHUNKED[head[:4]])
    if head.startswith(b".snd") and len(head) >= 12:
        return _samples_at(file, size, *struct.unpack_from(">II", head, 4))
    if head.startswith(b"NIST_1A"):
        return _sphere(file, size, head)
    if head.startswith(b"OggS"):
        return _ogg(file, size)
    if head[4:8] == b"ftyp":
        _mp4(file, size)
    elif head.startswith(b"\x1a\x45\xdf\xa3"):
        _matroska(file, size)
    elif head.startswith(b"\x30\x26\xb2\x75"):
        properties = _read(file, 0, 1 << 20).partition(_ASF_FILE_PROPERTIES)[2]
        _require_end(file, size, int.from_bytes(properties[24:32], "little") or size)
    return Extent()


def check_mp3_extent(file: BinaryIO, first_frame: int, last_frame: bytes) -> str | None:
    """Refuse an MP3 that is shorter than its own first frame says. Otherwise, any doubt of it."""
    begin = max(0, first_frame - 1500)
    before = _read(file, begin, first_frame - begin)
    header = re.search(rb"\xff.{12,37}?(Xing|Info)\0\0\0[\x03\x07\x0b\x0f].{4}(.{4})", before, re.S)
    if header:
        tag_bytes = begin + header.start()
        stated = int.from_bytes(header[2], "big")
        found = os.fstat(file.fileno()).st_size - tag_bytes
        # Some encoders count the tags too, so they are given the benefit of the doubt.
        if stated - found > tag_bytes:
            raise BadRecording(f"cut: {found:,} of {stated:,} bytes")
        if 0 < stated - found < tag_bytes:
            return "is shorter than its header says"
    if len(last_frame) < _mp3_frame_bytes(last_frame):
        return "ends in the middle of a frame"
    return None


def _mp3_frame_bytes(frame: bytes) -> int:
    if len(frame) < 4 or frame[0] != 0xFF or frame[1] & 0xE6 != 0xE2 or frame[2] & 0x0C == 0x0C:
        return 0
    version = frame[1] >> 3 & 3
    rate = (44100, 48000, 32000)[frame[2] >> 2 & 3] >> (2, 0, 1, 0)[version]
    return (144000 if version == 3 else 72000) * _MP3_KILOBITS[version == 3][frame[2] >> 4] // rate


def end_of_tags(file: BinaryIO, position: int) -> int:
    """Where the tags and the zeros that begin at a position end."""
    while block := _read(file, position, 1 << 16):
        if block.startswith(b"ID3") and _TAG_START.match(block) and len(block) >= 10:
            size = sum(byte << 7 * place for place, byte in enumerate(reversed(block[6:10])))
            position += 10 + size + (10 if block[5] & 0x10 else 0)
        elif block.startswith(b"APETAGEX"):
            is_header = block[23:24] >= b"\x80" and block[23] & 0x20
            position += 32 + (int.from_bytes(block[12:16], "little") if is_header else 0)
        elif block.startswith(b"LYRICSBEGIN") and b"LYRICS200" in block:
            position += block.index(b"LYRICS200") + 9
        elif block.startswith(b"TAG"):
            position += 128
        elif block.startswith(b"\0"):
            position += len(block) - len(block.lstrip(b"\0"))
        else:
            break
    return position


def _read(file: BinaryIO, position: int, size: int) -> bytes:
    return os.pread(file.fileno(), size, min(position, 1 << 62))


def _require_end(file: BinaryIO, size: int, stated: int) -> None:
    if size < stated:
        raise BadRecording(f"cut: {size:,} of {stated:,} bytes")
    if size - end_of_tags(file, stated) > _SLACK_BYTES:
        raise BadRecording(
            f"has {size - stated:,} bytes after the end that its header gives, so its recorder "
            "died or it is several files joined; save it again with an audio editor"
        )


def _walk(file: BinaryIO, family: _Chunks, position: int) -> Iterator[tuple[bytes, int, int]]:
    """The name, the first byte and the size of each chunk."""
    while len(header := _read(file, position, family.header.size)) == family.header.size:
        name, size = family.header.unpack(header)
        if family.sizes_include_header:
            size = max(0, size - len(header))
        yield name, position + len(header), size
        position += len(header) + size
        # Some writers leave out the byte that pads a chunk of odd size.
        if family.alignment != 2 or _read(file, position, 1) == b"\0":
            position += -size % family.alignment


def _chunked(file: BinaryIO, size: int, family: _Chunks) -> Extent:
    long_size = None
    for name, begin, stated in _walk(file, family, family.first):
        if name == b"ds64":
            long_size = int.from_bytes(_read(file, begin + 8, 8), "little")
        if name == family.samples:
            length = long_size or stated
            break
        if not name.strip(b"\0"):
            return Extent()
    else:
        return Extent()
    end = begin + length
    after = end + (-length % family.alignment if _read(file, end, 1) == b"\0" else 0)
    for name, other_begin, other_length in _walk(file, family, after):
        is_chunk = re.fullmatch(rb"\w[ -~]{3}", name) and other_begin + other_length <= size + 1
        if name in (*_CHUNKED, family.samples) or not (is_chunk or name == b"LIST"):
            break
        end = min(size, other_begin + other_length)
    if end > begin + length:
        _require_end(file, size, end)
        return Extent(is_sized_pcm=True)
    return _samples_at(file, size, begin, length)


def _samples_at(file: BinaryIO, size: int, begin: int, length: int) -> Extent:
    # A writer that cannot go back leaves 0, or a number near 2 or 4 GiB or at the very limit.
    is_near_limit = length > 2**62 or min(abs(length - 2**31), abs(length - 2**32)) <= 2**24 + 8
    if length == 0 or (length > size and is_near_limit):
        if b"WAVEfmt " in _read(file, begin, min(size, 1 << 26)):
            raise BadRecording("is several files joined; save it again with an audio editor")
        return Extent()
    _require_end(file, size, begin + length)
    return Extent(is_sized_pcm=True)


def _sphere(file: BinaryIO, size: int, head: bytes) -> Extent:
    fields = dict(re.findall(rb"(\w+) -\w+ (\S+)", head))
    if b"shorten" in head:
        return Extent()
    try:
        samples = int(fields[b"sample_count"]) * int(fields.get(b"channel_count", 1))
        return _samples_at(file, size, int(head[8:15]), samples * int(fields[b"sample_n_bytes"]))
    except KeyError, ValueError:
        return Extent()


def _ogg(file: BinaryIO, size: int) -> Extent:
    position, doubt = 0, None
    open_streams: dict[int, int] = {}
    while (page := _read(file, position, 27 + 255)).startswith(b"OggS"):
        if len(page) < 27 or len(page) < 27 + page[26]:
            raise BadRecording("cut in the middle of a page")
        flags, stream, number = struct.unpack_from("<5xB8xII", page)
        if flags & 2 and position and not open_streams:
            doubt = "is several streams in a row"
        if open_streams.get(stream, number - 1) != number - 1:
            doubt = f"lacks pages at byte {position:,}"
        open_streams[stream] = number
        if flags & 4:
            del open_streams[stream]
        position += 27 + page[26] + sum(page[27 : 27 + page[26]])
    if position > size or (position < size and open_streams):
        raise BadRecording(f"cut or damaged in the page before byte {position:,}")
    _require_end(file, size, position)
    return Extent(doubt="has no end mark, and may be cut" if open_streams else doubt)


def _mp4(file: BinaryIO, size: int) -> None:
    position, seen = 0, set()
    while len(box := _read(file, position, 16)) >= 8 and re.fullmatch(rb"[ -~]{4}", box[4:8]):
        length = int.from_bytes(box[:4], "big")
        if length == 1:
            length = int.from_bytes(box[8:], "big")
        if length < 8:
            return  # The box runs to the end of the file.
        if box[4:8] == b"moov" and b"moov" in seen:
            raise BadRecording("is several files joined; save it again with an audio editor")
        if _TAG_START.match(box):
            break
        seen.add(box[4:8])
        position += length
    _require_end(file, size, position)


def _matroska(file: BinaryIO, size: int) -> None:
    position = 0
    for _ in ("header", "segment"):
        number = _read(file, position + 4, 8).ljust(8, b"\0")
        width = 9 - (number[0] or 1).bit_length()
        all_ones = (1 << 7 * width) - 1
        length = int.from_bytes(number[:width], "big") & all_ones
        if length == all_ones:
            return  # A live recording does not state its size.
        position += 4 + width + length
    _require_end(file, size, position)
