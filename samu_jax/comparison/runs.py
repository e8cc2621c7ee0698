"""One run of a comparison: training it, timing it, and reading its scores."""

import contextlib
import io
import math
import statistics
import time
from pathlib import Path
from typing import NamedTuple

import jax
from ml_collections import ConfigDict

from samu_jax.errors import NonFiniteError, UserError
from samu_jax.training import loop, resuming
from samu_jax.training.run_folder import RunFolder, write_atomically
from samu_jax.training.task import Learner, Task, parameter_count, seed_of
from samu_jax.training.tasks import checked_task

_TIMED_UPDATES, _TIMED_SECONDS = 5, 2.0  # At least this many, and for this long


class Scores(NamedTuple):
    validation: float = math.nan
    validation_loss: float = math.nan
    test: float = math.nan


class Cost(NamedTuple):
    parameters: int
    state_bytes: int
    seconds: float


class Run(NamedTuple):
    config: ConfigDict
    path: Path

    @property
    def divergence(self) -> Path:
        """Says why the run stopped. It would only stop there again."""
        return self.path / "diverged.txt"

    @property
    def is_over(self) -> bool:
        return self.divergence.exists() or RunFolder(self.path).result() is not None

    def finish(self) -> None:
        try:
            with contextlib.redirect_stderr(io.StringIO()):
                loop.run(self.config, self.path, refuses_unused=False)
        except NonFiniteError as error:
            write_atomically(self.divergence, f"{error}\n".encode())
        jax.clear_caches()  # They hold on to every learner, and its data.

    def scores(self, name: str) -> Scores | None:
        """None if the run diverged."""
        folder = RunFolder(self.path)
        if (result := folder.result()) is None:
            return None
        last = folder.rows()[-1:] or [{}]
        found = {"test_return": result.get("mean_return"), **last[0], **result}
        if f"test_{name}" not in result and name != "return":
            raise UserError(f"the task's score is {name!r}, which its scores() doesn't return")
        keys = f"validation_{name}", "validation_loss", f"test_{name}"
        return Scores(*(found.get(key, math.nan) for key in keys))

    def cost(self) -> Cost:
        """The time is that of a median update, times the number of updates."""
        with contextlib.closing(self.task().learner(self.config.steps)) as task:
            return self._cost_of(task)

    def task(self) -> Task:
        _, stored, parent, _ = resuming.records_for(self.config, self.path)
        config = resuming.with_lost_files(self.config, self.path)
        return checked_task(config)(config, stored, parent)

    def _cost_of(self, task: Learner) -> Cost:
        config = self.config
        spread = loop.spread_for(config, task)
        state = spread.everywhere(jax.jit(task.initial_state)(seed_of(config)))
        seconds = []
        for step in range(config.steps + 1):  # The first one compiles.
            start = time.perf_counter()
            with spread.in_force():
                state, _ = jax.block_until_ready(task.update(state, step))
            seconds.append(time.perf_counter() - start)
            if step >= _TIMED_UPDATES and sum(seconds[1:]) >= _TIMED_SECONDS:
                break
        jax.clear_caches()
        total = statistics.median(seconds[1:]) * config.steps
        return Cost(parameter_count(state["params"]), task.state_bytes, total)
