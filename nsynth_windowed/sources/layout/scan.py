"""Proposes the table of recordings for a folder. All guesses about a layout are made from here."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from nsynth_windowed.errors import SourceError, listing, option
from nsynth_windowed.sources.audio.file import Survey
from nsynth_windowed.sources.label_types import class_list
from nsynth_windowed.sources.layout import patterns, segments, split_names
from nsynth_windowed.sources.layout.cells import with_values
from nsynth_windowed.sources.layout.doubts import ScanDoubt, some
from nsynth_windowed.sources.layout.file_names import FileNames
from nsynth_windowed.sources.layout.found_tables import FoundTables
from nsynth_windowed.sources.layout.nsynth_copy import nsynth_copy
from nsynth_windowed.sources.layout.placing import Placement, described, place
from nsynth_windowed.sources.layout.recordings import Recordings, label_columns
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
    tables = FoundTables(FileNames(names, ignored), settings, earlier.file_columns)
    copy = None if settings.labels else nsynth_copy(names, others, source)
    listed_as = copy.listed_as if copy else {}
    doubts = tables.read({name: path for name, path in others.items() if name not in listed_as})
    listed_as = {name: name for name in (*names, *tables.file_columns)} | listed_as

    tables.labels += [copy.table] if copy else []
    with_rows = {name for table in tables.labels for name in table.columns[FILE]}
    rowless = set(names) - with_rows if tables.labels else set()
    labelling = [*tables.labels]
    if settings.pattern:
        labelling.append(patterns.pattern_table(settings.pattern, names))
        if unfit := set(names).difference(labelling[-1].columns[FILE]):
            doubts.append(ScanDoubt(f"No {option('pattern')} fits {some(unfit)}."))
    elif not (labelling or settings.labels):
        doubts += map(ScanDoubt, segments.stem_complaints(names))

    placement = _splits(names, rowless, [*labelling, *tables.lists], settings, earlier)
    kept = [name for name in names if name not in rowless or not settings.skip_bad]
    splits = [placement.splits.get(name) for name in kept] if placement.splits else []
    empties_split = not kept or not {*placement.splits.values()} <= {*splits, None}
    doubts += [*tables.unmatched_doubts(rowless, empties_split), *placement.doubts]

    labels, complaints = _labels(str(source), labelling, kept, files, settings)
    doubts += map(ScanDoubt, dict.fromkeys(complaints))
    labels_from = [table.name for table in labelling] if labels.columns else []
    are_folders_taken = labels.columns and (tables.labels or "/" in "".join(settings.pattern))
    if not are_folders_taken and "label" not in labels.columns:
        folders = [placement.other_folders[posixpath.dirname(name)] for name in kept]
        if classes := patterns.class_folders(folders):
            labels.columns["label"] = classes
            labels.types.update({"label": kind} if (kind := settings.label_type("label")) else {})
            labels_from.append("the folders")
            doubts += [] if settings.labels else patterns.class_doubts(classes, splits)

    guessed = {hint.name.lower(): split for hint, split in placement.used.items()}
    guessed = {name: split for name, split in guessed.items() if name not in settings.split_of}
    origin = Origin(
        "audio",
        decided=Decisions(guessed, tables.file_columns),
        labels_from=listing(labels_from, 5),
        splits_from="NSynth's own" if copy else described(placement.used),
        name_with_fields=None if labelling else patterns.name_with_fields(names),
        passed_over=_suffix_counts(name for name in others if name not in listed_as),
        absent=copy.absent if copy else {},
        skipped=tables.unmatched | dict.fromkeys(sorted(rowless), "has no row in a table"),
    )
    ids = [posixpath.splitext(posixpath.basename(name))[0] for name in kept] if copy else kept
    titles = tables.titles.union(labels.columns, *(table.columns for table in labelling))
    return Recordings(kept, ids, splits, labels, files, origin, listed_as, titles), doubts


def _suffix_counts(names: Iterable[str]) -> dict[str, int]:
    return dict(sorted(Counter(suffix_of(name) or "(no suffix)" for name in names).items()))


def _splits(
    names: list[str], rowless: set[str], tables: list[Table], settings: Settings, earlier: Decisions
) -> Placement:
    """Place the files, and refuse a `split_of` without which they would be placed the same."""
    # Folds are for cross-validation. They are a doubt only if nothing else gives splits or labels.
    ignores_folds = bool(tables or settings.splits)

    def placed(named: Mapping[str, str]) -> tuple[Placement, set[str]]:
        by_folder, other_folders = split_names.folder_hints(names, named)
        stated = split_names.stated_hints(tables, settings, named)
        if not stated and not any(by_folder.values()):
            stated = split_names.file_hints(names)
        files = defaultdict(list)
        for name in names:
            hints = (*stated.get(name, ()), *by_folder[name.rpartition("/")[0]])
            if hints or name not in rowless:
                files[hints].append(name)
        placement = place(files, named, earlier.splits, ignores_folds or bool(named))
        placement.other_folders = other_folders
        return placement, {hint.name.lower() for hints in files for hint in hints}

    placement, hint_names = placed(settings.split_of)
    if settings.split_of:
        settings.require_split_of(hint_names, has_effect=placed({})[0] != placement)
    return placement


def _labels(
    source: str, found: list[Table], names: list[str], files: Survey, settings: Settings
) -> tuple[Table, list[str]]:
    """The files' values for each label that some tables have, and the complaints of those."""
    having: dict[str, list[Table]] = defaultdict(list)
    complaints = []
    for one in found:
        table, split_titles, problems = label_columns(one, files, settings)
        complaints += problems
        for title in table.columns.keys() - {FILE, *split_titles, *settings.skipped}:
            # The ids in a table from an earlier scan are no label.
            if title != "id" or table.columns[title] != table.columns[FILE]:
                having[title].append(table)

    def where(title: str, row: int) -> str:
        tables = (table for table in having[title] if names[row] in table.columns[FILE])
        table = next(tables, None)
        return (
            f"{table.where(table.columns[FILE].index(names[row]))} ({names[row]})"
            if table
            else names[row]
        )

    types = {title: kind for table in found for title, kind in table.types.items()}
    merged = Table(source, {}, range(1, len(names) + 1), types=types)
    for title, tables in sorted(having.items()):
        cells, clashes = _merged(title, tables, settings.kind(title) == "classes")
        merged.columns[title] = [None if name in clashes else cells.get(name) for name in names]
        if (
            all(table.separators.get(title) for table in tables)
            and settings.kind(title) != "classes"
        ):
            merged.separators[title] = tables[0].separators[title]
        for name in list(clashes)[: 0 if segments.START in having else 1]:
            complaints.append(
                f"{clashes[name]} gives another {title} than {where(title, names.index(name))}. "
                f"Choose among tables with {option('labels')}, or if a file has several classes, "
                f"give {option('columns', {title: 'classes'})}."
            )
    labels, unclear = with_values(merged, settings, where)
    return labels, complaints + unclear


def _merged(
    title: str, tables: list[Table], are_classes: bool
) -> tuple[dict[str, Any], dict[str, str]]:
    """Each file's cell in a column, and where a row gives a file another than its first."""
    cells: dict[str, Any] = {}
    clashes: dict[str, str] = {}
    for table in tables:
        rows = zip(table.columns[FILE], table.columns[title], strict=True)
        for row, (name, cell) in enumerate(rows):
            first = cells.setdefault(name, cell)
            if first is cell or str(first) == str(cell):
                continue
            if are_classes:
                cells[name] = [*class_list(first), *class_list(cell)]
            else:
                clashes.setdefault(name, table.where(row))
    return cells, clashes
