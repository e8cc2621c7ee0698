"""An agent at play, in many environments and for several seeds at once."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from samu_jax.cells.base import Carry
from samu_jax.envs import Batch, Discrete, Episodes, Outcome
from samu_jax.models import Agent
from samu_jax.training.rl.faults import Faults, is_not_finite
from samu_jax.training.rl.moments import Moments
from samu_jax.training.task import State

_STRETCH = 16  # The steps between looks at whether every episode has ended


class PolicyState(NamedTuple):
    """All that a policy consists of, with one leading axis of seeds."""

    params: Any
    observations: Moments

    @classmethod
    def start(cls, agent: Agent, key: Array) -> "PolicyState":
        """For one seed."""
        moments = Moments.start((agent.observation_size,))
        return cls(agent.initial_params(key), moments)

    @classmethod
    def of(cls, state: State) -> "PolicyState":
        return cls(*(state[name] for name in cls._fields))


class Decision(NamedTuple):
    observation: Array  # The entries that are shown, not yet standardised
    reset: Array
    action: Array
    log_probability: Array
    value: Array
    allowed: Array | None


class Rollout(NamedTuple):
    """Arrays lead with [time, seeds, environments]."""

    decisions: Decision
    reward: Array
    terminated: Array
    truncated: Array
    earned: Array
    next_value: Array  # Of the observation that followed, in the same episode
    carries: Carry  # From before each step with real-time credit, and otherwise the first alone
    faults: Faults


def _python_scan(step: Callable[[Any, Any], tuple], state: Any, inputs: Array) -> tuple[Any, Any]:
    outputs = []
    for x in np.asarray(inputs):
        state, output = step(state, x)
        outputs.append(output)
    return state, jax.tree.map(lambda *rows: np.stack(rows), *outputs)


class Player:
    """For a pure environment each method is one compiled call, and otherwise a Python loop."""

    def __init__(self, agent: Agent, batch: Batch, shown: np.ndarray, obeys_masks: bool) -> None:
        """`shown` lists the entries of an observation that the agent gets."""
        self.agent, self.batch, self._shown = agent, batch, shown
        self.obeys_masks = obeys_masks
        self._decide = jax.jit(jax.vmap(self.decide))
        self._final_values = jax.jit(self._values_if_needed)
        self._scan: Any = lax.scan if batch.is_pure else _python_scan
        self._play_on = jax.jit(self._play_stretch) if batch.is_pure else self._play_stretch

    @functools.partial(jax.jit, static_argnums=(0, 2))
    def start(self, keys: Array, count: int) -> tuple[Episodes, Carry]:
        """`count` new episodes for each seed's key."""
        keys = jax.vmap(lambda key: jax.random.split(key, count))(keys)
        return self.batch.start(keys), self.agent.initialize_carry(keys.shape)

    @functools.partial(jax.jit, static_argnums=(0, 3, 4))
    def noise(self, keys: Array, index: Array | int, time: int, count: int) -> Array:
        """For the rollout of this number: [time, seeds, count, ...]."""

        def of_seed(key: Array) -> Array:
            return self.agent.noise(jax.random.fold_in(key, index), (time, count))

        return jax.vmap(of_seed, out_axes=1)(keys)

    def collect(
        self, policy: PolicyState, episodes: Episodes, carry: Carry, noise: Array
    ) -> tuple[Episodes, Carry, Rollout]:
        """Takes one step for each row of `noise`."""

        def step(state: tuple[Episodes, Carry], noise: Array) -> tuple[tuple, tuple]:
            episodes, carry, decision, outcome, faults = self._step(policy, *state, noise)
            final = self._final_values(policy, carry, outcome.final_observation, outcome.truncated)
            kept = state[1] if self.agent.real_time else None
            outcome = outcome._replace(final_observation=())
            return (episodes, carry), (decision, outcome, final, kept, faults)

        (episodes, last), (decisions, outcomes, final, carries, faults) = self._scan(
            step, (episodes, carry), noise
        )
        beyond = self._final_values(policy, last, episodes.observation, episodes.age > 0)
        following = jnp.concatenate([decisions.value[1:], beyond[None]])
        rollout = Rollout(
            decisions,
            outcomes.reward,
            outcomes.terminated,
            outcomes.truncated,
            outcomes.earned,
            jnp.where(outcomes.truncated, final, following),
            carries if self.agent.real_time else jax.tree.map(lambda x: x[None], carry),
            faults,
        )
        return episodes, last, rollout

    def play(self, policy: PolicyState, keys: Array, count: int, greedy: bool) -> np.ndarray:
        """Returns the returns of `count` fresh episodes for each seed's key.

        Each environment counts its first episode alone. Counting the first few to end would
        favour short ones.
        """
        episode_keys, action_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
        episodes, carry = self.start(episode_keys, count)
        episodes, returns = self.batch.attach(episodes), np.zeros((len(keys), count))
        is_open, stretch = np.ones(returns.shape, bool), 0
        while is_open.any():
            stretch += 1
            noise = self.noise(action_keys, stretch, _STRETCH, count) * (not greedy)
            (episodes, carry), results = self._play_on(policy, episodes, carry, noise)
            *steps, faults = jax.device_get(results)
            faults.raise_first(self.batch.name)
            for is_over, earned in zip(*steps, strict=True):
                returns[is_open] = earned[is_open]
                is_open &= ~is_over
        return returns

    def decide(
        self,
        policy: PolicyState,
        carry: Carry,
        observation: Array,
        reset: Array,
        allowed: Array | None,
        noise: Array,
    ) -> tuple[Carry, Decision]:
        """One step of one seed's policy. Arrays lead with [environments]."""
        carry, distribution, value = self._apply(policy, carry, observation, reset, allowed)
        action, shown = distribution.sample(noise), observation[:, self._shown]
        log_probability = distribution.log_probability(action)
        return carry, Decision(shown, reset, action, log_probability, value, allowed)

    def allows_nothing(self, decision: Decision) -> Any:
        """For each environment, whether some choice had no option left."""
        if decision.allowed is None or not isinstance(self.agent.actions, Discrete):
            return np.zeros(decision.reset.shape, bool)
        choices = self.agent.actions.by_choice(decision.allowed)
        return functools.reduce(operator.or_, (~x.any(axis=-1) for x in choices))

    def _play_stretch(
        self, policy: PolicyState, episodes: Episodes, carry: Carry, noise: Array
    ) -> tuple:
        def step(state: tuple[Episodes, Carry], noise: Array) -> tuple[tuple, tuple]:
            episodes, carry, _, outcome, faults = self._step(policy, *state, noise)
            return (episodes, carry), (outcome.is_over, outcome.earned, faults)

        return self._scan(step, (episodes, carry), noise)

    def _step(
        self, policy: PolicyState, episodes: Episodes, carry: Carry, noise: Array
    ) -> tuple[Episodes, Carry, Decision, Outcome, Faults]:
        """On the host a fault is raised at once. Compiled, it is left to the caller."""
        allowed = self.batch.allowed(episodes) if self.obeys_masks else None
        carry, decision = self._decide(
            policy,
            carry,
            episodes.observation,
            episodes.age == 0,
            allowed,
            noise,
        )
        if not self.batch.is_pure:
            decision = jax.device_get(decision)
        faults = Faults(
            observation=is_not_finite(decision.observation).any(axis=-1),
            mask=self.allows_nothing(decision),
            policy=is_not_finite(decision.log_probability),
        )
        self._raise_on_host(faults)
        episodes, outcome = self.batch.step(episodes, decision.action)
        is_broken = is_not_finite(outcome.final_observation[..., self._shown]).any(axis=-1)
        faults = faults.union(Faults(observation=is_broken, reward=is_not_finite(outcome.reward)))
        self._raise_on_host(faults)
        return episodes, carry, decision, outcome, faults

    def _raise_on_host(self, faults: Faults) -> None:
        if not self.batch.is_pure:
            faults.raise_first(self.batch.name)

    def _apply(
        self,
        policy: PolicyState,
        carry: Carry,
        observation: Array,
        reset: Array | None = None,
        allowed: Array | None = None,
    ) -> Any:
        seen = policy.observations.standardize(observation[:, self._shown])
        inputs = jax.tree.map(lambda x: x[:, None], (seen, reset, allowed))
        carry, *outputs = self.agent.apply({"params": policy.params}, carry, *inputs)
        return carry, *jax.tree.map(lambda x: x[:, 0], outputs)

    def _values_if_needed(
        self, policy: PolicyState, carry: Carry, observation: Array, is_needed: Array
    ) -> Array:
        """With the carry that led up to the observation, and no reset."""

        def values() -> Array:
            return jax.vmap(self._apply)(policy, carry, observation)[2]

        return lax.cond(is_needed.any(), values, lambda: jnp.zeros(is_needed.shape, jnp.float32))
