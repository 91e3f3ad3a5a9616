"""The class that TFDS knows as `nsynth_windowed`. Its path is in every folder's card."""

from typing import Any, ClassVar

from nsynth_windowed.config import NOTES, SUBSETS, Config
from nsynth_windowed.tfds_bridge import builder, card


class _EveryConfig(dict[str, Any]):
    """Claims every name. For one that it lacks, TFDS would read the files without our class."""

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str)


class Builder(builder.WindowedBuilder):
    """NSynth in windows. Any name of the config grammar works without being listed."""

    RELEASE_NOTES = card.RELEASE_NOTES
    BUILDER_CONFIGS: ClassVar = [builder.builder_config(Config()), builder.builder_config(NOTES)]
    builder_configs = _EveryConfig({config.name: config for config in BUILDER_CONFIGS})
    builder_config_cls = Config
    url_infos = builder.url_infos(*SUBSETS)
