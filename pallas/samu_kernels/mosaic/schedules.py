"""The Mosaic GPU back end of the scans: its settings, and the rules that fill them in by shape."""

import dataclasses

from jax import Array
from jax.experimental import pallas as pl

from samu_kernels.backend import NARROWEST_TILE, Gradients, Plan, Scan
from samu_kernels.mosaic import blocks, passes
from samu_kernels.mosaic.launch import MULTIPROCESSORS, SHARED_BYTES_OF_TWO_BLOCKS, THREADS
from samu_kernels.mosaic.layouts import count_teams

_LONGEST_RUN = 16  # The backward pass holds about ten registers for each token of a run.
_SHORTEST_TILE = 8  # Its controls fill the least that the copy engine can align.
_LONGEST_TILE = 64
# The rest are from timings on an H100. By its lanes, the blocks from which a tile is the fastest:
_ENOUGH_BLOCKS = {128: 240, 64: 120, 32: 0}
_FEWEST_UNCHUNKED_BLOCKS = 64
_SHORTEST_CHUNKED, _SHORTEST_CHUNK = 1024, 128


@dataclasses.dataclass(frozen=True)
class Mosaic:
    """A `backend.Backend`. `samu_jax.ops.Pallas` documents and checks the settings."""

    schedule: str | None = None
    chunk: int | None = None
    time_tile: int | None = None
    mode_tile: int | None = None
    interpret: bool = False

    def plan(self, scan: Scan) -> Plan:
        lane_tile = self._lane_tile(scan)
        teams, run = count_teams(lane_tile), _longest_run(scan, lane_tile)
        tile = self.time_tile or min(max(teams * run, _SHORTEST_TILE), self.chunk or _LONGEST_TILE)
        chunk = self._chunk(scan, lane_tile)
        if chunk >= scan.time:
            chunk = pl.cdiv(scan.time, tile) * tile
        return Plan(lane_tile, min(run, tile // teams), tile, chunk, pl.cdiv(scan.time, chunk))

    def forward(
        self, plan: Plan, scan: Scan, starts: Array, keep_entries: bool
    ) -> tuple[Array, Array, Array | None]:
        return passes.forward(plan, scan, starts, keep_entries, self.interpret)

    def backward(
        self, plan: Plan, scan: Scan, starts: Array, entries: Array, d_outputs: Array
    ) -> Gradients:
        return passes.backward(plan, scan, starts, entries, d_outputs, self.interpret)

    def summarise(
        self, plan: Plan, scan: Scan, entries: Array | None, d_outputs: Array | None
    ) -> tuple[Array, Array | None]:
        return passes.summarise(plan, scan, entries, d_outputs, self.interpret)

    def for_chunks(self) -> "Mosaic":
        return Mosaic("joined", time_tile=16, interpret=self.interpret)

    def _lane_tile(self, scan: Scan) -> int:
        """The widest that keeps the card busy, since memory is faster in longer rows."""
        if self.mode_tile or self.schedule == "joined":
            return min(self.mode_tile or NARROWEST_TILE, scan.widest_tile)
        lanes = scan.initial.shape[-1]
        tiles = [t for t in _ENOUGH_BLOCKS if t <= scan.widest_tile and -lanes % t < NARROWEST_TILE]
        # With a given tile of time, the teams would make the run depend on the batch.
        if self.schedule == "serial" or self.time_tile or self.chunk or scan.time <= _LONGEST_RUN:
            return tiles[0]
        chunks = pl.cdiv(scan.time, _SHORTEST_CHUNK) if self._splits_time(scan) else 1
        return next((t for t in tiles if chunks * scan.blocks(t) >= _ENOUGH_BLOCKS[t]), tiles[-1])

    def _splits_time(self, scan: Scan) -> bool:
        """Chunks read the tokens twice, so they pay only where most of the card would idle."""
        if self.schedule:
            return self.schedule == "chunked"
        lane_tile = self._lane_tile(scan) if self.mode_tile or self.time_tile else NARROWEST_TILE
        return scan.blocks(lane_tile) < _FEWEST_UNCHUNKED_BLOCKS and scan.time >= _SHORTEST_CHUNKED

    def _chunk(self, scan: Scan, lane_tile: int) -> int:
        if self.chunk or not self._splits_time(scan):
            return self.chunk or scan.time
        chunks = max(2, 8 * MULTIPROCESSORS // scan.blocks(lane_tile))
        return max(_SHORTEST_CHUNK, pl.cdiv(scan.time, chunks * _LONGEST_TILE) * _LONGEST_TILE)


def _longest_run(scan: Scan, lane_tile: int) -> int:
    """The longest that fits the registers, and lets two backward blocks share a multiprocessor."""
    parts, lanes = scan.initial.shape[1], max(lane_tile, THREADS)
    tokens = sum(x.shape[3] * x.dtype.itemsize for x in scan.tokens)
    controls = 4 * (4 + 2) * scan.variant.controls_per_lane
    # A lane's tokens and their gradients, in two stages each, and the outputs' gradient.
    per_token = 2 * (2 * tokens + parts * scan.tokens[0].dtype.itemsize + controls)
    room = SHARED_BYTES_OF_TWO_BLOCKS - blocks.scratch_bytes(scan, NARROWEST_TILE, True) - 4096
    run = _LONGEST_RUN * THREADS // lanes
    variant, is_ragged = scan.variant, scan.time % _LONGEST_TILE != 0
    spills = variant.gated and variant.has_resets and (variant.has_padding or is_ragged)
    if spills or run * lanes * per_token > room or scan.time <= run // 2:
        run //= 2
    return run
