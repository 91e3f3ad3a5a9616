"""`nw.windows` and `nw.build`."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from nsynth_windowed import report
from nsynth_windowed.config import DATASET, Config, parse_config
from nsynth_windowed.errors import UsageError, listing
from nsynth_windowed.opening import Opener, open_folder, require_folder_fingerprint
from nsynth_windowed.read.examples import Examples
from nsynth_windowed.read.selection import Features, Windows
from nsynth_windowed.store.dataset import Dataset, PathLike, local_path
from nsynth_windowed.store.folder import Folder, choose_split
from nsynth_windowed.store.names import Name, resolve, split_name
from nsynth_windowed.write.executors import Beam, Threads
from nsynth_windowed.write.options import Options, Sharding, places_in
from nsynth_windowed.write.prepare import prepare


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
        name: "dataset/config", with an optional ":version"; a WindowConfig; or the path of a
            prepared folder.
        split: By default "train", or the only split that the config has.
        download: Whether missing `notes` may be downloaded and decoded, for this split alone.
        features: Read only these, such as ["audio", "family"].
        fingerprint: Refuse any data but that with this fingerprint: the split's or the dataset's.
    """
    found = resolve(name, data_dir)
    if isinstance(found, Path):
        folder = Folder(found)
        split = choose_split(split, folder.splits, found)
        if fingerprint is not None:
            require_folder_fingerprint(folder, fingerprint, [split])
        return Windows(Examples(partial(open_folder, found, split)), features=features)

    dataset, config = found
    split = choose_split(split, dataset.splits(config), dataset.title(config))
    opener = Opener(dataset, config, Options(places_in(dataset.root, manual_dir)))
    opener.provide(split, download)
    examples = Examples(partial(opener.open, split))
    if fingerprint is not None:
        opener.require_fingerprint(fingerprint, split, examples.gather)
    return Windows(examples, features=features)


def build(
    config: str | Config,
    *,
    source: PathLike | None = None,
    name: str | None = None,
    version: str | None = None,
    data_dir: PathLike | None = None,
    rate: int | None = None,
    channels: int | None = None,
    precision: str | None = None,
    splits: str | Mapping[str, float] | Sequence[float] | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
    manual_dir: PathLike | None = None,
    download_dir: PathLike | None = None,
    mirror: str | None = None,
    num_shards: int | None = None,
    max_shard_size_mb: int | None = None,
    workers: int | None = None,
    beam_pipeline_options: Any = None,
) -> Path:
    """Prepare a config unless it is there, print a report, and return its folder.

    This is `nsynth-windowed build`, whose `--help` explains each argument.
    """
    dataset, config = _target(config, name, version, data_dir)
    if workers is not None and beam_pipeline_options is not None:
        raise UsageError("--workers counts threads. On Beam, set workers in its pipeline options.")
    options = Options(
        places_in(dataset.root, manual_dir, download_dir, mirror),
        Sharding(num_shards, None if max_shard_size_mb is None else max_shard_size_mb << 20),
        Threads(workers) if beam_pipeline_options is None else Beam(beam_pipeline_options),
        overwrite,
    )
    settings: dict[str, Any] = {
        "rate": rate,
        "channels": channels,
        "precision": precision,
        "splits": splits,
    }
    given = [key for key, value in settings.items() if value is not None] + ["skip-bad"] * skip_bad
    if given and source is None:
        raise UsageError(f"{listing(f'--{key}' for key in given)} can only go with --source.")
    if dataset.is_official:
        if source is not None:
            raise UsageError(
                f"Only the official data is stored as {DATASET}. Give a --source a name of its "
                "own, such as --name my_audio."
            )
        folder = prepare(dataset, config, options)
    else:
        # Imported here so that NSynth alone needs no audio codecs.
        from nsynth_windowed.sources.audio_folder import AudioSettings
        from nsynth_windowed.write.own_data import prepare_own

        path = None if source is None else local_path(source)
        folder = prepare_own(dataset, config, options, path, AudioSettings(**settings), skip_bad)
    print(report.build_report(folder, dataset))
    return folder.path


def _target(
    config: str | Config, name: str | None, version: str | None, data_dir: PathLike | None
) -> tuple[Dataset, Config]:
    """The config may be spelled in full, as `dataset/config:version`."""
    if isinstance(config, str):
        if "/" in config and (parts := split_name(config)) and parts[1]:
            if name not in (None, parts[0]) or (version and parts[2] not in (None, version)):
                raise UsageError(f"{config} contradicts --name or --version. Give only one.")
            name, config, version = parts[0], parts[1], parts[2] or version
        config = parse_config(config)
    return Dataset.at(data_dir, DATASET if name is None else name, version), config
