"""The one way to change a dataset in a data folder, for builds and copies, on disks and in buckets.

While it is `held`, a writer will `begin` a draft for each config, `make_way` for it, write its
files, and `commit` them all. A commit puts its folders in place and then records what the version
is. Readers go by that record, so they never get old and new configs side by side.
"""

import abc
import dataclasses
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, cast

from nsynth_windowed.config import Config, stored_config
from nsynth_windowed.errors import writing_to
from nsynth_windowed.names import version_numbers
from nsynth_windowed.store.bucket import Bucket
from nsynth_windowed.store.catalog import Catalog
from nsynth_windowed.store.content import Content, agree, joined
from nsynth_windowed.store.directory import Directory, Disk, discard
from nsynth_windowed.store.folder import Folder, strange_files
from nsynth_windowed.store.locations import (
    Place,
    other_owner,
    place_of,
    places_in,
    withdrawn_places,
)
from nsynth_windowed.store.manifest import MANIFEST
from nsynth_windowed.write.conflicts import require_own_place, require_same_content
from nsynth_windowed.write.draft import UNFINISHED, BucketDraft, DiskDraft, Draft
from nsynth_windowed.write.lease import Lease
from nsynth_windowed.write.lock import locked
from nsynth_windowed.write.staging import Staging

# Where a build unpacks its source, in the dataset's folder.
SCRATCH = ".scratch"


class Leftover(NamedTuple):
    """What a build or a copy has written and not committed, be it dead or still at work.

    Attributes:
        is_marked: False for files in a bucket that nothing marks as an upload of ours.
        extra_files: Files among them that no folder of ours has.
    """

    directory: Directory
    size: int
    config: Config | None = None
    version: str | None = None
    is_marked: bool = True
    extra_files: frozenset[str] = frozenset()


