"""The scan kernels. A block walks its chunk tile by tile, with the state in registers.

If a block has several teams, each first summarises its own run. They exchange the summaries, and
each then knows the state that enters its run. So the tokens are read from memory only once.
"""

import functools
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.experimental import pallas as pl

from samu_kernels import runs
from samu_kernels.arithmetic import Number
from samu_kernels.backend import Gradients, Plan, Scan, float32, like
from samu_kernels.mosaic import blocks
from samu_kernels.mosaic.blocks import TERM_ROWS, Block, Progress, launch_blocks, whole_tiles
from samu_kernels.mosaic.launch import Ref, shared, thread_barrier
from samu_kernels.mosaic.layouts import count_teams
from samu_kernels.recurrences import RECURRENCES


def forward(
    plan: Plan, scan: Scan, starts: Array, keep_entries: bool, interpret: bool
) -> tuple[Array, Array, Array | None]:
    def kernel(block: Block, starts: Ref, results: Any) -> None:
        outputs, final, entries = results

        def one_round(run: Any, state: Number, inputs: Any, tiles: Any) -> Number:
            tokens, entry = block.read(inputs, run), state
            if block.teams.count > 1:
                summary = runs.summarise([each.token for each in block.walker.in_order(tokens)])
                entry, (state, _) = block.cross(summary, Progress(state))
            if keep_entries:
                block.store(tiles[1], run, 0, entry)
            last = block.walker.advance(
                tokens, entry, functools.partial(block.store, tiles[0], run)
            )
            return state if block.teams.count > 1 else last

        state = block.walk(
            one_round,
            lambda: block.load_common(starts.at[block.chunk]),
            block.input_streams(),
            (block.stream(outputs), block.stream(entries, plan.run) if keep_entries else None),
        )
        pl.when(block.chunk == plan.chunks - 1)(lambda: block.store_common(final, state))

    starts, entries = whole_tiles(plan, starts), scan.like_entries(plan.run)
    shapes = scan.like_outputs(), like(starts[:, 0]), entries if keep_entries else None
    outputs, final, entries = launch_blocks(
        kernel,
        "forward",
        plan,
        scan,
        starts,
        shapes,
        reverse=scan.variant.backwards,
        interpret=interpret,
    )
    return outputs, final[..., : scan.initial.shape[-1]], entries


