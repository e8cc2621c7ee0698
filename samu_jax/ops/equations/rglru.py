"""RG-LRU's equations, from its parameter tree to its states."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from samu_jax.ops import arguments
from samu_jax.ops.equations.products import block_diagonal
from samu_jax.ops.requests import Cell, Scan

GATES = "input_gate", "a_gate"
_GATE_SHARPNESS = 8.0
_STEEPEST_SQRT = 1000.0


class RGLRUCarry(NamedTuple):
    """The state, and whether its segment has begun: a first token is written unscaled."""

    state: Float[Array, "*batch features"]
    started: Float[Array, "*batch"]  # 0 or 1; a float, so that `jax.grad` takes the carry.


jax.export.register_namedtuple_serialization(RGLRUCarry, serialized_name="samu_jax.RGLRUCarry")


def scan_of(cell: Cell) -> Scan:
    xs, carry = cell.xs, cell.carry
    gates = [cell.params[name] for name in GATES]
    tokens = xs, *block_diagonal(xs, [gate["w"] for gate in gates])
    reset = with_first_tokens(cell.reset, cell.mask, carry.started == 0, xs.shape[-2])
    plain = scan(tokens, cell.params["a_param"], carry.state, reset, cell.mask)
    biases = tuple(gate["b"].astype(plain.state.dtype).ravel() for gate in gates)
    return dataclasses.replace(plain, biases=biases)


def carry_after(cell: Cell, final: Array) -> RGLRUCarry:
    is_real = jnp.ones(cell.shape[:-1], bool) if cell.mask is None else cell.mask
    return RGLRUCarry(final, jnp.where(is_real.any(axis=-1), 1, cell.carry.started))


def scan(
    tokens: tuple[Array, ...],
    a_param: Array,
    state: Array | None,
    reset: Array | None,
    mask: Array | None,
) -> Scan:
    """`tokens` are the input and the two gates' logits."""
    state = arguments.starting_state(state, *tokens, a_param)
    rate = _GATE_SHARPNESS * jax.nn.softplus(a_param.astype(state.dtype))
    return Scan("rglru", tokens, (rate,), state, reset, mask)


def with_first_tokens(reset: Array | None, mask: Array | None, is_fresh: Array, time: int) -> Array:
    """Adds a reset on the first real token of each fresh sequence."""
    if mask is None:
        is_first = is_fresh[..., None] & lax.broadcast_to_rank(
            jnp.arange(time) == 0, is_fresh.ndim + 1
        )
    else:
        is_first = is_fresh[..., None] & mask & (jnp.cumsum(mask, axis=-1) == 1)
    return is_first if reset is None else reset | is_first


@jax.custom_jvp
def _sqrt_of_bounded_slope(x: Array) -> Array:
    return jnp.sqrt(x)


_sqrt_of_bounded_slope.defjvps(
    lambda dx, _, x: dx * 0.5 * lax.rsqrt(jnp.maximum(x, 0.25 / _STEEPEST_SQRT**2))
)


def write_and_decay(
    x: Array, input_logits: Array, a_logits: Array, rate: Array, reset: Array | None
) -> tuple[Array, Array]:
    log_a = -rate[None, None] * jax.nn.sigmoid(a_logits)
    scale = _sqrt_of_bounded_slope(-jnp.expm1(2 * log_a))
    if reset is not None:
        scale = arguments.select(reset, 1, scale)
    return scale * jax.nn.sigmoid(input_logits) * x, jnp.exp(log_a)
