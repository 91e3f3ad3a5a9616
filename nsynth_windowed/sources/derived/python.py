"""Python objects as a source: selections of prepared data, iterables of recordings, or both."""

import os
import pickle
import uuid
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from nsynth_windowed.config import SPLITS
from nsynth_windowed.errors import (
    SourceError,
    UsageError,
    listing,
    option,
    whole_number,
    writing_to,
)
from nsynth_windowed.progress import bar
from nsynth_windowed.schema import Array, Label
from nsynth_windowed.sources.audio.decode import (
    DECODER,
    Doubt,
    Excerpt,
    Header,
    as_samples,
    read_header,
)
from nsynth_windowed.sources.audio.file import AudioFile, file_digest, identity_now
from nsynth_windowed.sources.collection import Collection, Entry
from nsynth_windowed.sources.derived.picked import Picked
from nsynth_windowed.sources.label_types import LabelRules
from nsynth_windowed.sources.layout.split_names import meaning
from nsynth_windowed.sources.recording import Arrays, BadRecording
from nsynth_windowed.sources.settings import Settings
from nsynth_windowed.sources.values import arrays_digest, features_of, id_text, samples_of
from nsynth_windowed.store.directory import local_path
from nsynth_windowed.store.fingerprint import digest_of
from nsynth_windowed.store.origin import Origin

# Its last number counts changes to how objects are digested.
_DECODER = f"{DECODER}, objects 2"
Group = Picked | Iterable[Mapping[str, Any]]


@dataclass(frozen=True, slots=True)
class _Waiting:
    """The arrays of a recording from an iterable, which wait in a scratch file.

    Attributes:
        file: Where its samples are instead, if it gave a path.
    """

    path: Path
    offset: int
    header: Header
    digest: str
    file: AudioFile | None

    def read(self) -> tuple[Iterable[Excerpt | Doubt], Arrays]:
        with self.path.open("rb", buffering=0) as scratch:
            scratch.seek(self.offset)
            samples, arrays = pickle.load(scratch)
        return self.file.read()[0] if self.file else [Excerpt(samples, self.header.rate)], arrays


class Objects(Collection):
    """Groups of recordings, by the split that each was given for, if any."""

    def __init__(
        self, groups: list[tuple[str | None, Group]], settings: Settings, scratch: Path
    ) -> None:
        if settings.splits and (len(groups) > 1 or groups[0][0]):
            raise UsageError(
                f"The source has splits of its own, and {option('splits')} gives ratios too. Drop "
                "that, or take a single split as the source, as in nsynth_windowed/notes_test."
            )
        picks = [group.split for _, group in groups if isinstance(group, Picked)]
        known = _joined_labels([pick.schema.labels for pick in picks])
        entries: list[Entry] = []
        bad: dict[str, str] = {}
        for split, group in groups:
            if isinstance(group, Picked):
                entries += group.entries(split)
            else:
                taken, problems = _take_all(group, split, settings, known, scratch)
                entries, bad = entries + taken, bad | problems
        _require_distinct(entries)
        origin = Origin(
            _derived_kind([pick.folder.manifest.origin.kind for pick in picks]),
            asked=settings.inheritable,
            decoder=_DECODER,
            parents=[g.parent if isinstance(g, Picked) else "an iterable" for _, g in groups],
            skipped=bad,
            group=next(filter(None, (pick.folder.manifest.origin.group for pick in picks)), None),
        )
        arrays = (track.name for pick in picks for track in pick.schema.arrays)
        skipped = frozenset(name for name in arrays if settings.kind(name) == "skip")
        rules = LabelRules(tuple(known.values()), settings, skipped)
        has_floats = any(pick.schema.audio.precision == "float32" for pick in picks)
        super().__init__(entries, rules, origin, "the source", "float32" if has_floats else "int16")

    def inventory(self) -> Mapping[str, str]:
        return {
            f"{one.split}/{one.id}": digest_of(
                ascii((one.sound.digest, one.split, one.labels)).encode()
            )
            for one in self.entries
        }


