"""`x @ w`, arranged so that XLA takes its fastest routine, and copies no weights."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

_FEWEST_ROWS = 8  # Of a product on the tensor cores, and its fewest columns too


def matmul(x: Array, w: Array, precision: Any = None, *, apart: bool = False) -> Array:
    """For a matrix `w`, and any leading axes of `x`.

    Set `apart` for one of two products of the same input. XLA would join them, and copy their
    weights together and their results apart. It doesn't if their precisions differ, and in
    bfloat16 all precisions are the same product.
    """
    precision = "highest" if apart and x.dtype == w.dtype == jnp.bfloat16 else precision
    plain = functools.partial(jnp.dot, precision=precision)
    if is_explicitly_sharded(x):
        return plain(x, w)
    if math.prod(x.shape[:-1]) == 1 and w.shape[1] >= _FEWEST_ROWS:
        on_gpu = functools.partial(vector_product, precision=precision)
        return lax.platform_dependent(x, w, cuda=on_gpu, default=plain)
    if jax.default_backend() != "cpu":
        return plain(x, w)

    def on_cpu(x: Array, w: Array) -> Array:
        rows = lax.collapse(x, 0, x.ndim - 1)
        return _of_rows(rows, w, precision).reshape(*x.shape[:-1], w.shape[1])

    # A machine with no GPU may still be compiling for one.
    return lax.platform_dependent(x, w, cpu=on_cpu, default=plain)


def is_explicitly_sharded(x: Array) -> bool:
    """Such an array can't always be flattened, nor summed over by a product."""
    return any(jax.typeof(x).sharding.spec)


def vector_product(x: Array, w: Array, precision: Any = None) -> Array:
    """`x @ w` for one token, as a product of several copies of it.

    XLA makes a sum over terms of a product with one row, which on a GPU is slower than the tensor
    cores. The barriers keep it from seeing that the rows are the same.
    """
    rows = lax.optimization_barrier(jnp.broadcast_to(x.ravel(), (_FEWEST_ROWS, x.shape[-1])))
    product = lax.optimization_barrier(jnp.dot(rows, w, precision=precision))
    return product[0].reshape(*x.shape[:-1], w.shape[1])


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def _of_rows(x: Array, w: Array, precision: Any) -> Array:
    """For a CPU. The weights' gradient is `x.T @ cotangent`, and XLA would fold the transpose into
    the product, which is then slower. So the narrower of the two is transposed in a copy."""
    return jnp.dot(x, w, precision=precision)


@_of_rows.defjvp
def _of_rows_jvp(precision: Any, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (x, w), (dx, dw) = primals, tangents
    copied = lax.optimization_barrier
    if w.shape[0] <= w.shape[1]:
        from_w = jnp.tensordot(copied(x.T), dw, (0, 0), precision=precision)
    else:  # In reverse mode this is `(cotangent.T @ x).T`.
        from_w = copied(jnp.tensordot(copied(dw.T), x, (1, 1), precision=precision)).T
    return _of_rows(x, w, precision), jnp.dot(dx, w, precision=precision) + from_w
