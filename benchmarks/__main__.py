"""`python -m benchmarks [GROUP ...]` prints Markdown tables. All groups take about an hour."""

import os
import tempfile
from contextlib import nullcontext
from pathlib import Path

import click

from benchmarks import building, cores, corpus, features, own_audio, reading, scanning, sharing

BY_NOTES = {"building": building, "reading": reading, "sharing": sharing, "features": features}
GROUPS = (*BY_NOTES, "loaders", "own-audio", "scan", "cores", "footprint")


@click.command(help=__doc__)
@click.argument("groups", nargs=-1, type=click.Choice(GROUPS))
@click.option("--archive", type=click.Path(exists=True), help="Real notes, in place of synthetic.")
@click.option("--notes", multiple=True, default=[700, 4096], show_default=True)
@click.option("--minutes", multiple=True, default=[4, 60], show_default=True)
@click.option("--rounds", default=3, show_default=True, help="Each figure is the best of these.")
@click.option("--work", type=click.Path(exists=True), help="Keep inputs here. Needs 40 GB.")
def main(
    groups: tuple[str, ...],
    archive: str | None,
    notes: list[int],
    minutes: list[int],
    rounds: int,
    work: str | None,
) -> None:
    groups = groups or GROUPS
    os.environ[corpus.ARCHIVE_VARIABLE] = archive or ""
    print(f"{os.cpu_count()} cores. The notes are {f'from {archive}' if archive else 'synthetic'}.")
    with nullcontext(work) if work else tempfile.TemporaryDirectory() as name:
        folder = Path(name).absolute()
        for count in notes:
            for group in filter(groups.__contains__, BY_NOTES):
                BY_NOTES[group].speed(folder, count, rounds)
        for length in minutes if "own-audio" in groups else ():
            own_audio.speed(folder, length, rounds)
        if "scan" in groups:
            scanning.speed(folder, rounds)
        if "loaders" in groups:
            reading.loaders(folder, max(notes))
        if "cores" in groups:
            cores.speed(folder, max(notes))
        if "footprint" in groups:
            building.footprint(folder, max(notes))
            own_audio.footprint(folder)


main()