class Destination(abc.ABC):
    """One version of a dataset in the first data folder of a catalog.

    Attributes:
        replaces: Whether the version may get other recordings than it has.
        advice: What to do if it may not, where that is not the usual.
    """

    advice: str | None = None

    def __init__(self, catalog: Catalog, *, replaces: bool = False) -> None:
        self.catalog, self.root, self.replaces = catalog, catalog.root, replaces

    @staticmethod
    def of(catalog: Catalog, *, replaces: bool = False) -> Destination:
        kind = BucketDestination if catalog.root.is_remote else DiskDestination
        return kind(catalog, replaces=replaces)

    @contextmanager
    def held(self, *, clears_leftovers: bool = True) -> Iterator[None]:
        """Be the dataset's only writer, and look at it anew: the last may have changed it."""
        sweep = self._sweep if clears_leftovers else lambda: None
        with self._exclusively():
            sweep()
            try:
                self.catalog = self.catalog.anew()
                if self.replaces:
                    self.catalog.overlook_damaged_record()
                yield
            finally:
                sweep()

    def begin(self, config: Config) -> Draft:
        """A draft of a config's folder. Readers notice nothing yet."""
        require_own_place(self.catalog, config)
        draft = self._draft(self.catalog.place(config))
        directory = draft.place.directory
        old = [one for one in self.catalog.folders([config]) if one.directory == directory]
        draft.extra_files = old[0].extra_files() if old else strange_files(directory)
        return draft

    def make_way(self, draft: Draft, content: Content) -> None:
        """Prepare for a draft's files, unless the version may not have their recordings."""
        self._prepare_for(draft.config, content)

    def _prepare_for(self, config: Config, coming: Content) -> None:
        catalog = self.catalog
        if not self.replaces:
            require_same_content(catalog, config, coming, self.advice)
        elif catalog.established != catalog.recorded:
            # The notes have told what the version is, and they may be about to go.
            self.record(catalog.version, catalog.established)

    def copy(self, draft: Draft, original: Folder, *, is_repair: bool = False) -> int:
        """Make a draft the copy of a folder, and return how many bytes had to be moved.

        Args:
            is_repair: Whether the same folder is there, and stays in sight while it is mended.
        """
        if is_repair:
            draft.extra_files = frozenset(draft.place.directory.find(0) or ())
        else:
            self.make_way(draft, original.content)
        moved = draft.take(original, original.manifest.files, self._linkable())
        draft.finish(original.manifest, original.manifest_bytes)
        return moved

    def commit(self, config: Config, drafts: Sequence[Draft], known: Content) -> None:
        """Put finished drafts in place, as one change.

        Args:
            config: The one that was asked for.
            known: What else is known of the version that they belong to.
        """
        coming = joined([known, *(draft.manifest.content for draft in drafts)])
        self._prepare_for(config, coming)
        kept = self.catalog.established
        if not agree(kept, coming) and not self.catalog.declared.splits:
            kept = {}  # Its splits come from one source, so none of the old ones is left.
        for draft in drafts:
            draft.put_in_place()
        self.record(self.catalog.version, kept | coming)
        self.record_folders(config)

    def record(self, version: str, content: Content) -> None:
        """Record what a version is."""
        self.catalog.register.record_content(version, content)

    def record_folders(self, offered: Config | None = None) -> None:
        """Bring the list and the default config up to date, after folders have come or gone.

        The first window config becomes the default. Until there is one, `notes` is.
        """
        self.catalog = catalog = self.catalog.anew()
        places = places_in(self.root, catalog.name)
        places += withdrawn_places(self.root, catalog.name, places)
        present = [place.config for place in places]
        preferred = [catalog.register.default_config(), offered, *present]
        candidates = [config for config in preferred if config and config in present]
        default = min(candidates, key=lambda config: config.is_notes, default=None)
        if default and catalog.declared.default_config:
            default = catalog.declared.default_config
        catalog.register.record_default(default)
        self._list(places)

    def _list(self, places: Sequence[Place]) -> None:
        folders = {f"{place.config.name}/{place.version}" for place in places}
        self.catalog.register.record_folders(sorted(folders))

    @abc.abstractmethod
    def leftovers(self) -> list[Leftover]:
        """What has been written and not committed, in all the dataset's versions."""

    @abc.abstractmethod
    def erase(self, directory: Directory) -> None:
        """Delete a folder or a leftover. Of a link, only the link."""

    @abc.abstractmethod
    def unshared_bytes(self, directories: Sequence[Directory]) -> int:
        """What erasing these folders would free."""

    def link_to(self, directory: Directory) -> Disk | None:
        """The first link on the way from the data folder to a directory."""
        return None

    @abc.abstractmethod
    def _exclusively(self) -> AbstractContextManager[None]: ...

    @abc.abstractmethod
    def _draft(self, place: Place) -> Draft: ...

    def _sweep(self) -> None:
        return

    def _linkable(self) -> list[Folder]:
        return []


class DiskDestination(Destination):
    """A dataset on a disk.

    Attributes:
        waits: Whether to wait for another writer. If not, `held` raises `filelock.Timeout`.
    """

    waits = True

    @property
    def folder(self) -> Path:
        assert isinstance(self.root, Disk)
        return self.root.file(self.catalog.name)

    def _exclusively(self) -> AbstractContextManager[None]:
        return locked(self.folder, wait=self.waits)

    def _sweep(self) -> None:
        """Undo commits that were cut short, and clear what is of no use to a later try."""
        catalog = Catalog([self.root], self.catalog.name, self.catalog.version)
        drafted = [place_of(Disk(Staging(p).target)) for p in self.folder.glob("*/.*.staging")]
        for place in {*catalog.places, *filter(None, drafted)}:
            if other_owner(place):
                continue
            with suppress(OSError):  # Another user's config is theirs to clear.
                staging = Staging.of(place.directory)
                if staging.replaced.exists() and _is_uncommitted(staging, catalog, place):
                    staging.undo_commit()
                staging.close()
        discard(self.folder / SCRATCH)
        for partial in self.folder.glob(".config/.*.partial"):
            partial.unlink()

    def _draft(self, place: Place) -> Draft:
        return DiskDraft(place)

    def _linkable(self) -> list[Folder]:
        return self.catalog.folders()

    def leftovers(self) -> list[Leftover]:
        found = []
        for path in sorted(self.folder.glob("*/.*.staging")):
            version = Staging(path).target.name
            found.append(
                Leftover(Disk(path), _size(path), stored_config(path.parent.name), version)
            )
        downloads = self.folder.parent / "downloads" / self.folder.name
        others = [*self.folder.glob(SCRATCH), *self.folder.glob("**/.*.trash")]
        others += downloads.glob("*.partial")
        return found + [Leftover(Disk(path), _size(path)) for path in others]

    def erase(self, directory: Directory) -> None:
        assert isinstance(directory, Disk)
        with writing_to(directory):
            if directory.path.is_symlink() or directory.path.is_file():
                directory.path.unlink()
            else:
                discard(directory.path)
        with suppress(OSError):
            if directory.path.parent != self.folder.parent:
                directory.path.parent.rmdir()

    def unshared_bytes(self, directories: Sequence[Directory]) -> int:
        statuses = [path.lstat() for one in directories for path in Path(str(one)).glob("*")]
        links = Counter(status.st_ino for status in statuses)
        sizes = {s.st_ino: s.st_size for s in statuses if links[s.st_ino] == s.st_nlink}
        return sum(sizes.values())

    def link_to(self, directory: Directory) -> Disk | None:
        path = Path(str(directory))
        way = [one for one in (*reversed(path.parents), path) if self.folder.parent in one.parents]
        return next((Disk(one) for one in way if one.is_symlink()), None)


