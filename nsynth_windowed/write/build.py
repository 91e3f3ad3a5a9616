"""A build from end to end: hold the destination, open the source, plan, and run or print."""

import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import filelock

from nsynth_windowed.errors import DiskError
from nsynth_windowed.progress import say
from nsynth_windowed.sources.recording import UnreadSource
from nsynth_windowed.store.catalog import Catalog
from nsynth_windowed.store.content import agree
from nsynth_windowed.store.directory import Disk, is_own
from nsynth_windowed.store.folder import Folder, despite_replacement
from nsynth_windowed.write import space
from nsynth_windowed.write.build_steps import BuildStep
from nsynth_windowed.write.destination import SCRATCH, Destination, DiskDestination
from nsynth_windowed.write.given_source import GivenSource, advising_reuse, with_source
from nsynth_windowed.write.planner import (
    plan,
    plan_notes,
    ready_folder,
    work_folder_advice,
)
from nsynth_windowed.write.request import Request
from nsynth_windowed.write.runner import Runner


def build(
    target: Catalog, work_root: Disk, request: Request, given: GivenSource | None = None
) -> Folder:
    """The config's folder, which is made unless it is there.

    Args:
        work_root: The local data folder that holds the notes. Only for a bucket is it another.
    """
    if not given and not request.redo:
        folder = despite_replacement(lambda: ready_folder(target.anew(), request))
        if folder:
            return _tidied(target, folder)
    replaces = bool(given and request.redo)
    work = DiskDestination(_work_catalog(target, work_root), replaces=replaces)
    destination = Destination.of(target, replaces=replaces) if target.root.is_remote else work
    with ExitStack() as stack:
        for one in dict.fromkeys([work, destination]):
            stack.enter_context(one.held())
        catalogs = destination.catalog, work.catalog
        if destination is not work:
            # The work folder may be a user's own, so it changes only along with the bucket.
            in_bucket, in_work = (catalog.content(request.config) for catalog in catalogs)
            is_same_version = bool(in_bucket) and agree(in_bucket, in_work)
            work.replaces = replaces and is_same_version
            work.advice = work_folder_advice(*catalogs)
        if given:
            request = with_source(*catalogs, request, given, work.folder / SCRATCH)
        steps = plan(*catalogs, request)
        _run(steps, request, destination, work)
        if not steps:  # A build that was killed in its commit may not be on the list.
            destination.record_folders(request.config)
        folder = destination.catalog.folder(request.config)
    assert folder
    return folder


def dry_run(target: Catalog, work_root: Disk, request: Request, given: GivenSource | None) -> None:
    """Print what `build` would do, download and need."""
    work = _work_catalog(target, work_root)
    with tempfile.TemporaryDirectory() as scratch:
        if given:
            request = with_source(target, work, request, given, Path(scratch))
        steps = plan(target, work, request)
        title = f"A dry run of {target.full_title(request.config)} in {target.root}:"
        lines = [f"{number:3}. {step}" for number, step in enumerate(steps, start=1)]
        say("\n".join([title, *(lines or ["Nothing to do."])]), sys.stdout)
        if isinstance(request.source, UnreadSource):
            say(
                "The source can be read only once, or has yet to be prepared. So what it takes, "
                "and whether it has changed, is unknown.",
                sys.stdout,
            )
        elif steps:
            space.forecast(steps, work, request.config)


def provide_notes(catalog: Catalog, request: Request, split: str) -> None:
    """Prepare only the recordings that one split of a config is cut from."""
    work = DiskDestination(catalog)
    with work.held():
        _run(plan_notes(work.catalog, request, split), request, work, work)


def _work_catalog(target: Catalog, work_root: Disk) -> Catalog:
    return Catalog([work_root], target.name, target.version) if target.root.is_remote else target


def _run(
    steps: Sequence[BuildStep], request: Request, target: Destination, work: Destination
) -> None:
    space.announce(steps, work.catalog, request.config)
    with advising_reuse(request.source, "what it has given in this try is right"):
        Runner(request, target, work).run(steps)


def _tidied(catalog: Catalog, folder: Folder) -> Folder:
    """A ready folder, once the commit of a build that was killed is finished or undone."""
    if catalog.root.is_remote:
        return folder
    destination = DiskDestination(catalog)
    destination.waits = False
    is_aside = folder.directory not in [place.directory for place in catalog.places]
    if is_aside or is_own(destination.folder):
        with suppress(DiskError, filelock.Timeout), destination.held():
            destination.record_folders(folder.config)
            return destination.catalog.prepared(folder.config) or folder
    return folder
