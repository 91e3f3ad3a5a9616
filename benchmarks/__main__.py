"""`python -m benchmarks [GROUP ...]` prints Markdown tables. All groups take about 40 minutes."""

import os
import tempfile
from contextlib import nullcontext
from pathlib import Path

import click

from benchmarks import building, own_audio, reading
from benchmarks.harness import YARDSTICK

GROUPS = ("building", "reading", "own-audio", "footprint")
_TARGET_NOTES, _TARGET_MINUTES = 4096, 60


@click.command(help=__doc__)
@click.argument("groups", nargs=-1, type=click.Choice(GROUPS))
@click.option("--notes", multiple=True, default=[700, _TARGET_NOTES], show_default=True)
@click.option("--minutes", multiple=True, default=[4, _TARGET_MINUTES], show_default=True)
@click.option("--work", type=click.Path(exists=True), help="Keep inputs here. Needs 30 GB.")
def main(groups: tuple[str, ...], notes: list[int], minutes: list[int], work: str | None) -> None:
    groups = groups or GROUPS
    print(f"{os.cpu_count()} cores.")
    if not YARDSTICK.exists():
        print(f"No {YARDSTICK}: the notes are synthetic, and their baselines are left out.")
    with nullcontext(work) if work else tempfile.TemporaryDirectory() as name:
        folder = Path(name).absolute()
        for count in notes:
            for group, module in (("building", building), ("reading", reading)):
                if group in groups:
                    module.speed(folder, count, has_targets=count >= _TARGET_NOTES)
        for length in minutes if "own-audio" in groups else ():
            own_audio.speed(folder, length, has_targets=length >= _TARGET_MINUTES)
        if "footprint" in groups:
            building.footprint(folder, _TARGET_NOTES)
            own_audio.footprint(folder)


main()
