"""Keeps a later build from giving a class's number another meaning unasked."""

from collections.abc import Container

from nsynth_windowed.errors import SourceError, option
from nsynth_windowed.schema import ClassNames


def require_same_numbers(
    now: ClassNames, before: ClassNames, *, replaced_by_map: Container[str] | None = None
) -> None:
    """Refuse classes in which a number means another than it did.

    Args:
        replaced_by_map: Given if they are a map's inputs: the labels to which it gives other
            classes. `classes` is about those, and so cannot keep the inputs' numbers.
    """
    moves: dict[str, str] = {}
    kept = {}
    for label in sorted(now.keys() & before.keys()):
        for number, (was, name) in enumerate(zip(before[label], now[label], strict=False)):
            if was != name:
                moves.setdefault(label, f"in {label!r}, {number} was {was!r} and would be {name!r}")
        if label in moves and label not in (replaced_by_map or ()):
            kept[label] = list(dict.fromkeys([*before[label], *now[label]]))
    if not moves:
        return
    auto, found = option("classes", dict.fromkeys(moves, "auto")), "; ".join(moves.values())
    message = f"Classes would get other numbers: {found}. To number them anew, give {auto}."
    if replaced_by_map is not None:
        message = f"The map would get other numbers: {found}. Once it fits those, give {auto}."
    keeping = f" To keep the numbers, give:\n  {option('classes', kept)}" if kept else ""
    raise SourceError(message + keeping)
