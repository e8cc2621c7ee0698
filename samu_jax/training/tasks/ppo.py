"""Recurrent PPO. Every array of the state leads with an axis of seeds."""

import contextlib
import math
import re
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from samu_jax.analysis import profile_model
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
from samu_jax.training.findings import Findings, OnFindings, Returns
from samu_jax.training.learner import Metrics, SavedRun, Seed, State, Task
from samu_jax.training.rl.player import Player, PolicyState, Rollout
from samu_jax.training.rl.policy import Policy
from samu_jax.training.rl.setting import open_player, refuse_code_from, unused_settings
from samu_jax.training.rl.update import PPOUpdate

_key = learner.keys_for("parameters", "episodes", "actions", "minibatches", "validation", "test")
_PROFILED_SHAPE = 16, 512  # Environments, and steps in each


def ppo_config() -> ConfigDict:
    """Returns the defaults for reinforcement learning; docs/ppo.md explains them."""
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
        model=dict(cell_settings(state_size=128), width=64, encoder="dense", bidirectional=False),
        optimizer=dict(learning_rate=3e-3, weight_decay=0.0, clip_norm=0.5),
    )


_RULES: dict[str, Rule] = {
    "model.bidirectional": CAUSAL,
    "model.encoder": (
        "'dense', 'conv' or of the form module:Class",
        lambda x: bool(re.fullmatch(r"dense|conv|\w[\w.]*:\w+", x)),
    ),
    **dict.fromkeys(["seeds", "eval_episodes", "env.count"], POSITIVE),
    **dict.fromkeys(["ppo.rollout", "ppo.epochs", "ppo.minibatches", "ppo.clip"], POSITIVE),
    **dict.fromkeys(["env.time_limit", "ppo.entropy_weight", "ppo.value_weight"], NOT_NEGATIVE),
    **dict.fromkeys(["ppo.discount", "ppo.gae_lambda"], PROPORTION),
}


def _keys(first_seed: Seed, seeds: int, use: str) -> Array:
    """Each seed's keys are its own, whichever others train beside it."""
    numbers = jnp.uint32(first_seed) + jnp.arange(seeds, dtype=jnp.uint32)
    return jax.vmap(lambda seed: _key(seed, use))(numbers)


def _spread(values: np.ndarray) -> float:
    return float(values.std(ddof=1)) if len(values) > 1 else 0.0


def _returns(
    player: Player, config: ConfigDict, policy: PolicyState, seed: int, episodes: int
) -> np.ndarray:
    """Of fresh episodes, with sampled actions and with the likeliest: [2, seeds, episodes]."""
    count = episodes if player.batch.is_pure else min(episodes, config.env.count)
    rounds = jax.vmap(lambda key: jax.random.split(key, math.ceil(episodes / count)), out_axes=1)(
        _keys(seed, config.seeds, "test")
    )
    played = [
        np.hstack([player.play(policy, keys, count, greedy) for keys in rounds])
        for greedy in (False, True)
    ]
    return np.stack(played)[..., :episodes]


def _scores(returns: np.ndarray) -> Metrics:
    sampled, greedy = returns.mean(axis=2)
    return {
        "mean_return": float(sampled.mean()),
        "return_spread": _spread(sampled),
        "returns": sampled.tolist(),
        "greedy_return": float(greedy.mean()),
        "episodes": returns.shape[2],
    }


