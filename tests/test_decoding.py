"""Files as people really have them: each is stored whole, refused, or named in the report."""

import random
import shutil
import struct
import subprocess
import tracemalloc
import types
import zipfile
import zlib

import numpy as np
import pytest

import nsynth_windowed as nw
from nsynth_windowed.sources.archive import unpack

from support import clips, fingerprint, manifest, noise, wav, write_archive, write_files

pytestmark = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg makes these files")
RATE = 16000


def ffmpeg(*arguments, content):
    command = ["ffmpeg", "-v", "error", "-y", *map(str, arguments)]
    return subprocess.run(command, input=content, stdout=subprocess.PIPE, check=True).stdout


@pytest.fixture(scope="module")
def encode(tmp_path_factory):
    folder, known = tmp_path_factory.mktemp("encoded"), {}

    def encoded(suffix, options="", seconds=2, rate=RATE, channels=1):
        key = (suffix, options, seconds, rate, channels)
        if key not in known:
            path, samples = (
                folder / f"{len(known)}.{suffix}",
                noise(0, seconds * rate, channels) // 4,
            )
            ffmpeg("-i", "-", *options.split(), path, content=wav(samples, rate))
            known[key] = path.read_bytes()
        return known[key]

    return encoded


@pytest.fixture
def build(tmp_path):
    def build_files(files, **options):
        source = write_files(tmp_path / f"in{len(list(tmp_path.iterdir()))}", files)
        return nw.build("notes", source=source, name=source.name, data_dir=tmp_path, **options)

    return build_files


def seconds_of(folder):
    windows = nw.windows(folder)
    return [len(example["audio"]) / windows.sample_rate for example in windows]


def with_sizes(riff, data):
    content = bytearray(wav(noise(0, 2 * RATE)))
    content[4:8], content[40:44] = struct.pack("<I", riff), struct.pack("<I", data)
    return bytes(content)


NO_XING = "-write_xing 0 -id3v2_version 0"
ID3 = b"ID3\x03\0\0\0\0\x08\0" + bytes(1024)
ART = b"ID3\x03\0\0\0\x02\0\0" + random.Random(0).randbytes(1 << 15)
APE = b"APETAGEX" + struct.pack("<IIII", 2000, 9032, 1, 0xA0000000) + bytes(8)
APE += random.Random(1).randbytes(9000) + APE[:20] + struct.pack("<I", 0x80000000) + bytes(8)
WHOLE = {
    "joined.mp3": (8, lambda e: e("mp3") + e("mp3", seconds=6)),
    "joined_with_art.mp3": (4, lambda e: e("mp3") + ART + e("mp3", NO_XING)),
    "rate_changes.mp3": (8, lambda e: e("mp3", NO_XING, rate=44100) + e("mp3", NO_XING, 6, 48000)),
    "channels_change.mp3": (4, lambda e: e("mp3", NO_XING) + e("mp3", NO_XING, channels=2)),
    "vbr_mp3_in_riff.wav": (8, lambda e: e("wav", "-c:a libmp3lame -q:a 4", 8)),
    "mp3_in_riff.mp3": (2, lambda e: e("wav", "-c:a libmp3lame")),
    "chained.ogg": (8, lambda e: e("ogg") + e("ogg", "-q:a 7", 6)),
    "sizes_36_0.wav": (2, lambda e: with_sizes(36, 0)),
    "sizes_arecord.wav": (2, lambda e: with_sizes(0x80000024, 0x80000000)),
    "stale_length.flac": (2, lambda e: e("flac")[:22] + struct.pack(">I", 1600) + e("flac")[26:]),
    "flac_in_ogg.oga": (2, lambda e: e("oga", "-c:a flac")),
    "id3v1_after.flac": (2, lambda e: e("flac") + b"TAG" + b"x" * 125),
    "ape_after.mp3": (2, lambda e: e("mp3") + APE),
    "webm_named.wav": (2, lambda e: e("webm")),
    "m4a_named.mp3": (2, lambda e: e("m4a")),
    "zeros_after_id3.mp3": (2, lambda e: ID3 + bytes(3000) + e("mp3", "-id3v2_version 0")),
    "zeros_after_no_xing.mp3": (2, lambda e: e("mp3", NO_XING) + bytes(4096)),
    "latin_1_title.avi": (
        2,
        lambda e: e("avi", "-metadata title=cafe").replace(b"cafe", b"caf\xe9"),
    ),
    "no suffix": (2, lambda e: e("flac")),
    "plain.sph": (2, lambda e: wav(noise(0, 2 * RATE), format="NIST")),
    "plain.mp4": (2, lambda e: e("mp4", "-f lavfi -i color=s=16x16:d=2")),
    **{f"plain.{s}": (2, lambda e, s=s: e(s)) for s in ("au", "caf", "w64", "m4b", "mka", "wv")},
}


