"""`to_torch` in a loop of one's own, and `Batches` in a real DataLoader."""

import copy
import io
import itertools
import json
import pickle
import threading

import pytest

import nsynth_windowed as nw

from servers import Web
from support import DEMO, assert_same, flatten, join

torch = pytest.importorskip("torch", reason="PyTorch is optional: make frameworks")


@pytest.fixture
def batches(demo):
    """Three epochs of four steps."""
    return demo.batches(200, seed=0, epochs=3, features="index")


@pytest.fixture
def steps(batches):
    """Gives the step of each batch of a pass."""
    longer = batches.replace(end_step=40)
    step_of = {tuple(batch["index"]): step for step, batch in enumerate(longer)}
    return lambda some: [step_of[tuple(batch["index"].tolist())] for batch in some]


def saved(loader):
    file = io.BytesIO()
    torch.save(loader.state_dict(), file)
    file.seek(0)
    return torch.load(file)


def state_after(loader, count):
    under_way = itertools.chain.from_iterable(itertools.repeat(loader))
    list(itertools.islice(under_way, count))
    return saved(loader)


def test_batches_are_flat_dicts_of_tensors(demo):
    batches = demo.batches(200, seed=0, epochs=1)
    _, second, *_ = batches.to_torch()
    assert second.pop("id") == [text.decode() for text in batches[1]["id"]]
    assert all(isinstance(values, torch.Tensor) for values in second.values())
    assert_same(second, {k: v for k, v in flatten(batches[1]).items() if k != "id"})


def test_each_pass_is_the_next_epoch(batches, steps):
    loader = batches.to_torch()
    assert len(loader) == 4
    assert [steps(loader) for _ in range(3)] == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11]]
    with pytest.raises(nw.UsageError, match="epochs=None"):
        list(loader)


def test_a_peek_changes_nothing(batches, steps):
    loader = batches.to_torch()
    for epoch in range(3):
        assert steps([next(iter(loader)), next(iter(loader))]) == [4 * epoch] * 2
        assert loader.state_dict()["step"] == 4 * epoch
        assert steps(loader) == list(range(4 * epoch, 4 * epoch + 4))


def test_a_peek_during_a_pass_or_after_the_last_one(batches, steps):
    loader, seen = batches.to_torch(), []
    for _ in range(3):
        for batch in loader:
            seen += steps([batch])
            next(iter(loader))
            assert loader.state_dict()["step"] == len(seen)
    assert seen == list(range(12))


def test_passes_that_are_cut_short_neither_repeat_nor_use_up_the_epochs(batches, steps):
    loader = batches.to_torch()
    assert [steps(itertools.islice(loader, 2)) for _ in range(2)] == [[0, 1], [4, 5]]
    assert [len(list(loader)) for _ in range(3)] == [4, 4, 4]


@pytest.mark.parametrize("sets_epochs", [False, True])
def test_a_state_remembers_the_passes_that_were_cut_short(batches, steps, sets_epochs):
    loader, resumed, seen = batches.to_torch(), batches.to_torch(), []
    list(itertools.islice(loader, 2))
    resumed.load_state_dict(state_after(loader, 6))
    for epoch in range(resumed.epoch, 3):
        if sets_epochs:
            resumed.set_epoch(epoch)
        seen += steps(resumed)
    assert seen == list(range(10, 16))


def test_a_state_is_strict_json(demo):
    loader = demo.batches(200, seed=0, epochs=1, augment=nw.Augment(jitter=5)).to_torch()
    loader.load_state_dict(json.loads(json.dumps(state_after(loader, 2), allow_nan=False)))
    assert len(list(loader)) == 2


def test_no_step_is_advised_that_would_mean_another_place(demo, batches):
    loader = demo.batches(100, seed=0, epochs=3).to_torch()
    for state in (state_after(batches.to_torch(), 5), {"step": 5, "batch_size": 200}):
        with pytest.raises(nw.UsageError, match="batch_size was 200, and is 100") as error:
            loader.load_state_dict(state)
        assert "state_dict()" not in str(error.value)


