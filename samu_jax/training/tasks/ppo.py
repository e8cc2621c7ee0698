"""Reinforcement learning, by recurrent PPO."""

import contextlib
import functools
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from samu_jax import envs, outside
from samu_jax.analysis import profile_model
from samu_jax.errors import UserError
from samu_jax.models import Agent
from samu_jax.training.config import changed
from samu_jax.training.findings import Findings, Returns
from samu_jax.training.rl.learner import PPOLearner, play_fresh, scores_of, seed_keys
from samu_jax.training.rl.player import Player, PolicyState
from samu_jax.training.rl.policy import Policy
from samu_jax.training.rl.setting import Habits, episode_length, open_player, unused_settings
from samu_jax.training.settings import (
    CREDIT,
    FORWARD,
    NOT_NEGATIVE,
    POSITIVE,
    PROPORTION,
    Setting,
    with_defaults,
)
from samu_jax.training.task import Metrics, State, Task

_PROFILED_SHAPE = 16, 512  # Environments, and steps in each
_ENCODER = (
    "'dense', 'conv' or like module:Class",
    lambda x: x in ("dense", "conv") or outside.is_outside(x),
)

_USUAL_ROLLOUT = 64


class PPO(Task):
    name, score, higher_is_better = "ppo", "return", True
    heads, learnt = ("policy", "log_scale"), ("params", "observations")
    settings = with_defaults(
        {
            **Task.settings,
            **FORWARD,
            **CREDIT,
            "seeds": Setting(
                3,
                "How many train side by side, from seed up. Each trains as it would alone.",
                POSITIVE,
            ),
            "steps": Task.settings["steps"]._replace(rule=NOT_NEGATIVE),
            "total_steps": Setting(
                1_000_000, "The environment steps for each seed, if steps is 0.", POSITIVE
            ),
            "eval_episodes": Setting(
                256, "The fresh episodes that score each seed at the end.", POSITIVE
            ),
            "env.name": Setting(
                "repeat_previous",
                "A built-in environment, gymnasium:ID, gymnax:ID, or your module:Class.",
            ),
            "env.difficulty": Setting("easy", "easy, medium or hard, for a built-in environment."),
            "env.count": Setting(64, "The environments that each seed plays at once.", POSITIVE),
            "env.observation_mask": Setting(
                "", "A 1 (shown) or 0 (hidden) for each entry of the flattened observation."
            ),
            "env.time_limit": Setting(
                0, "In place of the environment's own, unless 0.", NOT_NEGATIVE
            ),
            "model.encoder": Setting(
                "dense",
                "What reads the observation: dense, conv for images, or your module:Class.",
                _ENCODER,
            ),
            "ppo.rollout": Setting(
                0,
                "The steps in each environment for an update. With 0, an episode's.",
                NOT_NEGATIVE,
            ),
            "ppo.epochs": Setting(4, "Passes over each rollout.", POSITIVE),
            "ppo.minibatches": Setting(
                4,
                "In each pass. They must divide the environments; with real_time, the steps.",
                POSITIVE,
            ),
            "ppo.discount": Setting(
                0.99, "Of a reward, for each step that it lies ahead.", PROPORTION
            ),
            "ppo.gae_lambda": Setting(
                0.95, "An advantage relies on the critic at 0, and on the rewards at 1.", PROPORTION
            ),
            "ppo.clip": Setting(
                0.2,
                "An action gains nothing once its probability has changed by this share.",
                POSITIVE,
            ),
            "ppo.entropy_weight": Setting(
                0.01, "Of the bonus for a policy that keeps exploring.", NOT_NEGATIVE
            ),
            "ppo.value_weight": Setting(0.5, "Of the critic's loss.", NOT_NEGATIVE),
            "ppo.scale_rewards": Setting(
                True,
                "Divides rewards by the running size of their discounted sum, for learning only.",
            ),
        },
        {
            "steps": 0,
            "eval_every": 25,
            "checkpoint_every": 100,
            "model.state_size": 128,
            "model.width": 64,
            "optimizer.learning_rate": 3e-3,
            "optimizer.clip_norm": 0.5,
        },
    )

    @classmethod
    def resolved(cls, config: ConfigDict) -> ConfigDict:
        env, rollout = config.env, config.ppo.rollout
        if not rollout:
            with contextlib.closing(
                envs.make_batch(env.name, env.difficulty, env.time_limit or None)
            ) as batch:
                rollout = episode_length(batch)
        steps = config.steps or max(1, config.total_steps // (rollout * env.count))
        found = {"ppo.rollout": rollout, "steps": steps}
        for key in () if config.ppo.rollout else ("eval_every", "checkpoint_every"):
            if config[key] == cls.settings[key].default:  # Long episodes make for few updates.
                found[key] = max(1, config[key] * _USUAL_ROLLOUT // max(rollout, _USUAL_ROLLOUT))
        return changed(config, found)

    @functools.cached_property
    def model(self) -> Agent:
        with open_player(self.config, self._habits) as player:
            return player.agent

    def learner(self, horizon: int) -> PPOLearner:
        return PPOLearner(self.config, horizon, self._habits)

    def metadata(self) -> dict[str, Any]:
        return self._habits._asdict()

    def unused_settings(self) -> dict[str, str]:
        return unused_settings(self.config)

    def shapes(self) -> State:
        agent = self.model
        start = jax.vmap(lambda key: PolicyState.start(agent, key)._asdict())
        return jax.eval_shape(lambda: start(seed_keys(0, self.config.seeds, "test")))

    def evaluate(
        self,
        state: State,
        report: bool = False,
        episodes: int | None = None,
        seed: int | None = None,
    ) -> Metrics:
        config, policy = self.config, PolicyState.of(state)
        if episodes is not None and episodes < 1:
            raise UserError(f"--episodes is {episodes}, but must be positive")
        seed = config.seed if seed is None else seed
        with open_player(config, self._habits) as player:
            returns = play_fresh(player, config, policy, seed, episodes or config.eval_episodes)
            result = scores_of(returns)
            if report:
                result["findings"] = _findings(player, config, policy, seed, returns[0])
        return result

    def policy(self, state: State, seed: int) -> Policy:
        if seed not in range(self.config.seeds):
            raise UserError(
                f"seed is {seed}, but must be from 0 to {self.config.seeds - 1}: it counts the "
                "seeds that the run trained"
            )
        with open_player(self.config, self._habits) as player:
            return Policy(player, jax.tree.map(lambda x: x[seed], PolicyState.of(state)))

    @property
    def _habits(self) -> Habits:
        if self.stored:
            return Habits(*(self.stored[name] for name in Habits._fields))
        return Habits(sees_starts=(self.parent or {}).get("sees_starts", True))  # As its weights do


def _findings(
    player: Player, config: ConfigDict, policy: PolicyState, seed: int, returns: np.ndarray
) -> Findings:
    keys, (count, time) = seed_keys(seed, config.seeds, "test"), _PROFILED_SHAPE
    episodes, carry = player.start(keys, count)
    noise = player.noise(keys, 0, time, count)
    rollout = player.collect(policy, player.batch.attach(episodes), carry, noise)[2]
    rollout.faults.raise_first(player.batch.name)
    decisions = rollout.decisions
    params, moments = jax.tree.map(lambda x: x[0], policy)
    seen, reset = (x[:, 0].swapaxes(0, 1) for x in (decisions.observation, decisions.reset))
    inputs = player.agent.initialize_carry((count,)), moments.standardize(seen), reset
    return Findings(
        Returns(dict(enumerate(returns, config.seed))),
        f"{returns.shape[1]} fresh episodes for each seed, with sampled actions",
        profile_model(player.agent, {"params": params}, *inputs),
        f"{time} steps in each of {count} environments, played by seed {config.seed}",
    )