@pytest.mark.parametrize("name", WHOLE)
def test_stored_whole(encode, build, name):
    seconds, make = WHOLE[name]
    folder = build({name: make(encode), "beside.wav": wav(noise(0, 16))}, rate=RATE, channels=1)
    assert max(seconds_of(folder)) == pytest.approx(seconds + 0.07, abs=0.13)


def with_hole(content):
    return content[:3000] + random.Random(0).randbytes(600) + content[3600:]


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("hole_no_xing.mp3", lambda e: with_hole(e("mp3", NO_XING))),
        ("hole.flac", lambda e: e("flac")[:30000] + bytes(9) + e("flac")[30009:]),
        ("sizes_stale.wav", lambda e: with_sizes(3236, 3200)),
        ("rf64_cut.wav", lambda e: e("wav", "-rf64 always")[:30000]),
        (
            "cut_after_many_chunks.wav",
            lambda e: e("wav")[:12] + b"JUNK\2\0\0\0ab" * 400 + e("wav")[12:9000],
        ),
    ],
)
def test_refused(encode, build, name, make):
    with pytest.raises(nw.SourceError, match=f"{name}: .*(cut|damaged|after the end)"):
        build({name: make(encode)})


def test_opus_out_of_webm_is_in_step_with_ffmpeg(encode, build):
    opus = ffmpeg("-i", "-", "-c", "copy", "-f", "opus", "-", content=encode("webm", rate=48000))
    theirs = np.frombuffer(ffmpeg("-i", "-", "-f", "f32le", "-", content=opus), "<f4")
    ours = nw.windows(build({"a.opus": opus}))[0]["audio"]
    assert np.abs(ours[:90_000] - theirs[:90_000]).max() < 1e-3


SUFFIXES = ["wav", "aiff", "au", "caf", "w64", "flac", "mp3", "ogg", "opus", "aac", "webm", "wma"]
KINDS = [(suffix, "") for suffix in [*SUFFIXES, "ac3"]]
KINDS += [("mp3", NO_XING), ("mp3", "-q:a 2"), ("m4a", "-movflags faststart"), ("m4a", "")]


@pytest.mark.parametrize(("suffix", "options"), KINDS)
def test_any_cut_or_join_is_stored_whole_refused_or_named(encode, build, suffix, options):
    rng = random.Random(suffix + options)
    content, other = encode(suffix, options, rate=32000), encode(suffix, options, 1, 48000, 2)
    expected = {"whole": 2, "twice": 4, "unlike": 3}
    files = {"whole": content, "twice": content * 2, "unlike": content + other}
    for number in range(12):
        place = rng.randrange(1, len(content) - 200)
        files |= {
            f"cut{number}": content[:place],
            f"cut and joined{number}": content[:place] + content,
        }
        expected |= {f"cut{number}": 2, f"cut and joined{number}": 2 + 2 * place / len(content)}
    files = {f"{name}.{suffix}": one for name, one in files.items()}
    folder = build(files, skip_bad=True, rate=8000, channels=1)
    named = manifest(folder)["source"].get("doubts", {})
    stored = {e["id"].decode(): len(e["audio"]) / 8000 for e in nw.windows(folder)}
    assert f"whole.{suffix}" in stored.keys() - named.keys()
    for name in stored.keys() - named.keys():
        # A stream with no header cannot show a cut that falls exactly between two frames.
        is_between_frames = NO_XING in options and len(files[name]) % 216 == 0
        if not is_between_frames:
            assert stored[name] > expected[name.rpartition(".")[0]] - 0.15, name


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg", "opus", "m4a", "caf", "ac3"])
def test_channels_have_one_order_from_every_format(build, tmp_path, suffix):
    hertz = [400, 600, 800, 60, 1000, 1200]
    tones = 0.2 * np.sin(2 * np.pi * np.arange(48000)[:, None] * hertz / 48000)
    ffmpeg("-channel_layout", "5.1", "-i", "-", tmp_path / f"a.{suffix}", content=wav(tones, 48000))
    audio = nw.windows(build({f"a.{suffix}": (tmp_path / f"a.{suffix}").read_bytes()}))[0]["audio"]
    assert np.abs(np.fft.rfft(audio[:48000], 48000, axis=0)).argmax(axis=0).tolist() == hertz