def _joined_labels(schemas: Iterable[Iterable[Label]]) -> dict[str, Label]:
    """The labels of several datasets. The first one's classes keep their numbers."""
    known: dict[str, Label] = {}
    for label in (label for labels in schemas for label in labels):
        first = known.setdefault(label.name, label)
        if first.names:
            names = list(dict.fromkeys([*first.names, *label.names]))
            known[label.name] = Label.of_names(label.name, names, first.kind)
    return known


def _take_all(
    recordings: Iterable[Any],
    split: str | None,
    settings: Settings,
    known: Mapping[str, Label],
    scratch: Path,
) -> tuple[list[Entry], dict[str, str]]:
    """An iterable's recordings, and what is wrong with the bad ones, by id.

    It is gone through once, and may give the same dict or array again and again.
    """
    scratch.mkdir(parents=True, exist_ok=True)
    path, found, bad = scratch / uuid.uuid4().hex, [], {}
    with path.open("wb") as file, bar("Taking recordings", None, " recordings") as progress:
        for number, recording in enumerate(recordings):
            if not isinstance(recording, Mapping) or not {"id", "audio"} <= recording.keys():
                raise SourceError(
                    f"Item {number} of the source is not a dict with the keys 'id' and "
                    "'audio'. Every recording needs both."
                )
            name, rest = id_text(recording["id"]), dict(recording)
            own_split = _split_named(rest.pop("split"), name) if "split" in rest else None
            rate = rest.pop("sample_rate", None)
            labels, arrays = features_of(rest, name, settings, known)
            try:
                sound = _set_aside(rest["audio"], rate, arrays, name, file)
                place = split or own_split or "train"
                found.append(Entry(f"{place}/{name}", name, place, labels, sound))
            except BadRecording as problem:
                bad[name] = str(problem)
            progress.update()
    if not found and not bad:
        raise SourceError("The source gave no recordings. A generator can be used only once.")
    return found, bad


def _split_named(value: Any, name: str) -> str:
    split = meaning(id_text(value))
    if split not in SPLITS:
        raise SourceError(f"{name} has the split {value!r}. Give one of {listing(SPLITS)}.")
    return str(split)


def _set_aside(audio: Any, rate: Any, arrays: Arrays, name: str, scratch: BinaryIO) -> _Waiting:
    """A recording's sound, whose samples and arrays are written to the scratch file."""
    samples: Array | None = None
    file = None
    if isinstance(audio, str | os.PathLike):
        path = local_path(audio)
        identity, found = identity_now(path), read_header(path)
        if not found:
            raise BadRecording("missing, or no audio file")
        header, file = found, AudioFile(path, found, file_digest(path), identity)
    else:
        if hasattr(audio, "get_array_of_samples"):  # A pydub AudioSegment.
            values = np.array(audio.get_array_of_samples())
            samples, rate = as_samples(values).reshape(-1, audio.channels), audio.frame_rate
        else:
            samples = samples_of(audio, name)
        if rate is None:
            raise SourceError(f"The audio of {name} is an array, so it needs a 'sample_rate' too.")
        rate = whole_number(f"The sample_rate of {name}", rate, 1)
        header = Header(rate, samples.shape[1], len(samples))
    sound = file.digest if file else arrays_digest({"": np.asarray(samples)})
    digest = digest_of(f"{header} {sound} {arrays_digest(arrays)}".encode())
    kept = _Waiting(Path(scratch.name), scratch.tell(), header, digest, file)
    with writing_to(scratch.name):
        pickle.dump((samples, arrays), scratch, protocol=5)
        scratch.flush()
    return kept


def _require_distinct(entries: list[Entry]) -> None:
    for name, count in Counter(entry.name for entry in entries).items():
        if count > 1:
            raise SourceError(f"The source has {count} recordings called {name}. Ids must differ.")


def _derived_kind(kinds: list[str]) -> str:
    """The kind of a derived dataset's source. NSynth's credit stays with its notes."""
    if any(kind.startswith("nsynth") for kind in kinds):
        return "nsynth_layout"
    return "demo" if set(kinds) == {"demo"} else "audio"
