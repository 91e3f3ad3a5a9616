"""Copying prepared folders, between disks and URLs: checked, and whole or not at all."""

import enum
import json
import re
import sys

from nsynth_windowed.config import Config
from nsynth_windowed.errors import DataError, UsageError, listing, option
from nsynth_windowed.progress import say, size_text
from nsynth_windowed.store.catalog import Catalog
from nsynth_windowed.store.content import agree, part_for
from nsynth_windowed.store.directory import Directory
from nsynth_windowed.store.folder import Folder
from nsynth_windowed.store.manifest import LaterFormatError, repair_advice
from nsynth_windowed.store.resolver import Address
from nsynth_windowed.write.conflicts import (
    occupant,
    require_known_content,
    require_same_content,
    withdrawn_configs,
)
from nsynth_windowed.write.destination import Destination
from nsynth_windowed.write.draft import COMMITTING_FILES, lacking_files

_OWN_CLASSES = (
    r"nsynth_windowed\.features\.Waveform|tensorflow_datasets\.core\.features\.(features_dict"
    r"\.FeaturesDict|tensor_feature\.Tensor|class_label_feature\.ClassLabel|audio_feature\.Audio)"
)


def copy_to(root: Directory, address: Address, *, overwrite: bool) -> Directory:
    """Give a data folder a prepared config, and return where that lies."""
    folder, here = address.prepared(), address.catalog
    content = part_for(folder.config, here.content(folder.config)) | folder.content
    destination = Destination.of(Catalog([root], here.name, here.version), replaces=overwrite)
    with destination.held():
        there = destination.catalog
        if not overwrite:
            require_known_content(there, folder.config)
            require_same_content(there, folder.config, content)
        displaced = [one.config for one in there.folders() if not agree(one.content, content)]
        # A version that is replaced gets its other configs too, as far as this end has them.
        wanted = displaced + withdrawn_configs(there) if overwrite else []
        others = [
            f for f in here.at_version(here.version).folders(wanted) if agree(f.content, content)
        ]
        origins = {one.config: one for one in [folder, *others]}
        copies = [(one, _what_is_there(one, there, overwrite)) for one in origins.values()]
        for origin, state in copies:
            _require_own_classes(origin)
            if root.is_remote and state is _There.OTHER and (faults := origin.faults()):
                raise origin.complaint(faults)  # In a bucket, the old folder would go first.

        drafts, moved = [], dict.fromkeys(origins, 0)
        for origin, state in copies:
            if state is not _There.WHOLE:
                drafts.append(destination.begin(origin.config))
                is_repair = state is _There.DAMAGED
                moved[origin.config] = destination.copy(drafts[-1], origin, is_repair=is_repair)
        destination.commit(folder.config, drafts, content)

    for config, origin in origins.items():
        say(
            f"{origin.manifest.full_name} is whole in {there.directory(config)}: "
            f"{size_text(moved[config])} of {size_text(origin.size)} had to be moved. "
            f"Fingerprint: {origin.manifest.fingerprint}",
            sys.stdout,
        )
    outdated = [there.full_title(config) for config in displaced if config not in origins]
    if outdated:
        say(f"Outdated there, and not served until built or copied again: {listing(outdated)}.")
    return there.directory(folder.config)


def forecast(root: Directory, here: Catalog, config: Config, *, overwrite: bool) -> str:
    """What a dry run says of publishing a config. An error if that is sure to be refused."""
    if overwrite:
        return f"Then it would push to {root}, replacing any other content of this version there."
    there = Catalog([root], here.name, here.version)
    require_same_content(there, config, part_for(config, here.content(config)))
    return f"Then it would push to {root}."


class _There(enum.Enum):
    """What a destination has in the place of a folder that is to be copied."""

    NOTHING = enum.auto()
    WHOLE = enum.auto()
    DAMAGED = enum.auto()
    OTHER = enum.auto()


def _what_is_there(origin: Folder, there: Catalog, overwrite: bool) -> _There:
    """What is in a folder's place. An error if that would be lost, and may not be."""
    try:
        existing = occupant(there, origin.config)
    except DataError as error:
        directory = there.directory(origin.config)
        if not isinstance(error, LaterFormatError) and _has_only_files_of(origin, directory):
            return _There.DAMAGED
        if overwrite:
            return _There.OTHER
        raise DataError(
            f"{str(error).removesuffix(repair_advice()).strip()} Nothing was copied. To replace "
            f"what is there, whatever it is, give {option('overwrite', True)}."
        ) from None
    if not existing:
        return _There.NOTHING
    is_same = existing.manifest_bytes == origin.manifest_bytes
    if overwrite and not is_same:
        return _There.OTHER
    if existing.manifest.fingerprint != origin.manifest.fingerprint:
        raise UsageError(
            f"{existing} holds other content, which is outdated. Replace it with "
            f"{option('overwrite', True)}."
        )
    if existing.directory.is_remote:
        is_whole = not lacking_files(existing.directory, existing.manifest.files, origin)
    else:
        is_whole = not existing.faults(again=True)
    if is_whole:
        return _There.WHOLE
    return _There.DAMAGED if is_same else _There.OTHER


def _has_only_files_of(origin: Folder, directory: Directory) -> bool:
    """Whether a folder with no good manifest has only sound files of the origin to lose."""
    names = set(directory.find(0) or ())
    files = [entry for entry in origin.manifest.files if entry.name in names]
    has_shard = any(set(split.shards) & set(files) for split in origin.splits.values())
    return has_shard and not lacking_files(directory, files, origin)


def _require_own_classes(source: Folder) -> None:
    """Refuse a card that names foreign classes, which TFDS's own reader would import."""
    foreign = set()

    def note_class(entry: dict[str, object]) -> None:
        for key in ("pythonClassName", "python_class_name", "type"):
            if key in entry and not re.fullmatch(_OWN_CLASSES, str(entry[key])):
                foreign.add(entry[key])

    for entry in source.manifest.side_files:
        if entry.name in COMMITTING_FILES:
            json.loads(source.read(entry), object_hook=note_class)
    if foreign:
        raise DataError(
            f"{source} names the class {listing(foreign)}, which is not ours. This package did "
            "not write it, so it is not copied."
        )
