"""What we rely on in TFDS beyond its documentation. A failure here means that TFDS has changed."""

import dataclasses
import inspect

import numpy as np
import pytest
import tensorflow_datasets as tfds
from tensorflow_datasets.core import file_adapters, load, registered
from tensorflow_datasets.core.utils import gcs_utils

from nsynth_windowed import fast_load, tfds_internals
from nsynth_windowed.nsynth_windowed_dataset_builder import Builder

from support import DEMO


@pytest.fixture(scope="module")
def builder(demo_dir):
    return tfds.builder(DEMO, data_dir=demo_dir)


def test_serialized_records_are_what_the_stock_reader_parses(builder):
    records = tfds_internals.serialized_records(builder, "test[10:50]", False, tfds.ReadConfig())
    stock = tfds.builder_from_directory(builder.data_dir).as_dataset("test[10:50]")
    parsed = [builder.info.features.deserialize_example_np(r.numpy())["rms"] for r in records]
    assert parsed == [example["rms"].numpy() for example in stock]


def test_only_unshuffled_small_splits_are_cached(builder):
    cached = [
        tfds_internals.would_cache(builder, "test", s, tfds.ReadConfig()) for s in (False, True)
    ]
    assert cached == [True, False]


def test_split_ranges(builder):
    found = tfds_internals.split_ranges(builder.info, "test[-2:]+valid+train[:0]")
    assert found == [("test", range(840, 842)), ("valid", range(836)), ("train", range(0))]


@pytest.mark.parametrize(("shape", "dtype"), [((9,), np.int16), ((None, 2), np.float32)])
def test_the_stand_in_saves_itself_as_stock_audio_does(shape, dtype):
    settings = {"shape": shape, "dtype": dtype, "sample_rate": 8000, "encoding": "bytes"}
    stock = tfds.features.Audio(**settings).to_proto()
    assert tfds_internals.StockAudioStandIn(**settings).to_proto() == stock


def test_no_builder_asks_the_public_bucket(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(gcs_utils, "gcs_dataset_info_files", asked.append)
    info = tfds.builder("nsynth_windowed", data_dir=tmp_path).info
    assert not asked
    tfds.core.DatasetInfo.initialize_from_bucket(info)
    assert asked


def test_names_urls_and_the_test_case():
    assert tfds_internals.is_known_name("mnist")
    assert tfds_internals.is_known_name("nsynth")
    assert not tfds_internals.is_known_name("my_music")
    assert Builder.url_infos == tfds.download.checksums.load_url_infos(Builder._checksums_path)
    assert tfds_internals.test_case_folder() is None  # test_tfds_case.py shows the other side.


def test_the_hooks_that_the_builder_fills():
    assert tfds_internals.FileReaderBuilder.__abstractmethods__ == {
        "_info",
        "_download_and_prepare",
    }
    assert not load._try_load_from_files_first(Builder, config="w1_h1:1.0.0")
    assert list(inspect.signature(registered.add_dataset_builder_provider).parameters) == [
        "provider",
        "index",
    ]
    for name in ("as_dataset", "as_data_source"):
        ours, stock = (
            inspect.signature(getattr(c, name)) for c in (Builder, tfds.core.DatasetBuilder)
        )
        assert list(ours.parameters) == list(stock.parameters)


def test_no_setting_has_appeared_that_we_would_ignore():
    read = """options try_autocache repeat_filenames add_tfds_id input_context skip_prefetch
        num_parallel_calls_for_decode enable_ordering_guard assert_cardinality override_buffer_size
        file_format"""
    download = """extract_dir manual_dir download_mode compute_stats max_examples_per_split
        register_checksums force_checksums_validation beam_runner beam_options try_download_gcs
        verify_ssl override_max_simultaneous_downloads num_shards min_shard_size max_shard_size
        ignore_duplicates nondeterministic_order"""
    known = {*read.split(), *fast_load._ORDER_SETTINGS, *download.split()}
    classes = (tfds.ReadConfig, tfds.download.DownloadConfig)
    assert {field.name for kind in classes for field in dataclasses.fields(kind)} == known
    assert file_adapters.TfRecordFileAdapter.BUFFER_SIZE == fast_load._REMOTE_BUFFER_BYTES
    assert tfds.ReadConfig().interleave_block_length == fast_load._BLOCK_RECORDS
