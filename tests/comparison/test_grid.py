"""Whole comparisons."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from training.jobs import contents, metrics_of, tiny_config, tiny_flags, tiny_ppo, write_series

from samu_jax import training
from samu_jax.comparison import compare, read_records
from samu_jax.comparison.workers import open_workers
from samu_jax.errors import UserError
from samu_jax.models.registry import CELLS as CELLS_BY_NAME
from samu_jax.models.registry import CellEntry

CELLS = ["none", "samu:groups=2"]
TUNE = {"optimizer.learning_rate": [1e30, 1e-7, 0.03]}
COMMAND = [sys.executable, "-c", "from samu_jax.comparison import cli; cli.main()"]
two_jobs = pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs two cores, on Linux"
)


def regression(folder, **settings):
    train = write_series(folder / "a.ts", 40, 0, regression=True)
    return tiny_config(data__train=train, data__test="", seed=5, steps=8, **settings)


def run_files(folder):
    return {name: data for name, data in contents(folder).items() if "seed-" in name}


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("comparison")
    compare(regression(folder), folder / "grid", CELLS, 2, TUNE)
    return folder / "grid"


@pytest.mark.thorough
def test_each_score_is_that_of_a_plain_run_with_the_best_trial_s_settings(compared, tmp_path):
    records = [r for r in read_records(compared / "comparison.csv") if r.cell == "samu:groups=2"]
    trials, scored = records[:3], records[3:]
    assert [(r.purpose, r.seed) for r in records] == [("tuning", 4)] * 3 + [
        ("score", 5),
        ("score", 6),
    ]
    assert np.isnan([trials[0].validation, *(trial.test for trial in trials)]).all()
    assert trials[2].validation < trials[1].validation
    assert {run.tuned for run in scored} == {"learning_rate=0.03"}

    config = regression(tmp_path, model__groups=2, optimizer__learning_rate=0.03)
    config.seed = 6
    plain = training.train(config, tmp_path / "plain")
    expected = [
        plain[k] for k in ("validation_rmse", "test_rmse", "parameter_count", "state_bytes")
    ]
    assert scored[1][5:9] == pytest.approx(expected, rel=1e-5)
    assert scored[0].test != scored[1].test
    assert "`samu:groups=2`" in (compared / "comparison.md").read_text()


@pytest.mark.thorough
def test_test_scores_choose_nothing_and_more_seeds_train_only_those(compared, tmp_path):
    grid = shutil.copytree(compared, tmp_path / "grid")
    loser = grid / "none" / "learning_rate=1e-07" / "seed-4" / "result.json"
    loser.write_text(json.dumps(json.loads(loser.read_text()) | {"test_rmse": 0, "test_loss": 0}))
    before = run_files(grid)
    summaries = compare(regression(tmp_path), grid, ["none"], 3, TUNE)
    after = run_files(grid)
    assert {name: after[name] for name in before} == before
    added = {Path(name).parts[:3] for name in after.keys() - before.keys()}
    assert added == {("none", "learning_rate=0.03", "seed-7")}
    assert [run.seed for run in summaries[0].runs] == [5, 6, 7]


@pytest.mark.thorough
@pytest.mark.parametrize("change", ["model.width", "steps", "data.train"])
def test_runs_of_another_config_are_never_mixed_in(compared, tmp_path, change):
    config, before = regression(tmp_path), contents(compared)
    if change == "data.train":
        write_series(tmp_path / "a.ts", 40, 1, regression=True)
    else:
        config.update_from_flattened_dict({change: 16})
    with pytest.raises(UserError, match=change):
        compare(config, compared, ["gru"], 2, TUNE)
    assert contents(compared) == before


@pytest.mark.thorough
def test_ppo_trains_one_seed_a_run_and_is_tuned_on_its_validation_episodes(tmp_path):
    config = tiny_ppo(seeds=3, env__name="repeat_previous", steps=2)
    (summary,) = compare(config, tmp_path, ["none"], 2, {"ppo.clip": [0.1]})
    folder = tmp_path / "none" / "clip=0.1" / "seed-1"
    assert json.loads((folder / "result.json").read_text())["returns"] == [summary.runs[1].test]
    assert summary.runs[1].validation == metrics_of(folder)[-1]["validation_return"]


@pytest.mark.thorough
@two_jobs
def test_a_killed_command_leaves_no_job_behind_and_resumes(tmp_path):
    flags = ["--cells=none", "--seeds=2", "--jobs=2", "--config.checkpoint_every=150"]
    command = [
        *COMMAND,
        *tiny_flags(tmp_path),
        *flags,
        "--config.steps=900",
        "--config.eval_every=900",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as first:
        while not list(tmp_path.glob("none/*/checkpoints/150")):
            assert first.poll() is None
            time.sleep(0.02)
        first.send_signal(signal.SIGKILL)
        first.stderr.read()  # It ends when the jobs, which share it, have ended too.
    assert not list(tmp_path.glob("none/*/result.json"))

    table = subprocess.check_output(command, text=True)
    assert table == (tmp_path / "comparison.md").read_text()
    assert [row["step"] for row in metrics_of(tmp_path / "none/seed-0")] == list(range(1, 901))


def test_the_problem_itself_cannot_be_tuned(tmp_path):
    with pytest.raises(UserError, match="time_limit can't vary"):
        compare(tiny_ppo(), tmp_path, tune={"env.time_limit": [5, 50]})


def registered_cells(_):
    return set(CELLS_BY_NAME)


@pytest.mark.thorough
@two_jobs
def test_jobs_know_the_user_s_own_cells(monkeypatch):
    monkeypatch.setitem(CELLS_BY_NAME, "mine", CELLS_BY_NAME["gru"])
    with open_workers(2) as each:
        assert "mine" in next(each(registered_cells, [0]))
    monkeypatch.setitem(CELLS_BY_NAME, "mine", CellEntry(lambda size: None))
    with pytest.raises(UserError, match="a module of its own"), open_workers(2):
        pass


@pytest.mark.parametrize(
    ("changes", "arguments", "message"),
    [
        ({}, dict(cells=["samu", "transformer"]), "cell 'transformer' is not one of"),
        ({}, dict(cells=["samu", "samu:groups=3"]), "groups is 3, but must divide"),
        ({}, dict(cells=["samu:group=2"]), "did you mean model.groups"),
        ({}, dict(cells=["samu:groups=2.5"]), "must be of type int"),
        ({}, dict(cells=["samu:4"]), "must look like"),
        ({}, dict(cells=["gru", "gru"]), "each once"),
        ({}, dict(cells=["gru:groups=2"]), "gru has no setting groups"),
        ({}, dict(cells=["samu:groups=2"], tune={"model.groups": [1, 4]}), "both tuned and set"),
        ({}, dict(seeds=1), "an interval needs 2"),
        ({}, dict(seeds=10**9), "at most 10000 runs"),
        ({}, dict(jobs=10**6), "--jobs"),
        ({}, dict(tune={"seed": [1, 2]}), "seed can't vary"),
        ({}, dict(tune={"data.test_fraction": [0.1, 0.2]}), "can't vary"),
        ({}, dict(tune={"optimizer.learning_rate": [0.1, -1]}), "must be positive"),
        ({"data.validation_fraction": 0.0}, dict(tune=TUNE), "tuning needs validation data"),
        ({"data.test": "", "data.test_fraction": 0.0}, {}, "needs test data"),
    ],
)
def test_a_mistake_is_named_before_anything_trains(tmp_path, changes, arguments, message):
    with pytest.raises(UserError, match=message):
        compare(tiny_config(**changes), tmp_path / "grid", **arguments)
    assert not list(tmp_path.iterdir())
