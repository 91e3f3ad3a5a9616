"""The one builder behind `tfds build`, `tfds.load` and `tfds.data_source`, for all our datasets."""

import functools
import os
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import tensorflow_datasets as tfds
import tree
from etils import epath

from nsynth_windowed.config import DATASET, VERSION, Config, parse_config
from nsynth_windowed.errors import DataError, option
from nsynth_windowed.progress import say
from nsynth_windowed.sources.nsynth import official, official_files
from nsynth_windowed.store.catalog import Catalog
from nsynth_windowed.store.directory import Directory, PathLike, is_url
from nsynth_windowed.store.folder import Folder, despite_replacement
from nsynth_windowed.store.locations import data_roots, directory_at, work_root
from nsynth_windowed.store.resolver import FolderCatalog
from nsynth_windowed.tfds_bridge import card, flags, internals
from nsynth_windowed.tfds_bridge.data_source import DataSource
from nsynth_windowed.tfds_bridge.gfile import GfileDirectory, is_for_tensorflow
from nsynth_windowed.tfds_bridge.slices import require_no_leak, slices_of, split_names
from nsynth_windowed.write import report
from nsynth_windowed.write.build import build


@functools.cache
def builder_config(config: Config) -> Any:
    return tfds.core.BuilderConfig(name=config.name, description=config.description)


def url_infos(*subsets: str | None) -> dict[str, Any]:
    """What `tfds build --download_only` fetches for these subsets."""
    remotes = [remote for subset in subsets for remote in official_files.remote_files(subset)]
    return {r.urls[0]: internals.url_info(r.size, r.sha256, r.name) for r in remotes}


def readable_directory(location: PathLike) -> Directory:
    """The folder at a path or URL, as `tfds.load` reads it."""
    if is_for_tensorflow(location):
        return GfileDirectory(os.fspath(location).rstrip("/"))
    return directory_at(location)


def readable_roots(data_dir: PathLike | None) -> list[Directory]:
    given = data_dir or os.environ.get("TFDS_DATA_DIR")
    return [readable_directory(given)] if given and is_url(given) else data_roots(data_dir)


class _KeptPath(epath.gpath.PosixGPath):
    """A builder's `data_path` that TFDS must not delete."""

    def rmtree(self, missing_ok: bool = False) -> None:
        """`tfds build --overwrite` calls this first. The build then replaces the folder itself."""


class _UrlPath(_KeptPath):
    """One at a URL, which TFDS must not look at either."""

    def exists(self) -> bool:
        return False


