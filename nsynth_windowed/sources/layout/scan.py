"""Proposes the table of recordings for a folder. All guesses about a layout are made from here."""

import posixpath
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from nsynth_windowed.errors import SourceError, listing, option
from nsynth_windowed.sources.audio.file import Survey
from nsynth_windowed.sources.layout import patterns, segments
from nsynth_windowed.sources.layout.doubts import ScanDoubt, files_text
from nsynth_windowed.sources.layout.file_names import FileNames
from nsynth_windowed.sources.layout.found_tables import FoundTables
from nsynth_windowed.sources.layout.joining import joined_labels
from nsynth_windowed.sources.layout.nsynth_copy import nsynth_copy
from nsynth_windowed.sources.layout.placing import hints_text, place
from nsynth_windowed.sources.layout.recordings import Recordings
from nsynth_windowed.sources.layout.tables import FILE, Table, suffix_of
from nsynth_windowed.sources.settings import Settings
from nsynth_windowed.store.origin import Decisions, Origin


def scan(
    files: Survey, ignored: Iterable[str], source: Path, settings: Settings, earlier: Decisions
) -> tuple[Recordings, list[ScanDoubt]]:
    """What a folder's files seem to be, and the doubts of that.

    Args:
        earlier: The last build's decisions, which hold wherever their names still occur.
    """
    names = sorted([*files.sounds, *files.bad])
    others = {name: path for name, path in files.paths.items() if not files.is_audio(name)}
    if not names:
        found = listing(_suffix_counts(others)) or "nothing"
        raise SourceError(f"{source} holds no audio files, only {found}. Check the path.")

    # The tables that speak of the files.
    copy = None if settings.labels else nsynth_copy(names, others, source)
    listed_as = copy.listed_as if copy else {}
    tables = FoundTables(FileNames(names, ignored), settings, earlier.file_columns)
    doubts = tables.read({name: path for name, path in others.items() if name not in listed_as})
    listed_as = {name: name for name in (*names, *tables.file_columns)} | listed_as
    if copy:
        tables.labels.append(copy.table)
    with_rows = {name for table in tables.labels for name in table.columns[FILE]}
    rowless = set(names) - with_rows if tables.labels else set()
    labelling = [*tables.labels, *_from_pattern(names, settings, doubts)]
    if not labelling and not settings.labels:
        doubts += map(ScanDoubt, segments.stem_complaints(names))

    # Their splits.
    placement = place(names, rowless, [*labelling, *tables.lists], settings, earlier.splits)
    kept = [name for name in names if name not in rowless or not settings.skip_bad]
    splits = [placement.splits.get(name) for name in kept] if placement.splits else []
    empties_split = not kept or not {*placement.splits.values()} <= {*splits, None}
    doubts += [*tables.unmatched_doubts(rowless, empties_split), *placement.doubts]

    # Their labels.
    labels, complaints = joined_labels(str(source), labelling, kept, files, settings)
    doubts += map(ScanDoubt, complaints)
    labels_from = [table.name for table in labelling] if labels.columns else []
    are_folders_explained = labels.columns and (tables.labels or "/" in "".join(settings.pattern))
    folders = [placement.other_folders[name.rpartition("/")[0]] for name in kept]
    classes = patterns.class_folders(folders)
    if classes and not are_folders_explained and "label" not in labels.columns:
        labels.columns["label"] = classes
        labels_from.append("the folders")
        if kind := settings.label_type("label"):
            labels.types["label"] = kind
        if not settings.labels:
            doubts += patterns.class_doubts(classes, splits)

    guessed = {hint.name.lower(): split for hint, split in placement.used.items()}
    guessed = {name: split for name, split in guessed.items() if name not in settings.split_of}
    origin = Origin(
        "audio",
        decided=Decisions(guessed, tables.file_columns),
        labels_from=listing(labels_from, 5),
        splits_from="NSynth's own" if copy else hints_text(placement.used),
        name_with_fields=None if labelling else patterns.name_with_fields(names),
        passed_over=_suffix_counts(name for name in others if name not in listed_as),
        absent=copy.absent if copy else {},
        skipped=tables.unmatched | dict.fromkeys(sorted(rowless), "has no row in a table"),
    )
    ids = [posixpath.splitext(posixpath.basename(name))[0] for name in kept] if copy else kept
    titles = tables.titles.union(labels.columns, *(table.columns for table in labelling))
    return Recordings(kept, ids, splits, labels, files, origin, listed_as, titles), doubts


def _from_pattern(names: list[str], settings: Settings, doubts: list[ScanDoubt]) -> list[Table]:
    """The table that the user's patterns make, if any. Files that none fits are a doubt."""
    if not settings.pattern:
        return []
    table = patterns.pattern_table(settings.pattern, names)
    if unfit := set(names).difference(table.columns[FILE]):
        doubts.append(ScanDoubt(f"No {option('pattern')} fits {files_text(unfit)}."))
    return [table]


def _suffix_counts(names: Iterable[str]) -> dict[str, int]:
    return dict(sorted(Counter(suffix_of(name) or "(no suffix)" for name in names).items()))
