"""Python objects as a source: selections of prepared data, iterables of recordings, or both."""

import io
import os
import pickle
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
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
from nsynth_windowed.schema import Array, Frames, Label
from nsynth_windowed.sources import columns
from nsynth_windowed.sources.audio.decode import Excerpt, Header, as_samples, read_header
from nsynth_windowed.sources.collection import (
    AudioFile,
    Collection,
    Entry,
    Sound,
    file_digest,
    identity_now,
)
from nsynth_windowed.sources.derived.prepared import Picked, picked_entries, provenance
from nsynth_windowed.sources.derived.values import id_text, labels_of, samples_of
from nsynth_windowed.sources.layout.splits import by_ratios, meaning
from nsynth_windowed.sources.recording import BadRecording
from nsynth_windowed.sources.settings import Settings
from nsynth_windowed.store.directory import local_path
from nsynth_windowed.store.fingerprint import digest_of

Group = Picked | Iterable[Mapping[str, Any]]


@dataclass(frozen=True, slots=True)
class _Kept:
    """The arrays of a recording from an iterable, which wait in a scratch file.

    Attributes:
        file: Where its samples are instead, if it gave a path.
    """

    path: Path
    offset: int
    header: Header
    digest: str
    file: AudioFile | None

    def read(self, doubts: list[str], arrays: dict[str, Any]) -> Iterator[Excerpt]:
        with self.path.open("rb") as scratch:
            scratch.seek(self.offset)
            samples, kept = pickle.load(scratch)
        arrays.update(kept)
        if self.file:
            yield from self.file.read(doubts, arrays)
        else:
            yield Excerpt(samples, self.header.rate)


class Objects(Collection):
    """Groups of recordings, by the split that each was given for, if any."""

    def __init__(
        self, groups: list[tuple[str | None, Group]], settings: Settings, scratch: Path
    ) -> None:
        settings.refuse(("labels", "header", "split_of"), "a source that is not files")
        if settings.splits and (len(groups) > 1 or groups[0][0]):
            raise UsageError(
                f"The source has splits of its own, and {option('splits')} gives ratios too. Drop "
                "that, or take a single split as the source, as in nsynth_windowed/notes_test."
            )
        picks = [group for _, group in groups if isinstance(group, Picked)]
        if picks and not settings.precision:
            settings = settings.inheriting({"precision": picks[0].split.schema.audio.precision})
        self._problems: dict[str, str] = {}
        entries: list[Entry] = []
        for split, group in groups:
            if isinstance(group, Picked):
                entries += picked_entries(group, split, settings)
            else:
                entries += self._keep_all(group, split, settings, scratch)
        _require_distinct(entries)
        labels = _common_labels(picks) or _labels_by_values(entries, settings)
        super().__init__(entries, labels, self._problems, {}, settings, "the source")
        kinds = [pick.split.folder.manifest.source["kind"] for pick in picks]
        self.origin |= {
            "kind": _derived_kind(kinds),
            "from": [provenance(g) if isinstance(g, Picked) else "an iterable" for _, g in groups],
        }

    def inventory(self) -> dict[str, str]:
        return {
            entry.name: digest_of(ascii((entry.sound.digest, entry.split, entry.labels)).encode())
            for entry in self.entries
        }

    def _keep_all(
        self, recordings: Iterable[Any], split: str | None, settings: Settings, scratch: Path
    ) -> list[Entry]:
        """Go through an iterable, once. It may give the same dict or array again and again."""
        scratch.mkdir(parents=True, exist_ok=True)
        path, found = scratch / uuid.uuid4().hex, []
        with path.open("wb") as file, bar("Taking recordings", None, " recordings") as progress:
            for number, recording in enumerate(recordings):
                if not isinstance(recording, Mapping) or not {"id", "audio"} <= recording.keys():
                    raise SourceError(
                        f"Item {number} of the source is not a dict with the keys 'id' and "
                        "'audio'. Every recording needs both."
                    )
                name, rest = id_text(recording["id"]), dict(recording)
                own_split = _split_named(rest.pop("split"), name) if "split" in rest else None
                try:
                    found.append((name, split or own_split, *_keep(rest, name, file)))
                except BadRecording as problem:
                    self._problems[name] = str(problem)
                progress.update()
        if not found and not self._problems:
            raise SourceError("The source gave no recordings. A generator can be used only once.")
        splits = [own or "train" for _, own, _, _ in found]
        if settings.splits:
            if set(splits) != {"train"}:
                raise UsageError(f"The recordings name their splits. Drop {option('splits')}.")
            splits = by_ratios([name for name, *_ in found], settings.splits)
        return [
            Entry(f"{split}/{name}", name, split, labels, sound)
            for (name, _, labels, sound), split in zip(found, splits, strict=True)
        ]


def _split_named(value: Any, name: str) -> str:
    split = meaning(id_text(value))
    if split not in SPLITS:
        raise SourceError(f"{name} has the split {value!r}. Give one of {listing(SPLITS)}.")
    return str(split)


def _keep(recording: dict[str, Any], name: str, scratch: BinaryIO) -> tuple[dict[str, Any], Sound]:
    """A recording's plain labels, and its sound, whose arrays are written to the scratch file."""
    audio, rate = recording["audio"], recording.pop("sample_rate", None)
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
    labels = labels_of(recording, name)
    arrays = {
        k: labels.pop(k) for k, v in list(labels.items()) if isinstance(v, np.ndarray | Frames)
    }
    content = io.BytesIO()
    pickler = pickle.Pickler(content, protocol=5)
    pickler.fast = True  # Without its memo, equal values give equal bytes.
    pickler.dump((None if samples is None else np.array(samples, order="C"), arrays))
    digest = digest_of(f"{digest_of(content.getbuffer())} {header} {file and file.digest}".encode())
    kept = _Kept(Path(scratch.name), scratch.tell(), header, digest, file)
    with writing_to(scratch.name):
        scratch.write(content.getbuffer())
        scratch.flush()
    return labels, kept


def _require_distinct(entries: list[Entry]) -> None:
    for name, count in Counter(entry.name for entry in entries).items():
        if count > 1:
            raise SourceError(f"The source has {count} recordings called {name}. Ids must differ.")


def _common_labels(picks: list[Picked]) -> tuple[Label, ...]:
    labels = {pick.split.schema.labels for pick in picks}
    if len(labels) > 1:
        differing = set.union(*map(set, labels)) - set.intersection(*map(set, labels))
        raise UsageError(
            "The selections come from datasets whose labels or class numbers differ: "
            f"{listing(sorted({label.name for label in differing}))}. Give them as one iterable "
            "of recordings, with the classes by name."
        )
    return labels.pop() if labels else ()


def _labels_by_values(entries: list[Entry], settings: Settings) -> tuple[Label, ...]:
    """Tell each label's type by its values, and put those values in the form that it takes."""
    labels = []
    for name in sorted({name for entry in entries for name in entry.labels}):
        given = [entry.labels.pop(name, None) for entry in entries]
        if settings.columns.get(name.lower()) != "skip":
            label, values = columns.from_values(name, given, settings.columns.get(name.lower()))
            labels.append(label)
            for entry, value in zip(entries, values, strict=True):
                entry.labels[name] = value
    return tuple(labels)


def _derived_kind(kinds: list[str]) -> str:
    """The kind of a derived dataset's source. NSynth's credit stays with its notes."""
    if any(kind.startswith("nsynth") for kind in kinds):
        return "nsynth_layout"
    return "demo" if set(kinds) == {"demo"} else "audio"
