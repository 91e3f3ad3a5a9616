"""Fills the page. Jinja escapes every value, so file names and labels stay text."""

from importlib import resources
from pathlib import Path

import jinja2

from nsynth_windowed.config import WindowConfig
from nsynth_windowed.opening import Opener
from nsynth_windowed.preview import pictures
from nsynth_windowed.preview.excerpt import WAVE_HEIGHT, excerpt
from nsynth_windowed.preview.statistics import Statistics
from nsynth_windowed.progress import size_text
from nsynth_windowed.store.dataset import Dataset, PathLike
from nsynth_windowed.store.folder import Folder, choose_split
from nsynth_windowed.store.names import resolve
from nsynth_windowed.store.recordings import Recordings
from nsynth_windowed.write.from_notes import notes_folders
from nsynth_windowed.write.options import Options, places_in

_HISTOGRAM_HEIGHT = 200
_MOST_BALANCES = 3


def preview_page(
    name: str,
    split: str | None = None,
    recordings: int = 6,
    data_dir: PathLike | None = None,
    manual_dir: PathLike | None = None,
) -> str:
    title, config, split, notes, kind = _open(name, split, data_dir, manual_dir)
    statistics = Statistics(notes, config)
    relative, absolute = statistics.levels()
    classes = sorted(
        (label for label in notes.schema.labels if label.names), key=lambda x: x.classes
    )
    template = (resources.files(__package__) / "page.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"size": size_text, "count": "{:,}".format, "level_x": pictures.level_x}
    return environment.from_string(template).render(
        title=title,
        config=config,
        split=split,
        kind=kind,
        audio=notes.schema.audio,
        total=len(notes),
        sampled=len(statistics.sample),
        chosen=statistics.alternative(config),
        thresholds=statistics.thresholds(),
        min_levels=statistics.min_levels(),
        relative=pictures.histogram_path(relative, _HISTOGRAM_HEIGHT),
        absolute=pictures.histogram_path(absolute, _HISTOGRAM_HEIGHT),
        balances={label.name: statistics.balance(label) for label in classes[:_MOST_BALANCES]},
        excerpts=[excerpt(notes, row, config) for row in statistics.varied(recordings)],
        width=pictures.WIDTH,
        wave_height=WAVE_HEIGHT,
        histogram_height=_HISTOGRAM_HEIGHT,
    )


def _open(
    name: str, split: str | None, data_dir: PathLike | None, manual_dir: PathLike | None
) -> tuple[str, WindowConfig, str, Recordings, str]:
    """The page's title, the config, the split, its whole recordings, and their kind of source."""
    found = resolve(name, data_dir)
    if isinstance(found, Path):
        dataset = Dataset(found.parents[2], found.parents[1].name, found.name)
        config = Folder(found).config
    else:
        dataset, config = found
    if not isinstance(config, WindowConfig):
        config = WindowConfig(pcm=config.pcm, subset=config.subset)
    splits = dataset.splits(config)
    at_hand = [s for s in splits if notes_folders(dataset, config, s)]
    # With nothing at hand, the last split is the smallest download.
    split = choose_split(split, [*at_hand, *reversed(splits)] if split is None else splits, name)
    opener = Opener(dataset, config, Options(places_in(dataset.root, manual_dir)))
    opener.provide(split, download=not isinstance(found, Path), need_notes=True)
    kind = notes_folders(dataset, config, split)[0].manifest.source["kind"]
    return dataset.title(config), config, split, opener.recordings(split), kind
