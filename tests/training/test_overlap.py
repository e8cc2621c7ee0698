"""The loop runs ahead of its metrics and its checkpoints, and loses nothing by it."""

import threading

import jax
import numpy as np
import pytest
from jobs import metrics_of, saved_state, tiny_config, tiny_ppo

from samu_jax import training
from samu_jax.training import task, tasks
from samu_jax.training.checkpoints import Checkpoints
from samu_jax.training.history import History


class Counter(task.Learner):
    """Its parameter counts the updates. It notes when it is asked for what."""

    scan_shape, state_bytes, most_devices = (1, 1), 0, 1

    def __init__(self):
        self.calls, self.diverges_at, self.on_update = [], None, lambda step: None
        self._add = task.compile_update(
            lambda state, x: jax.tree.map(lambda w: w + x, (state, state["params"]))
        )

    def initial_state(self, seed):
        return {"params": {"count": np.zeros(1, np.float32)}}

    def update(self, state, step):
        self.calls.append(f"update {step + 1}")
        state, metrics = self._add(state, np.nan if step + 1 == self.diverges_at else 1.0)
        self.on_update(step + 1)
        return state, {"loss": metrics["count"][0]}

    def summarize(self, metrics, step):
        self.calls.append(f"read {step + 1}")
        return super().summarize(metrics, step)

    def validate(self, state):
        return {"validation_loss": float(state["params"]["count"][0])}

    def result(self, state):
        return {}


@pytest.fixture
def counter(monkeypatch):
    counter = Counter()
    monkeypatch.setattr(tasks.Series, "learner", lambda *_: counter)
    monkeypatch.setattr(History, "plot", lambda _: None)
    return counter


def saved_counts(workdir):
    steps = sorted(int(path.name) for path in (workdir / "checkpoints").iterdir())
    return {step: saved_state(workdir, step)["params"]["count"].item() for step in steps}


def test_an_update_is_queued_before_the_last_ones_metrics_are_read(counter, tmp_path):
    training.train(tiny_config(steps=5, eval_every=3, checkpoint_every=9), tmp_path)
    assert ", ".join(counter.calls) == (
        "update 1, update 2, read 1, update 3, read 2, read 3, update 4, update 5, read 4, read 5"
    )
    rows = [(row["step"], row["loss"], row.get("validation_loss")) for row in metrics_of(tmp_path)]
    assert rows == [(1, 1, None), (2, 2, None), (3, 3, 3), (4, 4, None), (5, 5, 5)]


def test_a_simulator_never_gets_an_update_after_a_non_finite_one(counter, tmp_path):
    counter.steps_on_host, counter.diverges_at = True, 2
    with pytest.raises(training.NonFiniteError, match="at step 2;"):
        training.train(tiny_config(eval_every=9, checkpoint_every=9), tmp_path)
    assert counter.calls == ["update 1", "read 1", "update 2", "read 2"]


@pytest.mark.parametrize(("name", "on_host"), [("toy_envs:Clock", 0), ("gymnasium:CartPole-v1", 1)])
def test_gymnasium_steps_on_the_host(name, on_host):
    assert tasks.PPO(tiny_ppo(env__name=name)).learner(1).steps_on_host == on_host


@pytest.mark.parametrize("step", [4, 5, 6, 7])
def test_the_first_non_finite_step_is_named_and_nothing_from_it_on_is_kept(counter, tmp_path, step):
    counter.diverges_at, kept = step, (step - 1) // 3 * 3
    with pytest.raises(training.NonFiniteError, match=f"at step {step}; .* step {kept} is kept"):
        training.train(tiny_config(steps=7, eval_every=9, checkpoint_every=3), tmp_path)
    assert saved_counts(tmp_path) == {3: 3, kept: kept}
    assert [row["step"] for row in metrics_of(tmp_path)] == list(range(1, step))


def test_training_goes_on_while_a_checkpoint_is_written(counter, tmp_path, monkeypatch):
    save, has_gone_on = Checkpoints.save, threading.Event()

    def held_back(self, step, state):
        assert has_gone_on.wait(60)
        save(self, step, state)

    monkeypatch.setattr(Checkpoints, "save", held_back)
    counter.on_update = lambda step: step == 4 and has_gone_on.set()
    training.train(tiny_config(), tmp_path)
    assert saved_counts(tmp_path) == {2: 2, 4: 4}


@pytest.mark.parametrize("failing", [2, 4])
def test_a_failed_save_stops_the_run_before_its_result(counter, tmp_path, monkeypatch, failing):
    def save(self, step, state):
        if step == failing:
            raise OSError("No space left on device")

    monkeypatch.setattr(Checkpoints, "save", save)
    with pytest.raises(OSError, match="No space"):
        training.train(tiny_config(), tmp_path)
    assert not (tmp_path / "result.json").exists()