class PPOLearner(learner.Learner):
    """With a pure environment, a whole update is one compiled call."""

    splits = frozenset({"validation", "test"})

    def __init__(self, config: ConfigDict, horizon: int, stored: Metrics | None = None) -> None:
        self._config, ppo, real_time = config, config.ppo, config.credit == "real_time"
        items = config.env.count * (ppo.rollout if real_time else 1)
        if items % ppo.minibatches:
            kind = "steps of a rollout" if real_time else "environments"
            raise UserError(
                f"config.ppo.minibatches is {ppo.minibatches}, but must divide the {items} {kind}"
            )
        self.scan_shape = items // ppo.minibatches, 1 if real_time else ppo.rollout
        self._descents = ppo.epochs * ppo.minibatches
        self._schedule = learner.linear_schedule(config.optimizer, horizon * self._descents)
        optimizer = learner.make_optimizer(
            config.optimizer, self._schedule, learner.cell_spec(config)
        )

        record = stored or self.metadata()
        with contextlib.ExitStack() as players:
            self.player = players.enter_context(open_player(config, record, real_time))
            self._tester = players.enter_context(open_player(config, record))
            self._players = players.pop_all()
        self.ppo_update = PPOUpdate(self.player.agent, optimizer, ppo)
        self._learn = jax.jit(self._learn_from)
        self.spec, is_pure = self.player.agent.spec, self.player.batch.is_pure
        self.state_bytes, self.steps_on_host = self.spec.state_bytes, not is_pure
        self.most_devices = math.gcd(config.env.count, self.scan_shape[0]) if is_pure else 1
        self._run = learner.compile_update(self._update) if is_pure else self._update

    def metadata(self) -> dict[str, Any]:
        return {"fingerprints": {}, "obeys_masks": True}

    def unused_settings(self) -> dict[str, str]:
        return unused_settings(self._config)

    def initial_state(self, seed: Seed) -> State:
        count = self._config.env.count
        state = jax.vmap(lambda key: self.ppo_update.initial_state(key, count))(
            self._keys(seed, "parameters")
        )
        return state | {"play": self.player.start(self._keys(seed, "episodes"), count)}

    def update(self, state: State, step: int) -> tuple[State, Metrics]:
        episodes, carry = state["play"]
        state = state | {"play": (self.player.batch.attach(episodes), carry)}
        return self._run(state, learner.seed_of(self._config), step)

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

    def report(self, state: State) -> Metrics:
        config = self._config
        returns = _returns(
            self._tester, config, PolicyState.of(state), config.seed, config.eval_episodes
        )
        return {
            **_scores(returns),
            "environment_steps": self._environment_steps(config.steps),
            "parameter_count": learner.parameter_count(state["params"]) // config.seeds,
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
        return _keys(seed, self._config.seeds, use)

    def _environment_steps(self, updates: int) -> int:
        """For each seed."""
        return updates * self._config.ppo.rollout * self._config.env.count


def evaluate(
    run: SavedRun,
    *,
    episodes: int | None = None,
    seed: int | None = None,
    on_findings: OnFindings = None,
) -> Metrics:
    config = run.config
    if episodes is not None and episodes < 1:
        raise UserError(f"--episodes is {episodes}, but must be positive")
    refuse_code_from(run.path, config)
    seed = config.seed if seed is None else seed
    with open_player(config, run.metadata) as player:
        policy = _restored(run, player)
        returns = _returns(player, config, policy, seed, episodes or config.eval_episodes)
        if on_findings:
            on_findings(_findings(player, config, policy, seed, returns[0]))
    return _scores(returns)


def load_policy(run: SavedRun, seed: int) -> Policy:
    """The policy of one of the run's seeds, counted from 0 as in its result's `returns`."""
    if seed not in range(run.config.seeds):
        raise UserError(
            f"seed is {seed}, but must be from 0 to {run.config.seeds - 1}: it counts the seeds "
            "that the run trained"
        )
    refuse_code_from(run.path, run.config)
    with open_player(run.config, run.metadata) as player:
        state = jax.tree.map(lambda x: x[seed], _restored(run, player))
        return Policy(player, state)


def _restored(run: SavedRun, player: Player) -> PolicyState:
    def shapes() -> State:
        keys = _keys(0, run.config.seeds, "test")
        return jax.vmap(lambda key: PolicyState.start(player.agent, key)._asdict())(keys)

    return PolicyState.of(run.restore(jax.eval_shape(shapes)))


def _findings(
    player: Player, config: ConfigDict, policy: PolicyState, seed: int, returns: np.ndarray
) -> Findings:
    keys, (count, time) = _keys(seed, config.seeds, "test"), _PROFILED_SHAPE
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


TASK = Task(ppo_config, _RULES, PPOLearner, evaluate)
