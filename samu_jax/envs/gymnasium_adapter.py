"""Any Gymnasium environment, as a `Batch` that runs on the host.

It steps plain environments, so the auto-reset modes of Gymnasium's vector ones don't arise. A
simulator can't be saved without a pickle. Each episode is kept as its seed and its actions
instead, and a resume plays it again.
"""

import contextlib
import functools
import logging
import sys
from copy import deepcopy
from types import ModuleType
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from samu_jax.envs import masks
from samu_jax.envs.base import Box, Discrete, Transition
from samu_jax.envs.batch import Episodes, Outcome
from samu_jax.envs.gymnasium_spaces import actions_of, into_space, observations_of
from samu_jax.errors import UserError

_LONGEST_BY_DEFAULT = 10_000  # For an environment with no limit, where evaluation might never end

_logger = logging.getLogger(__name__)

Index = tuple[int, ...]


@functools.cache
def _warn_of_no_limit(name: str) -> None:
    _logger.warning(
        "%s declares no time limit. If its episodes can go on and on, set config.env.time_limit, "
        "or each evaluation may wait %d steps for them.",
        name,
        _LONGEST_BY_DEFAULT,
    )


def _time_limits(simulator: gymnasium.Env) -> list[gymnasium.wrappers.TimeLimit]:
    """The outermost first."""
    if not isinstance(simulator, gymnasium.Wrapper):
        return []
    own = [simulator] if isinstance(simulator, gymnasium.wrappers.TimeLimit) else []
    return own + _time_limits(simulator.env)


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())


def _with_room(record: np.ndarray, steps: int) -> np.ndarray:
    """The record of actions, cut or padded to the first power of two above `steps`."""
    length = 1 << steps.bit_length()
    if record.shape[2] == length:
        return record
    kept = record[:, :, :length]
    return np.pad(kept, [(0, 0), (0, 0), (0, length - kept.shape[2]), (0, 0)])


