"""A cell's whole step in one launch, from its parameters as they are stored.

A block takes 64 sequences and a few modes or channels, so that many blocks share the reading of
the weights, which is most of the work. The state meets the products in their own registers.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental import pallas as pl

from samu_kernels import arithmetic
from samu_kernels.backend import CONTINUE, PADDING, RESET, like
from samu_kernels.mosaic import projection
from samu_kernels.mosaic.launch import Ref, launch
from samu_kernels.mosaic.projection import BY_ROW, MATRIX, ROWS
from samu_kernels.mosaic.steering import SamuParameters, mode_constants, project_and_steer
from samu_kernels.mosaic.streaming import Stream, stream_tiles
from samu_kernels.recurrences import Kind, Rglru, Samu


def samu_step(
    parameters: SamuParameters,
    x: Array,
    state: Array,
    kinds: Array | None,
    *,
    control_scale: float,
    relu: bool,
    tile: int,
    interpret: bool,
) -> tuple[Array, Array]:
    """Returns the output and the new state. `kinds` is None if every sequence continues."""
    batch, modes = len(x), len(parameters.nu_log)

    def kernel(coordinates: Sequence[Array], operands: Any, outputs: Any) -> None:
        parameters, x, state, kinds = operands
        row, first_mode = coordinates[0] * ROWS, coordinates[1] * tile
        own = pl.ds(first_mode, tile)

        def parts(ref: Ref) -> list[Stream]:
            return [_tile(ref, row, first_mode + offset, tile) for offset in (0, modes)]

        def products() -> tuple:
            layout = projection.one_each(tile)
            return project_and_steer(
                x,
                row,
                parameters,
                own,
                control_scale,
                lambda: projection.by_column(mode_constants(parameters, own, layout)),
                shared_bytes=_product_bytes(tile),
                interpret=interpret,
            )

        def update(_: Array, carry: tuple, inputs: Any, outputs: Any) -> tuple:
            (state, kinds), (ys, new_state) = inputs, outputs
            gamma, *constants = (projection.spread(v, 1, tile) for v in carry[2])
            write = arithmetic.times((gamma,), carry[0])
            controls = [projection.spread(v, 0, tile) for v in carry[1]]
            kind = _kind(None if kinds is None else projection.load(kinds, BY_ROW), tile)
            token = Samu(constants).token(kind, [write], (jnp.float32(CONTINUE), *controls))
            state = token.advance(tuple(projection.load(part, MATRIX) for part in state))
            for i, y in enumerate(kind.zero_padding(state)):
                new_state[i][...] = state[i]
                ys[i][...] = (jnp.maximum(y, 0) if relu else y).astype(x.dtype)
            return carry

        inputs = parts(state), _row_values(kinds, row)
        stream_tiles(update, products, 1, inputs, [parts(ref) for ref in outputs])

    return launch(
        kernel,
        "samu_step",
        (pl.cdiv(batch, ROWS), modes // tile),
        (parameters, x, state, kinds),
        (jax.ShapeDtypeStruct(state.shape, x.dtype), like(state)),
        interpret=interpret,
        fast_math=False,
    )


def rglru_step(
    parameters: tuple[tuple[Array, Array], tuple[Array, Array], Array],
    x: Array,
    state: Array,
    started: Array,
    kinds: Array | None,
    *,
    tile: int,
    interpret: bool,
) -> tuple[Array, Array, Array]:
    """Returns the output, the new state and the new `started`.

    The parameters are the weights and the biases, each of the input gate and of a's, and `a_param`.
    """
    (batch, width), block_size = x.shape, parameters[0][0].shape[-1]

    def kernel(coordinates: Sequence[Array], operands: Any, outputs: Any) -> None:
        (weights, biases, a_param), x, state, started, kinds = operands
        row, gate_block = coordinates[0] * ROWS, coordinates[1]
        new_started = outputs[2]
        in_block = pl.ds(coordinates[2] * tile, tile)
        column = gate_block * block_size + in_block.start

        def constants() -> tuple:
            layout = projection.one_each(tile)
            offsets = [projection.load(b.at[gate_block, in_block], layout) for b in biases]
            rate = Rglru.rate_of(projection.load(a_param.at[pl.ds(column, tile)], layout))
            return projection.by_column((rate, *offsets))

        def products() -> tuple:
            matrices = [w.at[gate_block] for w in weights]
            logits, _, (rate, *offsets) = projection.project(
                x,
                (row, gate_block * block_size),
                matrices,
                in_block,
                constants,
                shared_bytes=_product_bytes(tile),
                interpret=interpret,
            )
            offsets = [projection.spread(v, 1, tile) for v in offsets]
            return rate, arithmetic.plus(logits, tuple(offsets))

        def update(_: Array, carry: tuple, inputs: Any, outputs: Any) -> tuple:
            (x, state, started, kinds), (y, new_state) = inputs, outputs

            # One by one, since the copy engine stores no less than 16 bytes.
            @pl.loop(0, jnp.where(column == 0, jnp.minimum(ROWS, batch - row), 0))
            def mark_started(i: Array) -> None:
                is_padding = False if kinds is None else kinds[i] == PADDING
                new_started[row + i] = jnp.where(is_padding, started[i], 1.0)

            is_fresh = projection.load(started, BY_ROW) == 0
            code = CONTINUE if kinds is None else projection.load(kinds, BY_ROW)
            code = jnp.where(is_fresh & (code == CONTINUE), RESET, code)

            recurrence = Rglru([projection.spread(carry[0], 1, tile)])
            terms = [(value,) for value in (projection.load(x, MATRIX), *carry[1])]
            token = recurrence.token(_kind(code, tile), terms, ())
            state = token.advance((projection.load(state, MATRIX),))
            new_state[...] = state[0]
            y[...] = token.kind.zero_padding(state)[0].astype(y.dtype)
            return carry

        def own(*refs: Ref) -> list[Stream]:
            return [_tile(ref, row, column, tile) for ref in refs]

        inputs = *own(x, state), _row_values(started, row), _row_values(kinds, row)
        stream_tiles(update, products, 1, inputs, own(*outputs[:2]))

    return launch(
        kernel,
        "rglru_step",
        (pl.cdiv(batch, ROWS), width // block_size, block_size // tile),
        (parameters, x, state, started, kinds),
        (like(x), like(state), like(started)),
        interpret=interpret,
        fast_math=False,
    )


def _product_bytes(tile: int) -> int:
    """What the tiles of the state, the new state and the output leave of a block's 227 KiB."""
    return 222 * 1024 - ROWS * 2 * tile * (4 + 4 + 2)


def _tile(ref: Ref, row: Array, column: Array, columns: int) -> Stream:
    return Stream(ref, (ROWS, columns), lambda _: (row, column))


def _row_values(ref: Ref | None, row: Array) -> Stream | None:
    return None if ref is None else Stream(ref, (ROWS,), lambda _: (row,))


def _kind(codes: Array | None, columns: int) -> Kind:
    if codes is None:
        return Kind(None, None)
    codes = projection.spread(codes, 0, columns)
    return Kind(codes == PADDING, codes == RESET)
