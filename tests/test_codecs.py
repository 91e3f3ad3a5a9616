"""Every format and depth, conversions, and damage."""

import shutil
import struct
import subprocess

import numpy as np
import pytest

import nsynth_windowed as nw

from support import loadable, manifest, noise, wav, write_files

RATE = 48000
needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")


def tone(hertz, rate=RATE, seconds=3):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(rate * seconds) / rate)


STEREO = np.stack([tone(440), tone(660)], axis=1)


def decibels(samples):
    return 10 * np.log10(np.mean(samples.astype(float) ** 2) + 1e-30)


@pytest.fixture
def decoded(tmp_path):
    def decode_one(name, content, **settings):
        source = write_files(tmp_path / "in", {name: content})
        folder = nw.build("notes", source=source, name="x", data_dir=tmp_path, **settings)
        return nw.windows(folder)[0]["audio"]

    return decode_one


@pytest.fixture
def ffmpeg(tmp_path):
    def encode(name, *options, samples=STEREO):
        command = ["ffmpeg", "-v", "error", "-i", "-", *options, tmp_path / name]
        subprocess.run(command, input=wav(samples, RATE), check=True)
        return (tmp_path / name).read_bytes()

    return encode


@pytest.mark.parametrize(
    ("name", "format", "subtype", "error_db"),
    [
        ("a.wav", "WAV", "PCM_U8", -45),
        ("a.WAV", "WAV", "PCM_16", -90),
        ("a.wav", "WAV", "PCM_24", -98),
        ("a.wav", "WAV", "PCM_32", -98),
        ("a.wav", "WAV", "FLOAT", -98),
        ("a.wav", "WAV", "DOUBLE", -98),
        ("a.wav", "WAVEX", "PCM_24", -98),
        ("a.flac", "FLAC", "PCM_16", -90),
        ("a.flac", "FLAC", "PCM_24", -98),
        ("a.aiff", "AIFF", "PCM_16", -90),
        ("a.ogg", "OGG", "VORBIS", -35),
        ("a.opus", "OGG", "OPUS", -35),
        ("a.mp3", "MP3", "MPEG_LAYER_III", -35),
        ("misnamed.wav", "MP3", "MPEG_LAYER_III", -35),
    ],
)
def test_the_same_tone_without_ffmpeg(decoded, monkeypatch, name, format, subtype, error_db):
    monkeypatch.setenv("PATH", "")
    audio = decoded(name, wav(STEREO, RATE, subtype, format))
    assert audio.shape == STEREO.shape
    assert decibels(audio - STEREO) < error_db
    assert np.abs(audio - STEREO)[2000:-2000].max() < 0.05  # No click where two blocks meet.


@needs_ffmpeg
@pytest.mark.parametrize("name", ["a.m4a", "a.webm", "-i: a.M4A"])
def test_the_same_tone_in_ffmpegs_formats(decoded, ffmpeg, name):
    audio = decoded(name, ffmpeg(name, "-b:a", "192k"))
    assert audio.shape == STEREO.shape
    assert decibels(audio - STEREO) < -35


@needs_ffmpeg
@pytest.mark.parametrize(
    "arguments", [["a.aac"], ["a.wma"], ["a.mp3", "-q:a", "2", "-write_xing", "0"]]
)
def test_files_that_do_not_state_their_length_keep_the_encoders_delay(decoded, ffmpeg, arguments):
    # A loud start makes an MP3's first frame a bad guide to its length.
    samples = STEREO + (np.arange(len(STEREO)) < 3000)[:, None] * noise(0, *STEREO.shape) / 10**5
    audio = decoded(arguments[0], ffmpeg(*arguments, samples=samples))
    assert abs(len(audio) - len(STEREO)) <= 4096
    middle = audio[RATE : 2 * RATE]
    assert np.abs(np.fft.rfft(middle, axis=0)).argmax(axis=0).tolist() == [440, 660]
    assert decibels(middle) == pytest.approx(decibels(STEREO), abs=0.3)


def test_tags_and_cover_art_around_an_mp3(decoded):
    art = b"ID3\x03\x00\x00" + bytes([0, 16, 0, 0]) + bytes(16 << 14)
    content = art + wav(STEREO, RATE, "MPEG_LAYER_III", "MP3") + b"TAG" + bytes(125)
    assert decibels(decoded("a.mp3", content) - STEREO) < -35


@pytest.mark.parametrize("size", [None, 0xFFFFFFFF], ids=["extra chunks", "written to a pipe"])
def test_16_bits_stay_exact(decoded, size):
    pcm = np.arange(-32768, 32768).astype(np.int16)
    plain = wav(pcm)
    data = b"data" + struct.pack("<I", size or pcm.nbytes) + pcm.tobytes()
    body = plain[8:36] + b"JUNK\x03\0\0\0abc\0" + data + (b"" if size else b"LIST\x04\0\0\0INFO")
    content = b"RIFF" + struct.pack("<I", size or len(body)) + body
    assert np.array_equal(decoded("a.wav", content) * 32768, pcm)


