"""Checks one implementation against the reference, and times it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from samu_jax.calibration import programs, timing
from samu_jax.calibration.workers import Failure
from samu_jax.ops import Backend, Implementation, Workload
from samu_jax.ops.records import Trial

# Of a result's largest entry. A cell's reference rounds its products to bfloat16.
_FINE_TOLERANCE, _COARSE_TOLERANCE = 1e-3, 3e-2


class Attempt(NamedTuple):
    """A `workers.Task`, whose result is a `Trial`."""

    workload: Workload
    training: bool
    flags: bool
    implementation: Backend
    seed: int = 0

    def prepare(self) -> Callable[[], Trial]:
        problem = _problem(self.workload, self.training, self.flags)
        program = problem.compile(self.implementation)

        def run() -> Trial:
            arguments, expected = problem.solved(self.seed)
            error = float(problem.error(program(arguments), expected))
            if not error <= 1:
                return Trial(*self[:4], "wrong", detail=f"its error is {error:.3g} tolerances")
            if self.flags:
                return Trial(*self[:4], "right")
            try:
                return Trial(*self[:4], "right", *timing.measure(program, arguments))
            except jax.errors.JaxRuntimeError:
                raise
            except RuntimeError as failure:  # The profiler's, which says nothing of the kernel.
                return Trial(*self[:4], "unavailable", detail=str(failure))

        return run

    def trial(self, result: Trial | Failure) -> Trial:
        if isinstance(result, Failure):
            return Trial(*self[:4], result.outcome, detail=result.detail)
        return result


class _Problem:
    """What the attempts on one workload share. All is compiled before anything is timed."""

    def __init__(self, workload: Workload, training: bool, flags: bool) -> None:
        self._run = functools.partial(programs.run, workload, training)
        make = functools.partial(programs.random_arguments, workload, flags)
        self._make = jax.jit(make).lower(0).compile()
        self._reference = self.compile("reference")
        results = self._reference.out_info
        error = jax.jit(functools.partial(_error, workload.is_cell))
        self.error = error.lower(results, results).compile()

    def compile(self, implementation: Implementation) -> jax.stages.Compiled:
        program = jax.jit(functools.partial(self._run, implementation))
        return program.lower(self._make.out_info).compile()

    @functools.lru_cache(1)  # noqa: B019, since one for all problems is what bounds the memory
    def solved(self, seed: int) -> tuple[Any, Any]:
        arguments = self._make(seed)
        return arguments, jax.block_until_ready(self._reference(arguments))


_problem = functools.cache(_Problem)


def _error(is_cell: bool, actual: Any, expected: Any) -> Array:
    """The worst result's, in tolerances. It is NaN if any entry is."""

    def of_one(x: Array, y: Array) -> Array:
        tolerance = _FINE_TOLERANCE if y.dtype == jnp.float32 and not is_cell else _COARSE_TOLERANCE
        x, y = x.astype(jnp.float32), y.astype(jnp.float32)
        return abs(x - y).max() / (tolerance * abs(y).max() + 1e-30)

    return jnp.stack(jax.tree.leaves(jax.tree.map(of_one, actual, expected))).max()
