"""A build or a copy destroys nothing unasked, and calls whole only what it has checked."""

import json
import os
import re
import shutil
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from places import NOTES, RECORD, A, B, InBucket, OnDisk, audio_in, flipped

import nsynth_windowed as nw
from nsynth_windowed.store import bucket
from nsynth_windowed.store.directory import Disk
from nsynth_windowed.store.folder import Folder
from nsynth_windowed.write.lease import Lease

from support import BIN, as_user, cli, clips, contents, fingerprint, flip

MANIFEST = f"{A}/1.0.0/manifest.json"
SHARD = f"{A}/1.0.0/mine-train.tfrecord-00000-of-00002"
SHORT_LEASE = [
    *(BIN / "python", "-c"),
    "from nsynth_windowed import cli, write; write.lease.SECONDS = 1; cli.main()",
]


def somebody_elses(team, there):
    there.put(f"{A}/1.0.0/dataset_info.json", b'{"name": "mine"}')
    there.put(SHARD, b"their records")


def later_format(team, there):
    team.push("new", there, A)
    there.put(MANIFEST, json.dumps(json.loads(there.files()[MANIFEST]) | {"format": 99}).encode())


def flipped_manifest(team, there):
    team.push("old", there, A)
    there.delete(RECORD)
    there.put(MANIFEST, flipped(there.files()[MANIFEST]))


@pytest.mark.parametrize("occupy", [somebody_elses, later_format, flipped_manifest])
def test_what_cannot_be_read_is_replaced_only_on_request(team, there, occupy):
    occupy(team, there)
    before, ours = there.files(), team.build("new", A)
    for attempt in (
        lambda: nw.push(A, there.dir, data_dir=ours),
        lambda: nw.pull(A, ours, data_dir=there.dir),
        lambda: team.build("new", A, data_dir=there.dir, work_dir=ours),
    ):
        with pytest.raises(nw.Error, match=r"manifest\.json|holds another dataset"):
            attempt()
        assert there.files() == before
    nw.push(A, there.dir, data_dir=ours, overwrite=True)
    assert audio_in(A, there.dir) == "new"


def test_a_manifest_that_is_damaged_on_its_way_here_costs_nothing(team, s3, line):
    there = InBucket(s3)
    team.push("old", there, A)
    there.delete(RECORD)
    before = there.files()
    line.on_reply = lambda method, path, content: (
        flipped(content) if method == "GET" and path.endswith("manifest.json") else content
    )
    with pytest.raises(nw.DataError, match=r"manifest\.json is cut or changed"):
        team.push("new", there, A)
    assert there.files() == before


def test_an_unreadable_neighbour_may_be_what_the_version_is(team, there):
    flipped_manifest(team, there)
    with pytest.raises(nw.DataError, match=r"w500_h500.*manifest\.json"):
        team.push("new", there, B)


@pytest.mark.parametrize("kind", ["dangling link", "file", "closed folder"])
def test_other_things_in_a_folders_place_are_not_absent(team, tmp_path, kind):
    place = tmp_path / "there" / A / "1.0.0"
    place.parent.mkdir(parents=True)
    if kind == "dangling link":
        place.symlink_to(tmp_path / "unmounted")
    elif kind == "file":
        place.write_text("precious")
    else:
        clips(place, ["precious.wav"]).chmod(0)
    before = os.lstat(place).st_ctime_ns
    push = ["nsynth-windowed", "push", A, tmp_path / "there", "--data-dir", team.build("new", A)]
    assert "1.0.0 cannot be read" in as_user(*push, ok=False).stderr
    assert os.lstat(place).st_ctime_ns == before
    if kind == "dangling link":
        assert "which is not there" in cli(*push[1:], "--overwrite", ok=False).stderr
    assert not (tmp_path / "unmounted").exists()


def test_somebody_elses_default_config_stays(team, there):
    theirs = {"mine/.config/metadata.json": b'{"default_config_name": "small"}'}
    theirs["mine/small/1.0.0/dataset_info.json"] = b"{}"
    for name, content in theirs.items():
        there.put(name, content)
    team.push("new", there, A)
    assert theirs.items() <= there.files().items()
    nw.remove("mine", data_dir=there.dir, yes=True)
    assert there.files() == theirs


