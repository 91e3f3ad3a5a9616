"""The command `nsynth-windowed`."""

import json
import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stderr
from typing import Any

import click

from nsynth_windowed import api
from nsynth_windowed.config import GRAMMAR
from nsynth_windowed.errors import Error, listing, naming_flags, printable
from nsynth_windowed.progress import quietly, say, size_text
from nsynth_windowed.schema import PRECISIONS
from nsynth_windowed.share.inventory import take_inventory
from nsynth_windowed.sources.settings import ROLES, Settings
from nsynth_windowed.store.directory import local_path
from nsynth_windowed.store.locations import data_root, data_roots
from nsynth_windowed.write import report
from nsynth_windowed.write.executors import BeamError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            with naming_flags():
                return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (Error, OSError) as error:
            raise click.ClickException(printable(str(error))) from None


_data_dir = click.option(
    "--data-dir",
    metavar="DIR|URL",
    help="Default: $TFDS_DATA_DIR, or else ~/tensorflow_datasets.",
)
_fingerprint = click.option(
    "--fingerprint", metavar="HEX", help="The dataset's or a split's, or their notes'."
)
_replace = click.option(
    "--overwrite", is_flag=True, help="Replace other content of this version, in all its configs."
)
_quiet = click.option("--quiet", is_flag=True, help="Print nothing but errors.")
_manual_dir = click.option(
    "--manual-dir",
    metavar="DIR",
    help="Holds NSynth's archives or their extracted folders. Default: downloads/manual there.",
)


def _scan_options(command: Any) -> Any:
    """The options that say how a folder is to be read."""
    kinds = "A type: class, classes (several at once), text, int, float, bool or skip. Or a role: "
    repeated = [
        (["--pattern"], "PATTERN", "Columns from paths, such as '{digit}_{speaker}_{take}.wav'."),
        (["--ignore"], "GLOB", "Leave out these files, folders or tables."),
        (["--labels"], "TABLE", "Labels are in this; or `folders`."),
        (["--split-of"], "NAME=SPLIT", "The split of a folder, a list, or a split column's value."),
        (["--column", "columns"], "NAME=TYPE", f"{kinds}{listing(ROLES)}."),
    ]
    header = click.option("--header", metavar="NAME,...", help="For tables with no headings.")
    command = header(command)
    for names, metavar, help_ in reversed(repeated):
        command = click.option(*names, metavar=metavar, multiple=True, help=help_)(command)
    return command


@click.group(
    cls=_Commands,
    context_settings={
        "help_option_names": ["-h", "--help"],
        "max_content_width": 100,
        # Flags copied from a `tfds build` line work too.
        "token_normalize_func": lambda flag: flag.replace("_", "-"),
    },
)
def main() -> None:
    """Prepare, share and check NSynth or your own audio, cut into windows."""


@main.command(epilog=f"CONFIG is {GRAMMAR}. For example: w5120_h2048_demo")
@click.argument("config")
@_data_dir
@click.option("--source", metavar="PATH|NAME", help="A folder, zip, tar, table or dataset.")
@click.option("--name", help="The name of your own dataset.")
@click.option("--version", help="Such as 1.1.0, for a changed source. Default: the latest.")
@click.option(
    "--map", metavar="MODULE:FUNCTION", help="Changes each recording; or f0_and_loudness."
)
@click.option("--map-batch", type=int, metavar="N", help="Give the map lists of N recordings.")
@click.option("--reuse-mapped", is_flag=True, help="The map is unchanged: keep its results.")
@click.option("--rate", type=int, help="Resample the source to this many Hz.")
@click.option("--channels", type=int, help="Mix the source to this many channels.")
@click.option("--precision", type=click.Choice(PRECISIONS), help="As stored. Default: int16.")
@click.option("--splits", metavar="RATIOS", help="Such as 80,10,10 or train=0.9,test=0.1.")
@click.option("--split-by", metavar="LABEL", help="Keep each of its values in one split; or `id`.")
@_scan_options
@click.option(
    "--classes", metavar="LABEL=A,B,...", multiple=True, help="A label's classes, in their order."
)
@click.option("--skip-bad", is_flag=True, help="Leave out damaged files and unmatched rows.")
@click.option("--overwrite", is_flag=True, help="Build again. Old data stays until new is whole.")
@click.option("--publish-dir", metavar="DIR|URL", help="Push the result here.")
@click.option("--work-dir", metavar="DIR", help="Holds the notes while --data-dir is a URL.")
@_manual_dir
@click.option("--download-dir", metavar="DIR", help="Default: downloads in the data folder.")
@click.option("--mirror", metavar="URL", help="Download from here, or $NSYNTH_WINDOWED_MIRROR.")
@click.option("--num-shards", type=int, help="Per split. Default: a power of two from 64 up.")
@click.option("--max-shard-size-mb", type=int, help="In MiB.")
@click.option("--workers", type=int, help="Threads or processes. Default: all cores.")
@click.option("--beam-pipeline-options", metavar="K=V,...", help="Run the tasks on Apache Beam.")
@click.option("--dry-run", is_flag=True, help="Only print the steps, the download and the disk.")
@_quiet
def build(**arguments: Any) -> None:
    """Prepare a config of NSynth, or with --source and --name, of your own audio."""
    is_on_beam = arguments["beam_pipeline_options"] is not None
    with _quiet_beam() if is_on_beam else nullcontext():
        api.build(**arguments)


