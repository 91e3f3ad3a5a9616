"""A user's files as a source: a folder, one audio file, a zip or tar, or a table of recordings."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from nsynth_windowed.schema import RESERVED_NAMES
from nsynth_windowed.sources.archive import is_archive, unpack
from nsynth_windowed.sources.audio.decode import DECODER
from nsynth_windowed.sources.audio.file import (
    AudioFile,
    changed_error,
    identity_now,
    survey,
)
from nsynth_windowed.sources.collection import Collection, Entry
from nsynth_windowed.sources.label_types import LabelRules
from nsynth_windowed.sources.layout.doubts import stop
from nsynth_windowed.sources.layout.recordings import Recordings
from nsynth_windowed.sources.layout.scan import scan
from nsynth_windowed.sources.layout.walk import find_files, ignored_files
from nsynth_windowed.sources.nsynth import stream
from nsynth_windowed.sources.nsynth.classes import LABEL_NAMES, LABELS
from nsynth_windowed.sources.recording import Arrays, Item, Notices, Part, Recording, StoredItems
from nsynth_windowed.sources.settings import Settings, free_name, heading, label_key
from nsynth_windowed.sources.stored import Earlier, StoredRecording
from nsynth_windowed.sources.values import arrays_digest, features_of
from nsynth_windowed.store.fingerprint import digest_of
from nsynth_windowed.store.origin import Decisions


def open_files(source: Path, settings: Settings, earlier: Earlier, scratch: Path) -> Files:
    """Scan the files at a path, and stop on any doubt. An archive is unpacked into `scratch`."""
    folder = source
    if not source.is_dir() and (not source.is_file() or is_archive(source)):
        before, folder = identity_now(source), scratch / "unpacked"
        unpack(source, folder)
        if source.is_file() and identity_now(source) != before:
            raise changed_error([source.name])

    def new_files() -> dict[str, Path]:
        now = find_files(folder)
        return {n: now[n] for n in now.keys() - found.keys() - ignored_files(now, settings.ignore)}

    found = find_files(folder)
    ignored = ignored_files(found, settings.ignore)
    files = survey({name: path for name, path in found.items() if name not in ignored})
    remembered = earlier.origin.decided if earlier.origin else None
    recordings, doubts = scan(files, ignored, source, settings, remembered or Decisions())
    if doubts:
        raise stop(doubts, source, settings)
    return Files(recordings, settings, earlier, new_files)


class Files(Collection):
    """The files of a table of recordings.

    Args:
        new_files: Lists the files that have come since the table was made.
    """

    def __init__(
        self,
        recordings: Recordings,
        settings: Settings,
        earlier: Earlier,
        new_files: Callable[[], dict[str, Path]] = dict,
    ) -> None:
        self._recordings, self._earlier, self._new_files = recordings, earlier, new_files
        names, ids, splits, table, files, origin, listed_as, titles = recordings
        self._inventory = {listed: files.digest(name) for name, listed in listed_as.items()}
        renamed = {t: free_name(t, table.columns) for t in table.columns if t in RESERVED_NAMES}
        # A table of NSynth's notes has NSynth's classes, and owes it the credit.
        nsynth = {heading(name): name for name in LABEL_NAMES}
        if not nsynth.keys() <= titles:
            nsynth = {}
        columns = {(renamed | nsynth).get(t, t): cells for t, cells in table.columns.items()}
        types = {label_key(title): kind for title, kind in table.types.items()}
        typed = dataclasses.replace(settings, columns=settings.columns | types)

        entries, rows = [], []
        for row, name in enumerate(names):
            values = {title: cells[row] for title, cells in columns.items()}
            labels, arrays = features_of(values, ids[row], typed, {})
            split = str(splits[row]) if splits else "train"
            rows.append((name, ids[row], split, labels, arrays and arrays_digest(arrays)))
            if name in files.sounds:
                sound = _with_arrays(files.sounds[name], arrays)
                entries.append(Entry(listed_as[name], ids[row], split, labels, sound))
        origin = origin.replace(
            kind="nsynth_layout" if nsynth else "audio",
            asked=settings.inheritable,
            decoder=DECODER,
            rows_digest=digest_of(ascii((rows, types)).encode()),
            renamed=renamed,
            skipped=origin.skipped | files.bad,
        )
        rules = LabelRules(LABELS if nsynth else (), typed, frozenset(titles))
        super().__init__(entries, rules, origin, table.name)
        if nsynth:
            self.sound_share = stream.SOUND_SHARE

    def parts(self) -> list[Part]:
        pairs = zip(super().parts(), self.entries, strict=True)
        return [part._replace(stored=self._stored(entry)) for part, entry in pairs]

    def _stored(self, entry: Entry) -> StoredItems | None:
        """What reads an unchanged file's samples from the last build's notes."""
        notes = self._earlier.notes
        if not notes or notes.schema.audio != self.audio:
            return None
        origin = notes.manifest.origin
        is_comparable = origin.decoder == DECODER and not origin.map
        # What was noticed in decoding a file shows only by decoding it again.
        is_plain = entry.id not in origin.doubts and entry.id not in origin.clipped
        is_unchanged = self._earlier.inventory.get(entry.name) == self._inventory[entry.name]
        if is_comparable and is_plain and is_unchanged and not origin.parents:
            stored = list(self._earlier.recordings.get(entry.id, {}).values())
            return partial(_read_stored, entry, stored[0]) if len(stored) == 1 else None
        return None

    def inventory(self) -> Mapping[str, str]:
        return self._inventory

    def require_storable(self, notices: Notices) -> None:
        # Other files, such as a log of this very build, may come and change as they like.
        files, read = self._recordings.files, self._recordings.listed_as
        changed = [n for n in read if identity_now(files.paths[n]) != files.identities[n]]
        new = survey(self._new_files(), digests=False)
        if changed := [*changed, *new.sounds, *new.bad]:
            raise changed_error(changed)
        super().require_storable(notices)


def _with_arrays(file: AudioFile, arrays: Arrays) -> AudioFile:
    """A file with the lists of numbers that a table gives it."""
    if not arrays:
        return file
    return dataclasses.replace(file, digest=f"{file.digest} {arrays_digest(arrays)}", arrays=arrays)


def _read_stored(entry: Entry, stored: StoredRecording) -> list[Item] | None:
    _, arrays = entry.sound.read()
    found = stored.read()
    return [Recording(entry.split, entry.id, found[0], entry.labels, arrays)] if found else None
