from typing import ClassVar

import pytest
import tensorflow_datasets as tfds

from nsynth_windowed.nsynth_windowed_dataset_builder import Builder

from support import ROOT


@pytest.mark.usefixtures("official")
class NotesTest(tfds.testing.DatasetBuilderTestCase):
    DATASET_CLASS = Builder
    EXAMPLE_DIR = ROOT / "dummy_data"
    BUILDER_CONFIG_NAMES_TO_TEST = ("notes",)
    SPLITS: ClassVar = {"train": 3, "valid": 1, "test": 1}


class WindowsTest(NotesTest):
    BUILDER_CONFIG_NAMES_TO_TEST = ("w5120_h2048",)
    SPLITS: ClassVar = {"train": 49, "valid": 24, "test": 19}
