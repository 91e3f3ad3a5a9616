"""`batches[k]` and `to_torch`, with a real DataLoader, real Lightning and real processes."""

import json
from pathlib import Path

import pytest

import nsynth_windowed as nw

from servers import free_ports
from support import assert_same, flatten, join, run

torch = pytest.importorskip("torch", reason="PyTorch is optional: make frameworks")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_dataloader_with_workers_takes_batches(demo):
    options = {"start_step": 2, "augment": nw.Augment(jitter=99), "features": ["audio", "family"]}
    batches = demo.batches(100, seed=0, epochs=2, **options)
    assert_same(join(torch.utils.data.DataLoader(batches, None, num_workers=2)), join(batches))
    assert_same(batches[-1], list(batches)[-1])
    with pytest.raises(IndexError):
        batches[len(batches)]


def test_each_pass_is_the_next_epoch_and_a_state_resumes(demo):
    batches = demo.batches(200, seed=0, epochs=2)
    loader, restored = batches.to_torch(), batches.to_torch()
    first, _ = list(loader), next(iter(loader))
    assert len(first) == len(loader) == 4
    assert first[1].pop("id") == [text.decode() for text in batches[1]["id"]]
    assert all(isinstance(values, torch.Tensor) for values in first[1].values())
    assert_same(first[1], {k: v for k, v in flatten(batches[1]).items() if k != "id"})
    restored.load_state_dict(loader.state_dict())
    assert [b["start"].tolist() for b in restored] == [
        batches[k]["start"].tolist() for k in (5, 6, 7)
    ]
    with pytest.raises(nw.UsageError, match="epochs=None"):
        list(restored)
    evaluation = demo.eval_batches(500).to_torch()
    assert [sum(int(b["mask"].sum()) for b in evaluation) for _ in range(2)] == [836, 836]


def test_lightning_on_two_processes_and_resumed_on_one(demo, demo_dir, tmp_path):
    pytest.importorskip("lightning", reason="Lightning is optional: make frameworks")
    expected = [
        batch["index"].tolist() for batch in demo.batches(160, seed=0, epochs=2, features="index")
    ]

    def train(name, processes, *checkpoint):
        (tmp_path / name).mkdir()
        env = {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": free_ports(1)[0],
            "GLOO_SOCKET_IFNAME": "lo",
        }
        script = Path(__file__).with_name("lightning_run.py")
        run(
            "python",
            script,
            demo_dir,
            tmp_path / name,
            processes,
            -1,
            *checkpoint,
            env=env,
            cwd=tmp_path,
        )
        logs = [
            dict(map(json.loads, path.read_text().splitlines()))
            for path in sorted((tmp_path / name).glob("*.jsonl"))
        ]
        assert len(logs) == processes
        return {step: [row for log in logs for row in log[step]] for step in logs[0]}

    assert train("two", 2) == dict(enumerate(expected))
    for step in (3, 5):
        resumed = train(f"from {step}", 1, tmp_path / f"two/step={step}.ckpt")
        assert resumed == dict(list(enumerate(expected))[step:])
