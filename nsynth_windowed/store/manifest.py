"""`manifest.json`: what a prepared folder holds, and how to recognise each of its files."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from nsynth_windowed.errors import DataError
from nsynth_windowed.schema import AudioFormat, Label, Schema
from nsynth_windowed.store.files import COPY_AGAIN, FileEntry, digest_of
from nsynth_windowed.store.fingerprint import canonical_json, dataset_fingerprint

FORMAT = 1
MANIFEST = "manifest.json"
Part = TypeVar("Part")


@dataclass(frozen=True)
class SplitEntry:
    fingerprint: str
    notes_fingerprint: str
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
    """`source` is the source's identity; `side_files` are those that belong to no split."""

    name: str
    config: str
    version: str
    recipe: dict[str, Any]
    schema: Schema
    source: dict[str, Any]
    splits: dict[str, SplitEntry]
    side_files: tuple[FileEntry, ...]

    @property
    def full_name(self) -> str:
        return f"{self.name}/{self.config}:{self.version}"

    @property
    def fingerprint(self) -> str:
        return dataset_fingerprint({name: s.fingerprint for name, s in self.splits.items()})

    @property
    def files(self) -> list[FileEntry]:
        return [*self.side_files, *(f for split in self.splits.values() for f in split.files)]

    def _content(self) -> dict[str, Any]:
        content = {"format": FORMAT, "fingerprint": self.fingerprint, **dataclasses.asdict(self)}
        # A damaged manifest could misplace every slice. The digest covers the keys known here
        # and no others, so that later releases can add their own.
        return content | {"digest": digest_of(canonical_json(content))}

    def write(self, folder: Path) -> None:
        (folder / MANIFEST).write_text(json.dumps(self._content(), indent=1))


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] > FORMAT:
            raise DataError(
                f"{path} has format {stored['format']}, and this release reads up to {FORMAT}. "
                "Upgrade nsynth_windowed."
            )
        manifest = _parse(stored)
        content = manifest._content()
        if all(stored[key] == content[key] for key in ("format", "fingerprint", "digest")):
            return manifest
    except FileNotFoundError:
        raise DataError(f"{path} is missing. {COPY_AGAIN}") from None
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    raise DataError(f"{path} is cut or changed. {COPY_AGAIN}")


def _parse(stored: dict[str, Any]) -> Manifest:
    def files(entries: list[Any]) -> tuple[FileEntry, ...]:
        if any(Path(entry["name"]).name != entry["name"] for entry in entries):
            raise ValueError("A file lies outside the folder.")
        return tuple(_known(FileEntry, entry) for entry in entries)

    def split(entry: dict[str, Any]) -> SplitEntry:
        recordings, windows = files([entry["recordings"], entry["windows"]])
        shards = files(entry["shards"])
        return _known(SplitEntry, entry, recordings=recordings, windows=windows, shards=shards)

    schema = stored["schema"]
    labels = tuple(_known(Label, label, names=tuple(label["names"])) for label in schema["labels"])
    return _known(
        Manifest,
        stored,
        schema=_known(Schema, schema, audio=_known(AudioFormat, schema["audio"]), labels=labels),
        splits={name: split(entry) for name, entry in stored["splits"].items()},
        side_files=files(stored["side_files"]),
    )


def _known(kind: type[Part], stored: dict[str, Any], **parsed: Any) -> Part:
    """The dataclass `kind`, from those keys that it has."""
    fields = dataclasses.fields(kind)  # type: ignore[arg-type]
    return kind(**{field.name: stored[field.name] for field in fields} | parsed)
