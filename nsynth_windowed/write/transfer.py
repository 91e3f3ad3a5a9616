"""The one way to copy a prepared folder, between disks and URLs: checked, whole or not at all."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial

from nsynth_windowed.config import Config
from nsynth_windowed.errors import DataError, DiskError, UsageError, listing, option
from nsynth_windowed.progress import bar, size_text
from nsynth_windowed.store.bucket import Bucket
from nsynth_windowed.store.catalog import Catalog
from nsynth_windowed.store.directory import Block, Directory, Disk, write_file
from nsynth_windowed.store.fingerprint import digest_of_blocks
from nsynth_windowed.store.folder import Folder
from nsynth_windowed.store.manifest import MANIFEST, Describer, FileEntry
from nsynth_windowed.threads import run_all
from nsynth_windowed.write import space
from nsynth_windowed.write.draft import COMMITTING_FILES, delete_others, withdraw
from nsynth_windowed.write.staging import Staging, locked, sweep

_FILES_AT_ONCE = 8
_OWN_CLASSES = (
    r"nsynth_windowed\.features\.Waveform|tensorflow_datasets\.core\.features\.(features_dict"
    r"\.FeaturesDict|tensor_feature\.Tensor|class_label_feature\.ClassLabel|audio_feature\.Audio)"
)


def copy_folder(source: Folder, root: Directory, *, overwrite: bool = False) -> int:
    """Give a data folder this prepared folder, and return how many bytes had to be moved."""
    _require_own_classes(source)
    manifest = source.manifest
    if isinstance(root, Disk):
        with locked(root.file(manifest.name)):
            catalog = Catalog([root], manifest.name, manifest.version)
            try:
                moved = _copy_to_disk(source, catalog, overwrite)
            finally:
                sweep(root.file(manifest.name))
            catalog.record_change(source.config)
        return moved
    assert isinstance(root, Bucket)
    root.require_writable()
    catalog = Catalog([root], manifest.name, manifest.version)
    moved = _copy_to_bucket(source, catalog, overwrite)
    catalog.record_change(source.config)
    return moved


def _with_other_recordings(
    catalog: Catalog, config: Config, notes: Mapping[str, str]
) -> list[Folder]:
    """The current folders beside a config's whose notes have other fingerprints than these."""
    return [
        folder
        for folder in filter(catalog.is_current, catalog.folders())
        if folder.config != config and folder.config.collection == config.collection
        if any(
            entry.notes_fingerprint != notes[split]
            for split, entry in folder.splits.items()
            if split in notes
        )
    ]


def require_same_recordings(
    catalog: Catalog, config: Config, notes: Mapping[str, str], advice: str
) -> None:
    """Refuse to put a folder beside others of its name and version that have other recordings.

    Args:
        notes: The new folder's fingerprint of the notes of each split.
    """
    others = _with_other_recordings(catalog, config, notes)
    if others:
        raise DataError(
            f"{catalog.full_title(config)} has other {listing(notes)} notes than these folders of "
            f"the same version were made from: {listing(others, 5)}. {advice}"
        )


def require_no_conflict(
    catalog: Catalog, config: Config, fingerprint: str, notes: Mapping[str, str], overwrite: bool
) -> Folder | None:
    """Refuse to replace other content unasked. Give the config's folder if it has this content."""
    existing = None
    with suppress(DataError):
        existing = catalog.folder(config)
    is_same = existing and existing.manifest.fingerprint == fingerprint
    if existing and not is_same and not overwrite:
        raise UsageError(
            f"{existing} holds other content under this name and version: its fingerprint is "
            f"{existing.manifest.fingerprint}, not {fingerprint}. Give the new data a version of "
            f"its own, or replace the old with {option('overwrite', True)}."
        )
    # The notes decide what a version is, so other configs can only follow them.
    others = _with_other_recordings(catalog, config, notes)
    must_follow = config != config.notes and any(folder.config.is_notes for folder in others)
    if must_follow or not (overwrite or is_same):
        advice = (
            f"Give it a version of its own, or first copy {catalog.full_title(config.notes)} with "
            f"{option('overwrite', True)}."
        )
        require_same_recordings(catalog, config, notes, advice)
    return existing if is_same else None


def _same_copy(source: Folder, catalog: Catalog, overwrite: bool) -> Folder | None:
    notes = {split: entry.notes_fingerprint for split, entry in source.splits.items()}
    return require_no_conflict(
        catalog, source.config, source.manifest.fingerprint, notes, overwrite
    )


