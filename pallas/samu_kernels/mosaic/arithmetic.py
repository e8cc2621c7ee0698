"""Real and complex numbers in registers, and the functions that Mosaic GPU lacks."""

import math

import jax.numpy as jnp
from jax import Array, lax

LOG2_E = math.log2(math.e)

Number = tuple[Array, ...]  # One part if it is real, and two if it is complex.


def plus(a: Number, b: Number) -> Number:
    return tuple(x + y for x, y in zip(a, b, strict=True))


def times(a: Number, b: Number) -> Number:
    if len(a) == 1:
        return tuple(a[0] * part for part in b)
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def times_plus(a: Number, b: Number, c: Number) -> Number:
    """In this order every product fuses with a sum."""
    if len(a) == 1:
        return (a[0] * b[0] + c[0],)
    return c[0] + a[0] * b[0] - a[1] * b[1], c[1] + a[0] * b[1] + a[1] * b[0]


def conjugate(a: Number) -> Number:
    return a if len(a) == 1 else (a[0], -a[1])


def zeros_like(a: Number) -> Number:
    return tuple(lax.full_like(part, 0) for part in a)


def where(condition: Array | None, if_so: Number, otherwise: Number) -> Number:
    """None is a condition that is known to be false, and costs nothing."""
    if condition is None:
        return otherwise
    condition = jnp.broadcast_to(condition, otherwise[0].shape)
    return tuple(lax.select(condition, x, y) for x, y in zip(if_so, otherwise, strict=True))


def sigmoid(x: Array) -> Array:
    root = lax.rsqrt(1 + lax.exp2(x * -LOG2_E))  # A division would take a branch.
    return root * root


def one_minus_square(a: Array, minus_log_a: Array) -> Array:
    """1 - a^2, by a series where the difference would cancel."""
    y = minus_log_a
    series = y * (2 + y * (-2 + y * (4 / 3 + y * (-2 / 3 + y * (4 / 15)))))
    return lax.select(y < 1 / 16, series, 1 - a * a)


def softplus(x: Array) -> Array:
    u = jnp.exp(-abs(x))
    series = u * (1 + u * (-1 / 2 + u * (1 / 3 + u * (-1 / 4 + u * (1 / 5 - u / 6)))))
    return jnp.maximum(x, 0) + lax.select(u < 1 / 16, series, jnp.log(1 + u))
