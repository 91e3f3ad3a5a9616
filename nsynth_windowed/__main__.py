"""`python -m nsynth_windowed` is `nsynth-windowed`."""

from nsynth_windowed.cli import main

main()
