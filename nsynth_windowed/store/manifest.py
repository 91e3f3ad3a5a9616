"""`manifest.json`: what a prepared folder holds, and how to recognise each of its files."""

import dataclasses
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import msgspec
from blake3 import blake3

from nsynth_windowed.config import SPLITS, parse_config, stored_config
from nsynth_windowed.errors import DataError, call, option
from nsynth_windowed.names import version_numbers
from nsynth_windowed.schema import Schema
from nsynth_windowed.store.content import Content, content_of
from nsynth_windowed.store.directory import Block
from nsynth_windowed.store.fingerprint import (
    DIGEST_BYTES,
    canonical_json,
    dataset_fingerprint,
    digest_of,
)
from nsynth_windowed.store.origin import Origin

FORMAT = 2
MANIFEST = "manifest.json"
SOURCE_TABLE = "source.arrow"
MAPPED_TABLE = "mapped.arrow"
_END_BYTES = 256
_MALFORMED = (
    msgspec.MsgspecError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    RecursionError,
)
# A manifest may come from anywhere, and its texts become paths.
_FileName = Annotated[str, msgspec.Meta(pattern=r"\A(?!\.\.?\Z)[^/\\\x00]+\Z")]
_DatasetName = Annotated[str, msgspec.Meta(pattern=r"\A\w+\Z")]
_Digest = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{32}\Z")]


class LaterFormatError(DataError):
    """A folder that a later release has written."""


@dataclass(frozen=True)
class FileEntry:
    """A file as the manifest lists it.

    Attributes:
        digest: Of every byte.
        seal: The digest of its two ends. The format has it, and readers of 1.0.0 check it.
    """

    name: _FileName
    size: int
    digest: _Digest
    seal: str
    records: int = 0


class Describer:
    """Passes a file's blocks on, and then knows its entry."""

    def __init__(self, name: str, blocks: Iterable[Block], records: int = 0) -> None:
        self._name, self._blocks, self._records = name, blocks, records
        self._hasher, self._size, self._first, self._last = blake3(), 0, b"", b""

    def __iter__(self) -> Iterator[Block]:
        for block in self._blocks:
            self._hasher.update(block)
            self._size += len(block)
            self._first += block[: _END_BYTES - len(self._first)]
            self._last = (self._last + block[-_END_BYTES:])[-_END_BYTES:]
            yield block

    @property
    def entry(self) -> FileEntry:
        digest, seal = self._hasher.hexdigest(DIGEST_BYTES), digest_of(self._first + self._last)
        return FileEntry(self._name, self._size, digest, seal, self._records)


@dataclass(frozen=True)
class SplitEntry:
    """A split as the manifest lists it."""

    fingerprint: _Digest
    notes_fingerprint: _Digest
    dropped: dict[str, int]
    recordings: FileEntry
    windows: FileEntry
    shards: tuple[FileEntry, ...]

    @property
    def files(self) -> tuple[FileEntry, ...]:
        return (self.recordings, self.windows, *self.shards)

    @property
    def examples(self) -> int:
        return self.windows.records

    @property
    def shard_bytes(self) -> int:
        return sum(shard.size for shard in self.shards)


@dataclass(frozen=True)
class Manifest:
    """A prepared folder's list of contents.

    Attributes:
        source: The `origin` as it is stored, with any keys that this release does not know.
        side_files: The files that belong to no split.
    """

    name: _DatasetName
    config: str
    version: str
    recipe: dict[str, Any]
    schema: Schema
    source: dict[str, Any]
    splits: dict[str, SplitEntry]
    side_files: tuple[FileEntry, ...]

    @cached_property
    def origin(self) -> Origin:
        return msgspec.convert(self.source, Origin)

    @property
    def full_name(self) -> str:
        return f"{self.name}/{self.config}:{self.version}"

    @property
    def fingerprint(self) -> str:
        return dataset_fingerprint({name: s.fingerprint for name, s in self.splits.items()})

    @property
    def content(self) -> Content:
        """What the folder says that its version is."""
        notes = {name: split.notes_fingerprint for name, split in self.splits.items()}
        return content_of(parse_config(self.config), notes)

    @property
    def files(self) -> list[FileEntry]:
        return [*self.side_files, *(f for split in self.splits.values() for f in split.files)]

    def to_bytes(self) -> bytes:
        content = self._content()
        if self.schema.format == 1:
            del content["schema"]["arrays"]
        return json.dumps(content | {"digest": _digest(content)}, indent=1).encode()

    def _content(self) -> dict[str, Any]:
        header = {"format": self.schema.format, "fingerprint": self.fingerprint}
        return header | dataclasses.asdict(self)


def repair_advice() -> str:
    """What to do about a damaged folder."""
    return (
        f"Copy the folder again, which {call('pull', 'NAME', 'FROM')} does for the bad files "
        f"alone, or build it again from its source with {option('overwrite', True)}."
    )


def parse_manifest(content: bytes, where: str) -> Manifest:
    """The manifest in a file's content, if that is as it was written."""
    try:
        stored = json.loads(content)
        if stored["format"] > FORMAT:
            raise LaterFormatError(
                f"{where} has format {stored['format']}, and this release reads up to {FORMAT}. "
                "Upgrade nsynth_windowed."
            )
        digest = stored.pop("digest")
        manifest = msgspec.convert(stored, Manifest)
        # Format 1 lets a writer add keys that its digest does not cover.
        is_unchanged = digest == _digest(stored) or digest == _digest(
            _known_part(stored, manifest._content())
        )
        if is_unchanged and manifest.origin and _has_good_names(manifest):
            return manifest
    except _MALFORMED:
        pass
    raise DataError(f"{where} is cut or changed. {repair_advice()}")


def _has_good_names(manifest: Manifest) -> bool:
    has_splits = manifest.splits and manifest.splits.keys() <= set(SPLITS)
    return bool(has_splits and stored_config(manifest.config) and version_numbers(manifest.version))


def _digest(content: dict[str, Any]) -> str:
    return digest_of(canonical_json(content))


def _known_part(stored: Any, known: Any) -> Any:
    """The stored JSON without the keys that `known`, its parsed form, lacks."""
    if isinstance(stored, dict):
        return {key: _known_part(stored[key], known[key]) for key in stored if key in known}
    if isinstance(stored, list):
        return list(map(_known_part, stored, known))
    return stored
