"""Every file in examples/, run as a user would, on the demo subset."""

import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from importlib.util import find_spec

import keras
import numpy as np
import pytest

from support import ROOT, run


def example(name, demo_dir, **env):
    path = ROOT / "examples" / f"{name}.py"
    return run("python", path, env={"TFDS_DATA_DIR": demo_dir, **env}).stdout


def losses(output):
    return [float(value) for value in re.findall(r"^loss (\S+)$", output, re.M)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "needs"),
    [
        ("keras_fit", "keras"),
        ("gap_inpainting", "keras"),
        ("pytorch_loop", "torch"),
        ("jax_loop", "jax"),
    ],
)
def test_the_loss_falls(demo_dir, name, needs):
    if not find_spec(needs):
        pytest.skip(f"{needs} is optional: make frameworks")
    found = losses(example(name, demo_dir))
    assert found[-1] < 0.8 * found[0]


def test_first_batch(demo_dir):
    assert "audio: float32 (4, 5120)" in example("first_batch", demo_dir)


@pytest.mark.slow
def test_two_hosts_train_as_two_devices_do(demo_dir):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2)]
        cluster = {"worker": [f"127.0.0.1:{s.getsockname()[1]}" for s in sockets]}

    def worker(index):
        config = {"cluster": cluster, "task": {"type": "worker", "index": index}}
        return example("distributed_tf", demo_dir, TF_CONFIG=json.dumps(config))

    with ThreadPoolExecutor() as pool:
        hosts = list(pool.map(worker, range(2)))
    mirrored = example("distributed_tf", demo_dir)
    assert losses(mirrored)[-1] < 0.8 * losses(mirrored)[0]
    for output in (*hosts, mirrored):
        assert f"steps {3 * (3352 // 64)}" in output
        assert losses(output) == pytest.approx(losses(mirrored), abs=2e-3)


def test_keras_fit_sees_each_epochs_own_batches(demo):
    class Recorder(keras.Model):
        def call(self, audio):
            return audio

        def train_step(self, data):
            seen.append(data[1].numpy())
            return {}

    seen, model, batches = [], Recorder(), demo.batches(200, seed=0, epochs=3)
    model.compile(run_eagerly=True)
    model.fit(batches.to_tf("pitch"), epochs=3, steps_per_epoch=4, shuffle=False, verbose=0)
    assert np.array_equal(seen, [batch["pitch"] for batch in batches])
    assert not np.array_equal(seen[:4], seen[4:8])
