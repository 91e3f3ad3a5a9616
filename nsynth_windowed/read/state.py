"""A saved place in a run: the next step, with the name of the run that it is a step of."""

from collections.abc import Mapping
from typing import Any

from nsynth_windowed.errors import UsageError, whole_number
from nsynth_windowed.read.run import Run


def state_of(run: Run, step: int) -> dict[str, Any]:
    """The state to save. It holds only plain values, which `torch.load` and JSON take."""
    return {"step": step, "run": run.name}


def saved_step(run: Run, state: Mapping[str, Any]) -> int:
    """The step of a saved state, which must be one of this very run."""
    if not isinstance(state, Mapping) or "step" not in state:
        raise UsageError("That is no state of a loader. Give what its `state_dict` returned.")
    step = whole_number("The state's step", state["step"], 0)
    go_on = (
        f"load `loader.state_dict() | {{'step': {step}}}` in its place. A Lightning checkpoint "
        "has the state in ['loops']['fit_loop']['state_dict']['combined_loader'][0]."
    )
    if "run" not in state:
        raise UsageError(
            "Release 1.1.0 saved this state, and did not record which run it is of. If the "
            f"windows, the batch size, the seed and the shuffle are as they were then, {go_on}"
        )
    saved, own = state["run"], run.name
    differences = [
        f"{key} was {saved.get(key)!r}, and is {own.get(key)!r}"
        for key in own | saved
        if saved.get(key) != own.get(key)
    ]
    if differences:
        raise UsageError(
            f"This state is of another run: {'; '.join(differences)}. Make the batches as they "
            f"were, to resume that run. To go on at its step in this one, {go_on}"
        )
    return step
