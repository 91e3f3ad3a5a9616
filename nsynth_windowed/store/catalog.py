"""The one answer to "what is prepared here?", for one version of one dataset."""

import fnmatch
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from nsynth_windowed.config import (
    DATASET,
    SPLITS,
    VERSION,
    Config,
    stored_config,
    version_numbers,
)
from nsynth_windowed.errors import DataError, UsageError, call, command, listing, option
from nsynth_windowed.store.bucket import Bucket
from nsynth_windowed.store.cache import Cache
from nsynth_windowed.store.directory import Directory, Disk, PathLike, is_url, local_path
from nsynth_windowed.store.folder import Folder, ReplacedError
from nsynth_windowed.store.manifest import MANIFEST, repair_advice

# Where TFDS keeps a dataset's default config, and beside it our list for servers that cannot list.
_SETTINGS, _DEFAULT_FILE, _LIST_FILE = ".config", "metadata.json", "prepared.json"
# Where a folder lies for the instant in which a new one takes its place.
REPLACED = "replaced"
_HOME_FOLDER = "~/tensorflow_datasets"


class Listed(NamedTuple):
    """A folder that is there, whole or not."""

    root: Directory
    config: Config
    version: str


def directory_at(location: PathLike) -> Directory:
    """The folder that a path or a URL names."""
    return Bucket.at(os.fspath(location)) if is_url(location) else Disk(local_path(location))


def data_root(data_dir: PathLike | None) -> Directory:
    """The data folder, with the default that TFDS has."""
    return directory_at(data_dir or os.environ.get("TFDS_DATA_DIR") or _HOME_FOLDER)


def work_root(work_dir: PathLike | None) -> Disk:
    """The local data folder that holds the notes while a build writes to a URL."""
    root = data_root(work_dir)
    return root if isinstance(root, Disk) else Disk(local_path(work_dir or _HOME_FOLDER))


def folder_at(directory: Directory) -> Folder:
    """The prepared folder at a path or URL, or the latest version in it."""
    names = directory.find(0)
    if names is not None and MANIFEST not in names and not holds_our_files(directory):
        versions = {path.partition("/")[0] for path in directory.find(1) or ()}
        versions = set(filter(version_numbers, versions))
        if versions:
            directory = directory / max(versions, key=version_numbers)
    try:
        place = _local_place(directory) if isinstance(directory, Disk) else None
        return Folder(place or directory)
    except FileNotFoundError:
        if holds_our_files(directory):
            raise DataError(f"{directory}/{MANIFEST} is missing. {repair_advice()}") from None
    except NotADirectoryError:
        pass
    raise DataError(
        f"{directory} is not a prepared folder. Give the one that holds {MANIFEST}, "
        f"or a name such as {DATASET}/{Config().name}."
    )


def staging_name(version: str) -> str:
    """The hidden folder beside a version in which that version is built."""
    return f".{version}.staging"


