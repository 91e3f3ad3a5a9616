"""Reads the steps of a run: which windows they have, where those lie, and what is done to them.

Each NumPy call and each request has a fixed cost, so work is done for several steps at a time. A
*chunk* is the steps whose samples are read together. A *stretch* is the steps whose order is worked
out together, and whose records, if they are streamed, are fetched together.
"""

import os
import threading
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from nsynth_windowed.plan.energy import rms_of, row_energy
from nsynth_windowed.plan.order import Blocks
from nsynth_windowed.read.augment import Changes
from nsynth_windowed.read.examples import PIECE_VALUES, Chosen
from nsynth_windowed.schema import Array
from nsynth_windowed.store.samples import Located
from nsynth_windowed.store.shards import Fetched
from nsynth_windowed.threads import cores

if TYPE_CHECKING:
    from nsynth_windowed.read.batches import Batches

_CHUNK_VALUES = 1 << 21
_MOST_CHUNK_ROWS = 4096
_STRETCH_ROWS = 1 << 13
_SCATTERED_STRETCH_ROWS = 512
_MOST_THREADS = 8
_JITTER_ATTEMPTS = 12


@dataclass(frozen=True)
class _Stretch:
    """The index of each of this host's rows in some steps, and their records if streamed."""

    first_step: int
    index: Array
    fetched: Fetched | None


