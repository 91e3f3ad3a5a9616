"""Settles a source's group, and deals its recordings to the splits of the ratios."""

from contextlib import suppress

from nsynth_windowed.errors import DataError, UsageError, listing, option
from nsynth_windowed.label_names import ID, find_name, is_group_folder, names_groups, value_names
from nsynth_windowed.plan.groups import deal, group_names
from nsynth_windowed.schema import Label
from nsynth_windowed.sources.collection import Collection, Entry
from nsynth_windowed.sources.settings import NO_SPLIT, Settings, label_key
from nsynth_windowed.store.folder import Folder
from nsynth_windowed.store.manifest import SOURCE_TABLE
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
        group = None  # It is from before there were groups, and goes on by the id.
    source.origin = source.origin.replace(group=group)
    if ratios and source.entries:
        _require_no_splits(source)
        if group is not None and group not in (*labels, ID):
            skipped = (name for name in settings.skipped if names_groups(Label(name, "text")))
            _require_no_group(group or next(skipped, ""), labels, source.entries)
        _deal(source, ratios, group or ID, last)


def _deal(source: Collection, ratios: dict[str, float], group: str, last: Folder | None) -> None:
    entries, splits = source.entries, list(ratios)
    groups = [entry.id for entry in entries]
    if group != ID:
        values = (entry.labels[group] for entry in entries)
        groups = group_names(("" if value is None else str(value) for value in values), groups)
    is_comparable = last and (last.manifest.origin.group or ID) == group
    earlier = _earlier_splits(last, group, entries, groups) if last and is_comparable else {}
    sides = deal(
        groups,
        audio_keys(entries, source.audio),
        list(ratios.values()),
        "split",
        by_rank=group != ID,
        settled={name: splits.index(split) for name, split in earlier.items()},
    )
    if empty := [split for side, split in enumerate(splits) if side not in sides]:
        things = "recordings" if group == ID else f"values of {group}"
        raise UsageError(
            f"With these ratios, none of the {len(set(groups))} {things} falls to "
            f"{listing(empty)}. Give it a larger share, make fewer splits, or give another "
            f"{option('split_by')}."
        )
    by = "" if group == ID else f", by {group}"
    source.split_anew([splits[side] for side in sides], f"the ratios that were given{by}")


def _require_no_splits(source: Collection) -> None:
    """Refuse ratios for what has splits. One split of prepared data or of NSynth may be divided."""
    splits, origin = {entry.split for entry in source.entries}, source.origin
    may_be_held_out = origin.kind != "audio" or source.entries[0].audio_digest
    if len(splits) > 1 or (splits != {"train"} and not may_be_held_out):
        where = f", from {origin.splits_from}" if origin.splits_from else ""
        raise UsageError(
            f"The source has splits of its own{where}, and there are ratios too. Drop "
            f"{option('splits')}, or after an earlier build with it, give "
            f"{option('splits', NO_SPLIT)}."
        )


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


def _require_no_group(unstored: str, labels: dict[str, Label], entries: list[Entry]) -> None:
    """Refuse ratios that would part what looks like a speaker's or a song's recordings.

    Args:
        unstored: A group that the recordings are known to have, with no label for it.
    """
    likely = [name for name, label in labels.items() if names_groups(label)]
    folders = {folder for entry in entries for folder in entry.id.split("/")[:-1]}
    folder = min(filter(is_group_folder, folders), default=None)
    if likely:
        what, advice = " or ".join(likely), " or ".join(option("split_by", n) for n in likely)
    elif folder:
        what = f"folder such as {folder}"
        advice = f"{option('split_by')} a label for those, which {option('pattern')} can make,"
    elif unstored:
        what, advice = unstored, f"{option('split_by')} a stored label for that"
    else:
        return
    raise UsageError(
        f"These ratios would put the recordings of one {what} into different splits, so that a "
        f"model is tested on what it has met. Give {advice} to keep them together, or "
        f"{option('split_by', ID)} if they have nothing in common."
    )


def _earlier_splits(
    last: Folder, group: str, entries: list[Entry], groups: list[str]
) -> dict[str, str]:
    """The split of each group that the last build has: by its name, an id, or a file's bytes."""
    label = next((one for one in last.schema.labels if one.name == group), None)
    by_group: dict[str, str] = {}
    by_id: dict[str, str] = {}
    by_digest: dict[str, str] = {}
    # Damaged tables may be why this build runs.
    with suppress(DataError):
        for split, stored in last.splits.items():
            table = last.table(stored.recordings)
            by_id |= dict.fromkeys(table[ID].to_pylist(), split)
            if label:
                by_group |= dict.fromkeys(value_names(label, label_column(table, label)), split)
        inputs = last.pairs(SOURCE_TABLE).items()
        by_digest = {digest: by_id[name] for name, digest in inputs if name in by_id}
    found: dict[str, str] = {}
    for entry, name in zip(entries, groups, strict=True):
        if (
            split := by_group.get(name)
            or by_id.get(entry.id)
            or by_digest.get(entry.sound.digest, "")
        ):
            found.setdefault(name, split)
    return found
