"""Flax's `Dense`, on this library's product."""

from typing import Any

import flax.linen as nn
from jax import Array

from samu_jax.ops.equations.matmul import matmul


def dense(
    features: int, dtype: str, name: str, apart: bool = False, use_bias: bool = True
) -> nn.Dense:
    """`apart` is that of `matmul`."""

    def dot_general(x: Array, kernel: Array, *_: Any, **__: Any) -> Array:
        return matmul(x, kernel, apart=apart)

    return nn.Dense(features, use_bias, dtype=dtype, dot_general=dot_general, name=name)
