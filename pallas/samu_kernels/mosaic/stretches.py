"""How the convolution is cut into blocks, and how one block reads and writes its part."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from samu_kernels.arithmetic import Number
from samu_kernels.backend import PADDING, RESET, token_kinds
from samu_kernels.mosaic.launch import MULTIPROCESSORS, THREADS, Ref, barrier, launch, shared
from samu_kernels.mosaic.streaming import Stream, stream_tiles
from samu_kernels.recurrences import Kind

_RESIDENT_BLOCKS = 4 * MULTIPROCESSORS
# A short stretch spends its time on starting, and a long one leaves the card idle at the end.
_SHORTEST, _LONGEST = 32, 256
_KINDS_TILE = 32  # A copy into shared memory is 128 bytes or more.
_STEP_BYTES = 32  # What a lane reads in a step. Four blocks then fit on a multiprocessor.
_UNROLL = 8


class Tiling(NamedTuple):
    """A block streams `steps` tiles of `tokens` by `lanes`."""

    lanes: int  # 128 or 256
    tokens: int  # A multiple of 4 up to 32, or else the whole sequence
    steps: int
    bytes_in_flight: int = 24 * 1024

    @property
    def length(self) -> int:
        return self.tokens * self.steps

    def stretches(self, time: int) -> int:
        return pl.cdiv(time, self.length)


def choose_tiling(xs: Array, inputs: int = 1) -> Tiling:
    """Splits time until the blocks fill the card. A block streams `inputs` arrays like xs."""
    batch, time, features = xs.shape
    lanes = THREADS if features <= THREADS else 2 * THREADS
    stretches = max(1, _RESIDENT_BLOCKS // (batch * pl.cdiv(features, lanes)))
    length = min(max(pl.cdiv(time, stretches), _SHORTEST), _LONGEST)
    tokens = min(time, _STEP_BYTES // (inputs * xs.dtype.itemsize))
    # As many stretches as that length needs, but all about as long.
    return Tiling(lanes, tokens, pl.cdiv(time, pl.cdiv(time, length) * tokens))


class _Flags(NamedTuple):
    kinds: Any  # [batch, time or a little more]
    nearest: Any | None  # [batch, time]: each real token's own place, or the last one walked.


@dataclasses.dataclass(frozen=True)
class Stretch:
    """One block's tokens and lanes. Its refs leave out the batch axis."""

    tiling: Tiling
    time: int
    index: Array  # Among the sequence's stretches
    first_lane: Array
    flags: _Flags
    has_resets: bool
    has_mask: bool
    reverse: bool
    interpret: bool

    @property
    def walk_ends_here(self) -> Array:
        return self.index == (0 if self.reverse else self.tiling.stretches(self.time) - 1)

    def zeros(self, rows: int) -> Number:
        return (plgpu.layout_cast(jnp.zeros(self.tiling.lanes, jnp.float32), self._layout),) * rows

    def load(self, refs: Any) -> Any:
        """Reads the block's lanes of each small [rows, features] array in a pytree."""
        return self._fetch(jax.tree.map(self._all_rows, refs))

    def load_with_neighbours(
        self, refs: Any, tokens: Ref, count: int
    ) -> tuple[Any, list[tuple[Kind, Array]]]:
        """Returns `load(refs)`, and the `count` real tokens that are walked just before these.

        If the sequence has fewer, the rest are padding.
        """
        places = self._neighbours(count) if self.tiling.stretches(self.time) > 1 else []
        last = self.time - 1
        kinds = [
            Kind(t > last, self.flags.kinds[jnp.minimum(t, last)] == RESET)
            if self.has_resets
            else Kind(t > last, None)
            for t in places
        ]
        streams = jax.tree.map(self._all_rows, refs), [self._rows(tokens, t, 1) for t in places]
        values, rows = self._fetch(streams)
        return values, [(kind, row) for kind, (row,) in zip(kinds, rows, strict=True)]

    def store(self, ref: Ref, rows: Number) -> None:
        """Writes the block's lanes of a small [rows, features] array."""
        stream = self._all_rows(ref)

        def through(slot: Ref) -> None:
            for i, row in enumerate(rows):
                slot[i] = row
            barrier()
            stream.store(jnp.int32(0), slot, is_last=True)
            plgpu.wait_smem_to_gmem(0)

        pl.run_scoped(through, shared(stream.tile, ref.dtype))

    def walk(
        self,
        one_token: Callable[..., tuple[Any, Array]],
        start: Callable[[], Any],
        inputs: Sequence[Ref],
        output: Ref,
    ) -> Any:
        """Runs `state, output[t] = one_token(state, kind, *inputs at t)`, from `start()`."""
        tokens, steps = self.tiling.tokens, self.tiling.steps
        # Unrolling only slows the interpreter.
        unroll = 1 if self.interpret else max(n for n in range(1, _UNROLL + 1) if tokens % n == 0)

        def in_order(i: Any, count: int) -> Any:
            return count - 1 - i if self.reverse else i

        def first_token(step: Array) -> Array:
            return (self.index * steps + in_order(step, steps)) * tokens

        def stream(ref: Ref) -> Stream:
            tile = tokens, self.tiling.lanes
            return Stream(ref, tile, lambda step: (first_token(step), self.first_lane))

        def one_tile(step: Array, state: Any, tiles: Any, output_tile: Ref) -> Any:
            input_tiles, kinds = tiles

            def read(t: Array) -> tuple:
                is_padding = None
                if self.has_mask:
                    is_padding = kinds[t] == PADDING
                elif self.time % self.tiling.length:
                    is_padding = first_token(step) + t >= self.time
                kind = Kind(is_padding, kinds[t] == RESET if self.has_resets else None)
                return kind, *(self._read(tile.at[t]) for tile in input_tiles)

            def several(i: Array, state: Any) -> Any:
                # All are read first, since the compiler moves no load past a store.
                places = [in_order(i * unroll + k, tokens) for k in range(unroll)]
                for t, token in [(t, read(t)) for t in places]:
                    state, result = one_token(state, *token)
                    output_tile[t] = result.astype(output.dtype)
                return state

            return lax.fori_loop(0, tokens // unroll, several, state)

        kinds = jax.tree.map(
            lambda ref: Stream(ref, (_KINDS_TILE,), lambda step: (first_token(step),)),
            self.flags.kinds,
        )
        return stream_tiles(
            one_tile,
            start,
            steps,
            ([stream(ref) for ref in inputs], kinds),
            stream(output),
            bytes_in_flight=self.tiling.bytes_in_flight,
        )

    @property
    def _layout(self) -> Any:
        lanes = self.tiling.lanes
        return plgpu.Layout.WG_STRIDED((lanes,), vec_size=lanes // THREADS)

    def _read(self, row: Ref) -> Array:
        return plgpu.load(row, layout=self._layout).astype(jnp.float32)

    def _rows(self, ref: Ref, first: Array | int, count: int) -> Stream:
        return Stream(ref, (count, self.tiling.lanes), lambda _: (first, self.first_lane))

    def _all_rows(self, ref: Ref) -> Stream:
        return self._rows(ref, 0, ref.shape[0])

    def _fetch(self, streams: Any) -> Any:
        """Through the copy engine, which reads zeros past an array's last row or lane."""
        sources, tree = jax.tree.flatten(streams)

        def read(_: Array, __: Any, tiles: list[Ref], ___: Any) -> list[Number]:
            return [tuple(self._read(tile.at[i]) for i in range(tile.shape[0])) for tile in tiles]

        values = stream_tiles(read, lambda: [self.zeros(s.tile[0]) for s in sources], 1, sources)
        return jax.tree.unflatten(tree, values)

    def _neighbours(self, count: int) -> list[Array]:
        """Their places in the walk's order. One that is missing has the place `time`."""
        first = self.index * self.tiling.length
        t, direction = (first + self.tiling.length - 1, 1) if self.reverse else (first, -1)
        places = list[Array]()

        def exists(t: Array) -> Array:
            return (t >= 0) & (t < self.time)

        for _ in range(count):
            t += direction
            if self.flags.nearest is not None:
                t = lax.select(exists(t), self.flags.nearest[jnp.clip(t, 0, self.time - 1)], t)
            places.insert(0, lax.select(exists(t), t, jnp.int32(self.time)))
        return places


def launch_stretches(
    body: Callable[[Stretch, Any, Any, Any], None],
    name: str,
    tiling: Tiling,
    flags: tuple[Array | None, Array | None],
    weights: Any,
    operands: tuple[Array, ...],
    outputs: Any,
    interpret: bool,
    reverse: bool = False,
) -> Any:
    """Runs `body(stretch, weights' refs, one sequence's operand refs, its output refs)`."""
    (batch, time, features), (reset, mask) = operands[0].shape, flags
    kinds = nearest = None
    if reset is not None or mask is not None:
        # The copy engine needs rows that are a multiple of 16 bytes.
        kinds = jnp.pad(token_kinds((batch, time), reset, mask), [(0, 0), (0, -time % 4)])
    if mask is not None and tiling.stretches(time) > 1:
        places = lax.broadcasted_iota(jnp.int32, mask.shape, 1)
        if reverse:
            nearest = lax.cummin(jnp.where(mask, places, time), 1, reverse=True)
        else:
            nearest = lax.cummax(jnp.where(mask, places, -1), 1)

    def one_block(coordinates: Sequence[Array], inputs: Any, outputs: Any) -> None:
        (sequence, index, column), (weights, batched) = coordinates, inputs
        (tables, operands), outputs = jax.tree.map(lambda ref: ref.at[sequence], (batched, outputs))
        stretch = Stretch(
            tiling,
            time,
            index,
            column * tiling.lanes,
            tables,
            has_resets=reset is not None,
            has_mask=mask is not None,
            reverse=reverse,
            interpret=interpret,
        )
        body(stretch, weights, operands, outputs)

    grid = batch, tiling.stretches(time), pl.cdiv(features, tiling.lanes)
    inputs = weights, (_Flags(kinds, nearest), operands)
    return launch(one_block, name, grid, inputs, outputs, interpret=interpret)
