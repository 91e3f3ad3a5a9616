"""A custom loop on several devices, or on several hosts if TF_CONFIG is set on each.

Every host takes the same number of steps, and together they see the batches that one would.
"""

import os

import keras
import tensorflow as tf

import nsynth_windowed as nw

if "TF_CONFIG" in os.environ:
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
else:
    # Two devices made of one CPU, so that this runs anywhere. With GPUs, leave out `devices`.
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(devices=["CPU:0", "CPU:1"])

windows = nw.windows("nsynth_windowed/w5120_h2048_demo", "train")
batches = windows.batches(64, seed=0, epochs=3, normalize="peak")
dataset = strategy.distribute_datasets_from_function(
    lambda context: batches.to_tf(label="family", input_context=context)
)
with strategy.scope():
    model = keras.layers.Dense(11, kernel_initializer="zeros")
    model.build((None, 513))
    optimizer = keras.optimizers.Adam(1e-2)


def replica_step(audio, family):
    spectrum = tf.math.log1p(tf.abs(tf.signal.rfft(audio[:, 2048:3072])))
    with tf.GradientTape() as tape:
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(family, model(spectrum))
        loss = tf.nn.compute_average_loss(losses, global_batch_size=batches.batch_size)
    gradients = tape.gradient(loss, model.trainable_variables)
    optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))
    return loss


@tf.function
def train_step(batch):
    return strategy.reduce("sum", strategy.run(replica_step, batch), axis=None)


for step, batch in enumerate(dataset):
    loss = train_step(batch)
    if step % batches.steps_per_epoch == 0:
        print(f"loss {float(loss):.4f}")
print(f"steps {step + 1}")
