"""From a name that a user typed to a prepared folder, or to a split that is open for reading."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from nsynth_windowed.config import DATASET, Config, parse_config, parse_name
from nsynth_windowed.errors import option
from nsynth_windowed.sources import official
from nsynth_windowed.sources.official import Supply
from nsynth_windowed.store.catalog import Catalog, directory_at, folder_at, work_root
from nsynth_windowed.store.directory import Disk, PathLike
from nsynth_windowed.store.folder import Folder, choose_split, despite_replacement
from nsynth_windowed.store.manifest import Manifest
from nsynth_windowed.store.pins import covered_splits, require_pinned
from nsynth_windowed.store.shards import Shards
from nsynth_windowed.store.split import Split
from nsynth_windowed.tfds_bridge.data_dirs import data_roots
from nsynth_windowed.write.build import provide_notes
from nsynth_windowed.write.options import Options

Name = PathLike | Config


def card_files(manifest: Manifest) -> dict[str, bytes]:
    """TFDS's files for a folder. TFDS is imported only now, so that reading need not wait."""
    from nsynth_windowed.tfds_bridge import card

    return card.card_files(manifest)


@dataclass(frozen=True)
class Target:
    """A config of one version of a dataset, which need not have been built."""

    catalog: Catalog
    config: Config

    def prepared(self) -> Folder:
        """The config's folder, which must be there."""
        folder = self.catalog.prepared(self.config)
        if not folder:
            raise self.catalog.missing(self.config, f"Check {option('data_dir')}, or build it.")
        return folder


def resolve(name: Name, data_dir: PathLike | None) -> Target | Folder:
    """What `dataset[/config][:version]`, a config, or a prepared folder's path or URL means.

    Text that could be a name or a path is a path only if there is no such dataset.
    """
    roots = data_roots(data_dir)
    if isinstance(name, Config):
        return Target(Catalog(roots, DATASET), name)
    parts = parse_name(name) if isinstance(name, str) else None
    if parts:
        catalog = Catalog(roots, parts.dataset, parts.version)
        if catalog.is_official or not Path(name).is_dir() or catalog.listed:
            config = parse_config(parts.config) if parts.config else catalog.default_config()
            return Target(catalog, config)
    return folder_at(directory_at(name))


def prepared_folder(name: Name, data_dir: PathLike | None) -> Folder:
    """The folder that a name or path means, which must be there."""
    found = resolve(name, data_dir)
    return found.prepared() if isinstance(found, Target) else found


def open_named(
    name: Name,
    split: str | None,
    data_dir: PathLike | None,
    *,
    download: bool,
    manual_dir: PathLike | None = None,
    fingerprint: str | None = None,
    need_notes: bool = False,
) -> Split:
    """A split, from `notes` if they are on this disk and else from prepared windows."""

    def open_now() -> Split:
        found = resolve(name, data_dir)
        if isinstance(found, Folder):
            chosen = choose_split(split, found.splits, found)
            if fingerprint is not None:
                found.require_fingerprint(fingerprint, [chosen])
            found.require_whole(found.manifest.side_files)
            return Split.of_shards(Shards(found, chosen), chosen)
        catalog, config = found.catalog, found.config
        chosen = choose_split(split, catalog.splits(config), catalog.title(config))
        root = catalog.root if isinstance(catalog.root, Disk) else work_root(None)
        supply = Supply.at(root.path, manual_dir)
        opened = _open(found, chosen, supply)
        if not opened or (need_notes and not opened.notes):
            _provide(found, chosen, supply, download)
            found = Target(catalog.at_version(catalog.version), config)
            opened = _open(found, chosen, supply)
        assert opened
        if fingerprint is not None:
            _require_fingerprint(fingerprint, opened, found, supply)
        return opened

    return despite_replacement(open_now)


def _open(target: Target, split: str, supply: Supply) -> Split | None:
    catalog, config = target.catalog, target.config
    notes = None if catalog.root.is_remote else official.open_notes(catalog, config, split, supply)
    if notes:
        holders = [] if config.is_notes else catalog.holders(config, split)
        # The notes can stand in for windows that are damaged.
        whole = (h for h in holders if not h.faults(h.splits[split].files[:2]))
        folder = next(whole, None)
    else:
        folder = catalog.whole_holder(config, split)
        if not folder:
            return None
        folder.require_whole(folder.manifest.side_files)
    shards = Shards(folder, split) if folder else None
    return Split(split, config, notes, shards, partial(_open_again, target, split, supply))


def _open_again(target: Target, split: str, supply: Supply) -> Split:
    opened = _open(target, split, supply)
    if not opened:
        raise target.catalog.missing(target.config, "It was there when the windows were opened.")
    return opened


def _provide(target: Target, split: str, supply: Supply, download: bool) -> None:
    catalog, config = target.catalog, target.config
    # A folder that is there but damaged is the thing to mention.
    for other in catalog.configs:
        if other.rule in ("notes", config.rule) and other.subset in (config.subset, split):
            catalog.folder(other)
    if catalog.root.is_remote or not download:
        advice = f"Nor are its {split} notes. Check {option('data_dir')}, or allow download=True."
        raise catalog.missing(config, advice)
    provide_notes(catalog, config, split, Options(supply, card_files))


def _require_fingerprint(pin: str, opened: Split, target: Target, supply: Supply) -> None:
    splits = {opened.name: opened}
    # The other splits may have to be planned, so they are opened only if the pin needs them.
    if not covered_splits(pin, splits):
        others = (name for name in target.catalog.splits(target.config) if name != opened.name)
        splits |= {name: split for name in others if (split := _open(target, name, supply))}
    require_pinned(pin, splits, target.catalog.title(target.config), [opened.name])
