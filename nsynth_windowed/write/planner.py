"""Works out a build's steps from a request and from what is there. It changes no data."""

import dataclasses
from collections.abc import Sequence

from nsynth_windowed.config import NOTES, Config
from nsynth_windowed.errors import DataError, UsageError, call, option
from nsynth_windowed.names import version_numbers
from nsynth_windowed.sources.recording import Source
from nsynth_windowed.store.catalog import Catalog
from nsynth_windowed.store.content import part_for
from nsynth_windowed.store.folder import Folder
from nsynth_windowed.write import space
from nsynth_windowed.write.build_steps import (
    BuildStep,
    Commit,
    Decode,
    Download,
    Fetch,
    FindWindows,
    Inputs,
    Link,
    Write,
)
from nsynth_windowed.write.conflicts import (
    occupant,
    require_known_content,
    require_own_place,
    require_same_content,
)
from nsynth_windowed.write.request import Redo, Request
from nsynth_windowed.write.sharding import Sharding


def plan(target: Catalog, work: Catalog, request: Request) -> list[BuildStep]:
    """The steps that prepare a config.

    Args:
        target: Where the config is to be.
        work: The local data folder that holds the notes. It is `target`, unless that is a bucket.
    """
    if not request.redo and ready_folder(target, request):
        return []
    planner = _Planner(target, work, request)
    planner.make_config()
    return planner.finished_steps()


def plan_notes(work: Catalog, request: Request, split: str) -> list[BuildStep]:
    """The steps that prepare only the notes that one split of a config is cut from."""
    planner = _Planner(work, work, request)
    planner.provide_inputs(request.config, split)
    return planner.finished_steps()


def ready_folder(catalog: Catalog, request: Request) -> Folder | None:
    """The config's folder, if it is there as it was asked for. An error if it is damaged."""
    folder = catalog.prepared(request.config)
    if folder:
        folder.require_whole()
        if not all(map(request.sharding.accepts, folder.splits.values())):
            raise UsageError(
                f"{folder} is already prepared, with other shards than those asked for. "
                f"Add {option('overwrite', True)} to write it again."
            )
    return folder


def nearest_version(catalog: Catalog) -> Catalog:
    """The version itself if it has any folder; or else the one before it, or the latest."""
    own = version_numbers(catalog.version)
    older = [version for version in catalog.versions if version_numbers(version) < own]
    return catalog if catalog.configs else catalog.at_version(older[-1] if older else None)


def work_folder_advice(target: Catalog, work: Catalog) -> str:
    """What to do about a work folder that has other recordings than the bucket."""
    push = call(
        "push", work.full_title(NOTES), str(target.root), data_dir=str(work.root), overwrite=True
    )
    remove = call("remove", f"{work.name}:{work.version}", data_dir=str(work.root))
    return (
        f"Give another {option('work_dir')}, with the {option('source')} if the bucket has no "
        f"notes. Or give up the work folder's content, by {remove}, or give it to the "
        f"bucket: {push}"
    )


