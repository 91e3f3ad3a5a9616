"""The command `nsynth-windowed`."""

import json
import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stderr
from pathlib import Path
from typing import Any

import click

from nsynth_windowed import api, report
from nsynth_windowed.config import GRAMMAR
from nsynth_windowed.errors import DataError, Error
from nsynth_windowed.opening import require_folder_fingerprint
from nsynth_windowed.schema import PRECISIONS
from nsynth_windowed.store.dataset import data_root
from nsynth_windowed.store.files import COPY_AGAIN
from nsynth_windowed.store.folder import Folder
from nsynth_windowed.store.names import find_prepared, prepared_path
from nsynth_windowed.store.verify import find_faults
from nsynth_windowed.write.executors import BeamError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (Error, OSError) as error:
            raise click.ClickException(str(error)) from None


_data_dir = click.option(
    "--data-dir", metavar="DIR", help="Default: $TFDS_DATA_DIR, or else ~/tensorflow_datasets."
)
_manual_dir = click.option(
    "--manual-dir",
    metavar="DIR",
    help="Holds NSynth's archives or their extracted folders. Default: downloads/manual there.",
)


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
    """Prepare, inspect and check NSynth or your own audio, cut into windows."""


@main.command(epilog=f"CONFIG is {GRAMMAR}. For example: w5120_h2048_demo")
@click.argument("config")
@_data_dir
@click.option("--source", metavar="PATH", help="A folder of audio, or NSynth's layout.")
@click.option("--name", help="The name of your own dataset.")
@click.option("--version", help="Such as 1.1.0, for a changed source. Default: the latest.")
@click.option("--rate", type=int, help="Resample the source to this many Hz.")
@click.option("--channels", type=int, help="Mix the source to this many channels.")
@click.option("--precision", type=click.Choice(PRECISIONS), help="As stored. Default: int16.")
@click.option("--splits", metavar="RATIOS", help="Such as 80,10,10 or train=0.9,test=0.1.")
@click.option("--skip-bad", is_flag=True, help="Leave out damaged files, and record them.")
@click.option("--overwrite", is_flag=True, help="Build again. Old data stays until new is whole.")
@_manual_dir
@click.option("--download-dir", metavar="DIR", help="Default: downloads in the data folder.")
@click.option("--mirror", metavar="URL", help="Download from here, or $NSYNTH_WINDOWED_MIRROR.")
@click.option("--num-shards", type=int, help="Per split. Default: a power of two from 64 up.")
@click.option("--max-shard-size-mb", type=int, help="In MiB.")
@click.option("--workers", type=int, help="Threads that decode and write. Default: two per core.")
@click.option("--beam-pipeline-options", metavar="K=V,...", help="Run the tasks on Apache Beam.")
def build(**arguments: Any) -> None:
    """Prepare a config of NSynth, or with --source and --name, of your own audio."""
    with _quiet_beam() if arguments["beam_pipeline_options"] is not None else nullcontext():
        api.build(**arguments)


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
    entries: list[Any] = []
    for path in find_prepared(name, data_dir):
        try:
            folder = Folder(path)
            folder.require_whole()
            entries.append(report.as_json(folder) if as_json else report.summary(folder))
        except DataError as error:
            entries.append({"path": str(path), "error": str(error)} if as_json else str(error))
    if as_json:
        click.echo(json.dumps(entries, indent=2))
    else:
        click.echo("\n\n".join(entries) or f"Nothing is prepared in {data_root(data_dir)}.")


@main.command()
@click.argument("name")
@_data_dir
@click.option("--fingerprint", metavar="HEX", help="What it must be: the dataset's or a split's.")
def verify(name: str, data_dir: str | None, fingerprint: str | None) -> None:
    """Check every byte of a prepared config or path. Exits with 1 if anything is wrong."""
    folder = Folder(prepared_path(name, data_dir))
    if fingerprint is not None:
        require_folder_fingerprint(folder, fingerprint, list(folder.splits))
    if faults := find_faults(folder):
        lines = "".join(f"\n  {file} is {problem}" for file, problem in faults.items())
        advice = COPY_AGAIN.partition(". ")[0]
        raise DataError(f"{folder.path} is damaged:{lines}\n{advice}.")
    click.echo(
        f"{folder.manifest.full_name} is whole: {len(folder.manifest.files) + 1} files checked. "
        f"Fingerprint: {folder.manifest.fingerprint}"
    )


@main.command()
@click.argument("name")
@click.option("--out", required=True, type=click.Path(dir_okay=False, path_type=Path))
@_data_dir
@click.option("--split", help="Default: one whose notes are prepared, or else the smallest.")
@click.option("--recordings", default=6, type=click.IntRange(1, 50), help="How many to show.")
@_manual_dir
def preview(name: str, out: Path, **arguments: Any) -> None:
    """Write a page that shows what a config keeps. The config need not be built."""
    from nsynth_windowed.preview.page import preview_page

    out.write_text(preview_page(name, **arguments), encoding="utf-8")
    click.echo(f"Wrote {out}. Open it in a browser.")
