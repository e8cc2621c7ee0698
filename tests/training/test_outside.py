"""Cells and tasks from the user's own module. The docs' examples run in test_walkthroughs.py."""

import functools
import json
import shutil
import sys
from pathlib import Path

import flax.linen as nn
import numpy as np
import pytest
from jobs import changed, tiny_config

import samu_jax
from samu_jax import training
from samu_jax.comparison import compare
from samu_jax.comparison.grid import Grid
from samu_jax.errors import UserError
from samu_jax.training import cli
from samu_jax.training.config import cell_spec


class Steered(samu_jax.SAMUCell):
    note: str = ""
    is_loud: bool = False
    kernel_init: object = nn.with_partitioning(nn.initializers.lecun_normal(), (None, "model"))


class Untraced(samu_jax.LinearCell):
    features: int
    gamma: float = 0.5
    reals_per_unit = 2


class Mean(training.Supervised):
    settings = training.Supervised.settings | {
        "data": training.Setting("", "Numbers.", is_file=True)
    }
    score, higher_is_better = "closeness", True
    model = nn.Dense(1)

    @functools.cached_property
    def numbers(self):
        return np.loadtxt(self.config.data, np.float32).reshape(-1, 1)

    def metadata(self):
        return {"count": len(self.numbers)}

    def batch(self, step):
        return self.numbers, 2 * self.numbers

    def loss(self, params, batch, key):
        return ((self.outputs(params, batch[0]) - batch[1]) ** 2).mean()

    def scores(self, params, split):
        return {"closeness": -self.loss(params, self.batch(0), None)}


class Unfinished(training.Supervised):
    model = None


def spec_of(cell, **options):
    config = tiny_config(model__cell=cell, model__groups=2)
    config.model.cell_options.update(options)
    return cell_spec(config)


def test_a_cell_gets_its_own_options_and_those_of_the_cell_that_it_extends():
    cell = spec_of("test_outside:Steered", note="hello").build()
    assert (type(cell), cell.modes, cell.groups, cell.note) == (Steered, 4, 2, "hello")
    cell = spec_of("test_outside:Untraced").build()
    assert (cell.features, cell.gamma) == (4, 0.5)
    assert spec_of("flax.linen:LSTMCell").state_bytes == 2 * spec_of("lstm").state_bytes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            "--config.model.cell=test_outside:Untraced --config.model.cell_options.gama=1",
            "no option gama; it has .*gamma",
        ),
        ("--config.model.cell=test_outside:Steered --config.model.cell_options.is_loud=no", "bool"),
        ("--config.model.cell_options.groups=2", r"set config\.model\.groups"),
        ("--config.model.cell=test_outside:Mean", "not a subclass of samu_jax.LinearCell"),
        ("--config.model.cell=nowhere:Cell", "PYTHONPATH"),
        ("--config=stream --config.model.cell=test_outside:Untraced", "with a tracer"),
        ("--config.task=test_outside:Unfinished", "must define batch, loss, scores"),
        ("--config=test_outside:Mean --config.data=absent", "No such file"),
    ],
)
def test_a_mistake_ends_in_one_line(tmp_path, monkeypatch, arguments, message):
    monkeypatch.setattr(sys, "argv", ["train", f"--workdir={tmp_path / 'run'}", *arguments.split()])
    with pytest.raises(SystemExit, match=f"^error: .*{message}"):
        cli.train_main()
    assert not (tmp_path / "run").exists()


def test_an_option_is_tuned_only_for_the_cells_that_have_it(tmp_path):
    cells, tune = ["samu", "test_outside:Steered:groups=2"], {"model.cell_options.note": ["a", "3"]}
    grid = Grid(tiny_config(), tmp_path, cells, 2, tune)
    assert grid.tuned_cells == cells[1:]
    built = [cell_spec(grid.run(cells[1], x, 0).config).build() for x in grid.candidates[cells[1]]]
    assert [(cell.note, cell.groups) for cell in built] == [("a", 2), ("3", 2)]
    with pytest.raises(UserError, match="has no option note"):
        Grid(tiny_config(), tmp_path, ["samu"], 2, tune)


def test_a_task_is_compared_by_its_own_score_and_loads_without_its_file(tmp_path, monkeypatch):
    monkeypatch.setattr("samu_jax.comparison.runs._TIMED_SECONDS", 0)
    np.savetxt(tmp_path / "a.txt", [1, -2, 3, -1])
    config = changed(
        training.load_config("test_outside:Mean"), data=str(tmp_path / "a.txt"), steps=60
    )
    tune = {"optimizer.learning_rate": [1e-6, 0.3]}
    (summary,) = compare(config, tmp_path / "grid", ["none"], 2, tune)
    assert (summary.runs[0].score, summary.runs[0].tuned) == ("closeness", "learning_rate=0.3")

    run = tmp_path / "grid/none/learning_rate=0.3/seed-0"
    assert training.evaluate(run)["test_closeness"] == summary.runs[0].test
    np.savetxt(tmp_path / "a.txt", [1, -2, 3, 0])
    with pytest.raises(UserError, match="has changed"):
        training.evaluate(run)
    monkeypatch.setattr(Mean, "splits", {"validation"})
    with pytest.raises(UserError, match="no test data"):
        training.evaluate(run)
    (tmp_path / "a.txt").unlink()
    assert training.load(run).task.stored["count"] == 4
    assert training.load(run).predict(np.float32([[5]])) == pytest.approx(10, rel=0.1)


def test_a_partitioned_cell_trains_and_must_keep_its_options_in_fine_tuning(tmp_path):
    config = tiny_config(model__cell="test_outside:Steered")
    config.model.cell_options.is_loud = True
    assert training.train(config, tmp_path / "a")["step"] == 4
    config = tiny_config(model__cell="test_outside:Steered", init_from=str(tmp_path / "a"))
    with pytest.raises(UserError, match=r"is_loud is True in .* but None here"):
        training.train(config, tmp_path / "b")


@pytest.mark.parametrize("key", ["task", "cell"])
def test_no_code_runs_from_a_run_folder(tmp_path, monkeypatch, key):
    run = shutil.copytree(Path(__file__).parent / "run_format_2/series", tmp_path / "run")
    (run / "planted.py").write_text("raise SystemExit('it ran')")
    monkeypatch.syspath_prepend(run)
    config = json.loads((run / "config.json").read_text())
    (config if key == "task" else config["model"])[key] = "planted:Class"
    (run / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match="lies in the run folder"):
        training.load(run)
