"""A causal depthwise convolution that obeys resets and masks as the cells do."""

import flax.linen as nn
import jax.numpy as jnp
from flax.typing import Dtype
from jax import Array, lax

from samu_jax.cells.base import ScanningCell
from samu_jax.ops import arguments


class CausalConvolution(ScanningCell):
    """The carry is the segment's last `taps - 1` real inputs, or zeros where it has fewer."""

    taps: int = 4
    dtype: Dtype | None = None

    @nn.nowrap
    def initialize_carry(self, rng: Array | None, input_shape: tuple[int, ...]) -> Array:
        *batch, features = input_shape
        return jnp.zeros((*batch, self.taps - 1, features), arguments.state_dtype(self.dtype))

    @nn.compact
    def _sequence(
        self, carry: Array, xs: Array, reset: Array | None, mask: Array | None, **sides: Array
    ) -> tuple[Array, Array]:
        (time, features), held, axis = xs.shape[-2:], self.taps - 1, xs.ndim - 2
        w = self.param("w", nn.initializers.lecun_normal(), (self.taps, features))
        b = self.param("b", nn.initializers.zeros, (features,))
        dtype = self.dtype or xs.dtype

        def take(rows: Array, indices: Array) -> Array:
            return jnp.take_along_axis(rows, indices[..., None], axis)

        # Each token's segment, counted from the carry's.
        segment = None if reset is None else jnp.cumsum(reset, axis)[..., None]
        if mask is not None:  # Close the gaps, so that real tokens are neighbours.
            order = jnp.argsort(~mask, axis, stable=True)
            xs, segment = take(xs, order), None if segment is None else take(segment, order)
        history = jnp.concatenate([carry, xs.astype(carry.dtype)], axis)
        if segment is not None:
            segments = jnp.pad(segment, [(0, 0)] * axis + [(held, 0), (0, 0)])

        ys = lax.broadcast_to_rank(b.astype(carry.dtype), xs.ndim)
        for tap in range(self.taps):
            window = history[..., tap : tap + time, :]
            if segment is not None:
                window = jnp.where(segments[..., tap : tap + time, :] == segment, window, 0)
            ys += window * lax.broadcast_to_rank(w[tap].astype(carry.dtype), xs.ndim)

        count = jnp.full(xs.shape[:axis], time) if mask is None else mask.sum(axis)
        last = count[..., None] + lax.broadcast_to_rank(jnp.arange(held), axis + 1)
        carry = take(history, last)
        if segment is not None:
            carry = jnp.where(take(segments, last) == take(segments, last[..., -1:]), carry, 0)
        if mask is not None:
            ys = arguments.zero_padding(mask, take(ys, jnp.argsort(order, axis)))
        return carry, ys.astype(dtype)
