"""A causal depthwise convolution that obeys resets and masks as the cells do."""

import flax.linen as nn
import jax.numpy as jnp
from flax.typing import Dtype
from jaxtyping import Array, Bool, Float

from samu_jax.ops import Implementation, arguments, backends
from samu_jax.ops.requests import Convolution


class CausalConvolution(nn.Module):
    """The carry is the segment's last `taps - 1` real inputs, or zeros where it has fewer."""

    taps: int = 4
    dtype: Dtype | None = None
    implementation: Implementation = "auto"

    @nn.nowrap
    def initialize_carry(self, rng: Array | None, input_shape: tuple[int, ...]) -> Array:
        *batch, features = input_shape
        return jnp.zeros((*batch, self.taps - 1, features), arguments.state_dtype(self.dtype))

    @nn.compact
    def __call__(
        self,
        carry: Float[Array, "*batch taps-1 features"],
        xs: Float[Array, "*batch time features"],
        reset: Bool[Array, "*batch time"] | None = None,
        mask: Bool[Array, "*batch time"] | None = None,
        input_bias: Float[Array, " features"] | None = None,
    ) -> tuple[Array, Array]:
        """Returns the final carry and the outputs. `input_bias` is first added to `xs`."""
        *batch, _, features = xs.shape
        arguments.check_carry(carry, self.initialize_carry(None, (*batch, features)), xs.shape)
        w = self.param("w", nn.initializers.lecun_normal(), (self.taps, features))
        b = self.param("b", nn.initializers.zeros, (features,))
        flags = arguments.token_flags(reset, mask, xs.shape[:-1])
        carry = jnp.asarray(carry, arguments.state_dtype(carry))
        request = Convolution(xs.astype(self.dtype or xs.dtype), carry, w, b, input_bias, *flags)
        ys, carry = backends.run(self.implementation, request)
        return carry, ys
