"""The chunked schedule: one launch summarises the chunks, and one scans the summaries."""

import dataclasses
import functools
from typing import Any

from jax import Array
from jax.experimental import pallas as pl

from samu_kernels.backend import Scan
from samu_kernels.mosaic import summaries
from samu_kernels.mosaic.arithmetic import Number
from samu_kernels.mosaic.blocks import Block, Plan, launch_blocks
from samu_kernels.mosaic.launch import Ref
from samu_kernels.mosaic.recurrences import RECURRENCES, Token
from samu_kernels.mosaic.streaming import stream_tiles
from samu_kernels.mosaic.summaries import SummaryTables


def entry_states(plan: Plan, scan: Scan, start: Array, d_states: Array | None = None) -> Array:
    """The state that enters each chunk, as [batch, chunks, parts, lanes].

    Given `d_states`, it is the gradient that enters each chunk from its future.
    """
    reverse = d_states is not None
    name = f"{scan.variant.recurrence}_{'backward' if reverse else 'forward'}"

    def summarise(block: Block, d_states: Ref | None, tables: SummaryTables) -> None:
        summary = stream_tiles(
            lambda _, summary, tiles, __: summaries.extend(block, summary, *tiles),
            lambda: summaries.empty(block),
            plan.steps,
            (block.input_streams(), block.stream(d_states) if reverse else None),
        )
        summaries.store(block, tables, block.split, summary)

    def enter(block: Block, start: Ref, entries: Ref) -> None:
        def one_tile(_: Array, state: Number, inputs: Any, entries: Ref) -> Number:
            def one_chunk(t: Array, chunk: Token, state: Number) -> Number:
                block.store(entries.at[t], state)
                return summaries.cross(chunk, state, reverse)

            return block.walk(functools.partial(block.token, inputs), one_chunk, state)

        summaries.read_as_chunks(block, plan.chunk, all_full=not scan.variant.has_padding)
        streams = block.input_streams(), block.stream(entries)
        stream_tiles(one_tile, lambda: block.load(start), block.plan.steps, *streams)

    if reverse:  # A gradient's summary needs no write.
        needed = RECURRENCES[scan.variant.recurrence].multiplier_inputs
        tokens: Any = tuple(x if i in needed else None for i, x in enumerate(scan.tokens))
        scan = dataclasses.replace(scan, tokens=tokens)
    shapes = summaries.table_shapes(plan, scan)
    tables = launch_blocks(summarise, f"{name}_summaries", plan, scan, d_states, shapes, reverse)

    tile = 8 if plan.splits <= 8 else 16
    serial = Plan(tile, pl.cdiv(plan.splits, tile), interpret=plan.interpret)
    chunks = summaries.scan_of_chunks(scan, tables, overhangs=serial.time > plan.splits)
    return launch_blocks(enter, f"{name}_entries", serial, chunks, start, shapes.tokens[0], reverse)
