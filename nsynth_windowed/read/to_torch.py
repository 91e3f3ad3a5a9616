"""Batches as a loader for PyTorch and Lightning."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import torch

from nsynth_windowed.errors import whole_number
from nsynth_windowed.read.hosts import torch_group
from nsynth_windowed.read.lightning import calling_fit_loop, overlooked_state
from nsynth_windowed.read.passes import Passes
from nsynth_windowed.read.run import Run
from nsynth_windowed.read.state import saved_bookmark, state_of
from nsynth_windowed.read.steps import StepReader
from nsynth_windowed.schema import Array


class TorchBatches:
    """What `Batches.to_torch` returns: a loader that reads on its own threads, an epoch a pass."""

    # Lightning looks for this on whatever has a `sampler`.
    batch_sampler = None

    def __init__(self, run: Run, pin_memory: bool) -> None:
        self._run, self._pin_memory, self._passes = run, pin_memory, Passes(run)

    def __len__(self) -> int:
        return self._run.steps_per_epoch

    def __iter__(self) -> Iterator[dict[str, Any]]:
        # Lightning sets each epoch, and passes twice over the shorter of two loaders within one.
        return self._passes.new(self._read, advances=calling_fit_loop() is None)

    def _read(self, steps: range) -> Iterator[dict[str, Any]]:
        # The process group may have begun only after this loader was made.
        run = self._run.replace(share=self._run.share.within(torch_group()))
        is_pinned = self._pin_memory and torch.cuda.is_available()
        finish = partial(_tensors, gpu=torch.cuda.current_device() if is_pinned else None)
        return StepReader(run, finish).iterate(steps)

    @property
    def epoch(self) -> int:
        """The first epoch that is not finished: where an epoch loop goes on after a resume."""
        return self._passes.epoch

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass give this epoch. After a resume, it gives what was left of it."""
        state = overlooked_state(self)
        if state is not None:
            self.load_state_dict(state)
        self._passes.set_epoch(whole_number("epoch", epoch, 0))

    @property
    def sampler(self) -> TorchBatches:
        """The loader itself, since loops and Lightning call `loader.sampler.set_epoch`."""
        return self

    def state_dict(self) -> dict[str, Any]:
        """The name of the run and the next step in it. It is the same on every process."""
        return state_of(self._run, self._passes.bookmark)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved step of this very run, on any number of processes."""
        self._passes.resume(saved_bookmark(self._run, state))


def _tensors(batch: dict[str, Array], gpu: int | None) -> dict[str, Any]:
    """A batch as tensors, pinned if there is a `gpu`. Text, which PyTorch lacks, becomes lists."""
    if gpu is not None:
        torch.cuda.set_device(gpu)  # A new thread would open a context on the first GPU.
    tensors: dict[str, Any] = {}
    for name, values in batch.items():
        if values.dtype == object:
            tensors[name] = list(map(bytes.decode, values.tolist()))
        else:
            tensor = torch.from_numpy(values)
            tensors[name] = tensor if gpu is None else tensor.pin_memory()
    return tensors
