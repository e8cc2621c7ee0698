"""The products of 64 rows of a cell's input with its weights, on the tensor cores.

A block runs this once or a few times, with one warp on each scheduler. So its time is not traffic
but waits and instructions: the copies start before anything else, and a step is as long as fits.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from samu_kernels.arithmetic import Number
from samu_kernels.mosaic.directions import Directions
from samu_kernels.mosaic.launch import Ref, barrier, shared

ROWS = 64  # Of a tensor-core product.
MATRIX = plgpu.Layout.WGMMA
BY_ROW, BY_COLUMN = MATRIX.reduce(1), MATRIX.reduce(0)

_SLAB = 64  # The features whose 128 bytes make one swizzled row.
_SWIZZLE_ROWS = 8  # The pattern repeats after these.
_MOST_SLABS = 4  # In a step. Each takes 16 registers.

Result = TypeVar("Result")


def least_shared_bytes(features: int, columns: int) -> int:
    """For the controller's directions, and two stages of the input and two matrices."""
    return Directions.shared_bytes(features) + 2 * _stage_bytes(1, ROWS, 2 * columns)


def load(ref: Ref, layout: Any) -> Array:
    return plgpu.load(ref, layout=layout, optimized=False).astype(jnp.float32)


def zeros(shape: tuple[int, ...], layout: Any) -> Array:
    return plgpu.layout_cast(jnp.zeros(shape, jnp.float32), layout)


def spread(vector: Array, axis: int, columns: int) -> Array:
    """Makes a matrix of a value for each row (axis 0) or each column (axis 1)."""
    return plgpu.layout_cast(lax.broadcast_in_dim(vector, (ROWS, columns), (axis,)), MATRIX)


