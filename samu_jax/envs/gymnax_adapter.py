"""Any gymnax environment, as an `Environment`."""

from typing import Any

import gymnax
import jax
import numpy as np
from gymnax.environments import spaces
from jax import Array

from samu_jax.envs.base import Box, Discrete, Environment, Transition
from samu_jax.envs.batch import LONGEST_LIMIT, PureBatch
from samu_jax.envs.observations import Categories, Observations
from samu_jax.errors import UserError


class Gymnax(Environment):
    """It calls `step_env`, since gymnax's `step` would also restart the episode."""

    def __init__(self, name: str, time_limit: int | None = None) -> None:
        if name not in gymnax.registered_envs:
            raise UserError(f"gymnax has no {name!r}; it has {', '.join(gymnax.registered_envs)}")
        self.name = name
        self._env, self._params = gymnax.make(name)
        if not hasattr(self._env, "is_truncated"):
            raise UserError("gymnax 1.1 or later is needed to tell a time limit from an ending")
        if time_limit:
            self._params = self._params.replace(max_steps_in_episode=min(time_limit, LONGEST_LIMIT))
        self.time_limit = int(self._params.max_steps_in_episode)
        self.observation_space = self._env.observation_space(self._params)

        space = self._env.action_space(self._params)
        if isinstance(space, spaces.Discrete):
            self.actions = Discrete(int(space.n))
        elif isinstance(space, spaces.Box):
            self.actions = Box(np.asarray(space.low), np.asarray(space.high), tuple(space.shape))
        else:
            kind = type(space).__name__
            raise UserError(f"the actions of {name} are {kind}, but must be Discrete or a Box")

    def reset(self, key: Array) -> tuple[Any, Any]:
        observation, state = self._env.reset_env(key, self._params)
        return state, self._encoded(observation)

    def step(self, key: Array, state: Any, action: Array) -> tuple[Any, Transition]:
        observation, state, reward, ended, _ = self._env.step_env(key, state, action, self._params)
        truncated = self._env.is_truncated(state, self._params)
        return state, Transition(self._encoded(observation), reward, ended, truncated)

    def _encoded(self, observation: Any) -> Any:
        if isinstance(self.observation_space, spaces.Discrete):
            return jax.nn.one_hot(observation, self.observation_space.n)
        return observation


def gymnax_batch(name: str, time_limit: int | None) -> PureBatch:
    environment = Gymnax(name, time_limit)
    batch = PureBatch(environment)
    # A trained policy is given gymnax's own observations, which aren't one-hot yet.
    if isinstance(environment.observation_space, spaces.Discrete):
        batch.observations = Observations(Categories(environment.observation_space.n))
    return batch
