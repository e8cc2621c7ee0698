"""The real diagonal recurrence, on which RG-LRU runs."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from samu_jax.ops import arguments, backends
from samu_jax.ops.backends import Implementation
from samu_jax.ops.requests import Scan


def real_scan(
    write: Float[Array, "*batch time width"],
    decay: Float[Array, "*batch time width"],
    initial_state: Float[Array, "*batch width"] | None = None,
    reset: Bool[Array, "*batch time"] | None = None,
    mask: Bool[Array, "*batch time"] | None = None,
    implementation: Implementation = "auto",
) -> tuple[Float[Array, "*batch time width"], Float[Array, "*batch width"]]:
    """Runs `h[t] = decay[t] * h[t-1] + write[t]` over a sequence.

    >>> states, final = real_scan(jnp.ones((3, 1)), jnp.array([[0.5], [0.0], [0.5]]))
    >>> print(states[:, 0])
    [1.  1.  1.5]

    Args:
        write: What each token adds to the state.
        decay: Each token's factor on the state, from -1 to 1. Keep it in float32: bfloat16
            rounds 0.999 to 1.
        initial_state: The state before the first token; zeros by default.
        reset: True on a segment's first token, which starts from zeros.
        mask: False on padding, which leaves the state as it is.
        implementation: The algorithm. A named one runs or raises.

    Returns:
        The state after each token, in `write`'s dtype and zero where masked; and the final
        state, in float32 or wider.
    """
    write, decay = jnp.asarray(write), jnp.asarray(decay)
    arguments.check_axes("write", write, "time", "width")
    _check_operands(write, decay)
    flags = arguments.token_flags(reset, mask, write.shape[:-1])
    state = arguments.starting_state(initial_state, write, decay)
    return backends.run(implementation, Scan("real", (write, decay), (), state, *flags))


def real_step(
    write: Float[Array, "*batch width"],
    decay: Float[Array, "*batch width"],
    state: Float[Array, "*batch width"] | None = None,
    reset: Bool[Array, "*batch"] | None = None,
    mask: Bool[Array, "*batch"] | None = None,
    implementation: Implementation = "auto",
) -> tuple[Float[Array, "*batch width"], Float[Array, "*batch width"]]:
    """`real_scan` for one token, with no time axis. Returns the output and the new state."""
    write, decay = jnp.asarray(write), jnp.asarray(decay)
    arguments.check_axes("write", write, "width")
    _check_operands(write, decay)
    batch = write.shape[:-1]
    reset, mask = arguments.token_flags(reset, mask, batch)
    write, decay, reset, mask = arguments.add_time_axis((write, decay, reset, mask), batch)
    states, state = real_scan(write, decay, state, reset, mask, implementation)
    return states[..., 0, :], state


def _check_operands(write: Array, decay: Array) -> None:
    arguments.check_real_float("write", write)
    arguments.check_real_float("decay", decay)
    arguments.check_shape("decay", decay, write.shape, "to match write")
