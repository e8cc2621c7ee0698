"""NNX cells. Each owns its parameters, under the Linen cell's names, and shares its equations."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from flax import nnx
from flax.nnx.bridge import variables as bridge
from jax import Array

from samu_jax import cells
from samu_jax.cells.base import Carry, keeps_scan
from samu_jax.cells.sequences import given


@dataclasses.dataclass(frozen=True)
class _ForLinen:
    """An initialiser whose NNX metadata, as from `nnx.with_partitioning`, is in a Linen box."""

    init: Callable[..., Any]

    def __call__(self, *arguments: Any) -> Any:
        value = self.init(*arguments)
        if isinstance(value, nnx.VariableMetadata):
            return bridge.NNXMeta(nnx.Param, value.raw_value, dict(value.metadata))
        return value


def _with_linen_initializers(definition: cells.LinearCell) -> cells.LinearCell:
    names = [field.name for field in dataclasses.fields(definition) if field.name.endswith("_init")]
    values = {name: getattr(definition, name) for name in names}
    wrapped: Any = {name: _ForLinen(init) for name, init in values.items() if callable(init)}
    return definition.clone(**wrapped)


def _variables(tree: Any) -> Any:
    if isinstance(tree, Mapping):
        return nnx.Dict({name: _variables(value) for name, value in tree.items()})
    return bridge.to_nnx_var("params", tree)


def _values(tree: Any) -> Any:
    if isinstance(tree, nnx.Variable):
        return tree[...]
    return {name: _values(value) for name, value in tree.items()}


class LinearCell(nnx.RNNCellBase):
    """The NNX face of any `samu_jax.LinearCell`, your own included.

    A step and `scan` take the keywords `reset` and `mask`, and SAMU's also `selector`.

    Args:
        definition: The Linen cell, which holds the settings and the equations. Its attributes
            named `*_init` may be wrapped in `nnx.with_partitioning`.
        in_features: The input's width.
        rngs: Its `params` stream draws the parameters.
        selector_features: The width of SAMU's `selector`, if it isn't the input's.
    """

    def __init__(
        self,
        definition: cells.LinearCell,
        in_features: int,
        *,
        rngs: nnx.Rngs,
        selector_features: int | None = None,
    ) -> None:
        definition = _with_linen_initializers(definition)
        self.definition: Any = nnx.static(definition)
        self.in_features, self.selector_features = in_features, selector_features
        widths = given(selector=selector_features)
        variables = definition.init(rngs.params(), in_features, **widths, method="parameters")
        params = variables["params"]
        self._names = tuple(params)
        for name, value in params.items():
            setattr(self, name, _variables(value))

    @property
    def num_feature_axes(self) -> int:
        return 1

    @property
    def state_size(self) -> int:
        return self.definition.state_size

    def initialize_carry(
        self, input_shape: tuple[int, ...], rngs: Any = None, carry_init: Any = None
    ) -> Carry:
        """Returns a fresh carry for steps of shape (*batch, features). `rngs` is unused."""
        if carry_init is not None:
            raise TypeError("a fresh carry has no initializer; use carry_from_state")
        return self.definition.initialize_carry(None, input_shape)

    def carry_from_state(self, state: Array) -> Carry:
        return self.definition.carry_from_state(state)

    def state_of(self, carry: Carry) -> Array:
        return self.definition.state_of(carry)

    def __call__(self, carry: Carry, inputs: Array, **keywords: Any) -> Any:
        """Takes one token, and returns the new carry and the output."""
        return self.definition.apply(self._linen_variables(), carry, inputs, **keywords)

    def scan(self, carry: Carry, inputs: Array, **keywords: Any) -> Any:
        """Takes a sequence, and returns the final carry and each token's output."""
        variables = self._linen_variables()
        return self.definition.apply(variables, carry, inputs, **keywords, method="scan")

    def _linen_variables(self) -> dict[str, Any]:
        return {"params": {name: _values(getattr(self, name)) for name in self._names}}


class SAMUCell(LinearCell):
    """`samu_jax.SAMUCell`, whose other attributes are keywords here."""

    def __init__(
        self,
        in_features: int,
        modes: int,
        groups: int = 1,
        *,
        rngs: nnx.Rngs,
        selector_features: int | None = None,
        **settings: Any,
    ) -> None:
        definition = cells.SAMUCell(modes, groups, **settings)
        super().__init__(definition, in_features, rngs=rngs, selector_features=selector_features)


class RTUCell(LinearCell):
    """`samu_jax.RTUCell`, whose other attributes are keywords here."""

    def __init__(self, in_features: int, modes: int, *, rngs: nnx.Rngs, **settings: Any) -> None:
        super().__init__(cells.RTUCell(modes, **settings), in_features, rngs=rngs)


class LRUCell(LinearCell):
    """`samu_jax.LRUCell`, whose other attributes are keywords here."""

    def __init__(self, in_features: int, modes: int, *, rngs: nnx.Rngs, **settings: Any) -> None:
        super().__init__(cells.LRUCell(modes, **settings), in_features, rngs=rngs)


class RGLRUCell(LinearCell):
    """`samu_jax.RGLRUCell`, whose input is `features` wide. Its other attributes are keywords."""

    def __init__(
        self, features: int, num_blocks: int = 1, *, rngs: nnx.Rngs, **settings: Any
    ) -> None:
        super().__init__(cells.RGLRUCell(features, num_blocks, **settings), features, rngs=rngs)


class MinGRUCell(LinearCell):
    """`samu_jax.MinGRUCell`, whose other attributes are keywords here."""

    def __init__(self, in_features: int, features: int, *, rngs: nnx.Rngs, **settings: Any) -> None:
        super().__init__(cells.MinGRUCell(features, **settings), in_features, rngs=rngs)


class RealTime(LinearCell):
    """`samu_jax.RealTime` around an NNX cell.

    It holds the cell's own `nnx.Param`s under the same names, so training it trains the cell.
    """

    def __init__(self, cell: LinearCell) -> None:
        if not isinstance(cell, LinearCell):
            raise TypeError(f"RealTime needs a cell of samu_jax.nnx, not {type(cell).__name__}")
        if not keeps_scan(type(cell)) or type(cell).scan is not LinearCell.scan:
            raise TypeError(
                f"{type(cell).__name__} changes __call__ or scan, which RealTime would not run: "
                "subclass RealTime itself"
            )
        self.definition = nnx.static(cells.RealTime(cell.definition, cell.selector_features))
        self.in_features, self.selector_features = cell.in_features, cell.selector_features
        self._names = cell._names
        for name in self._names:
            setattr(self, name, getattr(cell, name))

    def carry_from_state(self, state: Array) -> Carry:
        """Returns the carry that continues from `state`, which counts as a constant."""
        return self.definition.carry_from_state(state, self.in_features)
