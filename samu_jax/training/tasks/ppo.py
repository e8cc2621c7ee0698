"""Recurrent PPO. Every array of the state leads with an axis of seeds."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from samu_jax.errors import UserError
from samu_jax.ops.sharding import split_batch
from samu_jax.training import learner
from samu_jax.training.config import (
    CAUSAL,
    NOT_NEGATIVE,
    POSITIVE,
    PROPORTION,
    Rule,
    cell_settings,
    locked,
)
from samu_jax.training.learner import Metrics, SavedRun, State, Task
from samu_jax.training.rl.improvement import Improver
from samu_jax.training.rl.moments import Moments
from samu_jax.training.rl.player import Mind, Player, Rollout
from samu_jax.training.rl.setting import make_player, refuse_code_from

_key = learner.keys_for("parameters", "episodes", "actions", "minibatches", "validation", "test")


def ppo_config() -> ConfigDict:
    """Returns the defaults for reinforcement learning; docs/rl.md explains them."""
    return locked(
        task="ppo",
        seed=0,
        seeds=3,
        steps=244,
        eval_every=25,
        eval_episodes=256,
        checkpoint_every=100,
        credit="backprop",
        env=dict(
            name="repeat_previous", difficulty="easy", count=64, observation_mask="", time_limit=0
        ),
        ppo=dict(
            rollout=64,
            epochs=4,
            minibatches=4,
            discount=0.99,
            gae_lambda=0.95,
            clip=0.2,
            entropy_weight=0.01,
            value_weight=0.5,
            scale_rewards=True,
        ),
        model=dict(cell_settings(state_size=128), width=64, bidirectional=False),
        optimizer=dict(learning_rate=3e-3, weight_decay=0.0, clip_norm=0.5),
    )


_RULES: dict[str, Rule] = {
    "model.bidirectional": CAUSAL,
    **dict.fromkeys(["seeds", "eval_episodes", "env.count"], POSITIVE),
    **dict.fromkeys(["ppo.rollout", "ppo.epochs", "ppo.minibatches", "ppo.clip"], POSITIVE),
    **dict.fromkeys(["env.time_limit", "ppo.entropy_weight", "ppo.value_weight"], NOT_NEGATIVE),
    **dict.fromkeys(["ppo.discount", "ppo.gae_lambda"], PROPORTION),
}


def _keys(first_seed: int, seeds: int, use: str) -> Array:
    """Each seed's keys are its own, whichever others train beside it."""
    numbers = np.arange(first_seed, first_seed + seeds).astype(np.uint32)
    return jax.vmap(lambda seed: _key(seed, use))(numbers)


def _spread(values: np.ndarray) -> float:
    return float(values.std(ddof=1)) if len(values) > 1 else 0.0


def _scores(player: Player, config: ConfigDict, mind: Mind, seed: int, episodes: int) -> Metrics:
    """The returns of fresh episodes, with sampled actions and with the likeliest."""
    count = episodes if player.batch.is_pure else min(episodes, config.env.count)
    rounds = jax.vmap(lambda key: jax.random.split(key, math.ceil(episodes / count)), out_axes=1)(
        _keys(seed, config.seeds, "test")
    )
    sampled, greedy = (
        np.hstack([player.play(mind, keys, count, greedy) for keys in rounds])[:, :episodes].mean(1)
        for greedy in (False, True)
    )
    return {
        "mean_return": float(sampled.mean()),
        "return_spread": _spread(sampled),
        "returns": sampled.tolist(),
        "greedy_return": float(greedy.mean()),
        "episodes": episodes,
    }


