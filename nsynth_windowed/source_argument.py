"""What `source=` and `map=` may be, and how each becomes a source for a build."""

import dataclasses
import importlib
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sized
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nsynth_windowed.config import DATASET, NOTES, SPLITS, Config
from nsynth_windowed.errors import DataError, SourceError, UsageError, listing, option, whole_number
from nsynth_windowed.names import looks_like_config
from nsynth_windowed.opening import open_named
from nsynth_windowed.read.examples import Examples
from nsynth_windowed.read.selection import Selection
from nsynth_windowed.read.windows import Windows
from nsynth_windowed.sources.collection import Collection
from nsynth_windowed.sources.derived.mapped import Map, Mapped
from nsynth_windowed.sources.derived.picked import Picked
from nsynth_windowed.sources.derived.pitch import f0_and_loudness
from nsynth_windowed.sources.derived.python import Group, Objects
from nsynth_windowed.sources.layout.files import Files, open_files
from nsynth_windowed.sources.layout.recordings import given_recordings
from nsynth_windowed.sources.layout.split_names import meaning
from nsynth_windowed.sources.nsynth import stream
from nsynth_windowed.sources.recording import Source, UnreadSource
from nsynth_windowed.sources.settings import ROLES, SCAN_SETTINGS, Settings
from nsynth_windowed.sources.stored import Earlier
from nsynth_windowed.store.catalog import Catalog
from nsynth_windowed.store.directory import PathLike, local_path
from nsynth_windowed.store.locations import data_roots
from nsynth_windowed.store.resolver import Name, is_prepared, resolve
from nsynth_windowed.store.split import Split
from nsynth_windowed.table_forms import given_table, is_table
from nsynth_windowed.write.given_source import GivenSource
from nsynth_windowed.write.splitting import settle_splits

_ONLY_FOR_FOLDERS = ("labels", "header", "pattern", "ignore")
_SplitOpener = Callable[[Name, str], Split]


def given_source(
    source: Any,
    map_: Map | None,
    drops_map: bool,
    asked: Settings,
    data_dir: PathLike | None,
    manual_dir: PathLike | None,
    is_dry_run: bool,
) -> GivenSource:
    """A user's source, to be opened once its dataset is locked. Prepared data is opened at once.

    Args:
        drops_map: Whether the user has said that a dataset that had a map is to have none.
    """
    is_path = isinstance(source, str | os.PathLike) and not is_prepared(
        source, data_roots(data_dir)
    )
    is_given_table = is_table(source)
    if is_path and not local_path(source).exists():
        raise SourceError(f"The source {source} does not exist. Check its path.")
    if is_given_table:
        asked.refuse(_ONLY_FOR_FOLDERS, "a table of recordings, but to the scan that makes one")
    elif not is_path:
        asked.refuse((*_ONLY_FOR_FOLDERS, "split_of"), "a source that is not files")
        if roles := {name: asked.columns[name] for name in asked.columns_for(*ROLES)}:
            raise UsageError(f"{option('columns', roles)} is only for tables. Leave it out.")
    open_split = partial(
        open_named, data_dir=data_dir, download=not is_dry_run, manual_dir=manual_dir
    )
    groups, can_be_reread = [], not (is_path and local_path(source).is_fifo())
    are_objects = not (is_path or is_given_table)
    # A dry run prepares no other dataset, and reads nothing that can be read only once.
    with suppress(DataError) if is_dry_run else nullcontext():
        if are_objects:
            can_be_reread = False
            groups = _groups(source, data_dir, open_split)
            can_be_reread = all(isinstance(group, Picked | Sized) for _, group in groups)

    def open_source(settings: Settings, earlier: Earlier, scratch: Path) -> Source:
        if earlier.origin and earlier.origin.map and not map_ and not drops_map:
            raise UsageError(
                f"This dataset was built with the map {earlier.origin.map.function}. Give "
                f"{option('map')} again, or to build without one, {option('map', 'none')}."
            )
        if is_dry_run and not can_be_reread:
            return UnreadSource()
        opened: Collection
        if are_objects:
            opened = Objects(groups, settings, scratch)
        elif is_given_table:
            if earlier.origin and earlier.origin.decided:
                # What the folder's scan was told is in the table now.
                fresh = asked.inheriting({})
                only_asked = {name: getattr(fresh, name) for name in SCAN_SETTINGS}
                settings = dataclasses.replace(settings, **only_asked)
            opened = Files(given_recordings(*given_table(source), settings), settings, earlier)
        # A map needs each recording's labels, which may come last in NSynth's archives.
        elif not map_ and stream.can_stream(local_path(source), settings):
            return stream.UserArchive(local_path(source), settings)
        else:
            opened = open_files(local_path(source), settings, earlier, scratch)
        settle_splits(opened, settings, earlier.last)
        if map_:
            return Mapped(opened, map_, earlier)
        opened.require_final_labels()
        return opened

    return GivenSource(asked, open_source, is_dry_run)


