"""The manifest's `source`: what a dataset was made from, and what was noticed in reading that."""

from typing import Any

import msgspec

from nsynth_windowed.schema import ClassNames


class Parent(msgspec.Struct, frozen=True):
    """Prepared recordings that a dataset was made from."""

    dataset: str
    split: str
    fingerprint: str
    recordings: int


class MapRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    """A map that was run.

    Attributes:
        version: Only the built-in map has one, which says when it is the same function.
        classes: Those of its inputs, which it saw as numbers.
    """

    function: str
    version: int | None = None
    classes: ClassNames = {}


class Origin(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where a dataset's recordings came from. The fields from `labels_from` on are for the report.

    Attributes:
        kind: "nsynth", "nsynth_layout", "demo" or "audio". It decides who is credited.
        archives: The SHA-256 of each split's official archive, or None for an extracted folder.
        asked: The settings that the user gave.
        settings: What releases up to 1.1.0 wrote for `asked`. It has the rate and the channels,
            whether or not they were asked for.
        decoder: Inputs with equal digests give equal recordings only under the same one.
        digest: Of all inputs.
    """

    kind: str
    archives: dict[str, str | None] = {}
    asked: dict[str, Any] | None = None
    settings: dict[str, Any] = {}
    decoder: str | None = None
    map: MapRecord | None = None
    parents: list[Parent | str] = msgspec.field(default_factory=list, name="from")
    digest: str | None = None

    labels_from: str | None = None
    splits_from: str | None = None
    renamed: dict[str, str] = {}
    passed_over: dict[str, int] = {}
    absent: dict[str, int] = {}
    skipped: dict[str, str] = {}
    doubts: dict[str, str] = {}
    clipped: dict[str, int] = {}
    dropped_by_map: int = 0
    in_two_splits: list[list[str]] = []
    in_one_split: list[list[str]] = []

    @property
    def all_settings(self) -> dict[str, Any]:
        return self.settings if self.asked is None else self.asked

    def replace(self, **changes: Any) -> Origin:
        return msgspec.structs.replace(self, **changes)
