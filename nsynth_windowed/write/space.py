"""Says what a build will take on disk, and refuses it if that is not there."""

import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeGuard

from nsynth_windowed.config import DEFAULT_THRESHOLD_DB, NOTES, Config
from nsynth_windowed.errors import DiskError, listing
from nsynth_windowed.plan.cut import count_windows
from nsynth_windowed.plan.index import Plan
from nsynth_windowed.progress import say, size_text
from nsynth_windowed.schema import Array, Schema
from nsynth_windowed.sources.nsynth import official
from nsynth_windowed.store.catalog import Catalog
from nsynth_windowed.store.notes import Notes
from nsynth_windowed.store.plans import cut_groups, require_plannable
from nsynth_windowed.store.records import estimate_record_bytes
from nsynth_windowed.write.build_steps import BuildStep, Decode, Download, Fetch, Write
from nsynth_windowed.write.staging import Staging

_SPOOL_OVERHEAD = 0.08
_QUICK_SAMPLE, _GOOD_SAMPLE = 64, 1024
_WORTH_SAMPLING_BYTES = 10**10


@dataclass
class Need:
    """Bytes to come.

    Attributes:
        certain_share: How much of `shards` they will take whatever the audio is.
        drafted: The configs for which earlier tries may have written some of it.
    """

    drafted: set[Config]
    notes: float = 0
    spool: float = 0
    shards: float = 0
    certain_share: float = 1

    def room(self, catalog: Catalog, config: Config) -> float:
        """What is free for the spool and the shards."""
        held = sum(Staging.of(catalog.directory(one)).bytes_held() for one in self.drafted)
        return free_bytes(_path(catalog, config)) + held - self.notes


def shard_bytes(
    schema: Schema, config: Config, lengths: Array, windows: float | None = None
) -> float:
    """The size of a config of such recordings. Without a count of `windows`, none is silent."""
    if config.is_notes:
        return len(lengths) * estimate_record_bytes(schema, config, float(lengths.mean()))
    if windows is None:
        windows = float(count_windows(lengths, lengths, config).sum())
    return windows * estimate_record_bytes(schema, config, config.window)


def exact_need(notes: Mapping[str, Notes], plans: Mapping[str, Plan], config: Config) -> Need:
    sizes = (shard_bytes(n.schema, config, n.length, len(plans[s])) for s, n in notes.items())
    return Need({config}, shards=sum(sizes))


def rough_need(notes: Iterable[Notes], config: Config) -> Need:
    """An estimate from a few recordings, for those splits that may be large."""
    large = [n for n in notes if shard_bytes(n.schema, config, n.length) > _WORTH_SAMPLING_BYTES]
    size = sum(_sampled_bytes(one, config, _QUICK_SAMPLE) for one in large)
    return Need({config}, shards=size, certain_share=0.5)


def _sampled_bytes(notes: Notes, config: Config, recordings: int) -> float:
    lengths = notes.length
    require_plannable(lengths, notes.schema, config)
    most = shard_bytes(notes.schema, config, lengths)
    if config.is_notes:
        return most
    rows = notes.whole.recording[:recordings]
    kept = sum(int(cut.kept.sum()) for _, cut in cut_groups(notes, rows, config))
    return most * kept / max(1, count_windows(lengths[rows], lengths[rows], config).sum())


def _need_for_decoding(steps: Sequence[BuildStep], asked: Config) -> Need:
    """The notes that are to be decoded, and the local configs that are then cut from them."""
    decodes = [step for step in steps if isinstance(step, Decode)]
    written = [step.config for step in _local_writes(steps)]
    need, share = Need({*(step.config for step in decodes), *written}), official.share_used(asked)
    for source in (step.source for step in decodes):
        schema, lengths = Schema(source.audio, source.label_rules.known), source.lengths()
        require_plannable(lengths[: max(1, round(len(lengths) * share))], schema, asked)
        need.notes += shard_bytes(schema, NOTES, lengths)
        longest = shard_bytes(schema, NOTES, lengths.max(keepdims=True))
        need.spool = max(need.spool, _SPOOL_OVERHEAD * need.notes, longest)
        for config in written:
            threshold = config.silence_threshold_db
            sound_share = source.sound_share if threshold else 1
            need.shards += shard_bytes(schema, config, lengths) * share * sound_share
            is_strict = config.min_level_db or (threshold and threshold < DEFAULT_THRESHOLD_DB)
            need.certain_share = min(need.certain_share, 0.25 if is_strict else 0.95)
    need.notes += sum(step.original.size for step in steps if isinstance(step, Fetch))
    return need


