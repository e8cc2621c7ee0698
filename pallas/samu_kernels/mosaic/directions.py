"""Puts the controller's float32 directions through the tensor cores, which multiply bfloat16.

A float32 number is the sum of three bfloat16 ones, and their products with a bfloat16 input are
exact. So the parts of both directions make a narrow extra matrix, and `[x, 1] @ unit(direction)`
is the sum of a direction's columns of the product, plus its bias, over its norm.
"""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.pallas import mosaic_gpu as plgpu

from samu_kernels.arithmetic import Number
from samu_kernels.mosaic.launch import THREADS, Ref, barrier, shared

_PARTS = 3
_SPAN = 3072  # The most features whose parts lie in shared memory at once.


class Directions:
    """Is made from each direction's ref of [features + 1], and starts loading them at once."""

    COLUMNS = 8  # Of the narrowest product. Six are used.

    def __init__(self, refs: Sequence[Ref]) -> None:
        self._refs, self._features = refs, refs[0].shape[0] - 1
        starts = range(0, self._features, _SPAN)
        self.spans = [range(start, min(start + _SPAN, self._features)) for start in starts]
        self._biases = [ref[self._features].astype(jnp.float32) for ref in refs]
        self._first_values = self._load(self.spans[0])
        self._squares = [jnp.float32(0)] * len(refs)

    @classmethod
    def shared_bytes(cls, features: int) -> int:
        return 2 * cls.COLUMNS * min(features, _SPAN)

    @classmethod
    def buffer(cls, features: int) -> Any:
        """Holds a span of the extra matrix, transposed."""
        transforms = plgpu.TilingTransform((cls.COLUMNS, 64)), plgpu.SwizzleTransform(128)
        return shared((cls.COLUMNS, min(features, _SPAN)), jnp.bfloat16, transforms)

    def split(self, span: range, buffer: Ref) -> None:
        """Fills the buffer with a span's parts, and adds the span to the norms."""
        values = self._load(span) if span.start else self._first_values
        buffer[:, : len(span)] = _stacked([part for value in values for part in _split(value)])
        barrier()
        for i, (value, bias) in enumerate(zip(values, self._biases, strict=True)):
            # With the bias shared out, no bare product meets a sum across threads. The two would
            # fuse, and the threads would disagree in the last bit.
            self._squares[i] += (value * value + bias * bias * (1 / self._features)).sum()

    def finish(self, product: Array) -> Number:
        """From the product with all spans' parts, to each direction's result for each row."""
        column = plgpu.broadcasted_iota(jnp.int32, product.shape, 1, layout=plgpu.Layout.WGMMA)
        results = []
        for i, (bias, squares) in enumerate(zip(self._biases, self._squares, strict=True)):
            is_own = (column >= i * _PARTS) & (column < (i + 1) * _PARTS)
            total = jnp.where(is_own, product, 0).sum(1) + bias
            results.append(total * lax.rsqrt(jnp.maximum(squares, 1e-24)))
        return tuple(results)

    def _load(self, span: range) -> list[Array]:
        windows = (ref.at[span.start : span.stop] for ref in self._refs)
        values = (plgpu.load(w, layout=_BY_FEATURE.reduce(0), optimized=False) for w in windows)
        return [value.astype(jnp.float32) for value in values]


# A layout of [columns, features], in which a thread has all the parts of its features.
_BY_FEATURE = plgpu.Layout.TILED(
    plgpu.Tiling(((Directions.COLUMNS, THREADS), (32,), (1,))),
    warp_dims=(-3,),
    lane_dims=(-2,),
    vector_dim=-1,
)


def _split(value: Array) -> list[Array]:
    """A bfloat16 is a float32's upper half. Cutting takes far less time than rounding would."""
    parts = []
    for _ in range(_PARTS):
        bits = lax.bitcast_convert_type(value, jnp.uint32)
        parts.append(lax.bitcast_convert_type((bits >> 16).astype(jnp.uint16), jnp.bfloat16))
        value -= lax.bitcast_convert_type(bits & jnp.uint32(0xFFFF0000), jnp.float32)
    return parts


def _stacked(rows: Sequence[Array]) -> Array:
    """The compiler knows each register's row, and leaves none of these selections."""
    shape = Directions.COLUMNS, len(rows[0])
    index = plgpu.broadcasted_iota(jnp.int32, shape, 0, layout=_BY_FEATURE)
    stack = plgpu.layout_cast(jnp.zeros(shape, jnp.bfloat16), _BY_FEATURE)
    for i, row in enumerate(rows):
        repeated = plgpu.layout_cast(lax.broadcast_in_dim(row, shape, (1,)), _BY_FEATURE)
        stack = lax.select(index == i, repeated, stack)
    return stack
