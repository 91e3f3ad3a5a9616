"""One prepared folder: `<data dir>/<name>/<config>/<version>/`."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa

from nsynth_windowed.config import SPLITS, parse_config
from nsynth_windowed.errors import UsageError, listing
from nsynth_windowed.plan.windows import Plan
from nsynth_windowed.schema import Array
from nsynth_windowed.store.files import FileEntry, fault, refuse
from nsynth_windowed.store.manifest import SplitEntry, read_manifest
from nsynth_windowed.store.mapping import SampleFile
from nsynth_windowed.store.recordings import Recordings
from nsynth_windowed.store.tables import plan_in, read_table

SOURCE_TABLE = "source.arrow"


def shard_name(dataset: str, split: str, number: int, shards: int) -> str:
    return f"{dataset}-{split}.tfrecord-{number:05d}-of-{shards:05d}"


def choose_split(split: str | None, splits: Iterable[str], owner: object) -> str:
    """The split that was asked for. With none asked for, the first."""
    splits = list(splits)
    if split is None:
        return splits[0]
    if split not in splits:
        advice = "Ask for one of these"
        if split in SPLITS:
            advice += f", or for a config whose subset includes {split!r}"
        elif set(str(split)) & set("[+"):
            advice += ", and narrow it with `select` or `holdout`"
        raise UsageError(f"{owner} has no split {split!r}, only {listing(splits)}. {advice}.")
    return split


class Folder:
    """Every file is checked against the manifest before it is used."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = read_manifest(path)
        self.config = parse_config(self.manifest.config)
        self.schema = self.manifest.schema
        self.splits: dict[str, SplitEntry] = self.manifest.splits

    @property
    def size(self) -> int:
        return sum(entry.size for entry in self.manifest.files)

    def require_whole(self, files: Iterable[FileEntry] | None = None) -> None:
        """Refuse an incomplete or mixed copy, without reading more than the ends of files."""
        for entry in self.manifest.files if files is None else files:
            refuse(self.path / entry.name, fault(self.path / entry.name, entry, thorough=False))

    def table(self, entry: FileEntry) -> pa.Table:
        path = self.path / entry.name
        refuse(path, fault(path, entry, thorough=True))
        return read_table(path)

    def shards(self, split: str) -> tuple[SampleFile, ...]:
        return tuple((self.path / entry.name, entry) for entry in self.splits[split].shards)

    def index(self, split: str) -> tuple[Plan, Array, Array]:
        """The split's plan, and each window's shard and byte offset."""
        entry = self.splits[split]
        table = self.table(entry.windows)
        return plan_in(table, entry.dropped), table["shard"].to_numpy(), table["offset"].to_numpy()

    def recordings(self, split: str) -> Recordings:
        """The split of a `notes` folder, to cut windows from."""
        entry = self.splits[split]
        plan, shard, offset = self.index(split)
        by_id = np.argsort(plan.recording)
        return Recordings(
            self.schema,
            self.table(entry.recordings),
            plan.rms[by_id],
            self.shards(split),
            shard[by_id],
            offset[by_id],
            entry.fingerprint,
        )

    @property
    def source_table(self) -> FileEntry | None:
        """The list of a user's source files. Official data has none."""
        return next((f for f in self.manifest.side_files if f.name == SOURCE_TABLE), None)
