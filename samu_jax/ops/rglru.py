"""RG-LRU's recurrence, with its gates' elementwise work."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from samu_jax.ops import arguments, backends
from samu_jax.ops.backends import Implementation
from samu_jax.ops.equations import rglru


def rglru_scan(
    x: Float[Array, "*batch time width"],
    input_logits: Float[Array, "*batch time width"],
    a_logits: Float[Array, "*batch time width"],
    a_param: Float[Array, " width"],
    initial_state: Float[Array, "*batch width"] | None = None,
    reset: Bool[Array, "*batch time"] | None = None,
    mask: Bool[Array, "*batch time"] | None = None,
    implementation: Implementation = "auto",
) -> tuple[Float[Array, "*batch time width"], Float[Array, "*batch width"]]:
    """Runs RG-LRU's gates and recurrence over a sequence.

    ::

        a[t] = exp(-8 sigmoid(a_logits[t]) softplus(a_param))
        h[t] = a[t] h[t-1] + sqrt(1 - a[t]^2) sigmoid(input_logits[t]) x[t]

    On a segment's first token a is 0 and the square root is 1.

    >>> x, logits = jnp.full((3, 1), 2.0), jnp.zeros((3, 1))
    >>> states, final = rglru_scan(x, logits, logits, jnp.array([-2.0]))
    >>> print(states[:, 0].round(2))
    [1.   1.4  1.64]

    Args:
        x: The input.
        input_logits: The input gate, before its sigmoid.
        a_logits: The recurrence gate, before its sigmoid.
        a_param: Each channel's parameter of decay.
        initial_state: The state before the first token. With none, that token starts a segment.
        reset: True on a segment's first token.
        mask: False on padding, which leaves the state as it is.
        implementation: The algorithm. A named one runs or raises.

    Returns:
        The state after each token, in `x`'s dtype and zero where masked; and the final state, in
        float32 or wider.
    """
    x, input_logits, a_logits, a_param = map(jnp.asarray, (x, input_logits, a_logits, a_param))
    arguments.check_axes("x", x, "time", "width")
    _check_operands(x, input_logits, a_logits, a_param)
    reset, mask = arguments.token_flags(reset, mask, x.shape[:-1])
    if initial_state is None:
        reset = rglru.with_first_tokens(reset, mask, jnp.ones(x.shape[:-2], bool), x.shape[-2])
    scan = rglru.scan((x, input_logits, a_logits), a_param, initial_state, reset, mask)
    return backends.run(implementation, scan)


def rglru_step(
    x: Float[Array, "*batch width"],
    input_logits: Float[Array, "*batch width"],
    a_logits: Float[Array, "*batch width"],
    a_param: Float[Array, " width"],
    state: Float[Array, "*batch width"] | None = None,
    reset: Bool[Array, "*batch"] | None = None,
    mask: Bool[Array, "*batch"] | None = None,
    implementation: Implementation = "auto",
) -> tuple[Float[Array, "*batch width"], Float[Array, "*batch width"]]:
    """`rglru_scan` for one token, with no time axis. Returns the output and the new state."""
    x, input_logits, a_logits, a_param = map(jnp.asarray, (x, input_logits, a_logits, a_param))
    arguments.check_axes("x", x, "width")
    _check_operands(x, input_logits, a_logits, a_param)
    batch = x.shape[:-1]
    reset, mask = arguments.token_flags(reset, mask, batch)
    x, input_logits, a_logits, reset, mask = arguments.add_time_axis(
        (x, input_logits, a_logits, reset, mask), batch
    )
    states, state = rglru_scan(
        x, input_logits, a_logits, a_param, state, reset, mask, implementation
    )
    return states[..., 0, :], state


def _check_operands(x: Array, input_logits: Array, a_logits: Array, a_param: Array) -> None:
    arguments.check_real_float("x", x)
    arguments.check_real_float("a_param", a_param)
    arguments.check_shape("a_param", a_param, x.shape[-1:], f"for an x of shape {x.shape}")
    for name, logits in dict(input_logits=input_logits, a_logits=a_logits).items():
        arguments.check_real_float(name, logits)
        arguments.check_shape(name, logits, x.shape, "to match x")
