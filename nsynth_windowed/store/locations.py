"""Data folders, and where prepared folders lie in them: `<root>/<dataset>/<config>/<version>`."""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from nsynth_windowed.config import VERSION, Config, stored_config
from nsynth_windowed.errors import UsageError
from nsynth_windowed.names import version_numbers
from nsynth_windowed.store.bucket import SCHEMES, Bucket
from nsynth_windowed.store.directory import Directory, Disk, PathLike, is_url, local_path
from nsynth_windowed.store.manifest import MANIFEST
from nsynth_windowed.store.register import Register

# In a staging folder, the old folder until the new one has taken its place.
REPLACED = "replaced"
_HOME_FOLDER = "~/tensorflow_datasets"


class Place(NamedTuple):
    """The place of a prepared folder in a data folder."""

    root: Directory
    name: str
    config: Config
    version: str

    @property
    def directory(self) -> Directory:
        return self.root / self.name / self.config.name / self.version


def directory_at(location: PathLike) -> Directory:
    """The folder that a path or a URL names."""
    text = os.fspath(location)
    if not text:
        raise UsageError("The folder's name is empty. Give a path or a URL.")
    if re.match(f"({'|'.join(SCHEMES)}):/[^/]", text):
        raise UsageError(f"{text} lacks a slash. Give a URL as text, and not as a Path.")
    return Bucket.at(text) if is_url(text) else Disk(local_path(text))


def data_root(data_dir: PathLike | None) -> Directory:
    """The data folder, with the default that TFDS has."""
    return directory_at(data_dir or os.environ.get("TFDS_DATA_DIR") or _HOME_FOLDER)


def data_roots(data_dir: PathLike | None) -> list[Directory]:
    """The folder that was given; or else the default, and those of `tfds.core.add_data_dir`."""
    # Nothing can have been added unless TFDS is imported, and importing it takes half a second.
    file_utils = sys.modules.get("tensorflow_datasets.core.utils.file_utils")
    added = [] if data_dir else sorted(getattr(file_utils, "_REGISTERED_DATA_DIRS", ()))
    return list(dict.fromkeys(map(data_root, [data_dir, *added])))


def work_root(root: Directory, work_dir: PathLike | None = None) -> Disk:
    """The data folder that holds a build's notes: its own, unless that is at a URL."""
    local = data_root(work_dir) if root.is_remote else root
    return local if isinstance(local, Disk) else Disk(local_path(work_dir or _HOME_FOLDER))


def place_of(directory: Directory) -> Place | None:
    """The place that a folder's path spells, if it does."""
    parts = str(directory).rpartition("://")[2].rsplit("/", 3)
    config = stored_config(parts[2]) if len(parts) == 4 else None
    if not config or not version_numbers(parts[3]):
        return None
    return Place(directory.parent.parent.parent, parts[1], config, parts[3])


def data_dir_argument(directory: Directory) -> str:
    """What a call needs after its other arguments to find a folder by name."""
    place = place_of(directory)
    root = str(place.root if place else data_root(None))
    return "" if root == str(data_root(None)) else f", data_dir={root!r}"


def places_in(root: Directory, name: str) -> list[Place]:
    """The places of a dataset that are taken, be it by something whole or not."""
    dataset = root / name
    if isinstance(dataset, Disk):
        folders = _local_folders(dataset)
    elif (paths := dataset.find(2)) is None:
        folders = Register(dataset).folders()
    else:
        # An upload writes its manifest last.
        folders = [path.rpartition("/")[0] for path in paths if path.endswith(f"/{MANIFEST}")]
    return _places(root, name, folders)


def withdrawn_places(root: Directory, name: str, present: Sequence[Place]) -> list[Place]:
    """The listed places that have files and no manifest, as while a bucket's are being replaced."""
    listed = _places(root, name, Register(root / name).folders()) if root.is_remote else []
    return [place for place in listed if place not in present and place.directory.find(0)]


def _places(root: Directory, name: str, folders: Sequence[str]) -> list[Place]:
    found = []
    for config_name, _, version in sorted({folder.partition("/") for folder in folders}):
        config = stored_config(config_name)
        if config and version_numbers(version)[:1] == version_numbers(VERSION)[:1]:
            found.append(Place(root, name, config, version))
    return found


def _local_folders(dataset: Disk) -> list[str]:
    found = []
    for config in dataset.find(0):
        with suppress(OSError):
            for name in os.listdir(dataset.file(config)):
                version = name.removeprefix(".").removesuffix(".staging")
                if version_numbers(version) and version_directories(dataset / config / version):
                    found.append(f"{config}/{version}")
    return found


def version_directories(directory: Directory) -> list[Directory]:
    """Where a version's files may be: in place, and moved aside by a commit that is under way."""
    if not isinstance(directory, Disk):
        return [directory]
    # The two are renamed into each other, so the first is looked at again after the second.
    candidates = (directory, staging_of(directory) / REPLACED, directory)
    return list(dict.fromkeys(one for one in candidates if _is_taken(one)))


def _is_taken(directory: Disk) -> bool:
    """Whether something is in a place. What cannot be looked into may be anything."""
    try:
        return any(not name.startswith(".") for name in os.listdir(directory.path))
    except FileNotFoundError, NotADirectoryError:
        return os.path.lexists(directory.path)
    except OSError:
        return True


def staging_of(directory: Disk) -> Disk:
    """The hidden folder in which a version is built. For a link, it is beside the real folder."""
    path = directory.path.resolve() if os.path.islink(directory.path) else directory.path
    return Disk(path.parent / f".{path.name}.staging")


def other_owner(place: Place) -> Path | None:
    """The other data folder that a place leads into by a link, if it does."""
    dataset = place.root / place.name
    if not isinstance(dataset, Disk):
        return None
    real = Path(os.path.realpath(dataset.file(place.config.name) / place.version)).parent.parent
    is_dataset = real.name == place.name or Register(Disk(real)).folders()
    return real.parent if is_dataset and real != dataset.path.resolve() else None


def holds_our_files(directory: Directory) -> bool:
    """Whether a folder was made by this package, be it whole or not."""
    if any(
        name.endswith((".windows.arrow", ".recordings.arrow")) for name in directory.find(0) or ()
    ):
        return True
    with suppress(OSError):
        return b'"notes_fingerprint"' in directory.read(MANIFEST)
    return False
