"""Opens the source that a user gives, with all that earlier builds of the dataset can tell."""

import dataclasses
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from nsynth_windowed.config import NOTES
from nsynth_windowed.errors import Error, UsageError, option, options
from nsynth_windowed.progress import say
from nsynth_windowed.schema import AudioFormat, ClassNames, class_names
from nsynth_windowed.sources.recording import Source, UnreadSource
from nsynth_windowed.sources.settings import Settings, label_key
from nsynth_windowed.sources.stored import Earlier
from nsynth_windowed.store.catalog import Catalog
from nsynth_windowed.store.folder import Folder
from nsynth_windowed.store.origin import Origin
from nsynth_windowed.write import changes
from nsynth_windowed.write.ingest import forget_results
from nsynth_windowed.write.numbering import require_same_numbers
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
    notes = next(iter(nearest_version(work).folders([NOTES])), None)
    earlier = Earlier(last, notes)
    settings = given.asked.inheriting(_inherited(earlier.origin, is_new))
    source = given.open(settings, earlier, scratch)
    request = dataclasses.replace(request, source=source)
    if isinstance(source, UnreadSource):
        return request
    if last:
        changes.require_same_reading(source, last)
    if last and is_new:
        _require_same_format(source.audio, last, given.asked)
        request = dataclasses.replace(request, earlier_classes=_kept_classes(source, last, given))
    elif last and (found := changes.known_changes(source, last)):
        raise changes.version_error(found, known)
    if not source.is_repeatable and not given.is_dry_run:
        # What a failed try has mapped, in any version, is now older than the function's last run.
        for spool in Path(str(work.root / work.name / NOTES.name)).glob(".*.staging/spool"):
            forget_results(spool)
    if last and not is_new and not changes.is_known_unchanged(source, last):
        name = f"{known.name}:{known.version}"
        task = f"read all of the source again, to compare it with {name}."
        if not source.is_repeatable:
            task = f"run the map again on every recording, to compare it with {name}. If it is "
            task += f"unchanged, {option('reuse_mapped', True)} skips that."
        if given.is_dry_run:
            say(f"A build would {task}", sys.stdout)
            return request
        say(f"This will {task}")
        with advising_reuse(source, f"it is unchanged since {name} was built"):
            found = changes.content_changes(source, built, earlier, request.executor, scratch)
        if found:
            raise changes.version_error(found, known, may_be_rounding=not source.is_repeatable)
    return request


@contextmanager
def advising_reuse(source: Source | None, condition: str) -> Iterator[None]:
    """Add to any error that the next try would run the map again, and how to prevent that."""
    try:
        yield
    except Error as error:
        if source and not source.is_repeatable:
            error.args = (
                f"{error}\nThe next try runs the map on every recording again. If {condition}, "
                f"give {option('reuse_mapped', True)} to keep its results.",
            )
        raise


def _inherited(origin: Origin | None, is_new: bool) -> dict[str, Any]:
    """The settings that a build takes from the last. A format that may have been found is none."""
    if not origin:
        return {}
    unsure = _FOUND_SETTINGS if is_new and origin.asked is None else ()
    return {name: value for name, value in origin.all_settings.items() if name not in unsure}


def _kept_classes(source: Source, last: Folder, given: GivenSource) -> ClassNames:
    """The last build's classes that must keep their numbers. What shows already is refused now."""
    asked, inputs = given.asked.classes, class_names(source.label_rules.known)
    stored, last_map = class_names(last.schema.labels), last.manifest.origin.map
    kept = {label: names for label, names in stored.items() if label_key(label) not in asked}
    if not source.origin.map:
        require_same_numbers(inputs, kept)
    elif last_map:
        unasked = {k: v for k, v in inputs.items() if asked.get(label_key(k)) not in ([], list(v))}
        replaced = [k for k, names in last_map.classes.items() if stored.get(k, names) != names]
        require_same_numbers(unasked, last_map.classes, replaced_by_map=replaced)
    return kept


def _current_folders(catalog: Catalog) -> list[Folder]:
    """A version's current folders, the most complete first."""
    folders = filter(catalog.is_current, catalog.folders())
    return sorted(folders, key=lambda folder: (bool(folder.config.subset), folder.config != NOTES))


def _require_same_format(found: AudioFormat, last: Folder, asked: Settings) -> None:
    """Ask about a format that differs from one that may have been asked for, or only found."""
    old, new = (
        {name: getattr(audio, name) for name in _FOUND_SETTINGS if name not in asked.asked}
        for audio in (last.schema.audio, found)
    )
    if old != new and last.manifest.origin.asked is None:
        raise UsageError(
            f"The source has {found}, and {last.manifest.full_name} has {last.schema.audio}. An "
            f"earlier release built that, and did not record whether it was asked for. Give "
            f"{options(**old)} to convert the source, or {options(**new)} to store it as it is."
        )
