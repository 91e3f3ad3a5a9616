"""Does a build's steps, all of them and in their order. It may refuse, and never chooses."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import msgspec

from nsynth_windowed.config import NOTES, SPLITS, Config
from nsynth_windowed.errors import UsageError, call
from nsynth_windowed.plan.index import Plan
from nsynth_windowed.progress import say
from nsynth_windowed.schema import Schema, class_names
from nsynth_windowed.sources.recording import Source
from nsynth_windowed.store.content import content_key, part_for
from nsynth_windowed.store.directory import Directory
from nsynth_windowed.store.folder import Folder
from nsynth_windowed.store.manifest import SOURCE_TABLE, FileEntry, Manifest, SplitEntry
from nsynth_windowed.store.notes import Notes
from nsynth_windowed.store.origin import Origin
from nsynth_windowed.store.plans import make_plan
from nsynth_windowed.store.tables import table_blocks
from nsynth_windowed.threads import run_all
from nsynth_windowed.write import space
from nsynth_windowed.write.build_steps import (
    BuildStep,
    Commit,
    Decode,
    Download,
    Fetch,
    FindWindows,
    Link,
    Write,
)
from nsynth_windowed.write.destination import Destination
from nsynth_windowed.write.draft import DiskDraft, Draft
from nsynth_windowed.write.ingest import fill_spool
from nsynth_windowed.write.lock import locked
from nsynth_windowed.write.numbering import require_same_numbers
from nsynth_windowed.write.request import Request
from nsynth_windowed.write.split_writer import SplitWriter
from nsynth_windowed.write.spooled import notices_of, origin_and_tables, spooled_notes
from nsynth_windowed.write.staging import Staging


@dataclass
class _Drafted:
    """What a draft holds so far."""

    draft: Draft
    schema: Schema | None = None
    origin: Origin | None = None
    splits: dict[str, SplitEntry] = field(default_factory=dict)
    side_tables: dict[str, FileEntry] = field(default_factory=dict)
    plans: dict[str, Plan] = field(default_factory=dict)

    def inherit_from(self, folder: Folder) -> None:
        """Take the schema and the origin of a folder that some of the contents come from."""
        origin, entry = folder.manifest.origin, folder.side_file(SOURCE_TABLE)
        archives = (self.origin.archives if self.origin else {}) | origin.archives
        self.schema, self.origin = folder.schema, origin.replace(archives=archives)
        if entry and SOURCE_TABLE not in self.side_tables:
            self.side_tables[SOURCE_TABLE] = self.draft.write(SOURCE_TABLE, [folder.read(entry)])


class Runner:
    """Runs steps in two destinations, which are held: the config's, and the notes' local one."""

    def __init__(self, request: Request, target: Destination, work: Destination) -> None:
        self._request, self._work = request, work
        self._destinations = {target.root: target, work.root: work}
        self._drafted: dict[tuple[Directory, Config], _Drafted] = {}

    def run(self, steps: Sequence[BuildStep]) -> None:
        # Beginning every draft first shows what a file system lacks before any work is done.
        for commit in (step for step in steps if isinstance(step, Commit)):
            for config in commit.configs:
                draft = self._destinations[commit.root].begin(config)
                self._drafted[commit.root, config] = _Drafted(draft)
        for step in steps:
            match step:
                case Download():
                    self._download(step)
                case Decode():
                    self._decode(step)
                case Fetch():
                    self._fetch(step)
                case FindWindows() | Write() | Link():
                    self._derive(step)
                case Commit():
                    self._commit(step)

    def _download(self, step: Download) -> None:
        # Several data folders may share one folder of downloads.
        with locked(step.file.download_path.parent):
            if step.is_anew or step.is_streamed:
                step.file.forget_download()
            if not step.is_streamed:
                step.file.download()

    def _fetch(self, step: Fetch) -> None:
        say(f"Adding {step.original.manifest.full_name} to the work folder {self._work.root}.")
        self._work.copy(self._drafted[self._work.root, step.original.config].draft, step.original)

    def _decode(self, step: Decode) -> None:
        drafted = self._drafted[self._work.root, step.config]
        draft = drafted.draft
        assert isinstance(draft, DiskDraft)
        draft.cached = step.is_read_next
        for trust_freed in (True, False):
            notes = self._read_source(step.source, drafted, draft.staging, trust_freed)
            writers = {
                split: SplitWriter.of(
                    draft, draft.staging, split, one, one.whole, step.sharding, frees_spool=True
                )
                for split, one in notes.items()
            }
            if all(writer.has_its_files() for writer in writers.values()):
                break
        self._make_way(draft, ((split, one.fingerprint) for split, one in notes.items()))
        drafted.splits = {s: writer.run(self._request.executor) for s, writer in writers.items()}
        self._finish(drafted)

    def _read_source(
        self, source: Source, drafted: _Drafted, staging: Staging, trust_freed: bool
    ) -> dict[str, Notes]:
        results = fill_spool(staging.spool, source, self._request.executor, trust_freed=trust_freed)
        source.require_storable(notices_of(results))
        notes = spooled_notes(staging.spool, source, results)
        drafted.schema = next(iter(notes.values())).schema
        require_same_numbers(class_names(drafted.schema.labels), self._request.earlier_classes)
        drafted.origin, tables = origin_and_tables(source, results)
        for name, table in tables.items():
            drafted.side_tables[name] = drafted.draft.write(name, table_blocks(table))
        return notes

    def _make_way(self, draft: Draft, notes_fingerprints: Iterable[tuple[str, str]]) -> None:
        content = {content_key(draft.config, split): one for split, one in notes_fingerprints}
        self._destinations[draft.place.root].make_way(draft, dict(content))

    def _derive(self, step: FindWindows | Write | Link) -> None:
        drafted = self._drafted[step.root, step.config]
        try:
            match step:
                case FindWindows():
                    self._find_windows(step, drafted)
                case Write():
                    self._write(step, drafted)
                case Link():
                    self._link(step, drafted)
        except UsageError as error:
            if step.config == self._request.config:
                raise
            removal = call("remove", self._work.catalog.title(step.config), data_dir=str(step.root))
            raise UsageError(
                f"{error} Nothing was replaced. To go on without that config, {removal} first."
            ) from None

    def _local(self, config: Config) -> Folder:
        """A config in the work folder: as this build has drafted it, or else as it is there."""
        drafted = self._drafted.get((self._work.root, config))
        if drafted and isinstance(drafted.draft, DiskDraft) and drafted.draft.is_finished:
            return drafted.draft.folder
        folder = self._work.catalog.folder(config)
        assert folder
        return folder

    def _all_splits(self, original: Config, config: Config) -> tuple[str, ...]:
        return self._work.catalog.splits_among(list(self._local(original).splits), config)

    def _open_notes(self, step: FindWindows | Write) -> dict[str, Notes]:
        inputs = step.inputs or {s: ((NOTES, s),) for s in self._all_splits(NOTES, step.config)}
        notes, built_in = {}, self._request.built_in
        for split, parts in inputs.items():
            opened = [Notes.in_folder(self._local(config), part) for config, part in parts]
            notes[split] = built_in.select(opened, split) if built_in and parts[1:] else opened[0]
        return notes

    def _find_windows(self, step: FindWindows, drafted: _Drafted) -> None:
        notes, config, catalog = self._open_notes(step), step.config, self._work.catalog
        if not step.root.is_remote:
            # Planning something far too large takes minutes, and a sample shows it in a moment.
            space.require_room(
                catalog, config, space.rough_need(notes.values(), config), quiet=True
            )
        drafted.plans = {split: make_plan(one, config, split) for split, one in notes.items()}

    def _write(self, step: Write, drafted: _Drafted) -> None:
        notes, config, draft = self._open_notes(step), step.config, drafted.draft
        plans = drafted.plans or {split: one.whole for split, one in notes.items()}
        if not step.root.is_remote:
            space.require_room(self._work.catalog, config, space.exact_need(notes, plans, config))
        self._make_way(draft, ((split, one.fingerprint) for split, one in notes.items()))
        staging = Staging.of(self._work.catalog.directory(config)).open()
        for split, one in notes.items():
            writer = SplitWriter.of(draft, staging, split, one, plans.pop(split), step.sharding)
            drafted.splits[split] = writer.run(self._request.executor)
            for folder in one.folders:
                # They passed before they were read. This shows that they have not changed since.
                folder.require_whole(
                    e for e in folder.manifest.files if folder.disk.file(e.name) in one.paths
                )
                drafted.inherit_from(folder)
        if not step.inputs:
            self._finish(drafted)

    def _link(self, step: Link, drafted: _Drafted) -> None:
        original = self._local(step.original)
        splits = step.splits or self._all_splits(step.original, step.config)
        self._make_way(drafted.draft, ((s, original.splits[s].notes_fingerprint) for s in splits))
        drafted.inherit_from(original)
        for split in splits:
            drafted.splits[split] = original.splits[split]
            drafted.draft.take(original, original.splits[split].files, [original])

    def _finish(self, drafted: _Drafted) -> None:
        """Write a draft's card and manifest. From then on, later steps can read a local one."""
        assert drafted.schema
        draft, config, place = drafted.draft, drafted.draft.config, drafted.draft.place
        splits = {split: drafted.splits[split] for split in SPLITS if split in drafted.splits}
        manifest = Manifest(
            place.name,
            config.name,
            place.version,
            config.recipe,
            drafted.schema,
            msgspec.to_builtins(drafted.origin),
            splits,
            (),
        )
        card = self._request.card(manifest)
        side_files = run_all(lambda name: draft.write(name, [card[name]]), card, len(card))
        side_files += drafted.side_tables.values()
        side_files.sort(key=lambda entry: entry.name)
        manifest = dataclasses.replace(manifest, side_files=tuple(side_files))
        draft.finish(manifest, manifest.to_bytes())

    def _commit(self, step: Commit) -> None:
        committing = [self._drafted.pop((step.root, config)) for config in step.configs]
        for drafted in committing:
            if not drafted.draft.is_finished:
                self._finish(drafted)
        drafts = [drafted.draft for drafted in committing]
        destination, asked = self._destinations[step.root], self._request.config
        # A bucket gets all that the work folder knows of the version.
        known = part_for(asked, self._work.catalog.content(asked)) if step.root.is_remote else {}
        destination.commit(asked, drafts, known)
        for config in step.configs:
            Staging.of(self._work.catalog.directory(config)).delete()
