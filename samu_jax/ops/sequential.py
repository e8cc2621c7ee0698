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

from samu_jax.ops.linear import (
    Adjoint,
    Multiplier,
    Recurrence,
    Solver,
    Tokens,
    carry_over,
    unless_reset,
)


def token_at(tree: Any, t: Array | int) -> Any:
    """Takes token t of each leaf. Indices clamp, so a time axis of length 1 broadcasts."""
    return jax.tree.map(
        lambda x: lax.dynamic_index_in_dim(x, t, 1, keepdims=False, allow_negative_indices=False),
        tree,
    )


def _put(buffer: Array, t: Array, row: Array) -> Array:
    return lax.dynamic_update_index_in_dim(buffer, row, t, 1, allow_negative_indices=False)


def run(multiplier: Multiplier, reset: Array | None, initial: Array, write: Array) -> Array:
    """Returns the state after each token."""

    def turn(t: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        state, write_t, buffer = carry
        state = carry_over(*token_at((multiplier, reset), t), state) + write_t
        buffer = _put(buffer, t, state)
        return state, token_at(buffer, t + 1), buffer

    return lax.fori_loop(0, write.shape[1], turn, (initial, token_at(write, 0), write))[-1]


def run_adjoint(
    multiplier: Multiplier,
    reset: Array | None,
    initial: Array,
    states: Array,
    cotangent: Array,
    from_future: Array,
) -> Adjoint:
    """Backpropagates `cotangent`, and `from_future` on the last state, through `run`."""
    last = states.shape[1] - 1

    def rows(t: Array | int, cotangent: Array, states: Array) -> tuple[Array, Array]:
        return token_at(cotangent, t), jnp.where(t > 0, token_at(states, t - 1), initial)

    def turn(carry: tuple, _: None) -> tuple[tuple, None]:
        t, from_future, (cotangent_t, previous), (d_write, sensitivity) = carry
        multiplier_t, reset_t = token_at((multiplier, reset), t)
        total = from_future + cotangent_t
        to_past, sensitivity_t = multiplier_t.pull_back(
            unless_reset(reset_t, total), unless_reset(reset_t, previous)
        )
        buffers = _put(d_write, t, total), _put(sensitivity, t, sensitivity_t)
        return (t - 1, to_past, rows(t - 1, *buffers), buffers), None

    start = (last, from_future, rows(last, cotangent, states), (cotangent, states))
    (_, d_initial, _, (d_write, sensitivity)), _ = lax.scan(turn, start, length=last + 1)
    return Adjoint(d_write, d_initial, sensitivity)


def _forward(
    recurrence: Recurrence, tokens: Tokens, reset: Array | None, initial: Array, write: Array
) -> Array:
    return run(recurrence.token_multiplier(tokens), reset, initial, write)


def _backward(
    recurrence: Recurrence,
    tokens: Tokens,
    reset: Array | None,
    initial: Array,
    states: Array,
    cotangent: Array,
) -> Adjoint:
    multiplier = recurrence.token_multiplier(tokens)
    return run_adjoint(multiplier, reset, initial, states, cotangent, jnp.zeros_like(initial))


SOLVER = Solver(_forward, _backward, granularity=lambda time: 1)
