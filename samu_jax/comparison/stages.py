"""Tunes each cell, trains it on each seed, times it, and writes the results."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from samu_jax.comparison import presentation, variants
from samu_jax.comparison.grid import Grid
from samu_jax.comparison.records import Record, to_csv
from samu_jax.comparison.runs import Run, Scores
from samu_jax.comparison.statistics import Summary, summarize
from samu_jax.comparison.workers import open_workers
from samu_jax.errors import UserError, plain
from samu_jax.training.progress import show_data
from samu_jax.training.run_folder import local_workdir, write_atomically

DEFAULT_CELLS = "samu", "rtu", "lru", "rglru", "mingru", "gru", "lstm", "none"


def compare(
    config: ConfigDict,
    workdir: str | Path,
    cells: Sequence[str] = DEFAULT_CELLS,
    seeds: int = 3,
    tune: Mapping[str, Sequence[Any]] | None = None,
    jobs: int = 1,
) -> list[Summary]:
    """Writes `comparison.md`, `.png` and `.csv` in `workdir`, and keeps each run's folder there.

    The same call again resumes, and so does one with more cells, seeds or values to try.

    Args:
        config: Any task's. The seeds count up from its own.
        workdir: The comparison's folder.
        cells: Names, with any keys of `config.model`: `samu:groups=4`. The first is the baseline.
        seeds: How many runs score each cell.
        tune: Values to try for some settings, such as `{"optimizer.learning_rate": [0.01, 0.03]}`.
            Each cell tries every combination on one more seed, and keeps the best on validation.
        jobs: How many runs train at once, on a CPU.

    Raises:
        UserError: If the grid, the config, the data or the folder is at fault.
    """
    grid = Grid(config, local_workdir(workdir), cells, seeds, tune or {})
    with open_workers(jobs) as each:
        grid.claim()
        show_data(grid.summary)
        chosen = best_settings(grid, each)
        scored = {cell: [grid.run(cell, chosen[cell], s) for s in grid.seeds] for cell in cells}
        _finish(
            each, grid, "Run", [run for runs in zip(*scored.values(), strict=True) for run in runs]
        )
        print("Timing each cell alone.", file=sys.stderr)
        costs = {cell: next(each(Run.cost, runs[:1])) for cell, runs in scored.items()}

    if not any(run.scores(grid.score) for runs in scored.values() for run in runs):
        raise UserError(f"every run diverged; {scored[cells[0]][0].divergence} says where")
    records = []
    for cell in cells:
        entries = [(run, "tuning") for run in grid.trials(cell)]
        for run, purpose in entries + [(run, "score") for run in scored[cell]]:
            scores = run.scores(grid.score) or Scores()
            tuned = variants.label(grid.tuned_settings(cell, run))
            test = scores.test if purpose == "score" else math.nan
            identity = cell, tuned, purpose, run.config.seed, grid.score
            records.append(
                Record(*identity, scores.validation, test, *costs[cell])._replace(sign=grid.sign)
            )
    summaries = summarize(records)
    write_atomically(grid.path / "comparison.csv", to_csv(records))
    write_atomically(grid.path / "comparison.md", presentation.table(summaries).encode())
    write_atomically(grid.path / "comparison.png", presentation.plot({"": summaries}))
    return summaries


def best_settings(grid: Grid, each: Callable[..., Any] = map) -> dict[str, variants.Settings]:
    """Trains the trials that aren't done, and returns each cell's best candidate."""
    trials = {cell: grid.trials(cell) for cell in grid.candidates}
    _finish(each, grid, "Trial", [run for runs in trials.values() for run in runs])
    return {cell: grid.candidates[cell][_best(grid, runs)] for cell, runs in trials.items()}


def _finish(each: Callable[..., Any], grid: Grid, kind: str, runs: list[Run]) -> None:
    pending = [run for run in runs if not run.is_over]
    done, endings = len(runs) - len(pending), each(Run.finish, pending)
    if pending:
        print(f"{kind}s to train: {len(pending)} of {len(runs)}.", file=sys.stderr)
    for number, (run, _) in enumerate(zip(pending, endings, strict=True), done + 1):
        outcome = "diverged"
        if scores := run.scores(grid.score):
            is_validated = not math.isnan(scores.validation)
            outcome = f"validation {grid.score} {scores.validation:.4g}" if is_validated else "done"
        print(f"{kind} {number}/{len(runs)}  {plain(run.path)}  {outcome}", file=sys.stderr)


def _best(grid: Grid, trials: list[Run]) -> int:
    """By the validation score, then by the validation loss, then the first."""

    def rank(index: int) -> tuple[float, float]:
        if not (scores := trials[index].scores(grid.score)):
            return math.inf, 0
        loss = scores.validation_loss
        return -grid.sign * scores.validation, 0 if math.isnan(loss) else loss

    return min(range(len(trials)), key=rank, default=0)
