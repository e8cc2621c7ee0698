"""Forecasts each channel from its own past."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from samu_jax.models import products
from samu_jax.models.registry import CellSpec
from samu_jax.models.series import RecurrentLayer


class Forecaster(nn.Module):
    """A linear map of the context, and recurrent layers that learn what it leaves.

    The map is fitted by least squares. The layers' head starts at zero.

    Attributes:
        stride: The steps of the context that make one token.
    """

    spec: CellSpec
    horizon: int
    width: int
    layers: int
    dropout: float = 0.0
    stride: int = 1

    @property
    def state_bytes(self) -> int:
        return self.layers * self.spec.state_bytes

    @nn.nowrap
    def tokens(self, context: int) -> int:
        return -(-context // self.stride)

    @nn.compact
    def __call__(
        self, context: Float[Array, "batch time"], train: bool = False
    ) -> tuple[Float[Array, "batch horizon"], Float[Array, "batch horizon"]]:
        """Returns the forecast, and the linear map's alone."""
        batch, time = context.shape
        level = context.mean(axis=1, keepdims=True)
        spread = jnp.sqrt(context.var(axis=1, keepdims=True) + 1e-5)
        weights = self.param("linear", nn.initializers.zeros, (time, self.horizon))
        linear = level + jnp.dot(context - level, weights, precision="highest")

        tokens = self.tokens(time)
        shape = jnp.pad((context - level) / spread, ((0, 0), (tokens * self.stride - time, 0)))
        x = products.dense(self.width, self.spec.dtype, "encoder")(shape.reshape(batch, tokens, -1))
        # What a nonlinear system does next depends on where it is, as well as on the shape.
        size = jnp.arcsinh(jnp.concatenate([level, spread], axis=1))
        x += nn.Dense(self.width, use_bias=False, kernel_init=nn.initializers.zeros, name="size")(
            size
        )[:, None]
        for index in range(self.layers):
            x = RecurrentLayer(self.spec, False, self.dropout, name=f"layer_{index}")(
                x, None, train
            )
        last = nn.LayerNorm(dtype=jnp.float32, name="norm")(x[:, -1])
        rest = nn.Dense(self.horizon, kernel_init=nn.initializers.zeros, name="head")(last)
        return linear + spread * rest, linear
