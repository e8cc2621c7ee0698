"""The causal depthwise convolution in XLA."""

import jax.numpy as jnp
from jax import Array

from samu_jax.ops import arguments
from samu_jax.ops.requests import Convolution


def convolve(request: Convolution) -> tuple[Array, Array]:
    carry, reset, mask = request.carry, request.reset, request.mask
    (batch, time, _), held = request.shape, carry.shape[1]
    xs, w = request.xs.astype(carry.dtype), request.w.astype(carry.dtype)
    if request.input_bias is not None:
        xs += request.input_bias.astype(carry.dtype)[None, None]
    xs = arguments.zero_padding(mask, xs)

    def take(rows: Array, indices: Array) -> Array:
        return jnp.take_along_axis(rows, indices[..., None], 1)

    # Each token's segment, counted from the carry's.
    segment = None if reset is None else jnp.cumsum(reset, 1)[..., None]
    if mask is not None:  # Close the gaps, so that real tokens are neighbours.
        order = jnp.argsort(~mask, 1, stable=True)
        xs, segment = take(xs, order), None if segment is None else take(segment, order)
    history = jnp.concatenate([carry, xs], 1)
    if segment is not None:
        segments = jnp.pad(segment, [(0, 0), (held, 0), (0, 0)])

    ys = request.b.astype(carry.dtype)[None, None]
    for tap in range(len(w)):
        window = history[:, tap : tap + time]
        if segment is not None:
            window = jnp.where(segments[:, tap : tap + time] == segment, window, 0)
        ys += window * w[tap][None, None]

    count = jnp.full(batch, time) if mask is None else mask.sum(1)
    last = count[:, None] + jnp.arange(held)[None]
    carry = take(history, last)
    if segment is not None:
        carry = jnp.where(take(segments, last) == take(segments, last[:, -1:]), carry, 0)
    if mask is not None:
        ys = arguments.zero_padding(mask, take(ys, jnp.argsort(order, 1)))
    return ys.astype(request.xs.dtype), carry
