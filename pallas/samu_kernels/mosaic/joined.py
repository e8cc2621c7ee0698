"""The joined schedule, which reads the tokens once.

A cluster's blocks take neighbouring tiles. Each summarises its own while that lies in shared
memory. They swap summaries through the L2 cache, and each then knows its own entry state.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.mosaic import gpu as mgpu
from jax.experimental.pallas import mosaic_gpu as plgpu

from samu_kernels.mosaic import summaries
from samu_kernels.mosaic.arithmetic import Number, where
from samu_kernels.mosaic.blocks import Block
from samu_kernels.mosaic.launch import Ref
from samu_kernels.mosaic.recurrences import Token
from samu_kernels.mosaic.streaming import stream_tiles
from samu_kernels.mosaic.summaries import SummaryTables


def stream_states(
    block: Block,
    tables: SummaryTables | None,
    body: Callable[[Array, tuple, Any, Any], tuple],
    carry: tuple[Number, Number],
    inputs: Any,
    outputs: Any,
) -> tuple[Number, Number]:
    """`stream_tiles`, which with `tables` hands `body` the state that enters the block's tile.

    The carry begins with the state, and the inputs as the arguments of `summaries.extend` end.
    """
    plan = block.plan
    if tables is None:
        return stream_tiles(body, lambda: carry, plan.steps, inputs, outputs)
    chunks = summaries.scan_of_chunks(block.scan, tables)
    coarse = Block(plan, chunks, block.column, block.split, block.reverse)
    summaries.read_as_chunks(coarse, plan.chunk, all_full=not block.scan.variant.has_padding)

    def one_tile(barriers: Ref, step: Array, carry: tuple, tiles: Any, outputs: Any) -> tuple:
        tile, (state, others) = block.tile(step), carry
        tiles = block.hold(tiles[0]), *tiles[1:]
        summary = summaries.extend(block, summaries.empty(block), *tiles[:2])
        summaries.store(block, tables, tile, summary)
        _synchronise_cluster(barriers, step)

        def read(rank: Array) -> Token:
            return coarse.token((tables.tokens, coarse.controls()), tile - block.split + rank)

        def cross(rank: Array, chunk: Token, states: tuple) -> tuple[Number, Number]:
            state, entry = states
            entry = where(rank == block.split, state, entry)
            return summaries.cross(chunk, state, block.reverse), entry

        state, entry = coarse.walk(read, cross, (state, state), plan.splits)
        return state, body(step, (entry, others), tiles, outputs)[1]

    def run(barriers: Ref | None) -> tuple[Number, Number]:
        joined_body = functools.partial(one_tile, barriers)
        return stream_tiles(joined_body, lambda: carry, plan.steps, inputs, outputs)

    if not plan.interpret:
        return run(None)
    return pl.run_scoped(run, plgpu.ClusterBarrier(collective_axes=("rank",), num_barriers=2))


def _synchronise_cluster(barriers: Ref | None, step: Array) -> None:
    """Afterwards each block sees what the others stored in global memory before.

    Pallas's cluster barrier orders memory within a block alone, so a GPU gets the hardware's. The
    interpreter, which cannot run that one, orders all memory at Pallas's.
    """
    if barriers is None:
        wait = "barrier.cluster.arrive.release; barrier.cluster.wait.acquire;"
        plgpu.inline_mgpu()(lambda _: mgpu.utils.inline_ptx(wait, has_side_effects=True))()
    else:
        barrier = barriers.at[lax.rem(step, jnp.int32(2))]
        plgpu.barrier_arrive(barrier)
        plgpu.barrier_wait(barrier)
