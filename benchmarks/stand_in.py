"""`python -m benchmarks.stand_in tfds|ours MANUAL_DIR ARGUMENTS` runs on a stand-in test split."""

import sys

from benchmarks.corpus import pose_as_official

_, door, manual, *arguments = sys.argv
pose_as_official(manual)
sys.argv[1:] = [*arguments, "--manual_dir", manual]
if door == "tfds":
    from tensorflow_datasets.scripts.cli.main import launch_cli as main
else:
    from nsynth_windowed.cli import main
main()
