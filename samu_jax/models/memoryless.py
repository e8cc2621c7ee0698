"""The control: a layer that stands where a cell would, and remembers nothing."""

import flax.linen as nn
from flax.typing import Dtype
from jax import Array

from samu_jax.cells.base import ScanningCell
from samu_jax.ops import arguments


class MemorylessCell(ScanningCell):
    """`relu(dense(x))`, which is SAMU with its modes' radii at zero, plus a bias."""

    features: int
    dtype: Dtype | None = None

    @nn.nowrap
    def initialize_carry(self, rng: Array | None, input_shape: tuple[int, ...]) -> tuple[()]:
        return ()

    @nn.compact
    def _sequence(
        self, carry: tuple[()], xs: Array, reset: Array | None, mask: Array | None, **sides: Array
    ) -> tuple[tuple[()], Array]:
        ys = nn.relu(nn.Dense(self.features, dtype=self.dtype, name="dense")(xs))
        return carry, arguments.zero_padding(mask, ys)
