"""Lays a scan out for a back end, and joins that one's two passes into a differentiable op.

The arguments are those of `samu_jax.ops`, with one batch axis and a float32 state.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from samu_kernels.backend import Backend, RecurrenceName, Scan, Variant, token_kinds
from samu_kernels.batching import call_batched


class _Operands(NamedTuple):
    tokens: tuple[Array, ...]  # Each [batch, time, parts, lanes]
    steering: tuple[Array, ...]  # Each [batch, time, groups]
    parameters: tuple[Array, ...]  # Each [lanes]
    initial: Array  # [batch, parts, lanes]


def samu_scan(
    backend: Backend,
    write: Array,
    eta: Array,
    delta: Array,
    nu: Array,
    theta: Array,
    initial: Array,
    reset: Array | None,
    mask: Array | None,
) -> tuple[Array, Array]:
    operands = _Operands((write,), (eta, delta), (nu, theta), initial)
    return _lay_out_and_scan(backend, "samu", operands, reset, mask)


def real_scan(
    backend: Backend,
    write: Array,
    decay: Array,
    initial: Array,
    reset: Array | None,
    mask: Array | None,
) -> tuple[Array, Array]:
    operands = _Operands((write, decay), (), (), initial)
    return _lay_out_and_scan(backend, "real", operands, reset, mask)


def rglru_scan(
    backend: Backend,
    x: Array,
    input_logits: Array,
    a_logits: Array,
    rate: Array,
    initial: Array,
    reset: Array | None,
    mask: Array | None,
) -> tuple[Array, Array]:
    """`rate` is 8 softplus(a_param)."""
    operands = _Operands((x, input_logits, a_logits), (), (rate,), initial)
    return _lay_out_and_scan(backend, "rglru", operands, reset, mask)


def _lay_out_and_scan(
    backend: Backend,
    recurrence: RecurrenceName,
    operands: _Operands,
    reset: Array | None,
    mask: Array | None,
) -> tuple[Array, Array]:
    """Where a group fills whole blocks, a block shares each token's controls and nothing is copied.

    Otherwise all sequences' lanes are packed side by side, each with its own controls, so that
    narrow cells and small groups don't leave most threads idle.
    """
    tokens, steering, parameters, initial = operands
    if initial.dtype != jnp.float32:
        raise ValueError(
            f"the kernels keep a float32 state, but this scan is in {initial.dtype}: "
            "use the 'xla' or 'associative' implementation"
        )
    (batch, time, width), parts = tokens[0].shape, 2 if recurrence == "samu" else 1
    lanes, groups = width // parts, steering[0].shape[-1] if steering else 1
    tokens = tuple(x.reshape(batch, time, parts, lanes) for x in tokens)
    initial = initial.reshape(batch, parts, lanes)
    kind = jnp.repeat(token_kinds((batch, time), reset, mask)[..., None], groups, -1)
    tile = backend.lane_tile
    variant = Variant(
        recurrence, tile, lanes // groups % tile != 0, reset is not None, mask is not None
    )

    if not variant.controls_per_lane:
        outputs = _scan(backend, variant, _Operands(tokens, steering, parameters, initial), kind)
    else:

        def pack(x: Array) -> Array:
            """From [batch, ..., lanes or groups] to [1, ..., all lanes]."""
            x = jnp.moveaxis(jnp.repeat(x, lanes // x.shape[-1], -1), 0, -2)
            x = x.reshape(1, *x.shape[:-2], batch * lanes)
            return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -batch * lanes % tile)])

        def unpack(x: Array) -> Array:
            x = x[0, ..., : batch * lanes]
            return jnp.moveaxis(x.reshape(*x.shape[:-1], batch, lanes), -2, 0)

        tokens, steering, initial, kind = jax.tree.map(pack, (tokens, steering, initial, kind))
        parameters = tuple(pack(lax.broadcast(x, [batch]))[0] for x in parameters)
        outputs = _scan(backend, variant, _Operands(tokens, steering, parameters, initial), kind)
        outputs = jax.tree.map(unpack, outputs)
    return outputs[0].reshape(batch, time, width), outputs[1].reshape(batch, width)


def _with_tables(variant: Variant, operands: _Operands, kind: Array) -> Scan:
    """All trigonometry is done here, in full precision: a fast sine's error builds up over time."""
    controls, constants = [kind], list(operands.parameters)
    if variant.recurrence == "samu":
        (eta, delta), (nu, theta) = operands.steering, operands.parameters
        controls += [jnp.exp(eta), jnp.cos(delta), jnp.sin(delta)]
        constants = [nu, jnp.cos(theta), jnp.sin(theta)]
    table = lax.broadcast(jnp.stack(constants), kind.shape[:1]) if constants else None
    return Scan(variant, operands.tokens, jnp.stack(controls, axis=2), table, operands.initial)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _scan(
    backend: Backend, variant: Variant, operands: _Operands, kind: Array
) -> tuple[Array, Array]:
    scan = _with_tables(variant, operands, kind)
    return call_batched(functools.partial(backend.forward, keep_entries=False), scan)[:2]


def _scan_forward(
    backend: Backend, variant: Variant, operands: _Operands, kind: Array
) -> tuple[tuple[Array, Array], tuple[Scan, Any]]:
    scan = _with_tables(variant, operands, kind)
    forward = functools.partial(backend.forward, keep_entries=True)
    states, final, entries = call_batched(forward, scan)
    return (states, final), (scan, entries)


def _scan_backward(
    backend: Backend, variant: Variant, saved: tuple[Scan, Any], cotangents: tuple[Array, Array]
) -> tuple[_Operands, None]:
    d = call_batched(backend.backward, *saved, *cotangents)
    batch, time, _, groups = saved[0].controls.shape
    d_steering: tuple[Array, ...] = ()
    if d.controls is not None:
        d_steering = jnp.unstack(d.controls.reshape(batch, time, 2, groups, -1).sum(-1), axis=2)
    d_parameters = () if d.constants is None else jnp.unstack(d.constants.sum((0, 1)))
    return _Operands(tuple(d.tokens), d_steering, d_parameters, d.initial), None


_scan.defvjp(_scan_forward, _scan_backward)
