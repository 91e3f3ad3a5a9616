"""Makes dummy_data/: five synthetic notes in NSynth's layout. `make dummy-data` runs this."""

from pathlib import Path

from nsynth_windowed.sources.nsynth import demo

NOTES = (
    ("train", "bass", 36, 127),
    ("train", "mallet", 69, 50),
    ("train", "synth_lead", 57, 50),
    ("valid", "flute", 60, 75),
    ("test", "guitar", 45, 100),
)

if __name__ == "__main__":
    for name, content in demo.members(NOTES):
        path = Path(__file__).parent.parent / "dummy_data" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
