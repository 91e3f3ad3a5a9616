"""A recording's samples in a dataset's own format: mixed, resampled and rounded, block by block."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import soxr

from nsynth_windowed.progress import size_text
from nsynth_windowed.schema import MOST_RECORDING_BYTES, Array, AudioFormat, to_float32, to_int16
from nsynth_windowed.sources.audio.decode import Doubt, Excerpt, Header
from nsynth_windowed.sources.recording import BadRecording, Notice

# 5.1 to stereo: front at 1, centre and surround at -3 dB, no bass channel; scaled not to clip.
_SURROUND = np.array([[1, 0], [0, 1], [0.707, 0.707], [0, 0], [0.707, 0], [0, 0.707]]) / 2.414
_SURROUND_SPEAKERS = [(), *(("FL", "FR", "FC", "LFE", f"{p}L", f"{p}R") for p in "BS")]
# A mix whose peak is this far below that of its channels has lost them.
_CANCELLED = 0.03


def frames_after(header: Header, audio: AudioFormat) -> int:
    """About how many samples a recording will have in this format."""
    return round(header.frames * audio.rate / header.rate)


def require_convertible(header: Header, audio: AudioFormat) -> None:
    """Refuse what the header alone shows to be impossible."""
    _require_fit(frames_after(header, audio), audio)
    _require_mix(header.channels, audio.channels)


def _require_mix(have: int, want: int, speakers: tuple[str, ...] = ()) -> None:
    is_surround = (have, want) == (6, 2) and speakers in _SURROUND_SPEAKERS
    if 1 not in (have, want) and have != want and not is_surround:
        raise BadRecording(f"has {have} channels, with no standard mix to {want}; 1 would work")


def _require_fit(frames: int, audio: AudioFormat) -> None:
    if frames * audio.frame_bytes > MOST_RECORDING_BYTES:
        minutes = MOST_RECORDING_BYTES // audio.frame_bytes // audio.rate // 60
        raise BadRecording(
            f"too long: one recording may take {size_text(MOST_RECORDING_BYTES)}, which is "
            f"{minutes} minutes in this format; split it, or lower the rate or the channels"
        )


def convert(
    items: Iterable[Excerpt | Doubt], audio: AudioFormat, name: str
) -> Iterator[Array | Notice]:
    """One recording's samples in a format, and then what the report should say of them."""
    return _Conversion(audio).run(items, name)


class _Conversion:
    """Converts blocks, and counts what they lose."""

    def __init__(self, audio: AudioFormat) -> None:
        self._audio, self._clipped = audio, 0
        self._peak = self._unmixed_peak = 0.0

    def run(self, items: Iterable[Any], name: str) -> Iterator[Array | Notice]:
        frames = formats = 0
        doubts: list[str] = []
        for form, group in itertools.groupby(items, _format_of):
            if not form:
                doubts = list(dict.fromkeys(doubt.text for doubt in group))[:3]
                continue
            formats += 1
            for block in self._convert(group, *form):
                frames += len(block)
                _require_fit(frames, self._audio)
                yield block
        if not frames:
            raise BadRecording("empty")
        if formats > 1:
            doubts.append("changes its rate or channels midway")
        if self._peak < _CANCELLED * self._unmixed_peak:
            doubts.append("has channels that cancel each other in mono")
        if doubts:
            yield Notice("doubts", name, "; ".join(doubts))
        if self._clipped:
            yield Notice("clipped", name, self._clipped)

    def _convert(self, excerpts: Iterable[Excerpt], rate: int, channels: int) -> Iterator[Array]:
        audio = self._audio
        if (rate, channels) == (audio.rate, audio.channels):
            for samples, _, _ in excerpts:
                is_exact = samples.dtype == audio.dtype == np.int16
                yield _interleaved(samples) if is_exact else self._finish(to_float32(samples))
            return
        blocks = map(self._mix_down, excerpts)
        if rate != audio.rate:
            blocks = self._resample(blocks, rate, min(channels, audio.channels))  # type: ignore[assignment]
        yield from map(self._finish, filter(len, blocks))

    def _mix_down(self, excerpt: Excerpt) -> Array:
        block = to_float32(excerpt.samples)
        have, want = block.shape[1], self._audio.channels
        _require_mix(have, want, excerpt.speakers)
        if have <= want:
            return block
        if self._peak < _CANCELLED:
            self._unmixed_peak = max(self._unmixed_peak, _peak(block))
        # Plain sums in a fixed order, where a matrix product would round by the machine.
        channels = block.T
        if want == 1:
            return (sum(channels[1:], start=channels[0]) / np.float32(have))[:, None]
        weights = _SURROUND.astype(np.float32)
        parts = [np.outer(*pair) for pair in zip(channels, weights, strict=True)]
        return sum(parts[1:], start=parts[0])

    def _resample(self, blocks: Iterator[Array], rate: int, channels: int) -> Iterator[Array]:
        stream = soxr.ResampleStream(rate, self._audio.rate, channels, quality="HQ")
        yield from map(stream.resample_chunk, map(_interleaved, blocks))
        yield stream.resample_chunk(np.empty((0, channels), np.float32), last=True)

    def _finish(self, block: Array) -> Array:
        peak = _peak(block)
        if not np.isfinite(peak):
            raise BadRecording("holds NaN or infinite samples")
        self._peak = max(self._peak, peak)
        if block.shape[1] < self._audio.channels:
            block = block.repeat(self._audio.channels, axis=1)
        if peak > 1:
            self._clipped += int(np.count_nonzero(np.abs(block) > 1))
            block = block.clip(-1, 1)
        return _interleaved(to_int16(block) if self._audio.precision == "int16" else block)


def _format_of(item: Excerpt | Doubt) -> tuple[int, int] | None:
    return None if isinstance(item, Doubt) else (item.rate, item.samples.shape[1])


def _peak(block: Array) -> float:
    return float(np.maximum(block.max(initial=0), -block.min(initial=0)))


def _interleaved(block: Array) -> Array:
    """The block in C order. NumPy's own copy goes sample by sample, which is far slower."""
    if block.flags.c_contiguous:
        return block
    interleaved = np.empty(block.shape, block.dtype)
    for channel in range(block.shape[1]):
        interleaved[:, channel] = block[:, channel]
    return interleaved
