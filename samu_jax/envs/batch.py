"""Many episodes side by side, each of which restarts in the step that ends it."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax

from samu_jax.envs.base import Actions, Environment, Transition
from samu_jax.ops.arguments import select


class Outcome(NamedTuple):
    """What one step did to each episode."""

    reward: Any
    terminated: Any
    truncated: Any  # Never together with `terminated`
    final_observation: Any  # What followed the action, before any restart
    earned: Any  # The episode's return so far

    @property
    def is_over(self) -> Any:
        return self.terminated | self.truncated


class Episodes(NamedTuple):
    """The episodes under way. Arrays lead with [seeds, environments]."""

    inner: Any  # The batch's own business
    observation: Any  # A float32 vector
    age: Any  # The steps taken
    earned: Any

    def outcome(self, transition: Transition, time_limit: int) -> Outcome:
        observation, reward, terminated, truncated = transition
        truncated = (truncated | (self.age + 1 >= time_limit)) & ~terminated
        return Outcome(reward, terminated, truncated, observation, self.earned + reward)


class Batch(Protocol):
    """An environment, many times over."""

    actions: Actions
    observation_size: int
    is_pure: bool  # Whether `step` can be compiled

    def start(self, keys: Array) -> Episodes:
        """One new episode for each key, to be passed through `attach`. It can be compiled."""
        ...

    def attach(self, episodes: Episodes) -> Episodes:
        """Brings whatever lives outside `episodes` into step with them, as after a resume."""
        ...

    def step(self, episodes: Episodes, actions: Array) -> tuple[Episodes, Outcome]:
        """Takes the policy's action in each episode."""
        ...


def _flat(observation: Any) -> Array:
    parts = [jnp.ravel(part).astype(jnp.float32) for part in jax.tree.leaves(observation)]
    return jnp.concatenate(parts)


def _for_each(function: Any) -> Any:
    return jax.vmap(jax.vmap(function))


class PureBatch:
    """A `Batch` of an `Environment`. Each episode carries a key of its own."""

    is_pure = True

    def __init__(self, environment: Environment, time_limit: int | None = None) -> None:
        self._environment, self.actions = environment, environment.actions
        self._time_limit = time_limit or environment.time_limit
        key = jax.eval_shape(lambda: jax.random.key_data(jax.random.key(0)))
        self.observation_size = jax.eval_shape(self._start, key).observation.size

    def start(self, keys: Array) -> Episodes:
        return _for_each(self._start)(jax.random.key_data(keys))

    def attach(self, episodes: Episodes) -> Episodes:
        return episodes

    def step(self, episodes: Episodes, actions: Array) -> tuple[Episodes, Outcome]:
        episodes, outcome = _for_each(self._step)(episodes, actions)

        def restarted() -> Episodes:
            fresh = _for_each(self._start)(episodes.inner[0])
            return jax.tree.map(lambda new, old: select(outcome.is_over, new, old), fresh, episodes)

        return lax.cond(outcome.is_over.any(), restarted, lambda: episodes), outcome

    def _start(self, key_data: Array) -> Episodes:
        key, reset_key = jax.random.split(jax.random.wrap_key_data(key_data))
        state, observation = self._environment.reset(reset_key)
        inner = jax.random.key_data(key), _as_stored(state)
        return Episodes(inner, _flat(observation), jnp.int32(0), jnp.float32(0))

    def _step(self, episode: Episodes, action: Array) -> tuple[Episodes, Outcome]:
        key_data, stored = episode.inner
        key, step_key = jax.random.split(jax.random.wrap_key_data(key_data))
        like = jax.eval_shape(self._environment.reset, step_key)[0]
        state, (observation, reward, terminated, truncated) = self._environment.step(
            step_key, _from_stored(stored, like), self.actions.from_policy(action)
        )
        scalars = (
            jnp.asarray(x, dtype).reshape(())
            for x, dtype in [(reward, jnp.float32), (terminated, bool), (truncated, bool)]
        )
        outcome = episode.outcome(Transition(_flat(observation), *scalars), self._time_limit)
        stored = [new.astype(old.dtype) for new, old in zip(_as_stored(state), stored, strict=True)]
        inner = jax.random.key_data(key), stored
        return Episodes(inner, outcome.final_observation, episode.age + 1, outcome.earned), outcome


def _is_key(x: Any) -> bool:
    return jnp.issubdtype(x.dtype, jax.dtypes.prng_key)


def _as_stored(state: Any) -> list[Array]:
    """Plain arrays, which a checkpoint can hold whatever classes and keys the state is made of."""
    leaves = map(jnp.asarray, jax.tree.leaves(state))
    return [jax.random.key_data(x) if _is_key(x) else x.astype(x.dtype) for x in leaves]


def _from_stored(stored: list[Array], like: Any) -> Any:
    state = jax.tree.unflatten(jax.tree.structure(like), stored)
    return jax.tree.map(lambda x, y: jax.random.wrap_key_data(x) if _is_key(y) else x, state, like)
