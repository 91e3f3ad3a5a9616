"""The manual's code blocks run in order, and print what their comments say."""

import re
import shutil
from importlib.util import find_spec

import pytest
import soundfile

import nsynth_windowed as nw

from support import ROOT, noise, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.M | re.S)
# These install packages or take an hour, and `_test` must be the real archive.
NOT_RUN = re.compile(r"^(make|pip) .*|.*_test\b.*", re.M)
OPTIONAL = re.compile(r"^(?:import|from) (torch|grain|datasets)", re.M)


def script_of(page):
    parts = ["import subprocess"]
    for language, code in BLOCK.findall(page.read_text()):
        if language == "sh" and (commands := NOT_RUN.sub("", code).strip()):
            parts.append(f"subprocess.run(['sh', '-ec', {commands!r}], check=True)")
        elif "from_pretrained" in code:
            continue  # It downloads a model.
        elif language == "python" and all(map(find_spec, OPTIONAL.findall(code))):
            parts.append(code)
    return "\n".join(parts) if parts[1:] else None


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(script_of, PAGES)), ids=lambda page: page.name)
def test_the_code_runs(page, official, s3, tmp_path):
    if page.name == "pytorch.md" and not find_spec("torch"):
        pytest.skip("PyTorch is optional: make frameworks")
    nw.build("notes", data_dir=tmp_path / "data")  # A small stand-in for all of NSynth.
    shutil.copytree(ROOT / "dummy_data", tmp_path / "dummy_data")
    for number, name in enumerate(["jazz/a.mp3", "rock/b.flac"]):
        (path := tmp_path / "music" / name).parent.mkdir(parents=True)
        soundfile.write(path, noise(number, 30000 + 20000 * number, 2) // 4, 48000)
    (tmp_path / "page.py").write_text(script := script_of(page))
    output = run("python", "page.py", cwd=tmp_path, env={"TFDS_DATA_DIR": tmp_path / "data"}).stdout
    printed = iter(output.splitlines())
    for promised in re.findall(r"^print\(.*\)  # (.*)", script, re.M):
        assert promised in printed, output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_the_architecture_page_names_files_that_exist():
    named = re.findall(
        r"`((?!tests|reference|cases)[\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text()
    )
    assert len(named) > 20
    assert [name for name in named if not (ROOT / "nsynth_windowed" / name).exists()] == []
