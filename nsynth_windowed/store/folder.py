"""One prepared folder, `<data dir>/<name>/<config>/<version>/`, and the check of its files."""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
from blake3 import blake3

from nsynth_windowed.config import SPLITS, parse_config
from nsynth_windowed.errors import DataError, UsageError, listing
from nsynth_windowed.progress import bar
from nsynth_windowed.store.cache import Cache
from nsynth_windowed.store.directory import Block, Directory, Disk, file_identity
from nsynth_windowed.store.fingerprint import DIGEST_BYTES, digest_of_blocks
from nsynth_windowed.store.manifest import (
    MANIFEST,
    FileEntry,
    parse_manifest,
    repair_advice,
)
from nsynth_windowed.store.pins import require_pinned
from nsynth_windowed.store.tables import read_table
from nsynth_windowed.threads import cores, run_all

# More readers than cores keep a cold disk's queue full.
_LEAST_READERS = 8
# A file's times move in ticks, so one that is newer than this could change again unnoticed.
_TICK_NANOSECONDS = 20_000_000
_DAMAGED = "damaged "
_WORTH_CACHING_BYTES = 1 << 23
_MOST_REPLACEMENTS = 20
_OUR_FILES = (
    r".+\.tfrecord-\d+-of-\d+|(\w+\.(recordings|windows)|source|mapped)\.arrow"
    r"|(manifest|features|dataset_info)\.json|.+\.labels\.txt|LICENSE"
)


class ReplacedError(DataError):
    """A folder was replaced while it was being opened."""


def despite_replacement[Result](open_data: Callable[[], Result]) -> Result:
    """Call a function that opens data, and again if a build replaces that data meanwhile."""
    for _ in range(_MOST_REPLACEMENTS):
        with suppress(ReplacedError):
            return open_data()
    return open_data()


def shard_name(dataset: str, split: str, number: int, shards: int) -> str:
    return f"{dataset}-{split}.tfrecord-{number:05d}-of-{shards:05d}"


def strange_files(directory: Directory) -> frozenset[str]:
    """The files that no folder of ours has, for where there is no manifest to tell."""
    return frozenset(name for name in directory.find(0) or () if not re.fullmatch(_OUR_FILES, name))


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
    return str(split)


