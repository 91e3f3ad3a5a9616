"""A folder that is being made, on a disk or in a bucket. Readers see it only once it is whole."""

import abc
import itertools
import os
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from nsynth_windowed.errors import DataError, DiskError, reading_from, writing_to
from nsynth_windowed.progress import bar, size_text
from nsynth_windowed.store.bucket import Bucket, checksum_tag
from nsynth_windowed.store.cache import Cache
from nsynth_windowed.store.directory import Block, Directory, file_identity, write_file
from nsynth_windowed.store.fingerprint import digest_of_blocks
from nsynth_windowed.store.folder import Folder
from nsynth_windowed.store.locations import Place
from nsynth_windowed.store.manifest import MANIFEST, Describer, FileEntry, Manifest
from nsynth_windowed.threads import run_all
from nsynth_windowed.write import space
from nsynth_windowed.write.staging import Staging

# What makes readers, ours or TFDS's own, take a folder for prepared. In a bucket these come last.
COMMITTING_FILES = ("features.json", "dataset_info.json", MANIFEST)
# Says that a folder in a bucket is an upload of ours, which a later one may take over.
UNFINISHED = ".unfinished"
_FILES_AT_ONCE = 8


class Draft(abc.ABC):
    """Takes the files of one config.

    Attributes:
        extra_files: Files in the old folder that are no part of it, and stay.
    """

    manifest: Manifest
    is_finished = False
    extra_files: frozenset[str] = frozenset()

    def __init__(self, place: Place) -> None:
        self.place, self.config = place, place.config

    def write(self, name: str, blocks: Iterable[Block], records: int = 0) -> FileEntry:
        described = Describer(name, blocks, records)
        self._store(name, described)
        return described.entry

    def take(self, original: Folder, files: Sequence[FileEntry], beside: Sequence[Folder]) -> int:
        """Get some of a folder's files, checked, and return how many bytes had to be moved.

        Args:
            beside: Folders of the same data folder, which may have the very same files.
        """
        lacking = self._lacking(original, files, beside)
        size = sum(entry.size for entry in lacking)

        def copy(entry: FileEntry) -> None:
            self._store(entry.name, original.checked_blocks(entry, progress.update))

        with bar(f"Copying {self.config.name}", size, "B") as progress:
            run_all(copy, lacking, _FILES_AT_ONCE)
        return size

    def finish(self, manifest: Manifest, manifest_bytes: bytes) -> None:
        self._store(MANIFEST, [manifest_bytes])
        self.manifest, self.is_finished = manifest, True

    @property
    def _names(self) -> set[str]:
        return {MANIFEST, *(entry.name for entry in self.manifest.files)}

    @abc.abstractmethod
    def identity(self, name: str) -> str:
        """A text that changes when a written file does. FileNotFoundError if there is none."""

    @abc.abstractmethod
    def put_in_place(self) -> None: ...

    @abc.abstractmethod
    def _store(self, name: str, blocks: Iterable[Block]) -> None: ...

    @abc.abstractmethod
    def _lacking(
        self, original: Folder, files: Sequence[FileEntry], beside: Sequence[Folder]
    ) -> list[FileEntry]: ...


