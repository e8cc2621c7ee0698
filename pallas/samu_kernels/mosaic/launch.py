"""Starts a kernel, on a GPU or in the interpreter."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.mosaic import gpu as mgpu
from jax.experimental.pallas import mosaic_gpu as plgpu

from samu_kernels.batching import check_sizes

THREADS = 128  # A block is one warpgroup.
MULTIPROCESSORS = 132  # Of an H100.
# What a block may have of a multiprocessor's shared memory, alone or as one of two.
SHARED_BYTES_OF_ONE_BLOCK, SHARED_BYTES_OF_TWO_BLOCKS = 227 * 1024, 113 * 1024
_TMA_ALIGNMENT = 128
# Copies that share a simulated thread look ordered, which would hide a race between them.
# The interpreter runs a block as one thread, so it has no use for `thread_barrier`.
_INTERPRETER = plgpu.InterpretGPUParams(
    detect_races=True, num_tma_threads_per_device=64, inline_mgpu="ignore"
)

Ref = Any


def check_alignment(shape: Sequence[int], dtype: Any, transforms: Sequence[Any] = ()) -> None:
    """A stream's tiles lie end to end, so that one of an odd size would misalign the next.

    That faults on the card, and no compiler or interpreter reports it.
    """
    size = math.prod(shape) * jnp.dtype(dtype).itemsize
    swizzle_periods = [8 * t.swizzle for t in transforms if isinstance(t, plgpu.SwizzleTransform)]
    if size % max([_TMA_ALIGNMENT, *swizzle_periods]):
        raise ValueError(f"a tile of {size} bytes would misalign its shared-memory slots")


def shared(shape: Sequence[int], dtype: Any, transforms: Sequence[Any] = ()) -> Any:
    """A buffer in shared memory."""
    check_alignment(shape, dtype, transforms)
    return plgpu.SMEM(shape, dtype, transforms=transforms)


def barrier() -> None:
    """Must stand between one thread's use of shared memory and another's, or the copy engine's."""
    plgpu.commit_smem()


def thread_barrier() -> None:
    """A cheaper `barrier`, for shared memory that the copy engine never touches."""
    plgpu.inline_mgpu()(lambda _: mgpu.utils.warpgroup_barrier())()


def launch(
    body: Callable[..., None],
    name: str,
    grid: Sequence[int],
    operands: Any,
    outputs: Any,
    *,
    interpret: bool,
    fast_math: bool = True,
) -> Any:
    """Runs `body(coordinates, operand refs, output refs)` for each block. Both are pytrees."""
    check_sizes(outputs)
    flat_operands, operand_tree = jax.tree.flatten(operands)
    flat_outputs, output_tree = jax.tree.flatten(outputs)

    def one_block(*refs: Ref) -> None:
        # One grid axis, because CUDA's other two stop at 65,535.
        block, coordinates = lax.axis_index("block"), list[Array]()
        for size in reversed(grid):
            coordinates.insert(0, lax.rem(block, jnp.int32(size)))
            block = lax.div(block, jnp.int32(size))
        count = len(flat_operands)
        body(
            coordinates,
            jax.tree.unflatten(operand_tree, refs[:count]),
            jax.tree.unflatten(output_tree, refs[count:]),
        )

    results = plgpu.kernel(
        one_block,
        out_type=flat_outputs,
        grid=(math.prod(grid),),
        grid_names=("block",),
        kernel_name=name,
        compiler_params=plgpu.CompilerParams(
            approx_math=fast_math,
            unsafe_no_auto_barriers=True,  # They would be two for each store. See `barrier`.
            reduction_scratch_bytes=_TMA_ALIGNMENT,
            # The kernels name their layouts. Inferring them takes ten times as long to lower.
            lowering_semantics=plgpu.LoweringSemantics.Lane,
        ),
        interpret=_INTERPRETER if interpret else None,
    )(*flat_operands)
    return jax.tree.unflatten(output_tree, results)