class PPOLearner:
    """A `learner.Learner`. With a pure environment, a whole update is one compiled call."""

    def __init__(self, config: ConfigDict, horizon: int) -> None:
        self._config, ppo, real_time = config, config.ppo, config.credit == "real_time"
        items = config.env.count * (ppo.rollout if real_time else 1)
        if items % ppo.minibatches:
            kind = "steps of a rollout" if real_time else "environments"
            raise UserError(
                f"config.ppo.minibatches is {ppo.minibatches}, but must divide the {items} {kind}"
            )
        self.scan_shape = items // ppo.minibatches, 1 if real_time else ppo.rollout

        self.player, self._tester = make_player(config, real_time), make_player(config)
        self._descents = ppo.epochs * ppo.minibatches
        self._schedule = learner.linear_schedule(config.optimizer, horizon * self._descents)
        optimizer = learner.make_optimizer(config.optimizer, self._schedule)
        self.improver = Improver(self.player.agent, optimizer, ppo)
        self._learn = jax.jit(self._learn_from)
        self.spec, is_pure = self.player.agent.spec, self.player.batch.is_pure
        self.state_bytes = self.spec.state_bytes
        self.most_devices = math.gcd(config.env.count, self.scan_shape[0]) if is_pure else 1
        self._run = learner.compile_update(self._update) if is_pure else self._update

    def metadata(self) -> dict[str, Any]:
        return {"fingerprints": {}}

    def initial_state(self) -> State:
        count = self._config.env.count
        state = jax.vmap(lambda key: self.improver.initial_state(key, count))(
            self._keys("parameters")
        )
        return state | {"play": self.player.start(self._keys("episodes"), count)}

    def update(self, state: State, step: int) -> tuple[State, Metrics]:
        episodes, carry = state["play"]
        state, metrics = self._run(
            state | {"play": (self.player.batch.attach(episodes), carry)}, step
        )
        metrics = jax.device_get(metrics)
        earned, finished = metrics.pop("earned"), metrics.pop("finished")
        metrics = {name: value.mean() for name, value in metrics.items()}
        if len(returns := earned[finished > 0] / finished[finished > 0]):
            metrics |= {"return": returns.mean(), "return_spread": _spread(returns)}
        return state, metrics | {"environment_steps": self._environment_steps(step + 1)}

    def validate(self, state: State) -> Metrics:
        keys, count = self._keys("validation"), self._config.env.count
        return {
            "validation_return": float(self._tester.play(_mind(state), keys, count, True).mean())
        }

    def report(self, state: State) -> Metrics:
        config = self._config
        return {
            **_scores(self._tester, config, _mind(state), config.seed, config.eval_episodes),
            "environment_steps": self._environment_steps(config.steps),
            "parameter_count": learner.parameter_count(state["params"]) // config.seeds,
        }

    def collect(self, state: State, step: Array | int) -> tuple[State, Rollout]:
        time, count = self._config.ppo.rollout, self._config.env.count
        noise = self.player.noise(self._keys("actions"), step, time, count)
        episodes, carry = split_batch(state["play"], axis=1)
        episodes, carry, rollout = self.player.collect(_mind(state), episodes, carry, noise)
        return state | {"play": (episodes, carry)}, rollout

    def _update(self, state: State, step: Array | int) -> tuple[State, Metrics]:
        state, rollout = self.collect(state, step)
        play = state.pop("play")
        state, metrics = self._learn(state, rollout, step)
        return state | {"play": play}, metrics

    def _learn_from(self, state: State, rollout: Rollout, step: Array) -> tuple[State, Metrics]:
        def of_seed(inputs: tuple[State, Array, Array]) -> tuple[State, Metrics]:
            state, key, index = inputs
            own = jax.tree.map(lambda x: x[:, index], rollout)
            return self.improver.improve(state, own, jax.random.fold_in(key, step))

        inputs = state, self._keys("minibatches"), jnp.arange(self._config.seeds)
        state, metrics = jax.lax.map(of_seed, inputs)  # Batched products are slower than a loop.
        is_over = rollout.terminated | rollout.truncated
        return state, metrics | {
            "learning_rate": self._schedule(step * self._descents),
            "earned": rollout.earned.sum((0, 2), where=is_over),
            "finished": is_over.sum((0, 2)),
        }

    def _keys(self, use: str) -> Array:
        return _keys(self._config.seed, self._config.seeds, use)

    def _environment_steps(self, updates: int) -> int:
        """For each seed."""
        return updates * self._config.ppo.rollout * self._config.env.count


def _mind(state: State) -> Mind:
    return Mind(state["params"], state["observations"])


def evaluate(run: SavedRun, *, episodes: int | None = None, seed: int | None = None) -> Metrics:
    config = run.config
    if episodes is not None and episodes < 1:
        raise UserError(f"--episodes is {episodes}, but must be positive")
    refuse_code_from(run.path, config.env.name)
    player = make_player(config)

    def mind_of(key: Array) -> State:
        moments = Moments.start((player.agent.observation_size,))
        return {"params": player.agent.initial_params(key), "observations": moments}

    state = run.restore(jax.eval_shape(lambda: jax.vmap(mind_of)(_keys(0, config.seeds, "test"))))
    seed = config.seed if seed is None else seed
    return _scores(player, config, _mind(state), seed, episodes or config.eval_episodes)


TASK = Task(ppo_config, _RULES, PPOLearner, evaluate)
