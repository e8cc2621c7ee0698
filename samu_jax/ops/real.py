"""The real diagonal recurrence, on which RG-LRU runs."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from samu_jax.ops import arguments, associative, dispatch, linear, reference, sequential
from samu_jax.ops.decay import Channels
from samu_jax.ops.implementations import Implementation, is_kernel, kernel_backend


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
    return dispatch.scan(
        "real", _real_scan, implementation, (write, decay), (), initial_state, reset, mask
    )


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


@functools.partial(jax.jit, static_argnums=0)
@jax.named_scope("real_scan")
def _real_scan(
    implementation: Implementation,
    write: Array,
    decay: Array,
    state: Array,
    reset: Array | None,
    mask: Array | None,
) -> tuple[Array, Array]:
    if is_kernel(implementation):
        import samu_kernels

        backend = kernel_backend(implementation)
        return samu_kernels.real_scan(backend, write, decay, state, reset, mask)

    real_write = arguments.zero_padding(mask, write).astype(state.dtype)
    decay = (decay if mask is None else arguments.select(mask, decay, 1)).astype(state.dtype)
    if implementation == "reference":
        states = reference.real_scan(real_write, decay, state, reset, mask)
    else:
        solver = sequential.SOLVER if implementation == "xla" else associative.SOLVER
        states = linear.scan(solver, Channels(), decay, real_write, state, reset)
    return arguments.zero_padding(mask, states).astype(write.dtype), states[:, -1]
