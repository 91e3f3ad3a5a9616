"""JAX, with each process taking its own rows. To resume, pass the saved step as `start_step`."""

import jax
import jax.numpy as jnp

import nsynth_windowed as nw

windows = nw.windows("nsynth_windowed/w5120_h2048_demo", "train", features=["audio", "pitch"])
batches = windows.batches(
    64, seed=0, epochs=3, host=jax.process_index(), hosts=jax.process_count(), normalize="peak"
)
mesh = jax.sharding.Mesh(jax.devices(), ["batch"])
by_row = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("batch"))


def pitch_loss(weights, batch):
    spectrum = jnp.log1p(jnp.abs(jnp.fft.rfft(batch["audio"])[:, :1024]))
    log_probability = jax.nn.log_softmax(spectrum @ weights)
    return -jnp.take_along_axis(log_probability, batch["pitch"][:, None], axis=1).mean()


@jax.jit
def train_step(weights, batch):
    loss, gradient = jax.value_and_grad(pitch_loss)(weights, batch)
    return weights - 0.02 * gradient, loss


weights = jnp.zeros((1024, 128))
for step, rows in enumerate(batches):
    weights, loss = train_step(weights, jax.make_array_from_process_local_data(by_row, rows))
    if step % batches.steps_per_epoch == 0:
        print(f"loss {loss:.4f}")
