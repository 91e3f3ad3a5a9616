"""The one resolver: from any spelling of a name to a catalog and a config."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatch

from nsynth_windowed.config import DATASET, VERSION, Config, parse_config
from nsynth_windowed.errors import DataError, UsageError, option
from nsynth_windowed.names import BUILT_IN, NameParts, parse_name, version_numbers
from nsynth_windowed.store.catalog import Catalog, read_folder
from nsynth_windowed.store.content import Content
from nsynth_windowed.store.directory import Directory, PathLike, is_url, local_path
from nsynth_windowed.store.folder import Folder
from nsynth_windowed.store.locations import (
    directory_at,
    holds_our_files,
    place_of,
    version_directories,
)
from nsynth_windowed.store.manifest import MANIFEST
from nsynth_windowed.store.register import Register

Name = PathLike | Config


@dataclass(frozen=True)
class Address:
    """What a name means. It need not be prepared.

    Attributes:
        catalog: Of the version that the name gives, or else of the latest.
        named_config: None if the name is that of a dataset.
    """

    catalog: Catalog
    named_config: Config | None
    names_version: bool = True

    @property
    def config(self) -> Config:
        return self.named_config or self.catalog.default_config()

    def prepared(self) -> Folder:
        """The config's folder, which must be there."""
        folder = self.catalog.prepared(self.config)
        if not folder:
            raise self.catalog.missing(self.config, f"Check {option('data_dir')}, or build it.")
        return folder

    def covers(self, config: Config | None, version: str | None) -> bool:
        """Whether the name takes in a folder. A dataset's bare name takes in all versions."""
        if self.named_config:
            return (config, version) == (self.named_config, self.catalog.version)
        return not self.names_version or version == self.catalog.version


class FolderCatalog(Catalog):
    """The catalog of one folder that is given by its path or URL, wherever that lies."""

    def __init__(self, given: Directory) -> None:
        self._directory = _latest_in(given)
        self._given_place = place = place_of(self._directory)
        self.recorded = self._read_record()
        is_ours = given.is_remote or any(map(holds_our_files, version_directories(self._directory)))
        folder = read_folder(self._directory, self.recorded) if is_ours else None
        if not folder:
            raise DataError(
                f"{given} is not a prepared folder. Give the one that holds {MANIFEST}, "
                f"or a name such as {DATASET}/{Config().name}."
            )
        self.only, manifest = folder, folder.manifest
        super().__init__([place.root if place else given], manifest.name, manifest.version)
        self.places = [self.place(folder.config)]
        if not self.is_current(folder):
            self._require_same_record()
            raise self.outdated(folder)

    def __reduce__(self) -> tuple[object, ...]:
        return FolderCatalog, (self._directory,)

    def _read_record(self) -> Content:
        place = self._given_place
        return Register(place.root / place.name).content(place.version) if place else {}

    def _find(self, config: Config) -> Folder | None:
        return self.only if config == self.only.config else None


def resolve(name: Name, roots: Sequence[Directory]) -> Address:
    """What is to be read: `dataset[/config][:version]`, a config, or a folder's path or URL.

    Text that could be a name or a path is a path only if there is no such dataset.
    """
    parts = name_parts(name)
    if parts and (not os.path.isdir(str(name)) or _exists(parts.dataset, roots)):
        return _address(roots, parts)
    assert not isinstance(name, Config)
    catalog = FolderCatalog(directory_at(name))
    return Address(catalog, catalog.only.config)


def resolve_place(name: Name, roots: Sequence[Directory]) -> Address:
    """What is to be changed, whole or not. A path means its place in its own data folder.

    Text that could be a name or a path is a name.
    """
    parts = name_parts(name)
    if parts:
        return _address(roots, parts)
    assert not isinstance(name, Config)
    directory = _latest_in(directory_at(name))
    place = place_of(directory)
    if not place:
        raise UsageError(
            f"{directory} does not lie in a data folder as <dataset>/<config>/<version>. Give a "
            f"name such as {DATASET}/{Config().name}, and {option('data_dir')}."
        )
    return Address(Catalog([place.root], place.name, place.version), place.config)


def resolve_for_build(
    config: Name, roots: Sequence[Directory], name: str | None, version: str | None
) -> Address:
    """What is to be built. The dataset and the version may be given apart from the config."""
    parts = name_parts(config)
    if parts and not parts.config and (name or not _exists(parts.dataset, roots)):
        parse_config(parts.dataset)  # A bare word that names no dataset is a bad config.
    if parts:
        is_config_alone = not str(config).startswith(f"{parts.dataset}/") and parts.config
        dataset = name if is_config_alone and name is not None else parts.dataset
        parts = NameParts(dataset, parts.config, parts.version or version)
        address = _address(roots, parts)
    else:
        address = resolve_place(config, roots)
    catalog = address.catalog
    if name not in (None, catalog.name) or not fnmatch(catalog.version, version or "*"):
        raise UsageError(
            f"{config} contradicts {option('name')} or {option('version')}. Give only one."
        )
    return address


def is_prepared(source: Name, roots: Sequence[Directory]) -> bool:
    """Whether a source means prepared data. A user's own files go first."""
    if isinstance(source, Config) or is_url(source):
        return True
    if local_path(source).exists():
        return holds_our_files(_latest_in(directory_at(source)))
    parts = name_parts(source)
    return bool(parts and (parts.dataset in BUILT_IN or Catalog(roots, parts.dataset).is_ours))


def _exists(dataset: str, roots: Sequence[Directory]) -> bool:
    return dataset in BUILT_IN or bool(Catalog(roots, dataset, VERSION).places)


def name_parts(name: Name) -> NameParts | None:
    """The parts of a name, or None for a path."""
    if isinstance(name, Config):
        return NameParts(DATASET, name.name, None)
    if not isinstance(name, str):
        return None
    # TFDS writes a name as a path, with a slash before the version.
    as_in_tfds = re.fullmatch(r"([^/]+/[^/]+)/(?:([0-9.]+)/?)?", name)
    if as_in_tfds and not os.path.exists(name):
        return parse_name(":".join(filter(None, as_in_tfds.groups())))
    return parse_name(name)


def _address(roots: Sequence[Directory], parts: NameParts) -> Address:
    catalog = Catalog(roots, parts.dataset, parts.version)
    config = parse_config(parts.config) if parts.config else None
    return Address(catalog, config, names_version=bool(parts.version))


def _latest_in(directory: Directory) -> Directory:
    """A version's folder as it is, and for a config's folder, its latest version."""
    if place_of(directory) or MANIFEST in (directory.find(0) or ()):
        return directory
    paths = directory.find(1 if directory.is_remote else 0) or ()
    versions = set(filter(version_numbers, (path.partition("/")[0] for path in paths)))
    return directory / max(versions, key=version_numbers) if versions else directory
