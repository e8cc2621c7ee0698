"""The scan kernels. A block is one warp, and walks its chunk run by run.

The card hides a load's latency behind other blocks, so time is split until there are many.
"""

import functools
from typing import Any

import triton.language as tl

from samu_kernels import runs
from samu_kernels.arithmetic import Number, full_like
from samu_kernels.backend import Plan, Scan
from samu_kernels.triton.launch import Pointer


class _Block:
    """One sequence's chunk, for some of its lanes. `launch.launch` says how it is run."""

    def __init__(self, plan: Plan, index: Any, operands: Any, outputs: Any) -> None:
        self.plan, self.outputs = plan, outputs
        self.scan: Scan = operands[0]
        self.starts, self.entries, self.d_outputs = operands[1:]
        _, self.parts, lanes = self.scan.initial.shape
        columns = -(-lanes // plan.lane_tile)
        self.sequence, self.chunk = index // columns // plan.chunks, index // columns % plan.chunks
        self.column = index % columns
        self._offsets = index.call(tl.arange, 0, plan.lane_tile)
        self.lanes = self.column * plan.lane_tile + self._offsets
        self._lane_exists = self.lanes < lanes if lanes % plan.lane_tile else None
        self._group = self.column // (columns // self.scan.controls.shape[-1] or 1)
        self.zero = full_like(self._offsets, 0)

    def constants(self) -> Number:
        return () if self.scan.constants is None else self.load(self.scan.constants)

    def run_of(self, step: Any) -> Any:
        """The number of a step's run within the sequence."""
        steps = self.plan.chunk // self.plan.run
        backwards = self.d_outputs is not None or self.scan.variant.backwards
        return self.chunk * steps + (steps - 1 - step if backwards else step)

    def load(self, array: Any, *index: Any) -> Number:
        """The rows at `array[sequence, *index]`."""
        places, exists = self._places(array, index), self._exists(array, index)
        return tuple(array.load(place, exists) for place in places)

    def store(self, array: Any, value: Number, *index: Any) -> None:
        for place, part in zip(self._places(array, index), value, strict=False):
            array.store(place, part, self._exists(array, index))

    def read(self, constants: Number, run: Any) -> tuple[runs.Walker, list[runs.Input]]:
        walker = runs.Walker(self.scan.variant, self.parts, constants)
        times = [run * self.plan.run + k for k in range(self.plan.run)]
        rows = ([row for x in self.scan.tokens for row in self.load(x, t)] for t in times)
        return walker, list(map(walker.read, rows, map(self._controls, times)))

    def replay(self, constants: Number, run: Any) -> tuple[runs.Walker, list[runs.Replayed]]:
        walker, tokens = self.read(constants, run)
        d_run = [self.load(self.d_outputs, run * self.plan.run + k) for k in range(self.plan.run)]
        return walker, walker.replay(tokens, d_run, self.load(self.entries, run))

    def _controls(self, t: Any) -> Number:
        table: Any = self.scan.controls
        if self.scan.variant.controls_per_lane or not self.scan.variant.has_controls:
            return self.load(table, t) if self.scan.variant.has_controls else ()
        group = self._group if table.shape[-1] > 1 else 0
        exists = t < self.scan.time if self.plan.time > self.scan.time else None
        return tuple(
            table.load((self.sequence, t, i, group), exists) for i in range(table.shape[2])
        )

    def _places(self, array: Pointer, index: tuple) -> list[tuple]:
        block: tuple = ()
        lanes = self.lanes
        if len(array.shape) == 5 and array.shape[2] > 1:
            columns = array.shape[-1] // self.plan.lane_tile
            block = (self.column // columns,)
            lanes = self.column % columns * self.plan.lane_tile + self._offsets
        elif len(array.shape) == 5:
            block = (0,)
        return [(self.sequence, *index, *block, row, lanes) for row in range(array.shape[-2])]

    def _exists(self, array: Pointer, index: tuple) -> Any:
        if not index or self.plan.time == self.scan.time:
            return self._lane_exists
        in_time = index[0] < array.shape[1]
        return in_time if self._lane_exists is None else self._lane_exists & in_time


class Forward(_Block):
    def start(self) -> Number:
        return self.load(self.starts, self.chunk)

    def step(self, constants: Number, step: Any, state: Number) -> Number:
        (outputs, _, entries), run = self.outputs, self.run_of(step)
        walker, tokens = self.read(constants, run)
        if entries is not None:
            self.store(entries, state, run)
        first = run * self.plan.run
        return walker.advance(tokens, state, lambda k, y: self.store(outputs, y, first + k))

    def finish(self, state: Number) -> Number:
        self.store(self.outputs[1], state, self.chunk)
        return ()


class Backward(_Block):
    """The carry is the state's gradient, and then those of the constants."""

    def start(self) -> Number:
        zeros = (self.zero,) * runs.trained_constants(self.scan.variant)
        return *self.load(self.starts, self.chunk), *zeros

    def step(self, constants: Number, step: Any, carry: Number) -> Number:
        d, run, terms = self.outputs, self.run_of(step), list[Any]()

        def store(k: int, d_rows: Number, d_controls: Number) -> None:
            for array in d.tokens:
                self.store(array, d_rows, run * self.plan.run + k)
                d_rows = d_rows[array.shape[3] :]
            if self.scan.variant.controls_per_lane:
                self.store(d.controls, d_controls, run * self.plan.run + k)
            else:
                terms[:0] = d_controls

        walker, replayed = self.replay(constants, run)
        to_past, d_constants = walker.retreat(
            replayed, carry[: self.parts], carry[self.parts :], store
        )
        if terms:
            sums = _side_by_side(terms).sum_lanes()
            place = self.sequence, self.column, run, sums.call(tl.arange, 0, len(terms))
            d.controls.store(place, sums, None)
        return *to_past, *d_constants

    def finish(self, carry: Number) -> Number:
        self.store(self.outputs.initial, carry, self.chunk)
        if self.outputs.constants is not None:
            self.store(self.outputs.constants, carry[self.parts :], self.chunk)
        return ()


class Summaries(_Block):
    """The carry is q, and then a real recurrence's P. The compiler drops the loads not needed."""

    def start(self) -> Number:
        product = () if self.outputs[1] is None else (full_like(self.zero, 1),)
        return (self.zero,) * self.parts + product

    def step(self, constants: Number, step: Any, carry: Number) -> Number:
        q, product, run = carry[: self.parts], carry[self.parts :], self.run_of(step)
        if self.d_outputs is None:
            tokens = [each.token for each in self.read(constants, run)[1]]
            q = functools.reduce(lambda q, token: token.advance(q), tokens, q)
        else:
            replayed = self.replay(constants, run)[1]
            tokens = [each.token for each in replayed]
            for each in reversed(replayed):
                q = each.token.retreat(q, each.d_state)[1]
        return *q, *functools.reduce(runs.scaled, tokens, product)

    def finish(self, carry: Number) -> Number:
        self.store(self.outputs[0], carry, self.chunk)
        if self.outputs[1] is not None:
            self.store(self.outputs[1], carry[self.parts :], self.chunk)
        return ()


def _side_by_side(vectors: list[Any]) -> Any:
    """[lanes, len(vectors)], so that one reduction sums them all. No value leaves its thread."""
    if len(vectors) == 1:
        return vectors[0].call(tl.expand_dims, vectors[0], 1)
    evens, odds = _side_by_side(vectors[::2]), _side_by_side(vectors[1::2])
    pairs = evens.call(tl.join, evens, odds)
    return pairs.call(tl.reshape, pairs, [pairs.tensor.shape[0], len(vectors)])
