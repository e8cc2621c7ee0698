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
from samu_jax.ops.requests import Cell, Convolution, Request, Scan, Workload

_SHORTEST_PARALLEL_SCAN = 256
_MOST_ELEMENTS = 2**30  # The kernels refuse an array twice this size, which padding could make.
_OLDEST_CARD_FOR_TRITON = 8.0  # The A100's compute capability

_logger = logging.getLogger("samu_jax")


@dataclasses.dataclass(frozen=True)
class Auto(Backend):
    """A kernel that it picks loses nothing of XLA: any derivative, and programs on the CPU."""

    takes_pairs = True

    def choose(self, workload: Workload, training: bool) -> Backend:
        """The back end of a scan or a convolution."""
        if not _may_use_kernels(workload):
            return in_xla(workload)
        if winner := records.fastest(workload, training):
            return winner
        # XLA fuses the work of one token with whatever is around it.
        return (_checked_default(workload) if workload.time > 1 else None) or in_xla(workload)

    def scan(self, scan: Scan) -> tuple[Array, Array]:
        return self._run("scan", scan)

    def convolve(self, convolution: Convolution) -> tuple[Array, Array]:
        if len(convolution.w) == 1:  # It holds no past input, and has no kernel.
            return super().convolve(convolution)
        return self._run("convolve", convolution)

    def _run(self, method: str, request: Scan | Convolution) -> tuple[Array, Array]:
        if not _suits_kernels(request):
            return getattr(in_xla(request.workload), method)(request)
        inference, training = (self.choose(request.workload, mode) for mode in (False, True))
        if inference == training and not isinstance(training, Kernels):
            return getattr(training, method)(request)
        return _run_on(inference, training, method, request)

    def cell(self, cell: Cell) -> tuple[Any, Array]:
        if cell.in_pairs:
            return in_xla(cell.workload).cell(cell)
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
    is_long = (
        not jax.export.is_symbolic_dim(workload.time) and workload.time >= _SHORTEST_PARALLEL_SCAN
    )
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
    # With no candidate, it has no kernel for this op.
    if kernel is None or not kernel.candidates(workload):
        return None
    if kernel.unsupported(workload) or records.has_fault(kernel, workload):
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


def _suits_kernels(request: Request) -> bool:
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


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _run_on(
    inference: Backend, training: Backend, method: str, request: Scan | Convolution
) -> tuple[Array, Array]:
    def program(backend: Backend) -> derivatives.Program:
        def run(operands: Scan | Convolution, flags: dict[str, Any]) -> tuple[Array, Array]:
            return getattr(backend, method)(dataclasses.replace(operands, **flags))

        if not isinstance(backend, Kernels):
            return run
        fallback = program(in_xla(request.workload))
        return _on_gpu(derivatives.with_every_derivative(run, fallback), fallback)

    # The flags have no derivative, so they travel apart.
    operands = dataclasses.replace(request, reset=None, mask=None)
    flags = {"reset": request.reset, "mask": request.mask}
    return derivatives.unless_differentiated(program(inference), program(training))(operands, flags)
