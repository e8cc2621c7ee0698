"""One block's view of a scan: its tiles, its tokens, and what its teams tell each other."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl

from samu_kernels import runs
from samu_kernels.arithmetic import Number, full_like, where
from samu_kernels.backend import CONTINUE, PADDING, RESET, Plan, Scan
from samu_kernels.mosaic.launch import MULTIPROCESSORS, Ref, launch, shared, thread_barrier
from samu_kernels.mosaic.layouts import Teams
from samu_kernels.mosaic.streaming import Stream, stream_tiles
from samu_kernels.recurrences import Kind, Token

CONTROL_ROWS = 4  # A token's shared controls are one 16-byte load.
TERM_ROWS = 32  # For each team: two for each token of the longest run. See `passes.backward`.
_BYTES_IN_FLIGHT = 64 * 1024  # For a multiprocessor

Carry = TypeVar("Carry")


class Progress(NamedTuple):
    """What all teams know of the tokens so far."""

    state: Number  # Or its gradient
    product: Number = ()  # Of the multipliers, if a summary needs it


class Block:
    """One sequence's refs, for some of its lanes and one chunk of its time.

    Here a scan's shared controls are [groups, 4 * time], and are None if no block reads them.
    """

    def __init__(
        self,
        plan: Plan,
        scan: Scan,
        teams: Teams,
        chunk: Array,
        column: Array,
        reverse: bool,
        exchange: Ref | None,
        is_alone: bool,  # On its multiprocessor
    ) -> None:
        self.plan, self.scan, self.teams, self.chunk, self.column = plan, scan, teams, chunk, column
        self.parts, self._reverse, self._exchange = scan.initial.shape[0], reverse, exchange
        self._is_alone = is_alone
        self._steps, self._runs = plan.chunk // plan.time_tile, plan.time_tile // plan.run
        constants = () if scan.constants is None else self.load_common(scan.constants)
        self.walker = runs.Walker(scan.variant, self.parts, self.spread(constants))

    def own(self, ref: Ref) -> Ref:
        """The block's lanes, of a ref that has all lanes."""
        return ref.at[..., pl.ds(self.column * self.teams.lanes, self.teams.lanes)]

    def load_common(self, ref: Ref) -> Number:
        """From [rows, all lanes]."""
        return tuple(self.teams.load_common(self.own(ref).at[i]) for i in range(ref.shape[0]))

    def store_common(self, ref: Ref, value: Number) -> None:
        for i, part in enumerate(value):
            self.own(ref)[i] = part

    def spread(self, common: Number) -> Number:
        return tuple(map(self.teams.spread, common))

    def load(self, tile: Ref, run: Any, k: int = 0) -> Number:
        """Token `k` of run `run + team` of a tile, for each team."""
        rows = self.teams.rows(tile, run, k, tile.shape[0] // self._runs)
        return tuple(self.teams.load(rows.at[..., i, :]) for i in range(tile.shape[1]))

    def store(self, tile: Ref, run: Any, k: int, value: Number) -> None:
        rows = self.teams.rows(tile, run, k, tile.shape[0] // self._runs)
        for i, part in enumerate(value):
            rows[..., i, :] = part.astype(tile.dtype)

    def stream(self, ref: Ref, tokens_per_row: int = 1) -> Stream:
        """The block's tiles of [time, rows, lanes], or of [time, blocks, rows, lanes / blocks]."""
        lane, size = self.column * self.teams.lanes, jnp.int32(ref.shape[-1])
        if len(ref.shape) == 4 and ref.shape[1] > 1:
            ref, lane = ref.at[:, lax.div(lane, size)], lax.rem(lane, size)
        elif len(ref.shape) == 4:
            ref = ref.at[:, 0]
        tile = self.plan.time_tile // tokens_per_row, ref.shape[1], self.teams.lanes
        return Stream(ref, tile, lambda step: (self._tile(step) * tile[0], 0, lane))

    def input_streams(self, rows_needed: Sequence[int] | None = None) -> Any:
        """Of the token arrays and the controls. An array with no row that is needed is left out."""
        tokens, first = [], 0
        for ref in self.scan.tokens:
            rows, first = range(first, first + ref.shape[2]), first + ref.shape[2]
            is_needed = rows_needed is None or set(rows) & set(rows_needed)
            tokens.append(self.stream(ref) if is_needed else None)
        table: Ref = self.scan.controls
        if table is None or self.scan.variant.controls_per_lane:
            return tokens, jax.tree.map(self.stream, table)
        columns = self.scan.initial.shape[-1] // self.teams.lanes
        table = table.at[lax.div(self.column, jnp.int32(columns // table.shape[0]))]
        return tokens, self.flat_stream(table, CONTROL_ROWS * self.plan.time_tile)

    def flat_stream(self, ref: Ref, size: int) -> Stream:
        """Of a table with one axis, and `size` numbers for each tile."""
        return Stream(ref, (size,), lambda step: (self._tile(step) * size,))

    def read(self, inputs: Any, run: Any) -> list[runs.Input]:
        """Each team's run, from the input streams' tiles. An array left out reads as zeros."""
        (tiles, table), variant = inputs, self.scan.variant
        zero = self.teams.spread(self.teams.full_common(0))

        def controls(k: int) -> Number:
            if table is None or variant.controls_per_lane:
                return () if table is None else self.load(table, run, k)
            stride, rows = CONTROL_ROWS * self.plan.run, 4 if variant.recurrence == "samu" else 1
            places = (
                self.teams.rows(table, run, CONTROL_ROWS * k + i, stride) for i in range(rows)
            )
            return tuple(map(self.teams.load_scalar, places))

        def token(k: int) -> runs.Input:
            rows: list[Array] = []
            for tile, array in zip(tiles, self.scan.tokens, strict=True):
                rows += (zero,) * array.shape[2] if tile is None else self.load(tile, run, k)
            return self.walker.read(rows, controls(k))

        return [token(k) for k in range(self.plan.run)]

    def walk(
        self,
        body: Callable[[Any, Carry, Any, Any], Carry],
        start: Callable[[], Carry],
        inputs: Any,
        outputs: Any = (),
    ) -> Carry:
        """Runs `carry = body(run, carry, input tiles, output tiles)` over the chunk.

        Each call takes one run for each team. The first team's is number `run` of the tile.
        """
        teams = self.teams.count
        rounds = self._runs // teams

        def one_tile(_: Array, carry: Carry, inputs: Any, outputs: Any) -> Carry:
            def one_round(i: Any, carry: Carry) -> Carry:
                carry = body(self._in_order(i, rounds) * teams, carry, inputs, outputs)
                if rounds > 1:  # The next round reuses the scratch. A tile ends with a barrier.
                    thread_barrier()
                return carry

            return (
                one_round(0, carry) if rounds == 1 else lax.fori_loop(0, rounds, one_round, carry)
            )

        return stream_tiles(
            one_tile,
            start,
            self._steps,
            inputs,
            outputs,
            bytes_in_flight=_BYTES_IN_FLIGHT // (1 if self._is_alone else 2),
            other_bytes=scratch_bytes(self.scan, self.teams.lanes, self._reverse),
        )

    def cross(self, summary: Token, progress: Progress) -> tuple[Number, Progress]:
        """Takes `progress` across all teams' runs. Also returns the state that enters each."""
        entry, count = self.spread(progress.state), self.teams.count
        summaries = self._share(summary)
        for i in range(count):
            team = self._in_order(i, count)
            if i:
                entry = where(self.teams.indices() == team, self.spread(progress.state), entry)
            other = summaries[team]
            progress = Progress(other.advance(progress.state), runs.scaled(progress.product, other))
        return entry, progress

    def _share(self, summary: Token) -> list[Token]:
        """Every team's summary, for all to hold."""
        if self._exchange is None:
            return [summary]
        exchange, (is_padding, is_reset) = self._exchange, summary.kind
        rows = *summary.write, *summary.multiplier
        if is_padding is not None or is_reset is not None:
            code = where(is_reset, (full_like(rows[0], RESET),), (full_like(rows[0], CONTINUE),))
            rows += where(is_padding, (full_like(rows[0], PADDING),), code)
        for i, row in enumerate(rows):
            exchange[i] = row
        thread_barrier()

        def of_team(team: int) -> Token:
            values = tuple(self.teams.load_common(exchange.at[i, team]) for i in range(len(rows)))
            kind = Kind(
                None if is_padding is None else values[-1] == PADDING,
                None if is_reset is None else values[-1] == RESET,
            )
            return Token(kind, values[self.parts : 2 * self.parts], values[: self.parts])

        return [of_team(team) for team in range(self.teams.count)]

    def _tile(self, step: Array) -> Array:
        """The number of a step's tile within the sequence."""
        return self.chunk * self._steps + self._in_order(step, self._steps)

    def _in_order(self, index: Any, count: int) -> Any:
        return count - 1 - index if self._reverse else index


def terms_shape(lanes: int) -> tuple[int, int]:
    teams = Teams(lanes, interpret=False)
    return TERM_ROWS * teams.count, lanes + teams.row_padding


def scratch_bytes(scan: Scan, lanes: int, backward: bool) -> int:
    """The shared memory that a block needs beside its tiles."""
    rows, columns = terms_shape(lanes) if backward and scan.variant.sums_controls else (0, 0)
    return 4 * (rows * columns + 5 * 128)  # The teams exchange up to five numbers a thread.


def whole_tiles(plan: Plan, x: Array) -> Array:
    """Pads the lanes of a small table. Only the copy engine can clip a tile."""
    return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % plan.lane_tile)])


def launch_blocks(
    body: Callable[[Block, Any, Any], None],
    name: str,
    plan: Plan,
    scan: Scan,
    operands: Any,
    outputs: Any,
    *,
    reverse: bool,
    interpret: bool,
) -> Any:
    """Runs `body(block, operand refs, output refs)`. The refs leave out the batch axis."""
    scan, teams = _laid_out(plan, scan), Teams(plan.lane_tile, interpret)
    batch, parts, lanes = scan.initial.shape
    grid = batch, plan.chunks, lanes // plan.lane_tile

    def one_block(coordinates: Sequence[Array], *refs: Any) -> None:
        sequence, chunk, column = coordinates
        (scan, operands), outputs = jax.tree.map(lambda ref: ref.at[sequence], refs)

        def run(exchange: Ref | None) -> None:
            is_alone = math.prod(grid) <= MULTIPROCESSORS
            block = Block(plan, scan, teams, chunk, column, reverse, exchange, is_alone)
            body(block, operands, outputs)

        if teams.count == 1:
            run(None)
        else:
            pl.run_scoped(run, shared((2 * parts + 1, teams.count, teams.lanes), jnp.float32))

    name = f"{scan.variant.recurrence}_{name}"
    return launch(one_block, name, grid, (scan, operands), outputs, interpret=interpret)


def _laid_out(plan: Plan, scan: Scan) -> Scan:
    """Turns the wrapper's scan into the one that the plan's blocks read."""
    (batch, _, rows, groups), variant = scan.controls.shape, scan.within(plan).variant
    controls: Any = scan.controls if variant.has_controls else None
    if variant.has_controls and not variant.controls_per_lane:
        controls = jnp.pad(controls, [(0, 0), (0, 0), (0, CONTROL_ROWS - rows), (0, 0)])
        controls = jnp.moveaxis(controls, -1, 1).reshape(batch, groups, -1)
    tables = jax.tree.map(lambda x: whole_tiles(plan, x), (scan.constants, scan.initial))
    return Scan(variant, scan.tokens, controls, *tables)
