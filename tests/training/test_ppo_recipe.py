"""What an agent takes from its environment's episodes."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from jobs import changed

from samu_jax import training
from samu_jax.errors import UserError
from samu_jax.training.run_folder import RunFolder
from samu_jax.training.tasks import PPO


@pytest.mark.parametrize(
    ("settings", "length"),
    [
        ({"env__name": "repeat_first", "env__difficulty": "hard"}, 831),
        ({"env__name": "gymnasium:CartPole-v1"}, 500),
        ({"env__name": "gymnasium:CartPole-v1", "env__time_limit": 10**7}, 1024),
    ],
)
def test_the_rollout_and_the_time_scale_are_an_episodes(settings, length):
    config = PPO.resolved(changed(training.ppo_config(), **settings))
    assert (config.ppo.rollout, config.steps) == (length, 10**6 // (64 * length))
    assert config.checkpoint_every < config.steps
    cell = PPO(config).model.spec.build()
    assert (cell.time_scale, cell.activation_fn) == (length, None)
    assert PPO(changed(config, model__r_min=0.5)).model.spec.build().time_scale is None


def test_steps_and_total_steps_are_not_both_set(tmp_path):
    with pytest.raises(UserError, match="total_steps would have no effect"):
        training.train(changed(training.ppo_config(), steps=3, total_steps=99_999), tmp_path)


@pytest.mark.parametrize("cell", ["samu", "none"])
def test_an_agent_can_tell_the_first_step_from_a_fresh_state_alone(cell):
    agent = PPO(changed(training.ppo_config(), model__cell=cell, model__state_size=8)).model
    params, seen = jax.jit(agent.initial_params)(jax.random.key(0)), np.ones((2, 1, 4), np.float32)
    inputs = agent.initialize_carry((2,)), seen, np.array([[True], [False]])
    first, later = jax.jit(agent.apply)({"params": params}, *inputs)[2]
    assert abs(first - later) > 1e-3


def test_a_stored_run_resumes_under_a_config_whose_defaults_have_changed(tmp_path):
    run = shutil.copytree(Path(__file__).parent / "run_format_2/ppo", tmp_path / "run")
    config, stored = training.ppo_config(), json.loads((run / "config.json").read_text())
    config.update(stored)
    config = RunFolder(run).with_its_own_defaults(changed(config, steps=0, ppo__rollout=0))
    assert (config.model.activation, config.ppo.rollout) == ("relu", stored["ppo"]["rollout"])
    assert RunFolder(run).horizon_for(config) == stored["steps"]
    longer = changed(config, steps=0, total_steps=50_000_000)
    assert PPO.resolved(RunFolder(run).with_its_own_defaults(longer)).steps > 1000
