"""Everything that a run writes down as it goes."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from samu_jax.training.checkpoints import Checkpoints
from samu_jax.training.history import History
from samu_jax.training.learner import Learner, State
from samu_jax.training.progress import Advance, show_progress
from samu_jax.training.run_folder import RunFolder, new_workdir


class Journal:
    def __init__(
        self, folder: RunFolder, checkpoints: Checkpoints, history: History, advance: Advance
    ) -> None:
        self.folder, self._checkpoints = folder, checkpoints
        self._history, self._advance = history, advance

    def record(self, step: int, metrics: dict[str, float], is_milestone: bool) -> None:
        self._history.append(step, metrics)
        self._advance(step, metrics, is_milestone)

    def save(self, step: int, state: State) -> None:
        self._history.sync()
        self._history.plot()
        self._checkpoints.save(step, state)

    def abandon(self) -> str:
        """Draws the curves so far, and says what is left of the run."""
        self._history.plot()
        last = self._checkpoints.latest_step()
        return (
            f"the checkpoint of step {last} is kept" if last else "no checkpoint had been saved yet"
        )


@contextlib.contextmanager
def open_journal(
    workdir: str | Path | None, config: ConfigDict, horizon: int, learner: Learner
) -> Iterator[tuple[Journal, int, Any]]:
    """Claims the folder. Also yields its last checkpoint's step and state, or 0 and None."""
    folder = RunFolder(workdir or new_workdir())
    with folder.claim(config, horizon, learner.metadata()):
        checkpoints = Checkpoints(folder.checkpoints, is_trainer=True)
        start = checkpoints.latest_step() or 0
        state = None
        if start:
            state = checkpoints.restore(start, jax.eval_shape(learner.initial_state, 0))
        with (
            contextlib.closing(History(folder, start)) as history,
            show_progress(folder.path, start, config.steps) as advance,
        ):
            yield Journal(folder, checkpoints, history, advance), start, state
