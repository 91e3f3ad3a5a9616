"""Says what a build will take on disk, and refuses it if that is not there."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nsynth_windowed.config import DEFAULT_THRESHOLD_DB, Config, WindowConfig
from nsynth_windowed.errors import DiskError, listing
from nsynth_windowed.plan.cut import count_windows
from nsynth_windowed.plan.windows import Plan
from nsynth_windowed.progress import say, size_text
from nsynth_windowed.schema import Array, Schema
from nsynth_windowed.sources.official import OfficialSplit
from nsynth_windowed.sources.source import Survey
from nsynth_windowed.store.dataset import Dataset
from nsynth_windowed.store.plans import cut_groups, require_plannable
from nsynth_windowed.store.recordings import Recordings
from nsynth_windowed.store.records import estimate_record_bytes
from nsynth_windowed.write.staging import Staging

_SPOOL_OVERHEAD = 0.08
_SAMPLED_RECORDINGS = 64
_WORTH_SAMPLING_BYTES = 10**10


@dataclass(frozen=True)
class Estimate:
    """Bytes to come. `certain_share` of `shards` is what they will take whatever the audio is."""

    notes: float = 0
    spool: float = 0
    shards: float = 0
    certain_share: float = 1


def shard_bytes(
    schema: Schema, config: Config, lengths: Array, windows: float | None = None
) -> float:
    """For recordings of these lengths. Without a count of `windows`, as if none were silent."""
    if not isinstance(config, WindowConfig):
        return len(lengths) * estimate_record_bytes(schema, config, float(lengths.mean()))
    if windows is None:
        windows = float(count_windows(lengths, lengths, config).sum())
    return windows * estimate_record_bytes(schema, config, config.window_size)


def windows_estimate(recordings: Recordings, config: Config, plan: Plan | None = None) -> float:
    """From the plan; or else from a sample of the recordings, and 0 where it is small anyway."""
    schema, lengths = recordings.schema, recordings.length
    if plan or not isinstance(config, WindowConfig):
        return shard_bytes(schema, config, lengths, len(plan) if plan else None)
    require_plannable(lengths, schema.audio, config)
    if (most := shard_bytes(schema, config, lengths)) < _WORTH_SAMPLING_BYTES:
        return 0
    rows = recordings.whole().recording[:_SAMPLED_RECORDINGS]
    kept = sum(int(cut.kept.sum()) for _, cut in cut_groups(recordings, rows, config))
    return most * kept / max(1, count_windows(lengths[rows], lengths[rows], config).sum())


def first_estimate(surveys: Sequence[Survey], config: Config | None, used_share: float) -> Estimate:
    """Before decoding: the notes, and the config that is then cut from `used_share` of them."""
    notes = sum(shard_bytes(survey.schema, Config(), survey.lengths) for survey in surveys)
    longest = max(shard_bytes(s.schema, Config(), s.lengths.max(keepdims=True)) for s in surveys)
    spool = max(_SPOOL_OVERHEAD * notes, longest)
    if config is None:
        return Estimate(notes, spool)
    shards, certain = 0.0, 1.0
    for survey in surveys:
        size = shard_bytes(survey.schema, config, survey.lengths) * used_share
        if isinstance(config, WindowConfig):
            used = survey.lengths[: max(1, round(len(survey.lengths) * used_share))]
            require_plannable(used, survey.schema.audio, config)
            threshold = config.silence_threshold_db
            size *= survey.sound_share if threshold else 1
            is_strict = config.min_level_db or (threshold and threshold < DEFAULT_THRESHOLD_DB)
            certain = 0.25 if is_strict else 0.95
        shards += size
    return Estimate(notes, spool, shards, certain)


def free_bytes(path: Path) -> int:
    return shutil.disk_usage(_nearest_existing(path)).free


def _nearest_existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists())


def require_room(
    staging: Staging,
    dataset: Dataset,
    config: Config,
    estimate: Estimate,
    held: int = 0,
    quiet: bool = False,
) -> float:
    """Return the bytes to spare. `held` is what other stagings of this build already hold."""
    free = free_bytes(staging.root)
    room = free + held + staging.bytes_held() - estimate.notes
    parts = {"notes": estimate.notes, config.name: estimate.shards}
    if config.name == "notes":
        parts = {"notes": estimate.notes + estimate.shards}
    detail = " + ".join(f"{size_text(size)} for {name}" for name, size in parts.items() if size)
    # The spool is gone before the second stage begins.
    need = size_text(estimate.notes + max(estimate.spool, estimate.shards))
    message = (
        f"{dataset.title(config)} needs about {need} on disk ({detail}); "
        f"{size_text(free)} are free in {dataset.root}."
    )
    if max(estimate.spool, estimate.shards * estimate.certain_share) > room:
        smaller = ["a subset such as _test"] if dataset.is_official else []
        if isinstance(config, WindowConfig):
            smaller += ["a longer hop", "`nw.windows`, which reads `notes` and writes no windows"]
        raise DiskError(
            f"Not enough disk: {message} Free some space or choose another data folder."
            + (f" Smaller choices: {'; '.join(smaller)}." if smaller else "")
        )
    if not quiet:
        say(message)
    return room - max(estimate.spool, estimate.shards)


def arrange_downloads(dataset: Dataset, splits: Sequence[OfficialSplit], spare: float) -> None:
    """Say what will be downloaded, and stream it if the disk cannot hold the archives too."""
    if not (size := sum(split.bytes_to_download() for split in splits)):
        return
    folder = splits[0].places.download_dir
    devices = {_nearest_existing(path).stat().st_dev for path in (folder, dataset.directory)}
    streamed = size > (spare if len(devices) == 1 else free_bytes(folder))
    for split in splits:
        split.streamed = streamed
    fate = "straight into notes, as there is no room to keep it" if streamed else f"into {folder}"
    prepared = listing(config.name for config in dataset.configs()) or "nothing"
    say(f"Downloading {size_text(size)} {fate}. Already prepared, with no download: {prepared}.")
