"""The `pallas` back end: the Mosaic GPU kernels of `samu_kernels`.

They are imported on first use, so that `import samu_jax` loads no GPU module.
"""

import dataclasses
import functools
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array

from samu_jax.ops import arguments, derivatives, equations
from samu_jax.ops.backends.base import Backend, Kernels, compute_capability, jitted
from samu_jax.ops.requests import Cell, Convolution, Request, Workload

# Past one tile of tokens, a block reads the weights again for each, and can't split time.
_LONGEST_FUSED_BY_DEFAULT = 64
_MOST_FEATURES = 8192  # The controller's directions lie in shared memory.


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Pallas(Kernels):
    """The Mosaic GPU kernels with settings: pass one as `implementation`.

    `Pallas()` is `"pallas"`. A setting that is left as None follows from the shape.

    Attributes:
        schedule: "serial" gives each block a whole sequence. "joined" does too, but takes few
            lanes, so that the block's warps can split time. "chunked" splits time between blocks,
            and reads the inputs twice.
        chunk: The tokens of a block, in the chunked schedule: 8, 16, 32 or a larger power of two.
        time_tile: The tokens that a block copies at once: 8, 16, 32 or 64.
        mode_tile: The most modes or real channels of a scan's block: 32, 64, 128 or 256.
        step_tile: Those of a block of a cell's one-launch step: 16, 32 or 64.
        fused: Whether a cell does its matrix products and its recurrence in one launch, when it
            is not being differentiated.
        interpret: Runs the kernels in JAX's GPU interpreter, on any machine.
    """

    schedule: Literal["serial", "chunked", "joined"] | None = None
    chunk: int | None = None
    time_tile: int | None = None
    mode_tile: int | None = None
    step_tile: int | None = None
    fused: bool | None = None
    interpret: bool = False

    def __repr__(self) -> str:
        given = (f for f in dataclasses.fields(self) if getattr(self, f.name) != f.default)
        return f"Pallas({', '.join(f'{f.name}={getattr(self, f.name)!r}' for f in given)})"

    __str__ = __repr__

    def __post_init__(self) -> None:
        choices: dict[str, tuple[Any, ...]] = {
            "schedule": ("serial", "chunked", "joined"),
            "time_tile": (8, 16, 32, 64),
            "mode_tile": (32, 64, 128, 256),
            "step_tile": (16, 32, 64),
            "fused": (True, False),
            "interpret": (True, False),
        }
        for name, allowed in choices.items():
            value = getattr(self, name)
            if value is not None and not (value in allowed and type(value) is type(allowed[0])):
                raise ValueError(f"{name} is {value!r}, but must be one of {allowed}")
        if self.chunk is None:
            return
        if self.schedule not in (None, "chunked"):
            raise ValueError(f"chunk is {self.chunk}, but the {self.schedule} schedule has none")
        least = self.time_tile or 8
        if not isinstance(self.chunk, int) or self.chunk < least or self.chunk.bit_count() != 1:
            raise ValueError(f"chunk is {self.chunk!r}, but must be a power of two from {least} up")

    @property
    def name(self) -> str:
        return "pallas_interpret" if self.interpret else "pallas"

    def unsupported_device(self, device: Any) -> str | None:
        if self.interpret or compute_capability(device).startswith(("9.", "10.")):
            return None
        return (
            f"needs an H100-class GPU or a B200, but JAX's device is {device.device_kind!r}; "
            "'pallas_interpret' runs the same kernels anywhere"
        )

    def unsupported(self, workload: Workload) -> str | None:
        if reason := super().unsupported(workload):
            return reason
        misfit = self.fused and workload.is_cell and self._misfit(workload)
        return f"in one launch, {misfit}" if misfit else None

    def candidates(self, workload: Workload) -> list[Backend]:
        vary = functools.partial(dataclasses.replace, self)
        if workload.is_cell:
            tiles = (16, 32, 64) if workload.time == 1 else (None,)
            return [vary(fused=False), *(vary(fused=True, step_tile=tile) for tile in tiles)]
        if workload.op == "convolution":
            return [self]
        if workload.time <= 32:
            return [vary(schedule="serial")]
        found: list[Backend] = [vary(schedule=s) for s in ("serial", "chunked", "joined")]
        found.append(vary(chunk=32 if workload.time <= 256 else 256))
        # Half the default tile of time lets more blocks share a multiprocessor.
        found += [vary(schedule=s, time_tile=8) for s in ("serial", "chunked")]
        return [*found, vary(schedule="joined", mode_tile=64)]

    def settings(self) -> Any:
        from samu_kernels.mosaic import Mosaic

        return Mosaic(self.schedule, self.chunk, self.time_tile, self.mode_tile, self.interpret)

    @jitted
    def convolve(self, convolution: Convolution) -> tuple[Array, Array]:
        from samu_kernels import mosaic

        self.check_request(convolution)
        c = convolution
        with jax.named_scope("convolution"):
            return mosaic.convolve(
                *(c.xs, c.carry, c.w, c.b, c.reset, c.mask),
                input_bias=c.input_bias,
                interpret=self.interpret,
            )

    def cell(self, cell: Cell) -> tuple[Any, Array]:
        return self._fused_cell(cell) if self.fuses(cell) else super().cell(cell)

    def fuses(self, cell: Cell) -> bool:
        """Whether this cell runs in one launch. Raises a ValueError if it must and cannot."""
        reason = self.why_not_fused(cell)
        if self.fused and reason:
            raise ValueError(f"this cell cannot run in one launch: {reason}")
        if self.fused is None:
            return not reason and cell.workload.time <= _LONGEST_FUSED_BY_DEFAULT
        return self.fused

    def why_not_fused(self, cell: Cell) -> str | None:
        if arguments.state_dtype(*jax.tree.leaves((cell.params, cell.carry, cell.xs))) != "float32":
            return "the state must be float32"
        if not isinstance(cell.control_scale, int | float):
            return "control_scale must be a Python number"
        if cell.selector is not None:
            return "the selector must be the input"
        return self._misfit(cell.workload)

    @jitted
    def _fused_cell(self, cell: Cell) -> tuple[Any, Array]:
        """Under a derivative the equations run, since they keep what the backward pass needs."""
        carry = jax.tree.map(lambda x: x.astype(jnp.float32), cell.carry)
        program = derivatives.unless_differentiated(self._launch_cell, super().cell)
        return program(dataclasses.replace(cell, carry=carry))

    def _launch_cell(self, cell: Cell) -> tuple[Any, Array]:
        from samu_kernels import mosaic

        self.check_request(cell)
        operands = cell.params, cell.carry, cell.xs, cell.reset, cell.mask
        options: dict[str, Any] = dict(step_tile=self.step_tile, interpret=self.interpret)
        with jax.named_scope(cell.workload.op):
            if cell.recurrence == "samu":
                options |= dict(control_scale=cell.control_scale, relu=cell.relu)
                carry, ys = mosaic.samu_cell(*operands, **options)
            else:
                parts, ys = mosaic.rglru_cell(*operands, **options)
                carry = cell.carry._make(parts)
        return carry, equations.gated(ys, cell.gate, cell.gate_bias, cell.mask)

    def _misfit(self, workload: Workload) -> str | None:
        """Why the one-launch kernels don't take this card, or these sizes."""
        if workload.op == "mingru_cell":
            return "the minGRU has no such kernel"
        capability = compute_capability(jax.devices()[0])
        if capability not in ("", "9.0"):  # With no GPU, it can be interpreted or lowered.
            return f"its products need a Hopper GPU, not one of compute capability {capability}"
        if workload.dtype != "bfloat16":
            return f"the input and dtype must be bfloat16, not {workload.dtype}"
        if workload.op == "rglru_cell":
            if workload.time > 1:
                return "RG-LRU has such a kernel only for a step"
            sizes = {"features / num_blocks": (workload.group_lanes, 64)}
        elif workload.features > _MOST_FEATURES:
            return f"the input must have at most {_MOST_FEATURES} features, not {workload.features}"
        else:
            tile = 128 if workload.time > 1 else self.step_tile or 16
            sizes = {
                "the input's features": (workload.features, 128),
                "modes / groups": (workload.group_lanes, tile),
            }
        for name, (size, unit) in sizes.items():
            if size % unit or not size:
                return f"{name} must be a multiple of {unit}, not {size}"
        return None

    def check_request(self, request: Request) -> None:
        # Each device checks the interpreter's shared memory while the others are still using it.
        if self.interpret and request.is_shard:
            raise ValueError("JAX's GPU interpreter runs on one device, but this batch is sharded")