class StepReader:
    """Reads any steps of a run, from any thread."""

    def __init__(self, batches: "Batches") -> None:
        self._run, self._examples = batches, batches.selection.examples
        split, rows = self._examples.split, batches.host_rows
        tracks = [name for name in batches.features if name in self._examples.tracks]
        can_stream = bool(tracks and split.shards and not batches.augment.jitter)
        self._is_streamed = can_stream and (split.is_remote or isinstance(batches.order, Blocks))
        if self._is_streamed and split.shards:
            split.shards.require_whole()
        self._values = split.require_window() * split.schema.audio.channels
        sizes = (self._examples.items(n) * self._examples.tracks[n].item_bytes for n in tracks)
        chunk_rows = min(_CHUNK_VALUES // max(1, sum(sizes) // 2), _MOST_CHUNK_ROWS)
        self.chunk_steps = max(1, chunk_rows // rows)
        self.threads = min(cores(), _MOST_THREADS)
        if isinstance(batches.order, Blocks):
            self._stretch_steps = batches.order.block_steps
        else:
            stretch_rows = _SCATTERED_STRETCH_ROWS if self._is_streamed else _STRETCH_ROWS
            self._stretch_steps = max(1, stretch_rows // rows)
        # Blocks begin anew with each epoch.
        self._per_epoch = -(-batches.steps_per_epoch // self._stretch_steps)
        self._stretches: dict[tuple[int, int], Future[_Stretch]] = {}

    @property
    def chunks(self) -> int:
        return -(-len(self._run) // self.chunk_steps)

    def read_chunk(self, number: int) -> dict[str, Array]:
        first, end_step = self._run.start_step + number * self.chunk_steps, self._run.end_step
        end = first + self.chunk_steps
        return self.read(range(first, end if end_step is None else min(end, end_step)))

    def read(self, steps: range) -> dict[str, Array]:
        """This host's rows of some steps, as one flat dict."""
        parts, step, rows = [], steps.start, self._run.host_rows
        while step < steps.stop:
            stretch = self._stretch_of(step)
            begin, end = step - stretch.first_step, steps.stop - stretch.first_step
            index = stretch.index[begin * rows : end * rows]
            parts.append((index, stretch.fetched, range(step, step + len(index) // rows)))
            step += len(index) // rows
        if not self._is_streamed:
            parts = [(np.concatenate([index for index, _, _ in parts]), None, steps)]
        batches = [
            self._read(index, fetched, self._positions(some)) for index, fetched, some in parts
        ]
        if len(batches) == 1:
            return batches[0]
        return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}

    def _positions(self, steps: range) -> Array:
        run = self._run
        own_rows = np.arange(run.host_rows) + run.host * run.host_rows
        return (np.arange(steps.start, steps.stop)[:, None] * run.batch_size + own_rows).ravel()

    def _stretch_of(self, step: int) -> _Stretch:
        epoch, place = divmod(step, self._run.steps_per_epoch)
        number, process = epoch * self._per_epoch + place // self._stretch_steps, os.getpid()
        # Threads may be in neighbouring stretches. A fork leaves those under way unfinished.
        for key in list(self._stretches):
            if key[0] != process or not number - 1 <= key[1] <= number + 2:
                self._stretches.pop(key, None)
        stretch = self._begin(number, in_background=False).result()
        if self._is_streamed and self._steps_of(number + 1):
            self._begin(number + 1, in_background=True)
        return stretch

    def _steps_of(self, number: int) -> range:
        epoch, place = divmod(number, self._per_epoch)
        epoch_start, end_step = epoch * self._run.steps_per_epoch, self._run.end_step
        first = epoch_start + place * self._stretch_steps
        end = min(first + self._stretch_steps, epoch_start + self._run.steps_per_epoch)
        return range(first, end) if end_step is None or first < end_step else range(0)

    def _begin(self, number: int, in_background: bool) -> Future[_Stretch]:
        """A stretch, which the first thread to ask for it makes."""
        own: Future[_Stretch] = Future()
        key = (os.getpid(), number)
        future = self._stretches.setdefault(key, own)

        def make() -> None:
            try:
                own.set_result(self._make_stretch(self._steps_of(number)))
            except BaseException as error:
                self._stretches.pop(key, None)
                own.set_exception(error)

        if future is own and in_background:
            threading.Thread(target=make).start()
        elif future is own:
            make()
        return future

    def _make_stretch(self, steps: range) -> _Stretch:
        run, shards = self._run, self._examples.split.shards
        index = run.order(self._positions(steps))
        index = index if run.ranking is None else run.ranking[index]
        fetched = None
        if self._is_streamed and shards:
            fetched = shards.fetch(run.selection.plan_rows(index))
        return _Stretch(steps.start, index, fetched)

    def _read(self, index: Array, fetched: Fetched | None, position: Array) -> dict[str, Array]:
        run, examples = self._run, self._examples
        chosen, rms, audio = run.selection.choose(index), None, None
        if run.augment.jitter:
            rms, audio = self._jitter(chosen, position)
        batch = examples.scalars(run.features, chosen)
        if rms is not None and "rms" in batch:
            batch["rms"] = rms
        if not examples.tracks.keys().isdisjoint(run.features):
            located = examples.split.locate(chosen.row, chosen.recording, chosen.start, fetched)
            batch |= examples.arrays(run.features, located)
        if "audio" in run.features:
            is_changed = run.normalize or run.augment.changes_samples
            if audio is None and not is_changed:
                batch["audio"] = examples.audio(located)
            elif audio is not None and examples.split.config.pcm:
                batch["audio"] = audio.reshape(len(audio), -1, *examples.tracks["audio"].shape)
            else:
                batch["audio"] = self._changed_audio(located, audio, chosen, position)
        if run.unmasked is not None:
            batch["mask"] = position < run.unmasked
        return batch

    def _stored_audio(self, chosen: Chosen, start: Array, rows: Array | slice) -> Array:
        split = self._examples.split
        located = split.locate(chosen.row[rows], chosen.recording[rows], start)
        return located.read(self._examples.tracks["audio"], split.require_window()).reshape(
            len(start), -1
        )

    def _jitter(self, chosen: Chosen, position: Array) -> tuple[Array | None, Array | None]:
        """Move the windows, and give their levels and stored samples if those had to be read.

        A window that lands too low or too high is drawn again, and in the end stays where it was.
        """
        run, split = self._run, self._examples.split
        own_start, grid = chosen.start, split.schema.grid
        room = split.length[chosen.recording] - split.require_window()
        chosen.start = run.augment.moved(own_start, room, position, 0) // grid * grid
        threshold, (least, most) = split.thresholds[chosen.recording], run.selection.rms_bounds
        if "rms" not in run.features and threshold.max() < 0 and (least, most) == (0, np.inf):
            return None, None
        audio = self._stored_audio(chosen, chosen.start, slice(None))
        energy, left = row_energy(audio), np.arange(len(audio))
        for attempt in range(1, _JITTER_ATTEMPTS + 1):
            rms = rms_of(energy[left], self._values)
            left = left[(energy[left] <= threshold[left]) | (rms < least) | (rms > most)]
            if not len(left):
                break
            start = own_start[left]
            if attempt < _JITTER_ATTEMPTS:
                start = run.augment.moved(start, room[left], position[left], attempt) // grid * grid
            chosen.start[left] = start
            audio[left] = again = self._stored_audio(chosen, start, left)
            energy[left] = row_energy(again)
        return rms_of(energy, self._values), audio

    def _changed_audio(
        self, located: Located, stored: Array | None, chosen: Chosen, position: Array
    ) -> Array:
        run, examples = self._run, self._examples
        track, window = examples.tracks["audio"], examples.items("audio")
        rows = located.rows(track, window) if stored is None else None
        changes = Changes(run.augment, run.normalize, position, self._values)
        audio = examples.empty_audio(len(position))
        flat, at_once = audio.reshape(len(audio), -1), max(1, PIECE_VALUES // self._values)
        for first in range(0, len(audio), at_once):
            piece = slice(first, first + at_once)
            if rows:
                changes.apply(rows.copy(first, piece.stop).view(track.dtype), flat[piece], piece)
            elif stored is not None:
                changes.apply(stored[piece], flat[piece], piece)
        if run.augment.noise_db is not None:
            inside = examples.split.length[chosen.recording] - chosen.start
            for row in np.flatnonzero(inside < window).tolist():
                audio[row, inside[row] :] = 0
        return audio
