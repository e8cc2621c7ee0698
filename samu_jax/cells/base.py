"""What all cells with a fast scan share."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.typing import Dtype, Initializer
from jaxtyping import Array, Bool, Float

from samu_jax.cells.tracers import Parameters, Tracer
from samu_jax.ops import Implementation, arguments, model_parallel

Carry = Any


class ScanningCell(nn.RNNCellBase):
    """A Flax cell that can also take a whole sequence at once, with resets and padding.

    A subclass gives `initialize_carry` and `_sequence`. A step is a sequence of length 1, so the
    two cannot disagree.
    """

    side_inputs: ClassVar[tuple[str, ...]] = ()  # What the cell takes beside the input.

    @property
    def num_feature_axes(self) -> int:
        return 1

    def __call__(
        self,
        carry: Carry,
        x: Float[Array, "*batch features"],
        *,
        reset: Bool[Array, "*batch"] | None = None,
        mask: Bool[Array, "*batch"] | None = None,
        **side_inputs: Float[Array, "*batch _"] | None,
    ) -> tuple[Carry, Float[Array, "*batch outputs"]]:
        """Takes one token: `scan` with no time axis."""
        arguments.check_axes("the input", x, "features")
        batch = jnp.shape(x)[:-1]
        token = self._checked(carry, x, batch, reset, mask, side_inputs)
        xs, reset, mask, sides = arguments.add_time_axis(token, batch)
        new_carry, ys = self._sequence(carry, xs, reset, mask, **sides)
        return _in_dtypes_of(carry, new_carry), ys[..., 0, :]

    def scan(
        self,
        carry: Carry,
        xs: Float[Array, "*batch time features"],
        *,
        reset: Bool[Array, "*batch time"] | None = None,
        mask: Bool[Array, "*batch time"] | None = None,
        **side_inputs: Float[Array, "*batch time _"] | None,
    ) -> tuple[Carry, Float[Array, "*batch time outputs"]]:
        """Takes a sequence, and returns the final carry and each token's output.

        Args:
            carry: From `initialize_carry`, `carry_from_state` or an earlier call.
            xs: The inputs.
            reset: True on a segment's first token, which starts from a fresh carry.
            mask: False on padding, which leaves the carry as it is and outputs zeros.
            **side_inputs: Further inputs of each token, such as SAMU's `selector`.
        """
        arguments.check_axes("the input", xs, "time", "features")
        batch = jnp.shape(xs)[:-2]
        xs, reset, mask, sides = self._checked(carry, xs, batch, reset, mask, side_inputs)
        new_carry, ys = self._sequence(carry, xs, reset, mask, **sides)
        return _in_dtypes_of(carry, new_carry), ys

    def _sequence(
        self, carry: Carry, xs: Array, reset: Array | None, mask: Array | None, **sides: Array
    ) -> tuple[Carry, Array]:
        """`scan`, on checked arguments whose padding is zero."""
        raise NotImplementedError

    @nn.nowrap
    def _check_inputs(self, x: Array, **sides: Array) -> None:
        """Raises an error if the cell cannot take these inputs."""
        if unknown := sides.keys() - set(self.side_inputs):
            raise TypeError(f"{type(self).__name__} takes no {min(unknown)}")

    @nn.nowrap
    def _checked(
        self,
        carry: Carry,
        x: Array,
        batch: tuple[int, ...],
        reset: Array | None,
        mask: Array | None,
        side_inputs: dict[str, Array | None],
    ) -> tuple[Array, Array | None, Array | None, dict[str, Array]]:
        """Returns the input, the reset, the mask and the side inputs, with zeros on padding."""
        x = jnp.asarray(x)
        if jnp.iscomplexobj(x):
            raise ValueError(f"the input has dtype {x.dtype}, but must be real")
        reset, mask = arguments.token_flags(reset, mask, x.shape[:-1])
        sides = {name: jnp.asarray(side) for name, side in side_inputs.items() if side is not None}
        for name, side in sides.items():
            arguments.check_side_input(name, side, x.shape)
        self._check_inputs(x, **sides)
        no_key: Any = None
        arguments.check_carry(carry, self.initialize_carry(no_key, (*batch, x.shape[-1])), x.shape)

        x, sides = arguments.zero_padding(mask, (x, sides))
        return x, reset, mask, sides


def _in_dtypes_of(old: Carry, new: Carry) -> Carry:
    """A loop around the cell needs the carry to keep its dtype."""
    return jax.tree.map(lambda x, like: x.astype(arguments.state_dtype(like)), new, old)


def keeps_scan(cell_class: type) -> bool:
    """False if a subclass or a Flax transform has changed `__call__` and left `scan` behind."""
    owner = next(c for c in cell_class.__mro__ if {"__call__", "scan"} & vars(c).keys())
    return "scan" in vars(owner)


class LinearCell(ScanningCell):
    """A linear recurrent cell.

    A subclass gives `state_size`, `parameters` and `equations`, and for `RealTime` a `tracer`.

    Attributes:
        dtype: The dtype of the outputs and of the matrix products; by default that of the inputs
            and parameters together. The state and the decay are float32 or wider regardless.
        param_dtype: The dtype of new parameters.
        implementation: The scan's algorithm; see `samu_jax.ops`.
    """

    _: dataclasses.KW_ONLY
    dtype: Dtype | None = None
    param_dtype: Dtype = jnp.float32
    implementation: Implementation = "auto"

    # The parameter whose last axis is sharded as the outputs' is. A cell that names one can have
    # its parameters sharded along explicit mesh axes, with no `out_sharding` in its equations.
    output_sharded_like: ClassVar[str | None] = None

    @property
    def state_size(self) -> int:
        """The real scalars of state that one sequence carries."""
        raise NotImplementedError

    def parameters(self, features: int) -> Parameters:
        """Declares the parameters, under `nn.compact`. Each side input's width is a keyword."""
        raise NotImplementedError

    @nn.nowrap
    def equations(
        self, params: Parameters, carry: Carry, xs: Array, reset: Array | None, mask: Array | None
    ) -> tuple[Carry, Array]:
        """`scan` as a pure function, on checked arguments whose padding is zero."""
        raise NotImplementedError

    @property
    def takes_gate(self) -> bool:
        """Whether `gated_scan` can stand in for `scan`. Its outputs are then `state_size` wide."""
        cls = type(self)
        is_plain = keeps_scan(cls) and (cls.scan, cls._sequence) == (
            LinearCell.scan,
            LinearCell._sequence,
        )
        return is_plain and {"gate", "gate_bias"} <= {*inspect.signature(self.equations).parameters}

    def gated_scan(
        self,
        carry: Carry,
        xs: Float[Array, "*batch time features"],
        gate: Float[Array, "*batch time state"],
        gate_bias: Float[Array, " state"],
        *,
        reset: Bool[Array, "*batch time"] | None = None,
        mask: Bool[Array, "*batch time"] | None = None,
    ) -> tuple[Carry, Float[Array, "*batch time state"]]:
        """`scan` inside a recurrent block, with its outputs times `gelu(gate + gate_bias)`.

        `xs` must be zero on padding already, as the block's convolution leaves it.
        """
        xs, *_ = self._checked(carry, xs, jnp.shape(xs)[:-2], None, None, {})
        reset, mask = arguments.token_flags(reset, mask, xs.shape[:-1])
        new_carry, ys = self._sequence(carry, xs, reset, mask, gate=gate, gate_bias=gate_bias)
        return _in_dtypes_of(carry, new_carry), ys

    @nn.nowrap
    def tracer(self) -> Tracer:
        """Returns what keeps the state's derivatives for `RealTime`."""
        raise TypeError(f"{type(self).__name__} has no tracer, so it cannot learn in real time")

    @nn.nowrap
    def initialize_carry(self, rng: Array | None, input_shape: tuple[int, ...]) -> Carry:
        """Returns a fresh carry for steps of shape (*batch, features). `rng` is unused."""
        dtype = arguments.state_dtype(self.dtype, self.param_dtype)
        return jnp.zeros((*input_shape[:-1], self.state_size), dtype)

    @nn.nowrap
    def carry_from_state(self, state: Float[Array, "*batch state"]) -> Carry:
        """Returns the carry that continues from `state`. It is not fresh, even if all zeros."""
        state = jnp.asarray(state)
        arguments.check_real_float("state", state)
        expected = (*state.shape[:-1], self.state_size)
        arguments.check_shape("state", state, expected, "for this cell")
        return state.astype(arguments.state_dtype(state, self.dtype, self.param_dtype))

    @nn.nowrap
    def state_of(self, carry: Carry) -> Float[Array, "*batch state"]:
        """Returns the state that a carry holds."""
        return carry

    @nn.nowrap
    def replace_state(self, carry: Carry, state: Float[Array, "*batch state"]) -> Carry:
        """Returns `carry` with another state, and as fresh as it was."""
        return state

    @nn.nowrap
    def output_dtype(self, *operands: Array) -> Dtype:
        """Returns `dtype`, or else that of the operands together."""
        with jax.numpy_dtype_promotion("standard"):
            return nn.dtypes.canonicalize_dtype(*operands, dtype=self.dtype)

    @nn.nowrap
    def _initializer(self, name: str, make: Callable[..., Initializer], *settings: str) -> Any:
        """The attribute `name` if it is given, and otherwise the one made from `settings`."""
        if (given := getattr(self, name)) is None:
            return make(*(getattr(self, setting) for setting in settings))
        for field in dataclasses.fields(self):
            if field.name in settings and getattr(self, field.name) != field.default:
                raise ValueError(
                    f"{field.name} has no effect beside {name}: "
                    f"pass it to samu_jax.initializers.{make.__name__}"
                )
        return given

    @nn.nowrap
    def _check_rows(self, name: str, value: Array, matrix: str, bias_rows: int = 0) -> None:
        """Raises a ValueError unless `value` can multiply the parameter, if that exists yet."""
        if self.has_variable("params", matrix):
            rows = jnp.shape(nn.unbox(self.get_variable("params", matrix)))[0]
            expected = (*value.shape[:-1], rows - bias_rows)
            arguments.check_shape(name, value, expected, f"for the parameter {matrix}")

    @nn.nowrap
    def _run(
        self,
        equations: Callable[..., tuple[Carry, Array]],
        carry: Carry,
        xs: Array,
        reset: Array | None,
        mask: Array | None,
        **sides: Array,
    ) -> tuple[Carry, Array]:
        """Runs `equations`, or a function with the same arguments, on the cell's parameters."""
        widths = {name: sides[name].shape[-1] for name in self.side_inputs if name in sides}
        params = self.parameters(xs.shape[-1], **widths)
        if name := self.output_sharded_like:
            equations = model_parallel.on_automatic_axes(equations, params, carry, xs, params[name])
        return equations(params, carry, xs, reset, mask, **sides)

    def _sequence(
        self, carry: Carry, xs: Array, reset: Array | None, mask: Array | None, **sides: Array
    ) -> tuple[Carry, Array]:
        return self._run(self.equations, carry, xs, reset, mask, **sides)
