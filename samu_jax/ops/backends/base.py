"""What every back end is."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar, cast

import jax
from jax import Array

from samu_jax.ops import equations
from samu_jax.ops.equations.convolution import convolve
from samu_jax.ops.requests import Cell, Convolution, Request, Scan, Workload

_FIRST_JAX_WITH_KERNELS = (0, 11)

_Method = TypeVar("_Method", bound=Callable[..., Any])


def jitted(method: _Method) -> _Method:
    """Traces a back end's method once for each setting and shape, however many layers call it."""
    return cast(_Method, jax.jit(method, static_argnums=0))


class Backend:
    """A way to run the recurrences: pass one as `implementation`.

    `cell` calls `scan`, which calls `solve`. A subclass gives `solve`, or overrides whatever
    it does better than XLA. Equal back ends share their compiled programs, so make it
    a frozen dataclass of its settings.
    """

    takes_pairs: ClassVar[bool] = False  # Whether it can run a `Cell` whose modes are `in_pairs`

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def __str__(self) -> str:
        return self.name

    def cell(self, cell: Cell) -> tuple[Any, Array]:
        """Returns the final carry and the outputs. Here XLA does all but the scan."""
        of_cell = equations.CELLS[cell.recurrence]
        handed_on = {
            name: getattr(cell, name) for name in ("relu", "gate", "gate_bias", "is_shard")
        }
        scan = dataclasses.replace(of_cell.scan_of(cell), **handed_on)
        self.check(scan.workload)
        ys, final = self.scan(scan)
        return of_cell.carry_after(cell, final), ys

    @jitted
    def scan(self, scan: Scan) -> tuple[Array, Array]:
        """Returns the outputs, which are zero on padding, and the last state.

        Here XLA does the biases, the gates, the ReLU, the padding and the dtypes.
        """
        if 0 in scan.shape:
            return scan.tokens[0].reshape(scan.shape), scan.state
        with jax.named_scope(f"{scan.recurrence}_scan"):
            states = self.solve(equations.without_gates(scan))
            return equations.outputs(scan, states), states[:, -1].reshape(scan.state.shape)

    @jitted
    def convolve(self, convolution: Convolution) -> tuple[Array, Array]:
        """Returns the outputs, which are zero on padding, and the final carry."""
        return convolve(convolution)

    def solve(self, scan: Scan) -> Array:
        """Returns the state after each token of a "real" or a "samu" scan. Padding holds the state.

        Every array has the state's dtype. On padding the write is 0, and a real scan's decay is 1.
        """
        raise NotImplementedError(f"{type(self).__name__} must define `solve` or `scan`")

    def unsupported(self, workload: Workload) -> str | None:
        """Why it cannot run this scan or cell, or None if it can."""
        return None

    def unsupported_device(self, device: Any) -> str | None:
        """What it needs that this device is not. A program for another one can still be lowered."""
        return None

    def not_installed(self) -> str | None:
        """What it needs that this Python lacks."""
        return None

    def candidates(self, workload: Workload) -> list["Backend"]:
        """The settings of it that are worth timing on this workload."""
        return [self]

    def check(self, workload: Workload) -> None:
        if reason := self.unsupported(workload):
            raise ValueError(f"implementation {self.name!r} cannot run this: {reason}")


class Kernels(Backend):
    """A back end from `samu_kernels`: it needs an NVIDIA GPU, and has one reverse derivative."""

    def settings(self) -> Any:
        """Imports its `samu_kernels.backend.Backend`, so that other users load no GPU module."""
        raise NotImplementedError

    @jitted
    def scan(self, scan: Scan) -> tuple[Array, Array]:
        import samu_kernels

        self.check_request(scan)
        count = 1 if scan.recurrence == "samu" else len(scan.tokens)
        with jax.named_scope(f"{scan.recurrence}_scan"):
            return samu_kernels.scan(
                self.settings(),
                scan.recurrence,
                scan.tokens[:count],
                scan.tokens[count:],
                scan.shared,
                scan.state,
                scan.reset,
                scan.mask,
                biases=scan.biases,
                relu=scan.relu,
                gate=None if scan.gate is None else (scan.gate, cast(Array, scan.gate_bias)),
            )

    def unsupported(self, workload: Workload) -> str | None:
        if any(map(jax.export.is_symbolic_dim, (workload.batch, workload.time))):
            return "a kernel needs a fixed batch and length; export with 'auto' or 'xla'"
        return None

    def check_request(self, request: Request) -> None:
        """Raises a ValueError for what the sizes alone don't show."""

    def not_installed(self) -> str | None:
        if jax.__version_info__ >= _FIRST_JAX_WITH_KERNELS:
            return None
        return (
            f"needs jax 0.11 or later, and so Python 3.12 or later; this is jax {jax.__version__}"
        )


def compute_capability(device: Any) -> str:
    """Such as "9.0" for an H100, and empty for anything but an NVIDIA GPU."""
    capability = str(getattr(device, "compute_capability", ""))
    return capability if capability[:1].isdigit() else ""  # AMD's are such as "gfx942".
