"""A model that maps a whole series to class logits or to a number."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from samu_jax.cells import RNN, Bidirectional
from samu_jax.models.registry import CellSpec


class RecurrentLayer(nn.Module):
    """`x + GLU(dropout(cell(norm(x))))`."""

    spec: CellSpec
    bidirectional: bool
    dropout: float

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch time width"], mask: Bool[Array, "batch time"], train: bool
    ) -> Float[Array, "batch time width"]:
        def direction(name: str) -> RNN:
            return RNN(self.spec.build(name))

        dtype = self.spec.dtype
        y = nn.LayerNorm(dtype=dtype, name="norm")(x)
        if self.spec.input_size:
            y = nn.Dense(self.spec.input_size, dtype=dtype, name="to_cell")(y)
        rnn = direction("forward")
        y = (Bidirectional(rnn, direction("backward")) if self.bidirectional else rnn)(y, mask=mask)
        y = nn.Dropout(self.dropout, deterministic=not train, name="dropout")(y)
        return x + nn.glu(nn.Dense(2 * x.shape[-1], dtype=dtype, name="glu")(y))


class SeriesModel(nn.Module):
    """A linear encoder, residual recurrent layers, mean and max pooling, and a linear head."""

    spec: CellSpec
    outputs: int
    width: int
    layers: int
    bidirectional: bool = False
    dropout: float = 0.0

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
    ) -> Float[Array, "batch outputs"]:
        mask = jnp.arange(inputs.shape[1])[None] < lengths[:, None]
        x = nn.Dense(self.width, dtype=self.spec.dtype, name="encoder")(inputs)
        for index in range(self.layers):
            layer = RecurrentLayer(
                self.spec, self.bidirectional, self.dropout, name=f"layer_{index}"
            )
            x = layer(x, mask, train)
        x, is_real = nn.LayerNorm(dtype=jnp.float32, name="norm")(x), mask[..., None]
        pooled = x.mean(axis=1, where=is_real), x.max(axis=1, where=is_real, initial=-jnp.inf)
        return nn.Dense(self.outputs, name="head")(jnp.concatenate(pooled, axis=-1))
