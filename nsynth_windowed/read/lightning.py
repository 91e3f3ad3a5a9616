"""The one place that looks inside Lightning. tests/test_lightning.py pins what it relies on."""

import inspect
from typing import Any


def calling_fit_loop() -> Any:
    """The fit loop of the Trainer that this call comes from, if any. It tells a loader nothing."""
    frame = inspect.currentframe()
    while frame and not frame.f_code.co_qualname.startswith("_FitLoop."):
        frame = frame.f_back
    return frame.f_locals.get("self") if frame else None


def overlooked_state(loader: object) -> Any:
    """The loader's state in the checkpoint that the calling Trainer resumes, if it was not loaded.

    Lightning loads that state as it sets its loaders up. `estimated_stepping_batches` makes it do
    so before it has read the checkpoint, and it would then begin the epoch again while counting on
    from the middle.
    """
    loop = calling_fit_loop()
    states = getattr(loop, "_combined_loader_states_to_load", None)
    if not states or not loop.restarting:
        return None
    stateful = [one for one in loop._combined_loader.flattened if hasattr(one, "load_state_dict")]
    own_states = (state for one, state in zip(stateful, states, strict=False) if one is loader)
    return next(own_states, None)
