"""Helpers that several test files share."""

import io
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import soundfile

import nsynth_windowed as nw

ROOT = Path(__file__).parent.parent
SHARED = Path(os.environ.get("NSYNTH_WINDOWED_SHARED", ROOT.parent / "shared"))
BIN = Path(sys.executable).parent
DEMO = "nsynth_windowed/w5120_h2048_demo"


def run(*command, ok=True, env=None, **options):
    """Run a command of this environment, and require that it succeeds, or that it fails."""
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | (env or {})
    result = subprocess.run(
        list(map(str, command)),
        env={name: str(value) for name, value in environment.items()},
        capture_output=True,
        text=True,
        timeout=300,
        **options,
    )
    assert (result.returncode == 0) == ok, result.stdout + result.stderr
    return result


def cli(*arguments, **options):
    return run("nsynth-windowed", *arguments, **options)


def manifest(folder):
    return json.loads((folder / "manifest.json").read_text())


def fingerprint(folder):
    return manifest(folder)["fingerprint"]


def recordings_of(folder, *labels):
    """Each recording's split and these labels, with classes by name."""
    return {
        row["id"]: (split, *(row[label] for label in labels))
        for split in manifest(folder)["splits"]
        for row in nw.windows(folder, split).named_table.to_pylist()
    }


def loadable(data_dir):
    """The folders that TFDS could take for prepared datasets."""
    return sorted(str(p.relative_to(data_dir)) for p in data_dir.glob("[!.]*/[!.]*/[0-9]*"))


def debris(data_dir):
    """What a build has left lying about."""
    hidden = (path for path in data_dir.rglob(".*") if path.parent.name != ".cache")
    return [path for path in hidden if path.name not in (".config", ".cache")]


def contents(folder):
    """Every file below a folder but what is cached, by relative path."""
    files = (path for path in folder.rglob("*") if path.is_file() and ".cache" not in path.parts)
    return {path.relative_to(folder): path.read_bytes() for path in files}


def overwrite(path, content):
    """Change a prepared file in place, as a faulty disk or copy would."""
    path.chmod(0o644)
    path.write_bytes(content)


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    overwrite(path, content)


def stock_builder(folder):
    """TFDS's own builder for one of our folders, with no code of ours but the connector."""
    from tensorflow_datasets.core import read_only_builder

    return read_only_builder.ReadOnlyBuilder(folder)


def as_user(*command, **options):
    """Run a command with file permissions in force, also under root."""
    limits = ["setpriv", "--bounding-set", "-dac_override,-dac_read_search,-fowner"]
    return run(*(limits if os.geteuid() == 0 else []), *command, **options)


def flatten(example, prefix=""):
    flat = {}
    for name, value in example.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{name}/")
        else:
            flat[prefix + name] = np.asarray(value, object if isinstance(value, bytes) else None)
    return flat


def join(batches):
    """Batches end to end, as one flat dict."""
    flat = [flatten(batch) for batch in batches]
    return {name: np.concatenate([batch[name] for batch in flat]) for name in flat[0]}


def stack(examples):
    flat = [flatten(example) for example in examples]
    return {name: np.stack([example[name] for example in flat]) for name in flat[0]}


def assert_same(first, second):
    first, second = flatten(first), flatten(second)
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], err_msg=name, strict=True)


def keys(batch):
    return list(zip(batch["id"].tolist(), batch["start"].tolist(), strict=True))


def load_all(name, data_dir, split="train"):
    """A whole split through `tfds.load`, in stored order."""
    import tensorflow_datasets as tfds

    in_order = tfds.ReadConfig(interleave_cycle_length=1)
    dataset = tfds.load(name, split=split, data_dir=data_dir, batch_size=512, read_config=in_order)
    return join(tfds.as_numpy(dataset))


def read_archive(path):
    with tarfile.open(path) as archive:
        return {m.name: archive.extractfile(m).read() for m in archive if m.isfile()}


def write_archive(path, files, mode="w:gz", extra=()):
    """`extra` are members with no content, such as links."""
    with tarfile.open(path, mode, **({"compresslevel": 1} if "gz" in mode else {})) as archive:
        for member in extra:
            archive.addfile(member)
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def dummy_files():
    folder = ROOT / "dummy_data"
    files = sorted(path for path in folder.glob("*/**/*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def wav(samples, rate=16000, subtype="PCM_16", format="WAV"):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=format)
    return file.getvalue()


def pcm_of(content):
    return soundfile.read(io.BytesIO(content), dtype="int16")[0]


def noise(seed, *shape):
    return np.random.default_rng(seed).integers(-20000, 20000, shape, dtype=np.int16)


def clips(folder, names, length=600):
    """A different noise under each name."""
    return write_files(folder, {name: wav(noise(i, length)) for i, name in enumerate(names)})
