"""Cells by name, all sized by the real scalars that they carry."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.core import FrozenDict

from samu_jax import ops, outside
from samu_jax.cells import LinearCell, LRUCell, MinGRUCell, RealTime, RGLRUCell, RTUCell, SAMUCell
from samu_jax.cells.samu import SIGNALS
from samu_jax.models.memoryless import MemorylessCell
from samu_jax.ops import backends
from samu_jax.ops.requests import Recurrence


class CellEntry(NamedTuple):
    """What a model must know of a cell's class. docs/extending.md explains the fields."""

    cell_class: Any
    reals_per_unit: int = 1
    recurrence: Recurrence | None = None
    settings: tuple[str, ...] = ()
    input_is_state_sized: bool = False
    undecayed: tuple[str, ...] = ()

    @property
    def keywords(self) -> dict[str, Any]:
        """The class's own keywords and their defaults: not its size, nor what a model sets."""
        ours = "parent", "name", "dtype", "implementation"
        _, *fields = (
            f for f in dataclasses.fields(self.cell_class) if not f.kw_only and f.name not in ours
        )
        fields += (
            f for f in dataclasses.fields(self.cell_class) if f.kw_only and f.name not in ours
        )
        return {field.name: field.default for field in fields}


_MODAL = "r_min", "r_max", "max_phase"
_DIRECTIONS = tuple(f"{signal}_direction" for signal in SIGNALS)  # Their length has no effect.

CELLS: dict[str, CellEntry] = {
    "samu": CellEntry(
        SAMUCell,
        2,
        "samu",
        (*_MODAL, "activation", "gamma", "groups", "control_scale"),
        undecayed=_DIRECTIONS,
    ),
    "rtu": CellEntry(RTUCell, 2, "samu", (*_MODAL, "activation", "gamma")),
    "lru": CellEntry(LRUCell, 2, "samu", _MODAL),
    "rglru": CellEntry(RGLRUCell, 1, "rglru", ("num_blocks",), True, undecayed=("b",)),
    "mingru": CellEntry(MinGRUCell, 1, "mingru"),
    "gru": CellEntry(nn.GRUCell),
    "lstm": CellEntry(nn.OptimizedLSTMCell, 2),
    "rnn": CellEntry(nn.SimpleCell),
    "none": CellEntry(MemorylessCell),
}


def cell_entry(name: str) -> CellEntry:
    """Of a cell in `CELLS`, or of the user's `module:Class`."""
    if name in CELLS:
        return CELLS[name]
    if not outside.is_outside(name):
        raise ValueError(f"cell {name!r} is not one of {', '.join(CELLS)}, nor like module:Class")
    found = outside.find_class(
        name, nn.RNNCellBase, "samu_jax.LinearCell or flax.linen.RNNCellBase"
    )
    kin = {entry.cell_class: entry for entry in CELLS.values()}
    entry = next((kin[base] for base in found.__mro__ if base in kin), None)
    entry = entry or CellEntry(found, recurrence="real" if issubclass(found, LinearCell) else None)
    own = {key: getattr(found, key) for key in CellEntry._fields if hasattr(found, key)}
    return entry._replace(cell_class=found, **own)


@dataclasses.dataclass(frozen=True)
class CellSpec:
    """Which cell a model builds. `options` are keywords of the cell's own class."""

    cell: str
    state_size: int
    options: Mapping[str, Any] = FrozenDict()
    implementation: str = "auto"
    dtype: str = "float32"

    def __post_init__(self) -> None:
        # A model is hashed under `jit`, and its spec with it.
        options = {k: tuple(v) if isinstance(v, list) else v for k, v in self.options.items()}
        object.__setattr__(self, "options", FrozenDict(options))
        if self.dtype not in ("float32", "bfloat16"):
            raise ValueError(f"dtype {self.dtype!r} is neither float32 nor bfloat16")
        if self.state_size % (reals := self.entry.reals_per_unit):
            multiple = "even" if reals == 2 else f"a multiple of {reals}"
            raise ValueError(
                f"state_size is {self.state_size}, but must be {multiple} for {self.cell}"
            )
        if self.is_linear:
            backends.resolve(self.implementation)
        elif self.implementation != "auto":
            raise ValueError(f"implementation must be 'auto' for {self.cell!r}, which has no scan")
        self.build()  # The cell checks its own options.

    @property
    def entry(self) -> CellEntry:
        return cell_entry(self.cell)

    def build(self, name: str | None = None) -> nn.RNNCellBase:
        entry, options = self.entry, dict(self.options)
        if self.is_linear:
            options["implementation"] = self.implementation
        if hasattr(entry.cell_class, "dtype") or self.dtype != "float32":
            options["dtype"] = jnp.dtype(self.dtype)
        return entry.cell_class(self.state_size // entry.reals_per_unit, name=name, **options)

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
        return self.entry.recurrence is not None

    @property
    def has_tracer(self) -> bool:
        return getattr(type(self.build()), "tracer", LinearCell.tracer) is not LinearCell.tracer

    @property
    def takes_selector(self) -> bool:
        return "selector" in getattr(self.entry.cell_class, "side_inputs", ())

    @property
    def input_size(self) -> int | None:
        """The width that the cell's input must have, if any."""
        return self.state_size if self.entry.input_is_state_sized else None

    @property
    def state_bytes(self) -> int:
        """One sequence's state, which is float32 whatever `dtype` is."""
        if isinstance(cell := self.build(), LinearCell):
            return 4 * cell.state_size
        carry = jax.eval_shape(lambda: cell.initialize_carry(jax.random.key(0), (self.state_size,)))
        return 4 * sum(leaf.size for leaf in jax.tree.leaves(carry))

    def resolved_implementation(self, batch: int, time: int) -> str:
        """What runs the cell in training, over inputs of this shape."""
        if recurrence := self.entry.recurrence:
            shape = batch, time, self.state_size
            groups = self.options.get("groups", 1) if recurrence == "samu" else 1
            return ops.resolve_implementation(
                self.implementation, recurrence, shape, dtype=self.dtype, groups=groups
            )
        return "flax"
