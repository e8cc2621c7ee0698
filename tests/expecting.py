"""The kernels' back ends, made to fail a test that misses the schedule or layout that it names."""

import dataclasses
import functools
from typing import NamedTuple

import pytest

from samu_jax import ops
from samu_jax.ops.backends import triton


class Expect(NamedTuple):
    # "serial" walks several tiles, "joined" also splits each between teams, and "chunked" splits
    # time between blocks. "one tile" is a scan too short for any of that.
    schedule: str
    # "aligned" has whole tiles of lanes that share their controls. "ragged" has a last tile that is
    # partly empty. "narrow" has groups so small that each lane has controls of its own.
    layout: str

    def check(self, plan, scan):
        schedule = "joined" if plan.lane_tile < 128 and plan.time_tile > plan.run else "serial"
        schedule = "one tile" if scan.time <= plan.time_tile else schedule
        schedule = "chunked" if plan.chunks > 1 else schedule
        layout = "ragged" if scan.initial.shape[-1] % plan.lane_tile else "aligned"
        layout = "narrow" if scan.variant.controls_per_lane else layout
        if (schedule, layout) != self:
            pytest.fail(f"this case is {schedule} and {layout}, but means to test {self}")


@functools.cache
def _checking(settings, expect):
    class Checking(type(settings)):
        def plan(self, scan):
            plan = super().plan(scan)
            expect.check(plan, scan)
            return plan

    return Checking(**dataclasses.asdict(settings))


@dataclasses.dataclass(frozen=True)
class Mosaic(ops.Pallas):
    expect: Expect

    def settings(self):
        return _checking(super().settings(), self.expect)


@dataclasses.dataclass(frozen=True)
class Triton(triton.Triton):
    expect: Expect = dataclasses.field(kw_only=True)
    run: int = 8

    def settings(self):
        settings = dataclasses.replace(super().settings(), run=self.run)
        return _checking(settings, self.expect)
