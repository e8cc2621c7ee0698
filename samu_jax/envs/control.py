"""POPGym's control tasks (Morad et al. 2023), in which the velocities are hidden."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from samu_jax.envs.base import Box, Discrete, Environment, Transition


class StatelessCartPole(Environment):
    """Balance a pole on a cart (Barto et al. 1983), seeing only the position and the angle.

    The state is the position, the velocity, the angle and the angular velocity. The return is
    the share of `time_limit` that the episode lasts.
    """

    actions = Discrete(2)

    _GRAVITY, _FORCE, _SECONDS = 9.8, 10.0, 0.02
    _POLE_MASS, _TOTAL_MASS, _HALF_LENGTH = 0.1, 1.1, 0.5
    _LIMITS = 2.4, math.radians(12)

    def __init__(self, time_limit: int, noise: float = 0.0) -> None:
        self.time_limit, self._noise = time_limit, noise

    def reset(self, key: Array) -> tuple[Array, Array]:
        key, noise_key = jax.random.split(key)
        state = jax.random.uniform(key, (4,), minval=-0.05, maxval=0.05)
        return state, self._observe(noise_key, state)

    def step(self, key: Array, state: Array, action: Array) -> tuple[Array, Transition]:
        _, velocity, angle, spin = state
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        share = self._POLE_MASS / self._TOTAL_MASS
        push = jnp.where(action == 1, self._FORCE, -self._FORCE) / self._TOTAL_MASS
        push += share * self._HALF_LENGTH * spin**2 * sin
        d_spin = (self._GRAVITY * sin - cos * push) / (self._HALF_LENGTH * (4 / 3 - share * cos**2))
        d_velocity = push - share * self._HALF_LENGTH * d_spin * cos
        state += self._SECONDS * jnp.stack([velocity, d_velocity, spin, d_spin])
        has_fallen = (abs(state[::2]) > jnp.array(self._LIMITS)).any()
        return state, Transition(self._observe(key, state), 1 / self.time_limit, has_fallen)

    def _observe(self, key: Array, state: Array) -> Array:
        if not self._noise:
            return state[::2]
        bound = 2 * jnp.array(self._LIMITS)
        return jnp.clip(state[::2] + self._noise * jax.random.normal(key, (2,)), -bound, bound)


class StatelessPendulum(Environment):
    """Swing a pendulum up with a weak torque, seeing only the angle's cosine and sine.

    The state is the angle from upright, and the angular velocity. A return is between -1 and 1.
    """

    actions = Box(-2.0, 2.0, (1,))

    _GRAVITY, _SECONDS, _TOP_SPEED = 10.0, 0.05, 8.0
    _WORST_COST = math.pi**2 + 0.1 * _TOP_SPEED**2 + 0.001 * 2**2

    def __init__(self, time_limit: int) -> None:
        self.time_limit = time_limit

    def reset(self, key: Array) -> tuple[Array, Array]:
        state = jax.random.uniform(key, (2,), minval=-1) * jnp.array([math.pi, 1])
        return state, self._observe(state[0])

    def step(self, key: Array, state: Array, action: Array) -> tuple[Array, Transition]:
        (angle, spin), torque = state, action[0]
        from_upright = (angle + math.pi) % (2 * math.pi) - math.pi
        cost = from_upright**2 + 0.1 * spin**2 + 0.001 * torque**2
        spin += self._SECONDS * (1.5 * self._GRAVITY * jnp.sin(angle) + 3 * torque)
        spin = jnp.clip(spin, -self._TOP_SPEED, self._TOP_SPEED)
        angle += self._SECONDS * spin
        reward = (1 - 2 * cost / self._WORST_COST) / self.time_limit
        return jnp.stack([angle, spin]), Transition(self._observe(angle), reward, False)

    def _observe(self, angle: Array) -> Array:
        return jnp.stack([jnp.cos(angle), jnp.sin(angle)])
