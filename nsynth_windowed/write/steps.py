"""What a build has to do, as a list that is worked out from the catalog before anything is done."""

from collections.abc import Sequence
from dataclasses import dataclass

from nsynth_windowed.config import NOTES, Config
from nsynth_windowed.errors import DataError, option
from nsynth_windowed.sources import official
from nsynth_windowed.sources.recording import Source
from nsynth_windowed.store.catalog import Catalog
from nsynth_windowed.write.options import Options, Sharding


@dataclass(frozen=True)
class Download:
    """Fetch an official file."""

    file: official.OfficialFile


@dataclass(frozen=True)
class Decode:
    """Read a source into a config of notes."""

    config: Config
    source: Source
    sharding: Sharding


@dataclass(frozen=True)
class Link:
    """Give a config another's shards of some splits. None stands for all that it will have."""

    config: Config
    origin: Config
    splits: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Write:
    """Cut a config's shards of some splits from the notes. None stands for all."""

    config: Config
    sharding: Sharding
    splits: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Commit:
    """Put these configs' folders in place, one straight after another."""

    configs: tuple[Config, ...]


Step = Download | Decode | Link | Write | Commit


def steps_from_source(
    source: Source, config: Config, others: Sequence[Config], options: Options
) -> list[Step]:
    """The steps that make a config from a user's source, and with it the other configs given.

    With others, this replaces or follows a version, so nothing is committed until all are whole.
    """
    steps: list[Step] = [Decode(NOTES, source, options.sharding if config.is_notes else Sharding())]
    configs = list(dict.fromkeys([NOTES, config, *sorted(others, key=lambda c: bool(c.subset))]))
    if not others:
        steps.append(Commit((NOTES,)))
    for number, one in enumerate(configs[1:], start=1):
        alike = [
            c for c in configs[:number] if c.rule == one.rule and c.subset in (None, one.subset)
        ]
        sharding = options.sharding if one == config else Sharding()
        steps.append(Link(one, alike[0]) if alike else Write(one, sharding))
    pending = configs if others else configs[1:]
    return [*steps, Commit(tuple(pending))] if pending else steps


def steps_from_notes(catalog: Catalog, config: Config, options: Options) -> list[Step]:
    """The steps that make a config from what is prepared, and for NSynth from its own source."""
    is_decoded = config.is_notes and not official.is_selection(config)
    renews = catalog.is_official and (options.redownload or (options.overwrite and is_decoded))
    links: dict[str, Config] = {}
    for split in () if renews else catalog.splits(config):
        origin = _linkable(catalog, config, split, options)
        if origin:
            links[split] = origin
    unlinked = [split for split in catalog.splits(config) if split not in links]
    sharding = options.sharding if is_decoded else Sharding()
    steps = steps_for_notes(catalog, config, unlinked, options, sharding, renews=renews)
    decoded = {step.config for step in steps if isinstance(step, Decode)}
    if config in decoded:
        return steps
    for split in unlinked if is_decoded else ():
        ((notes, _),) = official.inputs_of(catalog, config, split)
        if notes in decoded:
            links[split] = notes
    steps += [Link(config, origin, (split,)) for split, origin in links.items()]
    unlinked = [split for split in unlinked if split not in links]
    if unlinked:
        steps.append(Write(config, options.sharding, tuple(unlinked)))
    return [*steps, Commit((config,))]


def steps_for_notes(
    catalog: Catalog,
    config: Config,
    splits: Sequence[str],
    options: Options,
    sharding: Sharding,
    *,
    renews: bool = False,
) -> list[Step]:
    """The steps that provide the recordings that these splits of a config are cut from."""
    missing: dict[Config, None] = {}
    lists: dict[str, official.OfficialFile] = {}
    for split in splits:
        for notes, part in official.inputs_of(catalog, config, split):
            if not catalog.holders(notes, part) or (renews and not official.is_selection(notes)):
                missing[notes] = None
        lists |= {
            f.remote.name: f for f in official.missing_lists(catalog, config, split, options.supply)
        }
    steps: list[Step] = [Download(file) for file in lists.values()]
    for notes in missing:
        if not options.overwrite:
            catalog.folder(notes)  # If it is there but damaged, that is the thing to say.
        if not catalog.is_official:
            raise DataError(
                f"{catalog.full_title(config)} is cut from {catalog.title(notes)}, which is not in "
                f"{catalog.root}. Copy that folder too, or build with {option('source')}."
            )
        source = official.built_in_source(notes, options.supply)
        archive = getattr(source, "archive", None)
        is_from_the_web = archive and not archive.manual_path.exists()
        if archive and is_from_the_web and (options.redownload or not archive.local()):
            steps.append(Download(archive))
        steps += [Decode(notes, source, sharding), Commit((notes,))]
    return steps


def _linkable(catalog: Catalog, config: Config, split: str, options: Options) -> Config | None:
    """Another config whose shards of this split are whole, and the very ones that are wanted."""
    if options.overwrite and (not config.is_notes or config == config.notes == NOTES):
        return None
    for folder in catalog.holders(config, split):
        entry = folder.splits[split]
        if (
            folder.config != config
            and options.sharding.accepts(entry)
            and not folder.faults(entry.files)
        ):
            return folder.config
    return None
