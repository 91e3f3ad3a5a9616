"""Reads a source into the spool, where samples wait until all ids and labels are known.

A recording goes to the file for its stretch of the stored order. Each shard then needs only a few
files, which can be deleted as it is finished, so the samples are hardly ever on disk twice.

The spool is never synced, so a small one need not reach the disk at all. Instead, a build that
resumes checks the samples that it finds against their digests.
"""

import itertools
import os
import uuid
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np
from blake3 import blake3

from nsynth_windowed.errors import Error, writing_to
from nsynth_windowed.plan.energy import total_energy
from nsynth_windowed.plan.order import recording_keys
from nsynth_windowed.schema import Frames
from nsynth_windowed.sources.recording import BadRecording, Part, Recording, Remark, Source
from nsynth_windowed.store.directory import discard
from nsynth_windowed.store.fingerprint import DIGEST_BYTES
from nsynth_windowed.store.samples import gap_bytes
from nsynth_windowed.threads import stop_if_cancelled
from nsynth_windowed.write.executors import Executor, Tasks

# How many results of a user's function are computed again, to see that it is still the same.
SAMPLED_PARTS = 16
_FREED = ".freed"
_RESULTS = ".msgpack"
_FILE_BITS = 7
_LEAST_TASKS = 64
_MOST_TASK_BYTES = 1 << 26
_WORTH_PROCESSES_BYTES = 1 << 22


class SpooledTrack(msgspec.Struct, array_like=True, gc=False):
    """A track of one recording, and its bytes' place in a file of the spool."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    hop: int
    items: int
    digest: bytes
    offset: int
    size: int


class Spooled(msgspec.Struct, array_like=True, gc=False):
    """A recording in the spool. Its audio is the last of its tracks."""

    split: str
    id: str
    labels: dict[str, Any]
    energy: int
    file: str
    tracks: list[SpooledTrack]


class PartResult(msgspec.Struct, array_like=True):
    """All that reading one part gave."""

    key: str
    recordings: list[Spooled]
    remarks: list[Remark]

    def content(self) -> bytes:
        """What was read, apart from where it lies."""
        recordings = [
            (r.split, r.id, r.labels, [t.digest for t in r.tracks]) for r in self.recordings
        ]
        return msgspec.msgpack.encode(recordings)


def fill_spool(
    spool: Path, source: Source, executor: Executor, *, trust_freed: bool
) -> list[PartResult]:
    """Read the parts that no earlier try has, and give every part's result.

    Args:
        trust_freed: Whether files that were deleted once their shards were written still count.
    """
    parts = source.parts()
    results = _earlier_results(spool, parts, trust_freed)
    if "map" in source.origin:
        again = [part for part in parts if part.key in results][:SAMPLED_PARTS]
        if any(read_part(part).content() != results[part.key].content() for part in again):
            results = {}
    kept = {r.file.partition("/")[0] for result in results.values() for r in result.recordings}
    for path in list(spool.iterdir()):
        if path.stem not in kept and not path.name.startswith("."):
            path.unlink() if path.is_file() else discard(path)

    missing = [part for part in parts if part.key not in results]
    if len(missing) == 1 and not missing[0].size:
        # An archive is one stream, and shows its own progress.
        return _read_parts(spool, missing)
    known = set(spool.glob(f"*{_RESULTS}"))
    groups = _groups(missing)
    sizes = [sum(part.size for part in group) for group in groups]
    is_worth_processes = "map" in source.origin or sum(sizes) > _WORTH_PROCESSES_BYTES
    read = partial(_read_parts, spool)
    executor.run(Tasks("Decoding", read, groups, sizes, holds_gil=is_worth_processes))
    for path in set(spool.glob(f"*{_RESULTS}")) - known:
        results |= {result.key: result for result in _stored_results(path)}
    if any(part.key not in results for part in parts):
        raise Error(f"Workers left no results in {spool}. They must share that folder.")
    return [results[part.key] for part in parts]


def _groups(parts: Sequence[Part]) -> list[list[Part]]:
    """The parts of each task."""
    budget = min(_MOST_TASK_BYTES, sum(part.size + 1 for part in parts) / _LEAST_TASKS)
    groups, filled = defaultdict(list), 0
    for part in parts:
        groups[int(filled / budget)].append(part)
        filled += part.size + 1
    return list(groups.values())


def _read_parts(spool: Path, parts: Sequence[Part]) -> list[PartResult]:
    # A runner may run a task twice at once, so each attempt has a folder of its own.
    folder = spool / uuid.uuid4().hex
    with writing_to(spool):
        folder.mkdir()
    results = [read_part(part, folder) for part in parts]
    with writing_to(spool):
        (folder / "results").write_bytes(msgspec.msgpack.encode(results))
        (folder / "results").rename(folder.with_suffix(_RESULTS))
    return results


def read_part(part: Part, folder: Path | None = None) -> PartResult:
    """Read a part into a folder of the spool, or with none, only to learn its digests."""
    result = PartResult(part.key, [], [])
    for item in part.read():
        if isinstance(item, Remark):
            result.remarks.append(item)
            continue
        name = f"{item.split}-{int(recording_keys([item.id])[0]) >> 64 - _FILE_BITS}"
        try:
            with writing_to(folder), open(folder / name if folder else os.devnull, "ab") as file:
                result.recordings.append(_keep(item, file, f"{folder and folder.name}/{name}"))
        except BadRecording as problem:
            result.remarks.append(Remark("skipped", item.id, str(problem)))
    return result


def _keep(recording: Recording, file: BinaryIO, file_name: str) -> Spooled:
    """Append a recording's tracks to a file, spaced as they are in a record."""
    blocks = iter(recording.blocks)
    first = next(blocks)  # By now, the labels hold any arrays.
    tracks, labels = [], recording.labels
    for name in sorted(n for n, value in labels.items() if isinstance(value, np.ndarray | Frames)):
        value = labels.pop(name)
        values, hop = (value.values, value.hop) if isinstance(value, Frames) else (value[None], 0)
        tracks.append((name, values, hop))
    lead = sum(gap_bytes(name) + values.nbytes for name, values, _ in tracks) + gap_bytes("audio")
    position = file.tell()
    position += file.write(bytes(-(position + lead) % 4))

    kept = []
    for name, values, hop in tracks:
        position += file.write(bytes(gap_bytes(name)))
        data = values.reshape(-1).view(np.uint8).data
        digest, form = blake3(data).digest(DIGEST_BYTES), (values.dtype.name, values.shape[1:], hop)
        kept.append(SpooledTrack(name, *form, len(values), digest, position, len(data)))
        position += file.write(data)
    position += file.write(bytes(gap_bytes("audio")))
    hasher, items, size, energy = blake3(), 0, 0, 0
    for block in itertools.chain([first], blocks):
        stop_if_cancelled()
        flat = block.reshape(-1)
        data = flat.view(np.uint8).data
        size += file.write(data)
        hasher.update(data)
        items += len(block)
        energy += total_energy(flat)
    kept.append(
        SpooledTrack("audio", "", (), 1, items, hasher.digest(DIGEST_BYTES), position, size)
    )
    return Spooled(recording.split, recording.id, labels, energy, file_name, kept)


