"""Reading in place from a web server and from S3."""

import multiprocessing
import os
import pickle
import shutil

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from click.testing import CliRunner

import nsynth_windowed as nw
from nsynth_windowed.cli import main
from nsynth_windowed.plan import order
from nsynth_windowed.store import bucket, shards

from servers import Web
from support import assert_same, clips, fingerprint, flip, join, keys, load_all, overwrite, stack

NAME = "mine/w2000_h100_notrim"
AUGMENT = nw.Augment(gain_db=6, polarity=True, noise_db=-50)


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    """2,400 windows in four shards."""
    folder = tmp_path_factory.mktemp("urls")
    source = clips(folder / "in", [f"{n % 3}/{n}.wav" for n in range(24)], 11_900)
    nw.build(NAME, source=source, data_dir=folder / "data", num_shards=4)
    return folder / "data"


@pytest.fixture
def web(local, tmp_path, monkeypatch):
    monkeypatch.setattr(bucket, "STALL_SECONDS", 1.0)
    monkeypatch.setattr(bucket, "FIRST_PAUSE_SECONDS", 0.002)
    with Web(shutil.copytree(local, tmp_path / "served")) as server:
        server.shards = sorted((tmp_path / "served" / NAME).glob("*/*.tfrecord-*"))
        yield server


@pytest.fixture(params=["http", "s3"])
def url(request, local):
    if request.param == "http":
        return request.getfixturevalue("web").url
    url = request.getfixturevalue("s3").new_url()
    nw.push(NAME, url, data_dir=local)
    return url


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_every_door_gives_what_it_gives_locally(local, url):
    expected = load_all(NAME, local, "train[5:700]")
    for name in ("mine", f"{NAME}:1.0.0", "mine:1.*.*"):
        assert_same(load_all(name, url, "train[5:700]"), expected)
    assert_same(stack(tfds.data_source("mine", split="train[5:700]", data_dir=url)), expected)
    for windows in (nw.windows("mine", data_dir=url), nw.windows(f"{url}/{NAME}/1.0.0")):
        assert_same(windows[5:700], expected)
        assert_same(windows[9], nw.windows("mine", data_dir=local)[9])
    builders = [tfds.builder_from_directory(f"{root}/{NAME}/1.0.0") for root in (url, local)]
    options = {"batch_size": -1, "read_config": tfds.ReadConfig(add_tfds_id=True)}
    assert_same(*(tfds.as_numpy(builder.as_dataset("train", **options)) for builder in builders))
    shuffled = join(
        tfds.as_numpy(builders[0].as_dataset("train", batch_size=99, shuffle_files=True))
    )
    assert sorted(keys(shuffled)) == sorted(keys(load_all(NAME, local))) != keys(shuffled)
    digits = fingerprint(local / NAME / "1.0.0")
    assert digits in command("info", "mine", "--data-dir", url).output
    assert command("verify", "mine", "--data-dir", url, "--fingerprint", digits).exit_code == 0


def test_blocks_are_the_same_anywhere_for_any_hosts(local, url):
    def batches(data_dir, **options):
        rest, _ = nw.windows("mine", data_dir=data_dir).where(label=[0, 2]).holdout(0.2)
        return rest.batches(48, seed=1, epochs=2, augment=AUGMENT, normalize="peak", **options)

    expected = list(batches(local, shuffle="blocks"))
    assert_same(join(batches(url)), join(expected))
    hosts = [batches(url, host=host, hosts=3, start_step=20) for host in range(3)]
    assert_same(join(join(step) for step in zip(*hosts, strict=True)), join(expected[20:]))
    for options in ({"shuffle": "uniform"}, {"balance": "label"}):
        assert_same(batches(url, **options)[3], batches(local, **options)[3])
    with pytest.raises(nw.UsageError, match="needs `notes` on a local disk"):
        nw.windows("mine", data_dir=url).batches(8, seed=0, epochs=1, augment=nw.Augment(jitter=9))


def test_a_config_that_is_not_there_gets_the_pull_command(local, url):
    if url.startswith("s3"):
        nw.push("mine/notes", url, data_dir=local)
    for door in (nw.windows, tfds.load, tfds.data_source):
        with pytest.raises(nw.DataError, match=f"nsynth-windowed pull mine/notes:1.0.0 {url}"):
            door("mine/w64_h64", data_dir=url)
    with pytest.raises(nw.DataError, match="Check the URL"):
        tfds.load("nsynth_windowed", data_dir=url)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_dataloader_workers(url, method):
    torch = pytest.importorskip("torch", reason="PyTorch is optional: make frameworks")
    batches = nw.windows("mine", data_dir=url, features=["audio", "start"]).batches(
        400, seed=0, epochs=1
    )
    expected = join(batches)
    loader = torch.utils.data.DataLoader(
        batches, None, num_workers=1, multiprocessing_context=method, timeout=60
    )
    assert_same(join(loader), expected)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_opens_and_reads(url):
    windows, context = nw.windows("mine", data_dir=url), multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=lambda: results.put(nw.windows("mine", data_dir=url)[:50]))
    child.start()
    assert_same(results.get(timeout=60), windows[:50])
    child.join()


