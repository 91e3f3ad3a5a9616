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
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np
from blake3 import blake3

from nsynth_windowed.errors import Error, counted, option, writing_to
from nsynth_windowed.plan.energy import total_energy
from nsynth_windowed.plan.order import recording_keys
from nsynth_windowed.progress import say
from nsynth_windowed.schema import Frames
from nsynth_windowed.sources.recording import (
    BadRecording,
    Item,
    Labelled,
    Notice,
    Part,
    Reader,
    Recording,
    Source,
)
from nsynth_windowed.store.directory import discard
from nsynth_windowed.store.fingerprint import DIGEST_BYTES
from nsynth_windowed.store.samples import gap_bytes
from nsynth_windowed.threads import stop_if_cancelled
from nsynth_windowed.write.executors import Executor, Tasks
from nsynth_windowed.write.staging import MAPPED_ANEW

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
    notices: list[Notice]


def fill_spool(
    spool: Path, source: Source, executor: Executor, *, trust_freed: bool
) -> list[PartResult]:
    """Read the parts that no earlier try has, and give every part's result.

    Args:
        trust_freed: Whether files that were deleted once their shards were written still count.
    """
    is_again = (spool / MAPPED_ANEW).exists()
    if not source.is_repeatable:
        forget_results(spool)
        (spool / MAPPED_ANEW).touch()
    parts = source.parts()
    results = _earlier_results(spool, parts, trust_freed)
    forget_results(spool, but=results.values())
    # A try that goes on from one with an edited map must take nothing from the map before that.
    missing = [p._replace(stored=None) if is_again else p for p in parts if p.key not in results]
    count, reuse = counted(len(parts), "recording"), option("reuse_mapped", True)
    if source.origin.map and source.is_repeatable:
        stored = sum(bool(part.stored) for part in missing)
        say(
            f"Mapping {len(missing) - stored:,} of {count}. The results of {len(results):,} are "
            f"kept from a failed try, and those of {stored:,} from the stored notes."
        )
    elif source.origin.map:
        say(
            f"Running the map {'again ' if is_again else ''}on all {count}. Its earlier results, "
            f"also those of a try that was interrupted, are kept only with {reuse}."
        )
    results |= _read_all(spool, missing, source, source.reader(), executor, keeps_samples=True)
    return [results[part.key] for part in parts]


def forget_results(spool: Path, but: Iterable[PartResult] = ()) -> None:
    """Delete what has been read into a spool."""
    kept = {one.file.partition("/")[0] for result in but for one in result.recordings}
    for path in list(spool.glob("[!.]*")):
        if path.stem in kept:
            continue
        if path.is_file():
            path.unlink()
        else:
            discard(path)


def read_digests(
    scratch: Path, source: Source, reader: Reader, executor: Executor
) -> list[PartResult]:
    """Read all of a source, and keep of its samples only their digests."""
    with writing_to(scratch):
        scratch.mkdir(parents=True)
    parts = source.parts()
    return list(_read_all(scratch, parts, source, reader, executor, keeps_samples=False).values())


def _read_all(
    spool: Path,
    parts: Sequence[Part],
    source: Source,
    reader: Reader,
    executor: Executor,
    keeps_samples: bool,
) -> dict[str, PartResult]:
    read = partial(_read_parts, spool, reader, keeps_samples)
    if len(parts) == 1 and not parts[0].size:
        # An archive is one stream, and shows its own progress.
        return {result.key: result for result in read(parts)}
    known = set(spool.glob(f"*{_RESULTS}"))
    groups = _groups(sorted(parts, key=lambda part: bool(part.stored)), source.batch)
    sizes = [sum(part.size for part in group) for group in groups]
    is_worth_processes = bool(source.origin.map) or sum(sizes) > _WORTH_PROCESSES_BYTES
    title = "Mapping" if source.origin.map else "Decoding"
    is_batched = source.batch > 1
    executor.run(
        Tasks(title, read, groups, sizes, holds_gil=is_worth_processes, shares_a_model=is_batched)
    )
    written = set(spool.glob(f"*{_RESULTS}")) - known
    results = {result.key: result for path in written for result in _stored_results(path)}
    if any(part.key not in results for part in parts):
        raise Error(f"Workers left no results in {spool}. They must share that folder.")
    return results


