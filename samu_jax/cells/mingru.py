"""The minimal GRU."""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp
from flax.typing import Initializer
from jax import Array

from samu_jax.cells.base import LinearCell
from samu_jax.cells.tracers import ChannelTracer, Parameters
from samu_jax.ops import Cell, backends
from samu_jax.ops.equations.mingru import PRODUCTS


def _columns(params: Parameters) -> Array:
    return jnp.vstack(
        [params[f"{name}_{part}"] for name in PRODUCTS for part in ("kernel", "bias")]
    )


class MinGRUCell(LinearCell):
    """The minGRU (Feng et al. 2024): a GRU whose gate and candidate don't read the state.

    ::

        z[t] = sigmoid(x[t] @ gate_kernel + gate_bias)
        h[t] = (1 - z[t]) h[t-1] + z[t] (x[t] @ candidate_kernel + candidate_bias)

    The paper's log-space form also passes the candidate through a positive function. This scan
    needs no logs, so the candidate stays linear.

    >>> import jax
    >>> cell, xs = MinGRUCell(features=8), jnp.ones((2, 5, 3))
    >>> carry = cell.initialize_carry(None, (2, 3))
    >>> params = cell.init(jax.random.key(0), carry, xs[:, 0])
    >>> cell.apply(params, carry, xs, method="scan")[1].shape
    (2, 5, 8)

    Attributes:
        features: The width of the state and the output.
        kernel_init: Of both kernels, each [input features, features].
        bias_init: Of both biases, each [features].
    """

    features: int
    _: dataclasses.KW_ONLY
    kernel_init: Initializer = nn.initializers.lecun_normal()
    bias_init: Initializer = nn.initializers.zeros

    output_sharded_like = "gate_kernel"

    def __post_init__(self) -> None:
        if self.features < 1:
            raise ValueError(f"features is {self.features}, but must be at least 1")
        super().__post_init__()

    @property
    def state_size(self) -> int:
        return self.features

    @nn.compact
    def parameters(self, features: int) -> Parameters:
        starts: dict[str, tuple] = {
            "kernel": (self.kernel_init, (features, self.features)),
            "bias": (self.bias_init, (self.features,)),
        }
        return {
            f"{name}_{part}": self.param(f"{name}_{part}", *start, self.param_dtype)
            for name in PRODUCTS
            for part, start in starts.items()
        }

    @nn.nowrap
    def equations(
        self,
        params: Parameters,
        carry: Array,
        xs: Array,
        reset: Array | None,
        mask: Array | None,
        gate: Array | None = None,
        gate_bias: Array | None = None,
    ) -> tuple[Array, Array]:
        dtype = self.output_dtype(xs, params["gate_kernel"])
        cell = Cell(
            "mingru", params, carry, xs, reset, mask, dtype, 1, gate=gate, gate_bias=gate_bias
        )
        return backends.run(self.implementation, cell)

    @nn.nowrap
    def tracer(self) -> ChannelTracer:
        return ChannelTracer(self, _columns)

    @nn.nowrap
    def _check_inputs(self, x: Array, **sides: Array) -> None:
        super()._check_inputs(x, **sides)
        self._check_rows("the input", x, "gate_kernel")
