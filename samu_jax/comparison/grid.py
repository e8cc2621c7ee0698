"""Tunes each cell, trains it on each seed, times it, and writes the results."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ml_collections import ConfigDict

from samu_jax.comparison import presentation, variants
from samu_jax.comparison.records import SIGNS, Record, to_csv
from samu_jax.comparison.runs import Run
from samu_jax.comparison.statistics import Summary, summarize
from samu_jax.comparison.variants import Settings
from samu_jax.comparison.workers import open_workers
from samu_jax.errors import UserError
from samu_jax.paths import user_path
from samu_jax.training.config import settings_of
from samu_jax.training.learner import cell_spec
from samu_jax.training.run_folder import RunFolder, read_json, write_atomically, write_json
from samu_jax.training.tasks import checked_task

DEFAULT_CELLS = "samu", "rtu", "lru", "rglru", "mingru", "gru", "lstm", "none"
_MOST_RUNS = 10_000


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
    grid = _Grid(config, user_path(workdir), cells, seeds, tune or {})
    with open_workers(jobs) as each:
        grid.claim()
        trials = {cell: [grid.trial(cell, c) for c in grid.candidates] for cell in grid.tuned_cells}
        _finish(each, "Trial", [run for runs in trials.values() for run in runs])
        chosen = {cell: grid.candidates[_best(trials.get(cell, []))] for cell in cells}
        scored = {cell: [grid.run(cell, chosen[cell], s) for s in grid.seeds] for cell in cells}
        _finish(each, "Run", [run for runs in zip(*scored.values(), strict=True) for run in runs])
        print("Timing each cell alone.", file=sys.stderr)
        costs = {cell: next(each(Run.cost, runs[:1])) for cell, runs in scored.items()}

    names = {run.scores().name for runs in scored.values() for run in runs} - {""}
    if not names:
        raise UserError(f"every run diverged; {scored[cells[0]][0].divergence} says where")
    name, records = names.pop(), []
    for cell in cells:
        entries = [(run, "tuning") for run in trials.get(cell, [])]
        for run, purpose in entries + [(run, "score") for run in scored[cell]]:
            scores, tuned = run.scores(), variants.label(grid.tuned_settings(run))
            test = scores.test if purpose == "score" else math.nan
            identity = cell, tuned, purpose, run.config.seed, name
            records.append(Record(*identity, scores.validation, test, *costs[cell]))
    summaries = summarize(records)
    write_atomically(grid.path / "comparison.csv", to_csv(records))
    write_atomically(grid.path / "comparison.md", presentation.table(summaries).encode())
    write_atomically(grid.path / "comparison.png", presentation.plot({"": summaries}))
    return summaries


class _Grid:
    """Every run that a comparison may make. Making it checks them all, and compiles nothing."""

    def __init__(
        self,
        config: ConfigDict,
        path: Path,
        cells: Sequence[str],
        seeds: int,
        tune: Mapping[str, Sequence[Any]],
    ) -> None:
        task = checked_task(config)
        if seeds < 2:
            raise UserError(f"--seeds is {seeds}, but an interval needs 2 or more")
        if not cells or len(set(cells)) < len(cells):
            raise UserError("name some cells to compare, each once")
        if len(cells) * (seeds + math.prod(map(len, tune.values()))) > _MOST_RUNS:
            raise UserError(f"a comparison can have at most {_MOST_RUNS} runs")
        if RunFolder(path).holds_run:
            raise UserError(f"{path} holds a single run: use another --workdir")
        # One of PPO's runs would otherwise train several seeds, and share them with the next.
        self._config = variants.changed(config, {"seeds": 1} if "seeds" in config else {})
        self._cells = {cell: variants.cell_settings(config, cell) for cell in cells}
        self.path, self.seeds = path, range(config.seed, config.seed + seeds)
        self.candidates = variants.candidates(config, tune)
        self.tuned_cells = cells if len(self.candidates) > 1 else []
        for cell, settings in self._cells.items():
            if both := settings.keys() & tune.keys():
                raise UserError(f"{min(both)} is both tuned and set by the cell {cell!r}")

        runs = [self.trial(cell, c) for cell in self.tuned_cells for c in self.candidates]
        runs += [
            self.run(cell, c, s) for cell in cells for c in self.candidates for s in self.seeds
        ]
        for run in runs:
            checked_task(run.config)
            try:
                cell_spec(run.config)
            except UserError as error:
                raise UserError(f"--cells has {run.config.model.cell}, but {error}") from error
        first = task.learner(runs[0].config, config.steps)
        if "test" not in first.splits:
            raise UserError("a comparison needs test data: set data.test or data.test_fraction")
        if self.tuned_cells and "validation" not in first.splits:
            raise UserError("tuning needs validation data: raise config.data.validation_fraction")
        # A file may move; its contents are compared.
        self._shared = settings_of(self._config) | first.metadata()["fingerprints"]
        self._shared_file = path / "comparison.json"
        self._check_same_config()
        for run in runs:
            RunFolder(run.path).horizon_for(run.config)

    def claim(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        write_json(self._shared_file, self._shared)

    def _check_same_config(self) -> None:
        stored = read_json(self._shared_file) if self._shared_file.exists() else {}
        if differing := [key for key in stored if stored[key] != self._shared.get(key)]:
            raise UserError(
                f"{self.path} holds a comparison with another {' and '.join(differing)}: "
                "use another --workdir"
            )

    def run(self, cell: str, tuned: Settings, seed: int) -> Run:
        config = variants.changed(self._config, self._cells[cell] | tuned | {"seed": seed})
        parts = cell.replace(":", "-"), variants.label(tuned).replace(" ", "-"), f"seed-{seed}"
        return Run(config, self.path.joinpath(*(quote(part, safe="=") for part in parts)))

    def trial(self, cell: str, tuned: Settings) -> Run:
        """On a seed that scores nothing, or the choice would pick that seed's luck as well."""
        return self.run(cell, tuned, (self.seeds.start - 1) % 2**32)

    def tuned_settings(self, run: Run) -> Settings:
        return {key: run.config[key] for key in self.candidates[0]}


def _finish(each: Callable[..., Any], kind: str, runs: list[Run]) -> None:
    pending = [run for run in runs if not run.is_over]
    done, endings = len(runs) - len(pending), each(Run.finish, pending)
    if pending:
        print(f"{kind}s to train: {len(pending)} of {len(runs)}.", file=sys.stderr)
    for number, (run, _) in enumerate(zip(pending, endings, strict=True), done + 1):
        name, validation, *_ = run.scores()
        outcome = f"validation {name} {validation:.4g}" if name else "diverged"
        outcome = "done" if name and math.isnan(validation) else outcome
        print(f"{kind} {number}/{len(runs)}  {run.path}  {outcome}", file=sys.stderr)


def _best(trials: list[Run]) -> int:
    """By the validation score, then by the validation loss, then the first."""

    def rank(index: int) -> tuple[float, float]:
        name, validation, loss, _ = trials[index].scores()
        return (
            (-SIGNS[name] * validation, 0 if math.isnan(loss) else loss) if name else (math.inf, 0)
        )

    return min(range(len(trials)), key=rank, default=0)