def _local_writes(steps: Sequence[BuildStep]) -> list[Write]:
    return [step for step in steps if isinstance(step, Write) and not step.root.is_remote]


def is_archive(step: BuildStep) -> TypeGuard[Download]:
    return isinstance(step, Download) and step.file.remote.name.endswith(".gz")


def has_room_for_archives(steps: Sequence[BuildStep], catalog: Catalog, config: Config) -> bool:
    """Whether the archives that are to be downloaded can be kept, beside what is made of them."""
    archives = list(filter(is_archive, steps))
    if not archives:
        return True
    folder, need = archives[0].file.download_path.parent, _need_for_decoding(steps, config)
    room: float = free_bytes(folder)
    if _existing(folder).stat().st_dev == _existing(_path(catalog, config)).stat().st_dev:
        room = need.room(catalog, config) - max(need.spool, need.shards)
    return sum(step.size for step in archives) <= room


def announce(steps: Sequence[BuildStep], catalog: Catalog, config: Config) -> None:
    """Say what new notes will take and download, or refuse them."""
    need = _need_for_decoding(steps, config)
    if need.notes:
        require_room(catalog, config, need)
    if any(map(is_archive, steps)):
        say(_downloads_text(steps, catalog, config))


def forecast(steps: Sequence[BuildStep], catalog: Catalog, config: Config) -> None:
    """Say in a dry run what would be downloaded and written, or refuse it."""
    need = _need_for_decoding(steps, config)
    decoded = {step.config for step in steps if isinstance(step, Decode)}
    for step in _local_writes(steps):
        parts = {part for parts in (step.inputs or {}).values() for part in parts}
        for notes, split in parts:
            for folder in catalog.folders([] if notes in decoded else [notes]):
                size = _sampled_bytes(Notes.in_folder(folder, split), step.config, _GOOD_SAMPLE)
                need.shards += size * (1 if notes.collection else official.share_used(step.config))
    downloads = "Nothing is downloaded."
    if any(map(is_archive, steps)):
        downloads = _downloads_text(steps, catalog, config)
    say(downloads, sys.stdout)
    require_room(catalog, config, need, quiet=True)
    say(_need_text(catalog, config, need), sys.stdout)


def require_room(catalog: Catalog, config: Config, need: Need, *, quiet: bool = False) -> None:
    """Say what is needed, and refuse it if that is not free."""
    text = _need_text(catalog, config, need)
    if max(need.spool, need.shards * need.certain_share) > need.room(catalog, config):
        smaller = " Or take a longer hop, or `nw.windows`, which writes none."
        raise DiskError(
            f"Not enough disk: {text} {_alternatives(catalog, config)} Free some space or choose "
            f"another data folder.{'' if config.is_notes else smaller}"
        )
    if not quiet:
        say(text)


def _need_text(catalog: Catalog, config: Config, need: Need) -> str:
    parts = {"notes": need.notes}
    is_alone = all(one.is_notes or one == config for one in need.drafted)
    name = config.name if is_alone else "all window configs"
    parts[name] = parts.get(name, 0) + need.shards
    detail = " + ".join(f"{size_text(size)} for {name}" for name, size in parts.items() if size)
    # The spool is gone before any windows are written.
    total = size_text(need.notes + max(need.spool, need.shards))
    return (
        f"{catalog.title(config)} needs about {total} on disk ({detail or 'no new shards'}); "
        f"{size_text(free_bytes(_path(catalog, config)))} are free in {catalog.root}."
    )


def _downloads_text(steps: Sequence[BuildStep], catalog: Catalog, config: Config) -> str:
    archives = list(filter(is_archive, steps))
    fate = f"into {archives[0].file.download_path.parent}"
    if archives[0].is_streamed:
        fate = "straight into notes, as there is no room to keep it"
    size = size_text(sum(step.size for step in archives))
    return f"Downloading {size} {fate}. {_alternatives(catalog, config)}"


def _alternatives(catalog: Catalog, config: Config) -> str:
    """What there is already, and what takes less."""
    prepared = listing(catalog.title(folder.config) for folder in catalog.folders()) or "nothing"
    text = f"Already prepared, with no download: {prepared}."
    subsets = [
        f"{catalog.title(config.replace(subset=split))} ({size_text(size)} to download)"
        for split, size in official.smaller_splits(config).items()
        if split in catalog.declared.splits
    ]
    return text + (f" One split alone is a subset: {' or '.join(subsets)}." if subsets else "")


def free_bytes(path: Path) -> int:
    return shutil.disk_usage(_existing(path)).free


def _existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists())


def _path(catalog: Catalog, config: Config) -> Path:
    return Staging.of(catalog.directory(config)).target
