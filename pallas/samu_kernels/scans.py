"""Lays a scan out for a back end, and joins that one's two passes into a differentiable op."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from samu_kernels import chunks
from samu_kernels.backend import (
    NARROWEST_TILE,
    Backend,
    Gradients,
    RecurrenceName,
    Scan,
    Variant,
    token_kinds,
)
from samu_kernels.batching import call_batched

_LANE_MULTIPLE = 8  # The copy engine needs rows of a multiple of 16 bytes.


class _Operands(NamedTuple):
    tokens: tuple[Array, ...]  # As in `Scan`
    steering: tuple[Array, ...]  # Each [batch, time, groups]
    parameters: tuple[Array, ...]  # Each [lanes]; the biases are last.
    initial: Array  # [batch, parts, lanes]


def scan(
    backend: Backend,
    recurrence: RecurrenceName,
    tokens: Sequence[Array],
    steering: Sequence[Array],
    parameters: Sequence[Array],
    initial: Array,
    reset: Array | None,
    mask: Array | None,
    *,
    biases: Sequence[Array] = (),
    relu: bool = False,
    gate: tuple[Array, Array] | None = None,
) -> tuple[Array, Array]:
    """Returns the outputs, [batch, time, width] in the first tokens' dtype, and the final state.

    Args:
        backend: `mosaic.Mosaic` or `triton.Triton`.
        recurrence: Its name. `backend.Scan` lists each one's inputs.
        tokens: Each [batch, time, width], or several inputs side by side as a block-diagonal
            product leaves them: [batch, time, blocks, inputs, width / blocks].
        steering: SAMU's eta and delta, which must be finite on padding.
        parameters: SAMU's nu and theta, or RG-LRU's 8 softplus(a_param).
        initial: The float32 state, [batch, width].
        reset: [batch, time], and False on padding.
        mask: [batch, time].
        biases: One [width] array for each of the last few inputs.
        relu: Whether a ReLU acts on the outputs.
        gate: Logits shaped as the outputs, and their bias. The outputs are multiplied by the GELU
            of the sum.
    """
    if initial.dtype != jnp.float32:
        raise ValueError(
            f"the kernels keep a float32 state, but this scan is in {initial.dtype}: "
            "use the 'xla' or 'associative' implementation"
        )
    (batch, width), time = initial.shape, tokens[0].shape[1]
    parts, groups = 2 if recurrence == "samu" else 1, steering[0].shape[-1] if steering else 1
    lanes = width // parts
    if gate is not None:
        tokens, biases = (*tokens, gate[0]), (*biases, gate[1])
    bias_rows = [row for bias in biases for row in jnp.split(bias.astype(jnp.float32), parts)]
    per_lane = groups > 1 and lanes // groups % NARROWEST_TILE != 0
    flags = reset is not None, mask is not None
    variant = Variant(recurrence, *flags, per_lane, len(bias_rows), relu, gate is not None)

    def padded(x: Array) -> Array:
        return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -lanes % _LANE_MULTIPLE)])

    def as_rows(x: Array) -> Array:
        if x.ndim == 5 and x.shape[-1] % NARROWEST_TILE == 0:
            return x
        x = x.swapaxes(2, 3) if x.ndim == 5 else x  # A tile would straddle such small blocks.
        return padded(x.reshape(batch, time, 1, -1, lanes))

    operands = _Operands(
        tuple(map(as_rows, tokens)),
        tuple(padded(jnp.repeat(x, lanes // groups, -1)) if per_lane else x for x in steering),
        tuple(map(padded, (*parameters, *bias_rows))),
        padded(initial.reshape(batch, parts, lanes)),
    )
    outputs, final = _scan(backend, variant, operands, token_kinds((batch, time), reset, mask))
    return outputs[..., :lanes].reshape(batch, time, width), final[..., :lanes].reshape(batch, -1)


def _with_tables(variant: Variant, operands: _Operands, kind: Array) -> Scan:
    """All trigonometry is done here, in full precision: a fast sine's error builds up over time."""
    controls, constants = [kind[..., None]], list(operands.parameters)
    if variant.recurrence == "samu":
        (eta, delta), (nu, theta, *biases) = operands.steering, operands.parameters
        kind = jnp.broadcast_to(kind[..., None], eta.shape)
        controls = [kind, jnp.exp(eta), jnp.cos(delta), jnp.sin(delta)]
        constants = [nu, jnp.cos(theta), jnp.sin(theta), *biases]
    table = lax.broadcast(jnp.stack(constants), kind.shape[:1]) if constants else None
    return Scan(variant, operands.tokens, jnp.stack(controls, axis=2), table, operands.initial)


def _forward(backend: Backend, keep_entries: bool, scan: Scan) -> tuple[Array, Array, Array | None]:
    plan = backend.plan(scan)
    starts = chunks.starts(backend, plan, scan, scan.initial)
    return backend.forward(plan, scan, starts, keep_entries)


def _backward(
    backend: Backend, scan: Scan, entries: Array, d_outputs: Array, d_final: Array
) -> Gradients:
    plan = backend.plan(scan)
    starts = chunks.starts(backend, plan, scan, d_final, entries, d_outputs)
    return backend.backward(plan, scan, starts, entries, d_outputs)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _scan(
    backend: Backend, variant: Variant, operands: _Operands, kind: Array
) -> tuple[Array, Array]:
    scan = _with_tables(variant, operands, kind)
    return call_batched(functools.partial(_forward, backend, False), scan)[:2]


def _scan_forward(
    backend: Backend, variant: Variant, operands: _Operands, kind: Array
) -> tuple[tuple[Array, Array], tuple[Scan, Array]]:
    scan = _with_tables(variant, operands, kind)
    outputs, final, entries = call_batched(functools.partial(_forward, backend, True), scan)
    return (outputs, final), (scan, entries)


def _scan_backward(
    backend: Backend, variant: Variant, saved: tuple[Scan, Array], cotangents: tuple[Array, Array]
) -> tuple[_Operands, None]:
    d = call_batched(functools.partial(_backward, backend), *saved, *cotangents)
    d_steering = () if d.controls is None else jnp.unstack(d.controls, axis=2)
    d_parameters = () if d.constants is None else jnp.unstack(d.constants.sum(0))
    return _Operands(tuple(d.tokens), d_steering, d_parameters, d.initial), None


_scan.defvjp(_scan_forward, _scan_backward)
