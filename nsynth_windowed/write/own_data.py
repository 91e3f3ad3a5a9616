"""Datasets under a user's own name, whose source may change: old data is never served as new."""

import dataclasses
import re
import shutil
from pathlib import Path

from nsynth_windowed.config import DATASET, Config
from nsynth_windowed.errors import SourceError, UsageError, listing
from nsynth_windowed.sources.audio_folder import AUDIO_SUFFIXES, AudioFolder, AudioSettings
from nsynth_windowed.sources.nsynth import UserNotes, split_folders
from nsynth_windowed.sources.source import UserSource
from nsynth_windowed.store.dataset import Dataset
from nsynth_windowed.store.folder import Folder
from nsynth_windowed.store.manifest import MANIFEST
from nsynth_windowed.store.names import looks_like_config
from nsynth_windowed.write.options import Options, Sharding
from nsynth_windowed.write.prepare import prepare, ready, tidy
from nsynth_windowed.write.staging import Staging, link, remove, staged, sweep


def prepare_own(
    dataset: Dataset,
    config: Config,
    options: Options,
    path: Path | None,
    asked: AudioSettings,
    skip_bad: bool,
) -> Folder:
    """Build a config from the source at `path`, or with none from the dataset's `notes`."""
    if config.collection:
        raise UsageError(
            f"_{config.subset} is a subset of NSynth. Ask for {config.replace(subset=None).name}."
        )
    if path:
        _require_free_name(dataset)
    elif not options.overwrite and dataset.splits(config) and ready(dataset, config, options):
        return prepare(dataset, config, options)
    # One lock for all of the dataset, since replacing its notes replaces every config.
    with staged(dataset.directory) as whole:
        built = next(dataset.folders(), None)
        source = None
        if path:
            if built and not options.overwrite:
                asked = _filled_in(asked, built)
            source = open_source(path, asked, skip_bad)
        # TFDS serves each config at its own latest version. So a new version gets every config
        # of the one before, or those would go on serving the old audio under their bare names.
        configs = dataset.configs() or Dataset.at(dataset.root, dataset.name).configs()
        if source and configs and (options.overwrite or not dataset.configs()):
            _swap_in_version(whole, dataset, config, configs, options, source)
        else:
            if source and built:
                _require_unchanged(source, built, dataset)
            prepare(dataset, config, options, source)
    sweep(dataset.directory)
    tidy(dataset, config)
    return Folder(dataset.path(config))


def open_source(path: Path, asked: AudioSettings, skip_bad: bool) -> UserSource:
    if not path.exists():
        raise SourceError(f"The source {path} does not exist. Check its path.")
    if not split_folders(path) if path.is_dir() else path.name.lower().endswith(AUDIO_SUFFIXES):
        return AudioFolder(path, asked, skip_bad)
    fixed = vars(UserNotes.audio)
    given = [name for name, value in vars(asked).items() if value not in (None, fixed.get(name))]
    if flags := [f"--{name}" for name in given + ["skip-bad"] * skip_bad]:
        raise UsageError(
            f"{path} is read in NSynth's layout, as it is, so {listing(flags)} cannot apply. Drop "
            "that, or give an audio/ folder as the source, which leaves out NSynth's labels."
        )
    return UserNotes(path)


def _require_free_name(dataset: Dataset) -> None:
    from nsynth_windowed.tfds_internals import is_known_name

    name = dataset.name
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        problem = "a name has lower-case letters, digits and _ only, and begins with a letter"
    elif name in (DATASET, "downloads") or looks_like_config(name):
        problem = "it has a meaning of its own here"
    elif any(dataset.directory.glob(f"*/*/{MANIFEST}")):
        return
    elif is_known_name(name):
        problem = "TFDS already has a dataset of that name, and would load that one"
    elif any(dataset.directory.glob("**/dataset_info.json")) and not any(
        dataset.directory.glob("*/.*.staging")
    ):
        problem = f"{dataset.directory} holds another dataset"
    else:
        return
    suggestion = "_".join(["my", *re.findall(r"[a-z0-9]+", name.lower().removeprefix("my"))])
    raise UsageError(f"{name!r} cannot be the name: {problem}. Try --name {suggestion}.")


def _filled_in(asked: AudioSettings, built: Folder) -> AudioSettings:
    """What is not asked for again stays as this version has it."""
    given = {name: value for name, value in vars(asked).items() if value is not None}
    stored = built.manifest.source.get("settings", {})
    return AudioSettings(**{name: given.get(name, stored.get(name)) for name in vars(asked)})


def _require_unchanged(source: UserSource, built: Folder, dataset: Dataset) -> None:
    settings = built.manifest.source.get("settings", {})
    changes = [
        f"{name} was {settings.get(name)} and is now {value}"
        for name, value in source.settings.items()
        if value != settings.get(name)
    ]
    assert built.source_table, "Every folder of a user's dataset lists its source."
    old = dict(zip(*built.table(built.source_table).to_pydict().values(), strict=True))
    new = source.inventory()
    for verb, paths in {
        "added": new.keys() - old.keys(),
        "removed": old.keys() - new.keys(),
        "changed": {path for path in old.keys() & new.keys() if old[path] != new[path]},
    }.items():
        if paths:
            changes.append(f"{len(paths):,} {verb}: {listing(sorted(paths), 5)}")
    if changes:
        major, minor, _ = Dataset.at(dataset.root, dataset.name).version.split(".")
        raise SourceError(
            f"The source has changed since {dataset.name}:{dataset.version} was built: "
            f"{'; '.join(changes)}. Give --version {major}.{int(minor) + 1}.0 to keep both, or "
            "--overwrite to replace this version with all its configs."
        )


def _swap_in_version(
    whole: Staging,
    dataset: Dataset,
    config: Config,
    others: list[Config],
    options: Options,
    source: UserSource,
) -> None:
    """Build all configs of a version in a twin of the dataset's folder, then swap the two."""
    twin = dataclasses.replace(dataset, root=whole.root / "twin")
    inputs = [[piece.key for piece in source.pieces()], source.other_inputs(), options.sharding]
    if whole.recall(whole.done / "inputs") != repr(inputs):
        for stale in twin.configs():
            shutil.rmtree(twin.path(stale))
        whole.note(whole.done / "inputs", repr(inputs))
    # The twin holds the work, and this mark makes a failed build keep it.
    mark = whole.out / ".replacing"
    mark.touch()
    fresh = dataclasses.replace(options, overwrite=False)
    prepare(twin, config, fresh, source)
    for other in others:
        try:
            prepare(twin, other, dataclasses.replace(fresh, sharding=Sharding()))
        except UsageError as error:
            raise UsageError(
                f"{error} Nothing was replaced. To go on without that config, delete it from "
                f"{dataset.directory}."
            ) from None

    def superseded(folder: str, names: list[str]) -> list[str]:
        renewed = {dataset.path(other) for other in twin.configs()}
        return [name for name in names if Path(folder, name) in renewed or name == ".plans"]

    for leftover in whole.out.iterdir():
        if leftover != mark:
            remove(leftover)
    shutil.copytree(dataset.directory, whole.out, False, superseded, link, dirs_exist_ok=True)
    for other in twin.configs():
        shutil.copytree(twin.path(other), whole.out / other.name / twin.version, copy_function=link)
    mark.unlink()
    whole.commit()
