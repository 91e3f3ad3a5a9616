"""What we rely on in TFDS beyond its documentation. A failure here means that TFDS has changed."""

import dataclasses
import inspect

import numpy as np
import pytest
import tensorflow_datasets as tfds
from tensorflow_datasets.core import load, read_only_builder, reader, registered
from tensorflow_datasets.core.utils import file_utils, gcs_utils

from nsynth_windowed.nsynth_windowed_dataset_builder import Builder
from nsynth_windowed.tfds_bridge import internals

from support import DEMO, run, stock_builder


def test_the_seam_is_in_place():
    wrapped = [
        read_only_builder.builder_from_files,
        read_only_builder.ReadOnlyBuilder.__new__,
        load._try_load_from_files_first,
        file_utils.publish_data,
    ]
    assert [function.__module__ for function in wrapped] == ["_nsynth_windowed_hook"] * 4


CHANGED_TFDS = """
import os, tensorflow_datasets as tfds
from tensorflow_datasets.core import read_only_builder as module
stock = module.builder_from_files
module.builder_from_files = changed = lambda name, new=None, **kwargs: stock(name, **kwargs)
del os.environ["NSYNTH_WINDOWED_NO_HOOK"]
import nsynth_windowed
assert module.builder_from_files is changed
builder = tfds.builder("nsynth_windowed/w5120_h2048_demo:1.0.0")
print(type(builder).__name__, builder.info.splits["test"].num_examples)
"""


def test_with_a_changed_tfds_the_seam_stays_out_and_data_still_loads(demo_dir):
    env = {"TFDS_DATA_DIR": demo_dir, "NSYNTH_WINDOWED_NO_HOOK": 1}
    assert run("python", "-c", CHANGED_TFDS, env=env).stdout == "ReadOnlyBuilder 842\n"


def test_split_expressions(demo_dir):
    info = tfds.builder(DEMO, data_dir=demo_dir).info
    found = internals.split_ranges(info, "test[-2:]+valid+train[:0]")
    assert found == [("test", range(840, 842)), ("valid", range(836)), ("train", range(0))]
    parts = internals.split_slices(tfds.even_splits("test[5%:]+valid", 2)[0])
    assert [(part.split_name, part.from_, part.unit) for part in parts] == [
        ("test", 5, "%"),
        ("valid", None, "abs"),
    ]


@pytest.mark.parametrize(("shape", "dtype"), [((9,), np.int16), ((None, 2), np.float32)])
def test_the_stand_in_saves_itself_as_stock_audio_does(shape, dtype):
    settings = {"shape": shape, "dtype": dtype, "sample_rate": 8000, "encoding": "bytes"}
    stock = tfds.features.Audio(**settings).to_proto()
    assert internals.StockAudioStandIn(**settings).to_proto() == stock


def test_our_card_is_what_tfds_would_write(demo_dir, tmp_path):
    folder = demo_dir / DEMO / "1.0.0"
    stock_builder(folder).info.features.save_config(tmp_path)
    written = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert "instrument-label.labels.txt" in written
    assert written == {name: (folder / name).read_bytes() for name in written}


def test_no_builder_asks_the_public_bucket(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(gcs_utils, "gcs_dataset_info_files", asked.append)
    info = tfds.builder("nsynth_windowed", data_dir=tmp_path).info
    assert not asked
    tfds.core.DatasetInfo.initialize_from_bucket(info)
    assert asked


def test_names_and_urls():
    assert internals.is_known_name("mnist")
    assert internals.is_known_name("nsynth")
    assert not internals.is_known_name("my_music")
    assert Builder.url_infos == tfds.download.checksums.load_url_infos(Builder._checksums_path)


def test_the_hooks_that_the_builder_fills():
    assert internals.FileReaderBuilder.__abstractmethods__ == {"_info", "_download_and_prepare"}
    provider = inspect.signature(registered.add_dataset_builder_provider)
    assert list(provider.parameters) == ["provider", "index"]
    for name in ("as_dataset", "as_data_source", "download_and_prepare"):
        ours = inspect.signature(getattr(Builder, name))
        stock = inspect.signature(getattr(tfds.core.DatasetBuilder, name))
        assert list(ours.parameters) == list(stock.parameters)


def test_no_setting_has_appeared_that_we_would_ignore():
    read = """options try_autocache repeat_filenames add_tfds_id input_context skip_prefetch
        num_parallel_calls_for_decode enable_ordering_guard assert_cardinality override_buffer_size
        file_format shuffle_seed shuffle_reshuffle_each_iteration interleave_cycle_length
        interleave_block_length experimental_interleave_sort_fn
        num_parallel_calls_for_interleave_files"""
    download = """extract_dir manual_dir download_mode compute_stats max_examples_per_split
        register_checksums force_checksums_validation beam_runner beam_options try_download_gcs
        verify_ssl override_max_simultaneous_downloads num_shards min_shard_size max_shard_size
        ignore_duplicates nondeterministic_order"""
    classes = (tfds.ReadConfig, tfds.download.DownloadConfig)
    fields = {field.name for kind in classes for field in dataclasses.fields(kind)}
    assert fields == {*read.split(), *download.split()}
    assert tfds.ReadConfig().interleave_block_length == internals.BLOCK_RECORDS
    assert reader._get_default_interleave_cycle_length(False) == internals.FILES_AT_ONCE
