"""The forward and backward kernels. A block walks its tiles with the state in registers."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from samu_kernels.backend import Gradients, Scan, float32, like
from samu_kernels.mosaic import chunked, summaries
from samu_kernels.mosaic.arithmetic import Number, plus
from samu_kernels.mosaic.blocks import Block, Plan, launch_blocks
from samu_kernels.mosaic.joined import stream_states
from samu_kernels.mosaic.launch import Ref, barrier, shared
from samu_kernels.mosaic.recurrences import RECURRENCES, Token

# A run's terms of the controls' gradients are two rows for each token. Mosaic GPU stores their sums
# only as a whole cache line, so a run of 8 tokens leaves half of the rows unused.
_TERM_ROWS = 32
_ROW_PADDING = 16  # Puts neighbouring rows in different banks.
_ROW_SUM_LAYOUT = plgpu.Layout.TILED(  # Four threads share a row, and read 16 bytes each.
    plgpu.Tiling(((_TERM_ROWS, 16), (8, 16), (4,))),
    warp_dims=(-5,),
    lane_dims=(-3, -2),
    vector_dim=-1,
)


def forward(plan: Plan, scan: Scan, keep_entries: bool) -> tuple[Array, Array, Array | None]:
    """Returns the states, the final state and, if asked, the state before each replay's tokens."""
    batch, parts, lanes = scan.initial.shape
    run_length = plan.replay_length(scan) if keep_entries else plan.time_tile
    runs = plan.time_tile // run_length

    def kernel(block: Block, starts: Ref, outputs: Any) -> None:
        states, final, entries, tables = outputs

        def one_tile(step: Array, carry: tuple, tiles: Any, states: Ref) -> tuple:
            def one_run(run: Array, state: Number) -> Number:
                def read(i: Array) -> Token:
                    return block.token(tiles[0], run * run_length + i)

                def advance(i: Array, token: Token, state: Number) -> Number:
                    state = token.advance(state)
                    block.store(states.at[run * run_length + i], token.kind.zero_padding(state))
                    return state

                if keep_entries:
                    block.store(entries.at[block.tile(step) * runs + run], state)
                return block.walk(read, advance, state, run_length)

            return block.loop(runs, one_run, carry[0]), ()

        streams = (block.input_streams(), None), block.stream(states)
        state, _ = stream_states(block, tables, one_tile, (_start(block, starts), ()), *streams)
        pl.when(block.split == plan.splits - 1)(lambda: block.store(final, state))

    entries = float32(batch, plan.time // run_length, parts, lanes) if keep_entries else None
    outputs = like(scan.tokens[0]), like(scan.initial), entries, _tables(plan, scan)
    name, starts = f"{scan.variant.recurrence}_forward", _starts(plan, scan, scan.initial)
    return launch_blocks(kernel, name, plan, scan, starts, outputs)[:3]


def backward(plan: Plan, scan: Scan, entries: Array, d_states: Array, d_final: Array) -> Gradients:
    """Replays a few tokens from their entry state into registers, and walks them in reverse."""
    (batch, _, lanes), time, variant = scan.initial.shape, d_states.shape[1], scan.variant
    run_length = plan.replay_length(scan)
    runs = plan.time_tile // run_length
    is_steered = variant.recurrence == "samu"
    sums_controls = is_steered and not variant.controls_per_lane
    trained_constants = RECURRENCES[variant.recurrence].trained_constants

    def kernel(block: Block, operands: Any, outputs: Any, terms: Ref | None = None) -> None:
        (starts, entries, d_states), (d, tables) = operands, outputs

        def one_tile(step: Array, carry: tuple, tiles: Any, d_tokens: list[Ref]) -> tuple:
            inputs, d_states, entries = tiles

            def one_run(i: Array, carry: tuple[Number, Number]) -> tuple[Number, Number]:
                run, (from_future, d_constants) = runs - 1 - i, carry
                first = block.tile(step) * plan.time_tile + run * run_length
                state, replayed = block.load(entries.at[run]), []
                for k in range(run_length):
                    token = block.token(inputs, run * run_length + k)
                    d_output = block.load(d_states.at[run * run_length + k])
                    replayed.append((k, token, d_output, token.kind.zero_unless_continuing(state)))
                    state = token.advance(state)

                for k, token, d_output, multiplied in reversed(replayed):
                    d_write, from_future = token.retreat(from_future, d_output)
                    slopes = token.slopes(d_write, multiplied)
                    for ref, value in zip(d_tokens, slopes.inputs, strict=True):
                        block.store(ref.at[run * run_length + k], value)
                    d_constants = plus(d_constants, slopes.constants)
                    if terms is not None:
                        block.store(terms.at[pl.ds(2 * k, 2)], slopes.controls)
                    elif is_steered:
                        block.store(d.controls.at[first + k], slopes.controls)
                if terms is not None:
                    _sum_rows(terms, d.controls.at[block.column, block.tile(step) * runs + run])
                return from_future, d_constants

            return lax.fori_loop(0, runs, one_run, carry)

        to_past, d_constants = stream_states(
            block,
            tables,
            one_tile,
            (_start(block, starts), block.zeros(trained_constants)),
            (block.input_streams(), block.stream(d_states), block.stream(entries, run_length)),
            [block.stream(ref) for ref in d.tokens],
        )
        pl.when(block.split == 0)(lambda: block.store(d.initial, to_past))
        if d_constants:
            block.store(d.constants.at[block.split], d_constants)

    def kernel_with_terms(block: Block, operands: Any, outputs: Any) -> None:
        terms = shared((_TERM_ROWS, block.width + _ROW_PADDING), jnp.float32)
        pl.run_scoped(lambda ref: kernel(block, operands, outputs, ref.at[:, : block.width]), terms)

    columns = lanes // variant.lane_tile
    sums_shape = columns, plan.time // run_length, _TERM_ROWS
    control_shape = sums_shape if sums_controls else (plan.time, 2, lanes)
    gradients = Gradients(
        tuple(map(like, scan.tokens)),
        float32(batch, *control_shape) if is_steered else None,
        float32(batch, plan.splits, trained_constants, lanes) if trained_constants else None,
        like(scan.initial),
    )
    operands = _starts(plan, scan, d_final, d_states), entries, d_states
    outputs = gradients, _tables(plan, scan)
    body, name = kernel_with_terms if sums_controls else kernel, f"{variant.recurrence}_backward"
    d, _ = launch_blocks(body, name, plan, scan, operands, outputs, reverse=True)
    if sums_controls:
        sums = d.controls[..., : 2 * run_length].reshape(batch, columns, -1, 2)
        d = d._replace(controls=jnp.moveaxis(sums, 1, -1))
    return d._replace(controls=d.controls[:, :time]) if is_steered else d


def _starts(plan: Plan, scan: Scan, start: Array, d_states: Array | None = None) -> Array:
    """What each block starts from, or what all do: [batch, splits or 1, parts, lanes]."""
    if plan.joined or plan.splits == 1:
        return start[:, None]
    return chunked.entry_states(plan, scan, start, d_states)


def _tables(plan: Plan, scan: Scan) -> summaries.SummaryTables | None:
    """Where a joined plan's blocks swap their summaries."""
    return summaries.table_shapes(plan, scan) if plan.joined else None


def _start(block: Block, starts: Ref) -> Number:
    return block.load(starts.at[block.split if starts.shape[0] > 1 else 0])


def _sum_rows(terms: Ref, sums: Ref) -> None:
    barrier()
    sums[...] = plgpu.load(terms, layout=_ROW_SUM_LAYOUT, optimized=False).sum(axis=1)
    barrier()
