"""What the report says of a folder's splits: their hours, their classes and their groups."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa

from nsynth_windowed.errors import DataError, listing
from nsynth_windowed.label_names import ID, describe_values, names_groups
from nsynth_windowed.schema import Label
from nsynth_windowed.store.folder import Folder
from nsynth_windowed.store.tables import column, label_column


class SplitFacts:
    """Facts from a folder's tables of recordings. A damaged table gives none: `verify` names it."""

    def __init__(self, folder: Folder) -> None:
        self._schema, labels = folder.schema, folder.schema.labels
        self._group = folder.manifest.origin.group_among([label.name for label in labels])
        self._groups = [one for one in labels if one.name == self._group or names_groups(one)]
        self._tables: dict[str, pa.Table] = {}
        for name, split in folder.splits.items():
            with suppress(DataError):
                self._tables[name] = folder.table(split.recordings)

    def duration(self, split: str) -> str:
        """How long a split's whole recordings are together."""
        if split not in self._tables:
            return "unknown length"
        seconds = column(self._tables[split], "length").sum() / self._schema.audio.rate
        return f"{seconds / 3600:,.2f} hours" if seconds >= 60 else f"{seconds:.1f} seconds"

    def lacking_classes(self, split: str) -> Iterator[str]:
        """For each label, the classes that a split has no recording of. Groups are meant to."""
        for label in self._schema.labels if split in self._tables else ():
            if label.names and label not in self._groups:
                present = set(self._present(label, split))
                if lacking := [name for name in label.names if name not in present]:
                    yield (
                        f"lacks {len(lacking):,} of {label.classes:,} classes of {label.name}: "
                        f"{listing((name[:30] for name in lacking), 4)}"
                    )

    def groups(self) -> Iterator[str]:
        """The dataset's group, and the values in two splits of any label that names groups."""
        if self._group not in ("", ID):
            yield f"Grouped by {self._group}"
        for label in self._groups:
            splits_of = defaultdict(list)
            for split in self._tables:
                for name in self._present(label, split):
                    splits_of[name].append(split)
            parted = [f"{k[:30]} ({', '.join(v)})" for k, v in splits_of.items() if len(v) > 1]
            if parted:
                share = f"{len(parted):,} of {len(splits_of):,} values of {label.name}"
                yield f"In two splits, {share}: {listing(parted, 3)}"

    def _present(self, label: Label, split: str) -> list[str]:
        return describe_values(label, label_column(self._tables[split], label))