class DiskDraft(Draft):
    """Gathers the files in a staging folder.

    Attributes:
        cached: Whether the files are about to be read, and so are worth keeping in memory.
    """

    cached = False

    def __init__(self, place: Place) -> None:
        super().__init__(place)
        self.staging = Staging.of(place.directory).open()
        self._dataset_folder = Path(str(place.root / place.name))

    @property
    def folder(self) -> Folder:
        """The finished draft, which can be read before it is in place."""
        return Folder(self.staging.out, Cache(self.place.name, self._dataset_folder))

    def finish(self, manifest: Manifest, manifest_bytes: bytes) -> None:
        super().finish(manifest, manifest_bytes)
        self.folder.remember(manifest.files)

    def identity(self, name: str) -> str:
        return file_identity(self.staging.out.file(name))

    def _store(self, name: str, blocks: Iterable[Block]) -> None:
        with writing_to(self.place.directory):
            write_file(
                self.staging.out.file(name), blocks, self.staging.scratch, cached=self.cached
            )

    def _lacking(
        self, original: Folder, files: Sequence[FileEntry], beside: Sequence[Folder]
    ) -> list[FileEntry]:
        lacking = dict.fromkeys(lacking_files(self.staging.out, files, original))
        for folder in beside:
            alike = [entry for entry in folder.manifest.files if entry in lacking]
            faults = folder.faults(alike, again=folder is not original)
            linked = [e for e in alike if e.name not in faults and self._link(folder, e.name)]
            folder.remember(linked)  # A new link changes a file's identity.
            for entry in linked:
                del lacking[entry]
        size, free = sum(entry.size for entry in lacking), space.free_bytes(self.staging.root)
        if size > free:
            raise DiskError(
                f"Not enough disk: {original.manifest.full_name} needs {size_text(size)}, and "
                f"{size_text(free)} are free in {self.place.root}. Free some space, or read it "
                "in place."
            )
        return list(lacking)

    def _link(self, folder: Folder, name: str) -> bool:
        link = self.staging.out.file(name)
        try:
            link.unlink(missing_ok=True)
            os.link(folder.disk.file(name), link)
        except OSError:
            return False  # It is copied instead.
        with suppress(OSError):  # Release 1.0.0 left its files writable.
            link.chmod(link.stat().st_mode & 0o444)
        return True

    def put_in_place(self) -> None:
        out, old = self.staging.out, self.staging.target
        with writing_to(self.place.directory):
            for path in set(out.path.iterdir()) - set(map(out.file, self._names)):
                shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
            if old.is_dir():
                shutil.copytree(
                    old, out.path, symlinks=True, ignore=self._not_kept, dirs_exist_ok=True
                )
            self.staging.commit()

    def _not_kept(self, folder: str, names: list[str]) -> list[str]:
        """The names that `copytree` is to leave out: all but what others have put there."""
        if Path(folder) != self.staging.target:
            return []
        # Hidden files are no part of the format. NFS and FUSE keep deleted ones under such names.
        hidden = {n for n in names if n[0] == "." and not n.startswith((".nfs", ".fuse_hidden"))}
        return list(set(names) - (self.extra_files - self._names) - hidden)


class BucketDraft(Draft):
    """Writes straight into the folder, which is out of sight for as long as it has no manifest."""

    def __init__(self, place: Place) -> None:
        super().__init__(place)
        assert isinstance(place.directory, Bucket)
        self._bucket: Bucket = place.directory
        self._held_back: dict[str, bytes] = {}
        self._is_withdrawn = False

    def withdraw_old(self) -> None:
        """Take the old folder out of sight, since its files are about to be written over."""
        if not self._is_withdrawn:
            self._bucket.write(UNFINISHED, [b"An upload to this folder is under way, or failed.\n"])
            self._bucket.delete(set(COMMITTING_FILES) & self._bucket.uploads().keys())
        self._is_withdrawn = True

    def identity(self, name: str) -> str:
        return str(self._bucket.revision(name))

    def _store(self, name: str, blocks: Iterable[Block]) -> None:
        if name in COMMITTING_FILES:
            self._held_back[name] = b"".join(map(bytes, blocks))
        else:
            self._bucket.write(name, blocks)

    def _lacking(
        self, original: Folder, files: Sequence[FileEntry], beside: Sequence[Folder]
    ) -> list[FileEntry]:
        return lacking_files(self._bucket, files, original)

    def put_in_place(self) -> None:
        self._bucket.delete(set(self._bucket.find(0) or ()) - self._names - self.extra_files)
        for name in COMMITTING_FILES:
            if name in self._held_back:
                self._bucket.write(name, [self._held_back[name]])
        self._bucket.delete([UNFINISHED] if self._is_withdrawn else [])


def lacking_files(
    directory: Directory, files: Sequence[FileEntry], original: Folder
) -> list[FileEntry]:
    """Those files that a directory does not have, byte for byte.

    A file in a bucket need not be read if the store's checksum is that of the original's file,
    unless `verify` has found it damaged.
    """
    uploads = directory.uploads() if isinstance(directory, Bucket) else {}
    present = set(uploads or directory.find(0) or ())
    found_damaged = {key for checks in original.cache.checks() for key in checks}

    def has_originals_checksum(entry: FileEntry) -> bool:
        is_comparable = entry.name in uploads and entry in original.manifest.files
        if is_comparable and f"{directory}/{entry.name}" not in found_damaged:
            with suppress(DataError):
                return checksum_tag(original.checked_blocks(entry)) == uploads[entry.name].tag
        return False

    def is_lacking(entry: FileEntry) -> bool:
        if entry.name not in present:
            return True
        if has_originals_checksum(entry):
            return False
        with reading_from(f"{directory}/{entry.name}"):
            return digest_of_blocks(directory.blocks(entry.name)) != entry.digest

    return list(itertools.compress(files, run_all(is_lacking, files, _FILES_AT_ONCE)))