@pytest.mark.parametrize("damaged", [SHARD, MANIFEST])
def test_push_repairs_what_verify_finds_and_leaves_other_files(team, there, damaged):
    team.push("old", there, A)
    there.put(f"{A}/1.0.0/README.txt", b"Ours.")
    there.put(f"{A}/1.0.0/.keep", b"")
    before = there.files()
    there.put(damaged, flipped(before[damaged]))
    cli("verify", A, "--data-dir", there.dir, ok=False)
    team.push("old", there, A)
    assert there.files() == before


def test_push_trusts_no_digest_that_is_attached_to_a_file(team, s3):
    there = InBucket(s3)
    team.push("old", there, A)
    before = there.files()
    digest = json.loads(before[MANIFEST])["splits"]["train"]["shards"][0]["digest"]
    s3.put(f"{there.dir}/{SHARD}", flipped(before[SHARD]), Metadata={"digest": digest})
    team.push("old", there, A)
    assert there.files() == before


def test_push_repairs_decay_that_the_stores_checksum_does_not_show(team, s3, line):
    there = InBucket(s3)
    team.push("old", there, A)

    def decayed(method, path, content):
        is_rewritten = len(line.shard_requests("PUT")) > 2
        is_bad = method == "GET" and path.endswith(SHARD) and not is_rewritten
        return flipped(content) if is_bad else content

    line.on_reply = decayed
    cli("verify", A, "--data-dir", there.dir, ok=False)
    team.push("old", there, A)
    cli("verify", A, "--data-dir", there.dir)


@pytest.mark.parametrize("has_checksums", [True, False])
@pytest.mark.parametrize("in_parts", [True, False])
@pytest.mark.parametrize("door", ["push", "build"])
def test_a_damaged_upload_is_never_called_whole(
    s3, line, tmp_path, monkeypatch, door, in_parts, has_checksums
):
    monkeypatch.setattr(bucket, "_PART_BYTES", 5 << 20)
    source = clips(tmp_path / "in", ["a.wav"], 3_000_000 if in_parts else 3000)
    options = {"source": source, "num_shards": 1}
    folder, url = nw.build(A, data_dir=tmp_path / "ours", **options), s3.new_url()

    def upload():
        if door == "push":
            return nw.push(folder, url)
        return nw.build(A, data_dir=url, work_dir=tmp_path / "work", **options)

    def damage_once(method, path, content):
        if method == "PUT" and "tfrecord" in path:
            line.on_request = lambda method, path, content: content
            return flipped(content)
        return content

    def hide_checksum(method, path, content):
        is_final = "tfrecord" in path and not re.search("partNumber|uploads", path)
        is_final = is_final and method != "GET"
        return re.sub(rb"[0-9a-f]{32}", b"opaque", content) if is_final else content

    line.on_request = damage_once
    if not has_checksums:
        line.on_reply = hide_checksum
    if in_parts:
        with pytest.raises(nw.StoreError, match=r"tfrecord.* arrived damaged"):
            upload()
        with pytest.raises(nw.DataError):
            nw.windows(A, data_dir=url)
    upload()
    assert s3.contents(f"{url}/{A}/1.0.0") == contents(folder)


def test_the_stores_checksums_spare_reading_anything_back(s3, line, tmp_path, monkeypatch):
    monkeypatch.setattr(bucket, "_PART_BYTES", 5 << 20)
    source, url = clips(tmp_path / "in", ["a.wav"], 3_000_000), s3.new_url()
    options = {"source": source, "data_dir": url, "work_dir": tmp_path / "work"}
    nw.build(A, num_shards=1, **options), nw.build(B, num_shards=2, **options)
    line.requests[:] = [one for one in line.requests if one[0] != "PUT"]
    for name, shards in ((A, 1), (B, 2)):
        nw.push(nw.build(name, data_dir=tmp_path / "work", num_shards=shards), url)
    assert not line.shard_requests("GET") + line.shard_requests("PUT")


