import base64
import json
import os
import re
import shutil
from urllib.parse import unquote

import numpy as np
import pytest

import nsynth_windowed as nw
from nsynth_windowed.preview import statistics
from nsynth_windowed.preview.page import preview_page

from support import DEMO, cli, clips, loadable, noise, pcm_of, run, wav, write_files

MARKUP = "<img src=x onerror=alert(1)>{{7*7}}&amp;"
# Looks at the page from outside, since the page itself allows no script.
PROBE = """<iframe src="page.html" width="1100"></iframe><pre></pre><script>
onload = () => setTimeout(() => {
  const all = query => [...frames[0].document.querySelectorAll(query)];
  document.querySelector("pre").textContent = encodeURIComponent(JSON.stringify({
    titles: all(".recording h3").map(e => e.textContent),
    classes: all(".balance td:first-child").map(e => e.textContent),
    images: all("img").map(e => e.naturalWidth),
    waves: all("path.wave").map(e => e.getBBox().width),
    players: all("audio").map(e => e.error),
    requests: frames[0].performance.getEntriesByType("resource").length,
  }));
}, 1000);
</script>"""


def test_its_counts_are_those_of_the_configs_which_need_not_be_built(demo_dir):
    before = loadable(demo_dir)
    page = preview_page("w4000_h3000_min40_demo", "test", data_dir=demo_dir)
    assert loadable(demo_dir) == before
    rows = re.findall(r"<td>(w4000\w+)</td><td>([\d,]+)</td><td>([\d.]+) MB", page)
    assert len(rows) == 12
    for name, count, _ in rows:
        assert int(count) == len(nw.windows(name, "test", data_dir=demo_dir))
    name, _, megabytes = rows[0]
    size = sum(path.stat().st_size for path in nw.build(name, data_dir=demo_dir).glob("*test*"))
    assert float(megabytes) * 1e6 == pytest.approx(size, rel=0.03)
    flutes = nw.windows("w4000_h3000_min40_demo", "test", data_dir=demo_dir).where(family="flute")
    assert f"<td>flute</td><td>{len(flutes)}</td>" in page
    assert "synthetic." in page
    assert not re.search(r'(src|href)="(?!data:)', page)


def test_a_large_split_is_estimated_from_a_sample(demo_dir, monkeypatch):
    monkeypatch.setattr(statistics, "_MOST_RECORDINGS", 60)
    page = preview_page(str(demo_dir / DEMO), data_dir=demo_dir)
    count = re.search(r"about <b>([\d,]+) windows", page)[1]
    assert int(count.replace(",", "")) == pytest.approx(3352, rel=0.1)
    assert "sample of 60 recordings" in page


def test_players_hold_the_recording_and_what_is_left_out(tmp_path):
    pcm = np.concatenate([noise(0, 1000), noise(1, 1000) // 1000])
    source = write_files(tmp_path / "in", {"a.wav": wav(pcm)})
    nw.build("notes", source=source, name="x", data_dir=tmp_path)
    page = preview_page("x/w500_h500_notrim_min40", data_dir=tmp_path)
    sounds = [pcm_of(base64.b64decode(text)) for text in re.findall(r'wav;base64,([^"]+)', page)]
    quietest = min(pcm[:500], pcm[500:1000], key=lambda window: (window.astype(int) ** 2).sum())
    assert [sound.tolist() for sound in sounds] == [
        pcm.tolist(),
        pcm[1000:].tolist(),
        quietest.tolist(),
    ]
    assert "2 kept, 2 dropped" in page
    assert "<b>0 windows</b>" in preview_page("x/w9000_h1", data_dir=tmp_path)


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_in_a_browser_names_stay_text(tmp_path):
    source = clips(tmp_path / "in", [f"{MARKUP}/{MARKUP}.wav"], 200_000)
    write_files(source, {"silent/é.wav": wav(np.zeros(3, np.int16))})
    nw.build("notes", source=source, name="x", data_dir=tmp_path)
    cli("preview", "x/w2048_h512", "--out", tmp_path / "page.html", "--data-dir", tmp_path)
    (tmp_path / "probe.html").write_text(PROBE)
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-sync",
        "--disable-background-networking",
        "--disable-component-update",
        "--no-proxy-server",
        "--allow-file-access-from-files",
        "--virtual-time-budget=5000",
        "--dump-dom",
    ]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    dom = run("chromium", *flags, (tmp_path / "probe.html").as_uri()).stdout
    assert json.loads(unquote(re.search("<pre>(.+?)</pre>", dom)[1])) == {
        "titles": [f"{MARKUP}/{MARKUP}.wav", "silent/é.wav"],
        "classes": [MARKUP, "silent"],
        "images": [1000, 1000],
        "waves": [999, 999],
        "players": [None] * 4,
        "requests": 0,
    }
