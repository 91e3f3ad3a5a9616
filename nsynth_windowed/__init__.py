"""NSynth, or your own audio, as exact and shuffled windows. Start with `windows` or `tfds.load`."""

import _nsynth_windowed_hook
from nsynth_windowed.api import build, info, preview, pull, push, remove, scan, verify, windows
from nsynth_windowed.config import Config as WindowConfig
from nsynth_windowed.errors import DataError, DiskError, Error, SourceError, StoreError, UsageError
from nsynth_windowed.read.augment import Augment
from nsynth_windowed.read.batches import Batches
from nsynth_windowed.read.windows import Windows
from nsynth_windowed.schema import Frames
from nsynth_windowed.sources.derived.pitch import f0_and_loudness

__all__ = [
    "Augment",
    "Batches",
    "DataError",
    "DiskError",
    "Error",
    "Frames",
    "SourceError",
    "StoreError",
    "UsageError",
    "WindowConfig",
    "Windows",
    "build",
    "f0_and_loudness",
    "info",
    "preview",
    "pull",
    "push",
    "remove",
    "scan",
    "verify",
    "windows",
]

# The .pth file has not run in a notebook that was started before the install, nor with --target.
_nsynth_windowed_hook.register()
# A DataLoader then iterates over batches in their own order, and Lightning adds no sampler to it.
_nsynth_windowed_hook.when_imported(
    "torch.utils.data.dataset", lambda module: module.IterableDataset.register(Batches)
)
