"""From what a user typed to a dataset and config, or to a prepared folder."""

import re
from pathlib import Path

from nsynth_windowed.config import DATASET, Config, WindowConfig, parse_config
from nsynth_windowed.errors import DataError, listing
from nsynth_windowed.store.dataset import Dataset, PathLike, data_root, local_path, versions_in
from nsynth_windowed.store.manifest import MANIFEST

Name = PathLike | Config
_NAME = re.compile(r"(?P<name>\w[\w-]*)(/(?P<config>[\w.+-]+))?(:(?P<version>[^/]+))?")


def looks_like_config(word: str) -> bool:
    return bool(re.match(r"(notes|[wh][0-9]+)(_|$)", word, re.IGNORECASE))


def split_name(name: str) -> tuple[str, str | None, str | None] | None:
    """(dataset, config, version), or None for a path. A config alone is one of NSynth."""
    if not (match := _NAME.fullmatch(name)):
        return None
    if not match["config"] and looks_like_config(match["name"]):
        return DATASET, match["name"], match["version"]
    return match["name"], match["config"], match["version"]


def resolve(name: Name, data_dir: PathLike | None) -> tuple[Dataset, Config] | Path:
    """`dataset[/config][:version]`, a config, or the path of a prepared folder.

    Text that could be either is a path only if no such dataset is in the data folder.
    """
    if isinstance(name, Config):
        return Dataset.at(data_dir, DATASET), name
    if isinstance(name, str) and (parts := split_name(name)):
        dataset = Dataset.at(data_dir, parts[0], parts[2])
        if dataset.is_official or dataset.directory.exists() or not Path(name).is_dir():
            return dataset, parse_config(parts[1]) if parts[1] else _default_config(dataset)
    return _prepared_folder(local_path(name))


def _default_config(dataset: Dataset) -> Config:
    configs = sorted(dataset.configs(), key=lambda config: not isinstance(config, WindowConfig))
    if config := dataset.default_config() or next(iter(configs), None):
        return config
    raise dataset.unknown()


def _prepared_folder(path: Path) -> Path:
    """The folder itself, or the latest version in it."""
    if (path / MANIFEST).exists() or any(path.glob("*.tfrecord-*")):
        return path
    if versions := versions_in(path.glob("*")):
        return versions[-1]
    raise DataError(
        f"{path} is not a prepared folder. Give the one that holds {MANIFEST}, "
        f"or a name such as {DATASET}/{WindowConfig().name}."
    )


def prepared_path(name: Name, data_dir: PathLike | None) -> Path:
    """The folder of a config that must have been built."""
    if isinstance(found := resolve(name, data_dir), Path):
        return found
    dataset, config = found
    if config not in dataset.configs():
        raise DataError(
            f"{dataset.title(config)}:{dataset.version} is not prepared in {dataset.root}. "
            f"Prepared there: {listing(c.name for c in dataset.configs()) or 'nothing of it'}. "
            "Check --data-dir, or build it."
        )
    return dataset.path(config)


def find_prepared(name: str | None, data_dir: PathLike | None) -> list[Path]:
    """Every folder in the data folder, every folder of one dataset, or one config's."""
    parts = split_name(name) if name else ("*", None, None)
    if parts and not parts[1]:
        paths = versions_in(data_root(data_dir).glob(f"{parts[0]}/*/{parts[2] or '*'}"))
        ours = (p for p in paths if (p / MANIFEST).exists() or any(p.glob("*.windows.arrow")))
        if (found := sorted(ours)) or not name:
            return found
    return [prepared_path(name or DATASET, data_dir)]
