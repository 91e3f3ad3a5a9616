"""The door through which `tfds build`, `tfds.load` and `tfds.data_source` come in."""

import functools
import re
from typing import Any, ClassVar

import tensorflow_datasets as tfds
import tree

from nsynth_windowed import report, tfds_flags, tfds_internals
from nsynth_windowed.config import DATASET, VERSION, Config, WindowConfig, parse_config
from nsynth_windowed.data_source import data_source
from nsynth_windowed.errors import DataError
from nsynth_windowed.sources import nsynth_labels, official
from nsynth_windowed.store import card
from nsynth_windowed.store.dataset import Dataset, is_remote, local_path
from nsynth_windowed.store.folder import choose_split
from nsynth_windowed.write.prepare import prepare


@functools.cache
def _builder_config(config: Config) -> Any:
    return tfds.core.BuilderConfig(name=config.name, description=config.description)


def _url_infos(subset: str | None) -> dict[str, Any]:
    """What `tfds build --download_only` fetches. GANSynth needs every file."""
    remotes = map(official.remote_file, official.files_for(subset))
    return {r.urls[0]: tfds_internals.url_info(r.size, r.sha256, r.name) for r in remotes}


class _EveryConfig(dict[str, Any]):
    """Claims every name. For one that it lacks, TFDS would read the files without our class."""

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str)


class Builder(tfds_internals.FileReaderBuilder):
    """NSynth in windows. Any name of the config grammar works without being listed."""

    VERSION = tfds.core.Version(VERSION)
    RELEASE_NOTES = card.RELEASE_NOTES
    BUILDER_CONFIGS: ClassVar = [_builder_config(WindowConfig()), _builder_config(Config())]
    builder_configs = _EveryConfig({config.name: config for config in BUILDER_CONFIGS})
    builder_config_cls = WindowConfig
    url_infos = _url_infos("gansynth")

    def __init__(self, *, config: Any = None, file_format: Any = None, **kwargs: Any) -> None:
        # tfds.data_source asks for ArrayRecord by itself, as the enum. A user's flag is a string.
        if file_format is not tfds.core.FileFormat.ARRAY_RECORD:
            tfds_flags.require_tfrecord(file_format)
        name, _, version = (getattr(config, "name", config) or WindowConfig().name).partition(":")
        self.recipe = parse_config(name)
        if version:
            kwargs["version"] = version
        super().__init__(config=self.recipe.name, **kwargs)
        self.url_infos = _url_infos(self.recipe.subset)

    @classmethod
    def get_builder_config(cls, name: str, version: Any = None) -> Any:
        return _builder_config(parse_config(name))

    @property
    def _dataset(self) -> Dataset:
        return Dataset(local_path(self.data_dir_root), DATASET, VERSION)

    def _info(self) -> Any:
        kind = "demo" if self.recipe.subset == "demo" else "nsynth"
        return card.dataset_info(self, nsynth_labels.SCHEMA, self.recipe, kind)

    def is_prepared(self) -> bool:
        if is_remote(self.data_dir) or not super().is_prepared():
            return super().is_prepared()
        try:
            folder = self._dataset.folder(self.recipe)
        except DataError:
            return True  # Damaged: `tfds build --overwrite` deletes it, and all else reports it.
        return folder is not None and self._dataset.is_current(folder)

    def download_and_prepare(
        self, *, download_dir: Any = None, download_config: Any = None, file_format: Any = None
    ) -> None:
        """Replaces TFDS's own, whose staging folder takes no lock and cannot resume."""
        tfds_flags.require_tfrecord(file_format)
        if download_config is None and is_remote(self.data_dir) and self.is_prepared():
            return
        dataset = self._dataset
        download_config = download_config or tfds.download.DownloadConfig()
        options = tfds_flags.options_from(dataset.root, download_dir, download_config)
        folder = prepare(dataset, self.recipe, options)
        self.info.read_from_directory(folder.path)
        print(report.build_report(folder, dataset))

    def _download_and_prepare(self, dl_manager: Any, download_config: Any = None) -> None:
        self.download_and_prepare(download_config=download_config)

    def as_dataset(
        self,
        split: Any = None,
        *,
        batch_size: int | None = None,
        shuffle_files: bool = False,
        decoders: Any = None,
        read_config: Any = None,
        as_supervised: bool = False,
    ) -> Any:
        """As TFDS's, but faster, and `input_context` shares out examples and not files."""
        from nsynth_windowed import fast_load

        read_config = read_config or tfds.ReadConfig()
        context, read_config = read_config.input_context, read_config.replace(input_context=None)
        common = {
            "batch_size": batch_size,
            "shuffle_files": shuffle_files,
            "read_config": read_config,
            "as_supervised": as_supervised,
        }

        def read(one: Any) -> Any:
            if context:
                one = fast_load.host_share(self.info, one, context)
            if (
                fast_load.covers(batch_size, decoders, read_config)
                and self.info.splits[one].num_examples
            ):
                return fast_load.fast_dataset(self, one, **common)
            return super(Builder, self).as_dataset(one, decoders=decoders, **common)

        return tree.map_structure(read, self._readable(split))

    def as_data_source(
        self,
        split: Any = None,
        *,
        decoders: Any = None,
        deserialize_method: Any = tfds.decode.DeserializeMethod.DESERIALIZE_AND_DECODE,
        file_format: Any = None,
    ) -> Any:
        tfds_flags.require_tfrecord(file_format)
        path = self._dataset.path(self.recipe)
        return tree.map_structure(
            lambda one: data_source(self.info, path, one, decoders, deserialize_method),
            self._readable(split),
        )

    def _readable(self, split: Any) -> Any:
        """The splits asked for, once it is plain that they exist and their shards are whole."""
        if not self.is_prepared():
            raise DataError(
                f"{DATASET}/{self.recipe.name} is not prepared in {self.data_dir_root}, or was cut "
                "from other notes than those there. Check data_dir, or allow download=True."
            )
        if not is_remote(self.data_dir) and (folder := self._dataset.folder(self.recipe)):
            folder.require_whole(s for entry in folder.splits.values() for s in entry.shards)
        if not self.info.splits:  # Another process built it after this builder was made.
            self.info.read_from_directory(self.data_dir)
        if split is None:
            return {name: name for name in self.info.splits}
        for spec in tree.flatten(split):
            for part in spec.split("+") if isinstance(spec, str) else ():
                if (name := re.sub(r"\[.*", "", part).strip()) != "all":
                    choose_split(name, self.info.splits, f"{DATASET}/{self.recipe.name}")
        return split
