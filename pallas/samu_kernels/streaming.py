"""Streams tiles of time through shared memory, for kernels that keep their state in registers."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

LANES = 128  # A block is one warpgroup, and each of its threads keeps one lane's state.
STAGES = 2
_TMA_ALIGNMENT = 128
_MOST_ELEMENTS = 2**31 - 1
# No sum crosses warps, and a float32 backward pass needs the shared memory that one would reserve.
_COMPILER_PARAMS = plgpu.CompilerParams(approx_math=True, reduction_scratch_bytes=0)

Ref = Any
Carry = TypeVar("Carry")


class Stream(NamedTuple):
    """An array in global memory that is read or written one tile at a time."""

    ref: Ref
    tile: tuple[int, ...]
    place: Callable[[Array], tuple[Array | int, ...]]  # Of a tile in the array, counted in tiles.


def _check_alignment(stream: Stream) -> None:
    """A misaligned copy faults on the card, and no compiler or interpreter reports it."""
    size = math.prod(stream.tile) * jnp.dtype(stream.ref.dtype).itemsize
    if size % _TMA_ALIGNMENT:
        raise ValueError(f"a tile of {size} bytes would misalign its shared-memory slots")


def stream_tiles(
    body: Callable[..., Carry],
    carry: Carry,
    inputs: Sequence[Stream],
    output: Stream,
    staging: Ref,
    tiles: int,
    reverse: bool = False,
) -> Carry:
    """Runs `carry = body(tile number, carry, output tile, *input tiles)` over the tiles.

    The next inputs load and the last output drains while the body runs. `staging` holds `STAGES`
    output tiles. The output is copied by hand because the interpreter has no `out_specs`.
    """
    for stream in (*inputs, output):
        _check_alignment(stream)

    def tile_of(step: Array) -> Array:
        return tiles - 1 - step if reverse else step

    def one_tile(steps: tuple[Array], *refs_and_carry: Any) -> Carry:
        *input_tiles, carry = refs_and_carry
        tile, slot = tile_of(steps[0]), staging.at[lax.rem(steps[0], jnp.int32(STAGES))]
        plgpu.wait_smem_to_gmem(STAGES - 1, wait_read_only=True)
        carry = body(tile, carry, slot, *input_tiles)
        plgpu.commit_smem()
        places = zip(output.place(tile), output.tile, strict=True)
        plgpu.copy_smem_to_gmem(slot, output.ref.at[*(pl.ds(i * n, n) for i, n in places)])
        return carry

    def spec(stream: Stream) -> plgpu.BlockSpec:
        return plgpu.BlockSpec(stream.tile, lambda step: stream.place(tile_of(step)))

    carry = plgpu.emit_pipeline(
        one_tile,
        grid=(tiles,),
        in_specs=[spec(stream) for stream in inputs],
        max_concurrent_steps=STAGES,
        init_carry=carry,
    )(*(stream.ref for stream in inputs))
    plgpu.wait_smem_to_gmem(0)
    return carry


def launch(
    body: Callable[..., None],
    operands: Sequence[Array],
    outputs: Sequence[jax.ShapeDtypeStruct],
    scratch: Sequence[Any],
    columns: int,
    interpret: bool,
) -> tuple[Array, ...]:
    """Runs `body(column, *operand refs, *output refs, *scratch refs)` for each sequence and column.

    Every operand has a leading batch axis, which the refs and the `outputs`' shapes leave out.
    """

    def one_block(*refs: Ref) -> None:
        # One grid axis, because CUDA's other two stop at 65,535.
        block, count = lax.axis_index("block"), len(refs) - len(scratch)
        sequence, column = lax.div(block, jnp.int32(columns)), lax.rem(block, jnp.int32(columns))
        body(column, *(ref.at[sequence] for ref in refs[:count]), *refs[count:])

    @jax.custom_batching.custom_vmap
    def run(*operands: Array) -> tuple[Array, ...]:
        batch = operands[0].shape[0]
        results = tuple(jax.ShapeDtypeStruct((batch, *x.shape), x.dtype) for x in outputs)
        for shape in [x.shape for x in operands] + [x.shape for x in results]:
            if math.prod(shape) > _MOST_ELEMENTS:
                raise ValueError(
                    f"this scan needs an array of shape {shape}, but the kernels take fewer "
                    "than 2**31 elements: split the batch, or use 'xla' or 'associative'"
                )
        with jax.enable_x64(False):
            return plgpu.kernel(
                one_block,
                out_type=results,
                scratch_types=list(scratch),
                grid=(batch * columns,),
                grid_names=("block",),
                kernel_name=body.__name__,
                compiler_params=_COMPILER_PARAMS,
                interpret=plgpu.InterpretGPUParams(detect_races=True) if interpret else None,
            )(*operands)

    @run.def_vmap
    def run_as_larger_batch(size: int, is_mapped: list[bool], *operands: Array) -> tuple:
        pairs = zip(operands, is_mapped, strict=True)
        results = run(*(lax.collapse(x if m else lax.broadcast(x, [size]), 0, 2) for x, m in pairs))
        return tuple(x.reshape(size, -1, *x.shape[1:]) for x in results), (True,) * len(results)

    return run(*operands)
