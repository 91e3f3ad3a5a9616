"""A build from end to end: read the catalog, list the steps, check the disk, and run them."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from nsynth_windowed.config import NOTES, Config, version_numbers
from nsynth_windowed.errors import DataError, DiskError, UsageError, option
from nsynth_windowed.sources import official
from nsynth_windowed.sources.recording import Source
from nsynth_windowed.store.bucket import Bucket
from nsynth_windowed.store.catalog import REPLACED, Catalog
from nsynth_windowed.store.directory import Disk, discard
from nsynth_windowed.store.folder import Folder, despite_replacement
from nsynth_windowed.store.shards import Shards
from nsynth_windowed.store.split import Split
from nsynth_windowed.write.changes import require_unchanged, stored_inventory
from nsynth_windowed.write.options import Options, Sharding
from nsynth_windowed.write.runner import Runner
from nsynth_windowed.write.space import fit_to_disk
from nsynth_windowed.write.staging import SCRATCH, locked, sweep
from nsynth_windowed.write.steps import (
    Link,
    Step,
    Write,
    steps_for_notes,
    steps_from_notes,
    steps_from_source,
)
from nsynth_windowed.write.transfer import copy_folder

# Opens a user's source, given the manifest's `source` of an earlier build and a scratch folder.
SourceOpener = Callable[[dict[str, Any], Path], Source]


def build(
    catalog: Catalog,
    config: Config,
    options: Options,
    open_source: SourceOpener | None = None,
    bucket: Bucket | None = None,
) -> Folder:
    """The config's folder, which is made unless it is there.

    Args:
        catalog: Of a local data folder, where the notes are or will be.
        bucket: The data folder that the config itself is to be in, if that is at a URL.
    """
    target = Catalog([bucket], catalog.name, catalog.version) if bucket else catalog
    if bucket:
        bucket.require_writable()
    if not open_source and not options.overwrite:
        folder = despite_replacement(
            lambda: _ready(target.at_version(target.version), config, options)
        )
        # One that a cut commit left aside is put back under the lock.
        if folder and not str(folder).endswith(REPLACED):
            _tidy(target, config)
            return folder
    with _changing(catalog) as catalog:
        steps = _steps(catalog, config, options, open_source)
        goes_straight = bucket and _is_only_written(steps, config)
        steps = fit_to_disk(steps, catalog, config, is_local=not goes_straight)
        Runner(catalog, options, {config: target} if goes_straight else {}).run(steps)
        catalog.record_change(config)
    if bucket and not goes_straight:
        local = catalog.folder(config)
        assert local
        copy_folder(local, bucket, overwrite=options.overwrite)
    folder = (target.at_version(target.version) if bucket else catalog).folder(config)
    assert folder
    return folder


def provide_notes(catalog: Catalog, config: Config, split: str, options: Options) -> None:
    """Prepare only the recordings that one split of a config is cut from."""
    with _changing(catalog) as catalog:
        steps = steps_for_notes(catalog, config, [split], options, Sharding())
        Runner(catalog, options, {}).run(fit_to_disk(steps, catalog, config, is_local=True))
        catalog.record_change()


@contextmanager
def _changing(catalog: Catalog, *, wait: bool = True) -> Iterator[Catalog]:
    """Lock a dataset, and look at it anew: whoever held the lock may have built what is wanted."""
    assert isinstance(catalog.root, Disk)
    folder = catalog.root.file(catalog.name)
    with locked(folder, wait=wait):
        sweep(folder)
        try:
            yield catalog.at_version(catalog.version)
        finally:
            sweep(folder)


def _tidy(catalog: Catalog, config: Config) -> None:
    """Finish what a build that was killed just after its commit has left undone."""
    # The cache lies beside the data only for the data's owner.
    cache = next(catalog.cache.writable_folders())
    if isinstance(catalog.root, Disk) and cache.is_relative_to(catalog.root.path):
        with suppress(DiskError, filelock.Timeout), _changing(catalog, wait=False) as catalog:
            catalog.record_change(config)


def _ready(catalog: Catalog, config: Config, options: Options) -> Folder | None:
    folder = catalog.prepared(config)
    if folder:
        folder.require_whole()
        if not all(map(options.sharding.accepts, folder.splits.values())):
            raise UsageError(
                f"{folder} is already prepared, with other shards than those asked for. "
                f"Add {option('overwrite', True)} to write it again."
            )
    return folder


def _is_only_written(steps: Sequence[Step], config: Config) -> bool:
    kinds = {
        type(step) for step in steps if isinstance(step, Link | Write) and step.config == config
    }
    return kinds == {Write} and not config.is_notes


def _steps(
    catalog: Catalog, config: Config, options: Options, open_source: SourceOpener | None
) -> list[Step]:
    if not options.overwrite:
        catalog.folder(config)  # If it is there but damaged, that is the thing to say.
    elif config.is_notes and official.is_selection(config):
        for folder in catalog.folders("notes"):
            if official.is_selection(folder.config):
                catalog.forget(folder.config)
    if open_source:
        steps = _steps_with_source(catalog, config, options, open_source)
        if steps is not None:
            return steps
    if not options.overwrite and _ready(catalog, config, options):
        return []
    return steps_from_notes(catalog, config, options)


def _steps_with_source(
    catalog: Catalog, config: Config, options: Options, open_source: SourceOpener
) -> list[Step] | None:
    """The steps that read a user's source. None if its notes are there, and it is unchanged."""
    assert isinstance(catalog.root, Disk)
    if not options.overwrite:
        catalog.folder(NOTES)
    built = _current_folders(catalog)
    earlier = catalog if built else _nearest_version(catalog)
    before = built or _current_folders(earlier)
    scratch = catalog.root.file(catalog.name) / SCRATCH
    discard(scratch)
    source = open_source(before[0].manifest.source if before else {}, scratch)
    if built and not options.overwrite:
        require_unchanged(source, built, catalog)
        has_notes = all(catalog.holders(NOTES, split) for split in catalog.splits(config))
        if has_notes or catalog.prepared(config):
            return None
        return steps_from_source(source, config, [], options)
    _reuse_decoded(source, earlier)
    # TFDS alone serves each config at its own latest version. So a new version gets every config
    # of the one before, or those would go on serving the old audio under their bare names.
    others = [folder.config for folder in earlier.folders()]
    return steps_from_source(source, config, others, dataclasses.replace(options, overwrite=True))


def _current_folders(catalog: Catalog) -> list[Folder]:
    """The folders that say what a version is, the most complete first."""
    folders = filter(catalog.is_current, catalog.folders())
    return sorted(folders, key=lambda folder: (bool(folder.config.subset), folder.config != NOTES))


def _nearest_version(catalog: Catalog) -> Catalog:
    """The version that a new one follows."""
    own = version_numbers(catalog.version)
    older = [version for version in catalog.versions if version_numbers(version) < own]
    return catalog.at_version(older[-1] if older else None)


def _reuse_decoded(source: Source, earlier: Catalog) -> None:
    # Imported here so that NSynth alone needs no audio codecs.
    from nsynth_windowed.sources.collection import Collection
    from nsynth_windowed.sources.prepared import reuse_decoded

    with suppress(DataError):  # Damaged notes may be the very reason for this build.
        folder = earlier.folder(NOTES)
        if folder and isinstance(source, Collection):
            splits = [Split.of_shards(Shards(folder, split), split) for split in folder.splits]
            reuse_decoded(source, splits, stored_inventory(folder))
