"""The `auto` back end, which picks one of the others for each scan and cell.

In order: the winner that `samu-calibrate` measured on a nearby shape; the card's default kernel, if
it passed its check on first use; XLA.
"""

import dataclasses
import functools
import logging
import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from samu_jax.ops import derivatives, records
from samu_jax.ops.backends.associative import Associative
from samu_jax.ops.backends.base import Backend, Kernels, compute_capability
from samu_jax.ops.backends.pallas import Pallas
from samu_jax.ops.backends.triton import Triton
from samu_jax.ops.backends.xla import Xla
from samu_jax.ops.checks import first_use
from samu_jax.ops.requests import Cell, Scan, Workload

_SHORTEST_PARALLEL_SCAN = 256
_MOST_ELEMENTS = 2**30  # The kernels refuse an array twice this size, which padding could make.
_OLDEST_CARD_FOR_TRITON = 8.0  # The A100's compute capability

_logger = logging.getLogger("samu_jax")


@dataclasses.dataclass(frozen=True)
class Auto(Backend):
    """A kernel that it picks loses nothing of XLA: any derivative, and programs on the CPU."""

    def choose(self, workload: Workload, training: bool) -> Backend:
        """The back end of a scan."""
        if not _may_use_kernels(workload):
            return in_xla(workload)
        if winner := records.fastest(workload, training):
            return winner
        # XLA fuses the scan of one token with whatever is around it.
        return (_checked_default(workload) if workload.time > 1 else None) or in_xla(workload)

    def scan(self, scan: Scan) -> tuple[Array, Array]:
        if not _suits_kernels(scan):
            return in_xla(scan.workload).scan(scan)
        inference, training = (self.choose(scan.workload, mode) for mode in (False, True))
        if inference == training and not isinstance(training, Kernels):
            return training.scan(scan)
        return _scan_on(inference, training, scan)

    def cell(self, cell: Cell) -> tuple[Any, Array]:
        may_fuse = _suits_kernels(cell) and _may_use_kernels(cell.workload)
        if not may_fuse or Pallas().why_not_fused(cell):
            return super().cell(cell)
        return derivatives.unless_differentiated(self._infer, super().cell)(cell)

    def _infer(self, cell: Cell) -> tuple[Any, Array]:
        kernel = records.fastest(cell.workload, training=False)
        if kernel is None and Pallas().fuses(cell):
            kernel = _checked_default(cell.workload)
        if isinstance(kernel, Pallas) and not kernel.why_not_fused(cell) and kernel.fuses(cell):
            return _cell_on(kernel, cell)
        return super().cell(cell)


def in_xla(workload: Workload) -> Backend:
    # An accelerator launches kernels for every turn of a loop, so there fewer turns pay for the
    # second pass over the writes.
    is_long = workload.time >= _SHORTEST_PARALLEL_SCAN
    return Associative() if is_long and jax.default_backend() != "cpu" else Xla()


@functools.cache
def default_kernel() -> Backend | None:
    """This card's, if it has one."""
    card = jax.devices()[0]
    capability = float(compute_capability(card) or 0)
    if int(capability) == 9:
        return Pallas()
    if capability < _OLDEST_CARD_FOR_TRITON:
        return None
    if missing := Triton().not_installed():
        _logger.warning("samu-jax runs XLA on this %s, whose kernel %s", card.device_kind, missing)
        return None
    return Triton()


def _checked_default(workload: Workload) -> Backend | None:
    kernel, sample = default_kernel(), first_use.sample_for(workload)
    if kernel is None or kernel.unsupported(workload) or records.has_fault(kernel, workload):
        return None
    return kernel if first_use.approves(kernel, in_xla(sample), sample) else None


def _may_use_kernels(workload: Workload) -> bool:
    return (
        os.environ.get("SAMU_AUTO_KERNELS", "").lower() not in ("0", "false", "no", "off")
        and records.can_calibrate()
        # While tracing, there is no telling which of two kinds of card will run the program.
        and len({device.device_kind for device in jax.devices()}) == 1
        and workload.batch * workload.time * workload.width < _MOST_ELEMENTS
    )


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


@functools.partial(jax.jit, static_argnums=0)
def _cell_on(kernel: Backend, cell: Cell) -> tuple[Any, Array]:
    return _on_gpu(kernel.cell, Xla().cell)(cell)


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
