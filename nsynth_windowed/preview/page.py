"""Fills the page. Jinja escapes every value, so file names and labels stay text."""

from importlib import resources

import jinja2

from nsynth_windowed.config import Config
from nsynth_windowed.errors import DataError, command
from nsynth_windowed.opening import Target, open_named, resolve
from nsynth_windowed.preview import pictures, recording
from nsynth_windowed.preview.statistics import Statistics
from nsynth_windowed.progress import size_text
from nsynth_windowed.sources import official
from nsynth_windowed.store.catalog import Catalog, data_root, directory_at
from nsynth_windowed.store.directory import PathLike
from nsynth_windowed.store.folder import Folder, choose_split
from nsynth_windowed.store.notes import Notes

_HISTOGRAM_HEIGHT = 160


def preview_page(
    name: str,
    split: str | None = None,
    recordings: int = 6,
    data_dir: PathLike | None = None,
    manual_dir: PathLike | None = None,
) -> str:
    """The page for a config's name, or for a prepared folder's path."""
    target, split, notes = _open(name, split, data_dir, manual_dir)
    catalog, config = target.catalog, target.config
    if config.is_notes:
        grid = notes.schema.grid
        sizes = {"window_size": -(-5120 // grid) * grid, "hop_size": -(-2048 // grid) * grid}
        config = Config(pcm=config.pcm, subset=config.subset).replace(**sizes)
    statistics = Statistics(notes, config)
    relative, absolute, weights = statistics.levels()
    elsewhere = {} if catalog.root == data_root(None) else {"data_dir": catalog.root}

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {
        "size": size_text,
        "count": "{:,}".format,
        "duration": _duration,
        "level_x": pictures.level_x,
        "command": lambda one: command("build", catalog.full_title(one), **elsewhere),
    }
    template = (resources.files(__package__) / "page.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        title=catalog.title(config),
        config=config,
        split=split,
        kind=notes.folders[0].manifest.source["kind"],
        audio=notes.schema.audio,
        total=len(notes),
        sampled=len(statistics.sample),
        is_exact=statistics.is_exact,
        chosen=statistics.alternative(config),
        thresholds=statistics.thresholds(),
        min_levels=statistics.min_levels(),
        relative=pictures.histogram_path(relative, weights, _HISTOGRAM_HEIGHT),
        absolute=pictures.histogram_path(absolute, weights, _HISTOGRAM_HEIGHT),
        balances={label.name: statistics.balance(label) for label in statistics.labels},
        recordings=[
            recording.describe(notes, row, config) for row in statistics.varied(recordings)
        ],
        ticks=pictures.frequency_ticks(notes.schema.audio.rate),
        width=pictures.WIDTH,
        wave_height=recording.WAVE_HEIGHT,
        band_height=recording.BAND_HEIGHT,
        histogram_height=_HISTOGRAM_HEIGHT,
    )


def _duration(seconds: float) -> str:
    return f"{1000 * seconds:.3g} ms" if seconds < 0.9995 else f"{round(seconds, 2):,g} s"


def _open(
    name: str, split: str | None, data_dir: PathLike | None, manual_dir: PathLike | None
) -> tuple[Target, str, Notes]:
    """The config that a name means, the split to show, and its whole recordings."""
    found = resolve(name, data_dir)
    is_path = isinstance(found, Folder)
    if isinstance(found, Folder):
        folder, manifest = found, found.manifest
        data_dir = str(folder).rsplit("/", 3)[0] or "/"
        found = Target(
            Catalog([directory_at(data_dir)], manifest.name, manifest.version), folder.config
        )
        if folder.config.is_notes and not folder.directory.is_remote:
            split = choose_split(split, folder.splits, folder)
            return found, split, Notes.in_folder(folder, split)
    catalog, config = found.catalog, found.config
    if catalog.root.is_remote or (is_path and not catalog.folders("notes")):
        raise DataError(
            f"A preview is made from the dataset's `notes`, on a local disk, and {name} has none "
            "beside it. Pull or build those, and give their path or the config's name."
        )
    splits = catalog.splits(config)
    if split is None:
        inputs = {one: official.inputs_of(catalog, config, one) for one in splits}
        at_hand = [one for one in splits if all(catalog.holders(*i) for i in inputs[one])]
        # With nothing at hand, the last split is the smallest download.
        split = at_hand[0] if at_hand else splits[-1]
    notes_name = catalog.full_title(config.notes)
    opened = open_named(notes_name, split, data_dir, download=not is_path, manual_dir=manual_dir)
    assert opened.notes
    return found, opened.name, opened.notes
