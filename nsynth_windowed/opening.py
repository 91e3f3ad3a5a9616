"""From a name that a user typed to a split that is open for reading."""

from functools import partial

from nsynth_windowed.config import Config
from nsynth_windowed.errors import option
from nsynth_windowed.sources.nsynth.official import NSynth, built_in_source
from nsynth_windowed.store.catalog import Catalog
from nsynth_windowed.store.directory import PathLike
from nsynth_windowed.store.folder import choose_split, despite_replacement
from nsynth_windowed.store.locations import data_roots, work_root
from nsynth_windowed.store.manifest import Manifest
from nsynth_windowed.store.notes import Notes
from nsynth_windowed.store.pins import covered_splits, require_pinned
from nsynth_windowed.store.resolver import Name, resolve
from nsynth_windowed.store.shards import Shards
from nsynth_windowed.store.split import Split
from nsynth_windowed.write.build import provide_notes
from nsynth_windowed.write.request import Request


def card_files(manifest: Manifest) -> dict[str, bytes]:
    """TFDS's files for a folder. TFDS is imported only now, so that reading need not wait."""
    from nsynth_windowed.tfds_bridge import card

    return card.card_files(manifest)


def open_named(
    name: Name,
    split: str | None,
    data_dir: PathLike | None,
    *,
    download: bool,
    manual_dir: PathLike | None = None,
    fingerprint: str | None = None,
) -> Split:
    """A split, from `notes` if they are on this disk and else from prepared windows."""

    def open_now() -> Split:
        address = resolve(name, data_roots(data_dir))
        catalog, config = address.catalog, address.config
        chosen = choose_split(split, catalog.splits(config), catalog.title(config))
        built_in = built_in_source(catalog.name, work_root(catalog.root).path, manual_dir)
        opened = _open(catalog, config, built_in, chosen)
        if not opened:
            _provide(catalog, Request(config, built_in, card_files), chosen, download)
            catalog = catalog.anew()
            opened = _open_again(catalog, config, built_in, chosen)
        if fingerprint is not None:
            splits = {chosen: opened}
            # The other splits may have to be planned, so they are opened only for the pin.
            for other in () if covered_splits(fingerprint, splits) else catalog.splits(config):
                found = splits.get(other) or _open(catalog, config, built_in, other)
                splits |= {other: found} if found else {}
            require_pinned(fingerprint, splits, catalog.title(config), [chosen])
        return opened

    return despite_replacement(open_now)


def _open(catalog: Catalog, config: Config, built_in: NSynth | None, split: str) -> Split | None:
    notes = None if catalog.root.is_remote else _stored_notes(catalog, config, built_in, split)
    if notes:
        folders = [] if config.is_notes else catalog.folders_with(config, split)
        # The notes can stand in for windows that are damaged.
        whole = (h for h in folders if not h.faults(h.splits[split].files[:2]))
        folder = next(whole, None)
    else:
        folder = catalog.whole_folder_with(config, split)
        if not folder:
            return None
        folder.require_whole(folder.manifest.side_files)
    shards = Shards(folder, split) if folder else None
    return Split(
        split, config, notes, shards, partial(_open_again, catalog, config, built_in, split)
    )


def _stored_notes(
    catalog: Catalog, config: Config, built_in: NSynth | None, split: str
) -> Notes | None:
    """The checked recordings that a split is cut from, or None if they are not all prepared."""
    parts = []
    for notes, part in catalog.note_parts(config, split):
        folder = catalog.whole_folder_with(notes, part)
        if not folder:
            return None
        parts.append(Notes.in_folder(folder, part))
    if len(parts) == 1:
        return parts[0]
    return built_in.select(parts, split) if built_in and built_in.selection_list.local() else None


def _open_again(catalog: Catalog, config: Config, built_in: NSynth | None, split: str) -> Split:
    opened = _open(catalog, config, built_in, split)
    if not opened:
        raise catalog.missing(config, "It was there when the windows were opened.")
    return opened


def _provide(catalog: Catalog, request: Request, split: str, download: bool) -> None:
    # A folder that is there but damaged is the thing to mention.
    rules, subsets = ("notes", request.config.rule), (request.config.subset, split)
    catalog.require_readable(c for c in catalog.configs if c.rule in rules and c.subset in subsets)
    if catalog.root.is_remote or not download:
        advice = f"Nor are its {split} notes. Check {option('data_dir')}, or allow download=True."
        raise catalog.missing(request.config, advice)
    provide_notes(catalog, request, split)
