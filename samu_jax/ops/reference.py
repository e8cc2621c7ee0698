"""The `reference` implementation: the equations in a `lax.scan`, under ordinary autodiff."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from samu_jax.ops.arguments import select, zero_padding


def real_scan(
    write: Array, decay: Array, initial: Array, reset: Array | None, mask: Array | None
) -> Array:
    """Returns every `h[t] = decay[t] * h[t-1] + write[t]`. Complex numbers work too."""

    def step(state: Array, token: tuple) -> tuple[Array, Array]:
        write, decay, reset, mask = token
        previous = state if reset is None else select(reset, 0, state)
        updated = decay * zero_padding(mask, previous) + write
        state = updated if mask is None else select(mask, updated, state)
        return state, state

    time_major = jax.tree.map(lambda x: x.swapaxes(0, 1), (write, decay, reset, mask))
    return lax.scan(step, initial, time_major)[1].swapaxes(0, 1)


def samu_scan(
    write: Array,
    eta: Array,
    delta: Array,
    nu: Array,
    theta: Array,
    initial: Array,
    reset: Array | None,
    mask: Array | None,
) -> Array:
    """Returns every state, by storing each mode's complex multiplier for each token."""
    eta, delta = (jnp.repeat(x, nu.size // x.shape[-1], axis=-1) for x in (eta, delta))
    multiplier = jnp.exp(lax.complex(-nu[None, None] * jnp.exp(eta), theta[None, None] + delta))
    write, initial = (lax.complex(*jnp.split(x, 2, axis=-1)) for x in (write, initial))
    states = real_scan(write, multiplier, initial, reset, mask)
    return jnp.concatenate([states.real, states.imag], axis=-1)
