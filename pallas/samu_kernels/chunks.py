"""The step between chunks, which lets any back end split time between its blocks.

A chunk acts on the state as `z -> P z + q`. A kernel finds each chunk's q, a short scan across the
chunks gives the state that enters each, and the main kernel then takes all chunks at once.
Gradients pass through a chunk in the same way, in reverse and with P conjugated.

For SAMU three numbers for each group rebuild P: the count of tokens C, the sum G of exp(eta), and
the sum D of delta. A real recurrence's P comes from the kernel, beside q.
"""

import jax.numpy as jnp
from jax import Array

from samu_kernels.arithmetic import Number, conjugate, times, where
from samu_kernels.backend import PADDING, RESET, Backend, Plan, Scan, Variant, token_kinds


def starts(
    backend: Backend,
    plan: Plan,
    scan: Scan,
    start: Array,
    entries: Array | None = None,
    d_outputs: Array | None = None,
) -> Array:
    """What enters each chunk: the state, or given `d_outputs` the gradient from its future."""
    if plan.chunks == 1:
        return start[:, None]
    q, product = backend.summarise(plan, scan, entries, d_outputs)
    controls = jnp.pad(scan.controls, [(0, 0), (0, plan.time - scan.time), (0, 0), (0, 0)])
    controls = controls.reshape(len(q), plan.chunks, plan.chunk, *controls.shape[2:])
    kinds = controls[:, :, :, 0, :1]
    length = (kinds != PADDING).sum(2, dtype=jnp.int32)
    if product is None:
        parts = _samu_multiplier(scan, controls, length)
        product = jnp.stack(parts if d_outputs is None else conjugate(parts), axis=2)
    kind = token_kinds(length.shape, (kinds == RESET).any(2), length > 0)[..., None]

    def in_order(x: Array) -> Array:
        return x if d_outputs is None else jnp.flip(x, 1)

    variant = Variant("chunks", scan.variant.has_resets, scan.variant.has_padding)
    summaries = jnp.concatenate([q, product], axis=2)[:, :, None]
    chunks = Scan(variant, (in_order(summaries),), in_order(kind), None, start)
    backend = backend.for_chunks()
    entering = backend.forward(backend.plan(chunks), chunks, start[:, None], False)[0]
    return in_order(entering[:, :, 0])


def _samu_multiplier(scan: Scan, controls: Array, length: Array) -> Number:
    """P = exp(-nu G + i (C theta + D)), for each chunk and mode."""
    assert scan.constants is not None
    nu, *turn = (scan.constants[:, None, row] for row in range(3))
    kind, rate, cos, sin = jnp.unstack(controls, axis=3)
    terms = rate, jnp.arctan2(sin, cos)
    total_rate, shift = (jnp.where(kind == PADDING, 0, x).sum(2) for x in terms)
    total_rate, cos, sin = (
        jnp.repeat(x, nu.shape[-1] // x.shape[-1], -1)
        for x in (total_rate, jnp.cos(shift), jnp.sin(shift))
    )
    multiplier, power = times((jnp.exp(-nu * total_rate),), (cos, sin)), tuple(turn)
    # By squaring, since the float32 product C theta would lose the phase.
    for bit in range(controls.shape[2].bit_length()):
        multiplier = where(length & (1 << bit) != 0, times(multiplier, power), multiplier)
        power = times(power, power)
    return multiplier
