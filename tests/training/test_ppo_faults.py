"""Environments that go wrong, and runs that an earlier format stored."""

import json
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toy_envs
from jobs import changed, metrics_of, tiny_ppo
from toy_envs import Simulator, register

from samu_jax import envs, training
from samu_jax.errors import NonFiniteError, UserError
from samu_jax.training.rl.learner import PPOLearner
from samu_jax.training.rl.moments import Moments
from samu_jax.training.rl.player import PolicyState
from samu_jax.training.rl.setting import Habits, open_player

pytestmark = pytest.mark.filterwarnings("ignore:.*WARN")  # Gymnasium's checker sees the faults too.


def small(name, **settings):
    sizes = dict(steps=2, eval_episodes=2, env__count=2, ppo__minibatches=1, model__cell="none")
    return tiny_ppo(env__name=name, **sizes | settings)


def play(config, weight=0.1):
    with open_player(config, Habits()) as player:
        shapes = jax.eval_shape(player.agent.initial_params, jax.random.key(0))
        params = jax.tree.map(lambda x: np.full((1, *x.shape), weight, np.float32), shapes)
        size = player.agent.observation_size
        moments = Moments(np.zeros(1), np.zeros((1, size)), np.ones((1, size)))
        return player.play(PolicyState(params, moments), jax.random.key(0)[None], 2, greedy=False)


def spoiled(method, age, value):
    """A simulator whose method returns this value at that age."""

    def replacement(self):
        return value if self.age == age else getattr(Simulator, method)(self)

    return register(type("Spoiled", (Simulator,), {method: replacement}))


@pytest.mark.parametrize(
    ("method", "age", "value", "cause"),
    [
        ("look", 0, np.float32([0, np.nan]), "an observation"),
        ("look", 2, np.float64([1e300, 0]), "an observation"),
        ("look", 5, np.float32([-np.inf, 0]), "an observation"),  # The episode's last
        ("pay", 2, np.nan, "a reward"),
    ],
)
def test_a_simulator_is_stopped_at_a_number_that_is_not_finite(method, age, value, cause):
    with pytest.raises(UserError, match=rf"{cause} of Toy\d+-v0 is not finite"):
        play(small(spoiled(method, age, value)))
    assert [(len(x.taken), x.closings) for x in Simulator.made] == [(age, 1)] * 2


@pytest.mark.parametrize(
    ("mask", "space", "message"),
    [
        ([0, 0, 0, 0], toy_envs.Doors.action_space, "allows no action"),
        ([1, 1, 1], toy_envs.Doors.action_space, "3 flags for 4 options"),
        ([1], Simulator.action_space, "continuous actions can't be masked"),
    ],
)
def test_a_mask_that_cannot_be_obeyed_stops_play(mask, space, message):
    class Locked(toy_envs.Doors):
        action_space = space

        def _look(self):
            return super()._look()[0], {"action_mask": np.int8(mask)}

    with pytest.raises(UserError, match=message):
        play(small(register(Locked)))


def test_a_hidden_entry_may_hold_anything():
    name = spoiled("look", 2, np.float32([0, np.nan]))
    assert play(small(name, env__observation_mask="1,0")).tolist() == [[5, 5]]


def test_a_step_that_returns_four_values_is_named():
    class Old(Simulator):
        def step(self, action):
            return super().step(action)[:4]

    with pytest.raises(UserError, match="must return from step"):
        play(small(register(Old, disable_env_checker=True)))


def test_a_diverged_policy_never_acts():
    with pytest.raises(NonFiniteError, match="policy's output is not finite"):
        play(small(register(Simulator)), weight=np.nan)
    assert not any(x.taken for x in Simulator.made)


class Leaky(envs.Environment):
    """Its third observation is NaN. It pays NaN for an action that is."""

    actions, time_limit = envs.Box(-1, 1, ()), 5

    def reset(self, key):
        return 0, 0.0

    def step(self, key, state, action):
        return state + 1, envs.Transition(jnp.where(state == 1, jnp.nan, 0), action, False)


def test_a_compiled_environment_is_named_in_training_and_in_play(monkeypatch):
    monkeypatch.setattr(toy_envs, "Leaky", Leaky, raising=False)
    learner = PPOLearner(small("toy_envs:Leaky"), 2)
    state = jax.jit(learner.initial_state)(0)
    with pytest.raises(UserError, match="an observation of Leaky is not finite"):
        learner.validate(state)
    metrics = jax.device_get(learner.update(state, 0)[1])
    assert not metrics["faults"].reward
    with pytest.raises(UserError, match="an observation of Leaky is not finite"):
        learner.summarize(metrics, 0)


@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
def test_every_copy_is_closed_after_an_error_midway(tmp_path, error):
    class Failing(Simulator):
        def pay(self):
            raise error

    with pytest.raises(error):
        training.train(small(register(Failing)), tmp_path)
    assert [x.closings for x in Simulator.made] == [1, 1, 1]


def test_every_copy_is_closed_when_the_learner_cannot_be_made():
    def only_once():
        assert not Simulator.made, "the port is taken"
        return Simulator()

    with pytest.raises(UserError, match="AssertionError: the port is taken"):
        PPOLearner(small(register(only_once)), 2)
    assert [x.closings for x in Simulator.made] == [1]
    with pytest.raises(UserError, match="observation_mask"):
        PPOLearner(small(register(Simulator), env__observation_mask="1"), 2)
    assert [x.closings for x in Simulator.made] == [1]


def test_a_run_resumes_its_episodes_and_closes_every_copy(tmp_path, caplog):
    config = small(register(Simulator), env__time_limit=20)
    training.train(config, tmp_path)
    training.train(changed(config, steps=3), tmp_path)
    assert "anew" not in caplog.text
    assert metrics_of(tmp_path)[-1]["return"] == 20  # 16 of its steps came before the resume.
    training.evaluate(tmp_path)
    assert [x.closings for x in Simulator.made] == [1] * 11


def test_a_gymnasium_run_of_format_2_evaluates_and_resumes_as_it_did(tmp_path):
    """The folder is frozen. The last numbers are those that its own code gave on resuming.

    They are far below 0, since the run goes on ignoring its environment's masks.
    """
    run = shutil.copytree(Path(__file__).parent / "run_format_2/ppo_gymnasium", tmp_path / "run")
    stored = json.loads((run / "result.json").read_text())
    assert training.evaluate(run)["returns"] == stored["returns"]
    config = training.ppo_config()
    config.update(json.loads((run / "config.json").read_text()) | {"steps": 3})
    assert training.train(config, run)["returns"] == [-466.5]
    assert metrics_of(run)[-1]["loss"] == pytest.approx(0.0990435, rel=1e-4)
    assert training.evaluate(run)["returns"] == [-466.5]