class Folder:
    """A prepared folder. Nothing is read from it that has not been checked against its manifest.

    On a disk, a file is checked once and then recognised by its identity. At a URL, tables are
    checked as they are fetched, and records by their CRCs.
    """

    def __init__(self, directory: Directory, cache: Cache | None = None) -> None:
        """Read the manifest. FileNotFoundError if there is none."""
        self.directory = directory
        self._identity = self._manifest_identity()
        self.manifest_bytes = directory.read(MANIFEST)
        self.manifest = parse_manifest(self.manifest_bytes, f"{directory}/{MANIFEST}")
        self.config = parse_config(self.manifest.config)
        self.schema = self.manifest.schema
        self.splits = self.manifest.splits
        self.content = self.manifest.content
        self.cache = cache or Cache(self.manifest.name, self._dataset_folder())

    def __str__(self) -> str:
        return str(self.directory)

    def _manifest_identity(self) -> str | None:
        if isinstance(self.directory, Disk):
            return file_identity(self.directory.file(MANIFEST))
        return None

    def _dataset_folder(self) -> Path | None:
        if isinstance(self.directory, Disk):
            above = self.directory.path.parent.parent
            if above.name == self.manifest.name:
                return above
        return None

    @property
    def disk(self) -> Disk:
        """The directory of a folder that is known to be local."""
        assert isinstance(self.directory, Disk)
        return self.directory

    @property
    def size(self) -> int:
        return sum(entry.size for entry in self.manifest.files)

    def extra_files(self) -> frozenset[str]:
        """What else somebody has put into the folder."""
        own = {MANIFEST, *(entry.name for entry in self.manifest.files)}
        return frozenset(self.directory.find(0) or ()) - own

    def side_file(self, name: str) -> FileEntry | None:
        return next((entry for entry in self.manifest.side_files if entry.name == name), None)

    def pairs(self, name: str) -> dict[str, Any]:
        """A side table's second column by its first. Empty if the folder has no such table."""
        entry = self.side_file(name)
        keys, values = self.table(entry).to_pydict().values() if entry else ((), ())
        return dict(zip(keys, values, strict=True))

    def require_fingerprint(self, pin: str, read: Iterable[str] = ()) -> None:
        """Refuse the folder unless the pin is one of its own, and covers the splits to be read."""
        require_pinned(pin, self.splits, self, read)

    def table(self, entry: FileEntry) -> pa.Table:
        """One of the folder's tables."""
        if self.directory.is_remote:
            return self._fetched_table(entry)
        self.require_whole([entry])
        return self.while_in_place(lambda: read_table(self.disk.file(entry.name)))

    def _fetched_table(self, entry: FileEntry) -> pa.Table:
        name = f"{entry.digest}.arrow"
        for path in self.cache.paths(name):
            with suppress(OSError):
                if digest_of_blocks(Disk(path.parent).blocks(name)) == entry.digest:
                    return read_table(path)
        content = self.read(entry)
        kept = self.cache.write(name, [content]) if entry.size > _WORTH_CACHING_BYTES else None
        return read_table(kept or content)

    def read(self, entry: FileEntry) -> bytes:
        """The checked content of a small file."""
        return b"".join(map(bytes, self.checked_blocks(entry)))

    def checked_blocks(
        self, entry: FileEntry, advance: Callable[[int], object] = lambda size: None
    ) -> Iterator[Block]:
        """A file's bytes. If they are not as they were built, the error comes before their end."""
        hasher, size = blake3(), 0
        try:
            for block in self.directory.blocks(entry.name):
                hasher.update(block)
                size += len(block)
                if size > entry.size:
                    break
                yield block
                advance(len(block))
        except OSError as error:
            raise self.complaint({entry.name: _unreadable(error)}) from None
        if hasher.hexdigest(DIGEST_BYTES) != entry.digest:
            raise self.complaint({entry.name: _difference(entry, size)})

    def while_in_place[Result](self, open_files: Callable[[], Result]) -> Result:
        """Open some files by their paths, and be sure that they were this folder's."""
        try:
            return open_files()
        finally:
            self._require_in_place()

    def _require_in_place(self) -> None:
        with suppress(FileNotFoundError):
            if self._manifest_identity() == self._identity:
                return
        raise ReplacedError(f"{self} was replaced or removed after it was opened. Open it again.")

    def require_whole(self, files: Iterable[FileEntry] | None = None) -> None:
        """Refuse a local copy unless these files, or all, are as they were built."""
        faults = {} if self.directory.is_remote else self.faults(files)
        if faults:
            raise self.complaint(faults)

    def complaint(self, faults: Mapping[str, str]) -> DataError:
        """The error for these bad files."""
        self._require_in_place()
        name, problem = next(iter(faults.items()))
        more = f", and {len(faults) - 1:,} more files are bad" if len(faults) > 1 else ""
        return DataError(f"{self}/{name} is {problem}{more}. {repair_advice()}")

    def faults(
        self, files: Iterable[FileEntry] | None = None, *, again: bool = False
    ) -> dict[str, str]:
        """What is wrong with these files, or with all, by name.

        Args:
            again: Read even the files that have passed before.
        """
        files = self.manifest.files if files is None else list(files)
        began = time.time_ns()
        faults, unread = self.quick_faults(files, again=again)
        if not unread:
            return faults
        identities = {entry: self._file_identity(entry) for entry in unread}
        with bar(f"Checking {self.config.name}", sum(f.size for f in unread), "B") as progress:
            problems = run_all(
                lambda entry: self._read_fault(entry, progress.update),
                unread,
                max(cores(), _LEAST_READERS),
            )
        results = {}
        for (entry, identity), problem in zip(identities.items(), problems, strict=True):
            if problem:
                faults[entry.name] = problem
            is_settled = identity and int(identity.split(":")[-1]) < began - _TICK_NANOSECONDS
            if identity and (problem or is_settled):
                results[_check_key(entry, identity)] = _DAMAGED + identity if problem else identity
        self.cache.add_checks(results)
        return faults

    def quick_faults(
        self, files: Iterable[FileEntry], *, again: bool = False
    ) -> tuple[dict[str, str], list[FileEntry]]:
        """The faults that show without reading, and the files that would have to be read."""
        if self.directory.is_remote:
            return {}, list(files)
        earlier = [] if again else self.cache.checks()
        faults, unread = {}, []
        for entry in files:
            try:
                identity = file_identity(self.disk.file(entry.name))
            except OSError as error:
                faults[entry.name] = _unreadable(error)
                continue
            size = int(identity.split(":")[1])
            results = [checks.get(_check_key(entry, identity)) for checks in earlier]
            if size != entry.size or _DAMAGED + identity in results:
                faults[entry.name] = _difference(entry, size)
            elif identity not in results:
                unread.append(entry)
        return faults, unread

    def passed_files(self) -> list[FileEntry]:
        """The files that have passed their check, and have not changed since."""
        faults, unread = self.quick_faults(self.manifest.files)
        doubtful = {*faults, *(entry.name for entry in unread)}
        return [entry for entry in self.manifest.files if entry.name not in doubtful]

    def remember(self, files: Iterable[FileEntry], *, damaged: bool = False) -> None:
        """Record that these files, as they are now, are known to be whole or damaged."""
        results = {}
        for entry in files:
            identity = self._file_identity(entry)
            if damaged and self.directory.is_remote:
                results[f"{self}/{entry.name}"] = _DAMAGED
            if identity:
                results[_check_key(entry, identity)] = _DAMAGED + identity if damaged else identity
        self.cache.add_checks(results)

    def _file_identity(self, entry: FileEntry) -> str | None:
        if isinstance(self.directory, Disk):
            with suppress(OSError):
                return file_identity(self.directory.file(entry.name))
        return None

    def _read_fault(self, entry: FileEntry, advance: Callable[[int], object]) -> str | None:
        sizes = []

        def blocks() -> Iterator[Block]:
            for block in self.directory.blocks(entry.name):
                sizes.append(len(block))
                advance(len(block))
                yield block

        try:
            is_whole = digest_of_blocks(blocks()) == entry.digest
        except FileNotFoundError:
            return "missing"
        except OSError as error:
            # It may be whole, and readable later or by somebody else, so this is not remembered.
            raise self.complaint({entry.name: _unreadable(error)}) from None
        return None if is_whole else _difference(entry, sum(sizes))


def _check_key(entry: FileEntry, identity: str) -> str:
    inode = identity.partition(":")[0]
    return f"{entry.digest}:{inode}"


def _difference(entry: FileEntry, size: int) -> str:
    if size < entry.size:
        return f"cut: {size:,} of {entry.size:,} bytes"
    return "changed, or from another build"


def _unreadable(error: OSError) -> str:
    return "missing" if isinstance(error, FileNotFoundError) else f"unreadable ({error.strerror})"
