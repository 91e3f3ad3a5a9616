"""The manifest's `source`: what a dataset was made from, and what was noticed in reading that."""

from typing import Any

import msgspec


class Parent(msgspec.Struct, frozen=True):
    """Prepared recordings that a dataset was made from."""

    dataset: str
    split: str
    fingerprint: str
    recordings: int


class MapName(msgspec.Struct, frozen=True, omit_defaults=True):
    """A map. Only the built-in one has a version, which says when it is the same function."""

    function: str
    version: int | None = None


class Origin(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where a dataset's recordings came from. The fields from `labels_from` on are for the report.

    Attributes:
        kind: "nsynth", "nsynth_layout", "demo" or "audio". It decides who is credited.
        archives: The SHA-256 of each split's official archive, or None for an extracted folder.
        asked: The settings that the user gave.
        settings: In place of that up to release 1.1.0, mixed with the format that was found.
        decoder: Inputs with equal digests give equal recordings only under the same one.
        digest: Of all inputs.
    """

    kind: str
    archives: dict[str, str | None] = {}
    asked: dict[str, Any] | None = None
    settings: dict[str, Any] = {}
    decoder: str | None = None
    map: MapName | None = None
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
