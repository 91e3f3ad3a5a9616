"""Fills the page. Jinja escapes every value, so file names and labels stay text."""

from importlib import resources

import jinja2

from nsynth_windowed.config import Config
from nsynth_windowed.errors import DataError, command
from nsynth_windowed.opening import open_named
from nsynth_windowed.preview import panel, pictures
from nsynth_windowed.preview.statistics import Statistics
from nsynth_windowed.progress import size_text
from nsynth_windowed.store.directory import PathLike
from nsynth_windowed.store.locations import data_root, data_roots
from nsynth_windowed.store.notes import Notes
from nsynth_windowed.store.resolver import Address, FolderCatalog, Name, resolve

_HISTOGRAM_HEIGHT = 160


def preview_page(
    name: Name,
    split: str | None = None,
    recordings: int = 6,
    data_dir: PathLike | None = None,
    manual_dir: PathLike | None = None,
) -> str:
    """The page for a config's name, or for a prepared folder's path."""
    address, split, notes = _open(name, split, data_dir, manual_dir)
    catalog, config = address.catalog, address.config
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
        kind=notes.folders[0].manifest.origin.kind,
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
        recordings=[panel.describe(notes, row, config) for row in statistics.varied(recordings)],
        ticks=pictures.frequency_ticks(notes.schema.audio.rate),
        width=pictures.WIDTH,
        wave_height=panel.WAVE_HEIGHT,
        band_height=panel.BAND_HEIGHT,
        histogram_height=_HISTOGRAM_HEIGHT,
    )


def _duration(seconds: float) -> str:
    return f"{1000 * seconds:.3g} ms" if seconds < 0.9995 else f"{round(seconds, 2):,g} s"


def _open(
    name: Name, split: str | None, data_dir: PathLike | None, manual_dir: PathLike | None
) -> tuple[Address, str, Notes]:
    """The config that a name means, the split to show, and its whole recordings."""
    address = resolve(name, data_roots(data_dir))
    catalog, config = address.catalog, address.config
    is_path = isinstance(catalog, FolderCatalog)
    if is_path and not config.is_notes:
        catalog, data_dir = catalog.anew(), str(catalog.root)
    splits = catalog.splits(config) if catalog.configs or not is_path else ()
    at_hand = [
        one
        for one in splits
        if all(catalog.folders_with(*part) for part in catalog.note_parts(config, one))
    ]
    if catalog.root.is_remote or (is_path and not at_hand):
        raise DataError(
            f"A preview is made from the dataset's `notes`, and {name} has none on a local "
            "disk. Pull or build those, and give their path or the config's name."
        )
    # With nothing at hand, the last split is the smallest download.
    split = split or (at_hand[0] if at_hand else splits[-1])
    notes_name = name if config.is_notes else catalog.full_title(config.notes)
    opened = open_named(notes_name, split, data_dir, download=not is_path, manual_dir=manual_dir)
    assert opened.notes
    return address, opened.name, opened.notes
