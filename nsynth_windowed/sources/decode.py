"""One audio file in a dataset's own format: mixed, resampled and rounded, block by block."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soxr

from nsynth_windowed.progress import size_text
from nsynth_windowed.schema import MOST_RECORDING_BYTES, Array, AudioFormat, to_int16
from nsynth_windowed.sources.codecs import BadFile, Header, read_blocks

# 5.1 to stereo: front at 1, centre and surround at -3 dB, no bass channel; scaled not to clip.
_SURROUND = np.array([[1, 0], [0, 1], [0.707, 0.707], [0, 0], [0.707, 0], [0, 0.707]]) / 2.414
_OGG_CHANNEL_ORDER = [0, 2, 1, 4, 5, 3]


def frames_after(header: Header, audio: AudioFormat) -> int:
    return round(header.frames * audio.rate / header.rate)


def require_convertible(header: Header, audio: AudioFormat) -> None:
    """What the header alone shows to be impossible."""
    _require_fit(frames_after(header, audio), audio)
    pair = (header.channels, audio.channels)
    if 1 not in pair and pair[0] != pair[1] and pair != (6, 2):
        raise BadFile(f"has {pair[0]} channels, with no standard mix to {pair[1]}; 1 would work")


def _require_fit(frames: int, audio: AudioFormat) -> None:
    if frames * audio.frame_bytes > MOST_RECORDING_BYTES:
        minutes = MOST_RECORDING_BYTES // audio.frame_bytes // audio.rate // 60
        raise BadFile(
            f"too long: one recording may take {size_text(MOST_RECORDING_BYTES)}, which is "
            f"{minutes} minutes in this format; split it, or lower the rate or the channels"
        )


class Decoder:
    """Iterates over a file's blocks. Afterwards `clipped` counts the samples beyond full scale."""

    def __init__(self, path: Path, header: Header, audio: AudioFormat) -> None:
        self._path, self._header, self._audio = path, header, audio
        self.clipped = 0

    def __iter__(self) -> Iterator[Array]:
        header, audio = self._header, self._audio
        if header.is_16_bit and AudioFormat(header.rate, header.channels) == audio:
            blocks = read_blocks(self._path, header, "int16")
        else:
            blocks = map(self._mix_down, read_blocks(self._path, header, "float32"))
            blocks = map(self._finish, filter(len, self._resample(blocks)))
        frames = 0
        for block in blocks:
            frames += len(block)
            _require_fit(frames, audio)
            yield block
        if not frames:
            raise BadFile("empty")

    def _mix_down(self, block: Array) -> Array:
        have, want = self._header.channels, self._audio.channels
        if have <= want:
            return block
        # Plain sums in a fixed order, where a matrix product would round by the machine.
        channels = block.T
        if want == 1:
            return (sum(channels[1:], start=channels[0]) / np.float32(have))[:, None]
        weights = _SURROUND[_OGG_CHANNEL_ORDER] if self._header.format == "OGG" else _SURROUND
        parts = [np.outer(*pair) for pair in zip(channels, weights.astype("f4"), strict=True)]
        return sum(parts[1:], start=parts[0])

    def _resample(self, blocks: Iterator[Array]) -> Iterator[Array]:
        if self._header.rate == self._audio.rate:
            yield from blocks
            return
        channels = min(self._header.channels, self._audio.channels)
        stream = soxr.ResampleStream(self._header.rate, self._audio.rate, channels, quality="HQ")
        yield from map(stream.resample_chunk, blocks)
        yield stream.resample_chunk(np.empty((0, channels), np.float32), last=True)

    def _finish(self, block: Array) -> Array:
        peak = np.maximum(block.max(), -block.min())
        if not np.isfinite(peak):
            raise BadFile("holds NaN or infinite samples")
        if block.shape[1] < self._audio.channels:
            block = block.repeat(self._audio.channels, axis=1)
        if peak > 1:
            self.clipped += int(np.count_nonzero(np.abs(block) > 1))
            block = block.clip(-1, 1)
        return to_int16(block) if self._audio.precision == "int16" else block