def backward(
    plan: Plan, scan: Scan, starts: Array, entries: Array, d_outputs: Array, interpret: bool
) -> Gradients:
    """Replays each run from its entry state into registers, and walks it in reverse.

    The terms of shared controls' gradients go to shared memory, a row for each token and control,
    and are summed once for each run.
    """
    trained, teams = runs.trained_constants(scan.variant), count_teams(plan.lane_tile)
    is_summed = scan.variant.sums_controls

    def kernel(block: Block, operands: Any, d: Any, terms: Ref | None = None) -> None:
        starts, entries, d_outputs = operands

        def one_round(run: Any, carry: tuple, inputs: Any, tiles: Any) -> tuple:
            def store(k: int, d_rows: Number, d_controls: Number) -> None:
                rows = *d_rows, *d_controls
                for tile in tiles[:-1] if is_summed else tiles:
                    block.store(tile, run, k, rows[: tile.shape[1]])
                    rows = rows[tile.shape[1] :]
                for i, term in enumerate(d_controls if is_summed else ()):
                    block.teams.rows(terms, 0, 2 * k + i, TERM_ROWS)[..., : plan.lane_tile] = term

            (gradient, d_constants), replayed = carry, _replay(block, inputs, run)
            from_future = gradient
            if teams > 1:
                from_future, (gradient, _) = block.cross(_summary(replayed), Progress(gradient))
            to_past, d_constants = block.walker.retreat(replayed, from_future, d_constants, store)
            if terms is not None:
                thread_barrier()
                sums = block.teams.sum_rows(terms.at[:, : plan.lane_tile])
                tiles[-1][pl.ds(run * TERM_ROWS, teams * TERM_ROWS)] = sums
            return gradient if teams > 1 else to_past, d_constants

        def start() -> tuple[Number, Number]:
            zeros = block.spread((block.teams.full_common(0),)) * trained
            return block.load_common(starts.at[block.chunk]), zeros

        sinks = [block.stream(ref) for ref in d.tokens]
        if is_summed:
            size = plan.time_tile // plan.run * TERM_ROWS
            sinks.append(block.flat_stream(d.controls.at[block.column], size))
        elif scan.variant.controls_per_lane:
            sinks.append(block.stream(d.controls))
        to_past, d_constants = block.walk(
            one_round,
            start,
            (block.input_streams(), block.stream(d_outputs), block.stream(entries, plan.run)),
            sinks,
        )
        pl.when(block.chunk == 0)(lambda: block.store_common(d.initial, to_past))
        for i, total in enumerate(d_constants):
            block.teams.rows(block.own(d.constants).at[i], block.chunk * teams, 0, 1)[...] = total

    def kernel_with_terms(*arguments: Any) -> None:
        terms = shared(blocks.terms_shape(plan.lane_tile), jnp.float32)
        pl.run_scoped(functools.partial(kernel, *arguments), terms)

    (batch, _, lanes), starts = scan.initial.shape, whole_tiles(plan, starts)
    columns = pl.cdiv(lanes, plan.lane_tile)
    controls = None
    if is_summed:
        controls = float32(batch, columns, plan.time // plan.run * TERM_ROWS)
    elif scan.variant.controls_per_lane:
        controls = float32(batch, scan.time, 2, lanes)
    constants = float32(batch, trained, plan.chunks * teams, starts.shape[-1]) if trained else None
    d = launch_blocks(
        kernel_with_terms if is_summed else kernel,
        "backward",
        plan,
        scan,
        (starts, entries, d_outputs),
        Gradients(tuple(map(like, scan.tokens)), controls, constants, like(starts[:, 0])),
        reverse=True,
        interpret=interpret,
    )
    controls = d.controls
    if is_summed:
        controls = scan.by_group(
            controls.reshape(batch, columns, -1, TERM_ROWS)[..., : 2 * plan.run]
        )
    constants = d.constants[..., :lanes].sum(2) if trained else None
    return Gradients(d.tokens, controls, constants, d.initial[..., :lanes])


def summarise(
    plan: Plan, scan: Scan, entries: Array | None, d_outputs: Array | None, interpret: bool
) -> tuple[Array, Array | None]:
    variant, reverse = scan.variant, d_outputs is not None
    (batch, parts, lanes), rows = scan.initial.shape, sum(x.shape[3] for x in scan.tokens)
    gate_rows = range(rows - parts * variant.gated, rows)
    needed: Any = range(rows - len(gate_rows))
    if reverse:  # A gradient's summary needs no state, and so no write, but to undo a ReLU.
        needed = needed if variant.relu else RECURRENCES[variant.recurrence].multiplier_inputs
        needed = *needed, *gate_rows

    def kernel(block: Block, operands: Any, tables: Any) -> None:
        def one_round(run: Any, progress: Progress, inputs: Any, __: Any) -> Progress:
            if reverse:
                return block.cross(_summary(_replay(block, inputs, run)), progress)[1]
            tokens = [each.token for each in block.read(inputs, run)]
            return block.cross(runs.summarise(tokens), progress)[1]

        def start() -> Progress:
            zero, one = map(block.teams.full_common, (0, 1))
            return Progress((zero,) * parts, () if tables[1] is None else (one,))

        streams = block.input_streams(needed)
        if reverse:
            streams = streams, block.stream(operands[1]), block.stream(operands[0], plan.run)
        for table, value in zip(tables, block.walk(one_round, start, streams), strict=True):
            if value:
                block.store_common(table.at[block.chunk], value)

    table = float32(batch, plan.chunks, parts, lanes + -lanes % plan.lane_tile)
    q, product = launch_blocks(
        kernel,
        "backward_summaries" if reverse else "forward_summaries",
        plan,
        scan,
        (entries, d_outputs),
        (table, None if variant.recurrence == "samu" else table),
        reverse=reverse,
        interpret=interpret,
    )
    return q[..., :lanes], None if product is None else product[..., :lanes]


def _replay(block: Block, inputs: Any, run: Any) -> list[runs.Replayed]:
    tokens, d_outputs, entries = inputs
    d_run = [block.load(d_outputs, run, k) for k in range(block.plan.run)]
    return block.walker.replay(block.read(tokens, run), d_run, block.load(entries, run))


def _summary(run: list[runs.Replayed]) -> Any:
    return runs.summarise([each.token for each in run], [each.d_state for each in run])
