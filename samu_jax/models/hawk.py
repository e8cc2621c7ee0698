"""Hawk (De et al. 2024), with any cell as its mixer."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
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

_TAPS = 4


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
        cells = CausalConvolution(_TAPS, parent=None), self.spec.build()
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
        convolution = CausalConvolution(_TAPS, spec.dtype, implementation, name="conv_1d")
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


class ResidualLayer(nn.Module):
    """The recurrent block and then a gated-GELU MLP, each after an RMSNorm."""

    spec: CellSpec
    expansion: int
    dropout: float
    train: bool

    @nn.compact
    def __call__(
        self, carry: BlockCarry, x: Array, reset: Flags, mask: Flags
    ) -> tuple[BlockCarry, Array]:
        dtype, width = self.spec.dtype, x.shape[-1]
        dropout = nn.Dropout(self.dropout, deterministic=not self.train)
        y = nn.RMSNorm(dtype=dtype, name="block_norm")(x)
        carry, y = RecurrentBlock(self.spec, name="block")(carry, y, reset, mask)
        x += dropout(y)

        y = nn.RMSNorm(dtype=dtype, name="mlp_norm")(x)
        gate = products.dense(self.expansion * width, dtype, "gate", apart=True)(y)
        value = products.dense(self.expansion * width, dtype, "up")(y)
        return carry, x + dropout(products.dense(width, dtype, "down")(nn.gelu(gate) * value))


class Hawk(nn.Module):
    """A causal model with outputs at every position. One token is a decode step.

    Attributes:
        vocabulary: How many tokens there are; None for inputs of real vectors.
        expansion: The MLP's width, in multiples of `width`.
        remat: Recomputes each layer in the backward pass, in place of storing its activations.
    """

    spec: CellSpec
    vocabulary: int | None
    outputs: int
    width: int
    layers: int
    expansion: int = 3
    dropout: float = 0.0
    remat: bool = False

    @property
    def state_bytes(self) -> int:
        """One sequence's, over all cells and convolutions."""
        return self.layers * (self.spec.state_bytes + 4 * (_TAPS - 1) * self.spec.state_size)

    @nn.nowrap
    def initialize_carry(self, batch: int) -> list[BlockCarry]:
        block = RecurrentBlock(self.spec, parent=None)
        return [block.initialize_carry(batch) for _ in range(self.layers)]

    @nn.nowrap
    def initial_params(self, key: Array, inputs: Array) -> Any:
        model = self.clone(spec=self.spec.for_init())
        return model.init(key, model.initialize_carry(len(inputs)), inputs)["params"]

    @nn.compact
    def __call__(
        self,
        carry: list[BlockCarry],
        inputs: Array,
        reset: Flags = None,
        mask: Flags = None,
        train: bool = False,
    ) -> tuple[list[BlockCarry], Float[Array, "batch time outputs"]]:
        # The residual stream stays float32, since every layer adds to it.
        if self.vocabulary is None:
            x = nn.Dense(self.width, name="encoder")(inputs)
        else:
            unit = nn.initializers.normal(1.0)
            x = nn.Embed(self.vocabulary, self.width, embedding_init=unit, name="encoder")(inputs)
        layer_class: Any = nn.remat(ResidualLayer) if self.remat else ResidualLayer
        carry = list(carry)
        for i in range(self.layers):
            layer = layer_class(self.spec, self.expansion, self.dropout, train, name=f"layer_{i}")
            carry[i], x = layer(carry[i], x, reset, mask)
        x = nn.RMSNorm(dtype=self.spec.dtype, name="norm")(x)
        logits = products.dense(self.outputs, self.spec.dtype, "head")(x)
        return carry, logits.astype(jnp.float32)
