"""The tiny synthetic datasets that each released format is kept as, and what they must hold.

For a new format, run `python -m formats.make formats/<number> <number>` in tests/.
Never redo an old one.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

import nsynth_windowed as nw
from nsynth_windowed.config import parse_config

import oracle
from support import dummy_files, fingerprint, wav, write_files

CONFIGS = {
    1: {
        "tiny_audio/w16_h12_pad": "7cf5f162ab94ae28bff7310ee9aec56a",
        "tiny_audio/w16_h12_pad_pcm": "7cf5f162ab94ae28bff7310ee9aec56a",
        "tiny_audio/notes": "80efc63f19cbfab6fbc02fc9fb46923d",
        "tiny_notes/w16_h12": "b2c2fd21bf535010ed2276516257cace",
    },
    2: {
        "tiny_frames/w16_h12_pad": "3c9cd382a2ad5c12c80810f0307adc21",
        "tiny_frames/w16_h12_pad_pcm": "3c9cd382a2ad5c12c80810f0307adc21",
        "tiny_frames/notes": "cdd35fc3c28399ba0779df0f26b8436a",
    },
}
_RAMP = (np.arange(120) * 523 % 65536 - 32768).astype(np.int16)
_NOTE = "bass_synthetic_000-036-127"
_RECORDINGS = {
    "tiny_audio": {
        "a.wav": (
            _RAMP[:70].reshape(-1, 2),
            {"genre": 1, "year": 1999, "tempo": 0.5, "live": True},
        ),
        "é/b.wav": (_RAMP.reshape(-1, 2), {"genre": 0, "year": -1, "tempo": 90, "live": False}),
    },
    "tiny_notes": {
        _NOTE: (np.pad(_RAMP, 40), {"pitch": 36, "instrument/label": 41, "qualities/dark": True})
    },
}
_RECORDINGS["tiny_frames"] = {
    "a": (_RAMP[:30], {"tags": [False, True], "time": 1700000001.5, "embedding": _RAMP[:3] / 2}),
    "b": (_RAMP[50:], {"tags": [True, True], "time": 0.25, "embedding": _RAMP[3:6] / 2}),
}
_TABLE = "file_name,genre,year,tempo,live\na.wav,rock,1999,0.5,true\né/b.wav,jazz,-1,90,false\n"


def _frames(dataset, pcm):
    return {"every/fourth": pcm[::4].astype(np.uint8)} if dataset == "tiny_frames" else {}


def _with_frames():
    for name, (pcm, labels) in _RECORDINGS["tiny_frames"].items():
        tags = [tag for tag, has in zip("xy", labels["tags"], strict=True) if has]
        frames = nw.Frames(pcm[::4].astype(np.uint8), hop=4)
        more = {"tags": tags, "every": {"fourth": frames}}
        yield {"id": name, "audio": pcm, "sample_rate": 16000} | labels | more


def expected(name):
    dataset, config = name.split("/")[0], parse_config(name.split("/")[1])
    examples = []
    for id_, (pcm, labels) in _RECORDINGS[dataset].items():
        audio, common = pcm / (1 if config.pcm else 32768), labels | {"id": id_.encode()}
        if config.rule == "notes":
            examples.append(common | {"audio": audio} | _frames(dataset, pcm))
            continue
        padded = np.concatenate([audio, np.zeros_like(audio)])
        for start in oracle.window_starts(pcm, 16, 12, pad=config.pad):
            start -= start % 4 if dataset == "tiny_frames" else 0
            frames = _frames(dataset, np.pad(pcm, (0, 16))[start : start + 16])
            examples.append(common | {"audio": padded[start : start + 16], "start": start} | frames)
    return examples


def build_all(data_dir, version):
    entry = json.loads(dummy_files()["nsynth-train/examples.json"])[_NOTE]
    sources = {
        "tiny_audio": {name: wav(pcm) for name, (pcm, _) in _RECORDINGS["tiny_audio"].items()}
        | {"metadata.csv": _TABLE},
        "tiny_notes": {
            f"audio/{_NOTE}.wav": wav(_RECORDINGS["tiny_notes"][_NOTE][0]),
            "examples.json": json.dumps({_NOTE: entry}),
        },
    }
    fingerprints = {}
    for name in CONFIGS[version]:
        with tempfile.TemporaryDirectory() as folder:
            files = sources.get(name.split("/")[0])
            source = write_files(Path(folder), files) if files else _with_frames()
            built = nw.build(name, source=source, data_dir=data_dir, num_shards=2)
            fingerprints[name] = fingerprint(built)
    return fingerprints


if __name__ == "__main__":
    print(build_all(sys.argv[1], int(sys.argv[2])))
