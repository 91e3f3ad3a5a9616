"""Rules about the package and the tests themselves."""

import ast
import re
import sys

import pytest

from support import ROOT, run

PACKAGE = ROOT / "nsynth_windowed"
# Each part may import from those before it.
FLOW = [
    "errors",
    "progress",
    "threads",
    "locks",
    "config",
    "schema",
    "wav",
    "plan",
    "features",
    "tfds_internals",
    "store",
    "sources",
    "write",
    "read",
    "report",
    "opening",
    "api",
    "preview",
    "fast_load",
    "data_source",
    "tfds_flags",
    "nsynth_windowed_dataset_builder",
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


def test_imports_go_one_way():
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        used = {name.split(".")[1] for name in imports(path) if name.startswith("nsynth_windowed.")}
        allowed = set(FLOW[: FLOW.index(part) + 1])
        assert used <= (allowed - {"sources", "write"} if part == "read" else allowed), path


def test_private_parts_of_tfds_are_used_in_one_place():
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "tfds_internals.py"}:
        assert not [name for name in imports(path) if name.startswith("tensorflow_datasets.")], path
        assert not re.search(r"\b(tfds|builder|info)(\.\w+)*\._[a-z]", path.read_text()), path


def test_reading_and_help_import_no_framework(demo_dir):
    script = """import sys, nsynth_windowed.cli, nsynth_windowed as nw
next(iter(nw.windows("w5120_h2048_demo").batches(8, seed=0, epochs=1)))
print({"tensorflow", "tensorflow_datasets", "apache_beam", "soundfile"} & set(sys.modules))"""
    assert run("python", "-c", script, env={"TFDS_DATA_DIR": demo_dir}).stdout == "set()\n"


def test_the_network_guard_refuses_and_logs(network_log):
    """Only the audit event is raised. No socket is opened."""
    sys.audit("socket.connect", None, ("127.0.0.1", 80))
    with pytest.raises(OSError, match="only loopback"):
        sys.audit("socket.connect", None, ("192.0.2.1", 80))
    run("python", "-c", "import sys; sys.audit('socket.getaddrinfo', 'host.invalid')", ok=False)
    assert len(network_log.read_text().splitlines()) == 2
    network_log.unlink()
