"""Settles a source's group, and deals its recordings to the splits of the ratios."""

from contextlib import suppress

from nsynth_windowed.errors import DataError, UsageError, listing, option
from nsynth_windowed.label_names import ID, find_name, names_groups, value_names
from nsynth_windowed.plan.groups import deal, group_names
from nsynth_windowed.schema import Label
from nsynth_windowed.sources.collection import Collection
from nsynth_windowed.sources.settings import NO_SPLIT, Settings, label_key
from nsynth_windowed.store.folder import Folder
from nsynth_windowed.store.tables import label_column
from nsynth_windowed.write.identical_audio import audio_keys


def settle_splits(source: Collection, settings: Settings, last: Folder | None) -> None:
    """Record the source's group, and give it the splits of the ratios if there are any.

    Args:
        last: The dataset's last build. Under the same ratios and group, none of its groups moves.
    """
    ratios, labels = settings.splits, {label.name: label for label in source.label_rules.known}
    if last and last.manifest.origin.all_settings.get("splits") != ratios:
        last = None
    group: str | None = source.origin.group_among(labels)
    if settings.split_by:
        group = _asked_group(settings.split_by, labels)
    elif ratios and last and last.manifest.origin.group is None:
        group = None
    source.origin = source.origin.replace(group=group)
    if not ratios or not source.entries:
        return
    if len({entry.split for entry in source.entries}) > 1:
        where = f", from {source.origin.splits_from}" if source.origin.splits_from else ""
        raise UsageError(
            f"The source has splits of its own{where}, and there are ratios too. Drop "
            f"{option('splits')}, or after an earlier build with it, give "
            f"{option('splits', NO_SPLIT)}."
        )
    if group is not None and group not in (*labels, ID):
        _require_no_group(group, labels)
    group, names = group or ID, list(ratios)
    ids = [entry.id for entry in source.entries]
    groups = ids
    if group != ID:
        values = (entry.labels[group] for entry in source.entries)
        groups = group_names(("" if value is None else str(value) for value in values), ids)
    sides = deal(
        groups,
        audio_keys(source.entries),
        list(ratios.values()),
        "split",
        by_rank=group != ID,
        settled=_earlier_sides(last, group, names),
    )
    if empty := [name for side, name in enumerate(names) if side not in sides]:
        things = "recordings" if group == ID else f"values of {group}"
        raise UsageError(
            f"With these ratios, none of the {len(set(groups))} {things} falls to "
            f"{listing(empty)}. Give it a larger share, make fewer splits, or give another "
            f"{option('split_by')}."
        )
    by = "" if group == ID else f", by {group}"
    source.split_anew([names[side] for side in sides], f"the ratios that were given{by}")


def _asked_group(name: str, labels: dict[str, Label]) -> str:
    spelled = {label_key(label): label for label in labels} | {ID: ID}
    try:
        group = name if name in labels else spelled.get(label_key(name))
        group = group or find_name(name, [*labels, ID])
    except UsageError as error:
        raise UsageError(f"{option('split_by')} takes a label of the source. {error}") from None
    if group != ID and labels[group].kind == "classes":
        raise UsageError(
            f"A recording may have several classes of {group}, so they cannot each keep to one "
            f"split. Give {option('split_by')} a label with one value."
        )
    return group


def _require_no_group(inherited: str, labels: dict[str, Label]) -> None:
    """Refuse ratios that would part what looks like a speaker's or a song's recordings."""
    likely = [name for name, label in labels.items() if names_groups(label)]
    if likely or inherited:
        keeping = " or ".join(option("split_by", name) for name in likely or ["LABEL"])
        raise UsageError(
            f"These ratios would put recordings of one {' or '.join(likely) or inherited} into "
            f"different splits, so that a model is tested on what it has met. Give {keeping} to "
            f"keep them together, or {option('split_by', ID)} if they have nothing in common."
        )


def _earlier_sides(last: Folder | None, group: str, splits: list[str]) -> dict[str, int]:
    """The number of the split that each group has in the last build."""
    sides: dict[str, int] = {}
    if last and (last.manifest.origin.group or ID) == group:
        label = next((one for one in last.schema.labels if one.name == group), None)
        # Damaged tables may be why this build runs.
        with suppress(DataError):
            for split, entry in last.splits.items():
                table = last.table(entry.recordings)
                names = table[ID].to_pylist()
                if label:
                    names = group_names(value_names(label, label_column(table, label)), names)
                sides |= dict.fromkeys(names, splits.index(split))
    return sides
