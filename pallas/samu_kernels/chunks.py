"""The step between chunks, which lets any back end split time between its blocks.

A chunk acts on the state as `z -> P z + q`. A kernel finds each chunk's q, a short scan across the
chunks gives the state that enters each, and the main kernel then takes all chunks at once.
Gradients pass through a chunk in the same way, in reverse and with P conjugated.

For SAMU three numbers for each group rebuild P: the count of tokens C, the sum G of exp(eta), and
the sum D of delta. A real recurrence's P comes from the kernel, beside q.
"""

import jax.numpy as jnp
from jax import Array

from samu_kernels.arithmetic import times, where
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
    totals = _totals(plan, scan)
    length, resets = totals[:, :, 0], totals[:, :, 1]
    kind = token_kinds(length[..., :1].shape, resets[..., :1] > 0, length[..., :1] > 0)
    if product is None:
        product = _samu_multiplier(plan, scan, length, totals[:, :, 2], totals[:, :, 3])

    flags = scan.variant.has_resets, scan.variant.has_padding
    variant = Variant("chunks", *flags, backwards=d_outputs is not None)
    chunks = Scan(variant, (q[:, :, None], product[:, :, None]), kind[..., None], None, start)
    backend = backend.for_chunks()
    return backend.forward(backend.plan(chunks), chunks, start[:, None], False)[0][:, :, 0]


def _totals(plan: Plan, scan: Scan) -> Array:
    """C, the count of resets, and for SAMU G and D: [batch, chunks, 2 or 4, groups].

    They are stacked so that one launch sums them all.
    """
    kind, *steering = jnp.unstack(scan.controls, axis=2)
    terms = [jnp.ones_like(kind), (kind == RESET).astype(kind.dtype)]
    if steering:
        rate, cos, sin = steering
        terms += [rate, jnp.arctan2(sin, cos)]
    table = jnp.where(kind[:, :, None] == PADDING, 0, jnp.stack(terms, axis=2))
    table = jnp.pad(table, [(0, 0), (0, plan.time - scan.time), (0, 0), (0, 0)])
    return table.reshape(len(table), plan.chunks, plan.chunk, *table.shape[2:]).sum(2)


def _samu_multiplier(plan: Plan, scan: Scan, length: Array, rate: Array, shift: Array) -> Array:
    """P = exp(-nu G + i (C theta + D)), as [batch, chunks, parts, lanes]."""
    assert scan.constants is not None
    nu, *turn = (scan.constants[:, None, row] for row in range(3))
    length, rate, shift = (
        jnp.repeat(x, nu.shape[-1] // x.shape[-1], -1)
        for x in (length.astype(jnp.int32), rate, shift)
    )
    multiplier = times((jnp.exp(-nu * rate),), (jnp.cos(shift), jnp.sin(shift)))
    # By squaring, since the float32 product C theta would lose the phase.
    power = tuple(turn)
    for bit in range(plan.chunk.bit_length()):
        multiplier = where(length & (1 << bit) != 0, times(multiplier, power), multiplier)
        power = times(power, power)
    return jnp.stack(multiplier, axis=2)
