"""Hawk's and Griffin's recurrent block (De et al. 2024), with any cell."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
from jaxtyping import Array, Bool, Float

from samu_jax.cells import RNN, LinearCell
from samu_jax.cells.base import Carry
from samu_jax.models import products
from samu_jax.models.convolution import CausalConvolution
from samu_jax.models.registry import CellSpec
from samu_jax.ops import arguments
from samu_jax.ops.equations import gated
from samu_jax.ops.equations.matmul import matmul

Flags = Bool[Array, "batch time"] | None

TAPS = 4


class BlockCarry(NamedTuple):
    convolution: Array
    cell: Carry


jax.export.register_namedtuple_serialization(BlockCarry, serialized_name="samu_jax.BlockCarry")


class _Linear(nn.Module):
    """`nn.Dense`, but it returns the product and the bias apart, for the next kernel to add."""

    features: int
    dtype: str
    apart: bool = False

    @nn.compact
    def __call__(self, xs: Array) -> tuple[Array, Array]:
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (xs.shape[-1], self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        return matmul(xs.astype(self.dtype), kernel.astype(self.dtype), apart=self.apart), bias


class RecurrentBlock(nn.Module):
    """`linear_out(cell(conv(linear_x(x))) * gelu(linear_y(x)))`.

    With RG-LRU, the parameter tree is that of RecurrentGemma's `RecurrentBlock`.
    """

    spec: CellSpec

    @nn.nowrap
    def initialize_carry(self, batch: int) -> BlockCarry:
        key, shape = jax.random.key(0), (batch, self.spec.state_size)
        cells = CausalConvolution(TAPS, parent=None), self.spec.build()
        return BlockCarry(*(cell.initialize_carry(key, shape) for cell in cells))

    @nn.compact
    def __call__(
        self,
        carry: BlockCarry,
        xs: Float[Array, "batch time width"],
        reset: Flags = None,
        mask: Flags = None,
    ) -> tuple[BlockCarry, Float[Array, "batch time width"]]:
        spec = self.spec
        reset, mask = arguments.token_flags(reset, mask, xs.shape[:-1])
        flags: dict[str, Any] = {"reset": reset, "mask": mask}
        implementation: Any = spec.implementation
        convolution = CausalConvolution(TAPS, spec.dtype, implementation, name="conv_1d")
        cell = spec.build("rg_lru" if spec.cell == "rglru" else "cell")
        # Or NaN in the padding would reach the weights' gradients.
        xs = arguments.zero_padding(mask, xs)
        ys, bias = _Linear(spec.state_size, spec.dtype, apart=True, name="linear_x")(xs)
        buffer, ys = convolution(carry.convolution, ys, input_bias=bias, **flags)
        if isinstance(cell, LinearCell) and cell.takes_gate:
            gate = _Linear(spec.state_size, spec.dtype, name="linear_y")(xs)
            state, ys = cell.gated_scan(carry.cell, ys, *gate, **flags)
        else:
            state, ys = RNN(cell, return_carry=True)(ys, initial_carry=carry.cell, **flags)
            ys = gated(ys, *_Linear(ys.shape[-1], spec.dtype, name="linear_y")(xs), mask)
        ys = products.dense(xs.shape[-1], spec.dtype, "linear_out")(ys)
        return BlockCarry(buffer, state), ys