def race(pushes):
    """Whether each of some pushes succeeds, when all start together."""
    start = threading.Barrier(len(pushes))

    def push(arguments):
        start.wait()
        try:
            return bool(nw.push(*arguments))
        except nw.UsageError:
            return False

    with ThreadPoolExecutor(len(pushes)) as pool:
        return list(pool.map(push, pushes))


@pytest.mark.parametrize("second", [A, B])
def test_of_two_pushers_of_different_content_exactly_one_succeeds(team, s3, second):
    folders = [team.build("old", A) / A / "1.0.0", team.build("new", second) / second / "1.0.0"]
    for _ in range(2):
        url = s3.new_url()
        succeeded = race([(folder, url) for folder in folders])
        assert sorted(succeeded) == [False, True]
        winner = folders[succeeded.index(True)]
        assert s3.contents(f"{url}/mine/{winner.parent.name}/1.0.0") == contents(winner)


def test_pushes_of_different_configs_all_end_up_in_the_list(team, s3, line):
    data, there = team.build("old", A, B), InBucket(s3)

    def delay_the_first_list(method, path, content):
        if method == "PUT" and path.endswith("prepared.json"):
            line.mend()
            time.sleep(1.5)
        return content

    def delay_the_second_push(method, path, content):
        time.sleep(0.7 if method == "PUT" and path.endswith(f"{B}/1.0.0/manifest.json") else 0)
        return content if "manifest" in path else delay_the_first_list(method, path, content)

    line.on_request = delay_the_second_push
    assert all(race([(data / name, there.dir) for name in (A, B)]))
    listed = json.loads(there.files()["mine/.config/prepared.json"])
    assert sorted(listed) == ["w400_h400/1.0.0", "w500_h500/1.0.0"]


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_dead_pusher_blocks_nobody_and_one_that_wakes_stops(team, s3, line, monkeypatch, fate):
    there, old = InBucket(s3), team.build("old", A)
    team.build("new", A)
    monkeypatch.setattr("nsynth_windowed.write.lease.SECONDS", 1)

    def strike(method, path, content):
        if method == "PUT" and "tfrecord" in path and not struck.is_set():
            pusher.send_signal(fate)
            struck.set()
            succeeded.wait(60)  # This upload reaches the store only after the successor's.
        return content

    line.on_request, struck, succeeded = strike, threading.Event(), threading.Event()
    command = [*SHORT_LEASE, "push", A, there.dir, "--data-dir", old]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as pusher:
        try:
            assert struck.wait(60)
            team.push("new", there, A)
        finally:
            succeeded.set()
            pusher.send_signal(signal.SIGCONT)
        said = pusher.communicate(timeout=60)[1]
    assert fate == signal.SIGKILL or "Another process has taken over" in said
    assert s3.contents(f"{there.dir}/{A}/1.0.0") == contents(team.folder / "new" / A / "1.0.0")


def test_a_slow_pusher_keeps_its_turn(team, s3, line, monkeypatch):
    monkeypatch.setattr("nsynth_windowed.write.lease.SECONDS", 1.5)
    url = s3.new_url()
    line.on_request = lambda method, path, content: (
        time.sleep(4 if method == "PUT" and "tfrecord" in path else 0) or content
    )
    assert sorted(race([(team.build(source, A) / A, url) for source in team.sources])) == [0, 1]
    assert len(line.shard_requests("PUT")) == 2


def test_a_build_into_a_bucket_takes_the_buckets_latest_version(team, s3):
    there = InBucket(s3)
    work = team.build("old", NOTES)
    team.build("new", NOTES, A, version="1.1.0", data_dir=there.dir, work_dir=team.folder / "new")
    assert nw.build(B, data_dir=there.dir, work_dir=work) == f"{there.dir}/{B}/1.1.0"
    assert audio_in(B, there.dir) == "new"
    assert audio_in(f"{NOTES}:1.0.0", work) == "old"


