"""The `xla` back end: one loop over time, with a backward pass of its own."""

import dataclasses
from typing import ClassVar

from jax import Array

from samu_jax.ops.backends.base import Backend
from samu_jax.ops.requests import Scan, Workload
from samu_jax.ops.xla import linear, sequential
from samu_jax.ops.xla.decay import Channels
from samu_jax.ops.xla.rotation import Modes, Segment

_LONGEST_WORTH_TIMING = 4096  # On a GPU it launches kernels for each token.


@dataclasses.dataclass(frozen=True)
class Xla(Backend):
    solver: ClassVar[linear.Solver] = sequential.SOLVER
    takes_pairs = True

    def solve(self, scan: Scan) -> Array:
        if scan.recurrence == "real":
            write, decay = scan.tokens
            return linear.scan(self.solver, Channels(), decay, write, scan.state, scan.reset)
        (write, eta, delta), (nu, theta) = scan.tokens, scan.shared
        modes = Modes.grouped(nu, theta, eta.shape[-1])
        tokens = Segment.of_tokens(eta, delta, scan.mask)
        pairs, state = write.reshape(*write.shape[:2], 2, -1), scan.state.reshape(-1, 2, nu.size)
        states = linear.scan(self.solver, modes, tokens, pairs, state, scan.reset)
        return states.reshape(write.shape)

    def candidates(self, workload: Workload) -> list[Backend]:
        return [self] if workload.time <= _LONGEST_WORTH_TIMING else []
