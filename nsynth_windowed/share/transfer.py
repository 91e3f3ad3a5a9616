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
)
from nsynth_windowed.write.destination import Destination
from nsynth_windowed.write.draft import COMMITTING_FILES, lacking_files

_OWN_CLASSES = (
    r"nsynth_windowed\.features\.Waveform|tensorflow_datasets\.core\.features\.(features_dict"
    r"\.FeaturesDict|tensor_feature\.Tensor|class_label_feature\.ClassLabel|audio_feature\.Audio)"
)


def copy_to(root: Directory, address: Address, *, overwrite: bool) -> Directory:
    """Give a data folder a prepared config, and return where that lies."""
    folder, sender = address.prepared(), address.catalog
    content = part_for(folder.config, sender.content(folder.config)) | folder.content
    destination = Destination.of(Catalog([root], sender.name, sender.version), replaces=overwrite)
    with destination.held():
        target = destination.catalog
        displaced = [one.config for one in target.folders() if not agree(one.content, content)]
        originals = {folder.config: folder}
        if overwrite:
            # A version that is replaced gets its other configs too, as far as the sender has them.
            others = sender.anew().folders(displaced + target.withdrawn_configs)
            originals |= {one.config: one for one in others if agree(one.content, content)}
        else:
            require_known_content(target, folder.config)
            require_same_content(target, folder.config, content)
        occupants = {one: _checked_occupant(one, target, overwrite) for one in originals.values()}

        drafts, moved = [], dict.fromkeys(occupants, 0)
        for original, found in occupants.items():
            if found is not _Occupant.WHOLE:
                drafts.append(destination.begin(original.config))
                is_repair = found is _Occupant.DAMAGED
                moved[original] = destination.copy(drafts[-1], original, is_repair=is_repair)
        destination.commit(folder.config, drafts, content)

    for original, size in moved.items():
        say(
            f"{original.manifest.full_name} is whole in {target.directory(original.config)}: "
            f"{size_text(size)} of {size_text(original.size)} had to be moved. "
            f"Fingerprint: {original.manifest.fingerprint}",
            sys.stdout,
        )
    outdated = [target.full_title(config) for config in displaced if config not in originals]
    if outdated:
        say(f"Outdated there, and not served until built or copied again: {listing(outdated)}.")
    return target.directory(folder.config)


def push_forecast(root: Directory, sender: Catalog, config: Config, *, overwrite: bool) -> None:
    """Say in a dry run that a config would be published. An error if that is sure to be refused."""
    if not overwrite:
        target = Catalog([root], sender.name, sender.version)
        require_same_content(target, config, part_for(config, sender.content(config)))
    replacing = ", replacing any other content of this version there" if overwrite else ""
    say(f"Then it would push to {root}{replacing}.", sys.stdout)


class _Occupant(enum.Enum):
    """What a destination has in the place of a folder that is to be copied."""

    NOTHING = enum.auto()
    WHOLE = enum.auto()
    DAMAGED = enum.auto()
    OTHER = enum.auto()


def _checked_occupant(original: Folder, target: Catalog, overwrite: bool) -> _Occupant:
    """What is in a folder's place, once it is clear that the folder may take that."""
    found = _occupant_of(original, target, overwrite)
    _require_own_classes(original)
    # In a bucket the old folder goes first, so the new one must be known to be whole.
    if target.root.is_remote and found is _Occupant.OTHER and (faults := original.faults()):
        raise original.complaint(faults)
    return found


def _occupant_of(original: Folder, target: Catalog, overwrite: bool) -> _Occupant:
    """What is in a folder's place. An error if that would be lost, and may not be."""
    try:
        existing = occupant(target, original.config)
    except DataError as error:
        directory = target.directory(original.config)
        if not isinstance(error, LaterFormatError) and _has_only_files_of(original, directory):
            return _Occupant.DAMAGED
        if overwrite:
            return _Occupant.OTHER
        raise DataError(
            f"{str(error).removesuffix(repair_advice()).strip()} Nothing was copied. To replace "
            f"what is there, whatever it is, give {option('overwrite', True)}."
        ) from None
    if not existing:
        return _Occupant.NOTHING
    is_same = existing.manifest_bytes == original.manifest_bytes
    if overwrite and not is_same:
        return _Occupant.OTHER
    if existing.manifest.fingerprint != original.manifest.fingerprint:
        raise UsageError(
            f"{existing} holds other content, which is outdated. Replace it with "
            f"{option('overwrite', True)}."
        )
    if existing.directory.is_remote:
        is_whole = not lacking_files(existing.directory, existing.manifest.files, original)
    else:
        is_whole = not existing.faults(again=True)
    if is_whole:
        return _Occupant.WHOLE
    return _Occupant.DAMAGED if is_same else _Occupant.OTHER


def _has_only_files_of(original: Folder, directory: Directory) -> bool:
    """Whether a folder with no good manifest has only sound files of the original to lose."""
    names = set(directory.find(0) or ())
    files = [entry for entry in original.manifest.files if entry.name in names]
    has_shard = any(set(split.shards) & set(files) for split in original.splits.values())
    return has_shard and not lacking_files(directory, files, original)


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
