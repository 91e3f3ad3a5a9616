"""What a scan cannot account for, and the error that says how to settle it."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nsynth_windowed.errors import SourceError, call, counted, listing, option, options
from nsynth_windowed.sources.settings import SCAN_SETTINGS, Settings


class ScanDoubt(NamedTuple):
    """Something that is not accounted for.

    Attributes:
        flags: What settles it, only if that is known to be right.
        may_be_ignored: Whether it is about unused files that show no sign of splits or audio.
        glob: What leaves out those files, and none that are used.
    """

    text: str
    flags: Mapping[str, Any] = {}
    may_be_ignored: bool = False
    glob: str = ""


def files_text(names: Collection[str]) -> str:
    """Such as "3 files (a.wav, b.wav, c.wav)"."""
    return f"{counted(len(names), 'file')} ({listing(sorted(names), 3)})"


def doubt_lines(doubts: Sequence[ScanDoubt], settings: Settings) -> str:
    """The doubts as a list, and how to leave out the files that are not used."""
    lines = [f"\n  - {doubt.text}" for doubt in doubts]
    if globs := [doubt.glob for doubt in doubts if doubt.glob and not doubt.flags]:
        lines.append("\nIf you need nothing from the files that are not used, leave them out:")
        lines.append(f"\n  {option('ignore', [*settings.ignore, *globs])}")
    return "".join(lines) + "\n"


def stop(doubts: Sequence[ScanDoubt], source: Path, settings: Settings) -> SourceError:
    """The error that lists all doubts, and ends with what settles them or else with a scan."""
    flags: dict[str, Any] = {}
    for name, value in (flag for doubt in doubts for flag in doubt.flags.items()):
        before = flags.get(name, getattr(settings, name))
        flags[name] = before | value if isinstance(value, dict) else value
    if all(doubt.flags for doubt in doubts):
        advice = f"Run this again with:\n  {options(**flags)}"
    else:
        given = settings.asked | {"header": ",".join(settings.header)} | flags
        given = {name: given[name] for name in SCAN_SETTINGS if given.get(name)}
        folder, first = (str(source), "") if source.is_dir() else ("FOLDER", "unpack it, ")
        advice = (
            f"Where no flag fits, {first}write the table of recordings, correct it, and give that "
            f"as the source:\n  {call('scan', folder, out='recordings.csv', **given)}"
        )
    listed = doubt_lines(doubts, settings)
    return SourceError(f"Not all in {source} is accounted for:{listed}{advice}")
