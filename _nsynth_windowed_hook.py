"""Tells TFDS about `nsynth_windowed`, now or as soon as TFDS is imported.

TFDS has no entry points, so `nsynth_windowed.pth` runs this at every interpreter's start. That is
why it lies outside the package and imports nothing but `sys`.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_REGISTRY = "tensorflow_datasets.core.registered"
_registered = False


class _Provider:
    """Imports the builder only when TFDS is asked for it."""

    def has_dataset(self, name: str) -> bool:
        return name == "nsynth_windowed"

    def get_builder_cls(self, name: str) -> type:
        from nsynth_windowed.nsynth_windowed_dataset_builder import Builder

        return Builder


class _Watcher:
    """An import finder that adds the provider once TFDS's registry has run."""

    def find_spec(self, name: str, path: "list[str]", target: object = None) -> "ModuleSpec | None":
        if name != _REGISTRY:
            return None
        from importlib.machinery import PathFinder, SourceFileLoader

        class Loader(SourceFileLoader):
            def exec_module(self, module: "ModuleType") -> None:
                super().exec_module(module)
                _add_provider(module)

        spec = PathFinder.find_spec(name, path)
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = Loader(name, spec.loader.path)
        return spec


def _add_provider(registry: "ModuleType") -> None:
    # A TFDS too old for providers must still import. Going first spares our users the import of
    # TFDS's legacy builders, which its own provider does for every name that it lacks.
    if hasattr(registry, "add_dataset_builder_provider"):
        registry.add_dataset_builder_provider(_Provider(), 0)


def register() -> None:
    """Make the name known to TFDS. Further calls do nothing."""
    global _registered
    if _registered:
        return
    _registered = True
    if _REGISTRY in sys.modules:
        _add_provider(sys.modules[_REGISTRY])
    else:
        sys.meta_path.insert(0, _Watcher())  # type: ignore[arg-type]
