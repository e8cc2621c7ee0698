"""A model that labels each token of an endless stream."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from samu_jax.cells import RNN
from samu_jax.cells.base import Carry
from samu_jax.models.registry import CellSpec


class StreamModel(nn.Module):
    """The cell, and an MLP head.

    The cell reads one-hot tokens. With no parameters below it, real-time learning is exact for
    the whole model.
    """

    spec: CellSpec
    vocabulary: int
    outputs: int
    width: int
    real_time: bool = False

    @nn.nowrap
    def initialize_carry(self, batch: int) -> Carry:
        return self._cell().initialize_carry(jax.random.key(0), (batch, self._features))

    @nn.compact
    def __call__(
        self, carry: Carry, tokens: Int[Array, "batch time"]
    ) -> tuple[Carry, Float[Array, "batch time outputs"]]:
        # A cell whose input must be as wide as its state gets the code over and over.
        code = jnp.arange(self._features) % self.vocabulary
        xs = (tokens[..., None] == code[None, None]).astype(self.spec.dtype)
        carry, ys = RNN(self._cell("cell"), return_carry=True)(xs, initial_carry=carry)
        hidden = nn.relu(nn.Dense(self.width, dtype=self.spec.dtype, name="hidden")(ys))
        return carry, nn.Dense(self.outputs, dtype=jnp.float32, name="head")(hidden)

    @property
    def _features(self) -> int:
        return self.spec.input_size or self.vocabulary

    @nn.nowrap
    def _cell(self, name: str | None = None) -> nn.RNNCellBase:
        return self.spec.build_real_time(name) if self.real_time else self.spec.build(name)