@main.command()
@click.argument("source", metavar="FOLDER")
@click.option("--out", metavar="FILE.csv", help="Default: print it, with absolute paths.")
@_scan_options
@click.option("--overwrite", is_flag=True, help="Replace that file if it exists.")
@_quiet
def scan(source: str, out: str | None, overwrite: bool, quiet: bool, **settings: Any) -> None:
    """Propose a folder's table of recordings, to correct and then give to build as --source."""
    from nsynth_windowed.scanning import scan_folder
    from nsynth_windowed.table_forms import as_csv

    with quietly(quiet):
        recordings, _ = scan_folder(source, Settings.parse(**settings), out, overwrite)
    if not out:
        text = as_csv(recordings, local_path(source), None)
        click.echo(printable(text) if sys.stdout.isatty() else text.encode(), nl=False)


@contextmanager
def _quiet_beam() -> Iterator[None]:
    """Hold back what Beam and its workers log, and show the end of it only if the build fails.

    Local workers log to the standard error that they inherit, whatever their options say.
    """
    with tempfile.TemporaryFile() as log, open(os.dup(2), "w", buffering=1) as terminal:
        os.dup2(log.fileno(), 2)
        logging.basicConfig(stream=sys.__stderr__)
        try:
            with redirect_stderr(terminal):
                yield
        except BeamError:
            log.seek(0)
            terminal.write(log.read()[-4000:].decode(errors="replace"))
            raise
        finally:
            os.dup2(terminal.fileno(), 2)


@main.command()
@click.argument("name", required=False)
@_data_dir
@click.option("--json", "as_json", is_flag=True, help="Print a list of JSON objects.")
def info(name: str | None, data_dir: str | None, as_json: bool) -> None:
    """Show what is prepared: everything, or one dataset, config or path."""
    findings = take_inventory(name, data_roots(data_dir))
    if as_json:
        click.echo(json.dumps([found.facts for found in findings], indent=2))
        return
    parts = [found.text for found in findings]
    folders = [found.folder for found in findings if found.folder]
    if len(folders) > 1:
        parts.append(f"In all: {size_text(report.total_size(folders))}, with linked shards once.")
    say("\n\n".join(parts) or f"Nothing is prepared in {data_root(data_dir)}.", sys.stdout)


@main.command()
@click.argument("name")
@_data_dir
@_fingerprint
@_quiet
def verify(**arguments: Any) -> None:
    """Check every byte of a prepared config, path or URL. Exits with 1 if anything is wrong."""
    api.verify(**arguments)


@main.command()
@click.argument("name")
@click.argument("to", metavar="URL")
@_data_dir
@_replace
@_quiet
def push(**arguments: Any) -> None:
    """Copy a prepared config to the data folder at a URL or path, checking every byte."""
    api.push(**arguments)


@main.command()
@click.argument("name")
@click.argument("url")
@_data_dir
@_fingerprint
@_replace
@_quiet
def pull(**arguments: Any) -> None:
    """Copy a prepared config from the data folder at a URL or path, or repair it from there."""
    api.pull(**arguments)


@main.command()
@click.argument("name")
@_data_dir
@click.option("--yes", is_flag=True, help="Delete even the only copy of some audio, unasked.")
def remove(yes: bool, **arguments: Any) -> None:
    """Delete a config, a version or a whole dataset, and what failed builds of it have left."""

    def ask() -> bool:
        try:
            return click.confirm("Delete it all the same?")
        except click.Abort:
            return False

    api.remove(yes=yes or ask, **arguments)


@main.command()
@click.argument("name")
@click.option("--out", required=True, type=click.Path(dir_okay=False))
@_data_dir
@click.option("--split", help="Default: one whose notes are prepared, or else the smallest.")
@click.option("--recordings", default=6, help="How many to show.")
@_manual_dir
def preview(**arguments: Any) -> None:
    """Write a page that shows what a config keeps. The config need not be built."""
    say(f"Wrote {api.preview(**arguments)}. Open it in a browser.", sys.stdout)
