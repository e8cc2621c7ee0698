"""Real and complex numbers in registers, for Mosaic GPU and Triton alike.

The kernels' equations use only Python's operators and the six primitives below. Here those are
JAX's, and `triton/values.py` registers Triton's.
"""

import functools
import math
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

LOG2_E = math.log2(math.e)

Number = tuple[Array, ...]  # One part if it is real, and two if it is complex.


def _primitive(function: Any) -> Any:
    return functools.singledispatch(lambda *operands: function(*operands))


exp2, rsqrt, full_like = map(_primitive, (lax.exp2, lax.rsqrt, lax.full_like))
maximum, minimum = map(_primitive, (jnp.maximum, jnp.minimum))
select = _primitive(lambda flag, x, y: lax.select(jnp.broadcast_to(flag, y.shape), x, y))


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
    return tuple(full_like(part, 0) for part in a)


def where(condition: Array | None, if_so: Number, otherwise: Number) -> Number:
    """None is a condition that is known to be false, and costs nothing."""
    if condition is None:
        return otherwise
    return tuple(select(condition, x, y) for x, y in zip(if_so, otherwise, strict=True))


def sigmoid(x: Array) -> Array:
    root = rsqrt(1 + exp2(x * -LOG2_E))  # A division would take a branch.
    return root * root


def gelu(x: Array) -> tuple[Array, Array]:
    """Flax's GELU, the one with a tanh, and its slope."""
    linear, cubic = math.sqrt(8 / math.pi), math.sqrt(8 / math.pi) * 0.044715
    square = x * x
    share = sigmoid(x * (linear + cubic * square))
    value = x * share
    return value, share + (value - value * share) * (linear + 3 * cubic * square)


def one_minus_square(a: Array, minus_log_a: Array) -> Array:
    """1 - a^2, by a series where the difference would cancel."""
    y = minus_log_a
    series = y * (2 + y * (-2 + y * (4 / 3 + y * (-2 / 3 + y * (4 / 15)))))
    return select(y < 1 / 16, series, 1 - a * a)


def softplus(x: Array) -> Array:
    u = jnp.exp(-abs(x))
    series = u * (1 + u * (-1 / 2 + u * (1 / 3 + u * (-1 / 4 + u * (1 / 5 - u / 6)))))
    return jnp.maximum(x, 0) + select(u < 1 / 16, series, jnp.log(1 + u))
