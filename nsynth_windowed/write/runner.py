"""Runs a build's steps. Each config's files gather in a draft, until a commit puts it in place."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from nsynth_windowed.config import SPLITS, Config
from nsynth_windowed.errors import UsageError, call
from nsynth_windowed.plan.index import Plan
from nsynth_windowed.schema import Schema
from nsynth_windowed.sources import official
from nsynth_windowed.sources.recording import Source
from nsynth_windowed.store.bucket import Bucket
from nsynth_windowed.store.catalog import Catalog
from nsynth_windowed.store.directory import Disk, discard
from nsynth_windowed.store.fingerprint import (
    canonical_json,
    dataset_fingerprint,
    digest_of,
    split_fingerprint,
)
from nsynth_windowed.store.folder import Folder
from nsynth_windowed.store.manifest import MANIFEST, SOURCE_TABLE, FileEntry, Manifest, SplitEntry
from nsynth_windowed.store.notes import Notes
from nsynth_windowed.store.plans import make_plan
from nsynth_windowed.store.tables import table_bytes
from nsynth_windowed.threads import run_all
from nsynth_windowed.write import space
from nsynth_windowed.write.draft import COMMITTING_FILES, Draft, delete_others, withdraw
from nsynth_windowed.write.ingest import fill_spool
from nsynth_windowed.write.options import Options
from nsynth_windowed.write.shards import SplitWriter
from nsynth_windowed.write.spooled import identical_recordings, remarks_of, spooled_notes
from nsynth_windowed.write.staging import Staging, locked
from nsynth_windowed.write.steps import Commit, Decode, Download, Link, Step, Write
from nsynth_windowed.write.transfer import require_no_conflict, require_same_recordings


@dataclass
class _Contents:
    """What a draft holds so far."""

    draft: Draft
    schema: Schema | None = None
    origin: dict[str, Any] = field(default_factory=dict)
    splits: dict[str, SplitEntry] = field(default_factory=dict)
    source_table: FileEntry | None = None
    is_finished: bool = False

    def take_after(self, folder: Folder) -> None:
        """Take the schema and the origin of a folder that some of the contents come from."""
        origin = folder.manifest.source
        archives = self.origin.get("archives", {}) | origin.get("archives", {})
        self.schema = folder.schema
        self.origin = origin | ({"archives": archives} if archives else {})
        if folder.source_table and not self.source_table:
            self.source_table = self.draft.write(SOURCE_TABLE, [folder.read(folder.source_table)])


class Runner:
    """Runs steps in a local data folder, whose lock is held.

    Args:
        remote: For the configs that are written straight to a bucket, the catalog there.
    """

    def __init__(
        self, catalog: Catalog, options: Options, remote: Mapping[Config, Catalog]
    ) -> None:
        self._catalog, self._options, self._remote = catalog, options, remote
        self._contents: dict[Config, _Contents] = {}
        self._replaces_others = False

    def run(self, steps: Sequence[Step]) -> None:
        self._replaces_others = any(isinstance(s, Commit) and len(s.configs) > 1 for s in steps)
        is_cut = any(isinstance(step, Write) for step in steps)
        # Opening every draft first shows what a file system lacks before any work is done.
        for step in steps:
            if isinstance(step, Decode | Link | Write) and step.config not in self._contents:
                cached = isinstance(step, Decode) and is_cut
                self._contents[step.config] = _Contents(self._draft(step.config, cached))
        for step in steps:
            match step:
                case Download():
                    self._download(step)
                case Decode():
                    self._decode(step)
                case Link() | Write():
                    self._derive(step)
                case Commit():
                    self._commit(step)

    def _draft(self, config: Config, cached: bool) -> Draft:
        directory = self._catalog.directory(config)
        bucket = self._remote[config].directory(config) if config in self._remote else None
        assert isinstance(directory, Disk) and isinstance(bucket, Bucket | None)
        return Draft(self._catalog.name, config, Staging.open(directory.path), bucket, cached)

    def _download(self, step: Download) -> None:
        # Several data folders may share one folder of downloads.
        with locked(step.file.download_path.parent):
            if self._options.redownload:
                step.file.forget_download()
            if not step.file.local():
                step.file.download()

    def _decode(self, step: Decode) -> None:
        contents, executor = self._contents[step.config], self._options.executor
        for trust_freed in (True, False):
            notes = self._read_source(step.source, contents, trust_freed)
            writers = {
                split: SplitWriter.of(
                    contents.draft, split, n, n.whole, step.sharding, frees_spool=True
                )
                for split, n in notes.items()
            }
            if all(writer.has_its_files() for writer in writers.values()):
                break
        if not self._replaces_others and (self._catalog.is_official or not self._options.overwrite):
            fingerprints = {split: one.fingerprint for split, one in notes.items()}
            advice = f"Check the source; if it is right, remove them: {call('remove', 'NAME')}."
            require_same_recordings(self._catalog, step.config, fingerprints, advice)
        contents.splits = {split: writer.run(executor) for split, writer in writers.items()}
        self._finish(contents)

    def _read_source(
        self, source: Source, contents: _Contents, trust_freed: bool
    ) -> dict[str, Notes]:
        spool = contents.draft.staging.spool
        results = fill_spool(spool, source, self._options.executor, trust_freed=trust_freed)
        remarks = remarks_of(results)
        source.conclude(remarks)
        recordings = [recording for result in results for recording in result.recordings]
        notes = spooled_notes(spool, source, recordings)
        inventory = remarks.pop("inventory", None) or source.inventory()
        contents.schema = next(iter(notes.values())).schema
        contents.origin = remarks | source.origin
        if "dropped_by_map" in remarks:
            contents.origin["dropped_by_map"] = len(remarks["dropped_by_map"])
        if inventory:
            paths, digests = zip(*sorted(inventory.items()), strict=True)
            table = table_bytes(pa.table({"path": paths, "digest": digests}))
            contents.source_table = contents.draft.write(SOURCE_TABLE, [table])
            contents.origin["digest"] = digest_of(canonical_json(inventory))
            contents.origin |= identical_recordings(recordings)
        return notes

    def _derive(self, step: Link | Write) -> None:
        try:
            splits = step.splits or self._catalog.splits(step.config)
            if isinstance(step, Link):
                self._link(step, splits)
            else:
                self._write(step, splits)
        except UsageError as error:
            if not self._replaces_others:
                raise
            removal = call("remove", self._catalog.title(step.config))
            raise UsageError(
                f"{error} Nothing was replaced. To go on without that config, {removal} first."
            ) from None

    def _link(self, step: Link, splits: Sequence[str]) -> None:
        if step.origin in self._contents:
            self._finish(self._contents[step.origin])
        contents, folder = self._contents[step.config], self._catalog.folder(step.origin)
        assert folder
        contents.take_after(folder)
        for split in splits:
            contents.splits[split] = folder.splits[split]
            contents.draft.staging.link(folder, folder.splits[split].files)

    def _write(self, step: Write, splits: Sequence[str]) -> None:
        contents, config = self._contents[step.config], step.config
        notes = {}
        for split in splits:
            found = official.open_notes(self._catalog, config, split, self._options.supply)
            assert found
            notes[split] = found
        plans = self._plans_that_fit(contents.draft, notes)
        bucket = contents.draft.bucket
        if bucket and not self._clear_bucket(bucket, config, notes, plans):
            del self._contents[config]
            return
        for split, one in notes.items():
            writer = SplitWriter.of(contents.draft, split, one, plans.pop(split), step.sharding)
            contents.splits[split] = writer.run(self._options.executor)
            for folder in one.folders:
                # They passed before they were read. This shows that they have not changed since.
                folder.require_whole(
                    e for e in folder.manifest.files if folder.disk.file(e.name) in one.paths
                )
                contents.take_after(folder)

    def _plans_that_fit(self, draft: Draft, notes: Mapping[str, Notes]) -> dict[str, Plan]:
        """Plan every split before writing any, so that a refusal comes first."""
        config, held = draft.config, draft.staging.bytes_held()
        if not draft.bucket:
            # Planning something far too large takes minutes, and a sample shows it in a moment.
            rough = sum(space.sampled_bytes(one, config) for one in notes.values())
            estimate = space.Estimate(shards=rough, certain_share=0.5)
            space.require_room(self._catalog, config, estimate, held, quiet=True)
        plans = {split: make_plan(one, config, split) for split, one in notes.items()}
        size = sum(
            space.shard_bytes(n.schema, config, n.length, len(plans[s])) for s, n in notes.items()
        )
        if not draft.bucket:
            space.require_room(self._catalog, config, space.Estimate(shards=size), held)
        return plans

    def _clear_bucket(
        self, bucket: Bucket, config: Config, notes: Mapping[str, Notes], plans: Mapping[str, Plan]
    ) -> bool:
        """Make way for a config at a URL. False if that very content is there already."""
        of_notes = {split: one.fingerprint for split, one in notes.items()}
        fingerprint = dataset_fingerprint(
            {s: split_fingerprint(of_notes[s], config, plans[s]) for s in notes}
        )
        overwrite = self._options.overwrite
        existing = require_no_conflict(
            self._remote[config], config, fingerprint, of_notes, overwrite
        )
        if existing and not overwrite:
            return False
        withdraw(bucket)
        return True

    def _finish(self, contents: _Contents) -> None:
        """Write a draft's card and manifest. From then on, later steps can read it."""
        if contents.is_finished:
            return
        assert contents.schema
        draft, catalog, config = contents.draft, self._catalog, contents.draft.config
        splits = {split: contents.splits[split] for split in SPLITS if split in contents.splits}
        manifest = Manifest(
            catalog.name,
            config.name,
            catalog.version,
            config.recipe,
            contents.schema,
            contents.origin,
            splits,
            (),
        )
        card = self._options.card(manifest)
        side_files = list(filter(None, [contents.source_table]))
        for are_committing in (False, True):
            names = [name for name in card if (name in COMMITTING_FILES) == are_committing]
            side_files += run_all(lambda name: draft.write(name, [card[name]]), names, len(card))
        manifest = dataclasses.replace(
            manifest, side_files=tuple(sorted(side_files, key=lambda f: f.name))
        )
        draft.write(MANIFEST, [manifest.to_bytes()])
        names = [MANIFEST, *(entry.name for entry in manifest.files)]
        if draft.bucket:
            delete_others(draft.bucket, names)
            self._remote[config].record_change(config)
        else:
            draft.staging.keep_only(names)
            folder = Folder(draft.staging.out, catalog.cache)
            folder.remember(manifest.files)
            catalog.add(folder)
        contents.is_finished = True

    def _commit(self, step: Commit) -> None:
        drafts = [self._contents[config] for config in step.configs if config in self._contents]
        for contents in drafts:
            self._finish(contents)
        local = [contents.draft for contents in drafts if not contents.draft.bucket]
        for draft in local:
            draft.staging.commit()
        for draft in local:
            self._catalog.add(Folder(self._catalog.directory(draft.config), self._catalog.cache))
        for contents in drafts:
            discard(contents.draft.staging.root)
