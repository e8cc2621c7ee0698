"""Streams tiles through shared memory, for kernels that keep their state in registers."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from samu_kernels.mosaic.launch import (
    SHARED_BYTES_OF_ONE_BLOCK,
    SHARED_BYTES_OF_TWO_BLOCKS,
    Ref,
    barrier,
    check_alignment,
    shared,
)

_OUTPUT_STAGES = 2
_MOST_STAGES = 8
_BARRIER_BYTES = 512  # With their alignment, and Mosaic GPU's own scratch
# An H100 needs some 30 KB in flight on each multiprocessor to keep its memory busy.
_BYTES_IN_FLIGHT = 48 * 1024

Carry = TypeVar("Carry")


@dataclasses.dataclass(frozen=True)
class Stream:
    """An array in global memory that is read or written one tile at a time.

    A tile may overhang the array's first and last axes. It reads as zeros there, and that is not
    stored.
    """

    ref: Ref
    tile: tuple[int, ...]
    corner: Callable[[Array], tuple[Array | int, ...]]  # Of a step's tile, in the array.
    transforms: tuple[Any, ...] = ()

    @property
    def bytes(self) -> int:
        return math.prod(self.tile) * jnp.dtype(self.ref.dtype).itemsize

    def slots(self, count: int) -> Any:
        check_alignment(self.tile, self.ref.dtype, self.transforms)
        return shared((count, *self.tile), self.ref.dtype, self.transforms)

    def load(self, step: Array, slot: Ref, loaded: Ref) -> None:
        plgpu.copy_gmem_to_smem(self._window(step, self.tile), slot, loaded)

    def store(self, step: Array, slot: Ref, is_last: bool) -> None:
        """Mosaic GPU clips a contiguous store only at the whole buffer's end, not a sequence's.

        So a tile that overhangs the first axis gets a copy of its own size, and so does a single
        row that overhangs the last. The copy engine clips the others.

        A step's stores are one group, or none.
        """
        first, rows = jnp.int32(0) + self.corner(step)[0], self.tile[0]
        whole = self.ref.shape[0] // rows * rows
        ragged = self.ref.shape[0] - whole

        def copy_part(*shape: int) -> None:
            part = slot.at[*map(slice, shape)]
            plgpu.copy_smem_to_gmem(part, self._window(step, shape), commit_group=is_last)

        def copy(count: int) -> None:
            *leading, lanes = count, *self.tile[1:]
            spare = self.ref.shape[-1] % lanes if leading and math.prod(leading) == 1 else 0
            if not spare:
                copy_part(*leading, lanes)
                return
            is_partial = jnp.int32(0) + self.corner(step)[-1] == self.ref.shape[-1] - spare
            pl.when(is_partial)(lambda: copy_part(*leading, spare))
            if spare < self.ref.shape[-1]:
                pl.when(~is_partial)(lambda: copy_part(*leading, lanes))

        if whole:
            pl.when(first < whole)(lambda: copy(rows))
        if ragged:
            pl.when(first == whole)(lambda: copy(ragged))
        if is_last:  # With no new group to count, the next wait would miss the last one.
            pl.when(first >= self.ref.shape[0])(lambda: plgpu.wait_smem_to_gmem(0))

    def _window(self, step: Array, shape: tuple[int, ...]) -> Ref:
        # Pallas refuses an overhang that it can see, as it can from a Python integer.
        corner = (jnp.int32(0) + start for start in self.corner(step))
        return self.ref.at[*map(pl.ds, corner, shape)]


def stream_tiles(
    body: Callable[[Array, Carry, Any, Any], Carry],
    start: Callable[[], Carry],
    steps: int,
    inputs: Any,
    outputs: Any = (),
    *,
    bytes_in_flight: int = _BYTES_IN_FLIGHT,
    other_bytes: int | None = None,
) -> Carry:
    """Runs `carry = body(step, carry, input tiles, output tiles)`, on pytrees of `Stream`s.

    `start` makes the first carry while the first inputs load. The next inputs load and the last
    outputs drain while the body runs. Given `other_bytes`, the rest of the block's shared memory,
    the pipeline is made shallower until it fits beside that.
    """
    sources, input_tree = jax.tree.flatten(inputs)
    sinks, output_tree = jax.tree.flatten(outputs)
    stages = min(steps, _MOST_STAGES, max(2, bytes_in_flight // sum(s.bytes for s in sources)))
    output_stages = min(steps, _OUTPUT_STAGES)
    if other_bytes is not None:
        stages, output_stages = _fitted(sources, sinks, stages, output_stages, other_bytes)

    def run(loaded: Ref, input_slots: list[Ref], output_slots: list[Ref]) -> Carry:
        def fetch(step: Array, stage: Array) -> None:
            for source, slots in zip(sources, input_slots, strict=True):
                source.load(step, slots.at[stage], loaded.at[stage])

        def one_step(step: Array, carry: Carry) -> Carry:
            stage, output_stage = (lax.rem(step, jnp.int32(n)) for n in (stages, output_stages))
            input_tiles = [slots.at[stage] for slots in input_slots]
            output_tiles = [slots.at[output_stage] for slots in output_slots]
            plgpu.barrier_wait(loaded.at[stage])
            if sinks:
                plgpu.wait_smem_to_gmem(output_stages - 1, wait_read_only=True)
            carry = body(
                step,
                carry,
                jax.tree.unflatten(input_tree, input_tiles),
                jax.tree.unflatten(output_tree, output_tiles),
            )
            barrier()
            for sink, tile in zip(sinks, output_tiles, strict=True):
                sink.store(step, tile, is_last=sink is sinks[-1])
            if steps > stages:
                pl.when(step + stages < steps)(lambda: fetch(step + stages, stage))
            return carry

        pl.loop(0, stages)(lambda step: fetch(step, step))
        carry = lax.fori_loop(0, steps, one_step, start())
        if sinks:
            plgpu.wait_smem_to_gmem(0)
        return carry

    return pl.run_scoped(
        run,
        plgpu.Barrier(num_arrivals=len(sources), num_barriers=stages),
        [source.slots(stages) for source in sources],
        [sink.slots(output_stages) for sink in sinks],
    )


def _fitted(
    sources: list[Stream], sinks: list[Stream], stages: int, output_stages: int, other_bytes: int
) -> tuple[int, int]:
    """The deepest pipeline with which two blocks fit a multiprocessor, or failing that one."""
    depths = [(n, output_stages) for n in range(stages, 1, -1)] + [(min(stages, 2), 1)]
    input_bytes, output_bytes = (sum(s.bytes for s in streams) for streams in (sources, sinks))
    for room in (SHARED_BYTES_OF_TWO_BLOCKS, SHARED_BYTES_OF_ONE_BLOCK):
        for n, m in depths:
            if n * input_bytes + m * output_bytes + other_bytes + _BARRIER_BYTES <= room:
                return n, m
    return 1, 1
