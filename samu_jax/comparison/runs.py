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

from samu_jax.comparison.records import SIGNS
from samu_jax.training import NonFiniteError, loop
from samu_jax.training.learner import Learner, parameter_count, seed_of
from samu_jax.training.run_folder import RunFolder, write_atomically
from samu_jax.training.tasks import checked_task

_TIMED_UPDATES, _TIMED_SECONDS = 5, 2.0  # At least this many, and for this long


class Scores(NamedTuple):
    name: str = ""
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

    def scores(self) -> Scores:
        folder = RunFolder(self.path)
        if (result := folder.result()) is None:
            return Scores()
        found = folder.rows()[-1] | {k.replace("mean_", "test_"): v for k, v in result.items()}
        name = next(name for name in SIGNS if f"test_{name}" in found)
        keys = f"validation_{name}", "validation_loss", f"test_{name}"
        return Scores(name, *(found.get(key, math.nan) for key in keys))

    def cost(self) -> Cost:
        """The time is that of a median update, times the number of updates."""
        with contextlib.closing(self.learner()) as task:
            return self._cost_of(task)

    def learner(self) -> Learner:
        folder = RunFolder(self.path)
        stored = folder.record() if folder.holds_run else None
        return checked_task(self.config).learner(self.config, self.config.steps, stored)

    def _cost_of(self, task: Learner) -> Cost:
        config = self.config
        spread = loop.spread_for(task)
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
