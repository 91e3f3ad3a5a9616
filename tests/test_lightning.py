"""`to_torch` under real Lightning, at its default settings unless a test names others."""

import json
from pathlib import Path

import pytest

import nsynth_windowed as nw

from servers import free_ports
from support import run

lightning = pytest.importorskip("lightning", reason="Lightning is optional: make frameworks")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

import torch  # noqa: E402

from lightning_run import Model, batches, every_step  # noqa: E402

ALL = list(range(15))


@pytest.fixture(scope="module")
def rows(demo):
    return [batch["index"].tolist() for batch in batches(demo)]


@pytest.fixture
def fit(demo, rows, tmp_path):
    """Gives the steps that a model was trained on, and how often it was validated."""

    def fit(model=None, checkpoint=None, loader=None, **settings):
        model = model or Model(demo)
        trainer = lightning.Trainer(**{"max_epochs": 3, "default_root_dir": tmp_path} | settings)
        trainer.fit(model, loader, ckpt_path=checkpoint)
        return list(map(rows.index, model.trained)), len(model.validated) / len(demo)

    return fit


@pytest.mark.parametrize("estimates", [False, True])
@pytest.mark.parametrize("reload", [0, 1])
def test_epochs_follow_each_other_also_after_the_default_checkpoint(
    fit, demo, tmp_path, estimates, reload
):
    settings = {"reload_dataloaders_every_n_epochs": reload}
    assert fit(Model(demo, estimates=estimates), max_epochs=1, **settings) == (ALL[:5], 1)
    (checkpoint,) = tmp_path.rglob("*.ckpt")
    model = Model(demo, estimates=estimates)
    assert fit(model, checkpoint, **settings) == (ALL[5:], 2)
    assert not estimates or model.estimate == 15


@pytest.mark.parametrize("estimates", [False, True])
@pytest.mark.parametrize("validates", [False, True])
@pytest.mark.parametrize("settings", [{}, {"max_epochs": -1, "max_steps": 15}], ids=str)
def test_a_checkpoint_of_any_step_resumes_there(
    fit, demo, tmp_path, estimates, validates, settings
):
    def model():
        return Model(demo, validates=validates, estimates=estimates)

    assert fit(model(), callbacks=[every_step(tmp_path)], **settings)[0] == ALL
    for step in (1, 4, 5, 7, 10):
        assert fit(model(), tmp_path / f"step={step}.ckpt", **settings)[0] == ALL[step:], step


@pytest.mark.parametrize("estimates", [False, True])
def test_a_checkpoint_of_another_run_is_refused(fit, demo, tmp_path, estimates):
    fit(callbacks=[every_step(tmp_path)], max_epochs=1)
    with pytest.raises(nw.UsageError, match="seed was 0, and is 1"):
        fit(Model(demo, estimates=estimates, seed=1), tmp_path / "step=2.ckpt")


def test_a_checkpoint_without_a_name_is_upgraded_as_the_changelog_says(fit, demo, tmp_path):
    fit(callbacks=[every_step(tmp_path)], max_epochs=2)
    checkpoint = torch.load(tmp_path / "step=7.ckpt")
    states = checkpoint["loops"]["fit_loop"]["state_dict"]["combined_loader"]
    states[0] = {"step": 7, "batch_size": 160}
    torch.save(checkpoint, tmp_path / "old.ckpt")
    with pytest.raises(nw.UsageError, match="combined_loader"):
        fit(checkpoint=tmp_path / "old.ckpt")
    states[0] = batches(demo).to_torch().state_dict() | {"step": states[0]["step"]}
    torch.save(checkpoint, tmp_path / "new.ckpt")
    assert fit(checkpoint=tmp_path / "new.ckpt")[0] == ALL[7:]


def test_limit_train_batches(fit, tmp_path):
    limited = [0, 1, 2, 5, 6, 7, 10, 11, 12]
    assert fit(limit_train_batches=3, callbacks=[every_step(tmp_path)]) == (limited, 3)
    for step in (3, 4):
        assert fit(None, tmp_path / f"step={step}.ckpt", limit_train_batches=3)[0] == limited[step:]


def test_the_shorter_of_two_loaders_repeats_its_own_epoch(fit, demo, tmp_path):
    def model():
        model = Model(demo)
        train, longer = model.training_step, demo.batches(119, seed=0, epochs=3, features="index")
        model.train_dataloader = lambda: [batches(demo).to_torch(), longer.to_torch()]
        model.training_step = lambda both: train(both[0])
        return model

    expected = [5 * epoch + step % 5 for epoch in range(3) for step in range(7)]
    assert fit(model(), callbacks=[every_step(tmp_path)]) == (expected, 3)
    for step in (5, 6, 13):
        assert fit(model(), tmp_path / f"step={step}.ckpt")[0] == expected[step:]


def test_a_peek_before_training(fit, demo):
    model, loader = Model(demo), batches(demo).to_torch()
    model.train_dataloader = lambda: loader
    next(iter(loader))
    assert fit(model) == (ALL, 3)


def test_start_step(fit, demo):
    assert fit(Model(demo, start_step=7))[0] == ALL[7:]


@pytest.mark.parametrize("steps", [3, 12])
def test_lr_find_before_training(demo, rows, tmp_path, steps):
    model, loader = Model(demo), batches(demo).to_torch()
    model.train_dataloader = lambda: loader
    trainer = lightning.Trainer(max_epochs=3, default_root_dir=tmp_path)
    lightning.pytorch.tuner.Tuner(trainer).lr_find(model, num_training=steps, max_lr=1e-6)
    model.trained, model.validated = [], []
    trainer.fit(model)
    assert (model.trained, len(model.validated)) == (rows, 3 * len(demo))


@pytest.mark.slow
def test_on_two_processes_and_resumed_on_one(fit, demo, demo_dir, rows, tmp_path):
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_ports(1)[0], "GLOO_SOCKET_IFNAME": "lo"}
    script = Path(__file__).with_name("lightning_run.py")
    run("python", script, demo_dir, tmp_path, env=env, cwd=tmp_path)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))

    def together(name):
        return [mine + yours for mine, yours in zip(first[name], second[name], strict=True)]

    assert together("whole") == rows
    assert sorted(first["validated"] + second["validated"]) == sorted(3 * list(range(836)))
    assert together("midway") == rows[7:]
    assert together("after it") == rows[5:]
    for name in ("no workers", "forked workers", "own rows", "a spawned worker"):
        assert together(name) == rows[:5], name
    assert sorted(first["alone"]) == sorted(second["alone"]) == list(range(836))
    assert first["as NumPy"] == second["as NumPy"] == rows[:5]
    assert "both `host` and `hosts`" in second["hosts without host"]
    assert fit(checkpoint=tmp_path / "step=3.ckpt")[0] == ALL[3:]
