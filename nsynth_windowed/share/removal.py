"""Deleting prepared folders, and saying beforehand what that frees and what it takes away."""

import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress

from nsynth_windowed.config import Config
from nsynth_windowed.errors import DataError, UsageError, listing, option
from nsynth_windowed.progress import say, size_text
from nsynth_windowed.store.content import Content, content_of
from nsynth_windowed.store.directory import Disk
from nsynth_windowed.store.folder import Folder
from nsynth_windowed.store.locations import Place
from nsynth_windowed.store.manifest import FileEntry
from nsynth_windowed.store.resolver import Address
from nsynth_windowed.write.destination import Destination


def remove(address: Address, yes: bool | Callable[[], bool]) -> None:
    """Delete all that a name takes in. `yes` decides about what may be the only copy of audio."""
    destination = Destination.of(address.catalog)
    dataset = destination.root / address.catalog.name
    # Behind a link lies somebody else's folder, which is not even locked.
    is_linked = destination.link_to(dataset)
    with nullcontext() if is_linked else destination.held(clears_leftovers=False):
        removal = _Removal(address, destination)
        losses = [] if yes is True else removal.losses()
        say(removal.describe(losses), sys.stdout)
        if losses and not (callable(yes) and yes()):
            raise UsageError(
                f"Nothing was removed. To delete it all the same, give {option('yes', True)}."
            )
        if is_linked:
            destination.erase(dataset)
        else:
            removal.run()
    if isinstance(dataset, Disk):
        with suppress(OSError):
            dataset.path.rmdir()


class _Removal:
    """The folders, links and leftovers that a name takes in."""

    def __init__(self, address: Address, destination: Destination) -> None:
        self._destination = destination
        self._catalog = catalog = destination.catalog
        named = [place for place in catalog.places if address.covers(place.config, place.version)]
        leftovers = [
            one for one in destination.leftovers() if address.covers(one.config, one.version)
        ]
        links = {place: destination.link_to(place.directory) for place in catalog.places}
        with_folders = {place.version for place in catalog.places}
        unfinished = {one.version for one in leftovers}
        # Records that have outlived their version's folders.
        self._records = [
            version
            for version in catalog.register.versions()
            if version not in with_folders
            and (version in unfinished or address.covers(None, version))
        ]
        self._versions = {place.version: catalog.at_version(place.version) for place in named}
        self._staying = [place for place in catalog.places if place not in named]
        self._going = [place for place in named if not links[place]]
        self._links = list(dict.fromkeys(filter(None, map(links.get, named))))
        self._leftovers = [one for one in leftovers if not destination.link_to(one.directory)]
        if not (named or self._leftovers or self._records):
            raise catalog.missing(address.config, f"Check {option('data_dir')}.")
        for link in filter(None, map(links.get, self._staying)):
            if link in self._links:
                raise UsageError(
                    f"{link} is a link to {link.path.resolve()}, and nothing is deleted through a "
                    "link. Name all that it leads to, which removes the link, or give the path of "
                    "the real folder."
                )

    def _folders(self, places: Sequence[Place], version: str) -> list[Folder]:
        return self._versions[version].folders(_configs(places, version))

    def losses(self) -> list[str]:
        """What no other folder here has a whole copy of. Those others are read to be sure."""
        lost = [str(one.directory) for one in self._leftovers if not one.is_marked]
        lost += [f"{one.directory}/{name}" for one in self._leftovers for name in one.extra_files]
        for place in self._going:
            readable = self._folders([place], place.version)
            lost += [] if readable else [f"{place.directory}, which cannot be read"]
            lost += [f"{one}/{name}" for one in readable for name in sorted(one.extra_files())]
            lost += [
                f"the audio of {s}" for f in readable for s in f.splits if not self._has_copy(f, s)
            ]
        return list(dict.fromkeys(lost))

    def _has_copy(self, folder: Folder, split: str) -> bool:
        entry = folder.splits[split]
        for other in self._folders(self._staying, folder.manifest.version):
            copy = other.splits.get(split)
            if copy and copy.fingerprint in (entry.fingerprint, entry.notes_fingerprint):
                with suppress(DataError):
                    if not other.faults(copy.files, again=True):
                        return True
        return False

    def describe(self, losses: Sequence[str]) -> str:
        titles = [self._versions[place.version].full_title(place.config) for place in self._going]
        titles += [f"the link {link}" for link in self._links]
        titles += [f"the unfinished {leftover.directory}" for leftover in self._leftovers]
        titles += [f"the record of {self._catalog.name}:{version}" for version in self._records]
        freed = self._destination.unshared_bytes([place.directory for place in self._going])
        freed += sum(leftover.size for leftover in self._leftovers)
        parts = [f"Removing {listing(titles)} from {self._catalog.root} frees {size_text(freed)}."]
        if losses:
            parts.append(f"It may be the only copy here of: {listing(losses)}.")
        for version, catalog in self._versions.items():
            going, staying = (self._folders(p, version) for p in (self._going, self._staying))
            notes = {e.fingerprint for f in going if f.config.is_notes for e in f.splits.values()}
            notes -= {e.fingerprint for f in staying for e in f.splits.values()}
            current = filter(catalog.is_current, staying)
            dependent = [f.config.name for f in current if notes & set(f.content.values())]
            if dependent:
                parts.append(
                    f"These were cut from those notes, and will still load: {listing(dependent)}. "
                    "Jitter and new window configs need the notes."
                )
        return " ".join(parts)

    def run(self) -> None:
        destination = self._destination
        passed: dict[Folder, list[FileEntry]] = {}
        for version, catalog in self._versions.items():
            staying = _configs(self._staying, version)
            if staying:  # The notes that go may be all that has told what the version is.
                destination.record(version, catalog.established)
            # Deleting a link changes the identity of a file that another folder shares.
            passed |= {folder: folder.passed_files() for folder in catalog.folders(staying)}
        folders = [place.directory for place in self._going]
        for directory in (*folders, *(one.directory for one in self._leftovers), *self._links):
            destination.erase(directory)
        for folder, files in passed.items():
            folder.remember(files)
        for version in (*self._versions, *self._records):
            destination.record(version, self._remaining_content(version))
        destination.record_folders()
        dataset = self._catalog.root / self._catalog.name
        if isinstance(dataset, Disk) and not self._staying:
            destination.erase(dataset / ".cache")
            with suppress(OSError):
                dataset.file(".config").rmdir()

    def _remaining_content(self, version: str) -> Content:
        """What a version is once folders have gone. NSynth forgets splits that have no folder."""
        staying = _configs(self._staying, version)
        content = self._catalog.register.content(version) if staying else {}
        kept = {key for config in staying for key in content_of(config, {})}
        is_by_split = self._catalog.declared.splits
        return {key: value for key, value in content.items() if key in kept or not is_by_split}


def _configs(places: Sequence[Place], version: str) -> list[Config]:
    return [place.config for place in places if place.version == version]