class GymnasiumBatch:
    is_pure = False

    def __init__(self, name: str, time_limit: int | None = None) -> None:
        self.name, self._given_limit = name, time_limit
        self._simulators: dict[Index, gymnasium.Env] = {}
        self._masks: dict[Index, Any] = {}  # A replay finds them again.
        self._live: Episodes | None = None
        self._closing = contextlib.ExitStack()
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            first = self._simulators[0, 0] = self._make()
            self._action_space = first.action_space
            self.actions = actions_of(first.action_space, name)
            self.observations = observations_of(first.observation_space, name)
            declared = next((limit._max_episode_steps for limit in _time_limits(first)), None)
            self._time_limit = time_limit or declared or _LONGEST_BY_DEFAULT
            own = getattr(first.unwrapped, "max_episode_length", None)  # POPGym's name for it
            self.episode_length = time_limit or declared or (own if isinstance(own, int) else None)
            if not self.episode_length:
                _warn_of_no_limit(name)
            on_failure.pop_all()

    def start(self, keys: Array) -> Episodes:
        dtype = jnp.float32 if isinstance(self.actions, Box) else jnp.int32
        inner = {
            "key": jax.random.key_data(keys),
            "finished": jnp.zeros(keys.shape, jnp.int32),
            "actions": jnp.zeros((*keys.shape, 0, self.actions.size), dtype),  # It grows.
        }
        observation = jnp.zeros((*keys.shape, self.observations.size), jnp.float32)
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
                self.name,
                len(lost),
            )
        return live

    def allowed(self, episodes: Episodes) -> np.ndarray | None:
        shape = episodes.age.shape
        given = [self._masks[index] for index in np.ndindex(shape)]
        rows = {
            place: masks.allowed_by(mask, self.actions, (), np, self.name)
            for place, mask in enumerate(given)
            if mask is not None
        }
        if not isinstance(self.actions, Discrete):
            return None
        # Always an array, since any later step's `info` may bring a mask.
        allowed = np.ones((len(given), self.actions.options), bool)
        for place, row in rows.items():
            allowed[place] = row
        return allowed.reshape(*shape, -1)

    def masks_in_info(self) -> bool:
        self._live = None
        return masks.mask_in(self._simulator((0, 0)).reset(seed=0)[1]) is not None

    def step(self, episodes: Episodes, actions: Array) -> tuple[Episodes, Outcome]:
        """It overwrites the record of actions, so `episodes` must be the latest."""
        chosen, shape, results = np.asarray(actions), episodes.age.shape, []
        record = _with_room(episodes.inner["actions"], int(episodes.age.max()))
        native = self.native_actions(chosen, np)
        for index in np.ndindex(shape):
            record[index][episodes.age[index]] = chosen[index]
            results.append(self._act(index, native[index]))
        columns = (np.array(column) for column in zip(*results, strict=True))
        transition = Transition(*(x.reshape(*shape, *x.shape[1:]) for x in columns))
        outcome = episodes.outcome(transition, self._time_limit)

        observation, earned = outcome.final_observation.copy(), outcome.earned.copy()
        inner = episodes.inner | {"actions": record}
        self._live = Episodes(inner, observation, episodes.age + 1, earned)
        for place in np.argwhere(outcome.is_over).tolist():
            self._restart(self._live, tuple(place))
        return self._live, outcome

    def native_actions(self, chosen: Any, xp: ModuleType) -> Any:
        action = self.actions.from_policy(chosen)
        return into_space(self._action_space, action, chosen.shape[:-1], xp)

    def close(self) -> None:
        """Closes every simulator, even if one of them raises."""
        self._simulators, self._live = {}, None
        self._closing.close()

    def _make(self) -> gymnasium.Env:
        """By its ID, since a copy made from another's spec may lose its wrappers' settings."""
        try:
            simulator = gymnasium.make(self.name, max_episode_steps=self._given_limit)
        except Exception as error:  # The constructor is the user's own code.
            cause = f"{type(error).__name__}: {_one_line(error)}"
            raise UserError(f"gymnasium.make({self.name!r}) failed: {cause}") from error
        self._closing.callback(simulator.close)
        # `make` replaces the registered limit, but not one that an entry point or a wrapper adds.
        for limit in _time_limits(simulator):
            if self._given_limit not in (None, limit._max_episode_steps):
                limit._max_episode_steps = sys.maxsize
        return simulator

    def _simulator(self, index: Index) -> gymnasium.Env:
        if index not in self._simulators:
            copy = self._make()
            size = observations_of(copy.observation_space, self.name).size
            if copy.action_space != self._action_space or size != self.observations.size:
                raise UserError(f"the copies of {self.name} must have the same spaces, but differ")
            self._simulators[index] = copy
        return self._simulators[index]

    def _restart(self, episodes: Episodes, index: Index) -> None:
        episodes.inner["finished"][index] += 1
        episodes.age[index] = episodes.earned[index] = 0
        episodes.inner["actions"][index] = 0
        episodes.observation[index] = self._reset(episodes, index)

    def _replay(self, episodes: Episodes, index: Index) -> bool:
        """Returns whether the episode came back to where it was."""
        observation = self._reset(episodes, index)
        if episodes.age[index] == 0:
            episodes.observation[index] = observation
        taken = episodes.inner["actions"][index][: episodes.age[index]]
        for action in self.native_actions(taken, np):
            observation, _, terminated, truncated = self._act(index, action)
            if terminated or truncated:
                return False
        return np.array_equal(observation, episodes.observation[index], equal_nan=True)

    def _reset(self, episodes: Episodes, index: Index) -> np.ndarray:
        entropy = [*episodes.inner["key"][index], episodes.inner["finished"][index]]
        seed = int(np.random.SeedSequence(entropy).generate_state(1)[0] >> 1)
        return self._observe(index, *self._simulator(index).reset(seed=seed))

    def _act(self, index: Index, action: Any) -> Transition:
        is_discrete = isinstance(self._action_space, gymnasium.spaces.Discrete)
        action = int(action) if is_discrete else np.array(action)
        try:
            observation, reward, terminated, truncated, info = self._simulators[index].step(action)
        except ValueError as error:
            if "values to unpack (expected 5" not in str(error):
                raise  # The simulator's own fault, for which its traceback is of use
            raise UserError(
                f"{self.name} must return from step the observation, the reward, terminated, "
                f"truncated and info: {error}"
            ) from error
        try:
            reward = np.float32(float(np.asarray(reward).item()))
        except (TypeError, ValueError) as error:
            raise UserError(f"a reward of {self.name} is not one number: {error}") from error
        flat = self._observe(index, observation, info)
        return Transition(flat, reward, bool(terminated), bool(truncated))

    def _observe(self, index: Index, observation: Any, info: Any) -> np.ndarray:
        """Notes the action mask, and returns the flat observation."""
        mask = masks.mask_in(observation, info)
        # The copies of an environment may all write to one array.
        self._masks[index] = None if mask is None else deepcopy(mask)
        try:
            return self.observations.flatten(observation)
        except ValueError as error:
            cause = _one_line(error)
            raise UserError(
                f"an observation of {self.name} is not in its space: {cause}"
            ) from error
