"""`scan`: a folder's table of recordings, and the doubts of it."""

from pathlib import Path

from nsynth_windowed.errors import (
    SourceError,
    UsageError,
    call,
    counted,
    listing,
    option,
    writing_to,
)
from nsynth_windowed.progress import say
from nsynth_windowed.sources.archive import is_archive
from nsynth_windowed.sources.audio.file import survey
from nsynth_windowed.sources.label_types import LabelRules
from nsynth_windowed.sources.layout.doubts import ScanDoubt, doubt_lines, files_text
from nsynth_windowed.sources.layout.recordings import Recordings
from nsynth_windowed.sources.layout.scan import scan
from nsynth_windowed.sources.layout.walk import find_files, ignored_files
from nsynth_windowed.sources.settings import Settings
from nsynth_windowed.store.directory import PathLike, local_path
from nsynth_windowed.store.origin import Decisions
from nsynth_windowed.table_forms import as_csv, whole_table
from nsynth_windowed.write.report import findings


def scan_folder(
    folder: PathLike, asked: Settings, to: PathLike | None, overwrite: bool
) -> tuple[Recordings, list[ScanDoubt]]:
    """Scan a folder, write its table to a file if one is given, and say what was found."""
    source, out, settings = local_path(folder), local_path(to) if to else None, asked.inheriting({})
    if not source.exists():
        raise SourceError(f"The source {source} does not exist. Check its path.")
    if not source.is_dir() and (not source.is_file() or is_archive(source)):
        raise UsageError(f"A table names files on a disk. Unpack {source}, and scan the folder.")
    if out:
        _require_writable(out, overwrite)
    found = find_files(source)
    ignored = ignored_files(found, settings.ignore)
    # An earlier table is no part of the source, though it may lie there.
    old = [
        n for n, f in found.items() if out and f.name == out.name and f.resolve() == out.resolve()
    ]
    wanted = {name: found[name] for name in found if name not in ignored and name not in old}
    files = survey(wanted, digests=False)
    recordings, doubts = scan(files, ignored, source, settings, Decisions())
    if not doubts:
        LabelRules((), settings, frozenset(recordings.titles)).require_used()
    if files.bad:
        doubts.append(ScanDoubt(f"Damaged or unreadable: {files_text(files.bad)}."))
    if out:
        content = as_csv(recordings, source, out.parent).encode()
        with writing_to(out):
            out.write_bytes(content)
    say(_summary(recordings, doubts, settings, out))
    return recordings, doubts


def _require_writable(out: Path, overwrite: bool) -> None:
    if out.suffix.lower() != ".csv":
        raise UsageError(
            f"The table is a CSV, so {out} must end in .csv. pandas saves other kinds."
        )
    if not out.parent.is_dir():
        raise UsageError(f"There is no folder {out.parent} for the table. Make it first.")
    if out.exists() and not overwrite:
        raise UsageError(
            f"{out} exists, and may hold your corrections. Choose another name, or give "
            f"{option('overwrite', True)}."
        )


def _summary(
    recordings: Recordings, doubts: list[ScanDoubt], settings: Settings, out: Path | None
) -> str:
    table, origin = whole_table(recordings), recordings.origin
    lines = [f"{counted(len(table.numbers), 'recording')} in {table.name}"]
    lines += [f"Columns: {listing(table.columns, 24)}"]
    lines += [f"Labels come from {origin.labels_from}"] if origin.labels_from else []
    unsettled = {"splits_from": None} if doubts and not origin.splits_from else {}
    text = "\n  ".join([*lines, *findings(origin.replace(skipped={}, **unsettled))])
    if doubts:
        text += f"\n{counted(len(doubts), 'doubt')}:{doubt_lines(doubts, settings)}"
        text += "The table may be wrong or incomplete there. Correct it before you build from it."
    else:
        text += "\nAll is accounted for."
    if out:
        text += f"\nBuild it with: {call('build', 'notes', source=str(out), name='my_audio')}"
    return text
