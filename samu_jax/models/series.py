"""A model that maps a whole series, or each of its steps, to class logits or to a number."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from samu_jax.cells import RNN, Bidirectional
from samu_jax.models import products
from samu_jax.models.registry import CellSpec


class RecurrentLayer(nn.Module):
    """`x + GLU(dropout(cell(norm(x))))`."""

    spec: CellSpec
    bidirectional: bool
    dropout: float

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "batch time width"],
        mask: Bool[Array, "batch time"] | None,
        train: bool,
    ) -> Float[Array, "batch time width"]:
        def direction(name: str) -> RNN:
            return RNN(self.spec.build(name))

        dtype = self.spec.dtype
        y = nn.LayerNorm(dtype=dtype, name="norm")(x)
        if self.spec.input_size:
            y = products.dense(self.spec.input_size, dtype, "to_cell")(y)
        rnn = direction("forward")
        y = (Bidirectional(rnn, direction("backward")) if self.bidirectional else rnn)(y, mask=mask)
        y = nn.Dropout(self.dropout, deterministic=not train, name="dropout")(y)
        return x + nn.glu(products.dense(2 * x.shape[-1], dtype, "glu")(y))


def _windows(inputs: Array, lengths: Array, stride: int) -> Array:
    """Each stride's steps with one stride's before and two after, as one token's features."""
    batch, time, _ = inputs.shape
    inputs = jnp.where(jnp.arange(time)[None, :, None] < lengths[:, None, None], inputs, 0)
    tokens = -(-time // stride)
    padded = jnp.pad(inputs, ((0, 0), (stride, (tokens + 2) * stride - time), (0, 0)))
    strides = padded.reshape(batch, tokens + 3, -1)
    return jnp.concatenate([strides[:, i : i + tokens] for i in range(4)], axis=-1)


class SeriesModel(nn.Module):
    """An encoder, residual recurrent layers, mean and max pooling, and a linear head.

    Attributes:
        stride: The encoder is a convolution four strides wide; with 0, it is linear in each step.
        vocabularies: For each of the first features, which are token ids, how many there are.
        per_step: Gives outputs for each token, in place of pooling them.
    """

    spec: CellSpec
    outputs: int
    width: int
    layers: int
    bidirectional: bool = False
    dropout: float = 0.0
    stride: int = 0
    vocabularies: tuple[int, ...] = ()
    per_step: bool = False

    @nn.nowrap
    def tokens(self, length: Any) -> Any:
        """How many the cells see of a series this long."""
        return -(-length // (self.stride or 1))

    @property
    def state_bytes(self) -> int:
        """The state that one series carries, over all layers and directions."""
        return self.layers * (2 if self.bidirectional else 1) * self.spec.state_bytes

    @nn.compact
    def __call__(
        self,
        inputs: Float[Array, "batch time features"],
        lengths: Int[Array, " batch"],
        train: bool = False,
    ) -> Float[Array, "batch *time outputs"]:
        if self.vocabularies:
            inputs = self._embedded(inputs)
        if self.stride:
            inputs = _windows(inputs, lengths, self.stride)
        mask = jnp.arange(inputs.shape[1])[None] < self.tokens(lengths)[:, None]
        x = products.dense(self.width, self.spec.dtype, "encoder")(inputs)
        for index in range(self.layers):
            layer = RecurrentLayer(
                self.spec, self.bidirectional, self.dropout, name=f"layer_{index}"
            )
            x = layer(x, mask, train)
        x, is_real = nn.LayerNorm(dtype=jnp.float32, name="norm")(x), mask[..., None]
        if self.per_step:
            return nn.Dense(self.outputs, name="head")(x)
        # By its place. `max` finds its gradient by comparing values, which XLA may have computed
        # twice with different rounding, and the gradient is then lost.
        peak = jnp.where(is_real, x, -jnp.inf).argmax(axis=1, keepdims=True)
        pooled = x.mean(axis=1, where=is_real), jnp.take_along_axis(x, peak, 1)[:, 0]
        return nn.Dense(self.outputs, name="head")(jnp.concatenate(pooled, axis=-1))

    @nn.nowrap
    def _embedded(self, inputs: Array) -> Array:
        unit = nn.initializers.normal(1.0)
        vectors = [
            nn.Embed(size, self.width, embedding_init=unit, name=f"tokens_{i}")(
                inputs[..., i].astype(int)
            )
            for i, size in enumerate(self.vocabularies)
        ]
        return jnp.concatenate([*vectors, inputs[..., len(vectors) :]], axis=-1)
