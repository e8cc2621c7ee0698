"""SAMU's projection, controller and scan in one launch, for inference.

A block takes 128 modes, and 64 tokens at a time: those of one sequence, or of as many short ones
as fit, which then share the reading of the weights. The writes pass from the tensor cores through
shared memory to the threads that hold the state, and never reach global memory.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from samu_kernels.arithmetic import Number
from samu_kernels.backend import CONTINUE, PADDING, RESET, like
from samu_kernels.mosaic import projection
from samu_kernels.mosaic.launch import THREADS, Ref, barrier, launch, shared
from samu_kernels.mosaic.projection import ROWS
from samu_kernels.mosaic.steering import SamuParameters, mode_constants, project_and_steer
from samu_kernels.mosaic.streaming import Stream, stream_tiles
from samu_kernels.recurrences import Kind, Samu

_LANES = plgpu.Layout.WG_STRIDED((THREADS,), vec_size=1)
_PADDED_ROW = THREADS + 8  # So that the rows of a product fall in different banks.
_STATE_BYTES = 2 * THREADS * 4
# Of a block's 227 KiB, what the writes, the controls and the barriers leave.
_SHARED_BYTES = 222 * 1024 - 2 * ROWS * _PADDED_ROW * 4


def samu_prefill(
    parameters: SamuParameters,
    xs: Array,
    state: Array,
    kinds: Array | None,
    *,
    control_scale: float,
    relu: bool,
    interpret: bool,
) -> tuple[Array, Array]:
    """Returns the outputs and the final state. `kinds` is None if every token continues."""
    (batch, time, features), modes = xs.shape, len(parameters.nu_log)
    length = min(time, ROWS)  # A sequence's tokens in a tile.
    room = (_SHARED_BYTES - projection.least_shared_bytes(features, THREADS)) // _STATE_BYTES
    sequences, tiles = min(batch, ROWS // length, room), pl.cdiv(time, ROWS)
    product_bytes = _SHARED_BYTES - sequences * _STATE_BYTES

    def kernel(coordinates: Sequence[Array], operands: Any, outputs: Any) -> None:
        (parameters, xs, initial, kinds), (ys, final) = operands, outputs
        first, own = coordinates[0] * sequences, pl.ds(coordinates[1] * THREADS, THREADS)

        def scan(constants: Number, states: Ref, writes: Ref, controls: Ref) -> None:
            gamma, recurrence = constants[0], Samu(constants[1:])

            def one_token(sequence: Array, t: Array, row: Array, state: Number) -> Number:
                exists = t < time
                code = jnp.float32(CONTINUE)
                if kinds is not None:
                    code = kinds[sequence, jnp.minimum(t, time - 1)]
                kind = Kind(
                    None if kinds is None and time % length == 0 else (code == PADDING) | ~exists,
                    None if kinds is None else code == RESET,
                )
                write = [
                    gamma * projection.load(writes.at[i, row, :THREADS], _LANES) for i in (0, 1)
                ]
                steering = (controls[i, row] for i in range(3))
                state = recurrence.token(kind, [tuple(write)], (code, *steering)).advance(state)

                @pl.when(exists)
                def store_output() -> None:
                    for i, y in enumerate(kind.zero_padding(state)):
                        y = jnp.maximum(y, 0) if relu else y
                        ys[sequence, t, i, own] = y.astype(ys.dtype)

                return state

            @pl.loop(0, tiles)
            def one_tile(tile: Array) -> None:
                products, steering, _ = project_and_steer(
                    xs,
                    first * time + tile * ROWS,
                    parameters,
                    own,
                    control_scale,
                    meanwhile=tuple,
                    shared_bytes=product_bytes,
                    interpret=interpret,
                )
                for i, product in enumerate(products):
                    writes[i, :, :THREADS] = product
                for i, values in enumerate(steering):
                    controls[i] = values
                barrier()

                @pl.loop(0, jnp.minimum(sequences, batch - first))
                def one_sequence(s: Array) -> None:
                    state = lax.fori_loop(
                        0,
                        length,
                        lambda k, z: one_token(first + s, tile * ROWS + k, s * length + k, z),
                        tuple(projection.load(states.at[s, i], _LANES) for i in (0, 1)),
                        unroll=1 if interpret else math.gcd(length, 8),
                    )
                    for i, part in enumerate(state):
                        states[s, i] = final[first + s, i, own] = part

                barrier()

        def with_buffers(_: Array, constants: Number, states: Ref, __: Any) -> Number:
            writes = shared((2, ROWS, _PADDED_ROW), jnp.float32)
            controls = shared((3, ROWS), jnp.float32)
            pl.run_scoped(lambda *refs: scan(constants, states, *refs), writes, controls)
            return constants

        states = Stream(initial, (sequences, 2, THREADS), lambda _: (first, 0, own.start))
        stream_tiles(with_buffers, lambda: mode_constants(parameters, own, _LANES), 1, states)

    state = state.reshape(batch, 2, modes)
    ys, final = launch(
        kernel,
        "samu_prefill",
        (pl.cdiv(batch, sequences), modes // THREADS),
        (parameters, xs.reshape(-1, features), state, kinds),
        (jax.ShapeDtypeStruct((batch, time, 2, modes), xs.dtype), like(state)),
        interpret=interpret,
        fast_math=False,
    )
    return ys.reshape(batch, time, -1), final.reshape(batch, -1)