def _groups(parts: Sequence[Part], batch: int) -> list[list[Part]]:
    """The parts of each task, in whole batches. They are the same for any number of workers."""
    budget = min(_MOST_TASK_BYTES, sum(part.size + 1 for part in parts) / _LEAST_TASKS)
    groups: dict[int, list[Part]] = defaultdict(list)
    filled = 0
    for some in itertools.batched(parts, batch, strict=False):
        groups[int(filled / budget)] += some
        filled += sum(part.size + 1 for part in some)
    return list(groups.values())


def _read_parts(
    spool: Path, reader: Reader, keeps_samples: bool, parts: Sequence[Part]
) -> list[PartResult]:
    # A runner may run a task twice at once, so each attempt has a folder of its own.
    folder = spool / uuid.uuid4().hex
    with writing_to(spool):
        folder.mkdir()
    results = [
        _spooled(part.key, items, folder, keeps_samples)
        for part, items in zip(parts, reader(parts), strict=True)
    ]
    with writing_to(spool):
        (folder / "results").write_bytes(msgspec.msgpack.encode(results))
        (folder / "results").rename(folder.with_suffix(_RESULTS))
    return results


def _spooled(key: str, items: Iterable[Item], folder: Path, keeps_samples: bool) -> PartResult:
    """Write what reading one part gives into a folder of the spool."""
    recordings: dict[tuple[str, str], Spooled] = {}
    notices: list[Notice] = []
    for item in items:
        match item:
            case Notice():
                notices.append(item)
            case Labelled():
                recordings[item.split, item.id].labels = dict(item.labels)
            case Recording():
                stretch = int(recording_keys([item.id])[0]) >> 64 - _FILE_BITS
                path = folder / f"{item.split}-{stretch}"
                try:
                    with (
                        writing_to(folder),
                        open(path if keeps_samples else os.devnull, "ab") as file,
                    ):
                        spooled, noticed = _keep(item, file, f"{folder.name}/{path.name}")
                    recordings[item.split, item.id] = spooled
                    notices += noticed
                except BadRecording as problem:
                    notices.append(Notice("skipped", item.id, str(problem)))
    return PartResult(key, list(recordings.values()), notices)


def _keep(recording: Recording, file: BinaryIO, file_name: str) -> tuple[Spooled, list[Notice]]:
    """Append a recording's tracks to a file, spaced as they are in a record."""
    tracks = [
        (name, one.values, one.hop) if isinstance(one, Frames) else (name, one[None], 0)
        for name, one in sorted(recording.arrays.items())
    ]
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
    hasher, items, size, energy, notices = blake3(), 0, 0, 0, []
    for block in recording.blocks:
        stop_if_cancelled()
        if isinstance(block, Notice):
            notices.append(block)
            continue
        flat = block.reshape(-1)
        data = flat.view(np.uint8).data
        size += file.write(data)
        hasher.update(data)
        items += len(block)
        energy += total_energy(flat)
    kept.append(
        SpooledTrack("audio", "", (), 1, items, hasher.digest(DIGEST_BYTES), position, size)
    )
    labels = dict(recording.labels)
    return Spooled(recording.split, recording.id, labels, energy, file_name, kept), notices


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
        if result.key in wanted and _is_finished(result) and _is_intact(spool, result, trust_freed)
    }


def _is_finished(result: PartResult) -> bool:
    """Whether a part was read. One that could not be is tried again."""
    return bool(result.recordings) or any(one.topic == "dropped" for one in result.notices)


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
