"""NSynth, or your own audio, as exact and shuffled windows. Start with `windows` or `tfds.load`."""

import _nsynth_windowed_hook
from nsynth_windowed.api import build, windows
from nsynth_windowed.config import WindowConfig
from nsynth_windowed.errors import DataError, DiskError, Error, SourceError, UsageError
from nsynth_windowed.read.augment import Augment
from nsynth_windowed.read.batches import Batches
from nsynth_windowed.read.selection import Windows

__all__ = [
    "Augment",
    "Batches",
    "DataError",
    "DiskError",
    "Error",
    "SourceError",
    "UsageError",
    "WindowConfig",
    "Windows",
    "build",
    "windows",
]

# The .pth file has not run in a notebook that was started before the install, nor with --target.
_nsynth_windowed_hook.register()
