"""The compressed form of a chunk of tokens.

A chunk acts as `z -> P z + q`. For SAMU, three numbers for each group rebuild P: the count of
tokens C, the sum G of exp(eta), and the sum D of delta. A real recurrence keeps P as it is.
Summaries are then the tokens of a shorter scan. Gradients flow through a chunk in the same way,
in reverse and with P conjugated.
"""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from samu_kernels.backend import CONTINUE, PADDING, RESET, Scan, float32
from samu_kernels.mosaic.arithmetic import Number, conjugate, times, where
from samu_kernels.mosaic.blocks import CONTROL_ROWS, Block, Plan
from samu_kernels.mosaic.launch import Ref
from samu_kernels.mosaic.recurrences import SamuChunks, Token


class Summary(NamedTuple):
    q: Number
    length: Number  # C, or minus infinity after a reset
    rate: Number  # G, for SAMU
    factor: Number  # For SAMU exp(i D), which needs no range reduction; otherwise P


class SummaryTables(NamedTuple):
    """All chunks' summaries, laid out as a scan's tokens and controls are."""

    tokens: tuple[Any, ...]
    controls: Any


def table_shapes(plan: Plan, scan: Scan) -> SummaryTables:
    (batch, parts, lanes), variant = scan.initial.shape, scan.variant
    chunks, is_samu = plan.time // plan.chunk, variant.recurrence == "samu"
    if variant.controls_per_lane:
        controls = float32(batch, chunks, CONTROL_ROWS if is_samu else 1, lanes)
    else:  # Each column of blocks keeps its own, so that no two blocks store to one place.
        controls = float32(batch, lanes // variant.lane_tile, CONTROL_ROWS * chunks)
    return SummaryTables((float32(batch, chunks, parts, lanes),) * (1 if is_samu else 2), controls)


def scan_of_chunks(scan: Scan, tables: SummaryTables, overhangs: bool = False) -> Scan:
    is_samu, has_padding = scan.variant.recurrence == "samu", scan.variant.has_padding or overhangs
    variant = dataclasses.replace(
        scan.variant, recurrence="samu" if is_samu else "real", has_padding=has_padding
    )
    return Scan(variant, *tables, scan.constants if is_samu else None, scan.initial)


def read_as_chunks(block: Block, length: int, all_full: bool) -> None:
    """Tells a block of a `scan_of_chunks` how many tokens its chunks have."""
    if block.scan.variant.recurrence == "samu":
        block.recurrence = SamuChunks(block.constants, length, all_full)


def empty(block: Block) -> Summary:
    (lanes,), variant = block.zeros(1), block.scan.variant
    zero = lanes if variant.controls_per_lane else jnp.float32(0)
    if variant.recurrence == "samu":
        return Summary((lanes, lanes), (zero,), (zero,), (zero + 1, zero))
    return Summary((lanes,), (zero,), (), (lanes + 1,))


def extend(block: Block, summary: Summary, inputs: Any, d_states: Ref | None) -> Summary:
    """Adds a tile. Given `d_states`, q is the gradient that the chunk passes to its past."""

    def read(t: Array) -> tuple[Token, Number | None]:
        return block.token(inputs, t), None if d_states is None else block.load(d_states.at[t])

    def add(_: Array, token_and_gradient: tuple, old: Summary) -> Summary:
        token, d_output = token_and_gradient
        q = token.advance(old.q) if d_output is None else token.retreat(old.q, d_output)[1]
        length = where(token.kind.is_reset, (old.length[0] - jnp.inf,), (old.length[0] + 1,))
        rate = tuple(total + token.controls[1] for total in old.rate)
        factor = times(old.factor, token.controls[2:] if old.rate else token.multiplier)
        new = zip(old[1:], (length, rate, factor), strict=True)
        return Summary(q, *(where(token.kind.is_padding, a, b) if a else a for a, b in new))

    return block.walk(read, add, summary)


def store(block: Block, tables: SummaryTables, chunk: Array, summary: Summary) -> None:
    (length,) = summary.length
    kind = jnp.where(length > 0, CONTINUE + length - 1, jnp.where(length < 0, RESET, PADDING))
    block.store(tables.tokens[0].at[chunk], summary.q)
    if summary.rate:
        controls = kind, *summary.rate, *summary.factor
    else:
        controls = (kind,)
        block.store(tables.tokens[1].at[chunk], summary.factor)
    if block.scan.variant.controls_per_lane:
        block.store(tables.controls.at[chunk], controls)
    else:
        for row, value in enumerate(controls):
            tables.controls[block.column, CONTROL_ROWS * chunk + row] = value


def cross(chunk: Token, state: Number, reverse: bool) -> Number:
    """Takes a state across a chunk, or in reverse a gradient."""
    multiplier = conjugate(chunk.multiplier) if reverse else chunk.multiplier
    return chunk._replace(multiplier=multiplier).advance(state)
