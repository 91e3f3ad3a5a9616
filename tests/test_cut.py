import librosa
import numpy as np
import pytest

from nsynth_windowed import WindowConfig
from nsynth_windowed.config import parse_config
from nsynth_windowed.plan import energy
from nsynth_windowed.plan.cut import count_windows, cut

import oracle


def cut_all(recordings, config):
    lengths = np.array([len(recording) for recording in recordings])
    channels = recordings[0].size // len(recordings[0])
    flat = np.concatenate([recording.ravel() for recording in recordings])
    return cut(flat, (np.cumsum(lengths) - lengths) * channels, lengths, channels, config)


def starts(samples, name):
    result = cut_all([np.array(samples, np.int16)], parse_config(name))
    return result.start[result.kept].tolist()


def random_recording(rng, channels):
    length = int(rng.choice([1, 2, 7, 64, 300, 1024, 1500]) + rng.integers(3))
    kind = rng.integers(5)
    loudness = [0, 2, 30000, 10**6, 30000][kind]  # Silent, very quiet, loud, clipping, decaying.
    samples = rng.normal(size=(length, channels)) * loudness
    if kind == 4:
        samples *= np.exp(-np.arange(length) / length * 14)[:, None]
    for _ in range(rng.integers(4)):
        samples[slice(*sorted(rng.integers(-length, 2 * length, 2).clip(0)))] = 0
    return samples.clip(-32768, 32767).astype(np.int16)


def random_case(seed):
    rng = np.random.default_rng(seed)
    settings = (
        int(rng.choice([1, 2, 3, 31, 64, 128, 255, 1024, 1031, 2000])),
        int(rng.choice([1, 2, 17, 32, 64, 500, 3000])),
        [None, 1, 20, 60, 100][rng.integers(5)],
        [None, None, 6, 40][rng.integers(4)],
        bool(rng.integers(2)),
    )
    names = ("window_size", "hop_size", "silence_threshold_db", "min_level_db", "pad")
    channels = int(rng.integers(1, 4))
    recordings = [random_recording(rng, channels) for _ in range(4)]
    return recordings, settings, WindowConfig(**dict(zip(names, settings, strict=True)))


def check_against(window_starts, seeds):
    windows = 0
    for seed in seeds:
        recordings, settings, config = random_case(seed)
        result = cut_all(recordings, config)
        for number, recording in enumerate(recordings):
            own = result.kept & (result.recording == number)
            assert result.start[own].tolist() == window_starts(recording, *settings), seed
            for start, found in list(zip(result.start[own], result.energy[own], strict=True))[-3:]:
                assert found == (recording[start:][: settings[0]].astype(int) ** 2).sum()
            length = np.array(len(recording))
            assert own.sum() <= count_windows(length, length, config)
            windows += own.sum()
    assert windows > 10 * len(seeds)


def test_odd_sizes_match_the_oracle():
    check_against(oracle.window_starts, range(400))


def test_odd_sizes_match_the_reference(reference):
    check_against(reference, range(400, 1200))


def test_block_size_does_not_matter(monkeypatch):
    monkeypatch.setattr(energy, "_BLOCK", 50)
    check_against(oracle.window_starts, range(1200, 1260))


@pytest.mark.parametrize(
    ("samples", "name", "expected"),
    [
        pytest.param([0, 0, 9, 9, 9, 0, 0], "w2_h1", [2, 3, 4], id="the docstring's example"),
        pytest.param([0] * 9, "w2_h1_pad", [], id="all zeros have no span"),
        pytest.param([0] * 5, "w2_h2_notrim", [0, 2], id="notrim keeps silence"),
        pytest.param([1] * 5, "w2_h2_notrim_pad", [0, 2, 4], id="pad keeps the tail"),
        pytest.param([1] * 4, "w2_h2_notrim_pad", [0, 2], id="no tail, no padding"),
        pytest.param([1] * 3, "w4_h1", [], id="shorter than the window"),
        pytest.param([1] * 3, "w4_h1_pad", [0], id="shorter than the window, padded"),
        pytest.param([0] * 20 + [9], "w8_h8", [13], id="a short span moves left"),
        pytest.param([9, 9, 0, 0, 9, 9], "w2_h2", [0, 4], id="silence inside is dropped"),
        pytest.param([328, 327], "w1_h1_notrim_min40", [0], id="min is in dBFS"),
        pytest.param([100, 10, 11], "w1_h1_db20", [0, 2], id="at the threshold is not above"),
    ],
)
def test_edges(samples, name, expected):
    assert starts(samples, name) == expected


def test_float_samples_are_rounded_for_the_rule():
    samples = np.array([1.0, -1.0, 0.4 / 32768, 0.6 / 32768], np.float32)
    result = cut_all([samples], parse_config("w1_h1_notrim"))
    assert result.energy.tolist() == [32767**2, 32768**2, 0, 1]


@pytest.mark.parametrize("window", [64, 600, 2048])
def test_the_span_is_librosas(window):
    rng = np.random.default_rng(window)
    for _ in range(20):
        bell = np.exp(-(((np.arange(9000) - rng.integers(9000)) / rng.uniform(200, 2000)) ** 2))
        pcm = (rng.uniform(-1, 1, 9000) * bell * 30000).astype(np.int16)
        spans = cut_all([pcm], WindowConfig(window_size=window, silence_threshold_db=40)).spans
        _, expected = librosa.effects.trim(
            pcm / 32768, top_db=40, frame_length=window, hop_length=min(512, window // 2)
        )
        assert [spans.begin[0], spans.end[0]] == expected.tolist()
