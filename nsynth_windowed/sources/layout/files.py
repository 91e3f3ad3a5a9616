"""A user's files as a source: a folder, one audio file, or a zip or tar archive of them."""

import dataclasses
import posixpath
from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from pathlib import Path

from nsynth_windowed.errors import SourceError, listing, writing_to
from nsynth_windowed.progress import bar
from nsynth_windowed.sources.archive import archive_members, is_archive
from nsynth_windowed.sources.audio.decode import DECODER, read_header
from nsynth_windowed.sources.audio.file import AudioFile, changed_error, file_digest, identity_now
from nsynth_windowed.sources.collection import Collection, Entry
from nsynth_windowed.sources.label_types import LabelRules
from nsynth_windowed.sources.layout.labels import label_files
from nsynth_windowed.sources.layout.walk import find_files, normal_text
from nsynth_windowed.sources.nsynth import stream
from nsynth_windowed.sources.recording import (
    Arrays,
    BadRecording,
    Item,
    Notices,
    Part,
    Recording,
    StoredItems,
)
from nsynth_windowed.sources.settings import Settings
from nsynth_windowed.sources.stored import Earlier, StoredRecording
from nsynth_windowed.sources.values import arrays_digest, features_of
from nsynth_windowed.store.directory import Disk
from nsynth_windowed.threads import run_all

_FILES_PER_TASK = 64


def open_files(path: Path, settings: Settings, earlier: Earlier, scratch: Path) -> Files:
    """The source at a path. An archive is unpacked into the scratch folder."""
    if not path.exists():
        raise SourceError(f"The source {path} does not exist. Check its path.")
    if path.is_dir() or (path.is_file() and not is_archive(path)):
        return Files(path, settings, earlier, path)
    before, folder = identity_now(path), Disk(scratch / "unpacked")
    with writing_to(scratch), closing(archive_members(path)) as members:  # type: ignore[type-var]
        folder.path.mkdir(parents=True)
        for member, content in members:
            file = folder.file(str(member))
            file.parent.mkdir(parents=True, exist_ok=True)
            if file.exists():
                raise SourceError(f"{path} holds {member} twice. Pack it again with one of them.")
            file.write_bytes(content)
    if path.is_file() and identity_now(path) != before:
        raise changed_error([path.name])
    return Files(folder.path, settings, earlier, path)


class Files(Collection):
    """Every audio file below a folder, whatever it is called.

    Args:
        shown: The path that the user gave: the folder, or the archive that it was unpacked from.
    """

    def __init__(self, path: Path, settings: Settings, earlier: Earlier, shown: Path) -> None:
        self._path, self._earlier = path, earlier
        self._files = self._find()
        self._identities = {name: identity_now(file) for name, file in self._files.items()}
        sounds, bad = self._look_at_files()
        others = {n: file for n, file in self._files.items() if n not in sounds and n not in bad}
        if not sounds and not bad:
            found = listing(sorted(_suffix_counts(others))) or "nothing"
            raise SourceError(f"{shown} holds no audio files, only {found}. Check the path.")
        seconds = dict.fromkeys(bad, 0.0)
        seconds |= {name: s.header.frames / s.header.rate for name, s in sounds.items()}
        seconds = dict(sorted(seconds.items()))
        copy = stream.label_copy(list(seconds), others, settings, shown)
        labelling = copy or label_files(seconds, others, settings)

        self._read = [*seconds, *labelling.used]
        names = {name: labelling.listed_as.get(name, name) for name in self._read}
        self._inventory = {
            listed: sounds[name].digest if name in sounds else file_digest(self._files[name])
            for name, listed in names.items()
        }
        entries = []
        for name, values in labelling.values.items():
            if name in sounds:
                id_, split = labelling.ids.get(name, name), labelling.splits[name]
                labels, arrays = (values, {}) if copy else features_of(values, id_, settings, {})
                sound = _with_arrays(sounds[name], arrays)
                entries.append(Entry(names[name], id_, split, labels, sound))
        unused = {name: file for name, file in others.items() if name not in names}
        origin = labelling.origin.replace(
            decoder=DECODER, skipped=bad, passed_over=_suffix_counts(unused)
        )
        rules = LabelRules(labelling.known, settings, labelling.titles)
        super().__init__(entries, rules, origin, labelling.problems, str(shown))
        if copy:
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

    def _find(self) -> dict[str, Path]:
        if self._path.is_dir():
            return find_files(self._path)
        return {normal_text(self._path.name): self._path}

    def _look_at_files(self) -> tuple[dict[str, AudioFile], dict[str, str]]:
        """The audio files with their headers and digests, and what is wrong with the bad ones."""
        sounds, bad, names = {}, {}, list(self._files)
        at_once = max(1, min(_FILES_PER_TASK, len(names) // _FILES_PER_TASK))

        def look_at(first: int) -> None:
            for name in names[first : first + at_once]:
                path = self._files[name]
                try:
                    header = read_header(path)
                except BadRecording as problem:
                    bad[name] = str(problem)
                else:
                    if header:
                        digest = file_digest(path)
                        sounds[name] = AudioFile(path, header, digest, self._identities[name])
            progress.update(at_once)

        with bar("Reading headers", len(names), " files") as progress:
            run_all(look_at, range(0, len(names), at_once))
        return sounds, bad

    def inventory(self) -> Mapping[str, str]:
        return self._inventory

    def require_storable(self, notices: Notices) -> None:
        # Other files, such as a log of this very build, may come and change as they like.
        relevant = [n for n in self._read if identity_now(self._files[n]) != self._identities[n]]
        relevant += [n for n, f in self._find().items() if n not in self._files and _is_audio(f)]
        if relevant:
            raise changed_error(relevant)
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


def _is_audio(path: Path) -> bool:
    try:
        return read_header(path) is not None
    except BadRecording:
        return True


def _suffix_counts(files: Mapping[str, Path]) -> dict[str, int]:
    suffixes = (posixpath.splitext(name)[1].lower() or "(no suffix)" for name in files)
    return dict(sorted(Counter(suffixes).items()))
