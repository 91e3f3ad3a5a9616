"""The first stage: a source is decoded, once, into `notes`."""

from collections import defaultdict
from collections.abc import Sequence

import pyarrow as pa

from nsynth_windowed.config import Config
from nsynth_windowed.errors import DataError, listing
from nsynth_windowed.sources.source import Source
from nsynth_windowed.store.dataset import Dataset
from nsynth_windowed.store.files import digest_of
from nsynth_windowed.store.fingerprint import canonical_json
from nsynth_windowed.store.folder import SOURCE_TABLE
from nsynth_windowed.store.tables import write_table
from nsynth_windowed.write.commit import commit
from nsynth_windowed.write.options import Options
from nsynth_windowed.write.shards import has_finished_shards, write_split
from nsynth_windowed.write.spool import Receipt, fill_spool, spooled_recordings
from nsynth_windowed.write.staging import Staging


def decode_notes(
    staging: Staging, dataset: Dataset, config: Config, source: Source, options: Options
) -> None:
    pieces = source.pieces()
    inputs = [[piece.key for piece in pieces], source.other_inputs(), repr(options.sharding)]
    staging.begin(digest_of(canonical_json(inputs)))
    receipts = fill_spool(staging, pieces, options.executor, has_finished_shards(staging))
    catalog = source.catalog([receipt.facts for receipt in receipts])
    identity = dict(catalog.identity)
    if catalog.inventory:
        paths, digests = zip(*sorted(catalog.inventory.items()), strict=True)
        write_table(staging.out / SOURCE_TABLE, pa.table({"path": paths, "digest": digests}))
        identity["digest"] = digest_of(canonical_json(catalog.inventory))
        identity["in_two_splits"] = _in_two_splits(receipts)
    notes = {
        split: spooled_recordings(staging, receipts, catalog, split) for split in catalog.labels
    }
    schema = catalog.schema
    del receipts, catalog  # For all of NSynth, these are hundreds of megabytes.

    splits = {}
    for split, recordings in notes.items():
        _require_same_notes(dataset, config, split, recordings.fingerprint)
        plan = recordings.whole()
        splits[split] = write_split(staging, dataset.name, config, split, recordings, plan, options)
    commit(staging, dataset, config, schema, identity, splits)


def _in_two_splits(receipts: Sequence[Receipt]) -> list[list[str]]:
    """Groups of ids that have identical audio but lie in different splits."""
    alike = defaultdict(list)
    for recording in (r for receipt in receipts for r in receipt.recordings):
        alike[recording.digest].append(recording)
    leaks = (group for group in alike.values() if len({r.split for r in group}) > 1)
    return sorted(sorted(f"{r.id} ({r.split})" for r in group) for group in leaks)


def _require_same_notes(dataset: Dataset, config: Config, split: str, fingerprint: str) -> None:
    """No folder is left standing over notes that have changed."""
    stale = [
        folder.path
        for folder in dataset.folders()
        if folder.config != config
        and folder.config.collection == config.collection
        and split in folder.splits
        and folder.splits[split].notes_fingerprint != fingerprint
    ]
    if stale:
        raise DataError(
            f"The source gives other {split} notes than these folders were made from: "
            f"{listing(stale)}. Check the source; if it is right, delete them and run this again."
        )