class Catalog:
    """The folders of one version of a dataset. Each is read once, when it is first needed.

    Args:
        roots: The data folders to look in. Builds write to the first.
        version: A version, a pattern such as "1.*.*", or None for the latest.
    """

    def __init__(self, roots: Sequence[Directory], name: str, version: str | None = None) -> None:
        self.roots, self.root, self.name = tuple(roots), roots[0], name
        self._folders: dict[Config, Folder | DataError | None] = {}
        self.version = self._resolve(version or "*.*.*")

    def __reduce__(self) -> tuple[object, ...]:
        return Catalog, (self.roots, self.name, self.version)

    def at_version(self, version: str | None) -> "Catalog":
        """A new look at the same dataset."""
        return Catalog(self.roots, self.name, version)

    def _resolve(self, wanted: str) -> str:
        major = VERSION.split(".")[0]
        known = [VERSION]
        if not self.is_official and "*" in wanted:
            known = self.versions or known
        elif not self.is_official and version_numbers(wanted)[:1] == (int(major),):
            known = [wanted]
        matching = fnmatch.filter(known, wanted)
        if matching:
            return matching[-1]
        if self.is_official or "*" in wanted:
            raise UsageError(f"{self.name} has no version {wanted}. Ask for {listing(known)}.")
        raise UsageError(
            f"{wanted!r} cannot be a version here. Write it like {major}.1.0: the first "
            "number belongs to the window rule, and the second counts revisions of the source."
        )

    @property
    def is_official(self) -> bool:
        return self.name == DATASET

    def title(self, config: Config) -> str:
        """The config's name, with the dataset's."""
        return f"{self.name}/{config.name}"

    def full_title(self, config: Config) -> str:
        """The config's name, with the version too where there may be several."""
        return self.title(config) if self.is_official else f"{self.title(config)}:{self.version}"

    def directory(self, config: Config) -> Directory:
        """Where a build puts the config."""
        return self.root / self.name / config.name / self.version

    @cached_property
    def cache(self) -> Cache:
        return self._cache_at(self.root)

    def _cache_at(self, root: Directory) -> Cache:
        return Cache(self.name, root.file(self.name) if isinstance(root, Disk) else None)

    @cached_property
    def listed(self) -> list[Listed]:
        """The dataset's folders of every version."""
        found = []
        for root in self.roots:
            for config_name, version in sorted(_version_folders(root / self.name) or ()):
                config = stored_config(config_name)
                if config and version_numbers(version)[:1] == version_numbers(VERSION)[:1]:
                    found.append(Listed(root, config, version))
        return found

    @property
    def versions(self) -> list[str]:
        """The versions that have a folder, oldest first."""
        versions = sorted({entry.version for entry in self.listed}, key=version_numbers)
        if not versions and self.root.is_remote and self._stored_default():
            raise DataError(
                f"{self.root} does not list the versions of {self.name}. Give one, as in "
                f"{self.name}:{VERSION}, or put the data there with `nsynth-windowed push`."
            )
        return versions

    @property
    def configs(self) -> list[Config]:
        """The configs that have a folder of this version, whole or not."""
        listed = [entry.config for entry in self.listed if entry.version == self.version]
        added = [config for config, folder in self._folders.items() if folder]
        return list(dict.fromkeys(listed + added))

    def add(self, folder: Folder) -> None:
        """Take a folder that a build has just made for its config's, wherever it lies."""
        self._folders[folder.config] = folder

    def forget(self, config: Config) -> None:
        """Take a config's folder for absent, since it is about to be made again."""
        self._folders[config] = None

    def folder(self, config: Config) -> Folder | None:
        """The config's folder, if there is one, current or not. An error if it cannot be read."""
        if config not in self._folders:
            try:
                self._folders[config] = self._find(config)
            except ReplacedError:
                raise
            except DataError as error:
                self._folders[config] = error
        found = self._folders[config]
        if isinstance(found, DataError):
            raise found
        return found

    def _find(self, config: Config) -> Folder | None:
        found = [folder for root in self.roots if (folder := self._open(root, config))]
        if len({folder.manifest.fingerprint for folder in found}) > 1:
            raise DataError(
                f"{self.full_title(config)} has different content in {listing(found)}. "
                f"Choose one with {option('data_dir')}."
            )
        return found[0] if found else None

    def _open(self, root: Directory, config: Config) -> Folder | None:
        directory = root / self.name / config.name / self.version
        place = _local_place(directory) if isinstance(directory, Disk) else directory
        if place is None:
            return None
        try:
            folder = Folder(place, self._cache_at(root))
        except FileNotFoundError:
            if place.is_remote:
                return None  # An upload writes its manifest last.
            if MANIFEST in (place.find(0) or [MANIFEST]):
                raise ReplacedError(f"{directory} is being replaced. Open it again.") from None
            raise DataError(f"{directory}/{MANIFEST} is missing. {repair_advice()}") from None
        except OSError as error:
            raise DataError(
                f"{directory} is unreadable ({error.strerror}). Ask its owner for access."
            ) from None
        if (folder.config, folder.manifest.version) != (config, self.version):
            raise DataError(
                f"{directory} holds {folder.manifest.full_name}. Move it to the folder of that "
                "config and version."
            )
        return folder

    def folders(self, rule: str | None = None) -> list[Folder]:
        """The folders that can be read. A damaged one must not stop work on the others."""
        found = []
        for config in self.configs:
            try:
                found.append(self.folder(config) if rule in (None, config.rule) else None)
            except ReplacedError:
                raise
            except DataError:
                continue
        return [folder for folder in found if folder]

    def prepared(self, config: Config) -> Folder | None:
        """The config's folder, unless it is missing or was cut from other notes than those here."""
        folder = self.folder(config)
        return folder if folder and self.is_current(folder) else None

    def is_current(self, folder: Folder) -> bool:
        """Whether a folder has the recordings that the notes here have, if there are any."""
        for split, entry in folder.splits.items():
            notes = self._with_split(folder.config.notes, split)
            if notes and notes[0].splits[split].fingerprint != entry.notes_fingerprint:
                return False
        return True

    def holders(self, config: Config, split: str) -> list[Folder]:
        """The current folders that have this split's shards, under any subset, _pcm or not."""
        return list(filter(self.is_current, self._with_split(config, split)))

    def _with_split(self, config: Config, split: str) -> list[Folder]:
        """Those folders, current or not. First comes the one that the others were linked from."""
        first_subset = config.collection or (split if self.is_official else None)
        if self.root.is_remote:
            with suppress(DataError):
                self.folder(config)  # A server that cannot list may have it all the same.
        found = [
            folder
            for folder in self.folders(config.rule)
            if folder.config.collection == config.collection and split in folder.splits
        ]
        return sorted(found, key=lambda f: (f.config.pcm, f.config.subset != first_subset))

    def whole_holder(self, config: Config, split: str) -> Folder | None:
        """The first holder whose copy of the split passes its check. An error if all fail."""
        failures = []
        for folder in self.holders(config, split):
            try:
                folder.require_whole(folder.splits[split].files)
                return folder
            except ReplacedError:
                raise
            except DataError as error:
                failures.append(error)
        if failures:
            raise failures[0]
        return None

    def splits(self, config: Config) -> tuple[str, ...]:
        """The splits that a config has, or would have once built."""
        if self.is_official:
            return (config.subset,) if config.subset in SPLITS else SPLITS
        with suppress(DataError):
            self.folder(config)  # A server that cannot list may have it all the same.
        folders = list(filter(self.is_current, self.folders()))
        present = {split for folder in folders for split in folder.splits}
        if not present:
            for unreadable in self.configs:
                self.folder(unreadable)
            raise self.unknown()
        if config.subset and config.subset not in present:
            raise UsageError(
                f"{self.name} has no subset {config.subset!r}, only the splits "
                f"{listing(sorted(present))}. Ask for {self.title(config.replace(subset=None))}."
            )
        return tuple(s for s in SPLITS if s in present and config.subset in (None, s))

    def unknown(self) -> DataError:
        """The error for a dataset, or a version of one, that has no folder at all."""
        known = [f"{self.name}:{version}" for version in self.versions]
        known = known or [name for root in self.roots for name in dataset_names(root)]
        return DataError(
            f"There is no dataset {self.name}:{self.version} in {listing(self.roots)} (prepared "
            f"there: {listing(known) or 'nothing'}). Check the name and the data folder, or make "
            f"it with {call('build', Config().name, source='FOLDER', name=self.name)}."
        )

    def missing(self, config: Config, advice: str) -> DataError:
        """The error for a config that is not prepared. At a URL, the advice is to pull."""
        if not self.is_official and not self.configs:
            return self.unknown()
        others = [f.config for f in self.folders() if self.is_current(f)]
        if self.root.is_remote:
            notes = [c for c in others if c.is_notes and c.collection == config.collection]
            nearest = min(notes, key=lambda c: c.subset != config.subset, default=config.notes)
            advice = (
                "Windows are cut from `notes` on a local disk. Fetch them with "
                f"`{command('pull', self.full_title(nearest), self.root)}`, and leave out "
                f"{option('data_dir')}."
            )
        stale = " with the notes that are there" if config in self.configs else ""
        return DataError(
            f"{self.full_title(config)} is not prepared in {listing(self.roots)}{stale}. "
            f"Prepared there: {listing(c.name for c in others) or 'nothing of it'}. {advice}"
        )

    def default_config(self) -> Config:
        """What the dataset's bare name means."""
        if self.is_official:
            return Config()
        config = self._stored_default() or min(self.configs, key=lambda c: c.is_notes, default=None)
        if not config:
            raise self.unknown()
        return config

    def _stored_default(self) -> Config | None:
        for root in self.roots:
            with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
                settings = json.loads((root / self.name / _SETTINGS).read(_DEFAULT_FILE))
                return stored_config(settings["default_config_name"])
        return None

    def record_change(self, offered_default: Config | None = None) -> None:
        """Bring the dataset's own two files up to date, after folders have come or gone.

        The first window config becomes the default. Until there is one, `notes` is.
        """
        now = Catalog([self.root], self.name, self.version)
        settings = self.root / self.name / _SETTINGS
        if not now.listed:
            settings.delete([_DEFAULT_FILE, _LIST_FILE])
            return
        present = [entry.config for entry in now.listed]
        preferred = [now._stored_default(), offered_default, *present]
        candidates = [config for config in preferred if config and config in present]
        window_configs = [config for config in candidates if not config.is_notes]
        default = Config() if self.is_official else (window_configs or candidates)[0]
        contents = {
            _DEFAULT_FILE: {"default_config_name": default.name},
            _LIST_FILE: [f"{entry.config.name}/{entry.version}" for entry in now.listed],
        }
        for name, value in contents.items():
            content = json.dumps(value).encode()
            with suppress(FileNotFoundError):
                if settings.read(name) == content:
                    continue
            settings.write(name, [content])


