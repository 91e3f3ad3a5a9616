"""The files of a folder that a scan has no use for: the harmless ones, and the doubts of others."""

import glob
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from nsynth_windowed.errors import counted, option, reading_from
from nsynth_windowed.sources.layout.doubts import ScanDoubt
from nsynth_windowed.sources.layout.split_names import HELD_OUT_WORDS, TRAIN_WORDS, meaning
from nsynth_windowed.sources.layout.tables import suffix_of

_HARMLESS = re.compile(
    r"""(?ix)
    .*\.( jpe?g|png|gif|bmp|webp|tiff?|svg|mp4|mov|mkv|webm|avi  # Covers and silent videos.
        | m3u8?|pls|cue|xspf|wpl|lrc|nfo|url|asd|reapeaks|pkf|sfk  # What players and editors leave.
        | md5|sha\d*|sfv|ffp|st5|accurip|log
        | md|rst|html?|pdf|docx?|rtf|bib
        | py|pyc|ipynb|sh|m|r|ini|cfg|toml )
    | (.*[\W_])?
      ( read.?me|licen[cs]e|copying|citation|change.?log|notice|authors|\w*credits|requirements
      | acknowledge?ments|(check|md5|sha\d+)sums?|log )
      ([_\ -][^.]*)?(\.txt|\.cff)?
    | thumbs\.db|nohup\.out
    """
)


def is_harmless(name: str) -> bool:
    """Whether a file's name shows that it holds no labels, splits or audio."""
    return bool(_HARMLESS.fullmatch(posixpath.basename(name)))


def is_called_like_splits(name: str) -> bool:
    return bool(meaning(name)) or "split" in name.lower()


def mentions_splits(path: Path) -> bool:
    """Whether a text has the words of both train and another split, in whichever encoding."""
    with reading_from(path):
        words = re.findall(rb"[a-z]+", path.read_bytes().replace(b"\0", b"").lower())
    found = set(map(bytes.decode, set(words)))
    return bool(found & TRAIN_WORDS and found & HELD_OUT_WORDS)


def unused_doubts(
    problems: Mapping[str, ScanDoubt], used: Collection[str], sidecars: Collection[str]
) -> Iterator[ScanDoubt]:
    """The doubts of files by their names, with one for many of a kind."""
    kinds = defaultdict(list)
    for name, doubt in problems.items():
        kinds[suffix_of(name), name in sidecars, str(doubt.flags), doubt.may_be_ignored].append(
            name
        )
    # A glob must fit nothing that could matter.
    mattering = [*used, *(name for name, doubt in problems.items() if not doubt.may_be_ignored)]
    taken = {"", *map(suffix_of, mattering)}
    for (suffix, *_), names in kinds.items():
        if len(names) < 4:
            yield from (_with_glob(problems[name], f"/{glob.escape(name)}") for name in names)
            continue
        first = problems[names[0]]
        text = f"{first.text} So it is with {counted(len(names) - 1, 'other file')}."
        yield _with_glob(first._replace(text=text), "" if suffix in taken else f"*{suffix}")


def _with_glob(doubt: ScanDoubt, pattern: str) -> ScanDoubt:
    if pattern and doubt.may_be_ignored:
        return doubt._replace(glob=pattern)
    return doubt._replace(text=f"{doubt.text} {option('ignore')} leaves out what is not needed.")
