"""SAMU's scan on a sequence that is sharded along time."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from samu_jax.ops import arguments
from samu_jax.ops.backends import Implementation
from samu_jax.ops.samu import samu_scan
from samu_jax.ops.xla import phase
from samu_jax.ops.xla.rotation import Modes, Segment


def sharded_samu_scan(
    write: Float[Array, "*batch time 2*modes"],
    eta: Float[Array, "*batch time groups"],
    delta: Float[Array, "*batch time groups"],
    nu: Float[Array, " modes"],
    theta: Float[Array, " modes"],
    initial_state: Float[Array, "*batch 2*modes"] | None = None,
    reset: Bool[Array, "*batch time"] | None = None,
    mask: Bool[Array, "*batch time"] | None = None,
    implementation: Implementation = "auto",
    *,
    axis_name: str,
) -> tuple[Float[Array, "*batch time 2*modes"], Float[Array, "*batch 2*modes"]]:
    """`samu_scan` inside `jax.shard_map`, where each device holds one stretch of the tokens.

    Each device scans its stretch from zeros, and the devices exchange their (C, G, D, q) summaries
    and reset flags, in one collective. Each then scans again, from the state that it now knows.

    Args:
        axis_name: The mesh axis along which time is sharded, in order. The other arguments are
            `samu_scan`'s; `nu`, `theta` and `initial_state` are the same on every device.

    Returns:
        This device's states, and the state after the whole sequence, which every device has.
    """
    operands = write, eta, delta, nu, theta
    _, q = samu_scan(*operands, None, reset, mask, implementation)
    reset, mask = arguments.token_flags(reset, mask, write.shape[:-1])
    eta, delta = (x.astype(q.dtype) for x in arguments.zero_padding(mask, (eta, delta)))
    ones = jnp.ones_like(eta[..., :1])
    resets = 0 * ones if reset is None else reset[..., None].astype(q.dtype)
    tokens = arguments.zero_padding(mask, (ones, jnp.exp(eta), delta, resets))
    length, rate, shift, resets = (x.sum(axis=-2) for x in tokens)

    # A sum of summaries in their own slots is a gather whose result is known to be replicated.
    devices, index = lax.axis_size(axis_name), lax.axis_index(axis_name)
    parts = length, rate, phase.wrap(shift), resets, q
    own = jnp.concatenate(parts, axis=-1)[None]
    summaries = lax.psum(arguments.select(jnp.arange(devices) == index, own, 0), axis_name)

    state = jnp.zeros_like(summaries[0, ..., -q.shape[-1] :])
    if initial_state is not None:
        arguments.check_shape("the state", initial_state, q.shape, "(the write's, less time)")
        state += jnp.asarray(initial_state, q.dtype)

    groups = rate.shape[-1]
    modes = Modes.grouped(nu.astype(q.dtype), theta.astype(q.dtype), groups)

    def cross(state: Array, summary: Array) -> tuple[Array, Array]:
        """The state after a stretch is `P state + q`."""
        cuts = 1, 1 + groups, 1 + 2 * groups, 2 + 2 * groups
        *sums, resets, q = jnp.split(summary, cuts, axis=-1)
        stretch = Segment(*(x.reshape(-1, 1, 1, x.shape[-1], 1) for x in sums))
        kept = jnp.where(resets > 0, 0, state).reshape(-1, 1, 2, nu.size)
        return modes.run_multiplier(stretch).apply(kept).reshape(q.shape) + q, state

    final, entries = lax.scan(cross, state, summaries)
    return samu_scan(*operands, entries[index], reset, mask, implementation)[0], final
