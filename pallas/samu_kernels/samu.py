"""Lays SAMU's scan out for the kernels, and joins their two passes into one differentiable op."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from samu_kernels import samu_serial
from samu_kernels.samu_serial import CONTINUE, PADDING, RESET, Plan
from samu_kernels.streaming import LANES


def samu_scan(
    write: Array,
    eta: Array,
    delta: Array,
    nu: Array,
    theta: Array,
    initial_state: Array,
    reset: Array | None,
    mask: Array | None,
    *,
    interpret: bool = False,
) -> tuple[Array, Array]:
    """`samu_jax.ops.samu_scan`, with one batch axis and float32 for all but the write.

    Where a group's modes fill whole blocks, a block reads one set of controls for each token and
    nothing is copied. Otherwise all sequences' modes are packed side by side, each lane with its
    own controls, so that narrow cells and small groups don't leave most lanes idle.
    """
    if initial_state.dtype != jnp.float32:
        raise ValueError(
            f"the kernels keep a float32 state, but this scan is in {initial_state.dtype}: "
            "use the 'xla' or 'associative' implementation"
        )
    (batch, time, groups), modes = eta.shape, nu.size
    packed = (modes // groups) % LANES != 0
    padding = -time % samu_serial.tile_length(packed)
    plan = Plan(packed, reset is not None or mask is not None or padding > 0, interpret)

    kind = jnp.full(eta.shape, CONTINUE, jnp.float32)
    if reset is not None:
        kind = jnp.where(reset[..., None], RESET, kind)
    if mask is not None:
        kind = jnp.where(mask[..., None], kind, PADDING)
    write, state = write.reshape(batch, time, 2, modes), initial_state.reshape(batch, 2, modes)
    write, eta, delta, kind = (_pad(x, 1, padding) for x in (write, eta, delta, kind))

    if packed:
        eta, delta, kind = (_pack(jnp.repeat(x, modes // groups, -1)) for x in (eta, delta, kind))
        nu, theta = (_pack(jnp.broadcast_to(x[None], (batch, modes)))[0] for x in (nu, theta))
        outputs = _scan(plan, _pack(write), eta, delta, nu, theta, _pack(state), kind)
        states, final = (_unpack(x, batch, modes) for x in outputs)
    else:
        states, final = _scan(plan, write, eta, delta, nu, theta, state, kind)
    return states[:, :time].reshape(batch, time, -1), final.reshape(batch, -1)


def _pad(x: Array, axis: int, count: int) -> Array:
    """Appends zeros, which as a token's kind mean padding."""
    return jnp.pad(x, [(0, count if i == axis % x.ndim else 0) for i in range(x.ndim)])


def _pack(x: Array) -> Array:
    """From [batch, ..., modes] to [1, ..., lanes]."""
    x = jnp.moveaxis(x, 0, -2).reshape(1, *x.shape[1:-1], -1)
    return _pad(x, -1, -x.shape[-1] % LANES)


def _unpack(x: Array, batch: int, modes: int) -> Array:
    return jnp.moveaxis(x[0, ..., : batch * modes].reshape(*x.shape[1:-1], batch, modes), -2, 0)


def _tables(
    plan: Plan, eta: Array, delta: Array, nu: Array, theta: Array, kind: Array
) -> tuple[Array, Array]:
    controls = jnp.stack([jnp.exp(eta), jnp.cos(delta), jnp.sin(delta), kind], axis=2)
    modes = lax.broadcast(jnp.stack([nu, jnp.cos(theta), jnp.sin(theta)]), eta.shape[:1])
    return controls if plan.controls_per_lane else controls.swapaxes(1, 3), modes


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _scan(
    plan: Plan,
    write: Array,
    eta: Array,
    delta: Array,
    nu: Array,
    theta: Array,
    initial: Array,
    kind: Array,
) -> tuple[Array, ...]:
    tables = _tables(plan, eta, delta, nu, theta, kind)
    return samu_serial.forward(plan, write, *tables, initial, keep_entries=False)


def _scan_forward(plan: Plan, *operands: Array) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    write, eta, delta, nu, theta, initial, kind = operands
    tables = _tables(plan, eta, delta, nu, theta, kind)
    states, final, entries = samu_serial.forward(plan, write, *tables, initial, keep_entries=True)
    return (states, final), (write, *tables, entries)


def _scan_backward(
    plan: Plan, saved: tuple[Array, Array, Array, Array], cotangents: tuple[Array, Array]
) -> tuple[Array | None, ...]:
    d_write, d_initial, d_modes, d_controls = samu_serial.backward(plan, *saved, *cotangents)
    if not plan.controls_per_lane:
        batch, groups, _, time = saved[1].shape
        d_controls = jnp.moveaxis(d_controls.reshape(batch, groups, -1, time, 2).sum(2), 1, -1)
    d_nu, d_theta = d_modes.sum(0)
    return d_write, d_controls[:, :, 0], d_controls[:, :, 1], d_nu, d_theta, d_initial, None


_scan.defvjp(_scan_forward, _scan_backward)
