"""The `associative` back end: `xla`'s recurrences, parallel in time."""

import dataclasses

import jax

from samu_jax.ops.backends.base import Backend
from samu_jax.ops.backends.xla import Xla
from samu_jax.ops.requests import Workload
from samu_jax.ops.xla import associative


@dataclasses.dataclass(frozen=True)
class Associative(Xla):
    solver = associative.SOLVER

    def unsupported(self, workload: Workload) -> str | None:
        if jax.export.is_symbolic_dim(workload.time):
            return "its tree of chunks needs a fixed length; export with 'auto' or 'xla'"
        return None

    def candidates(self, workload: Workload) -> list[Backend]:
        return [self] if workload.time > 1 else []
