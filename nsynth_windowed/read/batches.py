"""A run of batches. Batch k is a pure function of k, so hosts agree and a run resumes at once."""

import operator
import sys
from collections.abc import Iterator
from multiprocessing.context import get_spawning_popen
from typing import Any

from nsynth_windowed.read.hosts import Share, torch_group
from nsynth_windowed.read.iterator import Restarting
from nsynth_windowed.read.run import Run
from nsynth_windowed.read.steps import StepReader


class Batches(Run):
    """One host's rows of every step of a run. Made by `Windows.batches` and `eval_batches`.

    Iterating reads ahead on all cores. `batches[k]` reads one batch, counted from `start_step`.
    """

    # A DataLoader's spawned worker is in no process group, so it is told of its parent's.
    _parents_group: Share | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_parents_group": torch_group() if get_spawning_popen() else None}

    def __repr__(self) -> str:
        steps = f"steps {self.start_step} to {'no end' if self.end_step is None else self.end_step}"
        return f"<Batches of {self.batch_size}, {steps}, {self.share}>"

    def __len__(self) -> int:
        if self.end_step is None:
            raise TypeError("With epochs=None there is no last batch. Use steps_per_epoch.")
        return len(self.steps)

    def __bool__(self) -> bool:
        return bool(self.steps)

    def __getitem__(self, index: int) -> dict[str, Any]:
        index = operator.index(index)
        if self.end_step is None and index < 0:
            raise IndexError("With epochs=None there is no last batch to count back from.")
        return StepReader(self).one(self.steps[index])

    def __iter__(self) -> Iterator[dict[str, Any]]:
        # Only the caller tells a DataLoader from a loop of the user's, which gets every batch.
        is_loader = sys._getframe(1).f_globals.get("__name__", "").startswith("torch.utils.data.")
        run, steps = self._for_data_loader() if is_loader else (self, self.steps)
        return Restarting(lambda given: StepReader(run).iterate(steps[given:]))

    def _for_data_loader(self) -> tuple[Run, range]:
        """The rows and steps that this process gives, such that a DataLoader yields the run."""
        run = self.replace(share=self.share.within(torch_group() or self._parents_group))
        worker = sys.modules["torch.utils.data"].get_worker_info()
        if worker is None:
            return run, self.steps
        if self.selection.examples.split.is_remote:
            # Neighbouring steps share their requests, which every worker would have to repeat.
            return run, self.steps if worker.id == 0 else range(0)
        return run, self.steps[worker.id :: worker.num_workers]

    def to_tf(self, label: str | None = None, *, input_context: Any = None) -> Any:
        """These batches as a `tf.data.Dataset` with static shapes and a known cardinality.

        Its iterators can be checkpointed.

        Args:
            label: Give `(audio, label)` pairs for Keras. Evaluation adds the mask as a weight.
            input_context: Under `distribute_datasets_from_function`, its argument. The dataset
                then holds this host's rows, cut into one batch for each of its replicas.
        """
        from nsynth_windowed.read.to_tf import to_dataset

        return to_dataset(self, label, input_context)

    def to_torch(self, *, pin_memory: bool = True) -> Any:
        """These batches as a loader for PyTorch or Lightning: flat dicts of tensors.

        A pass is one epoch, and the next pass is the next, or the one that `set_epoch` names.
        `state_dict` and `load_state_dict` resume it exactly. Unless `host` and `hosts` were given,
        each process of `torch.distributed` gets its own rows of every step.

        Args:
            pin_memory: Whether tensors are pinned where there is a GPU, for asynchronous copies.
        """
        from nsynth_windowed.read.to_torch import TorchBatches

        return TorchBatches(self, pin_memory)