@pytest.mark.parametrize("size", [8, 200, 512])
def test_each_of_eight_hosts_fetches_only_its_own_share(web, size, monkeypatch):
    monkeypatch.setattr(order, "_BLOCK_BYTES", 100_000)
    monkeypatch.setattr(shards, "_WORTH_SKIPPING_BYTES", 6_000)
    windows = nw.windows("mine", data_dir=web.url)
    for host in (0, 5):
        web.sent.clear()
        assert (
            len(list(windows.batches(size, seed=0, epochs=1, host=host, hosts=8))) == 2400 // size
        )
        assert 0.1 < web.shard_bytes() / sum(path.stat().st_size for path in web.shards) <= 0.15


@pytest.mark.parametrize("size", [16, 24, 200, 256, 1000])
def test_blocks_mix_as_well_as_a_uniform_shuffle(size):
    windows, note = 94_000, np.random.default_rng(0).integers(0, 4096, 94_000)
    served = windows // size * size
    first, second = order.Blocks(windows, size, 10240, seed=0)(np.arange(2 * served)).reshape(2, -1)
    assert len(set(first)) == len(set(second)) == served

    def pairs(*labels):
        counts = np.unique(np.stack(labels), axis=1, return_counts=True)[1]
        return (counts * (counts - 1)).sum() / 2

    step = np.arange(served) // size
    uniform = pairs(step, note[np.random.default_rng(1).permutation(windows)[:served]])
    assert abs(pairs(step, note[first]) - uniform) < 6 * uniform**0.5
    next_step = -np.arange(1, windows + 1)
    next_step[second] = step
    assert pairs(step, next_step[first]) / pairs(step) < 0.02


@pytest.mark.parametrize("faults", [["drop"] * 3, ["stall"], ["429"] * 9, ["503"] * 9], ids=str)
def test_passing_faults_are_retried(local, web, faults, tmp_path):
    web.faults = list(faults)
    assert_same(
        nw.windows("mine", data_dir=web.url)[:100], nw.windows("mine", data_dir=local)[:100]
    )
    assert not web.faults
    web.faults = list(faults)
    assert fingerprint(nw.pull("mine", web.url, data_dir=tmp_path)) == fingerprint(
        local / NAME / "1.0.0"
    )


@pytest.mark.parametrize("harm", ["flip", "swap", "cut", "missing"])
def test_an_object_that_changes_under_a_reader_is_an_error(web, harm):
    windows, dataset = (
        nw.windows("mine", data_dir=web.url),
        tfds.load("mine", split="train", data_dir=web.url),
    )
    {
        "flip": flip,
        "swap": lambda path: overwrite(path, web.shards[0].read_bytes()),
        "cut": lambda path: overwrite(path, path.read_bytes()[:-5000]),
        "missing": os.unlink,
    }[harm](web.shards[2])
    with pytest.raises(nw.DataError, match=web.shards[2].name):
        list(windows.batches(100, seed=0, epochs=1))
    with pytest.raises(tf.errors.OpError, match=web.shards[2].name):
        list(dataset)
    assert web.shards[2].name in command("verify", "mine", "--data-dir", web.url).output


def test_a_server_without_ranges_is_told_apart(local):
    with Web(local, ranges=False) as plain, pytest.raises(nw.StoreError, match=r"ranges.*pull"):
        nw.windows("mine", data_dir=plain.url)[3]


def test_a_signed_query_is_used_and_never_shown(web, tmp_path):
    web.token = "s3cr3t"
    windows = nw.windows("mine", data_dir=f"{web.url}?sig=s3cr3t")
    builder = tfds.builder("mine", data_dir=f"{web.url}?sig=s3cr3t")
    assert_same(pickle.loads(pickle.dumps(windows))[3], windows[3])
    assert b"s3cr3t" not in pickle.dumps([windows, builder, builder.as_data_source("train")])
    web.token = "other"
    for arguments in (["info"], ["pull", "mine"]):
        flag = ["--data-dir"] if arguments == ["info"] else []
        output = command(*arguments, *flag, f"{web.url}?sig=s3cr3t").output
        assert "denied" in output
        assert "s3cr3t" not in output


def test_missing_buckets_and_wrong_keys(s3, monkeypatch):
    with pytest.raises(nw.StoreError, match="NoSuchBucket"):
        nw.windows("mine", data_dir="s3://nobodys/data")
    if s3.weed:  # moto takes any key.
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "wrong-key-id")
        with pytest.raises(nw.StoreError, match=r"denied.*AWS_ACCESS_KEY_ID") as error:
            nw.windows("mine", data_dir=s3.new_url())
        assert "wrong-key-id" not in str(error.value)


def test_a_public_bucket_needs_no_keys(web, local, monkeypatch):
    """The web server answers S3's requests for objects, and stands in for the metadata address."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", web.url)
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", f"{web.url}/metadata")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    assert (
        bucket.Bucket.at(f"s3://{NAME}/1.0.0").read("features.json")
        == (local / NAME / "1.0.0/features.json").read_bytes()
    )


def test_nothing_but_the_index_is_kept_locally(web, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    list(nw.windows("mine", data_dir=web.url).batches(100, seed=0, epochs=1))
    assert sum(path.stat().st_size for path in (tmp_path / "cache").rglob("*")) < 100_000


def test_nobody_is_told_to_pull_notes_that_are_not_there(s3):
    with pytest.raises(nw.DataError, match="Check the URL") as raised:
        nw.pull("notes_demo", s3.new_url())
    assert "pull" not in str(raised.value)