def _groups(
    source: Any, data_dir: PathLike | None, open_split: _SplitOpener
) -> list[tuple[str | None, Group]]:
    if not isinstance(source, Mapping) or hasattr(source, "features"):
        found = _open_group(source, data_dir, open_split)
        if len(found) > 1:
            return list(found.items())
        return [(None, group) for group in found.values()]
    groups: dict[str | None, Group] = {}
    for key, value in source.items():
        split = meaning(str(key))
        if split not in SPLITS or split in groups:
            raise UsageError(
                f"The source maps {key!r} to recordings, and its keys must be {listing(SPLITS)}. "
                "Put a single recording in a list."
            )
        found = _open_group(value, data_dir, open_split)
        if len(found) > 1 and split not in found:
            raise UsageError(f"{value} has no split {split!r}. Choose one with nw.windows.")
        groups[split] = found[split] if len(found) > 1 else next(iter(found.values()))
    if not groups:
        raise UsageError("The source is an empty mapping. Give it recordings for some split.")
    return list(groups.items())


def _open_group(
    value: Any, data_dir: PathLike | None, open_split: _SplitOpener
) -> dict[str | None, Group]:
    """The recordings that a value means, by the splits that it has of its own."""
    if isinstance(value, Windows):
        return {None: _picked(value)}
    if not isinstance(value, str | os.PathLike | Config):
        if not isinstance(value, Iterable):
            raise UsageError(
                f"A {type(value).__name__} cannot be a source. Give a path, a dataset's name, a "
                "Windows, an iterable of recordings, or a mapping from splits to those."
            )
        return {None: value}
    if not is_prepared(value, data_roots(data_dir)):
        raise SourceError(
            f"{value} is no prepared dataset. For files, give the folder that holds all splits."
        )
    address = resolve(value, data_roots(data_dir))
    config = address.named_config or NOTES
    name = value if address.named_config else address.catalog.full_title(NOTES)
    opened = (open_split(name, split) for split in address.catalog.splits(config))
    return {split.name: _picked(Windows(Selection(Examples(split)))) for split in opened}


def _picked(windows: Windows) -> Picked:
    """The whole recordings of a selection."""
    split = windows.selection.examples.split
    if not split.notes and not split.config.is_notes:
        raise UsageError(
            f"A dataset is made from whole recordings, and only the windows of {split.config.name} "
            f"are at hand. Open its `notes` instead, or have them in the same data folder."
        )
    rows = np.unique(windows.selection.rows) if windows.selection.rows is not None else slice(None)
    chosen = np.bincount(split.plan.recording[rows], minlength=len(split.table))
    there = np.bincount(split.plan.recording, minlength=len(split.table))
    partial = np.flatnonzero((chosen > 0) & (chosen < there))
    if len(partial):
        raise UsageError(
            f"The selection has only some of the windows of {len(partial):,} recordings, such as "
            f"{split.table['id'][partial[0]]}, and a dataset stores whole recordings. Select by "
            "labels, and drop quiet windows with a config that has _min, such as w5120_h2048_min40."
        )
    return Picked(split, np.flatnonzero(chosen), windows.fingerprint)


def given_map(function: Any, batch: Any, is_unchanged: bool) -> Map | None:
    """The map that `map=`, `map_batch=` and `reuse_mapped=` mean."""
    found = _function(function)
    if not found and (batch is not None or is_unchanged):
        name = "reuse_mapped" if is_unchanged else "map_batch"
        raise UsageError(f"{option(name)} can only go with a {option('map')}.")
    if batch is not None:
        batch = whole_number(option("map_batch"), batch, 1)
        if found is f0_and_loudness:
            raise UsageError(
                f"{found.__name__} takes one recording. Leave {option('map_batch')} out."
            )
    return Map(found, batch, is_unchanged) if found else None


def _function(given: Any) -> Callable[[Any], Any] | None:
    """The function that `map=` means: itself, "module:function", or "f0_and_loudness"."""
    if callable(given):
        return given
    if given in (None, "none"):
        return None
    if given == f0_and_loudness.__name__:
        return f0_and_loudness
    module, _, name = str(given).partition(":")
    module = module.removesuffix(".py").replace("/", ".")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        function = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise UsageError(
            f"Cannot find the map {given!r} ({error}). Give module:function, for a module in the "
            f"current folder or an installed one, or {f0_and_loudness.__name__}."
        ) from None
    return function


def require_free_name(catalog: Catalog) -> None:
    """Refuse a name for a user's dataset that `tfds.load` could not find it by."""
    from nsynth_windowed.tfds_bridge.internals import is_known_name

    name = catalog.name
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        problem = "a name has lower-case letters, digits and _ only, and begins with a letter"
    elif name in (DATASET, "downloads") or looks_like_config(name):
        problem = "it has a meaning of its own here"
    elif catalog.is_ours or catalog.register.folders():
        return
    elif is_known_name(name):
        problem = "TFDS already has a dataset of that name, and would load that one"
    elif any(
        path.endswith("/dataset_info.json")
        for depth in (1, 2)
        for path in (catalog.root / name).find(depth) or ()
    ):
        problem = f"{catalog.root / name} holds another dataset"
    else:
        return
    suggestion = "_".join(["my", *re.findall(r"[a-z0-9]+", name.lower().removeprefix("my"))])
    raise UsageError(f"{name!r} cannot be the name: {problem}. Try {option('name', suggestion)}.")
