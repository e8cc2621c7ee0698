"""The `associative` implementation: parallel in time, on a tree of chunks.

1. Summarise every chunk, side by side, as the map `z -> P z + q`.
2. Scan the summaries, by these same three steps, for the state at each chunk's entry.
3. Replay every chunk from its entry state, side by side.

The backward pass does the same from the other end. P stays in the recurrence's compressed form,
(C, G, D) for SAMU. A tree of wide nodes, each a short loop, compiles in a fraction of the time of
`lax.associative_scan`'s unrolled binary one.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from samu_jax.ops.xla import sequential
from samu_jax.ops.xla.linear import (
    Adjoint,
    Multiplier,
    Recurrence,
    Solver,
    Tokens,
    carry_over,
    pad_time,
)

_LONGEST_CHUNK = 32

_Sequence = tuple[Tokens, Array | None, Array]  # Transitions, resets and writes


def chunk_length(time: int) -> int:
    """A power of two near the square root. Padding `time` to a multiple doesn't change it."""
    return min(_LONGEST_CHUNK, 2 ** math.ceil(math.log2(time) / 2))


def _as_chunks(tree: Any) -> Any:
    """From [batch, time] to [batch * chunks, chunk length]."""

    def split(x: Array) -> Array:
        batch, time, *rest = x.shape
        return lax.collapse(x.reshape(batch, -1, chunk_length(time), *rest), 0, 2)

    return jax.tree.map(split, tree)


def _as_sequences(chunks: Array, batch: int) -> Array:
    return lax.collapse(_by_sequence(chunks, batch), 1, 3)


def _by_sequence(tree: Any, batch: int) -> Any:
    """From [batch * chunks] to [batch, chunks]."""
    return jax.tree.map(lambda x: x.reshape(batch, -1, *x.shape[1:]), tree)


def _entries(initial: Array, exits: Array) -> Array:
    """Each chunk's entry state, [batch * chunks], from the exit states, [batch, chunks]."""
    return lax.collapse(jnp.concatenate([initial[:, None], exits[:, :-1]], axis=1), 0, 2)


def _summarise(
    recurrence: Recurrence,
    chunks: _Sequence,
    multiplier: Multiplier,
    batch: int,
    *,
    adjoint: bool = False,
) -> tuple[_Sequence, Array]:
    """Each chunk's (P, whether it holds a reset, q); in the adjoint, q leaves by the entry.

    Also returns the row of the drive that is visited first, which the replay starts from. If that
    is read outside a loop, XLA makes a second padded copy of the whole drive for it.
    """
    tokens, reset, drive = chunks
    turns = jnp.arange(drive.shape[1])[:: -1 if adjoint else 1]

    def absorb(carry: tuple[Array, Array], t: Array) -> tuple[tuple[Array, Array], None]:
        q, first_row = carry
        multiplier_t, reset_t, row = sequential.token_at((multiplier, reset, drive), t)
        if adjoint:
            q = carry_over(multiplier_t.transpose(), reset_t, q + row)
        else:
            q = carry_over(multiplier_t, reset_t, q) + row
        return (q, jnp.where(t == turns[0], row, first_row)), None

    (q, first_row), _ = lax.scan(absorb, (jnp.zeros_like(drive[:, 0]),) * 2, turns)
    has_reset = None if reset is None else reset.any(axis=1)
    return _by_sequence((recurrence.total(tokens), has_reset, q), batch), first_row


def _tree_scan(
    recurrence: Recurrence,
    expand: Callable[[Tokens], Multiplier],
    expand_runs: Callable[[Tokens], Multiplier],
    sequence: _Sequence,
    initial: Array,
) -> Array:
    """Scans (tokens, reset, write). `expand` and `expand_runs` make their multipliers."""
    tokens, reset, write = sequence
    batch, time = write.shape[:2]
    if padding := -time % chunk_length(time):
        tokens, (reset, write) = recurrence.pad(tokens, padding), pad_time((reset, write), padding)
    chunks = tokens, reset, write = _as_chunks((tokens, reset, write))
    multiplier = expand(tokens)

    summaries, first_write = _summarise(recurrence, chunks, multiplier, batch)
    entries = _entries(initial, _scan_summaries(recurrence, expand_runs, summaries, initial))
    states = sequential.run(multiplier, reset, entries, write, first_write)
    return _as_sequences(states, batch)[:, :time]


def _scan_summaries(
    recurrence: Recurrence,
    expand: Callable[[Tokens], Multiplier],
    summaries: _Sequence,
    initial: Array,
) -> Array:
    runs, has_reset, q = summaries
    if q.shape[1] <= 2 * _LONGEST_CHUNK:  # Another level would take about as many turns.
        return sequential.run(expand(runs), has_reset, initial, q, q[:, 0])
    return _tree_scan(recurrence, expand, expand, summaries, initial)


def _forward(
    recurrence: Recurrence, tokens: Tokens, reset: Array | None, initial: Array, write: Array
) -> Array:
    expanders = recurrence.token_multiplier, recurrence.run_multiplier
    return _tree_scan(recurrence, *expanders, (tokens, reset, write), initial)


def _backward(
    recurrence: Recurrence,
    tokens: Tokens,
    reset: Array | None,
    initial: Array,
    states: Array,
    cotangent: Array,
) -> Adjoint:
    batch, nothing = states.shape[0], jnp.zeros_like(initial)
    tokens, reset, states, cotangent = _as_chunks((tokens, reset, states, cotangent))
    multiplier = recurrence.token_multiplier(tokens)

    # Between chunks the adjoint is the same scan, last chunk first and with P transposed.
    chunks = tokens, reset, cotangent
    summaries, last_cotangent = _summarise(recurrence, chunks, multiplier, batch, adjoint=True)
    to_past = _scan_summaries(
        recurrence,
        lambda runs: recurrence.run_multiplier(runs).transpose(),
        jax.tree.map(lambda x: jnp.flip(x, axis=1), summaries),
        nothing,
    )
    from_future = jnp.flip(_by_sequence(_entries(nothing, to_past), batch), axis=1)

    d_last = last_cotangent + lax.collapse(from_future, 0, 2)
    entries = _entries(initial, _by_sequence(states[:, -1], batch))
    d_write, _, sensitivity = sequential.run_adjoint(
        multiplier, reset, entries, states, cotangent, d_last
    )
    return Adjoint(_as_sequences(d_write, batch), to_past[:, -1], _as_sequences(sensitivity, batch))


SOLVER = Solver(_forward, _backward, granularity=chunk_length)