def _copy_to_disk(source: Folder, catalog: Catalog, overwrite: bool) -> int:
    existing = _same_copy(source, catalog, overwrite)
    if existing and not existing.faults(again=True):
        return 0
    directory = catalog.directory(source.config)
    assert isinstance(directory, Disk)
    staging = Staging.open(directory.path)
    lacking = {entry.name: entry for entry in source.manifest.files}
    staging.keep_only(lacking)
    kept = run_all(partial(_has_file, staging.out), lacking.values())
    lacking = {
        name: e for (name, e), is_kept in zip(lacking.items(), kept, strict=True) if not is_kept
    }
    for folder in catalog.folders():
        alike = [entry for entry in folder.manifest.files if lacking.get(entry.name) == entry]
        faults = folder.faults(alike)
        whole = [lacking.pop(entry.name) for entry in alike if entry.name not in faults]
        staging.link(folder, whole)
    size = sum(entry.size for entry in lacking.values())
    free = space.free_bytes(staging.root)
    if size > free:
        raise DiskError(
            f"Not enough disk: {source.manifest.full_name} needs {size_text(size)}, and "
            f"{size_text(free)} are free in {catalog.root}. Free some space, or read it in place."
        )

    def write(entry: FileEntry, blocks: Iterator[Block]) -> None:
        write_file(staging.out.file(entry.name), blocks, staging.scratch, cached=False)

    _move(source, list(lacking.values()), write)
    staging.out.write(MANIFEST, [source.manifest_bytes])
    staging.commit()
    staging.close()
    copy = Folder(directory)
    copy.remember(copy.manifest.files)
    return size


def _copy_to_bucket(source: Folder, catalog: Catalog, overwrite: bool) -> int:
    existing = _same_copy(source, catalog, overwrite)
    bucket, files = catalog.directory(source.config), source.manifest.files
    assert isinstance(bucket, Bucket)
    if existing and not overwrite and not _lacking(bucket, existing.manifest.files):
        return 0
    lacking = files if overwrite else _lacking(bucket, files)
    if not existing or existing.manifest != source.manifest:
        if overwrite:
            source.require_whole()  # The old copy is about to go.
        withdraw(bucket)
        lacking = [entry for entry in files if entry in lacking or entry.name in COMMITTING_FILES]

    def write(entry: FileEntry, blocks: Iterator[Block]) -> None:
        bucket.write(entry.name, blocks, entry.digest)

    _move(source, [entry for entry in lacking if entry.name not in COMMITTING_FILES], write)
    others = [entry for entry in files if entry.name not in COMMITTING_FILES]
    if _lacking(bucket, others):
        raise DataError(f"Somebody else is writing to {bucket}. Run this again when they are done.")
    _move(source, [entry for entry in lacking if entry.name in COMMITTING_FILES], write)
    bucket.write(MANIFEST, [source.manifest_bytes])
    delete_others(bucket, [MANIFEST, *(entry.name for entry in files)])
    return sum(entry.size for entry in lacking)


def _lacking(bucket: Bucket, files: list[FileEntry]) -> list[FileEntry]:
    """Those files that a bucket does not have. Only files that others uploaded are read."""
    present = set(bucket.find(0) or ())

    def has(entry: FileEntry) -> bool:
        if entry.name not in present:
            return False
        upload = bucket.describe(entry.name)
        if upload.size != entry.size or upload.digest:
            return (upload.size, upload.digest) == (entry.size, entry.digest)
        return _has_file(bucket, entry)

    found = run_all(has, files, 4 * _FILES_AT_ONCE)
    return [entry for entry, is_there in zip(files, found, strict=True) if not is_there]


def _has_file(directory: Directory, entry: FileEntry) -> bool:
    with suppress(FileNotFoundError):
        return digest_of_blocks(directory.blocks(entry.name)) == entry.digest
    return False


def _move(
    source: Folder, files: list[FileEntry], write: Callable[[FileEntry, Iterator[Block]], None]
) -> None:
    """Copy files in parallel. One that fails its digest fails before it is complete."""

    def checked_blocks(entry: FileEntry) -> Iterator[Block]:
        described, size = Describer(entry.name, source.directory.blocks(entry.name)), 0
        try:
            for block in described:
                size += len(block)
                if size > entry.size:
                    break
                yield block
                progress.update(len(block))
        except FileNotFoundError:
            raise source.complaint({entry.name: "missing"}) from None
        if described.entry.digest != entry.digest:
            raise source.complaint({entry.name: "cut or changed"})

    with bar(f"Copying {source.config.name}", sum(f.size for f in files), "B") as progress:
        run_all(lambda entry: write(entry, checked_blocks(entry)), files, _FILES_AT_ONCE)


def _require_own_classes(source: Folder) -> None:
    """Refuse a card that names foreign classes, which TFDS's own reader would import."""
    foreign = set()

    def note_class(entry: dict[str, object]) -> None:
        for key in ("pythonClassName", "python_class_name", "type"):
            if key in entry and not re.fullmatch(_OWN_CLASSES, str(entry[key])):
                foreign.add(entry[key])

    for entry in source.manifest.side_files:
        if entry.name in COMMITTING_FILES:
            json.loads(source.read(entry), object_hook=note_class)
    if foreign:
        raise DataError(
            f"{source} names the class {listing(foreign)}, which is not ours. This package did "
            "not write it, so it is not copied."
        )
