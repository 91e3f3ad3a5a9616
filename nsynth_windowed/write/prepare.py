"""A build from end to end: what is missing, whether it fits, and then the two stages."""

import dataclasses
from collections.abc import Iterable, Mapping
from contextlib import nullcontext, suppress

from nsynth_windowed.config import Config, WindowConfig
from nsynth_windowed.errors import DataError, UsageError
from nsynth_windowed.sources import official
from nsynth_windowed.sources.demo import Demo
from nsynth_windowed.sources.source import Source
from nsynth_windowed.store.dataset import Dataset
from nsynth_windowed.store.folder import Folder
from nsynth_windowed.store.plans import require_plannable
from nsynth_windowed.write import space
from nsynth_windowed.write.from_notes import derive, find_twin, notes_needed
from nsynth_windowed.write.from_source import decode_notes
from nsynth_windowed.write.options import Options, Sharding
from nsynth_windowed.write.staging import Staging, staged, sweep


def prepare(
    dataset: Dataset, config: Config, options: Options, source: Source | None = None
) -> Folder:
    """Make the config's folder unless it is there. `source` is a user's, for missing `notes`."""
    if options.overwrite or not ready(dataset, config, options):
        with staged(dataset.path(config)) as staging:
            # Whoever held the lock may have built it meanwhile.
            if options.overwrite or not ready(dataset, config, options):
                _build(staging, dataset, config, options, source)
    tidy(dataset, config)
    return Folder(dataset.path(config))


def ready(dataset: Dataset, config: Config, options: Options) -> bool:
    if not (folder := dataset.folder(config)) or not dataset.is_current(folder):
        return False
    folder.require_whole()
    if not all(map(options.sharding.accepts, folder.splits.values())):
        raise UsageError(
            f"{folder.path} is already prepared, with other shards than those asked for. "
            "Add --overwrite to write it again."
        )
    return True


def tidy(dataset: Dataset, config: Config) -> None:
    """What follows a commit. It is repeated for a finished build, which may have been killed."""
    with suppress(OSError):  # The data folder may be read-only.
        dataset.offer_default(config)
    for prepared in dataset.configs():
        sweep(dataset.path(prepared))


def prepare_notes(dataset: Dataset, config: Config, split: str, options: Options) -> None:
    """Only the recordings that one split of a config is cut from."""
    sources = _missing_sources(dataset, config, [split], options, None)
    if isinstance(config, WindowConfig) and config.subset != "gansynth":
        for survey in (source.survey() for source in sources.values()):
            require_plannable(survey.lengths, survey.schema.audio, config)
    if len(sources) > 1:
        prepare(dataset, Config(), options)  # As one build, so that the disk is checked for all.
    for home in sources:
        prepare(dataset, home, options)


def _build(
    staging: Staging, dataset: Dataset, config: Config, options: Options, source: Source | None
) -> None:
    if source and not any(dataset.folders()):
        sources = {Config(): source}
    else:
        splits = dataset.splits(config)
        renew = options.redownload or (options.overwrite and _is_plain_notes(config))
        unlinked = [s for s in splits if renew or not find_twin(dataset, config, s, options)]
        sources = _missing_sources(dataset, config, unlinked, options, source, renew)
    if sources:
        _check_room(staging, dataset, config, sources)
    # Shard options are for the config that was asked for, which plain notes share shards with.
    sharding = options.sharding if _is_plain_notes(config) else Sharding()
    for home, home_source in sources.items():
        with nullcontext(staging) if home == config else staged(dataset.path(home)) as stage:
            if options.overwrite or home == config or not dataset.folder(home):
                home_options = dataclasses.replace(options, sharding=sharding)
                decode_notes(stage, dataset, home, home_source, home_options)
    if config not in sources:
        derive(staging, dataset, config, options)


def _is_plain_notes(config: Config) -> bool:
    return not isinstance(config, WindowConfig) and config.subset != "gansynth"


def _missing_sources(
    dataset: Dataset,
    config: Config,
    splits: Iterable[str],
    options: Options,
    user_source: Source | None,
    renew: bool = False,
) -> dict[Config, Source]:
    """What must be decoded first, by the notes config that it goes into."""
    sources: dict[Config, Source] = {}
    for home, split in (pair for s in splits for pair in notes_needed(dataset, config, s)):
        is_renewed = renew and dataset.is_official and home.subset != "gansynth"
        if home in sources or (dataset.notes(home, split) and not is_renewed):
            continue
        if not options.overwrite:
            dataset.folder(home)  # If it is there but damaged, that is the thing to say.
        if not dataset.is_official:
            if not user_source:
                raise DataError(
                    f"{dataset.title(config)} is cut from {dataset.title(home)}, which is not in "
                    f"{dataset.root}. Copy that folder too, or build with --source."
                )
            sources[home] = user_source
        elif home.subset == "demo":
            sources[home] = Demo()
        else:
            if options.redownload:
                official.OfficialFile(
                    official.archive_name(split), options.places
                ).forget_download()
            sources[home] = official.OfficialSplit(split, options.places)
    return sources


def _check_room(
    staging: Staging, dataset: Dataset, config: Config, sources: Mapping[Config, Source]
) -> None:
    used_share = 1.0
    if config.subset == "gansynth":
        used_share = official.GANSYNTH_NOTES / sum(official.NOTES_IN_SPLIT.values())
    surveys = [source.survey() for source in sources.values()]
    estimate = space.first_estimate(
        surveys, None if _is_plain_notes(config) else config, used_share
    )
    held = sum(Staging(dataset.path(home)).bytes_held() for home in sources if home != config)
    spare = space.require_room(staging, dataset, config, estimate, held)
    splits = [source for source in sources.values() if isinstance(source, official.OfficialSplit)]
    space.arrange_downloads(dataset, splits, spare)
