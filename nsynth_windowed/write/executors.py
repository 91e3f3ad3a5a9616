"""Two ways to map over a build's tasks. Tasks leave their results in the staging folder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from nsynth_windowed.errors import Error, UsageError, whole_number
from nsynth_windowed.progress import bar, say
from nsynth_windowed.threads import cores, thread_map

# More would only wait for the GIL, and use up open files.
_MOST_THREADS = 32


class Executor(Protocol):
    def run(
        self,
        title: str,
        task: Callable[[Any], object],
        items: Sequence[Any],
        sizes: Sequence[int],
        most_at_once: int | None = None,
    ) -> None:
        """Call `task` on each item, perhaps twice. `sizes` are the bytes that each will write."""


@dataclass(frozen=True)
class Threads:
    workers: int | None = None

    def __post_init__(self) -> None:
        if self.workers is not None:
            whole_number("workers", self.workers, 1)

    def run(
        self,
        title: str,
        task: Callable[[Any], object],
        items: Sequence[Any],
        sizes: Sequence[int],
        most_at_once: int | None = None,
    ) -> None:
        # Two per core keep the cores busy while some wait for the disk.
        workers = self.workers or min(2 * cores(), _MOST_THREADS)
        results = thread_map(task, items, min(workers, most_at_once or workers), ahead=16)
        with bar(title, sum(sizes), "B") as progress:
            for _, size in zip(results, sizes, strict=True):
                progress.update(size)


class BeamError(Error):
    """A pipeline failed for a reason that only Beam's log may show."""


class Beam:
    """Workers need this package, and the data folder and the source at the same paths."""

    def __init__(self, options: Any = None, runner: Any = None) -> None:
        """`options` are Beam's `PipelineOptions`, or "key=value,key=value" as TFDS takes them."""
        from apache_beam.options import pipeline_options

        if options is None or isinstance(options, str):
            flags = [f"--{o.strip().lstrip('-')}" for o in (options or "").split(",") if o.strip()]
            options = pipeline_options.PipelineOptions(flags)
        self._options = options
        runner = runner or options.view_as(pipeline_options.StandardOptions).runner or "Direct"
        name = runner if isinstance(runner, str) else type(runner).__name__
        name = name.lower().rpartition(".")[2].removesuffix("runner")
        if name == "prism" and not options.get_all_options().get("prism_location"):
            raise UsageError(
                "PrismRunner would download a binary. Give its prism_location, or use "
                "runner=FnApiRunner."
            )
        if name == "dask":
            from apache_beam.runners.dask.dask_runner import DaskOptions

            # By default, Dask would give up to 128 tasks to a single worker.
            dask = options.view_as(DaskOptions)
            if not dask.npartitions and not dask.partition_size:
                dask.partition_size = 1
        # Beam's default would try to download Prism before it fell back to this very runner.
        self._runner = "FnApiRunner" if name in ("direct", "switchingdirect") else runner

    def run(
        self,
        title: str,
        task: Callable[[Any], object],
        items: Sequence[Any],
        sizes: Sequence[int],
        most_at_once: int | None = None,
    ) -> None:
        import apache_beam as beam

        if not items:
            return
        say(f"{title}: {len(items):,} tasks on Beam.")
        try:
            pipeline = beam.Pipeline(self._runner, self._options)
        except ValueError as error:
            raise UsageError(f"Beam refuses its pipeline options: {error}") from None
        try:
            with pipeline:
                _ = pipeline | beam.Create(items) | beam.Map(_call, task)
        except (Error, OSError):
            raise
        except Exception as error:
            cause = str(error).strip().splitlines()[-1:]
            raise BeamError(
                f"{title} failed on Beam: {''.join(cause) or repr(error)}. Check that the workers "
                "have this package and see the same folders. Finished tasks are kept."
            ) from error


def _call(item: Any, task: Callable[[Any], object]) -> None:
    task(item)