def test_eight_channels(build):
    samples = noise(0, 5000, 8)
    for kind in ("WAV", "FLAC"):
        audio = nw.windows(build({"a": wav(samples, format=kind)}))[0]["audio"]
        assert np.array_equal(audio * 32768, samples)


def test_the_report_names_what_cancels_and_counts_what_is_passed_over(build, capsys, tmp_path):
    clips(tmp_path / "secret", ["a.wav"])
    opposed, plain = noise(0, 900)[:, None] * np.int16([1, -1]), noise(1, 900, 2)
    playlist = f"ffconcat version 1.0\nfile {tmp_path}/secret/a.wav\n"
    others = {
        "a.jpg": b"\xff\xd8\xff",
        "b.JPG": b"",
        "list.m3u8": "#EXTM3U\nhttp://192.0.2.1/a.ts\n",
        "list.txt": playlist,
    }
    folder = build(
        {"opposed.wav": wav(opposed), "plain.wav": wav(plain)} | others,
        channels=1,
        labels="folders",
    )
    report = capsys.readouterr().out
    assert "Passed over: 2 .jpg, 1 .m3u8, 1 .txt" in report
    assert "1 file: opposed.wav has channels that cancel" in report
    assert len(nw.windows(folder)) == 2


def zipped(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("pack", [zipped, write_archive])
def test_an_archive_of_any_audio_equals_its_folder(encode, build, tmp_path, pack):
    files = {
        "train/dog/é.mp3": encode("mp3"),
        "train/cat/b.flac": encode("flac"),
        "test/dog/c.wav": encode("wav"),
    }
    options = {
        "source": pack(tmp_path / "packed.bin", files),
        "name": "x",
        "data_dir": tmp_path / "data",
    }
    for _ in range(2):
        assert fingerprint(nw.build("notes", **options)) == fingerprint(build(files))
    assert not list((tmp_path / "data").rglob("*.mp3"))


def test_a_zip_with_its_names_in_an_extra_field(tmp_path):
    member, name = zipfile.ZipInfo("a.wav"), "音.wav".encode()
    member.extra = struct.pack("<HHBL", 0x7075, 5 + len(name), 1, zlib.crc32(b"a.wav")) + name
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(member, wav(noise(0, 99)))
    folder = nw.build("notes", source=tmp_path / "a.zip", name="x", data_dir=tmp_path)
    assert nw.windows(folder)[0]["id"] == name


@pytest.mark.parametrize("pack", [zipped, write_archive])
def test_a_large_member_is_streamed(tmp_path, pack):
    samples = np.tile(noise(0, 44100, 2), (7 * 60, 1))
    source = pack(tmp_path / "long.bin", {"a.wav": wav(samples, 44100)})
    tracemalloc.start()
    unpack(source, tmp_path / "unpacked")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < samples.nbytes / 4
    folder = nw.build("notes", source=source, name="x", data_dir=tmp_path)
    assert np.array_equal(nw.windows(folder)[0]["audio"] * 32768, samples)


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [("../a.wav", 1, "points outside"), ("a.wav", 2_000_000, "claims 2.0 MB, and 1.0 MB are free")],
)
def test_a_zip_has_the_limits_of_a_tar(tmp_path, monkeypatch, name, size, message):
    monkeypatch.setattr("shutil.disk_usage", lambda _: types.SimpleNamespace(free=1_000_000))
    with pytest.raises(nw.SourceError, match=message):
        nw.build(
            "notes",
            source=zipped(tmp_path / "a.zip", {name: bytes(size)}),
            name="x",
            data_dir=tmp_path,
        )
    assert [path.name for path in tmp_path.iterdir()] == ["a.zip"]
