"""Opens the source that a user gives, with all that earlier builds of the dataset can tell."""

import dataclasses
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from nsynth_windowed.config import NOTES
from nsynth_windowed.errors import DataError
from nsynth_windowed.sources.recording import Source, UnreadSource
from nsynth_windowed.store.catalog import Catalog
from nsynth_windowed.store.folder import Folder
from nsynth_windowed.store.shards import Shards
from nsynth_windowed.store.split import Split
from nsynth_windowed.write.changes import require_unchanged, stored_inventory
from nsynth_windowed.write.planner import (
    nearest_version,
)
from nsynth_windowed.write.request import Request

# Opens a user's source, given the manifest's `source` of an earlier build and a scratch folder.
SourceOpener = Callable[[dict[str, Any], Path], Source]


def with_source(
    target: Catalog, work: Catalog, request: Request, open_source: SourceOpener, scratch: Path
) -> Request:
    """The request with its source opened, which must be the version's own unless it replaces it."""
    known = target if target.configs or not work.configs else work
    if not request.redo:
        known.require_readable([request.config])
    built = _current_folders(known)
    before = (
        built or _current_folders(nearest_version(known)) or _current_folders(nearest_version(work))
    )
    source = open_source(before[0].manifest.source if before else {}, scratch)
    if built and not request.redo and not isinstance(source, UnreadSource):
        require_unchanged(source, built, known)
    if request.redo or not work.configs:
        _reuse_decoded(source, nearest_version(work))
    return dataclasses.replace(request, source=source)


def _current_folders(catalog: Catalog) -> list[Folder]:
    """The folders that a version's source is told by, the most complete first."""
    folders = filter(catalog.is_current, catalog.folders())
    return sorted(folders, key=lambda folder: (bool(folder.config.subset), folder.config != NOTES))


def _reuse_decoded(source: Source, earlier: Catalog) -> None:
    # Imported here so that NSynth alone needs no audio codecs.
    from nsynth_windowed.sources.collection import Collection
    from nsynth_windowed.sources.derived.prepared import reuse_decoded

    with suppress(DataError):  # Damaged notes may be the very reason for this build.
        folder = earlier.folder(NOTES)
        if folder and isinstance(source, Collection):
            splits = [Split.of_shards(Shards(folder, split), split) for split in folder.splits]
            reuse_decoded(source, splits, stored_inventory(folder))
