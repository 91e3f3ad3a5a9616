"""The one place that looks inside Lightning. tests/test_lightning.py pins what it relies on."""

import inspect
from typing import Any


def overlooked_state(loader: object) -> Any:
    """The loader's state in the checkpoint that the calling Trainer resumes, if it was not loaded.

    Lightning loads that state as it sets its loaders up. `estimated_stepping_batches` makes it do
    so before it has read the checkpoint, and it would then begin the epoch again while counting on
    from the middle. It tells a loader nothing of this, so the state is taken from its fit loop.
    """
    frame = inspect.currentframe()
    while frame and frame.f_code.co_qualname != "_FitLoop.on_advance_start":
        frame = frame.f_back
    loop: Any = frame.f_locals["self"] if frame else None
    states = getattr(loop, "_combined_loader_states_to_load", None)
    if not states or not loop.restarting:
        return None
    stateful = [one for one in loop._combined_loader.flattened if hasattr(one, "load_state_dict")]
    return next(
        (state for one, state in zip(stateful, states, strict=False) if one is loader), None
    )
