"""Hawk, Griffin (De et al. 2024) and their Transformer baseline, which differ only in `blocks`."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Float, Int

from samu_jax.models import products
from samu_jax.models.attention import Attention
from samu_jax.models.recurrent_block import TAPS, Flags, RecurrentBlock
from samu_jax.models.registry import CellSpec
from samu_jax.ops import sharding

BLOCKS = "recurrent", "attention"
_LOGITS_AT_ONCE = 2**23  # On each device, unless the head itself is larger


class ResidualLayer(nn.Module):
    """A recurrent block or attention, and then a gated-GELU MLP, each after an RMSNorm."""

    block: nn.Module
    dtype: str
    expansion: float
    dropout: float
    train: bool

    @nn.compact
    def __call__(self, carry: Any, x: Array, reset: Flags, mask: Flags) -> tuple[Any, Array]:
        dtype, width = self.dtype, x.shape[-1]
        dropout = nn.Dropout(self.dropout, deterministic=not self.train)
        y = nn.RMSNorm(dtype=dtype, name="block_norm")(x)
        carry, y = self.block(carry, y, reset, mask)
        x += dropout(y)

        y, inner = nn.RMSNorm(dtype=dtype, name="mlp_norm")(x), round(self.expansion * width)
        gate = products.dense(inner, dtype, "gate", apart=True)(y)
        value = products.dense(inner, dtype, "up")(y)
        return carry, x + dropout(products.dense(width, dtype, "down")(nn.gelu(gate) * value))


class Hawk(nn.Module):
    """A causal model with outputs at every position. One token is a decode step.

    Attributes:
        vocabulary: How many tokens there are; None for inputs of real vectors.
        expansion: The MLP's width, in multiples of `width`.
        remat: Recomputes each layer in the backward pass, in place of storing its activations.
        blocks: The layers' kinds, repeated. Griffin's are recurrent, recurrent and attention.
        window: How many earlier tokens attention sees; with 0, all.
        heads: Of attention's queries. They share one head of keys and values.
        tied: The head is the embedding, as in Gemma.
        logit_cap: Unless it is 0, a tanh keeps the logits within this size.
    """

    spec: CellSpec
    vocabulary: int | None
    outputs: int
    width: int
    layers: int
    expansion: float = 3
    dropout: float = 0.0
    remat: bool = False
    blocks: tuple[str, ...] = ("recurrent",)
    window: int = 0
    heads: int = 1
    tied: bool = False
    logit_cap: float = 0.0

    def __post_init__(self) -> None:
        if not self.blocks or set(self.blocks) - set(BLOCKS):
            raise ValueError(f"blocks is {self.blocks!r}, but must be a tuple of those in {BLOCKS}")
        if self.tied and self.outputs != self.vocabulary:
            raise ValueError("a tied head needs as many outputs as the vocabulary has tokens")
        if "attention" in self.kinds:
            self._block("attention")  # It checks its own settings.
        super().__post_init__()

    @property
    def kinds(self) -> list[str]:
        """Each layer's."""
        return [self.blocks[i % len(self.blocks)] for i in range(self.layers)]

    @property
    def is_global(self) -> bool:
        """Whether what it carries grows with the sequence."""
        return "attention" in self.kinds and not self.window

    @property
    def state_bytes(self) -> int:
        return self.bytes_carried(None)

    @nn.nowrap
    def bytes_carried(self, length: int | None) -> int:
        """For one sequence, over all cells, convolutions and rings."""
        spec, tokens = self.spec, self.window or length or 0
        sizes = {
            "recurrent": spec.state_bytes + 4 * (TAPS - 1) * spec.state_size,
            "attention": 2 * tokens * (self.width // self.heads) * jnp.dtype(spec.dtype).itemsize,
        }
        return sum(sizes[kind] for kind in self.kinds)

    @nn.nowrap
    def initialize_carry(self, batch: int, length: int | None = None) -> list[Any]:
        """A fresh carry.

        Args:
            batch: How many sequences there are.
            length: The most tokens that will come before any one call, so that attention keeps no
                more: 0 if there is only one call. A token that needs more gets NaN. With None,
                global attention's carry grows, and so changes its shape with each call.
        """
        return [
            self._block(kind).initialize_carry(batch, *[length] * (kind == "attention"))
            for kind in self.kinds
        ]

    @nn.nowrap
    def initial_params(self, key: Array, inputs: Array) -> Any:
        model = self.clone(spec=self.spec.for_init())
        return model.init(key, model.initialize_carry(len(inputs), 0), inputs)["params"]

    def __call__(
        self,
        carry: list[Any],
        inputs: Array,
        reset: Flags = None,
        mask: Flags = None,
        train: bool = False,
    ) -> tuple[list[Any], Float[Array, "batch time outputs"]]:
        carry, hidden = self.hidden(carry, inputs, reset, mask, train)
        return carry, self.logits(hidden)

    @nn.compact
    def hidden(
        self,
        carry: list[Any],
        inputs: Array,
        reset: Flags = None,
        mask: Flags = None,
        train: bool = False,
    ) -> tuple[list[Any], Float[Array, "batch time width"]]:
        """All but the head."""
        # The residual stream stays float32, since every layer adds to it.
        if self.vocabulary is None:
            x = nn.Dense(self.width, name="encoder")(inputs)
        else:
            # RecurrentGemma rounds its scale so, whatever its dtype.
            scale = float(np.asarray(self.width**0.5, jnp.bfloat16)) if self.tied else 1.0
            init = nn.initializers.normal(1 / scale)
            x = nn.Embed(self.vocabulary, self.width, embedding_init=init, name="encoder")(inputs)
            x = x.astype(jnp.promote_types(x.dtype, jnp.float32)) * scale
        layer_class: Any = nn.remat(ResidualLayer) if self.remat else ResidualLayer
        shape, carry = (self.spec.dtype, self.expansion, self.dropout, train), list(carry)
        for i, kind in enumerate(self.kinds):
            # Or XLA might split the activations as sharded weights are split.
            x = sharding.split_batch(x) if sharding.is_split(x.shape[0]) else x
            layer = layer_class(self._block(kind), *shape, name=f"layer_{i}")
            carry[i], x = layer(carry[i], x, reset, mask)
        return carry, nn.RMSNorm(dtype=self.spec.dtype, name="norm")(x)

    @nn.compact
    def logits(self, hidden: Float[Array, "*batch width"]) -> Float[Array, "*batch outputs"]:
        if self.tied:
            table: Array = self.variables["params"]["encoder"]["embedding"]
            logits = jnp.einsum("...w,vw->...v", hidden, table.astype(hidden.dtype))
        else:
            logits = products.dense(self.outputs, self.spec.dtype, "head")(hidden)
        logits = logits.astype(jnp.float32)
        return self.logit_cap * jnp.tanh(logits / self.logit_cap) if self.logit_cap else logits

    @nn.nowrap
    def total_nats(
        self,
        params: Any,
        hidden: Float[Array, "batch time width"],
        targets: Int[Array, "batch time"],
    ) -> Array:
        """The cross-entropy, summed over the targets that aren't negative.

        The logits are made for a few tokens at a time, and made again in the backward pass.
        """

        def of_part(part: tuple[Array, Array]) -> Array:
            logits, targets = self.apply({"params": params}, part[0], method="logits"), part[1]
            nats = optax.softmax_cross_entropy_with_integer_labels(logits, jnp.maximum(targets, 0))
            return nats.sum(where=targets >= 0)

        # Each part reads the whole head, so very small ones would be slow.
        rows = max(_LOGITS_AT_ONCE // self.outputs, min(self.width, 1024))
        (batch, time), shards = targets.shape, sharding.batch_shards()
        if (count := min(math.ceil(targets.size / shards / rows), time)) == 1:
            return of_part((hidden, targets))
        padding = (0, 0), (0, -time % count)
        padded = jnp.pad(hidden, (*padding, (0, 0))), jnp.pad(targets, padding, constant_values=-1)
        parts = tuple(x.reshape(batch, count, -1, *x.shape[2:]).swapaxes(0, 1) for x in padded)
        return lax.map(jax.checkpoint(of_part), parts).sum()

    @nn.nowrap
    def _block(self, kind: str) -> Any:
        if kind == "recurrent":
            return RecurrentBlock(self.spec, parent=None)
        may_use_cudnn = self.spec.implementation not in ("xla", "reference", "associative")
        return Attention(
            self.width, self.heads, self.window, self.spec.dtype, may_use_cudnn, parent=None
        )
