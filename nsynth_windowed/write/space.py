"""Says what a build will take on disk, and refuses it if that is not there."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nsynth_windowed.config import DEFAULT_THRESHOLD_DB, NOTES, SPLITS, Config
from nsynth_windowed.errors import DiskError, listing
from nsynth_windowed.plan.cut import count_windows
from nsynth_windowed.progress import say, size_text
from nsynth_windowed.schema import Array, Schema
from nsynth_windowed.sources import official
from nsynth_windowed.store.catalog import Catalog
from nsynth_windowed.store.directory import Disk
from nsynth_windowed.store.notes import Notes
from nsynth_windowed.store.plans import cut_groups, require_plannable
from nsynth_windowed.store.records import estimate_record_bytes
from nsynth_windowed.write.staging import Staging
from nsynth_windowed.write.steps import Decode, Download, Step, Write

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
    """The size of a config of such recordings. Without a count of `windows`, none is silent."""
    if config.is_notes:
        return len(lengths) * estimate_record_bytes(schema, config, float(lengths.mean()))
    if windows is None:
        windows = float(count_windows(lengths, lengths, config).sum())
    return windows * estimate_record_bytes(schema, config, config.window)


def sampled_bytes(notes: Notes, config: Config) -> float:
    """The size of a config by a sample of the recordings, or 0 where it is small anyway."""
    lengths = notes.length
    require_plannable(lengths, notes.schema, config)
    most = shard_bytes(notes.schema, config, lengths)
    if most < _WORTH_SAMPLING_BYTES or config.is_notes:
        return 0
    rows = notes.whole.recording[:_SAMPLED_RECORDINGS]
    kept = sum(int(cut.kept.sum()) for _, cut in cut_groups(notes, rows, config))
    return most * kept / max(1, count_windows(lengths[rows], lengths[rows], config).sum())


def fit_to_disk(
    steps: list[Step], catalog: Catalog, config: Config, *, is_local: bool
) -> list[Step]:
    """The steps, once there is room for what they decode. Archives that do not fit are streamed.

    Args:
        is_local: Whether the config's own shards go to this disk.
    """
    decodes = [step for step in steps if isinstance(step, Decode)]
    if not decodes:
        return steps
    written = [s.config for s in steps if isinstance(s, Write) and (is_local or s.config != config)]
    estimate = _first_estimate(decodes, config, written)
    held = sum(_staging(catalog, c).bytes_held() for c in {*(d.config for d in decodes), *written})
    spare = require_room(catalog, config, estimate, held)

    downloads = [step for step in steps if isinstance(step, Download)]
    archives = [step for step in downloads if step.file.remote.name.endswith(".gz")]
    size = sum(step.file.bytes_to_download() for step in archives)
    if not size:
        return steps
    folder = archives[0].file.download_path.parent
    is_same_disk = _existing(folder).stat().st_dev == _existing(_path(catalog)).stat().st_dev
    is_streamed = size > (spare if is_same_disk else free_bytes(folder))
    fate = (
        "straight into notes, as there is no room to keep it" if is_streamed else f"into {folder}"
    )
    say(f"Downloading {size_text(size)} {fate}. {_alternatives(catalog, config)}")
    return [step for step in steps if not (is_streamed and step in archives)]


def _first_estimate(
    decodes: Sequence[Decode], asked: Config, written: Sequence[Config]
) -> Estimate:
    """Before decoding: the notes, and the configs that are then cut from them."""
    notes = longest = shards = 0.0
    certain, share = 1.0, official.selected_share(asked)
    for source in (step.source for step in decodes):
        schema, lengths = Schema(source.audio, source.labels), source.lengths()
        require_plannable(lengths[: max(1, round(len(lengths) * share))], schema, asked)
        notes += shard_bytes(schema, NOTES, lengths)
        longest = max(longest, shard_bytes(schema, NOTES, lengths.max(keepdims=True)))
        for config in written:
            threshold = config.silence_threshold_db
            sound_share = source.sound_share if threshold else 1
            shards += shard_bytes(schema, config, lengths) * share * sound_share
            is_strict = config.min_level_db or (threshold and threshold < DEFAULT_THRESHOLD_DB)
            certain = min(certain, 0.25 if is_strict else 0.95)
    return Estimate(notes, max(_SPOOL_OVERHEAD * notes, longest), shards, certain)


def free_bytes(path: Path) -> int:
    return shutil.disk_usage(_existing(path)).free


def _existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists())


def _path(catalog: Catalog, config: Config = NOTES) -> Path:
    directory = catalog.directory(config)
    assert isinstance(directory, Disk)
    return directory.path


def _staging(catalog: Catalog, config: Config) -> Staging:
    return Staging.of(_path(catalog, config))


def require_room(
    catalog: Catalog, config: Config, estimate: Estimate, held: int, *, quiet: bool = False
) -> float:
    """The bytes to spare, after saying what is needed. `held` is what earlier tries wrote."""
    free = free_bytes(_path(catalog, config))
    room = free + held - estimate.notes
    parts = {"notes": estimate.notes}
    parts[config.name] = parts.get(config.name, 0) + estimate.shards
    detail = " + ".join(f"{size_text(size)} for {name}" for name, size in parts.items() if size)
    # The spool is gone before any windows are written.
    need = size_text(estimate.notes + max(estimate.spool, estimate.shards))
    message = (
        f"{catalog.title(config)} needs about {need} on disk ({detail}); "
        f"{size_text(free)} are free in {catalog.root}."
    )
    if max(estimate.spool, estimate.shards * estimate.certain_share) > room:
        smaller = ""
        if not config.is_notes:
            smaller = " Or take a longer hop, or `nw.windows`, which writes no windows."
        raise DiskError(
            f"Not enough disk: {message} {_alternatives(catalog, config)} Free some space or "
            f"choose another data folder.{smaller}"
        )
    if not quiet:
        say(message)
    return room - max(estimate.spool, estimate.shards)


def _alternatives(catalog: Catalog, config: Config) -> str:
    """What there is already, and for NSynth what takes less."""
    prepared = listing(catalog.title(folder.config) for folder in catalog.folders()) or "nothing"
    text = f"Already prepared, with no download: {prepared}."
    if catalog.is_official and config.subset not in (*SPLITS[1:], "demo"):
        sizes = {split: official.remote_files(split)[0].size for split in ("test", "valid")}
        subsets = (
            f"{catalog.title(config.replace(subset=split))} ({size_text(size)} to download)"
            for split, size in sizes.items()
        )
        text += f" One split alone is a subset of its own: {' or '.join(subsets)}."
    return text