def test_batches_that_were_pickled_in_a_process_group_forget_it(batches, steps, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch.distributed, "is_initialized", lambda: True)
        patch.setattr(torch.distributed, "get_rank", lambda: 1)
        patch.setattr(torch.distributed, "get_world_size", lambda: 2)
        pickled = pickle.dumps(batches)
    assert steps(torch.utils.data.DataLoader(pickle.loads(pickled), None)) == list(range(12))


def test_set_epoch(batches, steps):
    loader = batches.to_torch()
    made_before = iter(loader)
    loader.set_epoch(2)
    assert steps(made_before) == [8, 9, 10, 11]
    for _ in range(2):
        loader.sampler.set_epoch(1)
        assert steps(loader) == [4, 5, 6, 7]
    loader.set_epoch(3)
    with pytest.raises(nw.UsageError, match="epochs=None"):
        list(loader)
    with pytest.raises(nw.UsageError, match="epoch must be a whole number"):
        loader.set_epoch(-1)


@pytest.mark.parametrize("step", [0, 1, 4, 6, 11, 12])
@pytest.mark.parametrize("how", ["state", "start_step"])
def test_every_epoch_loop_goes_on_from_the_very_step(batches, steps, step, how):
    def resumed():
        if how == "start_step":
            return batches.replace(start_step=step).to_torch()
        loader = batches.to_torch()
        loader.load_state_dict(state_after(batches.to_torch(), step))
        return loader

    loader = resumed()
    assert [k for _ in range(loader.epoch, 3) for k in steps(loader)] == list(range(step, 12))
    for first_epoch in (0, step // 4):
        loader, seen = resumed(), []
        for epoch in range(first_epoch, 3):
            loader.set_epoch(epoch)
            if epoch >= step // 4:
                next(iter(loader))
            seen += steps(loader)
        assert seen == list(range(step, 12))


def test_only_the_first_pass_after_a_state_begins_midway(batches, steps):
    loader = batches.to_torch()
    loader.load_state_dict(state_after(batches.to_torch(), 6))
    assert steps(copy.deepcopy(loader)) == steps(loader) == [6, 7]
    loader.set_epoch(1)
    assert steps(loader) == [4, 5, 6, 7]


def test_each_pass_of_an_evaluation_is_all_of_it(demo):
    loader = demo.eval_batches(300).to_torch()
    for epoch in (None, None, 5):
        list(itertools.islice(loader, 2))
        if epoch:
            loader.set_epoch(epoch)
        assert sum(int(batch["mask"].sum()) for batch in loader) == 836


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed was 0, and is 1"),
        ({"batch_size": 100}, "batch_size was 200, and is 100"),
        ({"shuffle": "blocks"}, "shuffle was 'uniform', and is 'blocks'"),
        ({"balance": "family"}, "balance was None, and is 'instrument/family'"),
        ({"normalize": "rms"}, "normalize was None, and is 'rms'"),
        ({"augment": nw.Augment(jitter=9)}, "jitter was 0, and is 9"),
        ({"windows": lambda windows: windows.select(slice(None, None, -1))}, "fingerprint was"),
    ],
)
def test_a_state_of_another_run_is_refused_with_what_differs(demo, batches, change, message):
    options = {"batch_size": 200, "seed": 0, "epochs": 3} | change
    other = options.pop("windows", lambda windows: windows)(demo).batches(**options)
    with pytest.raises(nw.UsageError, match=message):
        other.to_torch().load_state_dict(state_after(batches.to_torch(), 5))


def test_a_state_outlives_what_leaves_the_order_alone(demo, batches):
    other = demo.batches(200, seed=0, epochs=None, host=1, hosts=2, features=["index", "pitch"])
    loader = other.to_torch()
    loader.load_state_dict(state_after(batches.to_torch(), 5))
    assert next(iter(loader))["index"].tolist() == batches[5]["index"][100:].tolist()


