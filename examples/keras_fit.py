"""Tell the instrument family from a spectrum, with Keras's `fit` and validation."""

import keras

import nsynth_windowed as nw

NAME, EPOCHS = "nsynth_windowed/w5120_h2048_demo", 4

train = nw.windows(NAME, "train").batches(
    64, seed=0, epochs=EPOCHS, normalize="peak", augment=nw.Augment(jitter=1024, polarity=True)
)
valid = nw.windows(NAME, "valid").eval_batches(64, normalize="peak")

keras.utils.set_random_seed(0)
model = keras.Sequential(
    [
        keras.layers.MelSpectrogram(sampling_rate=16000, fft_length=1024, num_mel_bins=64),
        keras.layers.GlobalAveragePooling1D(data_format="channels_first"),
        keras.layers.LayerNormalization(),
        keras.layers.Dense(128, activation="relu"),
        keras.layers.Dense(11),
    ]
)
loss = keras.losses.SparseCategoricalCrossentropy(
    from_logits=True,
    reduction="mean_with_sample_weight",  # So that the padding does not count.
)
model.compile(keras.optimizers.Adam(3e-3), loss, weighted_metrics=["accuracy"])
# One dataset holds all epochs, and steps_per_epoch makes Keras read on and not start again.
history = model.fit(
    train.to_tf(label="family"),
    epochs=EPOCHS,
    steps_per_epoch=train.steps_per_epoch,
    validation_data=valid.to_tf(label="family"),
    shuffle=False,
    verbose=2,
)
for value in history.history["val_loss"]:
    print(f"loss {value:.4f}")
