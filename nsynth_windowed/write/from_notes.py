"""The second stage: any config from `notes`, or by linking a split that another config has."""

from collections.abc import Mapping
from typing import Any

from nsynth_windowed.config import SPLITS, Config, WindowConfig
from nsynth_windowed.errors import SourceError
from nsynth_windowed.plan.windows import Plan
from nsynth_windowed.sources.official import GANSYNTH_FILE, OfficialFile, Places, gansynth_ids
from nsynth_windowed.store.dataset import Dataset
from nsynth_windowed.store.folder import Folder
from nsynth_windowed.store.plans import make_plan
from nsynth_windowed.store.recordings import Recordings, pick_recordings
from nsynth_windowed.write.commit import commit
from nsynth_windowed.write.options import Options
from nsynth_windowed.write.shards import write_split
from nsynth_windowed.write.space import Estimate, require_room, windows_estimate
from nsynth_windowed.write.staging import Staging, link


def notes_needed(dataset: Dataset, config: Config, split: str) -> list[tuple[Config, str]]:
    """The (notes config, split) pairs that hold a split's recordings, or would once decoded."""
    if not dataset.is_official:
        return [(Config(), split)]
    if config.subset == "demo" or (config.subset == "gansynth" and dataset.notes(config, split)):
        return [(Config(subset=config.subset), split)]
    return [(Config(subset=s), s) for s in SPLITS if s == split or config.subset == "gansynth"]


def notes_folders(dataset: Dataset, config: Config, split: str) -> list[Folder]:
    """The folders with a split's recordings. Empty unless all are there."""
    folders = [dataset.notes(*needed) for needed in notes_needed(dataset, config, split)]
    return [folder for folder in folders if folder] if all(folders) else []


def open_recordings(dataset: Dataset, config: Config, split: str, places: Places) -> Recordings:
    folders = notes_folders(dataset, config, split)
    if len(folders) == 1:
        return folders[0].recordings(split)
    parts = [folder.recordings(part) for folder, part in zip(folders, SPLITS, strict=True)]
    try:
        return pick_recordings(parts, gansynth_ids(OfficialFile(GANSYNTH_FILE, places))[split])
    except KeyError as error:
        raise SourceError(
            f"GANSynth's note {error} is in no split of {dataset.directory}. Build `notes` again "
            "from the official archives, with --overwrite."
        ) from None


def find_twin(dataset: Dataset, config: Config, split: str, options: Options) -> Folder | None:
    """Another config's folder whose shards of this split are the very ones wanted."""
    if options.overwrite and (isinstance(config, WindowConfig) or config.subset == "gansynth"):
        return None
    # Notes that were just made again come first: other folders may still link to the old ones.
    homes = [home for home, _ in notes_needed(dataset, config, split)]
    for folder in sorted(dataset.holders(config, split), key=lambda f: f.config not in homes):
        is_other = folder.config != config
        if (
            is_other
            and options.sharding.accepts(folder.splits[split])
            and dataset.is_current(folder)
        ):
            return folder
    return None


def derive(staging: Staging, dataset: Dataset, config: Config, options: Options) -> None:
    twins = {split: find_twin(dataset, config, split, options) for split in dataset.splits(config)}
    origins = [twin for twin in twins.values() if twin]
    notes: dict[str, Recordings] = {}
    for split in [split for split, twin in twins.items() if not twin]:
        notes[split] = open_recordings(dataset, config, split, options.places)
        origins += notes_folders(dataset, config, split)
    staging.begin(repr([options.sharding, {s: n.fingerprint for s, n in notes.items()}]))
    plans = _plans_that_fit(staging, dataset, config, notes)

    splits = {}
    for split, twin in twins.items():
        if twin:
            twin.require_whole(twin.splits[split].files)
            splits[split] = twin.splits[split]
            _link_into(staging, twin, [file.name for file in splits[split].files])
        else:
            recordings, plan = notes.pop(split), plans.pop(split)
            splits[split] = write_split(
                staging, dataset.name, config, split, recordings, plan, options
            )
    if table := origins[0].source_table:
        _link_into(staging, origins[0], [table.name])
    commit(staging, dataset, config, origins[0].schema, _joint_source(origins), splits)


def _plans_that_fit(
    staging: Staging, dataset: Dataset, config: Config, notes: Mapping[str, Recordings]
) -> dict[str, Plan]:
    """Plan every split before writing any, so that a refusal comes first."""
    if not notes:
        return {}
    # Planning something far too large takes minutes, and a sample shows it in a moment.
    rough = sum(windows_estimate(recordings, config) for recordings in notes.values())
    require_room(staging, dataset, config, Estimate(shards=rough, certain_share=0.5), quiet=True)
    plans = {split: make_plan(recordings, config, split) for split, recordings in notes.items()}
    size = sum(windows_estimate(notes[split], config, plan) for split, plan in plans.items())
    require_room(staging, dataset, config, Estimate(shards=size))
    return plans


def _link_into(staging: Staging, folder: Folder, names: list[str]) -> None:
    for name in names:
        (staging.out / name).unlink(missing_ok=True)
        link(folder.path / name, staging.out / name)


def _joint_source(origins: list[Folder]) -> dict[str, Any]:
    sources = [folder.manifest.source for folder in origins]
    archives = {split: sha for s in sources for split, sha in s.get("archives", {}).items()}
    return sources[0] | ({"archives": archives} if archives else {})
