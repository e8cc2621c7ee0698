"""Resuming, and everything else that must not lose or mix up a run."""

import io
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import chex
import filelock
import jax
import numpy as np
import pytest
from jobs import (
    KILL_AT_RENAME,
    contents,
    metrics_of,
    saved_state,
    tiny_config,
    tiny_flags,
    write_series,
)
from orbax.checkpoint import v1 as ocp

from samu_jax import training
from samu_jax.errors import UserError
from samu_jax.training.checkpoints import Checkpoints, read_latest
from samu_jax.training.supervised import SupervisedLearner


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("uninterrupted")
    training.train(tiny_config(), workdir)
    return workdir


@pytest.fixture
def run(uninterrupted, tmp_path):
    return shutil.copytree(uninterrupted, tmp_path / "run")


@pytest.mark.parametrize(
    "moment",
    [
        "checkpoints/4",
        *(
            pytest.param(x, marks=pytest.mark.thorough)
            for x in ("config.json", "checkpoints/2", "result.json")
        ),
    ],
)
def test_a_killed_run_resumes_to_the_same_bits(uninterrupted, tmp_path, moment):
    command = [sys.executable, "-c", KILL_AT_RENAME, moment, *tiny_flags(tmp_path)]
    assert subprocess.run(command).returncode == -signal.SIGKILL
    if moment == "checkpoints/4":
        assert training.evaluate(tmp_path)["step"] == 2
        with (tmp_path / "metrics.jsonl").open("a") as file:
            file.write('{"step": 5, "lo')
    training.train(tiny_config(), tmp_path)
    chex.assert_trees_all_equal(saved_state(tmp_path, 4), saved_state(uninterrupted, 4))
    assert metrics_of(tmp_path) == metrics_of(uninterrupted)
    assert sorted(path.name for path in (tmp_path / "checkpoints").iterdir()) == ["2", "4"]


def test_more_steps_continue_on_the_stored_schedule(run):
    before = metrics_of(run)
    assert training.train(tiny_config(steps=6), run)["step"] == 6
    rows = metrics_of(run)
    assert rows[:4] == before
    floor = 0.01 * tiny_config().optimizer.learning_rate
    assert [row["learning_rate"] for row in rows[4:]] == pytest.approx([floor, floor])


def test_another_config_is_refused_by_its_keys(run):
    before = contents(run)
    with pytest.raises(UserError, match=r"model\.cell is 'samu' there and 'gru' here; seed is 0"):
        training.train(tiny_config(model__cell="gru", seed=1), run)
    with pytest.raises(UserError, match="steps is 4 there and 3 here"):
        training.train(tiny_config(steps=3), run)
    assert contents(run) == before


def test_data_may_move_but_not_change(tmp_path):
    def config(name, seed):
        return tiny_config(data__train=write_series(tmp_path / name, 20, seed), data__test="")

    result = training.train(config("a.ts", 0), tmp_path / "run")
    assert training.train(config("b.ts", 0), tmp_path / "run")["test_loss"] == result["test_loss"]
    assert training.evaluate(tmp_path / "run", tmp_path / "a.ts")["step"] == 4
    with pytest.raises(UserError, match=r"data\.train held other data"):
        training.train(config("b.ts", 1), tmp_path / "run")


