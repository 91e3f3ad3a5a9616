"""The functions of the package's root: `windows`, `build`, `push`, `pull` and `remove`."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from nsynth_windowed.config import DATASET, Config, parse_config, parse_name
from nsynth_windowed.errors import UsageError, listing, option
from nsynth_windowed.opening import Name, card_files, open_named, prepared_folder
from nsynth_windowed.progress import say, size_text
from nsynth_windowed.read.examples import Examples
from nsynth_windowed.read.selection import Selection
from nsynth_windowed.read.windows import Features, Windows
from nsynth_windowed.sources.official import Supply
from nsynth_windowed.sources.settings import Ratios, Settings
from nsynth_windowed.store.bucket import Bucket
from nsynth_windowed.store.catalog import Catalog, data_root, directory_at, work_root
from nsynth_windowed.store.directory import Directory, Disk, PathLike
from nsynth_windowed.store.folder import Folder
from nsynth_windowed.tfds_bridge.data_dirs import data_roots
from nsynth_windowed.write import build as building
from nsynth_windowed.write import report
from nsynth_windowed.write.executors import Beam, Local
from nsynth_windowed.write.options import Options, Sharding
from nsynth_windowed.write.removal import Removal
from nsynth_windowed.write.transfer import copy_folder


def windows(
    name: Name = DATASET,
    split: str | None = None,
    *,
    data_dir: PathLike | None = None,
    download: bool = True,
    manual_dir: PathLike | None = None,
    features: Features = None,
    fingerprint: str | None = None,
) -> Windows:
    """The windows of one split, cut from `notes` as they are read. No audio is written.

    Args:
        name: "dataset/config", with an optional ":version"; a WindowConfig; or the path or URL of
            a prepared folder.
        split: By default "train", or the only split that the config has.
        data_dir: A folder or a URL. By default those that TFDS looks in.
        download: Whether missing `notes` of NSynth may be prepared, for this split alone.
        manual_dir: A folder that holds NSynth's archives, in place of a download.
        features: Read only these, such as ["audio", "family"]. "index" is each example's row.
        fingerprint: Refuse any other data. It is this split's or the dataset's, or their notes'.

    Example:
        >>> windows("nsynth_windowed/w4096_h512_demo")[0]["audio"].shape
        (4096,)
    """
    opened = open_named(
        name, split, data_dir, download=download, manual_dir=manual_dir, fingerprint=fingerprint
    )
    if not opened.shards and opened.plan.lost_recordings:
        say(report.loss_report(opened))
    return Windows(Selection(Examples(opened)), features)


def build(
    config: str | Config,
    *,
    source: PathLike | Windows | Iterable[Any] | Mapping[str, Any] | None = None,
    name: str | None = None,
    version: str | None = None,
    data_dir: PathLike | None = None,
    map: Callable[[dict[str, Any]], Mapping[str, Any] | None] | str | None = None,
    rate: int | None = None,
    channels: int | None = None,
    precision: str | None = None,
    splits: Ratios | None = None,
    split_of: Mapping[str, str] | None = None,
    labels: str | Sequence[str] | None = None,
    header: str | Sequence[str] | None = None,
    columns: Mapping[str, str] | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
    publish_dir: PathLike | None = None,
    work_dir: PathLike | None = None,
    manual_dir: PathLike | None = None,
    download_dir: PathLike | None = None,
    mirror: str | None = None,
    num_shards: int | None = None,
    max_shard_size_mb: int | None = None,
    workers: int | None = None,
    beam_pipeline_options: Any = None,
) -> Path | str:
    """Prepare a config unless it is there, and print a report.

    The arguments from `map` to `skip_bad` need a `source`. Those that are left out stay as the
    dataset has them, also in a new version.

    Args:
        config: Such as "w5120_h2048", "my_music/w2048_h512:1.1.0", or a WindowConfig.
        source: What a dataset of your own is made from: a folder, file, zip or tar of audio; a
            prepared dataset's name; a `Windows`; an iterable of dicts with "id", "audio" and
            labels; or a mapping from split names to any of the last three.
        name: The name of your own dataset.
        version: Such as "1.1.0", for a source that has changed. By default the latest.
        data_dir: A folder or a bucket's URL. By default $TFDS_DATA_DIR or ~/tensorflow_datasets.
        map: Takes each recording and returns it changed, or None to drop it.
        rate: Resample to this many Hz.
        channels: Mix to this many channels.
        precision: "int16", the default, or "float32".
        splits: Ratios for train, valid and test, such as "80,10,10" or {"train": 9, "test": 1}.
        split_of: The split of folders, tables or values whose names do not tell: {"dev": "train"}.
        labels: The tables to take labels from, or "folders" for none.
        header: The headings of tables that have none, such as "file_name,text".
        columns: The types of columns: "class", "classes", "text", "int", "float", "bool", "skip".
        skip_bad: Leave out damaged files and unmatched rows, and record them.
        overwrite: Build again. On a disk, the old data stays until the new is whole.
        publish_dir: A folder or URL to `push` the result to.
        work_dir: If `data_dir` is a URL, the local data folder for the notes.
        manual_dir: A folder that holds NSynth's archives or their extracted folders.
        download_dir: Where archives are downloaded to. By default `downloads` in the data folder.
        mirror: A base URL to download NSynth from, in place of its own.
        num_shards: Per split. By default a power of two from 64 up.
        max_shard_size_mb: The most that a shard may take, in MiB.
        workers: How many threads or processes decode and write.
        beam_pipeline_options: Run the tasks on Apache Beam, with these options.

    Returns:
        The path of the prepared folder, or its URL.

    Example:
        >>> build("w4410_h4410", source="music/", name="my_music", rate=44100, splits="80,10,10")
    """
    name, config, version = _named(config, name, version)
    settings = Settings.parse(
        rate=rate,
        channels=channels,
        precision=precision,
        splits=splits,
        split_of=split_of,
        labels=labels,
        header=header,
        columns=columns,
        skip_bad=skip_bad,
    )
    _require_fitting_source(name, config, source, [*settings.asked, *(["map"] if map else [])])
    if workers is not None and beam_pipeline_options is not None:
        raise UsageError(f"{option('workers')} is for this machine. Beam has options of its own.")
    root = data_root(data_dir)
    bucket = root if isinstance(root, Bucket) else None
    local = root if isinstance(root, Disk) else work_root(work_dir)
    publish_root = directory_at(publish_dir) if publish_dir else None
    if isinstance(publish_root, Bucket):
        publish_root.require_writable()
    options = Options(
        Supply.at(local.path, manual_dir, download_dir, mirror),
        card_files,
        Sharding(num_shards, None if max_shard_size_mb is None else max_shard_size_mb << 20),
        Local(workers) if beam_pipeline_options is None else Beam(beam_pipeline_options),
        overwrite,
    )
    roots = data_roots(data_dir) if source is None and not bucket else [local]
    catalog, open_source = Catalog(roots, name, version), None
    if source is not None:
        # Imported here so that NSynth alone needs no audio codecs.
        from nsynth_windowed.source_argument import require_free_name, source_opener

        require_free_name(catalog)
        source_dir = local.path if bucket else data_dir
        open_source = source_opener(source, map, settings, source_dir, manual_dir)
    folder = building.build(catalog, config, options, open_source, bucket)
    say(report.build_report(folder), sys.stdout)
    if publish_root:
        _copy(folder, publish_root, overwrite)
    return _location(folder.directory)


def _named(
    config: str | Config, name: str | None, version: str | None
) -> tuple[str, Config, str | None]:
    """The dataset, config and version. The config may be spelled `dataset/config:version`."""
    parts = parse_name(config) if isinstance(config, str) and "/" in config else None
    if parts and parts.config:
        if name not in (None, parts.dataset) or (version and parts.version not in (None, version)):
            raise UsageError(
                f"{config} contradicts {option('name')} or {option('version')}. Give only one."
            )
        name, config, version = parts.dataset, parts.config, parts.version or version
    config = parse_config(config) if isinstance(config, str) else config
    return DATASET if name is None else name, config, version


def _require_fitting_source(name: str, config: Config, source: object, asked: list[str]) -> None:
    if asked and source is None:
        raise UsageError(
            f"{listing(option(one) for one in asked)} can only go with {option('source')}."
        )
    if name == DATASET and source is not None:
        raise UsageError(
            f"Only the official data is stored as {DATASET}. Give a source a name of its own, "
            f"such as {option('name', 'my_audio')}."
        )
    if name != DATASET and config.collection:
        raise UsageError(
            f"_{config.subset} is a subset of NSynth. Ask for {config.replace(subset=None).name}."
        )


def push(
    name: Name, to: PathLike, *, data_dir: PathLike | None = None, overwrite: bool = False
) -> Path | str:
    """Copy a prepared config to another data folder, checking every byte.

    Only what is lacking there is moved, and readers see it only once it is whole.

    Args:
        name: "dataset[/config][:version]", or a prepared folder's path.
        to: The other data folder: a bucket's URL or a path.
        data_dir: This end.
        overwrite: Replace other content of the same name and version.

    Returns:
        The path or URL of the copy.
    """
    return _copy(prepared_folder(name, data_dir), directory_at(to), overwrite)


def pull(
    name: Name,
    url: PathLike,
    *,
    data_dir: PathLike | None = None,
    fingerprint: str | None = None,
    overwrite: bool = False,
) -> Path | str:
    """Copy a prepared config from another data folder, or repair a damaged copy from there.

    Args:
        name: "dataset[/config][:version]". By default the default config and the latest version.
        url: The other data folder: a bucket's URL, a web address or a path.
        data_dir: This end.
        fingerprint: Refuse any other data. It is the dataset's or a split's, or their notes'.
        overwrite: Replace other content of the same name and version.

    Returns:
        The path of the copy.
    """
    folder = prepared_folder(name, url)
    if fingerprint is not None:
        folder.require_fingerprint(fingerprint)
    return _copy(folder, data_root(data_dir), overwrite)


def _copy(folder: Folder, root: Directory, overwrite: bool) -> Path | str:
    moved, manifest = copy_folder(folder, root, overwrite=overwrite), folder.manifest
    copy = root / manifest.name / manifest.config / manifest.version
    say(
        f"{manifest.full_name} is whole in {copy}: {size_text(moved)} of {size_text(folder.size)} "
        f"had to be moved. Fingerprint: {manifest.fingerprint}",
        sys.stdout,
    )
    return _location(copy)


def _location(directory: Directory) -> Path | str:
    return directory.path if isinstance(directory, Disk) else str(directory)


def remove(
    name: str, *, data_dir: PathLike | None = None, yes: bool | Callable[[], bool] = False
) -> None:
    """Delete prepared data, after saying what that frees and what depends on it.

    Args:
        name: "dataset/config[:version]"; "dataset:version" for all its configs; or "dataset".
        data_dir: A folder or a bucket's URL.
        yes: Whether to delete even the only copy of some audio, or a function that asks.
    """
    removals = _removals(name, data_root(data_dir))
    for removal in removals:
        say(removal.describe(), sys.stdout)
    is_last_copy = any(removal.last_copies() for removal in removals)
    if is_last_copy and not (yes() if callable(yes) else yes):
        raise UsageError(
            f"Nothing was removed. To delete the only copy of audio, give {option('yes', True)}."
        )
    for removal in removals:
        removal.run()


def _removals(name: str, root: Directory) -> list[Removal]:
    parts = parse_name(name)
    if not parts:
        raise UsageError(f"{name} is no name. Give dataset/config, and {option('data_dir')}.")
    catalog = Catalog([root], parts.dataset, parts.version)
    if parts.config:
        config = parse_config(parts.config)
        if config not in catalog.configs:
            raise catalog.missing(config, f"Check {option('data_dir')}.")
        return [Removal(catalog, [config])]
    if not catalog.configs:
        raise catalog.unknown()
    catalogs = [catalog] if parts.version else list(map(catalog.at_version, catalog.versions))
    return [Removal(one, one.configs) for one in catalogs]
