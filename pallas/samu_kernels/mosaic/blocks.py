"""How a scan is cut into blocks, and one block's view of it.

Here a scan's shared controls are [batch, groups, 4 * time], and are None if no block reads them.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from samu_kernels.backend import PADDING, RESET, Scan
from samu_kernels.mosaic.arithmetic import Number
from samu_kernels.mosaic.launch import THREADS, Ref, launch
from samu_kernels.mosaic.recurrences import RECURRENCES, Kind, Recurrence, Token
from samu_kernels.mosaic.streaming import Carry, Stream

CONTROL_ROWS = 4  # A token's shared controls are one 16-byte load.
_UNROLL, _INTERPRETED_UNROLL = 8, 1  # Unrolling only slows the interpreter.
_REPLAY_REGISTERS, _HOLDING_REGISTERS = 128, 64


@dataclasses.dataclass(frozen=True)
class Plan:
    """Each sequence's time is split between `splits` blocks, which take `steps` tiles each."""

    time_tile: int
    steps: int
    splits: int = 1
    joined: bool = False  # The blocks are a cluster, and take tiles in turn.
    interpret: bool = False

    @property
    def time(self) -> int:
        """The tokens that the blocks cover, which may be more than there are."""
        return self.time_tile * self.steps * self.splits

    @property
    def chunk(self) -> int:
        """The tokens that one summary stands for."""
        return self.time_tile if self.joined else self.time_tile * self.steps

    def replay_length(self, scan: Scan) -> int:
        """The tokens between kept entry states. The backward pass holds them in registers."""
        per_token = RECURRENCES[scan.variant.recurrence].replay_registers
        fits = 16 * per_token * scan.variant.lane_tile // THREADS <= _REPLAY_REGISTERS
        return min(self.time_tile, 16 if fits else 8)


def laid_out(plan: Plan, scan: Scan) -> Scan:
    """Turns the wrapper's scan into the one that the plan's blocks read."""
    batch, time, rows, groups = scan.controls.shape
    has_padding = scan.variant.has_padding or plan.time > time
    variant = dataclasses.replace(scan.variant, has_padding=has_padding)
    controls: Any = scan.controls
    if rows == 1 and not (has_padding or variant.has_resets):
        controls = None
    elif not variant.controls_per_lane:
        controls = jnp.pad(controls, [(0, 0), (0, 0), (0, CONTROL_ROWS - rows), (0, 0)])
        controls = jnp.moveaxis(controls, -1, 1).reshape(batch, groups, -1)
    return dataclasses.replace(scan, variant=variant, controls=controls)


