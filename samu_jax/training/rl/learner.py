"""Recurrent PPO's learner. Every array of the state leads with an axis of seeds."""

import contextlib
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from samu_jax.errors import UserError
from samu_jax.ops.sharding import split_batch
from samu_jax.training import optimizers
from samu_jax.training.rl.player import Player, PolicyState, Rollout
from samu_jax.training.rl.setting import Habits, open_player
from samu_jax.training.rl.update import PPOUpdate
from samu_jax.training.task import (
    Learner,
    Metrics,
    Seed,
    State,
    compile_update,
    keys_for,
    parameter_count,
    seed_of,
)

_key = keys_for("parameters", "episodes", "actions", "minibatches", "validation", "test")
_NEW = Habits()


def seed_keys(first_seed: Seed, seeds: int, use: str) -> Array:
    """Each seed's keys are its own, whichever others train beside it."""
    numbers = jnp.uint32(first_seed) + jnp.arange(seeds, dtype=jnp.uint32)
    return jax.vmap(lambda seed: _key(seed, use))(numbers)


def _spread(values: np.ndarray) -> float:
    return float(values.std(ddof=1)) if len(values) > 1 else 0.0


def play_fresh(
    player: Player, config: ConfigDict, policy: PolicyState, seed: int, episodes: int
) -> np.ndarray:
    """Of fresh episodes, with sampled actions and with the likeliest: [2, seeds, episodes]."""
    count = episodes if player.batch.is_pure else min(episodes, config.env.count)
    rounds = jax.vmap(lambda key: jax.random.split(key, math.ceil(episodes / count)), out_axes=1)(
        seed_keys(seed, config.seeds, "test")
    )
    played = [
        np.hstack([player.play(policy, keys, count, greedy) for keys in rounds])
        for greedy in (False, True)
    ]
    return np.stack(played)[..., :episodes]


def scores_of(returns: np.ndarray) -> Metrics:
    sampled, greedy = returns.mean(axis=2)
    return {
        "mean_return": float(sampled.mean()),
        "return_spread": _spread(sampled),
        "returns": sampled.tolist(),
        "greedy_return": float(greedy.mean()),
        "episodes": returns.shape[2],
    }


class PPOLearner(Learner):
    """With a pure environment, a whole update is one compiled call."""

    def __init__(self, config: ConfigDict, horizon: int, habits: Habits = _NEW) -> None:
        self._config, ppo, real_time = config, config.ppo, config.credit == "real_time"
        items = config.env.count * (ppo.rollout if real_time else 1)
        if items % ppo.minibatches:
            kind = "steps of a rollout" if real_time else "environments"
            raise UserError(
                f"config.ppo.minibatches is {ppo.minibatches}, but must divide the {items} {kind}"
            )
        self.scan_shape = items // ppo.minibatches, 1 if real_time else ppo.rollout
        self._descents = ppo.epochs * ppo.minibatches
        self._schedule = optimizers.linear_schedule(config, horizon * self._descents)
        optimizer = optimizers.make_optimizer(config, self._schedule)

        with contextlib.ExitStack() as players:
            self.player = players.enter_context(open_player(config, habits, real_time))
            self._tester = players.enter_context(open_player(config, habits))
            self._players = players.pop_all()
        self.ppo_update = PPOUpdate(self.player.agent, optimizer, ppo)
        self._learn = jax.jit(self._learn_from)
        spec, is_pure = self.player.agent.spec, self.player.batch.is_pure
        self.state_bytes, self.steps_on_host = spec.state_bytes, not is_pure
        self.most_devices = math.gcd(config.env.count, self.scan_shape[0]) if is_pure else 1
        self._run = compile_update(self._update) if is_pure else self._update

    def initial_state(self, seed: Seed) -> State:
        count = self._config.env.count
        state = jax.vmap(lambda key: self.ppo_update.initial_state(key, count))(
            self._keys(seed, "parameters")
        )
        return state | {"play": self.player.start(self._keys(seed, "episodes"), count)}

    def update(self, state: State, step: int) -> tuple[State, Metrics]:
        episodes, carry = state["play"]
        state = state | {"play": (self.player.batch.attach(episodes), carry)}
        return self._run(state, seed_of(self._config), step)

    def summarize(self, metrics: Metrics, step: int) -> dict[str, float]:
        # A policy that has diverged shows in the loss, which the loop reports.
        metrics.pop("faults")._replace(policy=False).raise_first(self.player.batch.name)
        earned, finished = metrics.pop("earned"), metrics.pop("finished")
        metrics = {name: value.mean() for name, value in metrics.items()}
        if len(returns := earned[finished > 0] / finished[finished > 0]):
            metrics |= {"return": returns.mean(), "return_spread": _spread(returns)}
        metrics["environment_steps"] = self._environment_steps(step + 1)
        return super().summarize(metrics, step)

    def validate(self, state: State) -> Metrics:
        keys, count = self._keys(self._config.seed, "validation"), self._config.env.count
        return {
            "validation_return": float(
                self._tester.play(PolicyState.of(state), keys, count, True).mean()
            )
        }

    def result(self, state: State) -> Metrics:
        config = self._config
        returns = play_fresh(
            self._tester, config, PolicyState.of(state), config.seed, config.eval_episodes
        )
        return {
            **scores_of(returns),
            "environment_steps": self._environment_steps(config.steps),
            "parameter_count": parameter_count(state["params"]) // config.seeds,
        }

    def close(self) -> None:
        self._players.close()

    def collect(self, state: State, seed: Seed, step: Array | int) -> tuple[State, Rollout]:
        time, count = self._config.ppo.rollout, self._config.env.count
        noise = self.player.noise(self._keys(seed, "actions"), step, time, count)
        episodes, carry = split_batch(state["play"], axis=1)
        episodes, carry, rollout = self.player.collect(
            PolicyState.of(state), episodes, carry, noise
        )
        return state | {"play": (episodes, carry)}, rollout

    def _update(self, state: State, seed: Seed, step: Array | int) -> tuple[State, Metrics]:
        state, rollout = self.collect(state, seed, step)
        play = state.pop("play")
        state, metrics = self._learn(state, rollout, seed, step)
        return state | {"play": play}, metrics

    def _learn_from(
        self, state: State, rollout: Rollout, seed: Seed, step: Array
    ) -> tuple[State, Metrics]:
        def of_seed(inputs: tuple[State, Array, Array]) -> tuple[State, Metrics]:
            state, key, index = inputs
            own = jax.tree.map(lambda x: x[:, index], rollout)
            return self.ppo_update.improve(state, own, jax.random.fold_in(key, step))

        inputs = state, self._keys(seed, "minibatches"), jnp.arange(self._config.seeds)
        state, metrics = jax.lax.map(of_seed, inputs)  # Batched products are slower than a loop.
        is_over = rollout.terminated | rollout.truncated
        return state, metrics | {
            "learning_rate": self._schedule(step * self._descents),
            "earned": rollout.earned.sum((0, 2), where=is_over),
            "finished": is_over.sum((0, 2)),
            "faults": jax.tree.map(jnp.any, rollout.faults),
        }

    def _keys(self, seed: Seed, use: str) -> Array:
        return seed_keys(seed, self._config.seeds, use)

    def _environment_steps(self, updates: int) -> int:
        """For each seed."""
        return updates * self._config.ppo.rollout * self._config.env.count