def test_too_many_steps_can_be_taken_back(run, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    first = (run / "result.json").read_text()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(SupervisedLearner, "update", interrupt)
        training.train(tiny_config(steps=60_000), run)
    assert not (run / "result.json").exists()
    (run / "metrics.jsonl").unlink()  # Nor does a lost log stop a resume.
    assert training.train(tiny_config(steps=6), run)["step"] == 6
    assert (run / "result-4.json").read_text() == first
    with pytest.raises(UserError, match="steps is 6 there and 5 here"):
        training.train(tiny_config(steps=5), run)


@pytest.mark.parametrize("name", ["config.json", "run.json", "metrics.jsonl"])
def test_another_programs_files_are_left_alone(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(UserError, match=name):
        training.train(tiny_config(), tmp_path)
    assert contents(tmp_path) == {name: b"{}"}


def test_a_second_trainer_is_kept_out(run):
    with filelock.FileLock(run / ".lock"), pytest.raises(UserError, match="another process"):
        training.train(tiny_config(steps=6), run)


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_checkpoint(
    uninterrupted, tmp_path, monkeypatch
):
    update = SupervisedLearner.update

    def poisoned(self, state, step):
        if step == 3:  # The update that would be saved as step 4.
            state["params"]["head"]["bias"] += np.nan
        return update(self, state, step)

    monkeypatch.setattr(SupervisedLearner, "update", poisoned)
    with pytest.raises(
        training.NonFiniteError, match=r"loss is not finite at step 4.*step 2 is kept"
    ):
        training.train(tiny_config(), tmp_path)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["2"]
    chex.assert_trees_all_equal(saved_state(tmp_path, 2), saved_state(uninterrupted, 2))
    assert not (tmp_path / "result.json").exists()


def test_eval_needs_a_moved_folder_alone_and_leaves_it_as_it_is(run):
    before = contents(run)
    result = json.loads(before["result.json"])
    assert training.evaluate(run)["test_loss"] == result["test_loss"]
    other = training.evaluate(run, implementation="associative")
    assert other["test_loss"] == pytest.approx(result["test_loss"])
    assert contents(run) == before


def test_eval_names_what_is_wrong_with_a_folder(run):
    for path in (run / "checkpoints" / "4" / "params").rglob("*.ocdbt"):
        path.write_bytes(b"damaged")
    with pytest.raises(UserError, match=r"checkpoints/4 is damaged.*Move it away"):
        training.evaluate(run)
    shutil.rmtree(run / "checkpoints" / "4")
    assert training.evaluate(run)["step"] == 2
    (run / "config.json").write_text(tiny_config(model__width=9).to_json())
    with pytest.raises(UserError, match=r"not of the model in config\.json"):
        training.evaluate(run)
    shutil.rmtree(run / "checkpoints")
    with pytest.raises(UserError, match="no checkpoint yet"):
        training.evaluate(run)
    (run / "run.json").write_text('{"format_version": 99}')
    with pytest.raises(UserError, match="format version 99"):
        training.evaluate(run)


@pytest.mark.parametrize(
    "name", ["a[1]", "a*", "a**", "a?", "a\\b", "gs:", "a.__lock", "a\udcff", "%20 #|{é}$HOME\n"]
)
def test_checkpoints_stay_whole_and_in_place_under_any_name(tmp_path, name):
    def state(step):
        return {"params": {"w": np.full(3, step, np.float32)}}

    # As a pattern, the name would match this unfinished checkpoint of another run.
    other = tmp_path / "a1/checkpoints/3.orbax-checkpoint-tmp/params/ocdbt.process_1"
    other.mkdir(parents=True)
    (tmp_path / name).mkdir()
    folder = tmp_path / name / "checkpoints"
    for step in 1, 2, 3:
        Checkpoints(folder).save(step, state(step))
    assert {path.name for path in tmp_path.iterdir()} == {"a1", name}
    assert {path.name for path in folder.iterdir()} == {"2", "3"}
    chex.assert_trees_all_equal(read_latest(folder, state(0)), (3, state(3)))
    moved = folder.rename(tmp_path / "moved")
    chex.assert_trees_all_equal(read_latest(moved, state(0)), (3, state(3)))


def test_a_run_resumes_and_reports_in_a_folder_with_special_characters(run, capsys, monkeypatch):
    monkeypatch.chdir(run.parent)
    Path("s3:").mkdir()
    run = run.rename("s3:/sweep[1] :a: **\\")
    result = training.train(tiny_config(steps=6), run)
    assert f"Resuming {run} from step 4" in capsys.readouterr().err
    assert len(list(run.glob("events.out.tfevents.*"))) == 2
    run = run.rename("caf\udce9")  # In Latin-1
    monkeypatch.setattr(sys, "stderr", io.StringIO())  # pytest's own can't encode it.
    assert training.train(tiny_config(steps=6), run) == result | {"workdir": str(run)}
    assert training.evaluate(run, report=True)["test_loss"] == result["test_loss"]


@pytest.mark.parametrize("fault", ["file", "values"])
def test_a_checkpoint_that_cannot_be_read_back_never_counts(run, monkeypatch, fault):
    save, before = ocp.training.Checkpointer.save_checkpointables, contents(run / "checkpoints")

    def lossy(self, step, state):
        save(self, step, jax.tree.map(np.zeros_like, state) if fault == "values" else state)
        if fault == "file":
            (self.directory / str(step) / "params" / "manifest.ocdbt").unlink()

    monkeypatch.setattr(ocp.training.Checkpointer, "save_checkpointables", lossy)
    with pytest.raises(UserError, match="step 6 could not be saved"):
        training.train(tiny_config(steps=8), run)
    assert contents(run / "checkpoints") == before


def test_an_empty_array_is_saved(tmp_path):
    state = {"play": [np.zeros((3, 0, 2), np.int32), np.ones(2, np.float32)]}
    Checkpoints(tmp_path).save(1, state)
    chex.assert_trees_all_equal(read_latest(tmp_path, state)[1], state, strict=True)


@pytest.mark.parametrize("torn", [b'{"step": 2, "lo', b"\0\0\xff", b"2"])
def test_a_torn_line_of_metrics_does_not_stop_a_resume(run, torn):
    first, _, *rest = (run / "metrics.jsonl").read_bytes().splitlines()
    (run / "metrics.jsonl").write_bytes(b"\n".join([first, torn, *rest, b""]))
    training.train(tiny_config(), run)
    assert [row["step"] for row in metrics_of(run)] == [1, 3, 4]


def test_a_state_saved_from_four_devices_is_restored_on_one(tmp_path):
    mesh = jax.sharding.Mesh(jax.devices("cpu"), "batch")
    values = jax.device_put(np.arange(8.0), jax.NamedSharding(mesh, jax.P("batch")))
    Checkpoints(tmp_path).save(1, {"params": {"w": values}})
    script = """
import pathlib, sys, jax
from samu_jax.training.checkpoints import read_latest
shapes = {"params": {"w": jax.ShapeDtypeStruct((8,), "float32")}}
_, state = read_latest(pathlib.Path(sys.argv[1]), shapes)
print(jax.device_count(), state["params"]["w"].tolist())
"""
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    assert (len(values.devices()), printed.strip()) == (4, f"1 {values.tolist()}")


def test_a_stored_run_of_format_1_evaluates_and_resumes(tmp_path):
    """The folder is frozen: if this fails, migrate the format, and leave the folder as it is."""
    run = shutil.copytree(Path(__file__).parent / "run_format_1", tmp_path / "run")
    stored = json.loads((run / "result.json").read_text())
    assert training.evaluate(run)["test_loss"] == pytest.approx(stored["test_loss"], rel=1e-5)
    config = training.series_config()
    config.update(json.loads((run / "config.json").read_text()) | {"steps": stored["step"] + 1})
    result = training.train(config, run)
    assert result["test_loss"] == pytest.approx(stored["test_loss"], rel=0.01)
    assert training.evaluate(run)["test_loss"] == result["test_loss"]


@pytest.mark.parametrize("task", ["series", "forecast", "text"])
def test_a_stored_run_of_format_3_gives_the_outputs_that_it_gave(task):
    folder = Path(__file__).parent / "run_format_3" / task
    saved, run = np.load(folder / "example.npz"), training.load(folder)
    found = run.predict_proba(saved["x"]) if task == "series" else run.predict(saved["x"])
    np.testing.assert_allclose(found, saved["y"], atol=1e-3)


@pytest.mark.thorough
@pytest.mark.parametrize("task", ["series", "stream", "text", "memory", "ppo"])
def test_a_stored_run_of_format_2_evaluates_and_resumes(tmp_path, task):
    run = shutil.copytree(Path(__file__).parent / "run_format_2" / task, tmp_path / "run")
    score = "mean_return" if task == "ppo" else "test_loss"
    stored = json.loads((run / "result.json").read_text())[score]
    assert training.evaluate(run)[score] == pytest.approx(stored, rel=1e-4)
    config = training.tasks.TASKS[task].default_config()
    config.update(json.loads((run / "config.json").read_text()) | {"steps": 3})
    assert training.train(config, run)[score] == pytest.approx(stored, rel=0.01)
