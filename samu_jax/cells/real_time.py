"""Exact real-time recurrent learning (RTRL) for diagonal cells."""

import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from samu_jax.cells.base import Carry, LinearCell, ScanningCell, keeps_scan
from samu_jax.cells.tracers import Parameters, Tracer, Traces
from samu_jax.ops import arguments, sharding


class RealTimeCarry(NamedTuple):
    """The cell's own carry, and its state's derivatives with respect to the cell's parameters."""

    inner: Carry
    traces: Traces


jax.export.register_namedtuple_serialization(
    RealTimeCarry, serialized_name="samu_jax.RealTimeCarry"
)


class RealTime(ScanningCell):
    """A cell whose gradients reach back to the last reset, in memory that doesn't grow with time.

    The carry also holds traces: the derivatives of the state with respect to the parameters.
    `jax.grad` of a loss on the outputs of one step, or of one `scan`, is then that of
    backpropagation through the whole past, as long as the parameters have stayed fixed. The
    outputs and the parameter tree are the bare cell's.

    No gradient passes through the incoming carry, since the traces stand for it. So the layers
    below get gradients from within one call only.

    >>> from samu_jax import SAMUCell
    >>> cell, xs = RealTime(SAMUCell(modes=8)), jnp.ones((2, 5, 3))
    >>> carry = cell.initialize_carry(None, (2, 3))
    >>> params = cell.init(jax.random.key(0), carry, xs[:, 0])
    >>> carry, _ = cell.apply(params, carry, xs, method="scan")  # the past
    >>> gradient = jax.grad(lambda p: cell.apply(p, carry, xs[:, 0])[1].sum())(params)
    >>> gradient["params"]["wx1"].shape
    (3, 8)

    Attributes:
        cell: Any of this library's cells. Its `name`, not this module's, names the parameters.
        selector_features: The width of SAMU's `selector`, if it isn't the input's.
    """

    cell: LinearCell
    selector_features: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.cell, LinearCell):
            raise TypeError(f"RealTime needs a linear cell, not {type(self.cell).__name__}")
        if not keeps_scan(type(self.cell)):
            raise TypeError(
                f"{type(self.cell).__name__} changes __call__, which RealTime would not run: "
                "transform or subclass RealTime itself"
            )
        super().__post_init__()

    def setup(self) -> None:
        nn.share_scope(self, self.cell)

    @property
    def state_size(self) -> int:
        return self.cell.state_size

    @nn.nowrap
    def initialize_carry(self, rng: Array | None, input_shape: tuple[int, ...]) -> RealTimeCarry:
        """Returns a fresh carry for steps of shape (*batch, features). `rng` is unused."""
        return self._with_zero_traces(self.cell.initialize_carry(rng, input_shape), input_shape[-1])

    @nn.nowrap
    def carry_from_state(self, state: Array, features: int | None = None) -> RealTimeCarry:
        """Returns the carry that continues from `state`, which counts as a constant.

        Args:
            state: The cell's state.
            features: The input's width, which sizes the traces; by default the state's.
        """
        inner = self.cell.carry_from_state(state)
        return self._with_zero_traces(inner, features or self.state_size)

    @nn.nowrap
    def state_of(self, carry: RealTimeCarry) -> Array:
        """Returns the state that a carry holds."""
        return self.cell.state_of(carry.inner)

    @nn.nowrap
    def _with_zero_traces(self, inner: Carry, features: int) -> RealTimeCarry:
        selector = features if self.selector_features is None else self.selector_features
        state = self.cell.state_of(inner)
        return RealTimeCarry(inner, self.cell.tracer().zeros(state, features, selector))

    @nn.nowrap
    def _check_inputs(self, x: Array, **sides: Array) -> None:
        self.cell._check_inputs(x, **sides)
        if "selector" in self.cell.side_inputs:
            selector = sides.get("selector", x)
            width = x.shape[-1] if self.selector_features is None else self.selector_features
            because = f"for RealTime(selector_features={self.selector_features})"
            arguments.check_shape("the selector", selector, (*x.shape[:-1], width), because)

    def _sequence(
        self,
        carry: RealTimeCarry,
        xs: Array,
        reset: Array | None,
        mask: Array | None,
        **sides: Array,
    ) -> tuple[RealTimeCarry, Array]:
        return self.cell._run(self._equations, lax.stop_gradient(carry), xs, reset, mask, **sides)

    @nn.nowrap
    def _equations(
        self,
        params: Parameters,
        carry: RealTimeCarry,
        xs: Array,
        reset: Array | None,
        mask: Array | None,
        **sides: Array,
    ) -> tuple[RealTimeCarry, Array]:
        cell, tracer, batch = self.cell, self.cell.tracer(), xs.shape[:-2]
        if xs.shape[-2] == 0:
            return carry, cell.equations(params, carry.inner, xs, reset, mask, **sides)[1]
        wide = cell.state_of(carry.inner).dtype
        wide_params = jax.tree.map(lambda x: x.astype(wide), params)

        # The traces need only the last segment, and a gradient reaches them only from the first.
        last_start, last_mask, first_traces = carry, mask, carry.traces
        if reset is not None:
            has_reset, is_in_last, starts_anew = _segments(reset, mask)
            fresh = self.initialize_carry(None, (*batch, xs.shape[-1]))
            last_start = _where(has_reset, fresh, carry)
            last_mask, first_traces = is_in_last, _where(starts_anew, fresh.traces, carry.traces)

        state = cell.state_of(carry.inner)
        merged = arguments.merge_batch((state, first_traces), batch)
        state = _remembered(tracer, tracer.coordinates(wide_params), *merged).reshape(state.shape)
        inner, ys = cell.equations(
            params, cell.replace_state(carry.inner, state), xs, reset, mask, **sides
        )

        inputs = jax.tree.map(lambda x: lax.stop_gradient(x).astype(wide), (xs, sides))
        inputs = arguments.zero_padding(last_mask, inputs)
        start, (xs, sides), last_mask = arguments.merge_batch(
            (last_start, inputs, last_mask), batch
        )
        with jax.named_scope("advance_traces"):
            traces = tracer.advance(
                start.traces, lax.stop_gradient(wide_params), start.inner, xs, last_mask, **sides
            )
        traces = jax.tree.map(lambda new, old: new.reshape(old.shape), traces, carry.traces)
        return RealTimeCarry(inner, traces), ys


