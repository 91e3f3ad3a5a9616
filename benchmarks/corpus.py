"""Inputs of any size: notes in NSynth's layout, and folders of synthetic music."""

import gzip
import hashlib
import itertools
import json
import os
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import soundfile

from nsynth_windowed.sources.nsynth import demo, official_files
from nsynth_windowed.sources.nsynth.classes import FAMILIES, INSTRUMENTS, NOTES_IN_SPLIT
from nsynth_windowed.threads import thread_map

ARCHIVE_VARIABLE = "NSYNTH_WINDOWED_BENCHMARK_ARCHIVE"
SOURCES = ("acoustic", "electronic", "synthetic")
_MOST_SEED_NOTES = 4096


def seed_files() -> dict[str, bytes]:
    """The files of the NSynth archive that was given, and otherwise of the synthetic demo."""
    if not os.environ.get(ARCHIVE_VARIABLE):
        notes = [note for note in demo.DEMO_NOTES if note[0] == "train"]
        return {path.name: content for path, content in demo.members(notes)}
    files = {}
    with tarfile.open(os.environ[ARCHIVE_VARIABLE], "r|gz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            if len(files) < _MOST_SEED_NOTES or member.name.endswith(".json"):
                files[Path(member.name).name] = archive.extractfile(member).read()
    return files


def _header(name: str, size: int) -> bytes:
    member = tarfile.TarInfo(f"nsynth-test/{name}")
    member.size = size
    return member.tobuf()


def _padded(content: bytes) -> bytes:
    return content + bytes(-len(content) % 512)


def tar_blocks(notes: int, pack: Callable[[bytes], bytes] = bytes) -> Iterator[bytes]:
    """A tar of the seed notes, repeated under new names. Each note is packed only once."""
    files = seed_files()
    entries = json.loads(files.pop("examples.json"))
    seeds = [name for name in entries if f"{name}.wav" in files]
    bodies = dict(zip(files, thread_map(pack, map(_padded, files.values())), strict=True))
    names = itertools.product((25, 50, 75, 100, 127), range(21, 109), enumerate(INSTRUMENTS))
    examples = {}
    for seed, (velocity, pitch, (number, instrument)) in zip(
        itertools.cycle(seeds), itertools.islice(names, notes)
    ):
        name = f"{instrument}-{pitch:03d}-{velocity:03d}"
        family, source, _ = instrument.rsplit("_", 2)
        examples[name] = entries[seed] | {
            "note_str": name,
            "pitch": pitch,
            "velocity": velocity,
            "instrument": number,
            "instrument_str": instrument,
            "instrument_family": FAMILIES.index(family),
            "instrument_family_str": family,
            "instrument_source": SOURCES.index(source),
            "instrument_source_str": source,
        }
        yield pack(_header(f"audio/{name}.wav", len(files[f"{seed}.wav"]))) + bodies[f"{seed}.wav"]
    labels = json.dumps(examples, indent=2).encode()
    yield pack(_header("examples.json", len(labels)) + _padded(labels) + bytes(1024))


def write_large_archive(path: Path, notes: int) -> Path:
    """A .tar.gz that is quick to make, as each note is a gzip stream of its own."""
    with path.open("wb") as file:
        file.writelines(tar_blocks(notes, lambda content: gzip.compress(content, 6)))
    return path


def manual_folder(work: Path, notes: int) -> Path:
    """A folder whose archive `pose_as_official` can put in the place of NSynth's test split."""
    folder = work / f"manual{notes}"
    archive = folder / official_files.archive_name("test")
    if not (folder / "notes").exists():
        folder.mkdir(exist_ok=True)
        with gzip.open(archive, "wb", 6) as file:
            file.writelines(tar_blocks(notes))
        with archive.open("rb") as file:
            line = [archive.stat().st_size, hashlib.file_digest(file, "sha256").hexdigest()]
        others = [
            r for r in official_files.CHECKSUMS.read_text().splitlines() if archive.name not in r
        ]
        ours = "\t".join(map(str, ["http://localhost/", *line, archive.name]))
        (folder / "checksums.tsv").write_text("\n".join([*others, ours]))
        (folder / "notes").write_text(str(notes))
    return folder


def pose_as_official(manual: str) -> None:
    """In this process alone. Only the official name has `tfds build`."""
    official_files.CHECKSUMS = Path(manual) / "checksums.tsv"
    NOTES_IN_SPLIT["test"] = int((Path(manual) / "notes").read_text())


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
