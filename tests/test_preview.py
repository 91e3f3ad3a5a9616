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

from support import cli, clips, loadable, noise, pcm_of, run, wav, write_files

MARKUP = "<img src=x onerror=alert(1)>{{7*7}}&amp;"
# Looks at the page from outside, since the page itself allows no script.
PROBE = """<iframe src="page.html" width="320"></iframe><pre></pre><script>
onload = () => setTimeout(() => {
  const all = query => [...frames[0].document.querySelectorAll(query)];
  document.querySelector("pre").textContent = encodeURIComponent(JSON.stringify({
    titles: all(".recording h3").map(e => e.textContent),
    classes: all(".balance td:first-child").map(e => e.textContent),
    images: all("img").map(e => e.naturalWidth),
    waves: all("path.wave").map(e => e.getBBox().width),
    players: all("audio").map(e => e.error),
    overflow: all("html")[0].scrollWidth - all("html")[0].clientWidth,
    broken: all("td, b").filter(e => e.getClientRects().length > 1 || e.offsetHeight > 30).length,
    requests: frames[0].performance.getEntriesByType("resource").length,
  }));
}, 1000);
</script>"""


def sounds(page):
    return [pcm_of(base64.b64decode(text)) for text in re.findall(r'wav;base64,([^"]+)', page)]


def page_of(tmp_path, files, config):
    nw.build("notes", source=write_files(tmp_path / "in", files), name="x", data_dir=tmp_path)
    return " ".join(preview_page(f"x/{config}", data_dir=tmp_path).split())


def test_its_counts_are_those_of_the_configs_which_need_not_be_built(demo_dir):
    before = loadable(demo_dir)
    page = preview_page("w4000_h3000_min40_demo", "test", data_dir=demo_dir)
    assert loadable(demo_dir) == before
    rows = re.findall(r"<td>([\d.]+)%</td><td>([\d,]+)</td>\s*<td>([\d.]+) MB.*?<code>(.*?)<", page)
    assert len(rows) > 20
    for share, count, _, command in rows[::3]:
        assert int(count) == len(nw.windows(command.split()[2], "test", data_dir=demo_dir))
        assert float(share) == pytest.approx(100 * int(count) / (42 * 21), abs=0.051)
    _, _, megabytes, command = rows[0]
    run("sh", "-c", command)
    size = sum(path.stat().st_size for path in (demo_dir / command.split()[2]).glob("*/*test*"))
    assert float(megabytes) * 1e6 == pytest.approx(size, rel=0.03)
    flutes = nw.windows("w4000_h3000_min40_demo", "test", data_dir=demo_dir).where(family="flute")
    assert f">flute</td><td>{len(flutes)}</td>" in page
    assert "synthetic." in page
    assert not re.search(r'(src|href)="(?!data:)', page)


@pytest.mark.parametrize("is_cheap", [True, False])
def test_a_sample_loses_no_class(tmp_path, monkeypatch, is_cheap):
    monkeypatch.setattr(statistics, "MOST_SAMPLED_SAMPLES", 20_000)
    monkeypatch.setattr(statistics, "MOST_EXACT_SAMPLES", 10**9 if is_cheap else 0)
    names = [f"c{min(n, 19)}/{n}.wav" for n in range(200)]
    page = page_of(tmp_path, {name: wav(noise(0, 1000)) for name in names}, "w100_h100")
    counts = dict(re.findall(r'"name">(c\d+)</td><td>([\d,]+)', page))
    assert counts == {f"c{n}": "10" for n in range(19)} | {"c19": "1,810"}
    assert f"gives {'' if is_cheap else 'about '}<b>2,000 windows" in page
    assert "nsynth-windowed build x/w100_h100:1.0.0 --data-dir" in page


def test_players_hold_the_recording_and_what_is_lost(tmp_path):
    pcm = np.concatenate([noise(0, 1000), noise(1, 1000) // 1000])
    page = page_of(tmp_path, {"a.wav": wav(pcm)}, "w500_h500_notrim_min40")
    quietest = min(pcm[:500], pcm[500:1000], key=lambda window: (window.astype(int) ** 2).sum())
    assert [s.tolist() for s in sounds(page)] == [
        pcm.tolist(),
        pcm[1000:].tolist(),
        quietest.tolist(),
    ]
    assert "2 kept</b>, <b>2 dropped" in page
    assert re.search(r"All that is lost: <span>62.5 ms</span>, <span>.69 dBFS", page)
    assert "shorter than the window" in preview_page("x/w9000_h1", data_dir=tmp_path)


def test_a_long_file_shows_and_plays_what_is_lost_far_into_it(tmp_path):
    loud, faint = noise(0, 8000 * 200), noise(1, 8000 * 100) // 1000
    faint[8000 * 70 :][:800] *= 8
    pcm = np.concatenate([loud, faint, loud])[:, None] * np.int16([1, -1])
    page = page_of(tmp_path, {"a.wav": wav(pcm, 8000)}, "w240000_h80000_min40")
    _, lost, window = sounds(page)
    assert np.abs(lost).max() == np.abs(faint).max()
    assert (len(lost), len(window)) == (80_000, 240_000)
    assert "of <b>30 s</b>" in page
    assert "an excerpt from 267.5 s" in page
    assert '<path class="dropped" d="M440.0,0.0h120.0' in page


def test_trimmed_windows_are_counted_and_a_path_is_taken(tmp_path):
    page = page_of(tmp_path, {"a.wav": wav(np.pad(noise(0, 10), (0, 6090)))}, "w100_h100")
    assert "1 kept</b>, <b>0 dropped</b>, <b>60 trimmed" in page
    folder = nw.build("x/w100_h100", data_dir=tmp_path)
    assert "60 trimmed" in preview_page(str(folder))
    copy = shutil.copytree(tmp_path / "x/notes/1.0.0", tmp_path / "a copy")
    assert "a.wav" in preview_page(str(copy))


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
        "players": [None] * 5,
        "overflow": 0,
        "broken": 0,
        "requests": 0,
    }
