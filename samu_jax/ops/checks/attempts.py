"""Checks one implementation against the reference, and times it."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from samu_jax.ops import Backend, Implementation, Workload
from samu_jax.ops.checks import programs, timing
from samu_jax.ops.checks.workers import Failure, Provisional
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

    def prepare(self) -> Callable[[], Trial | Provisional]:
        problem = _problem(self.workload, self.training, self.flags)
        program = problem.compile(self.implementation)

        def check() -> Trial | Provisional:
            arguments, expected = problem.solved(self.seed)
            error = float(problem.error(program(arguments), expected))
            if not error <= 1:
                return Trial(*self[:4], "wrong", detail=f"its error is {error:.3g} tolerances")
            right = Trial(*self[:4], "right")
            return right if self.flags else Provisional(right, lambda: time(arguments))

        def time(arguments: Any) -> Trial | Failure:
            try:
                return Trial(*self[:4], "right", *timing.measure(program, arguments))
            except jax.errors.JaxRuntimeError:
                raise
            except RuntimeError as failure:  # The profiler's, which says nothing of the kernel.
                return Failure("unavailable", str(failure))

        return check

    def trial(self, result: Trial | Failure) -> Trial:
        if not isinstance(result, Failure):
            return result
        if result.so_far:
            return result.so_far._replace(detail=f"it could not be timed: {result.detail}")
        return Trial(*self[:4], result.outcome, detail=result.detail)


class _Problem:
    """What the attempts on one workload share. All is compiled before anything is timed."""

    def __init__(self, workload: Workload, training: bool, flags: bool) -> None:
        self._run = functools.partial(programs.run, workload, training)
        make = functools.partial(programs.random_arguments, workload, flags, extras=flags)
        lowered = jax.jit(make).lower(0)
        self._shapes, compiler = lowered.out_info, ThreadPoolExecutor()
        # XLA compiles these in the background, while Python lowers the first kernel.
        self._make = compiler.submit(lowered.compile)
        reference = self._lower("reference")
        self._reference = compiler.submit(reference.compile)
        error = jax.jit(functools.partial(_error, workload.is_cell))
        self._error = compiler.submit(error.lower(reference.out_info, reference.out_info).compile)
        compiler.shutdown(wait=False)

    def _lower(self, implementation: Implementation) -> jax.stages.Lowered:
        return jax.jit(functools.partial(self._run, implementation)).lower(self._shapes)

    def compile(self, implementation: Implementation) -> jax.stages.Compiled:
        program = self._lower(implementation).compile()
        for helper in (self._make, self._reference, self._error):
            helper.result()  # One that fails must do so now, and not count as a crash.
        return program

    def error(self, actual: Any, expected: Any) -> Array:
        return self._error.result()(actual, expected)

    @functools.lru_cache(1)  # noqa: B019, since one for all problems is what bounds the memory
    def solved(self, seed: int) -> tuple[Any, Any]:
        arguments = self._make.result()(seed)
        return arguments, jax.block_until_ready(self._reference.result()(arguments))


_problem = functools.cache(_Problem)


def _error(is_cell: bool, actual: Any, expected: Any) -> Array:
    """The worst result's, in tolerances. It is NaN if any entry is."""

    def of_one(x: Array, y: Array) -> Array:
        tolerance = _FINE_TOLERANCE if y.dtype == jnp.float32 and not is_cell else _COARSE_TOLERANCE
        x, y = x.astype(jnp.float32), y.astype(jnp.float32)
        return abs(x - y).max() / (tolerance * abs(y).max() + 1e-30)

    return jnp.stack(jax.tree.leaves(jax.tree.map(of_one, actual, expected))).max()