def test_float32_precision_keeps_24_bits(decoded):
    samples = np.random.default_rng(0).integers(-(2**23), 2**23, 999, dtype=np.int32)
    audio = decoded("a.flac", wav(samples << 8, RATE, "PCM_24", "FLAC"), precision="float32")
    assert np.array_equal(audio, samples / 2**23)


@pytest.mark.parametrize(("precision", "top"), [("int16", 32767 / 32768), ("float32", 1)])
def test_overs_are_clipped_and_reported(decoded, tmp_path, capsys, precision, top):
    content = wav(np.array([0.5, 1.0, 1.5, -1.0, -300.0]), RATE, "FLOAT")
    assert decoded("a.wav", content, precision=precision).tolist() == [0.5, top, top, -1, -1]
    assert manifest(tmp_path / "x/notes/1.0.0")["source"]["clipped"] == {"a.wav": 2}
    assert "Clipped 2 samples" in capsys.readouterr().out


@pytest.mark.parametrize("precision", ["int16", "float32"])
def test_resampling_keeps_the_band_and_removes_what_would_alias(decoded, precision):
    content = wav(np.stack([tone(12000, 44100), tone(1000, 44100)], axis=1), 44100, "FLOAT")
    audio = decoded("a.wav", content, rate=16000, precision=precision)
    assert len(audio) == 48000
    assert decibels(audio[500:-500, 0]) - decibels(tone(12000)) < -80
    assert decibels((audio[:, 1] - tone(1000, 16000))[500:-500]) < -80


@pytest.mark.parametrize(
    ("frame", "expected"),
    [
        ([0.5, -0.25], [0.125]),
        ([0.25], [0.25, 0.25]),
        ([0.5, 0, 0, 0.9, 0, 0.5], [0.5 / 2.414, 0.5 * 0.707 / 2.414]),
    ],
)
def test_channel_mixing(decoded, frame, expected):
    audio = decoded("a.wav", wav(np.tile(frame, (10, 1))), channels=len(expected))
    assert audio.reshape(10, -1)[3].tolist() == pytest.approx(expected, abs=1e-4)


def test_channels_with_no_standard_mix_are_refused(decoded):
    with pytest.raises(nw.SourceError, match=r"a\.wav: has 3 channels.*1 would work"):
        decoded("a.wav", wav(noise(0, 9, 3)), channels=2)


@pytest.mark.parametrize(
    ("name", "subtype"),
    [
        ("a.wav", "PCM_16"),
        ("a.aiff", "PCM_16"),
        ("a.flac", "PCM_16"),
        ("a.ogg", "VORBIS"),
        ("a.mp3", "MPEG_LAYER_III"),
    ],
)
def test_a_cut_file_is_noticed(decoded, name, subtype):
    content = wav(noise(0, RATE * 3), RATE, subtype, name[2:].upper())
    with pytest.raises(nw.SourceError, match=f"{name}: (cut|damaged)"):
        decoded(name, content[: len(content) * 2 // 3])


@needs_ffmpeg
@pytest.mark.parametrize("name", ["a.m4a", "a.aac", "a.wma", "a.webm"])
def test_a_cut_file_is_noticed_in_ffmpegs_formats(decoded, ffmpeg, name):
    content = ffmpeg(name)
    with pytest.raises(nw.SourceError, match=f"{name}: (cut|damaged)"):
        decoded(name, content[: len(content) * 2 // 3 + 101])  # Not between two frames.


@needs_ffmpeg
def test_a_playlist_in_disguise_opens_nothing(decoded, ffmpeg, tmp_path):
    ffmpeg("elsewhere.aac")
    (tmp_path / "in").mkdir()
    shutil.copy(tmp_path / "elsewhere.aac", tmp_path / "in" / "hidden")
    with pytest.raises(nw.SourceError, match=r"a\.m4a: damaged or not audio"):
        decoded("a.m4a", "ffconcat version 1.0\nfile hidden\n")


def test_a_recording_past_the_limit_is_refused_from_its_header(tmp_path):
    size = 4 * 44100 * 3600 * 4
    header = bytearray(wav(noise(0, 1, 2), 44100)[:44])
    header[4:8], header[40:44] = struct.pack("<I", size + 36), struct.pack("<I", size)
    source = write_files(
        tmp_path / "in", {"long.wav": bytes(header), "ok.wav": wav(noise(0, 9, 2), 44100)}
    )
    with open(source / "long.wav", "r+b") as file:
        file.truncate(44 + size)
    with pytest.raises(nw.SourceError, match=r"long\.wav: too long.*2.1 GB.*202 minutes.*split it"):
        nw.build("notes", source=source, name="x", data_dir=tmp_path)
    assert not loadable(tmp_path)
