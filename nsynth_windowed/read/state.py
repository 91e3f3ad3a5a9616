"""A saved state: a bookmark, with the name of its run."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from nsynth_windowed.errors import UsageError, whole_number
from nsynth_windowed.read.run import Run

# With another of these, an epoch has another length, and a step lies in another epoch.
_MEASURES_OF_A_STEP = {"fingerprint", "batch_size"}


class Bookmark(NamedTuple):
    """The next step of a loader, and how many passes before it were left unfinished."""

    step: int
    short_passes: int = 0


def state_of(run: Run, bookmark: Bookmark) -> dict[str, Any]:
    """The state to save. It holds only plain values, which `torch.load` and JSON take."""
    return bookmark._asdict() | {"run": run.name}


def saved_bookmark(run: Run, state: Mapping[str, Any]) -> Bookmark:
    """The bookmark in a saved state, which must be one of this very run."""
    if not isinstance(state, Mapping) or "step" not in state:
        raise UsageError("That is no state of a loader. Give what its `state_dict` returned.")
    step, own = whole_number("The state's step", state["step"], 0), run.name
    saved = state.get("run", own | {"batch_size": state.get("batch_size")})
    differing = [key for key in own | saved if saved.get(key) != own.get(key)]
    go_on = (
        f"load `loader.state_dict() | {{'step': {step}}}` in its place. A Lightning checkpoint "
        "has the state in ['loops']['fit_loop']['state_dict']['combined_loader'][0]."
    )
    if differing:
        changes = (f"{key} was {saved.get(key)!r}, and is {own.get(key)!r}" for key in differing)
        if _MEASURES_OF_A_STEP.isdisjoint(differing):
            otherwise = f"To go on at its step in this one, {go_on}"
        else:
            otherwise = "Or begin this one at a new epoch."
        raise UsageError(
            f"This state is of another run: {'; '.join(changes)}. Make the batches as they were, "
            f"to resume that run. {otherwise}"
        )
    if "run" not in state:
        raise UsageError(
            "Release 1.1.0 saved this state, and did not record which run it is of. If the "
            f"windows, the seed and the shuffle are as they were then, {go_on}"
        )
    return Bookmark(step, state["short_passes"])
