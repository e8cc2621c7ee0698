"""Matrix products, arranged so that XLA makes no copy of a large input."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from samu_jax.ops import arguments, derivatives
from samu_jax.ops.equations.matmul import is_explicitly_sharded, matmul

_BFLOAT16_PARTS = 3  # Together they hold all 24 bits of a float32.
_MOST_OUTER_PRODUCTS = 8


def block_diagonal(xs: Array, matrices: Sequence[Array]) -> tuple[Array, ...]:
    """Multiplies [batch, time, features] by each [blocks, inputs, outputs], as a `Scan`'s tokens.

    A sequence is read once, by one product with all the matrices. For a step that would copy more
    of the weights than it saves.
    """
    (batch, time, _), (blocks, inputs, outputs) = xs.shape, matrices[0].shape
    matrices = [w.astype(xs.dtype) for w in matrices]
    # With one axis of tokens, XLA's product takes each block where it lies.
    tokens = (batch, time) if is_explicitly_sharded(xs) else (batch * time,)

    def together(xs: Array, *matrices: Array, apart: bool = False) -> Array:
        weights = jnp.concatenate(matrices, -1)
        if blocks == 1:
            y = matmul(xs, weights[0], apart=apart)
        else:
            y = jnp.einsum("...hi,hij->...hj", xs.reshape(*tokens, blocks, inputs), weights)
        return y.reshape(batch, time, blocks, len(matrices), outputs)

    def blocks_first(xs: Array, *matrices: Array) -> Array:
        """A CPU's fast routine needs that order. The barrier keeps the gates' arithmetic out of
        the transposes, where it would take twice as long."""
        xs = xs.reshape(*tokens, blocks, inputs).swapaxes(0, 1)
        ys = [jax.vmap(matmul)(xs, w).swapaxes(0, 1) for w in matrices]
        ys = [y.reshape(batch, time, blocks, outputs) for y in ys]
        return jnp.stack(lax.optimization_barrier(ys), 3)

    if time == 1:
        return tuple(together(xs, w, apart=i > 0) for i, w in enumerate(matrices))
    if jax.default_backend() != "cpu" or is_explicitly_sharded(xs):
        return (together(xs, *matrices),)
    return (lax.platform_dependent(xs, *matrices, cpu=blocks_first, default=together),)


def in_full_precision(xs: Array, matrix: Array) -> Array:
    """`xs @ matrix` in the matrix's dtype, and never in TF32."""
    is_thin = 2 * _BFLOAT16_PARTS * matrix.shape[1] <= matrix.shape[0]
    is_mixed = (xs.dtype, matrix.dtype) == (jnp.bfloat16, jnp.float32)
    if not (is_thin and is_mixed) or xs.shape[-2] == 1 or is_explicitly_sharded(xs):
        return _plain_product(xs, matrix)
    # Under `shard_map` the matrix must vary as its gradient does.
    matrix = matrix + lax.stop_gradient(arguments.dependent_zero(xs).astype(matrix.dtype))
    return _product_of_bfloat16((xs, matrix), ())


def _plain_product(xs: Array, matrix: Array) -> Array:
    return matmul(xs.astype(matrix.dtype), matrix, precision="highest")


@jax.custom_vjp
def _split_product(xs: Array, matrix: Array) -> Array:
    """Products of bfloat16 are exact. So the small operand is split, and `xs` is never widened."""
    return _join(jnp.dot(xs, jnp.hstack(_split(matrix)), preferred_element_type=jnp.float32))


def _pull_back(operands: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    (xs, matrix), parts, tokens = operands, _split(cotangent), tuple(range(cotangent.ndim - 1))
    d_matrix = jnp.tensordot(
        xs, jnp.concatenate(parts, -1), (tokens, tokens), preferred_element_type=jnp.float32
    )
    if matrix.shape[1] <= _MOST_OUTER_PRODUCTS:  # XLA fuses these into whatever they are added to.
        columns = zip(jnp.unstack(cotangent, axis=-1), matrix.T, strict=True)
        d_xs: Any = sum(d[..., None] * lax.broadcast_to_rank(row, xs.ndim) for d, row in columns)
        return d_xs.astype(xs.dtype), _join(d_matrix)
    # The input's gradient is rounded to bfloat16, so the three largest terms are enough.
    high, middle, _ = _split(matrix)
    left = jnp.concatenate([parts[0], parts[1], parts[0]], -1)
    return jnp.dot(left, jnp.hstack([high, high, middle]).T), _join(d_matrix)


_split_product.defvjp(lambda *operands: (_split_product(*operands), operands), _pull_back)
_product_of_bfloat16 = derivatives.with_every_derivative(
    lambda operands, _: _split_product(*operands), lambda operands, _: _plain_product(*operands)
)


def _split(x: Array) -> list[Array]:
    """Bfloat16 arrays that add up to `x`, the largest first."""
    parts = []
    for _ in range(_BFLOAT16_PARTS):
        # Not a cast there and back, which XLA may leave out.
        part = lax.reduce_precision(x, exponent_bits=8, mantissa_bits=7)
        parts.append(part.astype(jnp.bfloat16))
        x = x - part
    return parts


def _join(products: Array) -> Array:
    high, middle, low = jnp.split(products, _BFLOAT16_PARTS, axis=-1)
    return high + (middle + low)
