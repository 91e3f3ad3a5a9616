"""One version of one dataset in a TFDS data folder, with all of its configs."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nsynth_windowed.config import DATASET, SPLITS, VERSION, Config, WindowConfig, parse_config
from nsynth_windowed.errors import DataError, UsageError, listing
from nsynth_windowed.store.files import whole_file
from nsynth_windowed.store.folder import Folder
from nsynth_windowed.store.manifest import MANIFEST

PathLike = str | os.PathLike[str]
_VERSION = re.compile(r"(0|[1-9][0-9]*)(\.(0|[1-9][0-9]*)){2}")


def is_remote(path: PathLike) -> bool:
    return "://" in os.fspath(path)


def local_path(path: PathLike) -> Path:
    if is_remote(path):
        raise UsageError(
            f"{os.fspath(path)} is not a local or mounted folder. Object stores are for "
            "`tfds.load` and for publishing: build locally, then copy the result there."
        )
    return Path(path).expanduser().absolute()


def data_root(data_dir: PathLike | None) -> Path:
    """The data folder, with the default that TFDS has."""
    return local_path(data_dir or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets")


def versions_in(folders: Iterator[Path]) -> list[Path]:
    """Those folders that are named like a version and hold something, oldest first."""
    found = (f for f in folders if _VERSION.fullmatch(f.name) and f.is_dir() and any(f.iterdir()))
    return sorted(found, key=lambda f: ([int(part) for part in f.name.split(".")], f))


@dataclass(frozen=True)
class Dataset:
    root: Path
    name: str
    version: str

    @classmethod
    def at(cls, data_dir: PathLike | None, name: str, version: str | None = None) -> "Dataset":
        """With no version given, a user's dataset is taken at its latest."""
        root = data_root(data_dir)
        major = VERSION.split(".")[0]
        if version is None:
            built = [] if name == DATASET else versions_in((root / name).glob(f"*/{major}.*"))
            version = built[-1].name if built else VERSION
        if name == DATASET and version != VERSION:
            raise UsageError(f"{DATASET} has no version {version}. Ask for {VERSION}.")
        if not _VERSION.fullmatch(version) or version.split(".")[0] != major:
            raise UsageError(
                f"{version!r} cannot be a version here. Write it like {major}.1.0: the first "
                "number belongs to the window rule, and the second counts revisions of the source."
            )
        return cls(root, name, version)

    @property
    def is_official(self) -> bool:
        return self.name == DATASET

    @property
    def directory(self) -> Path:
        return self.root / self.name

    def path(self, config: Config) -> Path:
        return self.directory / config.name / self.version

    def title(self, config: Config) -> str:
        return f"{self.name}/{config.name}"

    def folder(self, config: Config) -> Folder | None:
        """The config's folder, if it is there."""
        path = self.path(config)
        if not path.is_dir() or not any(path.iterdir()):
            return None
        folder = Folder(path)
        if folder.config != config:
            raise DataError(
                f"{path} holds {folder.manifest.config}, not {config.name}. "
                "Move it to the folder of that name."
            )
        return folder

    def configs(self) -> list[Config]:
        """The configs that have a folder, sound or not."""
        configs = []
        for path in versions_in(self.directory.glob(f"*/{self.version}")):
            with suppress(UsageError):
                if (config := parse_config(path.parent.name)).name == path.parent.name:
                    configs.append(config)
        return configs

    def folders(self, rule: str | None = None) -> Iterator[Folder]:
        """The folders with a sound manifest. A damaged one must not stop work on the others."""
        for config in self.configs():
            if rule in (None, config.rule):
                with suppress(DataError):
                    if folder := self.folder(config):
                        yield folder

    def holders(self, config: Config, split: str) -> Iterator[Folder]:
        """The folders that have this very split, under whichever subset, with or without _pcm."""
        for folder in self.folders(config.rule):
            if folder.config.collection == config.collection and split in folder.splits:
                yield folder

    def notes(self, config: Config, split: str) -> Folder | None:
        """A folder with the whole recordings that this split of `config` is cut from."""
        return next(self.holders(Config(subset=config.subset), split), None)

    def is_current(self, folder: Folder) -> bool:
        """False if the `notes` at hand are not those that the folder was cut from."""
        return all(
            notes.splits[split].fingerprint == entry.notes_fingerprint
            for split, entry in folder.splits.items()
            if (notes := self.notes(folder.config, split))
        )

    def splits(self, config: Config) -> tuple[str, ...]:
        if config.subset in SPLITS and self.is_official:
            return (config.subset,)
        if self.is_official:
            return SPLITS
        present = {split for folder in self.folders() for split in folder.splits}
        if not present:
            for damaged in self.configs():
                self.folder(damaged)
            raise self.unknown()
        if config.subset and config.subset not in present:
            raise UsageError(
                f"{self.name} has no subset {config.subset!r}, only the splits "
                f"{listing(sorted(present))}. Ask for {self.title(config.replace(subset=None))}."
            )
        return tuple(s for s in SPLITS if s in present and config.subset in (None, s))

    def unknown(self) -> DataError:
        known = sorted({path.parents[2].name for path in self.root.glob(f"*/*/*/{MANIFEST}")})
        return DataError(
            f"There is no dataset {self.name}:{self.version} in {self.root} (prepared there: "
            f"{listing(known) or 'nothing'}). Check the name and the data folder, or make it with "
            f"`nsynth-windowed build {WindowConfig().name} --source FOLDER --name {self.name}`."
        )

    @property
    def _default_file(self) -> Path:
        return self.directory / ".config" / "metadata.json"

    def default_config(self) -> Config | None:
        """What the bare name means, where TFDS keeps that for datasets without a class."""
        if self.is_official:
            return WindowConfig()
        if not self._default_file.exists():
            return None
        return parse_config(json.loads(self._default_file.read_text())["default_config_name"])

    def offer_default(self, config: Config) -> None:
        """The first window config becomes the default; until there is one, `notes` is."""
        current = self.default_config()
        if isinstance(current, WindowConfig) or (current and not isinstance(config, WindowConfig)):
            if self._default_file.exists():
                return
            config = current
        self._default_file.parent.mkdir(exist_ok=True)
        # Builds of different configs may race here, so each writes under a name of its own.
        with whole_file(self._default_file, scratch=self._default_file.parent) as file:
            file.write(json.dumps({"default_config_name": config.name}).encode())
