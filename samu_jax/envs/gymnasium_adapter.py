"""Any Gymnasium environment, as a `Batch` that runs on the host.

It steps plain environments, so the auto-reset modes of Gymnasium's vector ones don't arise. A
simulator can't be saved without a pickle. Each episode is kept as its seed and its actions
instead, and a resume plays it again.
"""

import functools
import logging
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from samu_jax.envs.base import Actions, Box, Discrete, Transition
from samu_jax.envs.batch import Episodes, Outcome
from samu_jax.errors import UserError

_LONGEST_BY_DEFAULT = 10_000  # For an environment with no limit, where evaluation might never end

_logger = logging.getLogger(__name__)

Index = tuple[int, ...]


def _actions_of(space: spaces.Space, name: str) -> Actions:
    if isinstance(space, spaces.Discrete):
        return Discrete(int(space.n))
    if isinstance(space, spaces.MultiDiscrete):
        return Discrete(tuple(space.nvec.ravel().tolist()))
    if isinstance(space, spaces.MultiBinary):
        return Discrete((2,) * spaces.flatdim(space))
    if isinstance(space, spaces.Box):
        return Box(space.low, space.high, space.shape)
    raise UserError(
        f"the actions of {name} are {space}, but must be Discrete, MultiDiscrete, MultiBinary or "
        "a Box"
    )


@functools.cache
def _warn_of_no_limit(name: str) -> None:
    _logger.warning(
        "%s declares no time limit. If its episodes can go on and on, set config.env.time_limit, "
        "or each evaluation may wait %d steps for them.",
        name,
        _LONGEST_BY_DEFAULT,
    )


class GymnasiumBatch:
    is_pure = False

    def __init__(self, name: str, time_limit: int | None = None) -> None:
        try:
            first = gymnasium.make(name, max_episode_steps=time_limit)
        except (gymnasium.error.Error, ImportError) as error:
            raise UserError(f"Gymnasium: {' '.join(str(error).split())}") from error
        assert first.spec is not None
        self._spec = first.spec
        self._simulators: dict[Index, gymnasium.Env] = {(0, 0): first}
        self._time_limit = first.spec.max_episode_steps or _LONGEST_BY_DEFAULT
        if first.spec.max_episode_steps is None:
            _warn_of_no_limit(name)
        self._action_space: Any = first.action_space
        self._observation_space = first.observation_space
        if not self._observation_space.is_np_flattenable:
            raise UserError(f"the observations of {name} have no fixed size")
        self.actions = _actions_of(first.action_space, name)
        self.observation_size = spaces.flatdim(self._observation_space)
        self._live: Episodes | None = None

    def start(self, keys: Array) -> Episodes:
        dtype = jnp.float32 if isinstance(self.actions, Box) else jnp.int32
        inner = {
            "key": jax.random.key_data(keys),
            "finished": jnp.zeros(keys.shape, jnp.int32),
            "actions": jnp.zeros((*keys.shape, self._time_limit, self.actions.size), dtype),
        }
        observation = jnp.zeros((*keys.shape, self.observation_size), jnp.float32)
        zeros = jnp.zeros(keys.shape, jnp.int32)
        return Episodes(inner, observation, zeros, zeros.astype(jnp.float32))

    def attach(self, episodes: Episodes) -> Episodes:
        if episodes is self._live:
            return episodes
        self._live = live = jax.tree.map(np.array, episodes)
        lost = [index for index in np.ndindex(live.age.shape) if not self._replay(live, index)]
        for index in lost:
            self._restart(live, index)
        if lost:
            _logger.warning(
                "%s does not repeat itself from a seed, so %d episodes start anew.",
                self._spec.id,
                len(lost),
            )
        return live

    def step(self, episodes: Episodes, actions: Array) -> tuple[Episodes, Outcome]:
        """It overwrites the record of actions, so `episodes` must be the latest."""
        chosen, shape, results = np.asarray(actions), episodes.age.shape, []
        for index in np.ndindex(shape):
            episodes.inner["actions"][index][episodes.age[index]] = chosen[index]
            results.append(self._act(index, chosen[index]))
        columns = (np.array(column) for column in zip(*results, strict=True))
        transition = Transition(*(x.reshape(*shape, *x.shape[1:]) for x in columns))
        outcome = episodes.outcome(transition, self._time_limit)

        observation, earned = outcome.final_observation.copy(), outcome.earned.copy()
        self._live = Episodes(episodes.inner, observation, episodes.age + 1, earned)
        for place in np.argwhere(outcome.is_over).tolist():
            self._restart(self._live, tuple(place))
        return self._live, outcome

    def _restart(self, episodes: Episodes, index: Index) -> None:
        episodes.inner["finished"][index] += 1
        episodes.age[index] = episodes.earned[index] = 0
        episodes.observation[index] = self._reset(episodes, index)

    def _replay(self, episodes: Episodes, index: Index) -> bool:
        """Returns whether the episode came back to where it was."""
        observation = self._reset(episodes, index)
        if episodes.age[index] == 0:
            episodes.observation[index] = observation
        for action in episodes.inner["actions"][index][: episodes.age[index]]:
            observation, _, terminated, truncated = self._act(index, action)
            if terminated or truncated:
                return False
        return np.array_equal(observation, episodes.observation[index])

    def _reset(self, episodes: Episodes, index: Index) -> np.ndarray:
        if index not in self._simulators:
            self._simulators[index] = gymnasium.make(self._spec)
        entropy = [*episodes.inner["key"][index], episodes.inner["finished"][index]]
        seed = int(np.random.SeedSequence(entropy).generate_state(1)[0] >> 1)
        return self._flat(self._simulators[index].reset(seed=seed)[0])

    def _act(self, index: Index, chosen: np.ndarray) -> Transition:
        space = self._action_space
        action = self.actions.from_policy(chosen).reshape(space.shape) + getattr(space, "start", 0)
        if np.issubdtype(space.dtype, np.integer):
            action = action.round()
        action = int(action) if isinstance(space, spaces.Discrete) else action.astype(space.dtype)
        observation, reward, terminated, truncated, _ = self._simulators[index].step(action)
        reward = np.float32(np.asarray(reward).item())
        return Transition(self._flat(observation), reward, bool(terminated), bool(truncated))

    def _flat(self, observation: Any) -> np.ndarray:
        return np.array(spaces.flatten(self._observation_space, observation), np.float32)
