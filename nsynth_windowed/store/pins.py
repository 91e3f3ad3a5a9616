"""The one rule for a fingerprint that a user pins, at every door.

A pin is the fingerprint of a split or of a dataset, in its windows or in the `notes` that they are
cut from. It covers the splits that it is made of, and must cover every split that a call reads.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Protocol

from nsynth_windowed.errors import DataError, UsageError, listing
from nsynth_windowed.store.fingerprint import dataset_fingerprint

_LEAST_DIGITS = 8


class Fingerprinted(Protocol):
    """A split, as a manifest lists it or as it is open for reading."""

    @property
    def fingerprint(self) -> str: ...

    @property
    def notes_fingerprint(self) -> str: ...


def covered_splits(pin: str, splits: Mapping[str, Fingerprinted]) -> tuple[str, ...]:
    """Those of the splits that a pin covers. It may be a fingerprint's beginning, as pasted."""
    digits = str(pin).strip().lower()
    if len(digits) < _LEAST_DIGITS or digits.strip("0123456789abcdef"):
        raise UsageError(
            f"{pin!r} is no fingerprint. Give at least its first {_LEAST_DIGITS} "
            "hexadecimal digits, as `nsynth-windowed info` prints them."
        )
    matching = [names for found, names in _pins(splits) if found.startswith(digits)]
    return tuple(dict.fromkeys(name for names in matching for name in names))


def require_pinned(
    pin: str, splits: Mapping[str, Fingerprinted], where: object, read: Iterable[str] = ()
) -> None:
    """Refuse data unless the pin is one of its own, and covers the splits that are to be `read`."""
    covered = covered_splits(pin, splits)
    if not covered:
        each = {name: split.fingerprint for name, split in splits.items()}
        have = [f"{fingerprint} ({name})" for name, fingerprint in each.items()]
        have.append(f"{dataset_fingerprint(each)} (as a dataset)")
        raise DataError(
            f"{where} is not the data with fingerprint {pin}, nor cut from it: it has "
            f"{listing(have)}. Compare the config, split and version with those of the quoted "
            "data, or get a copy of that."
        )
    uncovered = [name for name in dict.fromkeys(read) if name not in covered]
    if uncovered:
        raise DataError(
            f"The fingerprint {pin} is that of {listing(covered)} in {where}, and says nothing of "
            f"{listing(uncovered)}. Pin the dataset's fingerprint, or that of the split you read."
        )


def _pins(splits: Mapping[str, Fingerprinted]) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Every good pin, with the splits that it covers."""
    of_windows = {name: split.fingerprint for name, split in splits.items()}
    of_notes = {name: split.notes_fingerprint for name, split in splits.items()}
    for each in (of_windows, of_notes):
        yield from ((fingerprint, (name,)) for name, fingerprint in each.items())
        # A subset such as _test is a dataset of only some of the splits.
        for count in range(1, len(each) + 1):
            for names in itertools.combinations(each, count):
                yield dataset_fingerprint({name: each[name] for name in names}), names
