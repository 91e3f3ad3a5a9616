"""Decoded samples wait here until all ids and labels are known, and with them the shards.

A recording goes to the file for its stretch of the stored order. Each shard then needs only a few
files, which can be deleted as it is finished, so the samples are hardly ever on disk twice.

The spool is never synced, so a small one need not reach the disk at all. Instead, a build that
resumes checks the samples that it finds against their digests.
"""

import itertools
import shutil
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from blake3 import blake3

from nsynth_windowed.errors import Error
from nsynth_windowed.plan.energy import rms_of, row_energy
from nsynth_windowed.plan.order import recording_keys
from nsynth_windowed.schema import Array
from nsynth_windowed.sources.source import Catalog, Facts, Keep, Piece
from nsynth_windowed.store.files import DIGEST_BYTES, digest_of
from nsynth_windowed.store.recordings import Recordings
from nsynth_windowed.store.tables import recordings_table
from nsynth_windowed.write.executors import Executor
from nsynth_windowed.write.staging import Staging, remove

_FREED = ".freed"
_BUCKET_BITS = 7
_LEAST_TASKS = 64
_MOST_TASK_BYTES = 1 << 28


class Spooled(NamedTuple):
    split: str
    id: str
    file: str
    offset: int
    size: int
    energy: int
    digest: str


@dataclass(frozen=True)
class Receipt:
    """What reading one piece gave."""

    attempt: str
    facts: Facts
    recordings: list[Spooled]


def fill_spool(
    staging: Staging, pieces: Sequence[Piece], executor: Executor, writing_began: bool
) -> list[Receipt]:
    """Read the pieces that no earlier build has. Once writing began, files may be gone for good."""
    wanted = {piece.key for piece in pieces}
    earlier = {
        key: receipt
        for key, receipt in _receipts(staging, staging.spool.glob("*.json")).items()
        if key in wanted and _is_sound(staging, receipt, writing_began)
    }
    _remove_all_but(staging, {receipt.attempt for receipt in earlier.values()})
    known = set(staging.spool.glob("*.json"))
    if not (missing := [piece for piece in pieces if piece.key not in earlier]):
        return [earlier[piece.key] for piece in pieces]
    if len(pieces) == 1 and not missing[0].size:
        _read_pieces(staging, missing)  # An archive is one stream, and shows its own progress.
    else:
        tasks = _tasks(missing)
        sizes = [sum(piece.size for piece in task) for task in tasks]
        executor.run("Decoding", partial(_read_pieces, staging), tasks, sizes)
    receipts = earlier | _receipts(staging, set(staging.spool.glob("*.json")) - known)
    if any(piece.key not in receipts for piece in pieces):
        raise Error(f"Workers left no results in {staging.spool}. They must share that folder.")
    return [receipts[piece.key] for piece in pieces]


def _tasks(pieces: Sequence[Piece]) -> list[list[Piece]]:
    budget = min(_MOST_TASK_BYTES, sum(piece.size + 1 for piece in pieces) / _LEAST_TASKS)
    tasks: dict[int, list[Piece]] = {}
    filled = 0
    for piece in pieces:
        tasks.setdefault(int(filled / budget), []).append(piece)
        filled += piece.size + 1
    return list(tasks.values())


def _read_pieces(staging: Staging, pieces: Sequence[Piece]) -> None:
    # A runner may run a task twice at once, so each attempt has a folder of its own.
    folder = staging.spool / uuid.uuid4().hex
    folder.mkdir()
    try:
        results = {}
        for piece in pieces:
            recordings: list[Spooled] = []
            keep: Keep = partial(_keep, folder, recordings)
            results[piece.key] = [piece.read(keep), recordings]
        staging.note(folder.with_suffix(".json"), results)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _keep(
    folder: Path, kept: list[Spooled], split: str, name: str, blocks: Iterable[Array]
) -> None:
    file_name = f"{split}-{int(recording_keys([name])[0]) >> 64 - _BUCKET_BITS}"
    hasher, size, energy = blake3(), 0, 0
    with open(folder / file_name, "ab") as file:
        offset = file.tell()
        for block in blocks:
            flat = block.reshape(-1)
            data = flat.view(np.uint8).data
            file.write(data)
            hasher.update(data)
            size += len(data)
            energy += int(row_energy(flat[None])[0])
    digest = hasher.hexdigest(DIGEST_BYTES)
    kept.append(Spooled(split, name, f"{folder.name}/{file_name}", offset, size, energy, digest))


def _receipts(staging: Staging, paths: Iterable[Path]) -> dict[str, Receipt]:
    """By piece, the latest of each."""
    return {
        key: Receipt(path.stem, facts, [Spooled(*row) for row in rows])
        for path in sorted(paths, key=lambda path: (path.stat().st_mtime_ns, path))
        for key, (facts, rows) in staging.recall(path).items()
    }


def _is_sound(staging: Staging, receipt: Receipt, writing_began: bool) -> bool:
    if "error" in receipt.facts:
        return writing_began
    for name, recordings in itertools.groupby(sorted(receipt.recordings, key=_file_of), _file_of):
        path = staging.spool / name
        if path.with_suffix(_FREED).exists() and writing_began:
            continue
        if not path.exists() or not path.stat().st_size:
            return False
        samples = np.memmap(path, np.uint8, "r").data
        if any(digest_of(samples[r.offset : r.offset + r.size]) != r.digest for r in recordings):
            return False
    return True


def _file_of(recording: Spooled) -> str:
    return recording.file


def free_spool_file(path: Path) -> None:
    """Delete a file whose shards are finished, leaving a mark that it was not lost."""
    path.with_suffix(_FREED).touch()
    path.unlink(missing_ok=True)


def _remove_all_but(staging: Staging, attempts: set[str]) -> None:
    for path in staging.spool.iterdir():
        if path.stem not in attempts:
            remove(path)


def spooled_recordings(
    staging: Staging, receipts: Sequence[Receipt], catalog: Catalog, split: str
) -> Recordings:
    rows = sorted(r for receipt in receipts for r in receipt.recordings if r.split == split)
    _, ids, files, offsets, sizes, energies, digests = zip(*rows, strict=True)
    labels: list[Any] = list(zip(*(catalog.labels[split][name] for name in ids), strict=True))
    schema = catalog.schema
    lengths = [size // schema.audio.frame_bytes for size in sizes]
    table = recordings_table(ids, lengths, digests, dict(zip(schema.labels, labels, strict=True)))
    number = {name: n for n, name in enumerate(sorted(set(files)))}
    return Recordings(
        schema,
        table,
        rms_of(np.array(energies), np.array(lengths) * schema.audio.channels),
        tuple((staging.spool / name, None) for name in number),
        np.array([number[name] for name in files]),
        np.array(offsets),
    )
