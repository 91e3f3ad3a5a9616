"""Where TFDS would read or publish our folders without our code, this takes over.

TFDS passes a builder's class by for `name:version`, for datasets that have no class, and in
`builder_from_directory`. `_nsynth_windowed_hook` sends those calls here. Each function gives None
or False for a folder that is not ours, which TFDS then handles untouched.
"""

import sys
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds

from nsynth_windowed.config import DATASET, VERSION
from nsynth_windowed.share.transfer import copy_to
from nsynth_windowed.store.bucket import Bucket
from nsynth_windowed.store.catalog import Catalog
from nsynth_windowed.store.directory import Directory
from nsynth_windowed.store.locations import directory_at, holds_our_files, place_of
from nsynth_windowed.store.resolver import resolve
from nsynth_windowed.tfds_bridge import flags, internals
from nsynth_windowed.tfds_bridge.builder import WindowedBuilder, readable_directory, readable_roots

_SETTINGS = {"config", "version", "data_dir", "file_format", "fingerprint"}


def builder_from_files(name: str, **given: Any) -> Any:
    """Our builder for a name."""
    parsed, settings = internals.parse_builder_name(name, **given)
    is_plain = settings.keys() <= _SETTINGS and not isinstance(settings.get("data_dir"), list)
    if parsed.namespace or not is_plain:
        return None
    if parsed.name == DATASET:
        return tfds.builder_cls(DATASET)(**settings)
    roots = readable_roots(settings.get("data_dir"))
    if roots[0].is_remote and internals.is_known_name(parsed.name):
        return None
    if _only_we_read(roots[0]) or Catalog(roots, parsed.name, VERSION).is_ours:
        return WindowedBuilder(dataset=parsed.name, **settings)
    return None


def builder_from_directory(builder_dir: Any, file_format: Any = None) -> Any:
    """Our builder for a prepared folder."""
    if internals.is_mocked():
        return None
    directory = readable_directory(builder_dir)
    if _only_we_read(directory) or holds_our_files(directory):
        return WindowedBuilder(builder_dir=builder_dir, file_format=file_format)
    return None


def _only_we_read(directory: Directory) -> bool:
    """Whether TensorFlow has no file system for a place, so that nothing there can be TFDS's."""
    return isinstance(directory, Bucket) and (
        directory.is_web or "tensorflow_io" not in sys.modules
    )


def publish_data(from_data_dir: Any, to_data_dir: Any, overwrite: bool = False) -> bool:
    """Publish a folder as `push` does, for `tfds build --publish_dir`."""
    source = directory_at(from_data_dir) if Path(from_data_dir).is_dir() else None
    place = place_of(directory_at(to_data_dir)) if source and holds_our_files(source) else None
    if not place:
        return False
    with flags.callers_words():
        copy_to(place.root, resolve(Path(from_data_dir), []), overwrite=overwrite)
    return True
