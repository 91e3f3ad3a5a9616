"""Tells TFDS about `nsynth_windowed`, now or as soon as TFDS is imported.

TFDS has no entry points, so `nsynth_windowed.pth` runs this at every interpreter's start. That is
why it lies outside the package and imports nothing that Python has not. It adds the dataset's name,
and sends the calls that pass a builder's class by to `nsynth_windowed.tfds_bridge.seam`.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from typing import Any

_CORE = "tensorflow_datasets.core."
_pending: "dict[str, Callable[[Any], None]]" = {}
_registered = False


class _Provider:
    """Imports the builder only when TFDS is asked for it."""

    def has_dataset(self, name: str) -> bool:
        return name == "nsynth_windowed"

    def get_builder_cls(self, name: str) -> type:
        from nsynth_windowed.nsynth_windowed_dataset_builder import Builder

        return Builder


def _add_provider(registry: "Any") -> None:
    # Going first spares our users the import of TFDS's legacy builders, which its own provider
    # does for every name that it lacks.
    registry.add_dataset_builder_provider(_Provider(), 0)


def _ask_seam(function: str, /, *arguments: "Any", **settings: "Any") -> "Any":
    """The answer of one of the seam's functions. None leaves the call to TFDS."""
    try:
        from nsynth_windowed.tfds_bridge import seam
    except Exception:
        # A dependency is broken. That must stop our own datasets, and nobody else's.
        import glob

        folder = settings.get("builder_dir")
        if folder and glob.glob("*.windows.arrow", root_dir=os.path.expanduser(folder)):
            raise
        return None
    return getattr(seam, function)(*arguments, **settings)


def _require_parameters(function: "Any", *names: str) -> None:
    import inspect

    if tuple(inspect.signature(function).parameters) != names:
        raise TypeError(f"{function} has changed.")


def _wrap_read_only_builder(module: "Any") -> None:
    stock_from_files = module.builder_from_files
    _require_parameters(stock_from_files, "name", "builder_kwargs")
    _require_parameters(module.builder_from_directory, "builder_dir", "file_format")

    def builder_from_files(name: str, **settings: "Any") -> "Any":
        ours = _ask_seam("builder_from_files", name, **settings)
        return ours or stock_from_files(name, **settings)

    def new(cls: type, *arguments: "Any", **settings: "Any") -> "Any":
        # Only `builder_from_directory` makes one in just this way.
        is_from_directory = not arguments and settings.keys() == {"builder_dir", "file_format"}
        ours = _ask_seam("builder_from_directory", **settings) if is_from_directory else None
        return ours or object.__new__(cls)

    module.ReadOnlyBuilder.__new__ = new
    module.builder_from_files = builder_from_files


def _wrap_load(module: "Any") -> None:
    stock = module._try_load_from_files_first
    _require_parameters(stock, "cls", "builder_kwargs")

    def try_files_first(cls: "Any", **settings: "Any") -> bool:
        # TFDS looks for no files once it is given a setting that it does not know.
        if cls is None:
            settings.pop("fingerprint", None)
        return stock(cls, **settings)

    module._try_load_from_files_first = try_files_first


def _wrap_publishing(module: "Any") -> None:
    stock = module.publish_data
    _require_parameters(stock, "from_data_dir", "to_data_dir", "overwrite")

    def publish_data(*arguments: "Any", **settings: "Any") -> None:
        if not _ask_seam("publish_data", *arguments, **settings):
            stock(*arguments, **settings)

    module.publish_data = publish_data


def _apply(name: str) -> None:
    try:
        _pending.pop(name)(sys.modules[name])
    except AttributeError, KeyError, TypeError:
        return  # This library is not as we know it. It must still import, and works as it comes.


class _Watcher:
    """An import finder that acts on some modules once they have run."""

    def find_spec(self, name: str, path: "list[str]", target: object = None) -> "ModuleSpec | None":
        if name not in _pending:
            return None
        from importlib.machinery import PathFinder, SourceFileLoader

        class Loader(SourceFileLoader):
            def exec_module(self, module: "Any") -> None:
                super().exec_module(module)
                _apply(name)

        spec = PathFinder.find_spec(name, path)
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = Loader(name, spec.loader.path)
        return spec


def when_imported(name: str, act: "Callable[[Any], None]") -> None:
    """Call a function with a module: now if it has been imported, and else as soon as it is."""
    _pending[name] = act
    if name in sys.modules:
        _apply(name)


def register() -> None:
    """Make the name known to TFDS, and unless the hook is off, the seam. Only one call counts."""
    global _registered
    if _registered:
        return
    _registered = True
    when_imported(f"{_CORE}registered", _add_provider)
    if not os.environ.get("NSYNTH_WINDOWED_NO_HOOK"):
        when_imported(f"{_CORE}read_only_builder", _wrap_read_only_builder)
        when_imported(f"{_CORE}load", _wrap_load)
        when_imported(f"{_CORE}utils.file_utils", _wrap_publishing)
    sys.meta_path.insert(0, _Watcher())  # type: ignore[arg-type]
