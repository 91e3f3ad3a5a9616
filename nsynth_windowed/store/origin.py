"""The manifest's `source`: what a dataset was made from, and what was noticed in reading that."""

from collections.abc import Container
from typing import Any

import msgspec

from nsynth_windowed.schema import ClassNames

_NSYNTH_GROUP = "instrument/label"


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


class Decisions(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a scan made of names that nobody had explained. Later builds keep to it.

    Attributes:
        splits: The split of each folder, table or cell, by its name in lower case.
        file_columns: The heading of each table's column of files.
    """

    splits: dict[str, str] = {}
    file_columns: dict[str, str] = {}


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
        rows_digest: Of the table of recordings, if the source was files.
        decided: None unless the source was scanned.
        group: The label whose values each keep to one split; "id" if the user has said that
            there is none, and "" if none is known. Ratios with no `group` at all went by the id.
    """

    kind: str
    archives: dict[str, str | None] = {}
    asked: dict[str, Any] | None = None
    settings: dict[str, Any] = {}
    decoder: str | None = None
    map: MapRecord | None = None
    parents: list[Parent | str] = msgspec.field(default_factory=list, name="from")
    digest: str | None = None
    rows_digest: str | None = None
    decided: Decisions | None = None
    group: str | None = None

    labels_from: str | None = None
    splits_from: str | None = None
    name_with_fields: str | None = None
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

    def group_among(self, labels: Container[str]) -> str:
        """The group of recordings with these labels: the recorded one, or NSynth's own."""
        has_instruments = self.kind != "audio" and _NSYNTH_GROUP in labels
        return self.group or (_NSYNTH_GROUP if has_instruments else "")

    def replace(self, **changes: Any) -> Origin:
        return msgspec.structs.replace(self, **changes)
