"""What `RealTime` asks of a cell, and the answer for any cell of independent real channels."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

if TYPE_CHECKING:
    from samu_jax.cells.base import LinearCell

Parameters = dict[str, Any]
Traces = Any  # A pytree of float arrays that lead with the batch axes


class Tracer(Protocol):
    """Keeps each sequence's derivative of the state with respect to the parameters.

    Every array that it is given has the state's dtype.
    """

    def zeros(self, state: Array, features: int, selector_features: int) -> Traces:
        """The traces of a state that depends on no parameter."""
        ...

    def coordinates(self, params: Parameters) -> Any:
        """The functions of the parameters with respect to which the traces are taken."""
        ...

    def tangent(self, traces: Traces, change: Any) -> Array:
        """How one sequence's state would differ, had the coordinates always been this far off."""
        ...

    def advance(
        self, traces: Traces, params: Parameters, carry: Any, xs: Array, mask: Array | None
    ) -> Traces:
        """The traces after a chunk that has one batch axis and no resets."""
        ...


@dataclasses.dataclass(frozen=True)
class ChannelTracer:
    """For a cell in which each entry of a parameter reaches one channel of the state alone.

    The gradient of the last state's sum then holds each channel's derivatives apart, so one
    backward pass through the cell's own equations advances all the traces.

    Attributes:
        cell: The cell.
        columns: Lays the parameters out as [rows, channels], each entry in its channel's column.
    """

    cell: "LinearCell"
    columns: Callable[[Parameters], Float[Array, "rows channels"]]

    def zeros(self, state: Array, features: int, selector_features: int) -> Array:
        def layout() -> Array:
            cell = self.cell.clone(parent=None)
            params, _ = cell.init_with_output(jax.random.key(0), features, method="parameters")
            return self.columns(params)

        # Linen can't initialise a partitioned parameter along an explicit axis.
        if axes := jax.sharding.get_abstract_mesh().explicit_axes:
            layout = jax.sharding.auto_axes(layout, axes=axes, out_sharding=jax.P())
        return jnp.zeros((*state.shape[:-1], *jax.eval_shape(layout).shape), state.dtype)

    def coordinates(self, params: Parameters) -> Array:
        return self.columns(params)

    def tangent(self, traces: Array, change: Array) -> Array:
        return (traces * change).sum(axis=0)

    def advance(
        self, traces: Array, params: Parameters, carry: Any, xs: Array, mask: Array | None
    ) -> Array:
        # In the state's dtype, since the traces sum over the whole past.
        cell = self.cell.clone(parent=None, dtype=traces.dtype)

        def last_state_sum(params: Parameters, carry: Any, xs: Array, mask: Array | None) -> Array:
            return cell.state_of(cell.equations(params, carry, xs, None, mask)[0]).sum()

        with jax.default_matmul_precision("highest"):
            of_each = jax.vmap(jax.grad(last_state_sum, (0, 1)), (None, 0, 0, 0))
            direct, d_carry = of_each(params, carry, xs, mask)
        return cell.state_of(d_carry)[:, None] * traces + jax.vmap(self.columns)(direct)