def _segments(reset: Array, mask: Array | None) -> tuple[Array, Array, Array]:
    """Whether there is a reset; the last segment's real tokens; whether the first token resets."""
    is_real = jnp.ones_like(reset) if mask is None else mask
    resets_so_far = jnp.cumsum(reset, axis=-1)
    has_reset = reset.any(axis=-1)
    is_in_last = is_real & (resets_so_far == resets_so_far[..., -1:])
    return has_reset, is_in_last, has_reset & ~(is_real & (resets_so_far == 0)).any(axis=-1)


def _where(flags: Array, if_true: Any, if_false: Any) -> Any:
    return jax.tree.map(
        lambda a, b: arguments.select(flags, a.astype(b.dtype), b), if_true, if_false
    )


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _remembered(tracer: Tracer, coordinates: Any, state: Array, traces: Traces) -> Array:
    """The state, as a function of the coordinates whose derivative is the traces."""
    return state


@_remembered.defjvp
def _remembered_jvp(tracer: Tracer, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    _, state, traces = primals

    def tangent(traces: Traces) -> Array:
        return tracer.tangent(traces, tangents[0])

    # The transpose sums over the batch, which a CPU does several times as fast in a loop.
    is_whole = sharding.batch_shards() == 1 and not any(jax.typeof(state).sharding.spec)
    if is_whole and jax.default_backend() == "cpu":
        return state, lax.map(tangent, traces)
    return state, jax.vmap(tangent)(traces)
