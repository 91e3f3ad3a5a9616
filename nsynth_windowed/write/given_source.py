"""Opens the source that a user gives, with all that earlier builds of the dataset can tell."""

import dataclasses
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nsynth_windowed.config import NOTES
from nsynth_windowed.errors import UsageError, option, options
from nsynth_windowed.progress import say
from nsynth_windowed.schema import AudioFormat
from nsynth_windowed.sources.label_types import require_same_numbers
from nsynth_windowed.sources.recording import Source, UnreadSource
from nsynth_windowed.sources.settings import Settings, label_key
from nsynth_windowed.sources.stored import Earlier
from nsynth_windowed.store.catalog import Catalog
from nsynth_windowed.store.folder import Folder
from nsynth_windowed.write import changes
from nsynth_windowed.write.planner import nearest_version
from nsynth_windowed.write.request import Request

_FOUND_SETTINGS = ("rate", "channels")


class GivenSource(NamedTuple):
    """A user's source. It is opened with its settings, the last build, and a scratch folder."""

    asked: Settings
    open: Callable[[Settings, Earlier, Path], Source]
    is_dry_run: bool = False


def with_source(
    target: Catalog, work: Catalog, request: Request, given: GivenSource, scratch: Path
) -> Request:
    """The request with its source opened, which must be the version's own unless it replaces it."""
    known = target if target.configs or not work.configs else work
    if not request.redo:
        known.require_readable([request.config])
    built = _current_folders(known)
    before = (
        built or _current_folders(nearest_version(known)) or _current_folders(nearest_version(work))
    )
    last = before[0] if before else None
    is_new = bool(request.redo or not built)
    origin = last.manifest.origin if last else None
    earlier = Earlier(origin, next(iter(nearest_version(work).folders([NOTES])), None))
    inherited: dict[str, Any] = dict(origin.all_settings) if origin else {}
    is_unsure = last and origin and origin.asked is None and is_new
    for name in _FOUND_SETTINGS if is_unsure else ():
        inherited.pop(name, None)
    source = given.open(given.asked.inheriting(inherited), earlier, scratch)
    if isinstance(source, UnreadSource) or not last:
        return dataclasses.replace(request, source=source)
    if not is_new:
        _require_unchanged(
            source, built, known, earlier, request, None if given.is_dry_run else scratch
        )
        return dataclasses.replace(request, source=source)
    if is_unsure:
        _require_same_format(source.audio, last, given.asked)
    numbered = [one for one in last.schema.labels if label_key(one.name) not in given.asked.classes]
    if not source.origin.map:
        require_same_numbers(source.label_rules.known, numbered)
    return dataclasses.replace(request, source=source, numbered=tuple(numbered))


def _current_folders(catalog: Catalog) -> list[Folder]:
    """The folders that a version's source is told by, the most complete first."""
    folders = filter(catalog.is_current, catalog.folders())
    return sorted(folders, key=lambda folder: (bool(folder.config.subset), folder.config != NOTES))


def _require_same_format(found: AudioFormat, last: Folder, asked: Settings) -> None:
    """Ask about a format that differs from one that may have been asked for, or only found."""
    old, new = (
        {name: getattr(audio, name) for name in _FOUND_SETTINGS if name not in asked.asked}
        for audio in (last.schema.audio, found)
    )
    if old != new:
        raise UsageError(
            f"The source has {found}, and {last.manifest.full_name} has {last.schema.audio}. An "
            f"earlier release built that, and did not record whether it was asked for. Give "
            f"{options(**old)} to convert the source, or {options(**new)} to store it as it is."
        )


def _require_unchanged(
    source: Source,
    built: Sequence[Folder],
    catalog: Catalog,
    earlier: Earlier,
    request: Request,
    scratch: Path | None,
) -> None:
    """Refuse a source that differs from the one that these folders were built from."""
    found = changes.known_changes(source, built[0])
    if found:
        raise changes.changed_error(found, catalog)
    if changes.is_known_unchanged(source, built[0]):
        return
    name, reuse = f"{catalog.name}:{catalog.version}", option("reuse_mapped", True)
    task = f"read all of the source again, to compare it with {name}."
    advice = ""
    if not source.is_repeatable:
        task = f"run the map again on every recording, to compare it with {name}. If it is "
        task += f"unchanged, {reuse} skips that."
        advice = (
            f" If the map is unchanged and this is only rounding, {reuse} keeps what is stored."
        )
    if not scratch:
        say(f"A build would {task}", sys.stdout)
        return
    say(f"This will {task}")
    found = changes.content_changes(source, built, earlier, request.executor, scratch / "compared")
    if found:
        raise changes.changed_error(found, catalog, advice)
