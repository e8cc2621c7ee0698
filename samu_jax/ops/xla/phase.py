"""Angles that stay accurate in float32 over millions of tokens."""

import math

import jax.numpy as jnp
from jax import Array, lax

_TURN = 2 * math.pi
# Each constant in two parts. The first has 12 significant bits at most, so that its product with
# another such number is exact in float32.
_TURN_HIGH = 3217 / 512
_TURN_LOW = _TURN - _TURN_HIGH
_PER_TURN_HIGH = 2608 / 16384
_PER_TURN_LOW = 1 / _TURN - _PER_TURN_HIGH


def wrap(angle: Array) -> Array:
    """Takes whole turns off an angle."""
    turns = jnp.round(angle / _TURN)
    return (angle - turns * _TURN_HIGH) - turns * _TURN_LOW


def multiple(count: Array, angle: Array) -> Array:
    """Returns `count * angle`, less whole turns, for whole-numbered counts.

    The plain float32 product is 0.25 rad off near a million. Here the angle becomes a 32-bit
    fraction of a turn, and integer overflow takes the whole turns off exactly.
    """
    if angle.dtype == jnp.float64:
        return count * angle
    fixed = lax.stop_gradient(angle)
    high = lax.reduce_precision(fixed, exponent_bits=8, mantissa_bits=11)
    parts = high * _PER_TURN_HIGH, (fixed - high) * _PER_TURN_HIGH, fixed * _PER_TURN_LOW
    fraction = sum(jnp.round((x - jnp.round(x)) * 2.0**32).astype(jnp.int32) for x in parts)
    exact = (count.astype(jnp.int32) * fraction).astype(angle.dtype) * (_TURN / 2**32)
    return exact + count * (angle - fixed)  # A zero, with the derivative that integers lack
