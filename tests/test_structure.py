"""Rules about the package and the tests themselves."""

import ast
import graphlib
import sys

import pytest

from support import ROOT, run

PACKAGE = ROOT / "nsynth_windowed"
# Each part may import from those before it.
FLOW = [
    "errors",
    "progress",
    "threads",
    "config",
    "names",
    "schema",
    "label_names",
    "features",
    "plan",
    "store",
    "sources",
    "write",
    "share",
    "read",
    "tfds_bridge",
    "nsynth_windowed_dataset_builder",
    "opening",
    "table_forms",
    "scanning",
    "source_argument",
    "preview",
    "api",
    "cli",
    "__main__",
    "__init__",
]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def part_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def test_imports_go_one_way():
    for path in PACKAGE.rglob("*.py"):
        part = part_of(path)
        used = {name.split(".")[1] for name in imports(path) if name.startswith("nsynth_windowed.")}
        allowed = set(FLOW[: FLOW.index(part) + 1])
        assert used <= (allowed - {"sources", "write"} if part == "read" else allowed), path


def test_the_readers_modules_form_no_circle():
    paths = {f"nsynth_windowed.read.{path.stem}": path for path in PACKAGE.glob("read/*.py")}
    needs = {
        module: {name.rpartition(".")[0] for name in imports(path)} & paths.keys()
        for module, path in paths.items()
    }
    assert set(graphlib.TopologicalSorter(needs).static_order()) == paths.keys()


def test_tfds_is_known_in_one_folder_and_gansynth_in_another():
    for path in PACKAGE.rglob("*.py"):
        if any(name.startswith("tensorflow_datasets") for name in imports(path)):
            assert part_of(path) in ("tfds_bridge", "features"), path
        if "gansynth" in path.read_text().lower():
            assert part_of(path) in ("sources", "config"), path


def test_reading_and_help_import_no_framework(demo_dir):
    script = """import sys, nsynth_windowed.cli, nsynth_windowed as nw
next(iter(nw.windows("w5120_h2048_demo").batches(8, seed=0, epochs=1)))
heavy = {"tensorflow", "tensorflow_datasets", "apache_beam", "soundfile", "av", "pandas"}
print(heavy & set(sys.modules))"""
    assert run("python", "-c", script, env={"TFDS_DATA_DIR": demo_dir}).stdout == "set()\n"


def test_the_network_guard_refuses_and_logs(network_log):
    """Only the audit event is raised. No socket is opened."""
    sys.audit("socket.connect", None, ("127.0.0.1", 80))
    with pytest.raises(OSError, match="only loopback"):
        sys.audit("socket.connect", None, ("192.0.2.1", 80))
    run("python", "-c", "import sys; sys.audit('socket.getaddrinfo', 'host.invalid')", ok=False)
    assert len(network_log.read_text().splitlines()) == 2
    network_log.unlink()