def test_a_state_saved_at_a_url_resumes_after_a_pull(demo_dir, tmp_path):
    def batches(data_dir, **options):
        windows = nw.windows(DEMO, "valid", data_dir=data_dir, features=["index", "audio"])
        return windows.batches(64, seed=0, epochs=1, **options)

    with Web(demo_dir) as web:
        expected, state = list(batches(web.url)), state_after(batches(web.url).to_torch(), 5)
        nw.pull(DEMO, web.url, data_dir=tmp_path)
    with pytest.raises(nw.UsageError, match="shuffle was 'blocks', and is 'uniform'"):
        batches(tmp_path).to_torch().load_state_dict(state)
    loader = batches(tmp_path, shuffle="blocks").to_torch()
    loader.load_state_dict(state)
    assert_same(join(loader), join(expected[5:]))


def test_a_state_without_a_name_gets_an_upgrade_step_that_works(batches, steps):
    loader, old = batches.to_torch(), {"step": 6, "batch_size": 200}
    with pytest.raises(nw.UsageError, match=r"1\.1\.0.*state_dict\(\) \| \{'step': 6\}"):
        loader.load_state_dict(old)
    loader.load_state_dict(loader.state_dict() | {"step": 6})
    assert steps(loader) == [6, 7]


def test_with_a_gpu_the_readers_threads_pin_each_tensor(demo, monkeypatch):
    """The GPU is a stand-in, which records what is asked of it."""
    pinned, current = {}, threading.local()

    def pin_memory(tensor):
        result = tensor.clone()
        pinned[id(result)] = (result, threading.current_thread(), current.device)
        return result

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 3)
    monkeypatch.setattr(torch.cuda, "set_device", lambda index: setattr(current, "device", index))
    monkeypatch.setattr(torch.Tensor, "pin_memory", pin_memory)
    batches = demo.batches(200, seed=0, epochs=1, features=["audio", "pitch"])
    given = list(batches.to_torch())
    assert_same(join(given), join(batches))
    for tensor in (tensor for batch in given for tensor in batch.values()):
        _, thread, device = pinned.pop(id(tensor))
        assert (thread is threading.main_thread(), device) == (False, 3)
    list(batches.to_torch(pin_memory=False))
    assert not pinned


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(("workers", "shuffle"), [(0, "uniform"), (2, "uniform"), (2, "blocks")])
def test_a_dataloader_takes_batches(demo, workers, shuffle):
    options = {"start_step": 2, "augment": nw.Augment(gain_db=6), "features": ["audio", "family"]}
    batches = demo.batches(100, seed=0, epochs=2, shuffle=shuffle, **options)
    loader = torch.utils.data.DataLoader(batches, None, num_workers=workers)
    assert len(loader) == 14
    assert_same(join(loader), join(batches))


class EveryOther(torch.utils.data.IterableDataset):
    def __init__(self, batches):
        self.batches = batches

    def __iter__(self):
        return itertools.islice(self.batches, torch.utils.data.get_worker_info().id, None, 2)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_dataset_of_ones_own_deals_out_the_batches_as_it_likes(batches, steps):
    loader = torch.utils.data.DataLoader(EveryOther(batches), None, num_workers=2)
    assert steps(loader) == list(range(12))


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:.*worker processes")
def test_the_workers_of_a_dataloader_fetch_the_data_once(demo_dir):
    with Web(demo_dir) as web:
        batches = nw.windows(DEMO, "valid", data_dir=web.url).batches(76, seed=0, epochs=1)
        expected, once = join(batches), web.shard_bytes()
        web.sent.clear()
        loader = torch.utils.data.DataLoader(batches, None, num_workers=3, timeout=60)
        assert_same(join(loader), expected)
        assert web.shard_bytes() == once
        assert len(web.sent) < 200