class Block:
    """One sequence's refs, for some of its lanes and one split of its time."""

    def __init__(self, plan: Plan, scan: Scan, column: Array, split: Array, reverse: bool) -> None:
        self.plan, self.scan, self.column, self.split = plan, scan, column, split
        self.reverse, self.width = reverse, scan.variant.lane_tile
        # Each thread has the same lanes whatever the dtype is.
        self.layout = plgpu.Layout.WG_STRIDED((self.width,), vec_size=self.width // THREADS)
        registers = 2 * scan.initial.shape[0] * plan.time_tile * self.width // THREADS
        self.holds_tiles = plan.joined and not reverse and registers <= _HOLDING_REGISTERS
        self.constants = () if scan.constants is None else self.load(scan.constants)
        self.recurrence: Recurrence = RECURRENCES[scan.variant.recurrence](self.constants)

    def in_order(self, index: Any, count: int) -> Any:
        return count - 1 - index if self.reverse else index

    def tile(self, step: Array) -> Array:
        """The number of a step's tile within the sequence."""
        plan, step = self.plan, self.in_order(step, self.plan.steps)
        return step * plan.splits + self.split if plan.joined else self.split * plan.steps + step

    def zeros(self, parts: int) -> Number:
        return (plgpu.layout_cast(jnp.zeros(self.width, jnp.float32), self.layout),) * parts

    def load(self, ref: Ref) -> Number:
        """From [parts, lanes]."""
        parts = (plgpu.load(self._own(ref).at[i], layout=self.layout) for i in range(ref.shape[0]))
        return tuple(part.astype(jnp.float32) for part in parts)

    def store(self, ref: Ref, value: Number) -> None:
        for i, part in enumerate(value):
            self._own(ref)[i] = part.astype(ref.dtype)

    def stream(self, ref: Ref, tokens_per_row: int = 1) -> Stream:
        """The block's tiles of a [time, parts, lanes] array."""
        tile = self.plan.time_tile // tokens_per_row, ref.shape[1], self.width
        return Stream(
            ref, tile, lambda step: (self.tile(step) * tile[0], 0, self.column * self.width)
        )

    def controls(self) -> Ref:
        """[time, rows, lanes] if each lane has its own, and otherwise its group's [4 * time]."""
        ref = self.scan.controls
        if ref is None or self.scan.variant.controls_per_lane:
            return ref
        columns = self.scan.initial.shape[-1] // self.width
        return ref.at[lax.div(self.column, jnp.int32(columns // ref.shape[0]))]

    def input_streams(self) -> tuple[tuple[Stream, ...], Stream | None]:
        """Of the token arrays, and of the controls."""
        tokens, ref = jax.tree.map(self.stream, self.scan.tokens), self.controls()
        if ref is None or self.scan.variant.controls_per_lane:
            return tokens, jax.tree.map(self.stream, ref)
        tile = (CONTROL_ROWS * self.plan.time_tile,)
        return tokens, Stream(ref, tile, lambda step: (self.tile(step) * tile[0],))

    def hold(self, inputs: Any) -> Any:
        """Reads a tile that will be walked twice into registers, if `holds_tiles`."""
        return (
            [self.token(inputs, t) for t in range(self.plan.time_tile)]
            if self.holds_tiles
            else inputs
        )

    def token(self, inputs: Any, t: Any) -> Token:
        """Token `t` of the input streams' tiles. A token array that is None reads as zero."""
        if isinstance(inputs, list):
            return inputs[t]
        (tokens, table), variant = inputs, self.scan.variant
        zeros = self.zeros(self.scan.initial.shape[0])
        values = [zeros if ref is None else self.load(ref.at[t]) for ref in tokens]
        if table is None:
            controls: Number = ()
        elif variant.controls_per_lane:
            controls = self.load(table.at[t])
        else:
            controls = tuple(table[CONTROL_ROWS * t + i] for i in range(self.recurrence.controls))
        kind = Kind(
            controls[0] == PADDING if variant.has_padding else None,
            controls[0] == RESET if variant.has_resets else None,
        )
        return self.recurrence.token(kind, values, controls)

    def walk(
        self,
        read: Callable[[Array], Any],
        body: Callable[[Array, Any, Carry], Carry],
        carry: Carry,
        count: int | None = None,
    ) -> Carry:
        """Runs `carry = body(t, read(t), carry)` over a tile, or `count` tokens, in order.

        Several tokens are read before the first is stored. The compiler moves no load past a
        store, so each token would otherwise wait for its own.
        """
        count = count or self.plan.time_tile
        unroll = min(count, _INTERPRETED_UNROLL if self.plan.interpret else _UNROLL)

        def several(i: Array, carry: Carry) -> Carry:
            places = [self.in_order(i * unroll + k, count) for k in range(unroll)]
            for t, token in [(t, read(t)) for t in places]:
                carry = body(t, token, carry)
            return carry

        return self.loop(count // unroll, several, carry)

    def loop(self, count: int, body: Callable[[Any, Carry], Carry], carry: Carry) -> Carry:
        """`lax.fori_loop`, written out if tiles are held, since registers take no index."""
        if not self.holds_tiles:
            return lax.fori_loop(0, count, body, carry)
        return functools.reduce(lambda carry, i: body(i, carry), range(count), carry)

    def _own(self, ref: Ref) -> Ref:
        """The block's lanes, of a ref that may have all lanes."""
        if ref.shape[-1] == self.width:
            return ref
        return ref.at[..., pl.ds(self.column * self.width, self.width)]


def launch_blocks(
    body: Callable[[Block, Any, Any], None],
    name: str,
    plan: Plan,
    scan: Scan,
    operands: Any,
    outputs: Any,
    reverse: bool = False,
) -> Any:
    """Runs `body(block, operand refs, output refs)`. The refs leave out the batch axis."""
    batch, _, lanes = scan.initial.shape

    def one_block(coordinates: Sequence[Array], *refs: Any) -> None:
        sequence, split, column = coordinates
        (scan, operands), outputs = jax.tree.map(lambda ref: ref.at[sequence], refs)
        split = lax.axis_index("rank") if plan.joined else split
        body(Block(plan, scan, column, split, reverse), operands, outputs)

    return launch(
        one_block,
        name,
        (batch, 1 if plan.joined else plan.splits, lanes // scan.variant.lane_tile),
        (scan, operands),
        outputs,
        interpret=plan.interpret,
        cluster=plan.splits if plan.joined else 1,
    )
