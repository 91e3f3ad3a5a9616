"""What a second core gains, and how much of the time holds the GIL, which bounds further cores."""

from pathlib import Path
from typing import Any

import nsynth_windowed as nw
from benchmarks import building, corpus, reading
from benchmarks.harness import drain, fresh, gil_share, isolated, on_one_core, seconds


def measure(case: str, work: str, notes: int, with_spy: bool = False) -> float:
    how, data = gil_share if with_spy else seconds, f"{work}/prepared{notes}"
    if case in ("archive to shards", "a config from `notes`"):
        manual = f"{work}/manual{notes}"
        return building.build(manual, f"{work}/data", case != "archive to shards", how)
    if case == "MP3 to shards":
        building.import_everything()
        settings = {"source": f"{work}/mp360", "data_dir": fresh(Path(work) / "data")}
        return how(lambda: nw.build("m/w4410_h4410_notrim", **settings))
    epochs = _epochs(case, data)
    drain(epochs)
    return how(lambda: drain(epochs))


def _epochs(case: str, data: str) -> Any:
    if case == "`tfds.load`":
        import tensorflow_datasets as tfds

        name = f"nsynth_windowed/{reading.PLAIN}"
        return tfds.load(name, split="test", data_dir=data, shuffle_files=True, batch_size=256)
    augment = nw.Augment(**reading.AUGMENT) if "augmentation" in case else None
    run = nw.windows(reading.PLAIN, data_dir=data).batches(256, seed=0, epochs=16, augment=augment)
    return run.to_tf() if case == "`to_tf`" else run


def speed(work: Path, notes: int) -> None:
    print("\n### Cores\n\n| case | all cores against one | time with the GIL |\n|---|---|---|")
    reading.prepared(work, notes)
    corpus.music_folder(work / "mp360", 12, 300, "mp3")
    builds = ("archive to shards", "a config from `notes`", "MP3 to shards")
    for case in (*builds, "`tfds.load`", "`to_tf`", "`batches`", "`batches` with augmentation"):
        one = isolated(on_one_core, __name__, "measure", case, work, notes)
        every, share = (isolated(measure, case, work, notes, spy) for spy in (False, True))
        print(f"| {case} | {one / every:.2f} | {share:.0%} |", flush=True)