def one_each(columns: int) -> Any:
    """A layout for computing a value for each column, up to 64 of them, in different threads.

    In `BY_COLUMN` a thread has a quarter of the columns, and would compute them one by one.
    """
    warps = columns // 16
    copies = [plgpu.Replicated(4 // warps)] if warps < 4 else []
    tiles = [(columns,), (16,), (1,)] if warps > 1 else [(16,), (1,)]
    warp_dims = (*copies, -3) if warps > 1 else tuple(copies)
    return plgpu.Layout.TILED(plgpu.Tiling(tuple(tiles)), warp_dims, (-2, plgpu.Replicated(2)), -1)


def by_column(vectors: Number) -> Number:
    """Moves vectors from the layout `one_each` to `BY_COLUMN`."""
    columns = len(vectors[0])

    def exchange(buffer: Ref) -> Number:
        for i, vector in enumerate(vectors):
            buffer[i, :columns] = vector
        barrier()
        return tuple(load(buffer.at[i, :columns], BY_COLUMN) for i in range(len(vectors)))

    return pl.run_scoped(exchange, shared((len(vectors), ROWS), jnp.float32))


def project(
    x: Ref,
    corner: tuple[Array, Array | int],
    weights: Sequence[Ref],
    columns: pl.Slice,
    meanwhile: Callable[[], Result],
    directions: Sequence[Ref] = (),
    *,
    shared_bytes: int,
    interpret: bool,
) -> tuple[Number, Number, Result]:
    """Multiplies 64 rows of x, from `corner` on, by some columns of each matrix.

    Also returns each row's `[x, 1] @ unit(direction)`, to float32's precision, and the result of
    `meanwhile`, which runs while the first tiles load. Rows past the end of x get any values.
    `shared_bytes` must be at least `least_shared_bytes`.
    """
    features, width = weights[0].shape[0], int(columns.size)
    rows = min(ROWS, pl.cdiv(x.shape[0], _SWIZZLE_ROWS) * _SWIZZLE_ROWS)
    room = shared_bytes - (Directions.shared_bytes(features) if directions else 0)
    slabs, stages = _pipeline(features, rows, len(weights) * width, room)
    depth = slabs * _SLAB
    swizzle = min(128, 2 * width)
    tiled = plgpu.TilingTransform((_SWIZZLE_ROWS, swizzle // 2)), plgpu.SwizzleTransform(swizzle)
    steps = features // depth

    def multiply(loaded: Ref, inputs: Ref, matrices: list[Ref], parts: Ref, *sums: Ref) -> tuple:
        def fetch(step: Array, stage: Array) -> None:
            for w, slots in zip(weights, matrices, strict=True):
                window = w.at[pl.ds(step * depth, depth), columns]
                plgpu.copy_gmem_to_smem(window, slots.at[stage], loaded.at[stage])
            for slab in range(slabs):
                first = corner[1] + step * depth + slab * _SLAB
                window = x.at[pl.ds(corner[0], rows), pl.ds(first, _SLAB)]
                slot = inputs.at[stage, pl.ds(slab * rows, rows)]
                plgpu.copy_gmem_to_smem(window, slot, loaded.at[stage])

        def one_step(first_feature: int, step: Array) -> None:
            stage = lax.rem(step, jnp.int32(stages))
            plgpu.barrier_wait(loaded.at[stage])
            for slab in range(slabs):
                # If x has few rows, the rest of these 64 belong to later slabs, or to none.
                tile = inputs.at[stage, pl.ds(slab * rows, ROWS)]
                factors = [slots.at[stage, pl.ds(slab * _SLAB, _SLAB)] for slots in matrices]
                if directions:
                    own = pl.ds(step * depth + slab * _SLAB - first_feature, _SLAB)
                    factors.append(parts.at[:, own].transpose((1, 0)))
                # The interpreter takes no operand from registers.
                left = tile if interpret else plgpu.load(tile, layout=MATRIX)
                for total, right in zip(sums, factors, strict=True):
                    plgpu.wgmma(total, left, right)
            plgpu.wgmma_wait(0)
            barrier()
            if steps > stages:
                pl.when(step + stages < steps)(lambda: fetch(step + stages, stage))

        pl.loop(0, _hidden(stages, columns.start))(lambda step: fetch(step, step))
        controller = Directions(directions) if directions else None
        result = meanwhile()
        for span in controller.spans if controller else [range(features)]:
            if controller:
                controller.split(span, parts)
            loop = pl.loop(span.start // depth, span.stop // depth)
            loop(functools.partial(one_step, span.start))
        products = tuple(total[...] for total in sums)
        if controller:
            return products[:-1], controller.finish(products[-1]), result
        return products, (), result

    def with_buffers(*buffers: Any) -> tuple:
        widths = [width] * len(weights) + [Directions.COLUMNS] * bool(directions)
        accumulators = (plgpu.ACC((ROWS, n), jnp.float32) for n in widths)
        return pl.run_scoped(functools.partial(multiply, *buffers), *accumulators)

    return pl.run_scoped(
        with_buffers,
        plgpu.Barrier(num_arrivals=len(weights) + slabs, num_barriers=stages),
        # Swizzled but not tiled, so that any number of rows may overhang.
        shared((stages, _input_rows(slabs, rows), _SLAB), x.dtype, (plgpu.SwizzleTransform(128),)),
        [shared((stages, depth, width), w.dtype, tiled) for w in weights],
        Directions.buffer(features) if directions else None,
    )


def _hidden(count: int, never_negative: Any) -> Array:
    """Returns `count`, in a way that keeps the compiler from unrolling a loop over it.

    It would work out all the copies' addresses before it started the first.
    """
    return count + jnp.minimum(lax.optimization_barrier(never_negative), 0)


def _input_rows(slabs: int, rows: int) -> int:
    """A stage's slabs of x lie one under another, and a product reads 64 rows from the last."""
    return (slabs - 1) * rows + ROWS


def _stage_bytes(slabs: int, rows: int, columns: int) -> int:
    return 2 * _SLAB * (_input_rows(slabs, rows) + slabs * columns)


def _pipeline(features: int, rows: int, columns: int, room: int) -> tuple[int, int]:
    """Returns the slabs in a step, as many as leave room for two stages, and the stages."""
    slabs = _MOST_SLABS
    while features % (slabs * _SLAB) or 2 * _stage_bytes(slabs, rows, columns) > room:
        slabs //= 2
    return slabs, min(features // (slabs * _SLAB), room // _stage_bytes(slabs, rows, columns))
