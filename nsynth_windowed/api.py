"""The functions of the package's root. Each takes a name in any of its spellings."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

# Imported now, or its first import would take the place of the function `nw.preview`.
import nsynth_windowed.preview  # noqa: F401
from nsynth_windowed.config import DATASET, Config
from nsynth_windowed.errors import UsageError, listing, option, whole_number, writing_to
from nsynth_windowed.opening import card_files, open_named
from nsynth_windowed.progress import quietly, say
from nsynth_windowed.read.examples import Examples
from nsynth_windowed.read.selection import Selection
from nsynth_windowed.read.windows import Features, Windows
from nsynth_windowed.share import inventory, removal, transfer
from nsynth_windowed.share.verify import require_whole
from nsynth_windowed.sources.nsynth.official import built_in_source
from nsynth_windowed.sources.settings import Ratios, Settings
from nsynth_windowed.store.bucket import Bucket
from nsynth_windowed.store.cache import frozen_caches
from nsynth_windowed.store.catalog import Catalog
from nsynth_windowed.store.directory import Directory, Disk, PathLike, local_path
from nsynth_windowed.store.locations import data_root, data_roots, directory_at, work_root
from nsynth_windowed.store.resolver import Address, Name, resolve, resolve_for_build, resolve_place
from nsynth_windowed.write import build as building
from nsynth_windowed.write import report
from nsynth_windowed.write.executors import Beam, Local
from nsynth_windowed.write.request import Redo, Request, redo_for_overwrite
from nsynth_windowed.write.sharding import Sharding

if TYPE_CHECKING:
    import pandas as pd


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
    config: Name,
    *,
    source: Name | Windows | Iterable[Any] | Mapping[str, Any] | None = None,
    name: str | None = None,
    version: str | None = None,
    data_dir: PathLike | None = None,
    map: Callable[[Any], Any] | str | None = None,
    map_batch: int | None = None,
    reuse_mapped: bool = False,
    rate: int | None = None,
    channels: int | None = None,
    precision: str | None = None,
    splits: Ratios | None = None,
    split_by: str | None = None,
    split_of: Mapping[str, str] | None = None,
    labels: str | Sequence[str] | None = None,
    header: str | Sequence[str] | None = None,
    pattern: str | Sequence[str] | None = None,
    ignore: str | Sequence[str] | None = None,
    columns: Mapping[str, str] | None = None,
    classes: Mapping[str, Sequence[Any] | str] | None = None,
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
    dry_run: bool = False,
    quiet: bool = False,
) -> Path | str:
    """Prepare a config unless it is there, and print a report.

    The arguments from `map` to `skip_bad` need a `source`. Of those from `rate` to `classes`, any
    that are left out stay as they were last given, also in a new version.

    Args:
        config: Such as "w5120_h2048", "my_music/w2048_h512:1.1.0", or a WindowConfig.
        source: What a dataset of your own is made from: a folder, file, zip or tar of audio; a
            table of recordings, as a file or a DataFrame; a prepared dataset's name; a `Windows`;
            an iterable of dicts with "id", "audio" and labels; or a mapping from split names to
            any of the last three.
        name: The name of your own dataset.
        version: Such as "1.1.0", for a source that has changed. By default the latest.
        data_dir: A folder or a bucket's URL. By default $TFDS_DATA_DIR or ~/tensorflow_datasets.
        map: Takes each recording and returns it changed, a list of several, or None to drop it.
        map_batch: Give the map lists of this many recordings. It returns a list of their results.
        reuse_mapped: Your word that the map is unchanged, so that its earlier results are kept.
        rate: Resample to this many Hz.
        channels: Mix to this many channels.
        precision: "int16", the default, or "float32".
        splits: Ratios for train, valid and test, such as "80,10,10" or {"train": 9, "test": 1}.
        split_by: A label whose values each keep to one split, such as "speaker"; or "id" for none.
        split_of: The split of folders, tables or values whose names do not tell: {"dev": "train"}.
        labels: The tables to take labels from, or "folders" for none.
        header: The headings of tables that have none, such as "file_name,text".
        pattern: Columns from the ends of paths, such as "{digit}_{speaker}_{take}.wav".
        ignore: Globs for the files, folders or tables that are to be left out.
        columns: The types of columns: "class", "classes", "text", "int", "float", "bool", "skip".
            Or their roles: "file", "split", "start", "end", "duration".
        classes: The classes of labels, in the order of their numbers: {"label": ["dog", "cat"]}.
        skip_bad: Leave out damaged files, and files and rows that do not match, and record them.
        overwrite: Build again. On a disk, the old data stays until the new is whole.
        publish_dir: A folder or URL to `push` the result to.
        work_dir: If `data_dir` is a URL, the local data folder for the notes.
        manual_dir: A folder that holds NSynth's archives or their extracted folders.
        download_dir: Where archives are downloaded to. By default `downloads` in the data folder.
        mirror: A base URL to download NSynth from, in place of its own.
        num_shards: Per split. By default a power of two from 64 up.
        max_shard_size_mb: The most that a shard may take, in MiB.
        workers: How many threads or processes decode and write. A batched map gets one.
        beam_pipeline_options: Run the tasks on Apache Beam, with these options.
        dry_run: Only print the steps, the download and the disk needed.
        quiet: Print nothing.

    Returns:
        The path of the prepared folder, or its URL.

    Example:
        >>> build("w4410_h4410", source="music/", name="my_music", rate=44100, splits="80,10,10")
    """
    roots = data_roots(data_dir)
    address = resolve_for_build(config, roots if source is None else roots[:1], name, version)
    catalog, config = address.catalog, address.config
    local = work_root(catalog.root, work_dir)
    if catalog.root.is_remote and not address.names_version and not catalog.versions:
        # A bucket that has no version yet begins with the work folder's latest.
        catalog = catalog.at_version(Catalog([local], catalog.name).version)
    settings = Settings.parse(
        rate=rate,
        channels=channels,
        precision=precision,
        splits=splits,
        split_by=split_by,
        split_of=split_of,
        labels=labels,
        header=header,
        pattern=pattern,
        ignore=ignore,
        columns=columns,
        classes=classes,
        skip_bad=skip_bad,
    )
    for_map = {"map": map, "map_batch": map_batch, "reuse_mapped": reuse_mapped}
    asked = [*settings.asked, *(name for name, value in for_map.items() if value)]
    _require_fitting_source(catalog, config, source, asked)
    if workers is not None and beam_pipeline_options is not None:
        raise UsageError(f"{option('workers')} is for this machine. Beam has options of its own.")
    publish_root = directory_at(publish_dir) if publish_dir else None
    for root in (catalog.root, publish_root):
        if isinstance(root, Bucket):
            root.require_writable()
    built_in = built_in_source(catalog.name, local.path, manual_dir, download_dir, mirror)
    request = Request(
        config,
        built_in,
        card_files,
        redo_for_overwrite(config, built_in, source is not None) if overwrite else Redo.NOTHING,
        Sharding(num_shards, None if max_shard_size_mb is None else max_shard_size_mb << 20),
        Local(workers) if beam_pipeline_options is None else Beam(beam_pipeline_options),
    )
    with quietly(quiet), frozen_caches() if dry_run else nullcontext():
        given = None
        if source is not None:
            # Imported here so that NSynth alone needs no audio codecs.
            from nsynth_windowed.source_argument import given_map, given_source, require_free_name

            require_free_name(catalog)
            source_dir = local.path if catalog.root.is_remote else data_dir
            map_, drops_map = given_map(map, map_batch, reuse_mapped), map == "none"
            given = given_source(source, map_, drops_map, settings, source_dir, manual_dir, dry_run)
        if dry_run:
            building.dry_run(catalog, local, request, given)
            if publish_root:
                transfer.push_forecast(publish_root, catalog, config, overwrite=overwrite)
            return _location(catalog.directory(config))
        folder = building.build(catalog, local, request, given)
        say(report.build_report(folder), sys.stdout)
        if publish_root:
            built = Address(catalog.anew(), config)
            transfer.copy_to(publish_root, built, overwrite=overwrite)
    return _location(folder.directory)


def scan(
    source: PathLike,
    *,
    out: PathLike | None = None,
    pattern: str | Sequence[str] | None = None,
    ignore: str | Sequence[str] | None = None,
    labels: str | Sequence[str] | None = None,
    header: str | Sequence[str] | None = None,
    split_of: Mapping[str, str] | None = None,
    columns: Mapping[str, str] | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> pd.DataFrame:
    """Propose a folder's table of recordings, and print what is in doubt.

    The arguments from `pattern` to `columns` are those of `build`.

    Args:
        out: A CSV file to write it to as well, with paths from that file's folder.
        overwrite: Replace that file if it exists.
        quiet: Print nothing.

    Returns:
        A row for each audio file: its absolute "file_name", its "id", perhaps its "split", and
        its labels. `attrs["doubts"]` lists the doubts. It can be the `source` of `build`.

    Example:
        >>> table = scan("music/")
        >>> build("notes", source=table[table.label != "pop"], name="no_pop", rate=44100)
    """
    from nsynth_windowed.scanning import scan_folder
    from nsynth_windowed.table_forms import as_frame

    settings = Settings.parse(
        pattern=pattern,
        ignore=ignore,
        labels=labels,
        header=header,
        split_of=split_of,
        columns=columns,
    )
    with quietly(quiet):
        recordings, doubts = scan_folder(source, settings, out, overwrite)
    frame = as_frame(recordings)
    frame.attrs["doubts"] = [doubt.text for doubt in doubts]
    return frame


def _require_fitting_source(
    catalog: Catalog, config: Config, source: object, asked: list[str]
) -> None:
    if asked and source is None:
        raise UsageError(
            f"{listing(option(one) for one in asked)} can only go with {option('source')}."
        )
    if catalog.declared.splits and source is not None:
        raise UsageError(
            f"Only the official data is stored as {DATASET}. Give a source a name of its own, "
            f"such as {option('name', 'my_audio')}."
        )
    if config.collection and config.collection not in catalog.declared.subsets:
        raise UsageError(
            f"_{config.subset} is a subset of NSynth. Ask for {config.replace(subset=None).name}."
        )


def push(
    name: Name,
    to: PathLike,
    *,
    data_dir: PathLike | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> Path | str:
    """Copy a prepared config to another data folder, checking every byte.

    Only what is lacking there is moved, and readers see it only once it is whole.

    Args:
        name: "dataset[/config][:version]", or a prepared folder's path.
        to: The other data folder: a bucket's URL or a path.
        data_dir: This end.
        overwrite: Replace other content of the same name and version, in all its configs.
        quiet: Print nothing.

    Returns:
        The path or URL of the copy.
    """
    address = resolve(name, data_roots(data_dir))
    with quietly(quiet):
        return _location(transfer.copy_to(directory_at(to), address, overwrite=overwrite))


def pull(
    name: Name,
    url: PathLike,
    *,
    data_dir: PathLike | None = None,
    fingerprint: str | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> Path | str:
    """Copy a prepared config from another data folder, or repair a damaged copy from there.

    Args:
        name: "dataset[/config][:version]". By default the default config and the latest version.
        url: The other data folder: a bucket's URL, a web address or a path.
        data_dir: This end.
        fingerprint: Refuse any other data. It is the dataset's or a split's, or their notes'.
        overwrite: Replace other content of the same name and version, in all its configs.
        quiet: Print nothing.

    Returns:
        The path of the copy.
    """
    address = resolve(name, [directory_at(url)])
    if str(address.catalog.root) != str(directory_at(url)):
        raise UsageError(
            f"{address.prepared()} does not lie in {directory_at(url)}. Give its name."
        )
    if fingerprint is not None:
        address.prepared().require_fingerprint(fingerprint)
    with quietly(quiet):
        return _location(transfer.copy_to(data_root(data_dir), address, overwrite=overwrite))


def _location(directory: Directory) -> Path | str:
    return directory.path if isinstance(directory, Disk) else str(directory)


def remove(
    name: Name, *, data_dir: PathLike | None = None, yes: bool | Callable[[], bool] = False
) -> None:
    """Delete prepared or unfinished data, after saying what that frees and what depends on it.

    Args:
        name: A config; "dataset:version" for all its configs; or "dataset" for all its versions.
        data_dir: A folder or a bucket's URL.
        yes: Whether to delete even the only copy of some audio, or a function that asks.
    """
    removal.remove(resolve_place(name, [data_root(data_dir)]), yes)


def info(name: Name | None = None, *, data_dir: PathLike | None = None) -> list[dict[str, Any]]:
    """What is prepared: everything, or one dataset, version or config.

    Returns:
        A dict for each folder, with its "path". One that cannot be used has only an "error"
        beside that, and what a failed build has left has only "unfinished_bytes".
    """
    return [found.facts for found in inventory.take_inventory(name, data_roots(data_dir))]


def verify(
    name: Name,
    *,
    data_dir: PathLike | None = None,
    fingerprint: str | None = None,
    quiet: bool = False,
) -> str:
    """Check every byte of a prepared config, and return its fingerprint.

    Args:
        fingerprint: Refuse any other data. It is the dataset's or a split's, or their notes'.
        quiet: Print nothing.

    Raises:
        DataError: It names each file that is missing, cut or changed.
    """
    folder = resolve(name, data_roots(data_dir)).prepared()
    if fingerprint is not None:
        folder.require_fingerprint(fingerprint)
    manifest = folder.manifest
    with quietly(quiet):
        require_whole(folder)
        say(
            f"{manifest.full_name} is whole: {len(manifest.files) + 1} files checked. "
            f"Fingerprint: {manifest.fingerprint}",
            sys.stdout,
        )
    return manifest.fingerprint


def preview(
    name: Name,
    out: PathLike,
    *,
    data_dir: PathLike | None = None,
    split: str | None = None,
    recordings: int = 6,
    manual_dir: PathLike | None = None,
) -> Path:
    """Write a page that shows what a config keeps, and return its path. It need not be built.

    Args:
        split: By default one whose notes are prepared, or else the smallest.
        recordings: How many to show, up to 50.
    """
    from nsynth_windowed.preview.page import preview_page

    shown, path = whole_number(option("recordings"), recordings, 1, 50), local_path(out)
    if not path.parent.is_dir():
        raise UsageError(f"There is no folder {path.parent} for the page. Make it first.")
    page = preview_page(name, split, shown, data_dir, manual_dir)
    with writing_to(path):
        path.write_text(page, encoding="utf-8")
    return path
