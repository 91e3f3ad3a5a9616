"""Our own encoder, read by TensorFlow (which checks the CRCs) and by protobuf."""

import numpy as np
import pytest
import tensorflow as tf

import nsynth_windowed as nw
from nsynth_windowed.config import parse_config

import oracle
from support import assert_same, keys, load_all, noise, stack, wav, write_files


@pytest.mark.parametrize(
    ("config", "channels", "precision"),
    [
        ("w1_h97_notrim", 1, "int16"),
        ("w63_h500_pad_pcm", 1, "int16"),
        ("w1001_h700_db20_min30_pad", 3, "int16"),
        ("w777_h777_pad", 2, "float32"),
        ("w777_h777_pcm", 1, "float32"),
        ("w300001_h100_pad", 2, "int16"),
    ],
)
def test_every_reader_gives_the_slices_that_the_oracle_names(tmp_path, config, channels, precision):
    fade = np.exp(-np.arange(4000) / 700)[:, None]
    names = ["a.wav", "bb.wav", "ccc.wav", "é" * 100 + ".wav"]
    audio = {
        name: (noise(i, 4000, channels) * fade).astype(np.int16)[: 4000 - 999 * i]
        for i, name in enumerate(names)
    }
    source = write_files(tmp_path / "in", {name: wav(pcm) for name, pcm in audio.items()})
    folder = nw.build(config, source=source, name="x", data_dir=tmp_path, precision=precision)
    c, data = parse_config(config), load_all("x", tmp_path)

    settings = (c.window_size, c.hop_size, c.silence_threshold_db, c.min_level_db, c.pad)
    expected = [(n.encode(), s) for n in names for s in oracle.window_starts(audio[n], *settings)]
    assert sorted(keys(data)) == expected
    scale = 1 if c.pcm and precision == "int16" else 32768
    for row, (name, start) in enumerate(keys(data)):
        inside = audio[name.decode()][start : start + c.window_size]
        padded = np.pad(inside, [(0, c.window_size - len(inside)), (0, 0)])
        assert np.array_equal(data["audio"][row].reshape(padded.shape), padded / scale)
        assert data["rms"][row] == pytest.approx(np.sqrt(np.mean((padded / 32768) ** 2)))
        assert not c.pad or data["length"][row] == len(inside)
    assert data["audio"].ndim == 2 + (channels > 1)
    for windows in (nw.windows(folder), nw.windows(f"x/{config}", data_dir=tmp_path)):
        assert_same(windows[:], data)
        assert_same(stack(windows), data)

    records = tf.data.TFRecordDataset(sorted(map(str, folder.glob("*tfrecord*"))))
    parsed = [tf.train.Example.FromString(record.numpy()).features.feature for record in records]
    assert [(f["id"].bytes_list.value[0], f["start"].int64_list.value[0]) for f in parsed] == keys(
        data
    )
