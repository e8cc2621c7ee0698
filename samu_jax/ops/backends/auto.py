"""The `auto` back end, which picks one of the others for each scan and cell."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from samu_jax.ops import derivatives, records
from samu_jax.ops.backends.associative import Associative
from samu_jax.ops.backends.base import Backend, Kernels
from samu_jax.ops.backends.pallas import Pallas
from samu_jax.ops.backends.xla import Xla
from samu_jax.ops.requests import Cell, Scan, Workload

_SHORTEST_PARALLEL_SCAN = 256


@dataclasses.dataclass(frozen=True)
class Auto(Backend):
    """A kernel that it picks loses nothing of XLA: any derivative, and programs on the CPU."""

    def choose(self, workload: Workload, training: bool) -> Backend:
        return records.fastest(workload, training) or in_xla(workload)

    def scan(self, scan: Scan) -> tuple[Array, Array]:
        if not _suits_kernels(scan):
            return in_xla(scan.workload).scan(scan)
        inference, training = (self.choose(scan.workload, mode) for mode in (False, True))
        if inference == training and not isinstance(training, Kernels):
            return training.scan(scan)
        return _scan_on(inference, training, scan)

    def cell(self, cell: Cell) -> tuple[Any, Array]:
        if _suits_kernels(cell) and not Pallas().why_not_fused(cell):
            kernel = self.choose(cell.workload, training=False)
            if isinstance(kernel, Pallas) and kernel.fused and not kernel.why_not_fused(cell):
                return self._cell_on(kernel, cell)
        return super().cell(cell)

    @functools.partial(jax.jit, static_argnums=(0, 1))
    def _cell_on(self, kernel: Pallas, cell: Cell) -> tuple[Any, Array]:
        inference = _on_gpu(kernel.cell, Xla().cell)
        return derivatives.unless_differentiated(inference, super().cell)(cell)


def in_xla(workload: Workload) -> Backend:
    # An accelerator launches kernels for every turn of a loop, so there fewer turns pay for the
    # second pass over the writes.
    is_long = workload.time >= _SHORTEST_PARALLEL_SCAN
    return Associative() if is_long and jax.default_backend() != "cpu" else Xla()


def _suits_kernels(request: Scan | Cell) -> bool:
    """False for float64, symbolic shapes, and sharded arrays, which a kernel would gather."""
    return all(
        t.dtype != jnp.float64
        and (request.is_shard or t.sharding.mesh.size <= 1)
        and not any(map(jax.export.is_symbolic_dim, t.shape))
        for t in map(jax.typeof, jax.tree.leaves(request))
    )


def _on_gpu(kernel: Callable[..., Any], elsewhere: Callable[..., Any]) -> Callable[..., Any]:
    """A machine with a GPU still runs some programs on its CPU."""
    return functools.partial(lax.platform_dependent, cuda=kernel, default=elsewhere)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _scan_on(inference: Backend, training: Backend, scan: Scan) -> tuple[Array, Array]:
    def program(backend: Backend) -> derivatives.Program:
        def run(operands: Scan, flags: dict[str, Any]) -> tuple[Array, Array]:
            return backend.scan(dataclasses.replace(operands, **flags))

        if not isinstance(backend, Kernels):
            return run
        fallback = program(in_xla(scan.workload))
        return _on_gpu(derivatives.with_every_derivative(run, fallback), fallback)

    # The flags have no derivative, so they travel apart.
    operands = dataclasses.replace(scan, reset=None, mask=None)
    flags = {"reset": scan.reset, "mask": scan.mask}
    return derivatives.unless_differentiated(program(inference), program(training))(operands, flags)