@pytest.mark.parametrize("name", [A, f"{NOTES}_pcm"])
def test_a_build_cuts_from_notes_that_are_only_in_the_bucket(team, s3, name, capsys):
    there = InBucket(s3)
    team.push("old", there, NOTES)
    nw.build(name, data_dir=there.dir, work_dir=team.folder / "work")
    assert f"Adding {NOTES}:1.0.0 to the work folder" in capsys.readouterr().err
    expected = nw.build(name, data_dir=team.folder / "old")
    assert s3.contents(f"{there.dir}/{name}/1.0.0") == contents(expected)


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_work_folder_with_other_notes_changes_nothing_in_the_bucket(team, s3, overwrite):
    there = InBucket(s3)
    team.push("new", there, A)
    before, work = there.files(), team.build("old", NOTES)
    with pytest.raises(nw.UsageError, match=r"other content.*work_dir"):
        nw.build(B, data_dir=there.dir, work_dir=work, overwrite=overwrite)
    assert there.files() == before


def test_a_damaged_origin_does_not_cost_the_copy_that_it_was_to_replace(team, there):
    team.push("old", there, A)
    before, ours = there.files(), OnDisk(team.build("new", A))
    ours.put(SHARD, flipped(ours.files()[SHARD]))
    with pytest.raises(nw.DataError, match="is changed"):
        nw.push(A, there.dir, data_dir=ours.dir, overwrite=True)
    assert before.items() <= there.files().items()


def test_a_subset_alone_is_not_taken_for_the_dataset(tmp_path):
    source = clips(tmp_path / "in", ["train/a.wav", "test/b.wav"], 2000)
    folder = nw.build(f"{A}_test", source=source, data_dir=tmp_path / "ours")
    nw.pull(f"{A}_test", tmp_path / "ours", data_dir=tmp_path / "theirs")
    shutil.rmtree(source)
    with pytest.raises(nw.DataError, match="needs the current mine/notes"):
        nw.build(A, data_dir=tmp_path / "theirs")
    assert fingerprint(nw.build(f"{A}_pcm_test", data_dir=tmp_path / "theirs")) == fingerprint(
        folder
    )


def test_a_pusher_that_wakes_leaves_the_record_of_its_successor(team, s3, line, monkeypatch):
    there = InBucket(s3)
    team.push("old", there, A)
    old, _ = team.build("old", B), team.build("new", A)
    monkeypatch.setattr("nsynth_windowed.write.lease.SECONDS", 1)

    def strike(method, path, content):
        if method == "GET" and "w400_h400" in path and "list-type" in path:
            line.mend()
            pusher.send_signal(signal.SIGSTOP)
            struck.set()
        return content

    line.on_request, struck = strike, threading.Event()
    with subprocess.Popen([*SHORT_LEASE, "push", B, there.dir, "--data-dir", old]) as pusher:
        try:
            assert struck.wait(60)
            team.push("new", there, A, overwrite=True)
            before = there.files()
        finally:
            pusher.send_signal(signal.SIGCONT)
    assert pusher.returncode == 1
    assert there.files() == before


def test_a_store_that_ignores_conditions_is_refused(team, s3, line):
    if s3.weed:
        pytest.skip("SeaweedFS refuses a request that has lost a signed header")
    line.dropped, there = ["if-none-match"], InBucket(s3)
    with pytest.raises(nw.StoreError, match="conditional puts"):
        team.push("old", there, A)
    assert not there.files()


@pytest.mark.parametrize("linked", [A, f"{A}/1.0.0"])
@pytest.mark.parametrize("door", ["build", "pull"])
@pytest.mark.parametrize("is_listed", [True, False])
def test_nothing_is_written_through_a_link_into_another_data_folder(
    team, tmp_path, linked, door, is_listed
):
    shared, data = team.build("old", A), tmp_path / "data"
    if not is_listed:
        shutil.rmtree(shared / "mine/.config")
    (data / linked).parent.mkdir(parents=True)
    (data / linked).symlink_to(shared / linked)
    clips(shared / A / ".1.0.0.staging/spool", ["at work.wav"])
    before = contents(shared)
    nw.build(A, data_dir=data)
    with pytest.raises(nw.UsageError, match=f"leads into the data folder {shared}"):
        if door == "build":
            team.build("new", A, data_dir=data, overwrite=True)
        else:
            nw.pull(A, team.build("new", A), data_dir=data, overwrite=True)
    assert contents(shared) == before


