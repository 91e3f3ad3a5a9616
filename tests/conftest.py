import importlib.util
import os
import runpy
import shutil
import tempfile
from pathlib import Path

import pytest

import nsynth_windowed as nw

from support import DEMO, SHARED, read_archive, run

_GUARD = Path(__file__).parent / "guard"
_HOME = Path(tempfile.mkdtemp(prefix="nsynth_windowed_tests"))
NETWORK_LOG = _HOME / "network.log"

for _name in [name for name in os.environ if name.lower().endswith("_proxy")]:
    del os.environ[_name]
for _name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "AZURE_"))]:
    del os.environ[_name]
os.environ.pop("NSYNTH_WINDOWED_MIRROR", None)
os.environ.update(
    NSYNTH_WINDOWED_TEST_NETWORK_LOG=str(NETWORK_LOG),
    PYTHONPATH=str(_GUARD),
    TFDS_DATA_DIR=str(_HOME / "data"),
    XDG_CACHE_HOME=str(_HOME / "cache"),
    KERAS_HOME=str(_HOME / "keras"),
    # Native code is out of the guard's sight, so its look-ups of cloud metadata are switched off.
    NO_GCE_CHECK="true",
    AWS_ACCESS_KEY_ID="test-key-id",
    AWS_SECRET_ACCESS_KEY="test-secret",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    AWS_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    HF_HUB_OFFLINE="1",
    HF_HOME=str(_HOME / "huggingface"),
    JAX_PLATFORMS="cpu",
    TF_CPP_MIN_LOG_LEVEL="3",
)
runpy.run_path(str(_GUARD / "sitecustomize.py"))


def pytest_sessionstart(session):
    # Importing librosa fills Numba's cache. Two workers that do so at once leave one that crashes.
    if session.config.getoption("numprocesses", None):
        run("python", "-c", "import librosa.core.pitch, librosa.effects, librosa.feature.spectral")


def pytest_unconfigure():
    shutil.rmtree(_HOME, ignore_errors=True)


@pytest.fixture(autouse=True)
def network_log():
    yield NETWORK_LOG
    if NETWORK_LOG.exists():
        attempts = NETWORK_LOG.read_text()
        NETWORK_LOG.unlink()
        pytest.fail(f"Something tried to leave this machine:\n{attempts}")


@pytest.fixture(scope="session")
def demo_dir(tmp_path_factory):
    """A data folder with the demo's notes and default windows. Tests must not damage it."""
    folder = tmp_path_factory.mktemp("demo")
    nw.build(DEMO, data_dir=folder)
    return folder


@pytest.fixture(scope="session")
def demo(demo_dir):
    return nw.windows(DEMO, "valid", data_dir=demo_dir)


@pytest.fixture(scope="session")
def sample():
    """The path of an archive of 512 real notes."""
    path = SHARED / "nsynth" / "sample.tar.gz"
    if not path.exists():
        pytest.skip(f"no real notes at {path}; set NSYNTH_WINDOWED_SHARED")
    return path


@pytest.fixture(scope="session")
def sample_files(sample):
    return read_archive(sample)


@pytest.fixture(scope="session")
def reference(sample):
    """The `window_starts` that comes with the real notes."""
    spec = importlib.util.spec_from_file_location("reference", SHARED / "reference.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.window_starts


@pytest.fixture
def official(tmp_path, monkeypatch):
    """Small synthetic archives that count as the official ones, on a mirror on loopback."""
    from fake_nsynth import FakeNSynth

    with FakeNSynth(tmp_path / "official", monkeypatch) as fake:
        yield fake


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    from servers import S3

    with S3(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def s3(s3_server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server.endpoint)
    return s3_server


@pytest.fixture
def line(s3, monkeypatch):
    """The product's requests to `s3` pass this."""
    from servers import Line

    with Line(s3.endpoint) as line:
        monkeypatch.setenv("AWS_ENDPOINT_URL", line.url)
        yield line


@pytest.fixture(params=["path", "s3"])
def there(request, tmp_path):
    """Another data folder, of either kind."""
    from places import InBucket, OnDisk

    if request.param == "path":
        return OnDisk(tmp_path / "there")
    return InBucket(request.getfixturevalue("s3"))


@pytest.fixture
def team(tmp_path):
    from places import Team

    return Team(tmp_path)
