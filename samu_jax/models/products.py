"""Products with a layer's weights that read them only once, however few the tokens are."""

import functools
import math
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

from samu_jax.ops.equations.matmul import matmul

_FEWEST_ROWS = 8  # Of a product on the tensor cores


def dot(x: Array, kernel: Array, precision: Any = None) -> Array:
    """Returns `x @ kernel`."""
    plain = functools.partial(jnp.dot, precision=precision)
    if math.prod(x.shape[:-1]) != 1:
        return matmul(x, kernel, precision)
    on_gpu = functools.partial(vector_product, precision=precision)
    return lax.platform_dependent(x, kernel, cuda=on_gpu, default=plain)


def dense(features: int, dtype: str, name: str, apart: bool = False) -> nn.Dense:
    """An `nn.Dense` that multiplies with `dot`. `apart` is that of `precision`."""

    def dot_general(x: Array, kernel: Array, *_: Any, **__: Any) -> Array:
        return dot(x, kernel, precision(dtype, apart))

    return nn.Dense(features, dtype=dtype, dot_general=dot_general, name=name)


def precision(dtype: str, apart: bool) -> str | None:
    """Set `apart` for one of two products of the same input.

    XLA would join them, and copy both weights together at every call. It doesn't if their
    precisions differ, and in bfloat16 all precisions are the same product.
    """
    return "highest" if apart and dtype == "bfloat16" else None


def vector_product(x: Array, kernel: Array, precision: Any = None) -> Array:
    """`x @ kernel` for one token, as a product of several copies of it.

    XLA makes a sum over terms of a product with one row. On an H100 that takes 1.4 times as long
    as the tensor cores do. The barriers keep it from seeing that the rows are the same.
    """
    rows = lax.optimization_barrier(jnp.broadcast_to(x.ravel(), (_FEWEST_ROWS, x.shape[-1])))
    product = lax.optimization_barrier(jnp.dot(rows, kernel, precision=precision))
    return product[0].reshape(*x.shape[:-1], -1)