class WindowedBuilder(internals.FileReaderBuilder, skip_registration=True):  # type: ignore[call-arg]
    """A config of a dataset. All that it knows comes from the catalog and the manifest.

    Args:
        fingerprint: Refuse to read any split that this fingerprint does not cover.
        dataset: The name of a dataset of the user's own.
        builder_dir: A prepared folder, in place of a name and a data folder.
    """

    VERSION = tfds.core.Version(VERSION)
    url_infos: dict[str, Any] | None = None

    def __init__(
        self,
        *,
        config: Any = None,
        version: Any = None,
        data_dir: PathLike | None = None,
        file_format: Any = None,
        fingerprint: str | None = None,
        dataset: str = DATASET,
        builder_dir: PathLike | None = None,
    ) -> None:
        # tfds.data_source asks for ArrayRecord by itself, as the enum. A user's flag is a string.
        if file_format is not tfds.core.FileFormat.ARRAY_RECORD:
            flags.require_tfrecord(file_format)
        self._fingerprint = fingerprint
        self._directory = readable_directory(builder_dir) if builder_dir else None
        config, _, pinned = (getattr(config, "name", config) or "").partition(":")
        version = pinned or version
        if self._directory:
            manifest = FolderCatalog(self._directory).only.manifest
            dataset, config, version = manifest.name, manifest.config, manifest.version
        wanted = None if version == "experimental_latest" else version and str(version)
        catalog = Catalog(readable_roots(data_dir), dataset, wanted)
        self.VERSION = tfds.core.Version(catalog.version)
        self.name, self.recipe = (
            dataset,
            parse_config(config) if config else catalog.default_config(),
        )
        super().__init__(config=self.recipe.name, version=catalog.version, data_dir=data_dir)
        self.url_infos = url_infos(self.recipe.subset) if catalog.declared.splits else None
        self._original_state = {
            "config": self.recipe.name,
            "version": str(self.version),
            "data_dir": data_dir and str(self._roots[0]),
            "fingerprint": fingerprint,
            "dataset": dataset,
            "builder_dir": self._directory and str(self._directory),
        }

    @classmethod
    def get_builder_config(cls, name: str, version: Any = None) -> Any:
        return builder_config(parse_config(name))

    def _build_data_dir(self, given_data_dir: PathLike | None) -> tuple[str, str]:
        self._roots = readable_roots(given_data_dir)
        self._found: Folder | None = None
        with suppress(DataError):  # `tfds build --overwrite` must get as far as mending it.
            self._found = despite_replacement(self._find)
        if self._directory:
            return str(self._directory), str(self._directory)
        place = f"/{self.name}/{self.recipe.name}/{self.version}"
        location = str(self._found or f"{self._roots[0]}{place}")
        return location.removesuffix(place), location

    def _catalog(self) -> Catalog:
        if self._directory:
            return FolderCatalog(self._directory)
        return Catalog(self._roots, self.name, str(self.version))

    def _find(self) -> Folder | None:
        return self._catalog().prepared(self.recipe)

    @property
    def data_path(self) -> Any:
        if is_url(self.data_dir):
            return _UrlPath(self.data_dir)
        return _KeptPath(self.data_dir) if flags.is_tfds_build() else super().data_path

    @property
    def data_dir_root(self) -> Any:
        return _UrlPath(self._data_dir_root) if is_url(self.data_dir) else super().data_dir_root

    def _info(self) -> Any:
        like = self._found
        if not like and not (catalog := self._catalog()).declared.splits:
            catalog.splits(self.recipe)  # Refuses a subset or a dataset that does not exist.
            like = next(filter(catalog.is_current, catalog.folders()), None)
            if not like:
                raise catalog.missing(self.recipe, f"Check {option('data_dir')}.")
        schema, kind = official.schema_and_kind(self.recipe)
        if like:
            schema, kind = like.schema, like.manifest.origin.kind
        schema.require_fit(self.recipe)
        info = card.dataset_info(self, schema, self.recipe, kind)
        if self._found:
            info.describe(self._found.manifest, str(self._found))
        return info

    def is_prepared(self) -> bool:
        if self._found and is_url(self.data_dir):
            return True
        try:
            return despite_replacement(self._find) is not None
        except DataError:
            return True  # Damaged: `tfds build --overwrite` replaces it, and all else reports it.

    def download_and_prepare(
        self,
        *,
        download_dir: Any = None,
        download_config: Any = None,
        file_format: Any = None,
        permissions: Any = None,
    ) -> None:
        """Build the config, in place of TFDS's own way, which takes no lock and cannot resume.

        At a URL this builds only if it is given a `download_config`, as `tfds build` gives it.
        """
        if internals.is_mocked() or self._directory:
            return
        flags.require_tfrecord(file_format)
        if self._roots[0].is_remote and download_config is None:
            self._prepared()
            return
        root, download_config = self._roots[0], download_config or tfds.download.DownloadConfig()
        # TensorFlow's own file systems are only for reading.
        roots = [directory_at(str(root))] if root.is_remote else self._roots
        with flags.callers_words():
            work = work_root(root)
            request = flags.request_from(
                self.name, self.recipe, work.path, download_dir, download_config
            )
            folder = build(Catalog(roots, self.name, str(self.version)), work, request)
        if permissions and not root.is_remote:
            _grant(folder, permissions)
        self._take(folder)
        say(report.build_report(folder), sys.stdout)

    def _download_and_prepare(self, dl_manager: Any, download_config: Any = None) -> None:
        self.download_and_prepare(download_config=download_config)

    def _take(self, folder: Folder) -> None:
        """Describe this folder, which may be newer than the builder."""
        if not self._found or self._found.manifest_bytes != folder.manifest_bytes:
            self.info.describe(folder.manifest, str(folder))
        self._found, self._data_dir = folder, str(folder)

    def _prepared(self) -> Folder:
        folder = self._found if self._found and is_url(self.data_dir) else self._find()
        if not folder:
            advice = f"Check {option('data_dir')}, or allow download=True."
            raise self._catalog().missing(self.recipe, advice)
        self._take(folder)
        return folder

    def _for_each(self, split: Any, open_one: Callable[[Folder, Any], Any]) -> Any:
        def open_all() -> Any:
            folder = self._prepared()
            wanted = {name: name for name in folder.splits} if split is None else split
            read = split_names(folder, self.info, tree.flatten(wanted))
            if self._fingerprint is not None:
                folder.require_fingerprint(self._fingerprint, read)
            require_no_leak(folder, self.info, tree.flatten(wanted))
            return tree.map_structure(functools.partial(open_one, folder), wanted)

        return despite_replacement(open_all)

    def as_dataset(
        self,
        split: Any = None,
        *,
        batch_size: int | None = None,
        shuffle_files: bool = False,
        decoders: Any = None,
        read_config: Any = None,
        as_supervised: bool = False,
    ) -> Any:
        """As TFDS's, but faster and better shuffled, and hosts share examples and not files."""
        from nsynth_windowed.tfds_bridge import reader

        read_config = read_config or tfds.ReadConfig()
        settings = {
            "batch_size": batch_size,
            "shuffle_files": shuffle_files,
            "decoders": decoders,
            "read_config": read_config,
            "as_supervised": as_supervised,
        }
        if internals.is_mocked():
            return super().as_dataset(split=split, **settings)
        flags.require_tfrecord(read_config.file_format)

        def read(folder: Folder, one: Any) -> Any:
            slices = slices_of(folder, self.info, one, read_config.input_context)
            return reader.read(self.info, slices, **settings)

        return self._for_each(split, read)

    def as_data_source(
        self,
        split: Any = None,
        *,
        decoders: Any = None,
        deserialize_method: Any = tfds.decode.DeserializeMethod.DESERIALIZE_AND_DECODE,
        file_format: Any = None,
    ) -> Any:
        """As TFDS's, but over the TFRecord shards."""
        if internals.is_mocked():
            return super().as_data_source(
                split, decoders=decoders, deserialize_method=deserialize_method
            )
        flags.require_tfrecord(file_format)

        def open_one(folder: Folder, one: Any) -> DataSource:
            slices = slices_of(folder, self.info, one)
            return DataSource(self.info, one, slices, decoders, deserialize_method)

        return self._for_each(split, open_one)


def _grant(folder: Folder, permissions: Any) -> None:
    """Give a folder TFDS's `Permissions`. Its files stay read-only."""
    for path in (folder.disk.path, *folder.disk.path.iterdir()):
        if permissions.owner or permissions.group:
            shutil.chown(path, permissions.owner, permissions.group)
        if permissions.mode is not None:
            path.chmod(permissions.mode if path.is_dir() else permissions.mode & 0o444)
