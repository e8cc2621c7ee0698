"""NNX cells. Each owns its parameters, under the Linen cell's names, and shares its equations."""

from collections.abc import Mapping
from typing import Any

from flax import nnx
from jax import Array

from samu_jax import cells
from samu_jax.cells.base import Carry
from samu_jax.cells.sequences import given


def _variables(tree: Any) -> Any:
    if isinstance(tree, Mapping):
        return nnx.Dict({name: _variables(value) for name, value in tree.items()})
    return nnx.Param(tree)


def _values(tree: Any) -> Any:
    if isinstance(tree, nnx.Variable):
        return tree[...]
    return {name: _values(value) for name, value in tree.items()}


class LinearCell(nnx.RNNCellBase):
    """The NNX face of any `samu_jax.LinearCell`, your own included.

    A step and `scan` take the keywords `reset` and `mask`, and SAMU's also `selector`.

    Args:
        definition: The Linen cell, which holds the settings and the equations.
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
        self.definition, self.in_features = nnx.static(definition), in_features
        widths = given(selector=selector_features)
        params = definition.init(rngs.params(), in_features, **widths, method="parameters")[
            "params"
        ]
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
