"""NSynth, the source that is built in."""
