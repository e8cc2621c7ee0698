"""SAMU's serial scan: a block walks the whole of one sequence for 128 modes.

The forward pass reads the writes and stores the states. For the backward pass it keeps only the
float32 state at each tile's entry, from which that pass replays the tile into shared memory.
All trigonometry is done outside, in full precision; the loops hold one `exp`.

Arrays here are already padded to whole tiles and lanes:

    write      [batch, time, 2, lanes]
    controls   exp(eta), cos(delta), sin(delta) and the token's kind, in float32: either
               [batch, groups, 4, time], or [batch, time, 4, lanes] if each lane has its own
    modes      nu, cos(theta) and sin(theta), as [batch, 3, lanes]
    a state    [batch, 2, lanes]
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from samu_kernels.streaming import LANES, STAGES, Carry, Ref, Stream, launch, stream_tiles

# A token's kind.
PADDING, RESET, CONTINUE = 0.0, 1.0, 2.0

Complex = tuple[Array, Array]


def tile_length(controls_per_lane: bool) -> int:
    """Tokens in a tile. Controls for each lane take more shared memory."""
    return 8 if controls_per_lane else 32


@dataclasses.dataclass(frozen=True)
class Plan:
    """What a kernel is specialised on."""

    controls_per_lane: bool
    has_kinds: bool  # False if every token continues, which spares the selects.
    interpret: bool

    @property
    def tile(self) -> int:
        return tile_length(self.controls_per_lane)


class _Token(NamedTuple):
    """One token's transition, for a block's lanes."""

    rate: Array
    multiplier: Complex
    kind: Array | None

    def where(self, kind: float, if_so: Complex | float, otherwise: Complex) -> Complex:
        if self.kind is None:
            return otherwise
        is_kind = jnp.broadcast_to(self.kind, (LANES,)) == kind
        real, imaginary = if_so if isinstance(if_so, tuple) else (if_so, if_so)
        return jnp.where(is_kind, real, otherwise[0]), jnp.where(is_kind, imaginary, otherwise[1])

    def advance(self, state: Complex, write: Complex) -> Complex:
        kept = self.where(RESET, 0.0, _times(self.multiplier, state))
        return self.where(PADDING, state, _plus(kept, write))


def _plus(a: Complex, b: Complex) -> Complex:
    return a[0] + b[0], a[1] + b[1]


def _times(a: Complex, b: Complex) -> Complex:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _conjugate(a: Complex) -> Complex:
    return a[0], -a[1]


def _load(ref: Ref, *index: Array | int, lanes: pl.Slice | slice = slice(None)) -> Complex:
    return ref[*index, 0, lanes].astype(jnp.float32), ref[*index, 1, lanes].astype(jnp.float32)


def _store(
    ref: Ref, value: Complex, *index: Array | int, lanes: pl.Slice | slice = slice(None)
) -> None:
    for part in (0, 1):
        ref[*index, part, lanes] = value[part].astype(ref.dtype)


class _Block:
    """A block's lanes, and the constants of its modes."""

    def __init__(self, plan: Plan, column: Array, modes: Ref) -> None:
        self.plan, self.column, self.columns = plan, column, modes.shape[1] // LANES
        self.lanes = pl.ds(self.column * LANES, LANES)
        self.nu, *self.turn = (modes[row, self.lanes] for row in range(3))

    def rows(self, ref: Ref) -> Stream:
        """The block's part of a [time, rows, lanes] array."""
        tile = (self.plan.tile, ref.shape[1], LANES)
        return Stream(ref, tile, lambda i: (i, 0, self.column))

    def controls(self, ref: Ref) -> Stream:
        if self.plan.controls_per_lane:
            return self.rows(ref)
        group = lax.div(self.column, jnp.int32(self.columns // ref.shape[0]))
        return Stream(ref.at[group], (4, self.plan.tile), lambda i: (0, i))

    def token(self, controls: Ref, t: Array) -> _Token:
        def control(row: int) -> Array:
            return controls[t, row] if self.plan.controls_per_lane else controls[row, t]

        rate = control(0)
        radius = jnp.exp(-self.nu * rate)
        cos, sin = _times((self.turn[0], self.turn[1]), (control(1), control(2)))
        kind = control(3) if self.plan.has_kinds else None
        return _Token(rate, (radius * cos, radius * sin), kind)

    def over_tile(self, body: Callable[[Array, Carry], Carry], carry: Carry) -> Carry:
        unroll = 1 if self.plan.interpret else 4  # Unrolling only slows the interpreter's tracing.
        return lax.fori_loop(0, self.plan.tile, body, carry, unroll=unroll)


def forward(
    plan: Plan, write: Array, controls: Array, modes: Array, initial: Array, keep_entries: bool
) -> tuple[Array, ...]:
    """Returns the states, the final state and, if asked, the state at each tile's entry."""
    _, time, _, lanes = write.shape
    tiles = time // plan.tile

    def samu_forward(column: Array, *refs: Ref) -> None:
        write, controls, modes, initial, states, final, *entries, staging = refs
        block = _Block(plan, column, modes)

        def one_tile(
            tile: Array, state: Complex, states: Ref, write: Ref, controls: Ref
        ) -> Complex:
            def one_token(t: Array, state: Complex) -> Complex:
                token = block.token(controls, t)
                state = token.advance(state, _load(write, t))
                _store(states, token.where(PADDING, 0.0, state), t)
                return state

            if keep_entries:
                _store(entries[0], state, tile, lanes=block.lanes)
            return block.over_tile(one_token, state)

        state = _load(initial, lanes=block.lanes)
        inputs = block.rows(write), block.controls(controls)
        state = stream_tiles(one_tile, state, inputs, block.rows(states), staging, tiles)
        _store(final, state, lanes=block.lanes)

    outputs = [jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for x in (write, initial)]
    if keep_entries:
        outputs.append(jax.ShapeDtypeStruct((tiles, 2, lanes), jnp.float32))
    staging = plgpu.SMEM((STAGES, plan.tile, 2, LANES), write.dtype)
    operands = write, controls, modes, initial
    return launch(samu_forward, operands, outputs, [staging], lanes // LANES, plan.interpret)


def backward(
    plan: Plan,
    write: Array,
    controls: Array,
    modes: Array,
    entries: Array,
    d_states: Array,
    d_final: Array,
) -> tuple[Array, ...]:
    """Returns the gradients of the write, the initial state, (nu, theta) and (eta, delta).

    Those of (nu, theta) are [batch, 2, lanes]. Those of (eta, delta) are [batch, time, 2, lanes]
    if each lane has its own controls, and otherwise each block's sum, [batch, blocks, 2 * time]
    with the two interleaved. The caller finishes the sums, so no atomics are needed.
    """
    _, time, _, lanes = write.shape
    tiles = time // plan.tile

    def samu_backward(column: Array, *refs: Ref) -> None:
        write, controls, modes, entries, d_states, d_final = refs[:6]
        d_write, d_initial, d_modes, d_controls, staging, history = refs[6:]
        block = _Block(plan, column, modes)

        def one_tile(
            tile: Array,
            carry: tuple[Complex, Complex],
            d_write: Ref,
            write: Ref,
            controls: Ref,
            d_states: Ref,
        ) -> tuple[Complex, Complex]:
            # Rows 2t and 2t + 1 of `history` hold the state before token t, and then its gradients.
            def replay(t: Array, state: Complex) -> Complex:
                history[2 * t], history[2 * t + 1] = state
                return block.token(controls, t).advance(state, _load(write, t))

            def undo(i: Array, carry: tuple[Complex, Complex]) -> tuple[Complex, Complex]:
                from_future, mode_sums = carry
                t = plan.tile - 1 - i
                token = block.token(controls, t)
                total = token.where(PADDING, 0.0, _plus(from_future, _load(d_states, t)))
                _store(d_write, total, t)

                to_past = token.where(RESET, 0.0, _times(_conjugate(token.multiplier), total))
                previous = token.where(RESET, 0.0, (history[2 * t], history[2 * t + 1]))
                d_log_radius, d_angle = token.where(
                    PADDING, 0.0, _times(to_past, _conjugate(previous))
                )
                d_nu = -d_log_radius * token.rate
                if plan.controls_per_lane:
                    place = tile * plan.tile + t
                    _store(d_controls, (d_nu * block.nu, d_angle), place, lanes=block.lanes)
                else:
                    history[2 * t], history[2 * t + 1] = d_nu * block.nu, d_angle
                return token.where(PADDING, from_future, to_past), _plus(mode_sums, (d_nu, d_angle))

            block.over_tile(replay, _load(entries, tile, lanes=block.lanes))
            carry = block.over_tile(undo, carry)
            if not plan.controls_per_lane:
                # Summed once for the tile. In this layout a row lies within four threads.
                terms = plgpu.load(history, layout=plgpu.Layout.WGMMA, optimized=False)
                rows = pl.ds(tile * 2 * plan.tile, 2 * plan.tile)
                d_controls[column, rows] = terms.sum(axis=1)
            return carry

        zeros = jnp.zeros_like(block.nu)
        carry = _load(d_final, lanes=block.lanes), (zeros, zeros)
        inputs = block.rows(write), block.controls(controls), block.rows(d_states)
        to_past, mode_sums = stream_tiles(
            one_tile, carry, inputs, block.rows(d_write), staging, tiles, reverse=True
        )
        _store(d_initial, to_past, lanes=block.lanes)
        _store(d_modes, mode_sums, lanes=block.lanes)

    control_shape = (time, 2, lanes) if plan.controls_per_lane else (lanes // LANES, 2 * time)
    outputs = [
        jax.ShapeDtypeStruct(write.shape[1:], write.dtype),
        *(jax.ShapeDtypeStruct(s, jnp.float32) for s in ((2, lanes), (2, lanes), control_shape)),
    ]
    scratch = [
        plgpu.SMEM((STAGES, plan.tile, 2, LANES), write.dtype),
        plgpu.SMEM((2 * plan.tile, LANES), jnp.float32),
    ]
    operands = write, controls, modes, entries, d_states, d_final
    return launch(samu_backward, operands, outputs, scratch, lanes // LANES, plan.interpret)
