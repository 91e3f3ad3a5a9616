"""Batches as a loader for PyTorch and Lightning."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import torch

from nsynth_windowed.errors import UsageError
from nsynth_windowed.schema import Array

if TYPE_CHECKING:
    from nsynth_windowed.read.batches import Batches


class TorchBatches:
    """What `Batches.to_torch` returns. It takes a DataLoader's place, and reads on its own threads.

    A pass goes from where the last one stopped to the end of that epoch. Evaluation has a single
    epoch, and each pass gives all of it.
    """

    def __init__(self, batches: "Batches") -> None:
        self._batches, self._step = batches, batches.start_step

    def __len__(self) -> int:
        return self._batches.steps_per_epoch

    def __iter__(self) -> Iterator[dict[str, Any]]:
        batches = self._batches
        # The process group may have begun only after this loader was made.
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            rank, size = torch.distributed.get_rank(), torch.distributed.get_world_size()
            batches = batches.for_host(rank, size, "torch.distributed")
        if batches.unmasked is not None:
            self._step = 0
        if self._step == batches.end_step:
            raise UsageError(
                f"All {self._step // len(self)} epochs have been given. Ask `batches` for more, or "
                "for epochs=None."
            )
        end = (self._step // len(self) + 1) * len(self)
        for batch in batches.replace(start_step=self._step, end_step=end).flat_batches():
            self._step += 1
            yield {name: _tensor(values) for name, values in batch.items()}

    def state_dict(self) -> dict[str, Any]:
        """The position in the run, which is the same on every process."""
        return {"step": self._step, "batch_size": self._batches.batch_size}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved position, on any number of processes."""
        if state["batch_size"] != self._batches.batch_size:
            raise UsageError(
                f"The saved run had batches of {state['batch_size']}, and this one has "
                f"{self._batches.batch_size}. The size is that over all processes; keep it."
            )
        self._step = state["step"]


def _tensor(values: Array) -> Any:
    """A tensor, or for text, of which PyTorch has none, a list of strings."""
    if values.dtype == object:
        return [text.decode() for text in values.tolist()]
    return torch.from_numpy(values)
