"""Samples as a WAV file, and as a player that needs no other file."""

import base64
import io
import wave

from nsynth_windowed.schema import Array, to_int16


def wav_bytes(samples: Array, rate: int) -> bytes:
    """16-bit WAV from int16 or float samples of shape (n,) or (n, channels)."""
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setnchannels(1 if samples.ndim == 1 else samples.shape[1])
        file.setsampwidth(2)
        file.setframerate(rate)
        file.writeframes(to_int16(samples).tobytes())
    return buffer.getvalue()


def wav_url(samples: Array, rate: int) -> str:
    return "data:audio/wav;base64," + base64.b64encode(wav_bytes(samples, rate)).decode()
