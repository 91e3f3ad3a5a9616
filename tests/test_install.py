"""Installed three ways, it is found by TFDS from anywhere, with no import of it."""

import shutil
import sys
import sysconfig
import venv

import pytest

import nsynth_windowed as nw

from support import BIN, ROOT, run

PACKAGING = ["setup.cfg", "setup.py", "pyproject.toml", "MANIFEST.in", "README.md"]
LOAD = """
import sys, tensorflow_datasets as tfds
assert "nsynth_windowed" not in sys.modules
print(next(iter(tfds.load("nsynth_windowed")["test"]))["audio"].shape)
print(sys.modules["nsynth_windowed"].__file__)
"""
PIP = ["-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation", "--no-compile"]


@pytest.mark.slow
@pytest.mark.parametrize("how", ["wheel", "git", "editable"])
def test_the_two_commands_from_outside_the_checkout(official, tmp_path, how):
    clone = tmp_path / "nsynth_windowed"
    shutil.copytree(ROOT / "nsynth_windowed", clone / "nsynth_windowed")
    for name in (*PACKAGING, "nsynth_windowed.pth", "_nsynth_windowed_hook.py"):
        shutil.copy(ROOT / name, clone)
    # The new environment borrows this one's libraries. A plain path runs none of its .pth files.
    venv.create(tmp_path / "env", symlinks=True)
    python, (site,) = tmp_path / "env/bin/python", (tmp_path / "env").glob("lib/*/site-packages")
    (site / "zz_libraries.pth").write_text(sysconfig.get_path("purelib"))
    if how == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", clone)
        run(python, *PIP, *clone.glob("dist/*.whl"))
    elif how == "git":
        author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for command in (["init"], ["add", "."], [*author, "commit", "-m", "Test"]):
            run("git", *command, cwd=clone)
        run(python, *PIP, f"git+file://{clone}")
    else:
        run(python, *PIP, "--editable", clone)
    home = clone if how == "editable" else site
    assert (home / "nsynth_windowed/preview/page.html").exists()

    # With notes at hand, the commands can run exactly as the README has them.
    env = {"TFDS_DATA_DIR": tmp_path / "data"}
    nw.build("notes", data_dir=tmp_path / "data")
    run(python, BIN / "tfds", "build", "nsynth_windowed/w5120_h2048", cwd=tmp_path, env=env)
    assert (tmp_path / "data/nsynth_windowed/w5120_h2048/1.0.0").exists()
    output = run(python, "-c", LOAD, cwd=tmp_path, env=env).stdout
    assert output == f"(5120,)\n{home}/nsynth_windowed/__init__.py\n"


def test_the_hook_is_light_and_has_an_off_switch(tmp_path):
    def python(script, **env):
        return run("python", "-c", script, cwd=tmp_path, env=env).stdout

    modules = "import sys; print(*sys.modules)"
    added = set(python(modules).split()) - set(python(modules, NSYNTH_WINDOWED_NO_HOOK=1).split())
    assert added == {"_nsynth_windowed_hook"}
    script = """if True:
        import tensorflow_datasets as tfds
        try:
            tfds.builder_cls("nsynth_windowed")
        except ValueError:
            import nsynth_windowed
            print(tfds.builder_cls("nsynth_windowed").name)"""
    assert python(script, NSYNTH_WINDOWED_NO_HOOK=1) == "nsynth_windowed\n"


OTHER_PEOPLES = """
import numpy as np, tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import file_utils
folder = tfds.core.Path("data/theirs/1.0.0")
folder.mkdir(parents=True)
identity = tfds.core.DatasetIdentity("theirs", tfds.core.Version("1.0.0"), folder, "theirs")
features = tfds.features.FeaturesDict({"x": np.int64})
info = tfds.core.DatasetInfo(builder=identity, features=features)
info.write_to_directory(folder)
for builder in (tfds.builder("theirs", data_dir="data"), tfds.builder_from_directory(folder)):
    print(type(builder).__name__)
file_utils.publish_data(folder, tfds.core.Path("published"))
for ours in ("nsynth_windowed", "tiny_audio/w16_h12_pad_pcm"):
    try:
        tfds.builder(ours, data_dir="data")
    except Exception as error:
        print("it is broken" in str(error))
"""


@pytest.mark.parametrize("error", ["ImportError", "ValueError"])
def test_a_broken_dependency_leaves_other_peoples_datasets_alone(tmp_path, error):
    (tmp_path / "blake3.py").write_text(f"raise {error}('it is broken')")
    shutil.copytree(ROOT / "tests/formats/1", tmp_path / "data")
    output = run("python", "-c", OTHER_PEOPLES, cwd=tmp_path).stdout
    assert output == "ReadOnlyBuilder\nReadOnlyBuilder\nTrue\nTrue\n"
    assert (tmp_path / "published/dataset_info.json").exists()
