"""The Mosaic GPU back end of the scans: its settings, and their defaults for a shape."""

import dataclasses
import os

from jax import Array
from jax.experimental import pallas as pl

from samu_kernels.backend import Gradients, Scan
from samu_kernels.mosaic import passes
from samu_kernels.mosaic.blocks import Plan, laid_out
from samu_kernels.mosaic.launch import MULTIPROCESSORS, THREADS

_BLOCKS_TO_FILL_A_GPU = 2 * MULTIPROCESSORS
_SHORTEST_DEFAULT_CHUNK = 64
_LARGEST_CLUSTER = 8


@dataclasses.dataclass(frozen=True)
class Mosaic:
    """A `backend.Backend`. `samu_jax.ops.Pallas` documents and checks the settings."""

    schedule: str | None = None
    chunk: int | None = None
    time_tile: int | None = None
    mode_tile: int | None = None
    interpret: bool = False

    @property
    def lane_tile(self) -> int:
        return self.mode_tile or THREADS

    def forward(self, scan: Scan, keep_entries: bool) -> tuple[Array, Array, Array | None]:
        plan = self.plan(scan)
        return passes.forward(plan, laid_out(plan, scan), keep_entries)

    def backward(self, scan: Scan, entries: Array, d_states: Array, d_final: Array) -> Gradients:
        plan = self.plan(scan)
        return passes.backward(plan, laid_out(plan, scan), entries, d_states, d_final)

    def plan(self, scan: Scan) -> Plan:
        batch, time, _, lanes = scan.tokens[0].shape
        if self.schedule == "joined":
            is_light = (
                scan.tokens[0].itemsize * self.lane_tile <= 256
                and not scan.variant.controls_per_lane
            )
            tile = self.time_tile or (32 if is_light else 16)
            cluster = min(_largest_cluster(self.interpret), pl.next_power_of_2(pl.cdiv(time, tile)))
            return Plan(tile, pl.cdiv(time, tile * cluster), cluster, cluster > 1, self.interpret)

        tile = self.time_tile or (8 if min(time, self.chunk or time) <= 8 else 16)
        blocks = batch * lanes // self.lane_tile
        chunk = self.chunk or _default_chunk(time, blocks)
        fills_gpu = blocks >= _BLOCKS_TO_FILL_A_GPU and not (self.schedule or self.chunk)
        if self.schedule == "serial" or fills_gpu or chunk >= time:
            return Plan(tile, pl.cdiv(time, tile), interpret=self.interpret)
        return Plan(tile, chunk // tile, pl.cdiv(time, chunk), interpret=self.interpret)


def _largest_cluster(interpret: bool) -> int:
    """An interpreted block holds one of XLA's threads while it waits, so too few would deadlock."""
    threads = int(os.environ.get("PJRT_NPROC", "0"))
    return 2 if interpret and threads < 2 * _LARGEST_CLUSTER else _LARGEST_CLUSTER


def _default_chunk(time: int, blocks: int) -> int:
    """The longest that leaves several waves of blocks, so that the last wave is a small share."""
    longest = max(1, time * blocks // (4 * _BLOCKS_TO_FILL_A_GPU))
    return max(_SHORTEST_DEFAULT_CHUNK, min(pl.next_power_of_2(longest), 1024))