class _Planner:
    """Gathers the steps of one build.

    Attributes:
        _provided: The notes that earlier steps make, and whether they have the shards asked for.
        _from_source: The local configs that are made with a user's source.
    """

    def __init__(self, target: Catalog, work: Catalog, request: Request) -> None:
        self._target, self._work, self._request = target, work, request
        # Notes come first. Then all windows are found, so that no refusal comes after a write.
        self._for_notes: list[BuildStep] = []
        self._for_configs: list[BuildStep] = []
        self._provided: dict[Config, bool] = {}
        self._from_source: list[Config] = []

    def finished_steps(self) -> list[BuildStep]:
        finds = [step for step in self._for_configs if isinstance(step, FindWindows)]
        rest = [step for step in self._for_configs if not isinstance(step, FindWindows)]
        steps = [*self._for_notes, *finds, *rest]
        if space.has_room_for_archives(steps, self._work, self._request.config):
            return steps
        return [
            dataclasses.replace(step, is_streamed=True) if space.is_archive(step) else step
            for step in steps
        ]

    def make_config(self) -> None:
        target, work, request = self._target, self._work, self._request
        wanted = list(dict.fromkeys([request.config, *self._other_configs(target)]))
        self._require_free(target, request.config)
        if target is not work and not (request.source and request.redo):
            in_work = part_for(request.config, work.content(request.config))
            require_same_content(target, request.config, in_work, work_folder_advice(target, work))
        if request.source and (request.redo or not work.prepared(NOTES)):
            self._decode_source(wanted if target is work else self._other_configs(work))
        elif target is work:
            self._make(work, wanted, [])
        if target is not work:
            self._make(target, wanted, [])

    def _other_configs(self, catalog: Catalog) -> list[Config]:
        """The configs that a version must have once it is replaced, or if it is new.

        TFDS alone serves each config at its own latest version. So a new version gets every config
        of the one before, or those would go on serving the old audio under their bare names.
        """
        if catalog.configs and not (self._request.source and self._request.redo):
            return []
        present = [folder.config for folder in nearest_version(catalog).folders()]
        return present + catalog.withdrawn_configs

    def _decode_source(self, beside: Sequence[Config]) -> None:
        """Decode a user's source, and make these local configs with it."""
        request, others = self._request, [config for config in beside if config != NOTES]
        assert request.source
        self._require_free(self._work, NOTES)
        self._for_notes.append(self._decode(NOTES, request.source))
        self._from_source.append(NOTES)
        # Notes that replace nothing are worth keeping, whatever becomes of the rest.
        if not self._other_configs(self._work) and not self._other_configs(self._target):
            self._for_notes.append(self._commit(self._work, [NOTES]))
            self._make(self._work, others, [])
        else:
            self._make(self._work, others, [NOTES])

    def _decode(self, notes: Config, source: Source) -> Decode:
        config = self._request.config
        are_its_shards = config.is_notes and not config.is_selection
        sharding = self._request.sharding if are_its_shards else Sharding()
        return Decode(notes, source, sharding, is_read_next=not config.is_notes)

    def _make(self, catalog: Catalog, configs: Sequence[Config], drafted: list[Config]) -> None:
        """Make configs in a data folder, and commit them together with those that are drafted."""
        for config in sorted(configs, key=lambda one: bool(one.subset)):
            self._require_free(catalog, config)
            sharding = self._request.sharding if config == self._request.config else Sharding()
            make = self._make_from_source if self._from_source else self._make_from_notes
            steps = make(catalog, config, sharding)
            self._for_configs += steps
            drafted = [*drafted, config] if steps else drafted
        if drafted:
            self._for_configs.append(self._commit(catalog, drafted))

    def _make_from_source(
        self, catalog: Catalog, config: Config, sharding: Sharding
    ) -> list[BuildStep]:
        for original in self._from_source:
            is_alike = original.rule == config.rule and original.subset in (None, config.subset)
            if is_alike and (config.is_notes or sharding == Sharding()):
                return [Link(config, None, catalog.root, original)]
        if catalog is self._work:
            self._from_source.append(config)
        return _writing(config, None, catalog, sharding)

    def _make_from_notes(
        self, catalog: Catalog, config: Config, sharding: Sharding
    ) -> list[BuildStep]:
        known = self._target if self._target.configs else self._work
        steps: list[BuildStep] = []
        inputs = {}
        for split in known.splits(config):
            original = self._linkable(catalog, config, split, sharding)
            if not original:
                parts = self.provide_inputs(config, split)
                notes = parts[0][0]
                if not (config.is_notes and len(parts) == 1 and self._provided.get(notes)):
                    inputs[split] = parts
                    continue
                original = notes  # An earlier step makes the very shards that are asked for.
            is_in_place = original == config and catalog is self._work
            if not is_in_place:
                steps.append(Link(config, (split,), catalog.root, original))
        return steps + (_writing(config, inputs, catalog, sharding) if inputs else [])

    def _linkable(
        self, catalog: Catalog, config: Config, split: str, sharding: Sharding
    ) -> Config | None:
        """A local config whose shards of this split are whole, and the very ones to be made."""
        redo, decoded = self._request.redo, self._work.declared.decoded_into(config, split)
        for folder in self._work.folders_with(config, split) if redo < Redo.DECODING else ():
            entry = folder.splits[split]
            is_itself = folder.config == config and catalog is self._work
            # Shards that are to be written again may only be those that were decoded.
            is_to_be_redone = redo and (folder.config != decoded or config.is_selection)
            if is_itself or is_to_be_redone or not sharding.accepts(entry):
                continue
            if not folder.faults(entry.files):
                return folder.config
        return None

    def provide_inputs(self, config: Config, split: str) -> tuple[tuple[Config, str], ...]:
        """The notes that a split is cut from, which are provided for if they are not at hand."""
        work, built_in = self._work, self._request.built_in
        parts = work.note_parts(config, split)
        if config.is_selection and config.is_notes and self._request.redo:
            parts = [(NOTES, part) for part in work.declared.splits]
        if built_in and len(parts) > 1 and not built_in.selection_list.local():
            download = Download(built_in.selection_list)
            self._for_notes += [] if download in self._for_notes else [download]
        return tuple((self._provide_notes(notes, part), part) for notes, part in parts)

    def _provide_notes(self, notes: Config, split: str) -> Config:
        work, request = self._work, self._request
        if request.redo < Redo.DECODING:
            local = work.whole_folder_with(notes, split)
            if local:
                return local.config
            for remote in self._target.folders_with(notes, split):
                is_as_asked = all(map(request.sharding.accepts, remote.splits.values()))
                return self._provide(remote.config, Fetch(remote), is_as_asked)
        decoded = work.declared.decoded_into(notes, split)
        if not request.built_in:
            work.require_readable([decoded])
            self._require_free(self._target, request.config)
            raise DataError(
                f"{work.full_title(request.config)} needs the current {work.title(decoded)}, which "
                f"are not in {self._target.root}. Copy them there, or build with "
                f"{option('source')}."
            )
        if decoded in self._provided:
            return decoded
        archive, is_anew = request.built_in.web_archive(decoded), request.redo == Redo.DOWNLOAD
        if archive and (is_anew or not archive.local()):
            self._for_notes.append(Download(archive, is_anew))
        decode = self._decode(decoded, request.built_in.source(decoded))
        return self._provide(decoded, decode, is_as_asked=True)

    def _provide(self, notes: Config, step: Decode | Fetch, is_as_asked: bool) -> Config:
        """Add the steps that make local notes, once. Their shards may be those asked for."""
        if notes not in self._provided:
            self._require_free(self._work, notes)
            self._for_notes += [step, self._commit(self._work, [notes])]
            self._provided[notes] = is_as_asked
        return notes

    def _require_free(self, catalog: Catalog, config: Config) -> None:
        """Refuse a config's place if making it there would lose something unasked."""
        require_own_place(catalog, config)
        if not self._request.redo:
            require_known_content(catalog, config)
            folder = occupant(catalog, config)
            if folder and not catalog.is_current(folder):
                raise catalog.outdated(folder)

    def _commit(self, catalog: Catalog, configs: Sequence[Config]) -> Commit:
        replaced = tuple(config for config in configs if config in catalog.configs)
        return Commit(tuple(configs), catalog.root, replaced)


def _writing(
    config: Config, inputs: Inputs, catalog: Catalog, sharding: Sharding
) -> list[BuildStep]:
    finding = [] if config.is_notes else [FindWindows(config, inputs, catalog.root)]
    return [*finding, Write(config, inputs, catalog.root, sharding)]
