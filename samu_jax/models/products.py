"""Products with a layer's weights that read them only once, however few the tokens are."""

import functools
import math
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax


def dot(x: Array, kernel: Array, precision: Any = None) -> Array:
    """Returns `x @ kernel`."""
    plain = functools.partial(jnp.dot, precision=precision)
    if math.prod(x.shape[:-1]) != 1:
        return plain(x, kernel)
    return lax.platform_dependent(x, kernel, cuda=vector_product, default=plain)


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


def vector_product(x: Array, kernel: Array) -> Array:
    """`x @ kernel` for one token, which XLA makes one launch of, with the kernel's rounding.

    Given a product, it may store all the terms on a GPU, and sum them in a second launch.
    """
    wide = x.dtype if x.dtype.itemsize > 4 else jnp.float32
    # XLA drops a conversion to bfloat16 that is followed by one back, but it keeps this.
    narrow = jnp.finfo(kernel.dtype)
    weights = lax.reduce_precision(kernel.astype(wide), narrow.nexp, narrow.nmant)
    total = (x.astype(wide).reshape(-1, 1) * weights).sum(0)
    return total.astype(x.dtype).reshape(*x.shape[:-1], -1)
