"""The `reference` back end: the equations in a `lax.scan`, under ordinary autodiff."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array, lax

from samu_jax.ops.arguments import select, zero_padding
from samu_jax.ops.backends.base import Backend
from samu_jax.ops.requests import Scan


@dataclasses.dataclass(frozen=True)
class Reference(Backend):
    """It stores each mode's complex multiplier for each token."""

    takes_pairs = True

    def solve(self, scan: Scan) -> Array:
        if scan.recurrence == "real":
            return _states(scan, scan.state, *scan.tokens)
        (write, eta, delta), (nu, theta) = scan.tokens, scan.shared
        eta, delta = (jnp.repeat(x, nu.size // x.shape[-1], axis=-1) for x in (eta, delta))
        decay = jnp.exp(lax.complex(-nu[None, None] * jnp.exp(eta), theta[None, None] + delta))
        pairs = scan.state.reshape(-1, 2, nu.size), write.reshape(*write.shape[:2], 2, -1)
        initial, drive = (lax.complex(*jnp.unstack(x, axis=-2)) for x in pairs)
        states = _states(scan, initial, drive, decay)
        return jnp.stack([states.real, states.imag], axis=-2).reshape(write.shape)


def _states(scan: Scan, initial: Array, write: Array, decay: Array) -> Array:
    """Every `h[t] = decay[t] * h[t-1] + write[t]`, real or complex."""

    def step(state: Array, token: tuple) -> tuple[Array, Array]:
        write, decay, reset, mask = token
        previous = state if reset is None else select(reset, 0, state)
        updated = decay * zero_padding(mask, previous) + write
        state = updated if mask is None else select(mask, updated, state)
        return state, state

    time_major = jax.tree.map(lambda x: x.swapaxes(0, 1), (write, decay, scan.reset, scan.mask))
    return lax.scan(step, initial, time_major)[1].swapaxes(0, 1)
