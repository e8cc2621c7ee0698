"""The cells' own initialisers, to wrap in `nn.with_partitioning` or `nnx.with_partitioning`."""

import math

import jax
import jax.numpy as jnp
from flax.typing import Dtype, Initializer
from jax import Array

_Shape = tuple[int, ...]


def nu_log(r_min: float = 0.0, r_max: float = 1.0) -> Initializer:
    """The modes' radii, exp(-nu), are uniform by area on the ring from `r_min` to `r_max`."""
    _check_radii(r_min, r_max)

    def init(key: Array, shape: _Shape, dtype: Dtype = jnp.float32) -> Array:
        # In logs, since float32 would round r^2 to 1 on a thin ring, or 1 - r^2 on a small one.
        depth = (1 - (r_min / r_max) ** 2) * _open_uniform(key, shape)
        return jnp.log(-math.log(r_max) - 0.5 * jnp.log1p(-depth)).astype(dtype)

    return init


def theta_log(max_phase: float = 2 * math.pi) -> Initializer:
    """The modes' phases are uniform up to `max_phase`."""
    if not 0 < max_phase < math.inf:
        raise ValueError(f"max_phase is {max_phase}, but must be positive and finite")

    def init(key: Array, shape: _Shape, dtype: Dtype = jnp.float32) -> Array:
        return jnp.log(max_phase * _open_uniform(key, shape)).astype(dtype)

    return init


def for_time_scale(steps: float) -> tuple[Initializer, Initializer]:
    """Those of `nu_log` and `theta_log`, for remembering across about this many steps.

    Three modes in four turn, and so tell how long ago an input came. Their phases are uniform up
    to pi, and they last from an eighth of `steps` to all of it. The fourth holds: it turns by less
    than a radian in that time, and lasts up to eight times as long.
    """
    if not 0 < steps < math.inf:
        raise ValueError(f"time_scale is {steps}, but must be positive and finite")

    def holds(shape: _Shape) -> Array:
        return jnp.arange(shape[-1]) % 4 == 3

    def nu_log_init(key: Array, shape: _Shape, dtype: Dtype = jnp.float32) -> Array:
        octaves = jnp.where(holds(shape), 3.0, -3.0) * _open_uniform(key, shape)
        return (-math.log(steps) - math.log(2) * octaves).astype(dtype)

    def theta_log_init(key: Array, shape: _Shape, dtype: Dtype = jnp.float32) -> Array:
        most = jnp.where(holds(shape), 1 / steps, math.pi)
        return jnp.log(most * _open_uniform(key, shape)).astype(dtype)

    return nu_log_init, theta_log_init


def a_param(r_min: float = 0.9, r_max: float = 0.999) -> Initializer:
    """RG-LRU's base decays, exp(-softplus(a_param)), are drawn as `nu_log` draws radii."""
    _check_radii(r_min, r_max)

    def init(key: Array, shape: _Shape, dtype: Dtype = jnp.float32) -> Array:
        squared = jax.random.uniform(key, shape, jnp.float32, r_min**2, r_max**2)
        rate = -0.5 * jnp.log(squared.clip(2.0**-126, 1 - 2.0**-24))  # Neither 0 nor infinite
        return jnp.log(jnp.expm1(rate)).astype(dtype)  # The inverse of softplus.

    return init


def readout() -> Initializer:
    """For the LRU's [modes, features]. Re(z C) has unit variance if each part of each mode does."""

    def init(key: Array, shape: _Shape, dtype: Dtype = jnp.float32) -> Array:
        return jax.nn.initializers.normal((2 * shape[0]) ** -0.5)(key, shape, dtype)

    return init


def gate_blocks() -> Initializer:
    """For RG-LRU's [blocks, inputs, outputs]: normal, with variance 1 / (blocks * inputs)."""

    def init(key: Array, shape: _Shape, dtype: Dtype = jnp.float32) -> Array:
        return jax.nn.initializers.normal((shape[0] * shape[1]) ** -0.5)(key, shape, dtype)

    return init


def _open_uniform(key: Array, shape: _Shape) -> Array:
    return jax.random.uniform(key, shape, jnp.float32, minval=2.0**-23, maxval=1 - 2.0**-23)


def _check_radii(r_min: float, r_max: float) -> None:
    if not (0 <= r_min <= r_max <= 1 and r_min < 1 and r_max > 0):
        raise ValueError(
            f"r_min is {r_min} and r_max is {r_max}, but they must be in order and "
            "span radii strictly between 0 and 1"
        )
