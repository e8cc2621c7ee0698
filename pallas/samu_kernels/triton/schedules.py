"""The Triton back end of the scans: how it cuts a scan up, and its kernels' outputs."""

import dataclasses
from typing import Any

from jax import Array

from samu_kernels import runs
from samu_kernels.backend import Gradients, Plan, Scan, float32, like
from samu_kernels.triton import passes
from samu_kernels.triton.launch import launch

_WARP = 32
_FULL_CARD = 2048  # Blocks: about sixteen warps for each multiprocessor of an A100 or an H100
_SHORTEST_DEFAULT_CHUNK = 64


@dataclasses.dataclass(frozen=True)
class Triton:
    """A `backend.Backend`. A setting that is left as None follows from the shape.

    Attributes:
        chunk: The tokens of a block, a multiple of `run`; 0 gives it the whole sequence.
        lane_tile: Its lanes.
        run: The tokens that it loads before it uses the first.
    """

    chunk: int | None = None
    lane_tile: int | None = None
    run: int = 8

    def plan(self, scan: Scan) -> Plan:
        lanes = scan.initial.shape[-1]
        tile = min(self.lane_tile or (2 * _WARP if lanes > _WARP else _WARP), scan.widest_tile)
        chunk = self.chunk
        if chunk is None:
            blocks = scan.blocks(tile)
            chunks = 1 if 2 * blocks >= _FULL_CARD else _FULL_CARD // blocks
            chunk = max(_SHORTEST_DEFAULT_CHUNK, -(-scan.time // chunks))
        chunk = -(-min(chunk or scan.time, scan.time) // self.run) * self.run
        return Plan(tile, self.run, self.run, chunk, -(-scan.time // chunk))

    def forward(
        self, plan: Plan, scan: Scan, starts: Array, keep_entries: bool
    ) -> tuple[Array, Array, Array | None]:
        entries = scan.like_entries(plan.run) if keep_entries else None
        shapes = scan.like_outputs(), like(starts), entries
        outputs, finals, entries = _launch(passes.Forward, plan, scan, (starts, None, None), shapes)
        return outputs, finals[:, -1], entries

    def backward(
        self, plan: Plan, scan: Scan, starts: Array, entries: Array, d_outputs: Array
    ) -> Gradients:
        (batch, _, lanes), trained = scan.initial.shape, runs.trained_constants(scan.variant)
        controls = None
        if scan.variant.sums_controls:
            columns = -(-lanes // plan.lane_tile)
            controls = float32(batch, columns, plan.time // plan.run, 2 * plan.run)
        elif scan.variant.controls_per_lane:
            controls = float32(batch, scan.time, 2, lanes)
        constants = float32(batch, plan.chunks, trained, lanes) if trained else None
        shapes = Gradients(tuple(map(like, scan.tokens)), controls, constants, like(starts))
        d = _launch(passes.Backward, plan, scan, (starts, entries, d_outputs), shapes)
        controls = scan.by_group(d.controls) if scan.variant.sums_controls else d.controls
        return Gradients(
            d.tokens, controls, d.constants.sum(1) if trained else None, d.initial[:, 0]
        )

    def summarise(
        self, plan: Plan, scan: Scan, entries: Array | None, d_outputs: Array | None
    ) -> tuple[Array, Array | None]:
        table = float32(len(scan.initial), plan.chunks, *scan.initial.shape[1:])
        shapes = table, None if scan.variant.recurrence == "samu" else table
        return _launch(passes.Summaries, plan, scan, (None, entries, d_outputs), shapes)

    def for_chunks(self) -> "Triton":
        return Triton(chunk=0, lane_tile=_WARP, run=2 * self.run)


def _launch(block_class: type, plan: Plan, scan: Scan, operands: tuple, outputs: Any) -> Any:
    name = f"{scan.variant.recurrence}_triton_{block_class.__name__.lower()}"
    blocks, steps = plan.chunks * scan.blocks(plan.lane_tile), plan.chunk // plan.run
    return launch(block_class, plan, name, blocks, steps, (scan.within(plan), *operands), outputs)
