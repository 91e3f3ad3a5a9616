"""The one answer to "what is prepared here?", for one version of one dataset.

It changes no prepared data. Only the folders' disposable cache remembers what they have checked.
"""

import fnmatch
from collections.abc import Iterable, Sequence
from functools import cached_property

from nsynth_windowed.config import DATASET, NOTES, VERSION, Config
from nsynth_windowed.errors import DataError, UsageError, call, command, listing, option
from nsynth_windowed.names import BUILT_IN, Dataset, version_numbers
from nsynth_windowed.store.content import DISPUTED, Content, agree, content_of, joined
from nsynth_windowed.store.directory import Directory
from nsynth_windowed.store.folder import Folder, ReplacedError
from nsynth_windowed.store.locations import (
    Place,
    holds_our_files,
    places_in,
    version_directories,
    withdrawn_places,
)
from nsynth_windowed.store.manifest import MANIFEST, repair_advice
from nsynth_windowed.store.register import Register


class Catalog:
    """The folders of one version of a dataset. Each is read once, when it is first needed.

    Args:
        roots: The data folders to look in. Builds write to the first.
        version: A version, a pattern such as "1.*.*", or None for the latest.
    """

    def __init__(self, roots: Sequence[Directory], name: str, version: str | None = None) -> None:
        self.roots, self.root, self.name = tuple(roots), roots[0], name
        self.declared = BUILT_IN.get(name, Dataset())
        self.register = Register(self.root / name)
        self._folders: dict[Config, Folder | DataError | None] = {}
        self.version = self._matching_version(version or "*.*.*")

    def __reduce__(self) -> tuple[object, ...]:
        return Catalog, (self.roots, self.name, self.version)

    def at_version(self, version: str | None) -> Catalog:
        """A new look at the same dataset."""
        return Catalog(self.roots, self.name, version)

    def anew(self) -> Catalog:
        """A new look at the same version."""
        return self.at_version(self.version)

    def _matching_version(self, wanted: str) -> str:
        known = list(self.declared.versions)
        if not known and "*" in wanted:
            known = self.versions or [VERSION]
        if not known and version_numbers(wanted)[:1] != version_numbers(VERSION)[:1]:
            raise UsageError(
                f"{wanted!r} cannot be a version here. Write it like {VERSION[0]}.1.0: the first "
                "number belongs to the window rule, and the second counts revisions of the source."
            )
        matching = fnmatch.filter(known or [wanted], wanted)
        if not matching:
            raise UsageError(f"{self.name} has no version {wanted}. Ask for {listing(known)}.")
        return matching[-1]

    def title(self, config: Config) -> str:
        """The config's name, with the dataset's."""
        return f"{self.name}/{config.name}"

    def full_title(self, config: Config) -> str:
        """The config's name, with the version too where there may be several."""
        return self.title(config) + ("" if self.declared.versions else f":{self.version}")

    def place(self, config: Config) -> Place:
        """Where a build puts the config."""
        return Place(self.root, self.name, config, self.version)

    def directory(self, config: Config) -> Directory:
        return self.place(config).directory

    @cached_property
    def places(self) -> list[Place]:
        """The dataset's folders of every version, whole or not."""
        return [place for root in self.roots for place in places_in(root, self.name)]

    @cached_property
    def withdrawn(self) -> list[Place]:
        """The folders that a replacement in a bucket has taken out of sight, failed or not."""
        return withdrawn_places(self.root, self.name, self.places)

    @property
    def withdrawn_configs(self) -> list[Config]:
        return [place.config for place in self.withdrawn if place.version == self.version]

    @property
    def is_ours(self) -> bool:
        """Whether some folder of this name was made by this package, and not by another builder."""
        return any(p.root.is_remote or holds_our_files(p.directory) for p in self.places)

    @property
    def versions(self) -> list[str]:
        """The versions that have a folder, oldest first."""
        places = [*self.places, *self.withdrawn]
        versions = sorted({place.version for place in places}, key=version_numbers)
        if not versions and self.register.default_config() and self.root.find(0) is None:
            raise DataError(
                f"{self.root} does not list the versions of {self.name}. Give one, as in "
                f"{self.name}:{VERSION}, or put the data there with `nsynth-windowed push`."
            )
        return versions

    @property
    def configs(self) -> list[Config]:
        """The configs that have a folder of this version, whole or not."""
        return list(dict.fromkeys(p.config for p in self.places if p.version == self.version))

    def default_config(self) -> Config:
        """What the dataset's bare name means."""
        stored = (Register(root / self.name).default_config() for root in self.roots)
        config = self.declared.default_config or next(filter(None, stored), None)
        if not config and not self.configs:
            raise self.unknown()
        return config or min(self.configs, key=lambda one: one.is_notes)

    def folder(self, config: Config) -> Folder | None:
        """The config's folder, if there is one, current or not. An error if it cannot be read."""
        self.require_readable([config])
        return next(iter(self.folders([config])), None)

    def require_readable(self, configs: Iterable[Config]) -> None:
        """Raise the error of the first of these configs whose folder is there but unreadable."""
        for found in map(self._folder_or_error, configs):
            if isinstance(found, DataError):
                raise found

    def _folder_or_error(self, config: Config) -> Folder | DataError | None:
        if config not in self._folders:
            try:
                self._folders[config] = self._find(config)
            except ReplacedError:
                raise
            except DataError as error:
                self._folders[config] = error
        return self._folders[config]

    def _find(self, config: Config) -> Folder | None:
        found = []
        for root in self.roots:
            directory = Place(root, self.name, config, self.version).directory
            folder = read_folder(directory, self.recorded)
            if folder and (folder.config, folder.manifest.version) != (config, self.version):
                raise DataError(
                    f"{directory} holds {folder.manifest.full_name}. Move it to the folder of that "
                    "config and version."
                )
            found += [folder] if folder else []
        if len({folder.manifest.fingerprint for folder in found}) > 1:
            raise DataError(
                f"{self.full_title(config)} has different content in {listing(found)}. "
                f"Choose one with {option('data_dir')}."
            )
        if found and not agree(found[0].content, self.recorded):
            self._require_same_record()
        return found[0] if found else None

    def folders(self, configs: Sequence[Config] | None = None) -> list[Folder]:
        """The readable folders of these configs, or of all."""
        found = map(self._folder_or_error, self.configs if configs is None else configs)
        return [folder for folder in found if isinstance(folder, Folder)]

    @cached_property
    def recorded(self) -> Content:
        """What the version is recorded to be."""
        return self._read_record()

    def overlook_damaged_record(self) -> None:
        """Go by the folders alone if the record is damaged, since it is about to be replaced."""
        try:
            self.recorded = self._read_record()
        except DataError:
            self.recorded = {}

    def _read_record(self) -> Content:
        return joined(Register(root / self.name).content(self.version) for root in self.roots)

    def _require_same_record(self) -> None:
        if self._read_record() != self.recorded:
            raise ReplacedError(f"{self.name}:{self.version} is being replaced. Open it again.")

    @cached_property
    def established(self) -> Content:
        """What the version is by its record, and where that is silent, by its notes."""
        notes = self.folders([config for config in self.configs if config.is_notes])
        return _extended(self.recorded, notes)

    def content(self, config: Config) -> Content:
        """What the version is, for a config: by its record, else by notes, else by windows."""
        if content_of(config, {}).keys() <= self.recorded.keys():
            return self.recorded
        # A server that cannot list may have the config all the same.
        return _extended(self.established, self.folders([*self.configs, config]))

    def is_current(self, folder: Folder) -> bool:
        """Whether a folder was cut from the recordings that the version has."""
        return agree(folder.content, self.content(folder.config))

    def prepared(self, config: Config) -> Folder | None:
        """The config's folder, unless it is missing or outdated."""
        folder = self.folder(config)
        return folder if folder and self.is_current(folder) else None

    def folders_with(self, config: Config, split: str) -> list[Folder]:
        """The current folders that have this split's shards, under any subset, _pcm or not.

        First comes the one that the others were linked from.
        """
        alike = [
            one
            for one in dict.fromkeys([*self.configs, config])
            if (one.rule, one.collection) == (config.rule, config.collection)
        ]
        first_subset = self.declared.decoded_into(config, split).subset
        alike.sort(key=lambda one: (one.pcm, one.subset != first_subset))
        return [f for f in self.folders(alike) if split in f.splits and self.is_current(f)]

    def whole_folder_with(self, config: Config, split: str) -> Folder | None:
        """A current folder whose copy of this split passes its check. An error if all fail."""
        folders = self.folders_with(config, split)
        for folder in folders:
            if folder.directory.is_remote or not folder.faults(folder.splits[split].files):
                return folder
        if folders:
            raise folders[0].complaint(folders[0].faults(folders[0].splits[split].files))
        return None

    def note_parts(self, config: Config, split: str) -> list[tuple[Config, str]]:
        """The notes, as (config, split), that a split is cut from, be they prepared or not."""
        if config.is_selection and not self.folders_with(config.notes, split):
            return [(NOTES, part) for part in self.declared.splits]
        return [(config.notes, split)]

    def splits(self, config: Config) -> tuple[str, ...]:
        """The splits that a config has, or would have once built."""
        if self.declared.splits:
            return config.possible_splits
        content = self.content(config)
        present = [split for split in NOTES.possible_splits if content.get(split)]
        if not present:
            self.require_readable(self.configs)
            raise self.unknown()
        return self.splits_among(present, config)

    def splits_among(self, present: Sequence[str], config: Config) -> tuple[str, ...]:
        """The splits that a config has of a dataset that has these."""
        if config.subset and config.subset not in (*present, *self.declared.subsets):
            raise UsageError(
                f"{self.name} has no subset {config.subset!r}, only the splits "
                f"{listing(sorted(present))}. Ask for {self.title(config.replace(subset=None))}."
            )
        return tuple(split for split in config.possible_splits if split in present)

    def unknown(self) -> DataError:
        """The error for a dataset, or a version of one, that has no folder at all."""
        if self.withdrawn_configs:
            return DataError(
                f"{self.name}:{self.version} is being replaced in {self.root}. Wait for that, or "
                "if it has failed, run it again."
            )
        known = [f"{self.name}:{version}" for version in self.versions]
        others = (catalog for root in self.roots for catalog in dataset_catalogs(root))
        known = known or [catalog.name for catalog in others if catalog.is_ours]
        return DataError(
            f"There is no dataset {self.name}:{self.version} in {listing(self.roots)} (prepared "
            f"there: {listing(known) or 'nothing'}). Check the name and the data folder, or make "
            f"it with {call('build', Config().name, source='FOLDER', name=self.name)}."
        )

    def missing(self, config: Config, advice: str) -> DataError:
        """The error for a config that is not prepared. A URL has advice of its own."""
        for folder in self.folders([config]):
            return self.outdated(folder)
        if config in self.withdrawn_configs or not (self.declared.splits or self.configs):
            return self.unknown()
        others = [folder.config for folder in self.folders() if self.is_current(folder)]
        notes = [one for one in others if one.is_notes and one.collection == config.collection]
        if self.root.is_remote and not notes:
            advice = "Check the URL. If an upload has failed, run that again."
        elif self.root.is_remote:
            nearest = min(notes, key=lambda one: one.subset != config.subset)
            advice = (
                "Windows are cut from `notes` on a local disk. Fetch them with "
                f"`{command('pull', self.full_title(nearest), self.root)}`, and leave out "
                f"{option('data_dir')}."
            )
        return DataError(
            f"{self.full_title(config)} is not prepared in {listing(self.roots)}. "
            f"Prepared there: {listing(c.name for c in others) or 'nothing of it'}. {advice}"
        )

    def outdated(self, folder: Folder) -> DataError:
        """The error for a folder that is not current."""
        content = self.content(folder.config)
        if any(content[key] == DISPUTED for key in folder.content):
            rivals = [other for other in self.folders() if not agree(other.content, folder.content)]
            return DataError(
                f"{folder} has other recordings than {listing(rivals, 3)}, and nothing records "
                f"which are those of {self.name}:{self.version}. Remove the wrong folders, or "
                "open one by its path."
            )
        return DataError(
            f"{folder} is outdated: {self.name}:{self.version} now has other recordings than it "
            f"was cut from. With {option('overwrite', True)}, copy it again, or build it from the "
            "current notes or source. "
            f"If all the version's folders were replaced by hand, delete "
            f"{self.register.content_file(self.version)}."
        )


