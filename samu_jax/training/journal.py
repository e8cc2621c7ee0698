"""Everything that a run writes down as it goes."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from samu_jax.training.checkpoints import Checkpoints
from samu_jax.training.history import History
from samu_jax.training.progress import Advance, show_data, show_progress
from samu_jax.training.run_folder import RunFolder, new_workdir
from samu_jax.training.task import Learner, Record, State


class Journal:
    """Checkpoints are written by a thread, one at a time, while training goes on."""

    def __init__(
        self, folder: RunFolder, checkpoints: Checkpoints, history: History, advance: Advance
    ) -> None:
        self.folder, self._checkpoints = folder, checkpoints
        self._history, self._advance = history, advance
        self._writer = ThreadPoolExecutor(1)
        self._saving: Future | None = None

    def record(self, step: int, metrics: dict[str, float], is_milestone: bool) -> None:
        if self._saving and self._saving.done():
            self._wait_for_save()
        self._history.append(step, metrics)
        self._advance(step, metrics, is_milestone)

    def save(self, step: int, state: State) -> None:
        self._wait_for_save()
        # A copy, since on a CPU the next update would write over a view.
        self._saving = self._writer.submit(self._write, step, jax.tree.map(np.array, state))

    def finish(self, result: dict[str, Any]) -> None:
        self._wait_for_save()
        self.folder.write_result(result)

    def abandon(self) -> str:
        """Draws the curves so far, and says what is left of the run."""
        self._wait_for_save()
        self._history.plot()
        last = self._checkpoints.latest_step()
        return (
            f"the checkpoint of step {last} is kept" if last else "no checkpoint had been saved yet"
        )

    def close(self) -> None:
        """A checkpoint that is under way is finished, even after an interrupt."""
        self._writer.shutdown()

    def _write(self, step: int, state: State) -> None:
        self._history.sync()
        self._history.plot()
        self._checkpoints.save(step, state)

    def _wait_for_save(self) -> None:
        """Raises whatever stopped it."""
        if self._saving:
            self._saving.result()
            self._saving = None


@contextlib.contextmanager
def open_journal(
    workdir: str | Path | None,
    config: ConfigDict,
    horizon: int,
    metadata: Record,
    files: dict[str, bytes],
    summary: dict[str, Any],
    learner: Learner,
) -> Iterator[tuple[Journal, int, Any]]:
    """Claims the folder. Also yields its last checkpoint's step and state, or 0 and None."""
    folder = RunFolder(workdir or new_workdir())
    with folder.claim(config, horizon, metadata, files):
        show_data(summary)
        checkpoints = Checkpoints(folder.checkpoints)
        start = checkpoints.latest_step() or 0
        state = None
        if start:
            state = checkpoints.restore(start, jax.eval_shape(learner.initial_state, 0))
        with (
            contextlib.closing(History(folder, start)) as history,
            show_progress(folder.path, start, config.steps) as advance,
            contextlib.closing(Journal(folder, checkpoints, history, advance)) as journal,
        ):
            yield journal, start, state
