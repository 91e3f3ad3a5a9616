"""Fill a gap of 1024 samples from the 2048 on either side, as a magnitude spectrum."""

import keras
import numpy as np
import tensorflow as tf

import nsynth_windowed as nw

SIDE, GAP, QUIET_RMS = 2048, 1024, 0.01

windows = nw.windows(nw.WindowConfig(window_size=2 * SIDE + GAP, subset="demo"), features="audio")
# Selecting once, and not filtering each batch, keeps batches full and hosts in step.
gaps = (windows[i : i + 1024]["audio"][:, SIDE:-SIDE] for i in range(0, len(windows), 1024))
gap_rms = np.concatenate([np.sqrt(np.mean(gap**2, axis=1)) for gap in gaps])
loud = windows.select(gap_rms > QUIET_RMS)
print(f"kept {len(loud)} of {len(windows)} windows")


def sides_and_gap(batch):
    parts = tf.split(batch["audio"], [SIDE, GAP, SIDE], axis=1)
    before, gap, after = (tf.math.log1p(tf.abs(tf.signal.rfft(part))) for part in parts)
    return tf.concat([before, after], axis=1), gap


keras.utils.set_random_seed(0)
model = keras.Sequential([keras.layers.Dense(128, "relu"), keras.layers.Dense(GAP // 2 + 1)])
model.compile("adam", "mse")
batches = loud.batches(64, seed=0, epochs=3)
history = model.fit(
    batches.to_tf().map(sides_and_gap),
    epochs=3,
    steps_per_epoch=batches.steps_per_epoch,
    shuffle=False,
    verbose=0,
)
for value in history.history["loss"]:
    print(f"loss {value:.4f}")
