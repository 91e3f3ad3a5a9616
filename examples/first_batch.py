"""Load the synthetic demo subset and print one batch. TFDS finds the dataset by itself."""

import tensorflow_datasets as tfds

dataset = tfds.load(
    "nsynth_windowed/w5120_h2048_demo", split="train", shuffle_files=True, batch_size=4
)
batch = next(iter(tfds.as_numpy(dataset)))
for name in ("id", "start", "pitch", "rms"):
    print(f"{name}: {batch[name]}")
print(f"audio: {batch['audio'].dtype} {batch['audio'].shape}\n{batch['audio']}")
