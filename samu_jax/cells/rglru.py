"""Griffin's Real-Gated Linear Recurrent Unit."""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp
from flax.typing import Dtype, Initializer
from jax import Array, lax

from samu_jax.cells import initializers
from samu_jax.cells.base import LinearCell
from samu_jax.cells.tracers import ChannelTracer, Parameters
from samu_jax.ops import Cell, arguments, backends
from samu_jax.ops.equations.rglru import GATES, RGLRUCarry


class _Gate(nn.Module):
    """Holds a gate's block-diagonal weights and its bias."""

    num_blocks: int
    param_dtype: Dtype
    kernel_init: Initializer
    bias_init: Initializer

    @nn.compact
    def __call__(self, features: int) -> dict[str, Array]:
        blocks, size = self.num_blocks, features // self.num_blocks
        return {
            "w": self.param("w", self.kernel_init, (blocks, size, size), self.param_dtype),
            "b": self.param("b", self.bias_init, (blocks, size), self.param_dtype),
        }


def _columns(params: Parameters) -> Array:
    rows = [params["a_param"]]
    for name in GATES:
        rows += [lax.collapse(params[name]["w"].swapaxes(0, 1), 1), params[name]["b"].ravel()]
    return jnp.vstack(rows)


class RGLRUCell(LinearCell):
    """The Real-Gated Linear Recurrent Unit of Griffin (De et al. 2024).

    ::

        a[t] = exp(-8 sigmoid(a_gate(x[t])) softplus(a_param))
        h[t] = a[t] h[t-1] + sqrt(1 - a[t]^2) sigmoid(input_gate(x[t])) x[t]

    On a segment's first token a is 0 and the square root is 1. The parameter tree is that of
    RecurrentGemma's `RGLRU` layer, so its weights load as they are. That layer rounds the decay
    to the activations' dtype; this one keeps it in float32.

    >>> import jax
    >>> cell, xs = RGLRUCell(features=8, num_blocks=2), jnp.ones((2, 5, 8))
    >>> carry = cell.initialize_carry(None, (2, 8))
    >>> params = cell.init(jax.random.key(0), carry, xs[:, 0])
    >>> carry, ys = cell.apply(params, carry, xs, method="scan")
    >>> ys.shape
    (2, 5, 8)

    Attributes:
        features: The width of the input, the state and the output.
        num_blocks: The diagonal blocks of each gate's matrix; it divides `features`.
        r_min: With `r_max`, the range in which the base decays exp(-softplus(a_param)) start,
            their squares uniform. A token's decay is the base to the power 8 sigmoid(a_gate).
        r_max: See `r_min`.
        kernel_init: Of each gate's `w`, [num_blocks, block size, block size].
        bias_init: Of each gate's `b`, [num_blocks, block size].
        a_param_init: [features]; by default `initializers.a_param(r_min, r_max)`.
    """

    features: int
    num_blocks: int = 1
    _: dataclasses.KW_ONLY
    r_min: float = 0.9
    r_max: float = 0.999
    kernel_init: Initializer = initializers.gate_blocks()
    bias_init: Initializer = nn.initializers.zeros
    a_param_init: Initializer | None = None

    output_sharded_like = "a_param"

    def __post_init__(self) -> None:
        if self.features < 1:
            raise ValueError(f"features is {self.features}, but must be at least 1")
        if self.num_blocks < 1 or self.features % self.num_blocks:
            raise ValueError(
                f"num_blocks is {self.num_blocks}, but must divide the {self.features} features"
            )
        self._a_param_initializer()  # It checks its settings.
        super().__post_init__()

    @property
    def state_size(self) -> int:
        return self.features

    @nn.nowrap
    def initialize_carry(self, rng: Array | None, input_shape: tuple[int, ...]) -> RGLRUCarry:
        state = super().initialize_carry(rng, input_shape)
        return RGLRUCarry(state, jnp.zeros_like(state[..., 0]))

    @nn.nowrap
    def carry_from_state(self, state: Array) -> RGLRUCarry:
        state = super().carry_from_state(state)
        return RGLRUCarry(state, jnp.ones_like(state[..., 0]))

    @nn.nowrap
    def state_of(self, carry: RGLRUCarry) -> Array:
        return carry.state

    @nn.nowrap
    def replace_state(self, carry: RGLRUCarry, state: Array) -> RGLRUCarry:
        return carry._replace(state=state)

    @nn.nowrap
    def tracer(self) -> ChannelTracer:
        return ChannelTracer(self, _columns)

    @nn.nowrap
    def _check_inputs(self, x: Array, **sides: Array) -> None:
        super()._check_inputs(x, **sides)
        arguments.check_shape("the input", x, (*x.shape[:-1], self.features), "for this cell")

    @nn.nowrap
    def _a_param_initializer(self) -> Initializer:
        return self._initializer("a_param_init", initializers.a_param, "r_min", "r_max")

    @nn.compact
    def parameters(self, features: int) -> Parameters:
        init, dtype = self._a_param_initializer(), self.param_dtype
        params: Parameters = {"a_param": self.param("a_param", init, (self.features,), dtype)}
        for name in GATES:
            gate = _Gate(self.num_blocks, dtype, self.kernel_init, self.bias_init, name=name)
            params[name] = gate(self.features)
        return params

    @nn.nowrap
    def equations(
        self,
        params: Parameters,
        carry: RGLRUCarry,
        xs: Array,
        reset: Array | None,
        mask: Array | None,
        gate: Array | None = None,
        gate_bias: Array | None = None,
    ) -> tuple[RGLRUCarry, Array]:
        dtype = self.output_dtype(xs, params["a_param"])
        operands = params, carry, xs.astype(dtype), reset, mask
        cell = Cell("rglru", *operands, dtype, self.num_blocks, gate=gate, gate_bias=gate_bias)
        return backends.run(self.implementation, cell)