def _extended(known: Content, folders: Sequence[Folder]) -> Content:
    """What is known, and what those folders add that agree with it."""
    return joined(folder.content for folder in folders if agree(folder.content, known)) | known


def read_folder(directory: Directory, recorded: Content) -> Folder | None:
    """The folder in a version's place. While a commit is under way, the one that is recorded."""
    first = None
    # A commit that begins after the first look has moved the recorded folder aside by the second.
    for _ in range(2):
        for candidate in version_directories(directory):
            folder = _read_manifest(candidate)
            if not folder or agree(folder.content, recorded):
                return folder
            first = first or folder
    return first


def _read_manifest(directory: Directory) -> Folder | None:
    try:
        return Folder(directory)
    except OSError as error:
        is_missing = isinstance(error, FileNotFoundError)
        if is_missing and directory.is_remote:
            return None  # An upload writes its manifest last.
        names = directory.find(0)
        if is_missing and names and MANIFEST not in names:
            raise DataError(f"{directory}/{MANIFEST} is missing. {repair_advice()}") from None
        if is_missing and (names or directory not in version_directories(directory)):
            raise ReplacedError(f"{directory} is being replaced. Open it again.") from None
        raise DataError(
            f"{directory} cannot be read ({error.strerror}). Check what it is or links to, or ask "
            "its owner for access."
        ) from None


def dataset_catalogs(root: Directory) -> list[Catalog]:
    """One for each name in a data folder, ours or not. NSynth's is there even if none is listed."""
    paths = root.find(3 if root.is_remote else 0) or ()
    names = {DATASET, *(path.partition("/")[0] for path in paths)}
    return [Catalog([root], name, VERSION) for name in sorted(names)]
