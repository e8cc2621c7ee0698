"""Cells by name, all sized by the real scalars that they carry."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp

from samu_jax import ops
from samu_jax.cells import LinearCell, LRUCell, MinGRUCell, RealTime, RGLRUCell, RTUCell, SAMUCell
from samu_jax.cells.samu import SIGNALS
from samu_jax.models.memoryless import MemorylessCell
from samu_jax.ops import backends
from samu_jax.ops.requests import Recurrence


@dataclasses.dataclass(frozen=True)
class CellSpec:
    """A cell's name and settings. Each cell reads those that it has."""

    cell: str
    state_size: int
    groups: int = 1
    num_blocks: int = 1
    r_min: float = 0.0
    r_max: float = 1.0
    max_phase: float = 2 * math.pi
    gamma: str = "derived"
    control_scale: float | None = None
    implementation: str = "auto"
    dtype: str = "float32"

    def __post_init__(self) -> None:
        if self.cell not in CELLS:
            raise ValueError(f"cell {self.cell!r} is not one of {', '.join(CELLS)}")
        if self.dtype not in ("float32", "bfloat16"):
            raise ValueError(f"dtype {self.dtype!r} is neither float32 nor bfloat16")
        if self.state_size % CELLS[self.cell].reals_per_unit:
            raise ValueError(f"state_size is {self.state_size}, but must be even for {self.cell}")
        self.build()  # The cell checks its own settings.
        if self.is_linear:
            backends.resolve(self.implementation)
        elif self.implementation != "auto":
            raise ValueError(f"implementation must be 'auto' for {self.cell!r}, which has no scan")

    def build(self, name: str | None = None) -> nn.RNNCellBase:
        entry = CELLS[self.cell]
        size = self.state_size // entry.reals_per_unit
        settings = {setting: getattr(self, setting) for setting in entry.settings}
        return entry.cell_class(size, dtype=jnp.dtype(self.dtype), name=name, **settings)

    def build_real_time(
        self, name: str | None = None, selector_features: int | None = None
    ) -> RealTime:
        cell: Any = self.build(name)
        return RealTime(cell, selector_features)

    def for_init(self) -> "CellSpec":
        """A cell with the same parameters, for which no kernel has to be built."""
        return dataclasses.replace(self, implementation="reference") if self.is_linear else self

    @property
    def is_linear(self) -> bool:
        return CELLS[self.cell].recurrence is not None

    @property
    def has_tracer(self) -> bool:
        return getattr(type(self.build()), "tracer", LinearCell.tracer) is not LinearCell.tracer

    @property
    def takes_selector(self) -> bool:
        return "selector" in getattr(CELLS[self.cell].cell_class, "side_inputs", ())

    @property
    def input_size(self) -> int | None:
        """The width that the cell's input must have, if any."""
        return self.state_size if CELLS[self.cell].input_is_state_sized else None

    @property
    def state_bytes(self) -> int:
        """One sequence's state, which is float32 whatever `dtype` is."""
        return 0 if self.cell == "none" else 4 * self.state_size

    @property
    def _scan_groups(self) -> int:
        return self.groups if "groups" in CELLS[self.cell].settings else 1

    def resolved_implementation(self, batch: int, time: int) -> str:
        """What runs the cell in training, over inputs of this shape."""
        if recurrence := CELLS[self.cell].recurrence:
            shape = (batch, time, self.state_size)
            return ops.resolve_implementation(
                self.implementation, recurrence, shape, dtype=self.dtype, groups=self._scan_groups
            )
        return "flax"


class CellEntry(NamedTuple):
    cell_class: Callable[..., nn.RNNCellBase]
    reals_per_unit: int = 1
    recurrence: Recurrence | None = None
    settings: tuple[str, ...] = ()
    input_is_state_sized: bool = False
    undecayed: tuple[str, ...] = ()  # Parameters with several axes that aren't weight matrices


_MODAL = ("r_min", "r_max", "max_phase", "implementation")
_DIRECTIONS = tuple(f"{signal}_direction" for signal in SIGNALS)  # Their length has no effect.

CELLS: dict[str, CellEntry] = {
    "samu": CellEntry(
        SAMUCell, 2, "samu", (*_MODAL, "gamma", "groups", "control_scale"), False, _DIRECTIONS
    ),
    "rtu": CellEntry(RTUCell, 2, "samu", (*_MODAL, "gamma")),
    "lru": CellEntry(LRUCell, 2, "samu", _MODAL),
    "rglru": CellEntry(RGLRUCell, 1, "rglru", ("num_blocks", "implementation"), True, ("b",)),
    "mingru": CellEntry(MinGRUCell, 1, "mingru", ("implementation",)),
    "gru": CellEntry(nn.GRUCell),
    "lstm": CellEntry(nn.OptimizedLSTMCell, 2),
    "rnn": CellEntry(nn.SimpleCell),
    "none": CellEntry(MemorylessCell),
}