def _is_uncommitted(staging: Staging, catalog: Catalog, place: Place) -> bool:
    """Whether readers are still served the folder that was moved aside."""
    if not staging.target.exists():
        return True
    served = catalog.at_version(place.version).folders([place.config])
    return any(folder.directory == Disk(staging.replaced) for folder in served)


def _size(path: Path) -> int:
    total = 0
    for file in (path, *path.rglob("*")):
        with suppress(OSError):  # A build may be at work in it.
            total += os.path.getsize(file) if file.is_file() else 0
    return total


class BucketDestination(Destination):
    """A dataset in a bucket."""

    @property
    def _folder(self) -> Bucket:
        assert isinstance(self.catalog.root, Bucket)
        return self.catalog.root / self.catalog.name

    def _exclusively(self) -> AbstractContextManager[None]:
        self._folder.require_writable()
        lease = Lease(self._folder)
        assert isinstance(self.root, Bucket)
        leased = dataclasses.replace(self.root, lease=lease)
        self.catalog = Catalog([leased], self.catalog.name, self.catalog.version)
        return lease

    def _draft(self, place: Place) -> Draft:
        return BucketDraft(place)

    def make_way(self, draft: Draft, content: Content) -> None:
        super().make_way(draft, content)
        assert isinstance(draft, BucketDraft)
        if draft.place in self.catalog.places:
            # Once its manifest is gone, only the list tells that its version exists.
            self._list([*self.catalog.places, *self.catalog.withdrawn])
        draft.withdraw_old()

    def leftovers(self) -> list[Leftover]:
        sizes: dict[str, dict[str, int]] = defaultdict(dict)
        for path, upload in self._folder.uploads().items():
            folder, _, name = path.rpartition("/")
            sizes[folder][name] = upload.size
        found = []
        for folder, files in sorted(sizes.items()):
            config_name, _, version = folder.partition("/")
            config = stored_config(config_name)
            if config and version_numbers(version) and MANIFEST not in files:
                directory, size = self._folder / folder, sum(files.values())
                is_marked, extra = UNFINISHED in files, strange_files(directory)
                found.append(Leftover(directory, size, config, version, is_marked, extra))
        return found

    def erase(self, directory: Directory) -> None:
        assert isinstance(directory, Bucket)
        directory.write(UNFINISHED, [b"\n"])
        names = [name for name in directory.uploads() if "/" not in name and name != UNFINISHED]
        directory.delete([MANIFEST, *names, UNFINISHED])

    def unshared_bytes(self, directories: Sequence[Directory]) -> int:
        buckets = cast(Sequence[Bucket], directories)
        return sum(upload.size for bucket in buckets for upload in bucket.uploads().values())
