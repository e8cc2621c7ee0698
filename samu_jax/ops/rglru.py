"""RG-LRU's recurrence, with its gates' elementwise work."""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from samu_jax.ops import arguments, dispatch
from samu_jax.ops.implementations import Implementation, is_kernel, kernel_backend
from samu_jax.ops.real import real_scan

_GATE_SHARPNESS = 8.0
_STEEPEST_SQRT = 1000.0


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
    if initial_state is None:
        reset, mask = arguments.token_flags(reset, mask, x.shape[:-1])
        reset = with_first_tokens(reset, mask, jnp.ones(x.shape[:-2], bool), x.shape[-2])
    per_token = x, input_logits, a_logits
    return dispatch.scan(
        "rglru", _rglru_scan, implementation, per_token, (a_param,), initial_state, reset, mask
    )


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


def with_first_tokens(reset: Array | None, mask: Array | None, is_fresh: Array, time: int) -> Array:
    """Adds a reset on the first real token of each fresh sequence."""
    if mask is None:
        is_first = is_fresh[..., None] & lax.broadcast_to_rank(
            jnp.arange(time) == 0, is_fresh.ndim + 1
        )
    else:
        is_first = is_fresh[..., None] & mask & (jnp.cumsum(mask, axis=-1) == 1)
    return is_first if reset is None else reset | is_first


def _check_operands(x: Array, input_logits: Array, a_logits: Array, a_param: Array) -> None:
    arguments.check_real_float("x", x)
    arguments.check_real_float("a_param", a_param)
    arguments.check_shape("a_param", a_param, x.shape[-1:], f"for an x of shape {x.shape}")
    for name, logits in dict(input_logits=input_logits, a_logits=a_logits).items():
        arguments.check_real_float(name, logits)
        arguments.check_shape(name, logits, x.shape, "to match x")


@jax.custom_jvp
def _sqrt_of_bounded_slope(x: Array) -> Array:
    return jnp.sqrt(x)


_sqrt_of_bounded_slope.defjvps(
    lambda dx, _, x: dx * 0.5 * lax.rsqrt(jnp.maximum(x, 0.25 / _STEEPEST_SQRT**2))
)


@jax.checkpoint  # Cheap to recompute, and it would keep several arrays of the states' size.
def _write_and_decay(
    per_token: tuple[Array, ...], rate: Array, reset: Array | None, mask: Array | None
) -> tuple[Array, Array]:
    """The terms of the scan, in `rate`'s dtype."""
    x, input_logits, a_logits = (
        arguments.zero_padding(mask, v).astype(rate.dtype) for v in per_token
    )
    log_a = -rate[None, None] * jax.nn.sigmoid(a_logits)
    scale = _sqrt_of_bounded_slope(-jnp.expm1(2 * log_a))
    if reset is not None:
        scale = arguments.select(reset, 1, scale)
    return scale * jax.nn.sigmoid(input_logits) * x, jnp.exp(log_a)


@functools.partial(jax.jit, static_argnums=0)
@jax.named_scope("rglru_scan")
def _rglru_scan(
    implementation: Implementation,
    x: Array,
    input_logits: Array,
    a_logits: Array,
    a_param: Array,
    state: Array,
    reset: Array | None,
    mask: Array | None,
) -> tuple[Array, Array]:
    rate = _GATE_SHARPNESS * jax.nn.softplus(a_param.astype(state.dtype))
    if is_kernel(implementation):
        import samu_kernels

        backend = kernel_backend(implementation)
        return samu_kernels.rglru_scan(backend, x, input_logits, a_logits, rate, state, reset, mask)

    write, decay = _write_and_decay((x, input_logits, a_logits), rate, reset, mask)
    states, final = real_scan(write, decay, state, reset, mask, implementation)
    return states.astype(x.dtype), final
