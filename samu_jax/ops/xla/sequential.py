"""The `xla` implementation: one loop over time forward, and one backward.

On a CPU the time goes to touching fresh memory, so both loops overwrite their inputs: writes
become states, cotangents become the writes' gradients, and states become sensitivities. Each
turn ends by reading the next turn's row from the buffer that it has just updated. Reading at the
start of the turn instead leaves the read and the write unordered, and XLA then copies the whole
buffer on every turn.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from samu_jax.ops.xla.linear import (
    Adjoint,
    Multiplier,
    Recurrence,
    Solver,
    Tokens,
    carry_over,
    unless_reset,
)


def token_at(tree: Any, t: Array) -> Any:
    """Takes token t of each leaf. Indices clamp, so a time axis of length 1 broadcasts."""
    return jax.tree.map(
        lambda x: lax.dynamic_index_in_dim(x, t, 1, keepdims=False, allow_negative_indices=False),
        tree,
    )


def _put(buffer: Array, t: Array, row: Array) -> Array:
    return lax.dynamic_update_index_in_dim(buffer, row, t, 1, allow_negative_indices=False)


def run(
    multiplier: Multiplier, reset: Array | None, initial: Array, write: Array, first_write: Array
) -> Array:
    """Returns the state after each token. `first_write` is `write[:, 0]`."""

    def turn(t: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        state, write_t, buffer = carry
        state = carry_over(token_at(multiplier, t), token_at(reset, t), state) + write_t
        buffer = _put(buffer, t, state)
        return state, token_at(buffer, t + 1), buffer

    return lax.fori_loop(0, write.shape[1], turn, (initial, first_write, write))[-1]


def run_adjoint(
    multiplier: Multiplier,
    reset: Array | None,
    initial: Array,
    states: Array,
    cotangent: Array,
    d_last: Array,
) -> Adjoint:
    """Backpropagates through `run`. `d_last` is the whole cotangent of the last state."""
    time = states.shape[1]
    last = jnp.asarray(time - 1)  # An array, since a symbolic length has no order.

    def state_before(t: Array, states: Array) -> Array:
        previous = jnp.where(t > 0, token_at(states, t - 1), initial)
        return unless_reset(token_at(reset, t), previous)

    def turn(turns_done: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        t, (total, previous, d_write, sensitivity) = last - turns_done, carry
        multiplier_t, reset_t = token_at((multiplier, reset), t)
        # Without the barrier XLA computes this afresh inside each of its uses.
        to_past = lax.optimization_barrier(carry_over(multiplier_t.transpose(), reset_t, total))
        sensitivity_t = multiplier_t.sensitivity(previous, total, to_past)
        d_write, sensitivity = _put(d_write, t, total), _put(sensitivity, t, sensitivity_t)
        total = to_past + jnp.where(t > 0, token_at(d_write, t - 1), 0)
        return total, state_before(t - 1, sensitivity), d_write, sensitivity

    start: tuple[Array, ...] = d_last, state_before(last, states), cotangent, states
    d_initial, _, d_write, sensitivity = lax.fori_loop(0, time, turn, start)
    return Adjoint(d_write, d_initial, sensitivity)


def _forward(
    recurrence: Recurrence, tokens: Tokens, reset: Array | None, initial: Array, write: Array
) -> Array:
    return run(recurrence.token_multiplier(tokens), reset, initial, write, write[:, 0])


def _backward(
    recurrence: Recurrence,
    tokens: Tokens,
    reset: Array | None,
    initial: Array,
    states: Array,
    cotangent: Array,
) -> Adjoint:
    multiplier = recurrence.token_multiplier(tokens)
    return run_adjoint(multiplier, reset, initial, states, cotangent, cotangent[:, -1])


SOLVER = Solver(_forward, _backward, granularity=lambda time: 1)
