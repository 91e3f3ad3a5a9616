"""The data folders that TFDS would look in."""

import sys

from nsynth_windowed.store.catalog import data_root
from nsynth_windowed.store.directory import Directory, PathLike


def data_roots(data_dir: PathLike | None) -> list[Directory]:
    """The folder that was given; or else the default, and those of `tfds.core.add_data_dir`."""
    # Nothing can have been added unless TFDS is imported, and importing it takes half a second.
    file_utils = sys.modules.get("tensorflow_datasets.core.utils.file_utils")
    added = [] if data_dir else sorted(getattr(file_utils, "_REGISTERED_DATA_DIRS", ()))
    return list(dict.fromkeys(map(data_root, [data_dir, *added])))
