"""SAMU's recurrence: complex modes whose decay and phase a few controllers steer."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from samu_jax.ops import arguments, backends
from samu_jax.ops.backends import Implementation
from samu_jax.ops.equations import samu


def samu_scan(
    write: Float[Array, "*batch time 2*modes"],
    eta: Float[Array, "*batch time groups"],
    delta: Float[Array, "*batch time groups"],
    nu: Float[Array, " modes"],
    theta: Float[Array, " modes"],
    initial_state: Float[Array, "*batch 2*modes"] | None = None,
    reset: Bool[Array, "*batch time"] | None = None,
    mask: Bool[Array, "*batch time"] | None = None,
    implementation: Implementation = "auto",
) -> tuple[Float[Array, "*batch time 2*modes"], Float[Array, "*batch 2*modes"]]:
    """Runs SAMU's recurrence over a sequence.

    For mode j, in group g = j // (modes / groups)::

        z[t, j] = exp(-nu[j] exp(eta[t, g]) + i (theta[j] + delta[t, g])) z[t-1, j] + write[t, j]

    >>> write, still = jnp.array([[1.0, 0.0], [0.0, 0.0]]), jnp.zeros((2, 1))
    >>> nu, theta = jnp.log(jnp.array([2.0])), jnp.array([jnp.pi / 2])
    >>> states, final = samu_scan(write, still, still, nu, theta)
    >>> print(abs(final).round(3))  # halved, and turned by a quarter
    [0.  0.5]

    Args:
        write: What each token adds to the state, real parts first. It already holds gamma.
        eta: The log of each token's factor on the decay rate.
        delta: Each token's addition to the phase.
        nu: Each mode's base decay rate, zero or more.
        theta: Each mode's base phase, in radians per token.
        initial_state: The state before the first token; zeros by default.
        reset: True on a segment's first token, which starts from zeros.
        mask: False on padding, which leaves the state as it is.
        implementation: The algorithm. A named one runs or raises.

    Returns:
        The state after each token, in `write`'s dtype and zero where masked; and the final
        state, in float32 or wider.
    """
    write, eta, delta, nu, theta = map(jnp.asarray, (write, eta, delta, nu, theta))
    arguments.check_axes("write", write, "time", "2 * modes")
    _check_operands(write, eta, delta, nu, theta)
    flags = arguments.token_flags(reset, mask, write.shape[:-1])
    scan = samu.scan(write, eta, delta, nu, theta, initial_state, *flags)
    return backends.run(implementation, scan)


def samu_step(
    write: Float[Array, "*batch 2*modes"],
    eta: Float[Array, "*batch groups"],
    delta: Float[Array, "*batch groups"],
    nu: Float[Array, " modes"],
    theta: Float[Array, " modes"],
    state: Float[Array, "*batch 2*modes"] | None = None,
    reset: Bool[Array, "*batch"] | None = None,
    mask: Bool[Array, "*batch"] | None = None,
    implementation: Implementation = "auto",
) -> tuple[Float[Array, "*batch 2*modes"], Float[Array, "*batch 2*modes"]]:
    """`samu_scan` for one token, with no time axis. Returns the output and the new state."""
    write, eta, delta, nu, theta = map(jnp.asarray, (write, eta, delta, nu, theta))
    arguments.check_axes("write", write, "2 * modes")
    _check_operands(write, eta, delta, nu, theta)
    batch = write.shape[:-1]
    reset, mask = arguments.token_flags(reset, mask, batch)
    write, eta, delta, reset, mask = arguments.add_time_axis(
        (write, eta, delta, reset, mask), batch
    )
    states, state = samu_scan(write, eta, delta, nu, theta, state, reset, mask, implementation)
    return states[..., 0, :], state


def _check_operands(write: Array, eta: Array, delta: Array, nu: Array, theta: Array) -> None:
    for name, value in dict(write=write, eta=eta, delta=delta, nu=nu, theta=theta).items():
        arguments.check_real_float(name, value)
    if write.shape[-1] % 2:
        raise ValueError(f"write has shape {write.shape}, but its last axis must be 2 * modes")
    modes, groups = write.shape[-1] // 2, eta.shape[-1] if eta.ndim else 1
    because = f"for a write of shape {write.shape}"
    arguments.check_shape("nu", nu, (modes,), because)
    arguments.check_shape("theta", theta, (modes,), because)
    arguments.check_shape("eta", eta, (*write.shape[:-1], groups), because)
    arguments.check_shape("delta", delta, eta.shape, "to match eta")
    if groups == 0 or modes % groups:
        raise ValueError(
            f"eta has shape {eta.shape}, but its groups must divide the modes, of shape {nu.shape}"
        )
