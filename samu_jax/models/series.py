"""A model that maps a whole series, or each of its steps, to class logits or to a number."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from samu_jax.cells import RNN, Bidirectional
from samu_jax.models import products
from samu_jax.models.filter_bank import FilterBank
from samu_jax.models.registry import CellSpec

_BANKS_SHARE = 2 / 3  # Of the logits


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


def _on_their_own_scale(x: Array, lengths: Array) -> Array:
    """Each series' shape, the shape of its changes, and the log of its size."""
    is_real = (jnp.arange(x.shape[1])[None] < lengths[:, None])[..., None]
    x = jnp.where(is_real, x - x[:, :1], 0)  # A constant series then has no rounding error.
    parts = x - x.mean(1, keepdims=True, where=is_real), jnp.diff(x, axis=1, prepend=x[:, :1])
    sizes = [jnp.sqrt(jnp.mean(p**2, 1, keepdims=True, where=is_real) + 1e-12) for p in parts]
    size = jnp.broadcast_to(jnp.log(sizes[0]) / 3, x.shape)
    return jnp.concatenate([parts[0] / sizes[0], parts[1] / sizes[1], size], axis=-1)


def cropped(inputs: Array, lengths: Array, most: float, key: Array) -> Array:
    """Cuts up to this share off each end of each series, and stretches the rest to its length."""
    # One end in three stays whole, since a class may show only there.
    start, end = most * jax.random.uniform(key, (2, len(lengths), 1), minval=-0.5).clip(0)
    last = lengths[:, None] - 1
    places = jnp.minimum(start * last + (1 - start - end) * jnp.arange(inputs.shape[1])[None], last)
    before = places.astype(int)
    low, high = (
        jnp.take_along_axis(inputs, i[..., None], 1) for i in (before, (before + 1).clip(max=last))
    )
    return low + (places - before)[..., None] * (high - low)


class SeriesModel(nn.Module):
    """An encoder, residual recurrent layers, mean and max pooling, and a linear head.

    Attributes:
        stride: The encoder is a convolution four strides wide; with 0, it is linear in each step.
        vocabularies: For each of the first features, which are token ids, how many there are.
        per_step: Gives outputs for each token, in place of pooling them.
        channels: How many of the first features are measurements, for the next two.
        own_scale: The encoder also gets each series standardised by itself.
        filters: The size of a `FilterBank`, whose logits join the layers' when not training.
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
    channels: int = 0
    own_scale: bool = False
    filters: int = 0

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
        outputs = self._through_layers(inputs, lengths, train)
        if train or not self.filters:
            return outputs
        bank = FilterBank(self.filters, self.outputs, name="bank")
        return outputs + _BANKS_SHARE * (bank(inputs[..., : self.channels], lengths) - outputs)

    @nn.nowrap
    def _through_layers(self, inputs: Array, lengths: Array, train: bool) -> Array:
        if self.vocabularies:
            inputs = self._embedded(inputs)
        if self.own_scale:
            own = _on_their_own_scale(inputs[..., : self.channels], lengths)
            inputs = jnp.concatenate([jnp.arcsinh(inputs), own], axis=-1)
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
