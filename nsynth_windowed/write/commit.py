"""The last step of a build: the dataset card, the manifest, and the rename."""

import dataclasses
from typing import Any

from nsynth_windowed.config import SPLITS, Config
from nsynth_windowed.schema import Schema
from nsynth_windowed.store.dataset import Dataset
from nsynth_windowed.store.files import describe, sync
from nsynth_windowed.store.manifest import MANIFEST, Manifest, SplitEntry
from nsynth_windowed.write.staging import Staging


def commit(
    staging: Staging,
    dataset: Dataset,
    config: Config,
    schema: Schema,
    source: dict[str, Any],
    splits: dict[str, SplitEntry],
) -> None:
    # Imported here so that reading, `info` and `--help` do not wait for TFDS.
    from nsynth_windowed.store.card import write_card

    splits = {split: splits[split] for split in SPLITS if split in splits}
    write_card(staging.out, dataset, config, schema, source["kind"], splits)
    listed = {MANIFEST, *(file.name for entry in splits.values() for file in entry.files)}
    side_paths = sorted(path for path in staging.out.iterdir() if path.name not in listed)
    recipe = dataclasses.asdict(config)
    side_files = tuple(map(describe, side_paths))
    manifest = Manifest(
        dataset.name, config.name, dataset.version, recipe, schema, source, splits, side_files
    )
    manifest.write(staging.out)
    for path in (*side_paths, staging.out / MANIFEST):
        sync(path)
    staging.commit()