def dataset_names(root: Directory) -> list[str]:
    """The datasets of ours in a data folder. A server that cannot list shows only NSynth."""
    if isinstance(root, Disk):
        names = sorted(root.find(0))
        return [name for name in names if is_ours(Catalog([root], name, VERSION))]
    paths = root.find(3)
    if paths is None:
        return [DATASET] if _version_folders(root / DATASET) else []
    return sorted({path.split("/")[0] for path in paths if path.endswith(f"/{MANIFEST}")})


def is_ours(catalog: Catalog) -> bool:
    """Whether some folder of this name was made by this package, and not by another builder."""
    return any(
        root.is_remote or holds_our_files(root / catalog.name / config.name / version)
        for root, config, version in catalog.listed
    )


def holds_our_files(directory: Directory) -> bool:
    """Whether a folder was made by this package, be it whole or not."""
    if any(
        name.endswith((".windows.arrow", ".recordings.arrow")) for name in directory.find(0) or ()
    ):
        return True
    with suppress(OSError):
        return b'"notes_fingerprint"' in directory.read(MANIFEST)
    return False


def _version_folders(dataset: Directory) -> set[tuple[str, str]] | None:
    """The (config, version) of each folder in a dataset's folder."""
    if isinstance(dataset, Disk):
        found = set()
        for config in dataset.find(0):
            with suppress(OSError):
                for name in os.listdir(dataset.file(config)):
                    version = name.removeprefix(".").removesuffix(".staging")
                    if version_numbers(version) and _local_place(dataset / config / version):
                        found.add((config, version))
        return found
    paths = dataset.find(2)
    if paths is not None:
        folders = [path.rpartition("/")[0] for path in paths if path.endswith(f"/{MANIFEST}")]
    else:
        try:
            folders = json.loads((dataset / _SETTINGS).read(_LIST_FILE))
        except (FileNotFoundError, ValueError):
            return None
    return {(parts[0], parts[-1]) for parts in (str(folder).split("/") for folder in folders)}


def _local_place(directory: Disk) -> Disk | None:
    """Where a version's files are, if it has any: in place, or just moved aside by a build."""
    if directory.find(0):
        return directory
    target = directory.path.resolve() if os.path.islink(directory.path) else directory.path
    aside = Disk(target.with_name(staging_name(target.name)) / REPLACED)
    return next((place for place in (aside, directory) if place.find(0)), None)
