"""Features that are stored with the audio: pitch, and log-mel frames."""

import io
import json
import os
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from numpy.lib.stride_tricks import sliding_window_view

import nsynth_windowed as nw
from benchmarks import baselines, corpus, reading
from benchmarks.building import import_everything
from benchmarks.harness import best_of, best_rate, drain, fresh, heading, isolated, row, seconds

HOP, BANDS = 256, 64


@cache
def _filters() -> np.ndarray:
    import librosa

    return librosa.filters.mel(sr=16000, n_fft=1024, n_mels=BANDS).T


def log_mel(audio: np.ndarray) -> np.ndarray:
    frames = sliding_window_view(np.pad(audio, 512), 1024)[: len(audio) : HOP]
    spectrum = np.fft.rfft(frames * np.hanning(1024).astype(np.float32), norm="ortho")
    return np.log(np.abs(spectrum) ** 2 @ _filters() + 1e-6)


def add_mel(recording: dict[str, Any]) -> dict[str, Any]:
    return recording | {"mel": nw.Frames(log_mel(recording["audio"]), HOP)}


def our_map(data: str, out: str, options: dict[str, Any]) -> float:
    """Into an empty folder, or with `overwrite` among the options, into one that has the result."""
    import_everything(), _filters()
    if "overwrite" not in options:
        fresh(Path(out))
    function = (lambda batch: list(map(add_mel, batch))) if "map_batch" in options else add_mel
    notes = nw.windows("notes_test", data_dir=data)
    build = partial(nw.build, "notes", source=notes, name="mel", map=function, data_dir=out)
    return seconds(lambda: build(**options))


def our_read(out: str) -> float:
    run = nw.windows("mel/w5120_h2048", data_dir=out, features=["mel", "pitch"])
    run = run.batches(256, seed=0, epochs=1)
    return best_rate(lambda: run, len(run) * 256)


def hugging_face_map(data: str, out: str) -> float:
    """From int16 notes in Arrow files to the same with their frames."""
    os.environ["HF_DATASETS_CACHE"] = str(fresh(Path(out)) / "cache")
    import datasets

    notes = nw.windows("notes_pcm_test", data_dir=data, features=["audio", "pitch"])[:]
    notes["audio"] = list(notes["audio"])
    datasets.Dataset.from_dict(notes).save_to_disk(f"{out}/notes")
    table, _ = datasets.load_from_disk(f"{out}/notes"), _filters()
    mel = datasets.Array2D((64000 // HOP, BANDS), "float32")
    features = datasets.Features(table.features | {"mel": mel})

    def with_mel(note: dict[str, Any]) -> dict[str, Any]:
        return {"mel": log_mel(note["audio"].astype(np.float32) / 32768)}

    table = table.with_format("numpy", dtype=np.int16)
    return seconds(lambda: table.map(with_mel, num_proc=2, features=features))


def hugging_face_read(ours: str, out: str) -> float:
    """The same mel windows, already cut, from Arrow files."""
    import datasets
    import pyarrow as pa

    windows = nw.windows("mel/w5120_h2048", data_dir=ours, features=["mel", "pitch"])[:]
    mel = pa.FixedSizeListArray.from_arrays(windows["mel"].ravel(), windows["mel"][0].size)
    datasets.Dataset(pa.table({"mel": mel, "pitch": windows["pitch"]})).save_to_disk(f"{out}/cut")
    table = datasets.load_from_disk(f"{out}/cut")

    def epoch():
        for batch in table.shuffle(keep_in_memory=True).with_format("arrow").iter(baselines.BATCH):
            yield batch["mel"].combine_chunks().flatten().to_numpy(), batch["pitch"].to_numpy()

    return best_rate(epoch, len(table))


def pitch() -> dict[str, list[float]]:
    """Milliseconds per note, and the percentage of loud frames within 50 cents of the label."""
    import librosa

    files = corpus.seed_files()
    entries = json.loads(files["examples.json"]).values()
    notes = [e for e in entries if 24 <= e["pitch"] <= 84 and f"{e['note_str']}.wav" in files]
    notes = [e for e in notes if e["instrument_source_str"] == "acoustic"] or notes
    sounds = [
        soundfile.read(io.BytesIO(files[f"{e['note_str']}.wav"]), dtype="float32")[0] for e in notes
    ]

    def ours(audio: np.ndarray) -> np.ndarray:
        return nw.f0_and_loudness({"audio": audio, "sample_rate": 16000})["f0"]["hz"].values

    def score(estimate: Any) -> list[float]:
        hits = []
        for note, audio in zip(notes, sounds, strict=True):
            level = librosa.feature.rms(y=audio, frame_length=1024, hop_length=64)[0, :750]
            midi = librosa.hz_to_midi(np.maximum(estimate(audio)[:750], 1))
            hits.append(np.abs(midi - note["pitch"])[level > level.max() * 10**-1.5] <= 0.5)
        elapsed = seconds(lambda: drain(map(estimate, sounds)))
        return [1000 * elapsed / len(sounds), 100 * np.concatenate(hits).mean()]

    yin = partial(librosa.yin, fmin=32, fmax=2000, sr=16000, frame_length=1024, hop_length=64)
    return {"ours": score(ours), "librosa": score(yin)}


def speed(work: Path, notes: int, rounds: int) -> None:
    heading(f"Features of {notes:,} notes")
    data, ours, theirs = reading.prepared(work, notes), work / "data", work / "hf_mel"
    variants = {
        "the same in batches of 32, on two workers": {"map_batch": 32, "workers": 2},
        "a log-mel map": {},
        "running it again, to compare": {"overwrite": False},
        "overwriting with `reuse_mapped`": {"overwrite": True, "reuse_mapped": True},
    }
    cases = {case: partial(isolated, our_map, data, ours, one) for case, one in variants.items()}
    best = best_of(cases | {"theirs": partial(isolated, hugging_face_map, data, theirs)}, rounds)
    for case in variants:
        row(case, best[case], " s", ("Hugging Face", best["theirs"]))
    arrow = ("Hugging Face", isolated(hugging_face_read, ours, theirs))
    row("shuffled mel windows", isolated(our_read, ours), "/s", arrow)
    (milliseconds, right), (theirs_ms, theirs_right) = isolated(pitch).values()
    row("`f0_and_loudness`, per note", milliseconds, " ms", ("`librosa.yin`", theirs_ms))
    row("its frames within 50 cents", right, "%")
    row("those of `librosa.yin`", theirs_right, "%")
