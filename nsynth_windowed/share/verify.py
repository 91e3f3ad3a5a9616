"""Checks every byte of a prepared folder, whatever was found before."""

import numpy as np

from nsynth_windowed.errors import DataError, lines
from nsynth_windowed.schema import Array
from nsynth_windowed.store.fingerprint import digest_of, notes_fingerprint, split_fingerprint
from nsynth_windowed.store.folder import Folder
from nsynth_windowed.store.manifest import MANIFEST, repair_advice
from nsynth_windowed.store.shards import Shards
from nsynth_windowed.store.tables import column
from nsynth_windowed.threads import thread_map

_BYTES_AT_ONCE = 1 << 24


def require_whole(folder: Folder) -> None:
    faults = find_faults(folder)
    if faults:
        problems = lines((f"{file} is {problem}" for file, problem in faults.items()), 20)
        raise DataError(f"{folder} is damaged:{problems}{repair_advice()}")


def find_faults(folder: Folder) -> dict[str, str]:
    """What is wrong, by file name. Readers then refuse those files, until they are replaced."""
    faults = folder.faults(again=True)
    for split in () if faults else folder.splits:
        faults |= _content_faults(Shards(folder, split), split)
    if faults:
        folder.remember([f for f in folder.manifest.files if f.name in faults], damaged=True)
        folder.cache.forget_plans(entry.notes_fingerprint for entry in folder.splits.values())
    return faults


def _content_faults(shards: Shards, split: str) -> dict[str, str]:
    """Faults that the files' digests cannot show, since the files were written with them."""
    folder = shards.folder
    notes = notes_fingerprint(folder.schema, shards.table)
    if split_fingerprint(notes, folder.config, shards.plan) != shards.entry.fingerprint:
        return {MANIFEST: f"changed: its fingerprint of {split} is not that of the index"}
    if not folder.config.is_notes:
        return {}
    tracks = folder.schema.tracks.values()
    digests = {track: column(shards.table, track.column("digest")) for track in tracks}

    def wrong_rows(rows: Array) -> list[int]:
        located = shards.locate(rows)
        return [
            row
            for index, row in enumerate(rows.tolist())
            for track, digest in digests.items()
            if digest_of(located.one(index).view(track).reshape(-1).view(np.uint8).data)
            != digest[located.recording[index]].tobytes().hex()
        ]

    group = np.cumsum(shards.layout.size["audio"][shards.plan.recording]) // _BYTES_AT_ONCE
    groups = np.split(np.arange(len(group)), np.flatnonzero(np.diff(group)) + 1)
    faults = {}
    for row in (row for rows in thread_map(wrong_rows, groups) for row in rows):
        name = shards.table["id"][shards.plan.recording[row]].as_py()
        faults[shards.entry.shards[shards.shard[row]].name] = (
            f"changed: {name} is not as it was decoded"
        )
    return faults
