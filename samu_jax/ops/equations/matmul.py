"""`x @ w`, with the weights' gradient in the layout that XLA's fast CPU product takes.

That gradient is `x.T @ cotangent`. XLA folds the transpose into the product, and its CPU back end
then falls back to a routine of a third the speed. A copy of `x.T` costs far less.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax


def matmul(x: Array, w: Array, precision: Any = None) -> Array:
    """For a matrix `w`, and any leading axes of `x`."""
    plain = functools.partial(jnp.dot, precision=precision)
    # An array with an explicit sharding can't always be flattened.
    if jax.default_backend() != "cpu" or any(jax.typeof(x).sharding.spec):
        return plain(x, w)

    def on_cpu(x: Array, w: Array) -> Array:
        rows = lax.collapse(x, 0, x.ndim - 1)
        return _of_rows(rows, w, precision).reshape(*x.shape[:-1], w.shape[1])

    # A machine with no GPU may still be compiling for one.
    return lax.platform_dependent(x, w, cpu=on_cpu, default=plain)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def _of_rows(x: Array, w: Array, precision: Any) -> Array:
    return jnp.dot(x, w, precision=precision)


@_of_rows.defjvp
def _of_rows_jvp(precision: Any, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (x, w), (dx, dw) = primals, tangents
    from_w = jnp.tensordot(lax.optimization_barrier(x.T), dw, (0, 0), precision=precision)
    return _of_rows(x, w, precision), jnp.dot(dx, w, precision=precision) + from_w