def _stored_results(path: Path) -> list[PartResult]:
    with suppress(msgspec.MsgspecError):  # A power cut may have left it empty.
        return msgspec.msgpack.decode(path.read_bytes(), type=list[PartResult])
    return []


def _earlier_results(
    spool: Path, parts: Sequence[Part], trust_freed: bool
) -> dict[str, PartResult]:
    wanted = {part.key for part in parts}
    return {
        result.key: result
        for path in sorted(spool.glob(f"*{_RESULTS}"), key=lambda path: path.stat().st_mtime_ns)
        for result in _stored_results(path)
        if result.key in wanted and result.recordings and _is_intact(spool, result, trust_freed)
    }


def _is_intact(spool: Path, result: PartResult, trust_freed: bool) -> bool:
    by_file: dict[str, list[Any]] = defaultdict(list)
    for recording in result.recordings:
        by_file[recording.file] += recording.tracks
    for name, tracks in by_file.items():
        path = spool / name
        if trust_freed and path.with_suffix(_FREED).exists():
            continue
        if not path.exists() or not path.stat().st_size:
            return False
        data = np.memmap(path, np.uint8, "r").data
        for track in tracks:
            found = blake3(data[track.offset : track.offset + track.size]).digest(DIGEST_BYTES)
            if found != track.digest:
                return False
    return True


def free_spool_file(path: Path) -> None:
    """Delete a file whose shards are finished, leaving a mark that it was not lost."""
    path.with_suffix(_FREED).touch()
    path.unlink(missing_ok=True)
