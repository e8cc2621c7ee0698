"""The runs of a comparison, and their folders."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ml_collections import ConfigDict

from samu_jax.comparison import variants
from samu_jax.comparison.runs import Run
from samu_jax.comparison.variants import Settings
from samu_jax.errors import UserError
from samu_jax.paths import read_json
from samu_jax.training.config import OPTIONS, cell_spec, changed, settings_of, unused_by_cell
from samu_jax.training.config_files import refuse_unused
from samu_jax.training.fine_tuning import parent_record
from samu_jax.training.pretrained import refuse_replaced
from samu_jax.training.resuming import settled, with_lost_files
from samu_jax.training.run_folder import RunFolder, write_json
from samu_jax.training.tasks import checked_task

_MOST_RUNS = 10_000


class Grid:
    """Every run that a comparison may make. Making it checks them all, and compiles nothing."""

    def __init__(
        self,
        config: ConfigDict,
        path: Path,
        cells: Sequence[str],
        seeds: int,
        tune: Mapping[str, Sequence[Any]],
    ) -> None:
        checked_task(config)
        if seeds < 2:
            raise UserError(f"--seeds is {seeds}, but an interval needs 2 or more")
        if not cells or len(set(cells)) < len(cells):
            raise UserError("name some cells to compare, each once")
        if len(cells) * (seeds + math.prod(map(len, tune.values()))) > _MOST_RUNS:
            raise UserError(f"a comparison can have at most {_MOST_RUNS} runs")
        if RunFolder(path).holds_run:
            raise UserError(f"{path} holds a single run: use another --workdir")
        # One of PPO's runs would otherwise train several seeds, and share them with the next.
        self._config = changed(config, {"seeds": 1} if "seeds" in config else {})
        self._cells = {cell: variants.cell_settings(config, cell) for cell in cells}
        self.path, self.seeds = path, range(config.seed, config.seed + seeds)
        self.candidates = variants.candidates(config, self._cells, tune)
        self.tuned_cells = [cell for cell in cells if len(self.candidates[cell]) > 1]
        for cell, settings in self._cells.items():
            if both := settings.keys() & tune.keys():
                raise UserError(f"{min(both)} is both tuned and set by the cell {cell!r}")

        runs = [run for cell in cells for run in self.trials(cell)]
        runs += [
            self.run(cell, c, s)
            for cell in cells
            for c in self.candidates[cell]
            for s in self.seeds
        ]
        for run in runs:
            checked_task(run.config)
            try:
                cell_spec(run.config)
            except UserError as error:
                raise UserError(f"--cells has {run.config.model.cell}, but {error}") from error
        self._shared_file = path / "comparison.json"
        readable = with_lost_files(runs[0].config, runs[0].path)
        first = checked_task(config)(readable, *self._records(runs[0]))
        first.learner(first.config.steps).close()
        self.summary, self.score = first.summary(), first.score
        self.sign = 1 if first.higher_is_better else -1
        by_cell = [unused_by_cell(run.config) for run in runs]
        unused = {k: "none of the cells has it" for k in by_cell[0] if all(k in x for x in by_cell)}
        for tuned in () if self._shared_file.exists() else self.candidates[cells[0]]:
            refuse_unused(changed(config, tuned), unused | first.unused_settings())
        if "test" not in first.splits:
            raise UserError("a comparison needs test data: set data.test or data.test_fraction")
        if self.tuned_cells and "validation" not in first.splits:
            raise UserError("tuning needs validation data: raise config.data.validation_fraction")
        # A file may move; its contents are compared.
        self._shared = settings_of(self._config) | first.fingerprints()
        self._check_same_config()
        for run in runs:
            RunFolder(run.path).horizon_for(run.config)

    def _records(self, run: Run) -> tuple[Any, Any]:
        """Another config is refused below, for the comparison as a whole."""
        folder = RunFolder(run.path)
        return (folder.record(), None) if folder.holds_run else (None, parent_record(run.config))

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
        config = changed(self._config, self._cells[cell] | tuned | {"seed": seed})
        for key in variants.foreign_options(
            config.model.cell, settings_of(self._config), self._cells
        ):
            del config.model.cell_options[key.removeprefix(OPTIONS)]
        parts = cell.replace(":", "-"), variants.label(tuned).replace(" ", "-"), f"seed-{seed}"
        path = self.path.joinpath(*(quote(part, safe="=") for part in parts))
        refuse_replaced(config, self._cells[cell] | tuned, path)
        return Run(settled(config, path), path)

    def trials(self, cell: str) -> list[Run]:
        """On a seed that scores nothing, or the choice would pick that seed's luck as well."""
        candidates = self.candidates[cell] if cell in self.tuned_cells else []
        return [self.run(cell, tuned, (self.seeds.start - 1) % 2**32) for tuned in candidates]

    def tuned_settings(self, cell: str, run: Run) -> Settings:
        return {key: run.config[key] for key in self.candidates[cell][0]}