@pytest.mark.parametrize("pushed", [[], [A]])
def test_a_bucket_is_replaced_without_the_work_folders_own_version(team, s3, tmp_path, pushed):
    there = InBucket(s3)
    team.push("old", there, *pushed)
    own = nw.build(A, source=clips(tmp_path / "own", ["own.wav"]), data_dir=tmp_path / "work")
    before = contents(own), there.files()
    with pytest.raises(nw.UsageError, match=r"other content.*work_dir"):
        team.build("new", A, data_dir=there.dir, work_dir=tmp_path / "work", overwrite=True)
    assert (contents(own), there.files()) == before


def test_pull_takes_no_path_from_elsewhere(team, tmp_path):
    with pytest.raises(nw.UsageError, match="does not lie in"):
        nw.pull(team.build("old", A) / A, team.build("new", A), data_dir=tmp_path / "data")


def test_pull_links_no_shard_that_has_decayed_since_its_check(team, tmp_path):
    ours, data = team.build("old", A, f"{A}_pcm"), tmp_path / "data"
    twin = Folder(Disk(nw.pull(A, ours, data_dir=data)))
    flip(data / SHARD)
    twin.remember(twin.manifest.files)  # Decay changes none of a file's times.
    assert contents(nw.pull(f"{A}_pcm", ours, data_dir=data)) == contents(ours / f"{A}_pcm/1.0.0")


def test_a_renewal_after_a_lost_reply_shows_to_those_who_wait(s3, monkeypatch):
    folder = bucket.Bucket.at(s3.new_url())
    lease = Lease(folder)
    with lease:
        text, revision = folder.read_revision(".lock")
        seen = folder.write_if(".lock", text + b"0", revision)  # A renewal that it never heard of.
        monkeypatch.setattr("nsynth_windowed.write.lease.SECONDS", 0)
        lease.require_held()
        assert not folder.write_if(".lock", b"a successor's", seen)


def test_a_store_that_meets_no_condition_is_refused(team, s3, monkeypatch):
    put_if, there = bucket._put_if, InBucket(s3)
    monkeypatch.setattr(bucket, "_put_if", lambda *given: None if given[-1] else put_if(*given))
    with pytest.raises(nw.StoreError, match="conditional puts"):
        team.push("old", there, A)
    assert not there.files()


@pytest.mark.parametrize("below", ["", "data"])
def test_a_file_is_no_data_folder(team, tmp_path, below):
    (tmp_path / "file").write_text("precious")
    with pytest.raises(nw.DiskError, match="choose another data folder"):
        nw.push(A, tmp_path / "file" / below, data_dir=team.build("old", A))


@pytest.mark.parametrize("manifest", [None, b"{"])
def test_overwrite_keeps_other_files_where_no_manifest_tells_them_apart(team, there, manifest):
    team.build("old", NOTES, data_dir=there.dir, work_dir=team.folder / "work", num_shards=1)
    there.put(precious := f"{NOTES}/1.0.0/only copy.wav", b"RIFF")
    name = f"{NOTES}/1.0.0/manifest.json"
    there.put(name, manifest) if manifest else there.delete(name)
    team.build("new", NOTES, data_dir=there.dir, work_dir=team.folder / "work", overwrite=True)
    assert there.files()[precious] == b"RIFF"
    assert not [name for name in there.files() if name.endswith("00001") and "00000-of" in name]


@pytest.mark.parametrize("place", ["", "s3:/bucket/data", "s3://bucket//data", "s3://bucket/a#b"])
def test_a_mistyped_place_is_not_taken_for_another(team, s3, tmp_path, monkeypatch, place):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(nw.UsageError, match=r"empty|URL"):
        nw.push(A, place, data_dir=team.build("old", A))
