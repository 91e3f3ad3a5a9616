"""Inputs of any size: notes in NSynth's layout, and folders of synthetic music."""

import gzip
import hashlib
import itertools
import json
import tarfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.harness import SHARED, YARDSTICK, yardstick
from nsynth_windowed.sources import demo, official
from nsynth_windowed.sources.nsynth_labels import INSTRUMENTS
from nsynth_windowed.threads import thread_map

SAMPLE = SHARED / "nsynth" / "sample.tar.gz"


def _seed_files() -> dict[str, bytes]:
    """The real sample where it is at hand, and otherwise the synthetic demo."""
    if not SAMPLE.exists():
        notes = [note for note in demo.DEMO_NOTES if note[0] == "train"]
        return {path.name: content for path, content in demo.members(notes)}
    with tarfile.open(SAMPLE) as archive:
        return {Path(m.name).name: archive.extractfile(m).read() for m in archive if m.isfile()}


def _header(name: str, size: int) -> bytes:
    member = tarfile.TarInfo(f"nsynth-test/{name}")
    member.size = size
    return gzip.compress(member.tobuf(), 1)


def _body(content: bytes) -> bytes:
    return gzip.compress(content + bytes(-len(content) % 512), 6)


def archive_blocks(notes: int) -> Iterator[bytes]:
    """A .tar.gz of the seed notes under new names. Each is compressed only once."""
    files = _seed_files()
    entries = json.loads(files.pop("examples.json"))
    bodies = dict(zip(files, thread_map(_body, files.values()), strict=True))
    names = itertools.product((25, 50, 75, 100, 127), range(21, 109), INSTRUMENTS)
    examples = {}
    for seed, (velocity, pitch, instrument) in zip(
        itertools.cycle(entries), itertools.islice(names, notes)
    ):
        name = f"{instrument}-{pitch:03d}-{velocity:03d}"
        examples[name] = entries[seed] | {"note_str": name, "pitch": pitch, "velocity": velocity}
        yield _header(f"audio/{name}.wav", len(files[f"{seed}.wav"])) + bodies[f"{seed}.wav"]
    labels = json.dumps(examples, indent=2).encode()
    yield _header("examples.json", len(labels)) + _body(labels) + gzip.compress(bytes(1024))


def write_archive(path: Path, notes: int) -> Path:
    with path.open("wb") as file:
        file.writelines(archive_blocks(notes))
    return path


def manual_folder(work: Path, notes: int) -> Path:
    """A folder whose archive `pose_as_official` can put in the place of NSynth's test split."""
    folder = work / f"manual{notes}"
    archive = folder / official.archive_name("test")
    if not (folder / "notes").exists():
        folder.mkdir(exist_ok=True)
        if YARDSTICK.exists():
            yardstick("corpus", archive, "--notes", notes)
        else:
            write_archive(archive, notes)
        with archive.open("rb") as file:
            line = [archive.stat().st_size, hashlib.file_digest(file, "sha256").hexdigest()]
        others = [r for r in official.CHECKSUMS.read_text().splitlines() if archive.name not in r]
        ours = "\t".join(map(str, ["http://localhost/", *line, archive.name]))
        (folder / "checksums.tsv").write_text("\n".join([*others, ours]))
        (folder / "notes").write_text(str(notes))
    return folder


def pose_as_official(manual: str) -> None:
    """In this process alone. Only the official name has `tfds build` and the fast `tfds.load`."""
    official.CHECKSUMS = Path(manual) / "checksums.tsv"
    official.NOTES_IN_SPLIT["test"] = int((Path(manual) / "notes").read_text())


def write_music(
    path: Path, seconds: float, seed: int, rate: int = 44100, channels: int = 2
) -> None:
    """Synthetic: a second of a chord over faint noise, again and again at changing levels."""
    rng = np.random.default_rng(seed)
    time = np.arange(min(rate, round(seconds * rate)))[:, None] / rate
    chord = sum(np.sin(2 * np.pi * rng.integers(60, 3000, channels) * time) for _ in range(4)) / 8
    chord += rng.normal(0, 0.01, chord.shape)
    path.parent.mkdir(parents=True, exist_ok=True)
    with soundfile.SoundFile(path, "w", rate, channels) as file:
        for _ in range(max(1, int(seconds))):
            file.write(chord * rng.uniform(0.1, 1))


def music_folder(folder: Path, files: int, seconds: float, suffix: str, **format_: int) -> Path:
    def write(number: int) -> None:
        write_music(folder / f"{number % 10}/{number}.{suffix}", seconds, number, **format_)

    if not folder.exists():
        list(thread_map(write, range(files)))
    return folder
