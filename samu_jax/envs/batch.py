"""Many episodes side by side, each of which restarts in the step that ends it."""

import numbers
from types import ModuleType
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax

from samu_jax.envs import masks
from samu_jax.envs.base import Actions, Box, Environment, Transition
from samu_jax.envs.observations import Numbers, Observations
from samu_jax.errors import UserError
from samu_jax.ops.arguments import select

LONGEST_LIMIT = 2**31 - 1  # Steps are counted in int32.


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
        truncated = (truncated | (self.age + 1 >= min(time_limit, LONGEST_LIMIT))) & ~terminated
        return Outcome(reward, terminated, truncated, observation, self.earned + reward)


class Batch(Protocol):
    """An environment, many times over."""

    name: str
    actions: Actions
    observations: Observations
    episode_length: int | None  # The most steps in one, if that is declared
    is_pure: bool  # Whether `step` can be compiled

    def start(self, keys: Array) -> Episodes:
        """One new episode for each key, to be passed through `attach`. It can be compiled."""
        ...

    def attach(self, episodes: Episodes) -> Episodes:
        """Brings whatever lives outside `episodes` into step with them, as after a resume."""
        ...

    def allowed(self, episodes: Episodes) -> Any:
        """[seeds, environments, options] booleans: what may be chosen next. None allows all."""
        ...

    def masks_in_info(self) -> bool:
        """Whether masks come apart from the observations. It may reset a simulator to see."""
        ...

    def step(self, episodes: Episodes, actions: Array) -> tuple[Episodes, Outcome]:
        """Takes the policy's action in each episode."""
        ...

    def native_actions(self, chosen: Any, xp: ModuleType) -> Any:
        """From the policy's flat vectors, the actions that the environment itself takes."""
        ...

    def close(self) -> None:
        """Closes any simulators."""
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
        self.name = name = getattr(environment, "name", type(environment).__name__)
        limit = getattr(environment, "time_limit", None)
        if not isinstance(getattr(environment, "actions", None), Actions):
            raise UserError(
                f"{name}.actions must be a samu_jax.envs.Discrete or a samu_jax.envs.Box"
            )
        if not isinstance(limit, numbers.Integral) or limit < 1:
            raise UserError(f"{name}.time_limit is {limit}, but must be a positive whole number")
        self._environment, self.actions = environment, environment.actions
        self._time_limit = time_limit or environment.time_limit
        self.episode_length: int | None = self._time_limit
        self._like, observation = _settled_state(environment)
        self.observations = Observations(jax.tree.map(lambda x: Numbers(x.shape), observation))
        self.observation_size = self.observations.size

    def start(self, keys: Array) -> Episodes:
        return _for_each(self._start)(jax.random.key_data(keys))

    def attach(self, episodes: Episodes) -> Episodes:
        return episodes

    def allowed(self, episodes: Episodes) -> Array | None:
        mask = masks.mask_in(self.observations.unflatten(episodes.observation))
        if mask is None:
            return None
        return masks.allowed_by(mask, self.actions, episodes.age.shape, jnp, self.name)

    def masks_in_info(self) -> bool:
        return False

    def step(self, episodes: Episodes, actions: Array) -> tuple[Episodes, Outcome]:
        episodes, outcome = _for_each(self._step)(episodes, actions)

        def restarted() -> Episodes:
            fresh = _for_each(self._start)(episodes.inner[0])
            return jax.tree.map(lambda new, old: select(outcome.is_over, new, old), fresh, episodes)

        return lax.cond(outcome.is_over.any(), restarted, lambda: episodes), outcome

    def native_actions(self, chosen: Any, xp: ModuleType) -> Any:
        return self.actions.from_policy(chosen)

    def close(self) -> None:
        pass

    def _start(self, key_data: Array) -> Episodes:
        key, reset_key = jax.random.split(jax.random.wrap_key_data(key_data))
        state, observation = self._environment.reset(reset_key)
        inner = jax.random.key_data(key), _as_stored(state, self._like)
        return Episodes(inner, _flat(observation), jnp.int32(0), jnp.float32(0))

    def _step(self, episode: Episodes, action: Array) -> tuple[Episodes, Outcome]:
        key_data, stored = episode.inner
        key, step_key = jax.random.split(jax.random.wrap_key_data(key_data))
        # A compiled rollout runs to its end before a fault is raised, and NaN must not get in.
        action = jnp.where(jnp.isfinite(action), action, 0)
        state, (observation, reward, terminated, truncated) = self._environment.step(
            step_key, _from_stored(stored, self._like), self.actions.from_policy(action)
        )
        scalars = (
            jnp.asarray(x, dtype).reshape(())
            for x, dtype in [(reward, jnp.float32), (terminated, bool), (truncated, bool)]
        )
        outcome = episode.outcome(Transition(_flat(observation), *scalars), self._time_limit)
        inner = jax.random.key_data(key), _as_stored(state, self._like)
        return Episodes(inner, outcome.final_observation, episode.age + 1, outcome.earned), outcome


def _is_key(x: Any) -> bool:
    return jnp.issubdtype(x.dtype, jax.dtypes.prng_key)


def _settled_state(environment: Environment) -> tuple[Any, Any]:
    """The shapes and dtypes of the state and of the first observation.

    A state that starts as the integer 0 may hold a float a few steps later, so each leaf gets the
    widest dtype that it ever has.
    """
    key, actions = jax.eval_shape(jax.random.key, 0), environment.actions
    action = jnp.float32 if isinstance(actions, Box) else jnp.int32

    def step(key: Array, state: Any) -> tuple[Any, Any]:
        state, transition = environment.step(key, state, jnp.zeros(actions.shape, action))
        return state, transition[0]

    def layout(state: Any, observation: Any) -> tuple[Any, int]:
        return jax.tree.map(jnp.shape, state), sum(x.size for x in jax.tree.leaves(observation))

    def widest(old: Any, new: Any) -> jax.ShapeDtypeStruct:
        dtype = old.dtype if _is_key(old) else jnp.result_type(old, new)
        return jax.ShapeDtypeStruct(old.shape, dtype)

    state, first_observation = jax.eval_shape(environment.reset, key)
    first = layout(state, first_observation)
    while True:
        after, observation = jax.eval_shape(step, key, state)
        if (later := layout(after, observation)) != first:
            raise UserError(
                f"{type(environment).__name__} must keep its state's shapes and its observation's "
                f"size, but they are {first} after reset and {later} after step"
            )
        state, before = jax.tree.map(widest, state, after), state
        if jax.tree.leaves(state) == jax.tree.leaves(before):
            return state, first_observation


def _as_stored(state: Any, like: Any) -> list[Array]:
    """Plain arrays, which a checkpoint can hold whatever classes and keys the state is made of."""
    pairs = zip(jax.tree.leaves(state), jax.tree.leaves(like), strict=True)
    return [jax.random.key_data(x) if _is_key(y) else jnp.asarray(x, y.dtype) for x, y in pairs]


def _from_stored(stored: list[Array], like: Any) -> Any:
    state = jax.tree.unflatten(jax.tree.structure(like), stored)
    return jax.tree.map(lambda x, y: jax.random.wrap_key_data(x) if _is_key(y) else x, state, like)
