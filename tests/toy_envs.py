"""Environments whose every step can be worked out by hand, in both forms."""

import itertools
from typing import ClassVar

import flax.linen as nn
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from samu_jax import envs


class Clock(envs.Environment):
    """Shows its age and a random number, pays 1 a step, and never ends by itself."""

    actions = envs.Discrete(2)
    time_limit = 3

    def reset(self, key):
        return {"age": 0, "key": key}, (0, jax.random.normal(key))

    def step(self, key, state, action):
        age = state["age"] + 1
        return state | {"age": age}, envs.Transition(
            (age, jax.random.normal(key)), 1, self.ends(age)
        )

    def ends(self, age):
        return False


class EndingClock(Clock):
    def ends(self, age):
        return age == 3


class Lottery(Clock):
    """An episode lasts 1 step or 40, with equal odds."""

    time_limit = 40

    def step(self, key, state, action):
        state, transition = super().step(key, state, action)
        is_short = jax.random.bernoulli(state["key"])
        return state, transition._replace(terminated=jnp.asarray(is_short))


class Gates(envs.Environment):
    """A picture of noise, and a mask that opens two gates of four. A shut one costs 100."""

    actions = envs.Discrete(4)
    time_limit = 3

    def reset(self, key):
        picture = jax.random.uniform(key, (2, 3))
        is_open = jnp.repeat(picture[:, 0] > 0.5, 2) ^ jnp.array([True, False] * 2)
        return is_open, {"picture": picture, "action_mask": is_open}

    def step(self, key, state, action):
        is_open, observation = self.reset(key)
        return is_open, envs.Transition(observation, jnp.where(state[action], action, -100), False)


class Rows(nn.Module):
    """An encoder of `Gates`."""

    @nn.compact
    def __call__(self, observation):
        return nn.Dense(2, name="rows")(observation["picture"]).sum(axis=1)


class Pooled(nn.Module):
    """An encoder that loses the batch."""

    def __call__(self, observation):
        return observation[0].sum()


class Echo(gymnasium.Env):
    """Shows the last action, once it has checked it against the space."""

    def __init__(self, space, unseeded=False):
        self.action_space = self.observation_space = space
        self._unseeded = unseeded

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        shown = action + np.float32(next(_CALLS) / 1000) if self._unseeded else action
        return shown, 1.0, False, False, {}


_CALLS = itertools.count()
_BOUNDS = np.float32([0, -np.inf]), np.float32([10, np.inf])
for _name, _settings in {
    "Discrete": {"space": gymnasium.spaces.Discrete(3, start=5)},
    "MultiDiscrete": {"space": gymnasium.spaces.MultiDiscrete([2, 3], start=[1, 0])},
    "MultiBinary": {"space": gymnasium.spaces.MultiBinary(2)},
    "Box": {"space": gymnasium.spaces.Box(*_BOUNDS)},
    "Tuple": {"space": gymnasium.spaces.Tuple([gymnasium.spaces.Discrete(2)])},
    "Unseeded": {"space": gymnasium.spaces.Box(*_BOUNDS), "unseeded": True},
}.items():
    gymnasium.register(f"Echo{_name}-v0", Echo, kwargs=_settings, disable_env_checker=True)


class Doors(gymnasium.Env):
    """`info` says which two doors are open. They pay their number, and a shut one costs 100."""

    observation_space, action_space = (
        gymnasium.spaces.Box(-1, 1, (2,)),
        gymnasium.spaces.Discrete(4),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._look()

    def step(self, action):
        reward = float(action) if self.is_open[action] else -100.0
        observation, info = self._look()
        return observation, reward, False, False, info

    def _look(self):
        self.is_open = self.np_random.permutation(np.int8([1, 1, 0, 0]))
        return self.np_random.uniform(-1, 1, 2).astype(np.float32), {"action_mask": self.is_open}


gymnasium.register("Doors-v0", Doors, max_episode_steps=11)


class Simulator(gymnasium.Env):
    """Keeps a list of its copies, and each of them the actions that it got."""

    observation_space, action_space = (gymnasium.spaces.Box(-1, 1, (n,)) for n in (2, 1))
    made: ClassVar[list] = []

    def __init__(self, length=None):
        self.number, self.length, self.closings, self.taken = len(self.made), length, 0, []
        self.made.append(self)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.look(), {}

    def step(self, action):
        self.age += 1
        self.taken.append(action)
        return self.look(), self.pay(), self.age == self.length, False, {}

    def close(self):
        self.closings += 1

    def look(self):
        return self.np_random.uniform(-1, 1, 2).astype(np.float32)

    def pay(self):
        return 1.0


def register(entry_point, max_episode_steps=5, **options):
    """Returns a new `env.name`, and forgets the simulators made so far."""
    name = f"Toy{next(_CALLS)}-v0"
    gymnasium.register(name, entry_point, max_episode_steps=max_episode_steps, **options)
    Simulator.made.clear()
    return f"gymnasium:{name}"
