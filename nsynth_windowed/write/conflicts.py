"""What a destination has already, and must not lose unasked. Unreadable is never absent."""

from nsynth_windowed.config import Config
from nsynth_windowed.errors import DataError, UsageError, listing, option
from nsynth_windowed.store.bucket import Bucket
from nsynth_windowed.store.catalog import Catalog
from nsynth_windowed.store.content import Content, agree, content_of
from nsynth_windowed.store.directory import Disk
from nsynth_windowed.store.folder import Folder
from nsynth_windowed.store.locations import other_owner
from nsynth_windowed.store.manifest import MANIFEST, repair_advice
from nsynth_windowed.write.draft import UNFINISHED


def occupant(catalog: Catalog, config: Config) -> Folder | None:
    """The folder in a config's place. An error if something is there that cannot be read."""
    folder, directory = catalog.folder(config), catalog.directory(config)
    if not folder and isinstance(directory, Bucket):
        names = [name for name in directory.uploads() if "/" not in name]
        if names and UNFINISHED not in names:
            raise DataError(
                f"{directory} has files and no {MANIFEST}, so they may be somebody else's. "
                f"{repair_advice()}"
            )
    return folder


def require_own_place(catalog: Catalog, config: Config) -> None:
    """Refuse to write through a link into another data folder, which has a lock of its own."""
    directory = catalog.directory(config)
    if isinstance(directory, Disk) and directory.path.is_symlink() and not directory.path.exists():
        raise UsageError(
            f"{directory} cannot be read: it is a link to {directory.path.resolve()}, which is not "
            "there. Mount that, or remove the link."
        )
    owner = other_owner(catalog.place(config))
    if owner:
        raise UsageError(
            f"{directory} leads into the data folder {owner} by a link, and "
            "nothing is written through that. Remove the link, or give "
            f"{option('data_dir', str(owner))}."
        )


def require_known_content(catalog: Catalog, config: Config) -> None:
    """Refuse a new config where an unreadable folder may be what tells what the version is."""
    unrecorded = content_of(config, {}).keys() - catalog.recorded.keys()
    unknown = unrecorded - catalog.content(config).keys()
    for other in catalog.configs:
        in_doubt = unrecorded if other.is_notes else unknown
        if other != config and in_doubt & content_of(other, {}).keys():
            catalog.require_readable([other])


def require_same_content(
    catalog: Catalog, config: Config, coming: Content, advice: str | None = None
) -> None:
    """Refuse a folder of other recordings than the version has."""
    present = catalog.content(config)
    if agree(present, coming):
        return
    splits = [key for key in coming if present.get(key, coming[key]) != coming[key]]
    others = [folder for folder in catalog.folders() if not agree(folder.content, coming)]
    evidence = listing(others or [catalog.register.content_file(catalog.version)], 3)
    advice = advice or (
        "Give the new data a version of its own, or replace the version, with all its configs, "
        f"by {option('overwrite', True)}."
    )
    if catalog.declared.splits:
        advice = "Check where the new data comes from. If it is right, remove what is named here."
    raise UsageError(
        f"{catalog.name}:{catalog.version} has other content in {catalog.root}: it was made from "
        f"other {listing(splits)} notes, as in {evidence}. {advice}"
    )
