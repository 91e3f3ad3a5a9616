"""`nw.f0_and_loudness`, against known tones, librosa, and the labels of real notes."""

import json

import librosa
import numpy as np
import pytest

import nsynth_windowed as nw

from support import cli, pcm_of


def analyse(audio, rate=16000):
    result = nw.f0_and_loudness({"audio": audio.astype(np.float32), "sample_rate": rate})
    return {name: f.values for name, f in (result["f0"] | result["loudness"]).items()}


def tone(hertz, rate=16000, harmonics=1):
    phase = 2 * np.pi * hertz * np.arange(rate) / rate
    return sum(np.sin(n * phase) / n for n in range(1, harmonics + 1))


@pytest.mark.parametrize("rate", [8000, 16000, 48000])
@pytest.mark.parametrize("hertz", [41.2, 110, 440, 987.8])
def test_a_tone_has_its_pitch_and_agrees_with_librosa(hertz, rate):
    audio = tone(hertz, rate, 3) / 3
    found = analyse(audio, rate)
    theirs = librosa.yin(
        audio, fmin=32, fmax=2000, sr=rate, frame_length=rate // 8, hop_length=rate // 250
    )
    assert {values.shape for values in found.values()} == {(250,)}
    assert np.abs(1200 * np.log2(found["hz"] / theirs[:250])[30:-30]).max() < 20
    assert found["midi"][30:-30] == pytest.approx(librosa.hz_to_midi(hertz), abs=0.1)
    assert found["confidence"][30:-30].min() > 0.9


def test_noise_and_silence_have_no_confidence():
    assert np.median(analyse(np.random.default_rng(0).normal(0, 0.1, 16000))["confidence"]) < 0.3
    silent = analyse(np.zeros(100))
    assert [values.tolist() for values in silent.values()] == [[0, 0]] * 3 + [[-120, -120]]


@pytest.mark.parametrize("hertz", [100, 1000, 4000])
def test_loudness_is_a_weighted(hertz):
    expected = -3.01 + librosa.A_weighting(hertz)
    assert analyse(tone(hertz))["db"][30:-30] == pytest.approx(expected, abs=0.1)


def test_real_acoustic_notes_have_their_labels_pitch(sample_files):
    hits = []
    for name, note in json.loads(sample_files["nsynth-test/examples.json"]).items():
        if note["instrument_source_str"] == "acoustic" and 24 <= note["pitch"] <= 84:
            audio = pcm_of(sample_files[f"nsynth-test/audio/{name}.wav"]) / 32768
            level = librosa.feature.rms(y=audio, frame_length=1024, hop_length=64)[0, :750]
            is_loud = level > level.max() * 10 ** (-30 / 20)
            hits.append(np.abs(analyse(audio)["midi"][:750] - note["pitch"])[is_loud] <= 0.5)
    assert len(hits) > 100
    assert np.concatenate(hits).mean() >= 0.9


def test_the_flag_stores_it_under_the_names_of_tfds_nsynth(demo_dir, tmp_path):
    source = demo_dir / "nsynth_windowed/notes_demo"
    few = nw.windows(source, "test").where(family="flute")
    nw.build("notes", source=few, name="few", data_dir=tmp_path)
    cli(
        "build",
        "w5120_h2048",
        "--source",
        "few",
        "--name",
        "x",
        "--map",
        "f0_and_loudness",
        "--data-dir",
        tmp_path,
    )
    batch = nw.windows("x", data_dir=tmp_path).where(min_rms=0.1)[:]
    assert batch["f0"].keys() == {"hz", "midi", "confidence"}
    assert batch["loudness"]["db"].shape[1:] == (80,)
    assert np.percentile(batch["f0"]["midi"], 75, axis=1) == pytest.approx(batch["pitch"], abs=0.1)
    with pytest.raises(nw.SourceError, match="rate=16000"):
        nw.build(
            "notes", source=few, name="y", data_dir=tmp_path, rate=44100, map=nw.f0_and_loudness
        )
