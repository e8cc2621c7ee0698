"""Griffin's Real-Gated Linear Recurrent Unit."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.typing import Dtype
from jax import lax
from jaxtyping import Array, Float

from samu_jax import ops
from samu_jax.cells.base import LinearCell
from samu_jax.ops import arguments

_GATE_SHARPNESS = 8.0
_STEEPEST_SQRT = 1000.0
_STARTING_RADII = (0.9, 0.999)


class RGLRUCarry(NamedTuple):
    """The state, and whether its segment has begun: a first token is written unscaled."""

    state: Float[Array, "*batch features"]
    started: Float[Array, "*batch"]  # 0 or 1; a float, so that `jax.grad` takes the carry.


@jax.custom_jvp
def _sqrt_of_bounded_slope(x: Array) -> Array:
    return jnp.sqrt(x)


_sqrt_of_bounded_slope.defjvps(
    lambda dx, _, x: dx * 0.5 * lax.rsqrt(jnp.maximum(x, 0.25 / _STEEPEST_SQRT**2))
)


def _a_param_init(key: Array, shape: tuple[int, ...], dtype: Dtype) -> Array:
    low, high = (radius**2 for radius in _STARTING_RADII)
    rate = -0.5 * jnp.log(jax.random.uniform(key, shape, jnp.float32, low, high))
    return jnp.log(jnp.expm1(rate)).astype(dtype)  # The inverse of softplus.


class _BlockDiagonal(nn.Module):
    """A gate's logits, in the input's dtype."""

    num_blocks: int
    param_dtype: Dtype

    @nn.compact
    def __call__(self, x: Array) -> Array:
        blocks, size = self.num_blocks, x.shape[-1] // self.num_blocks
        normal = nn.initializers.normal(x.shape[-1] ** -0.5)
        w = self.param("w", normal, (blocks, size, size), self.param_dtype)
        b = self.param("b", nn.initializers.zeros, (blocks, size), self.param_dtype)
        by_block = x.reshape(*x.shape[:-1], blocks, size)
        y = jnp.einsum("...hi,hij->...hj", by_block, w.astype(x.dtype)).reshape(x.shape)
        # XLA moves the block axis first for this product. Without the barrier it fuses the gates'
        # arithmetic into those transposes, and the whole cell takes twice as long on a CPU.
        y = lax.optimization_barrier(y)
        return y + lax.broadcast_to_rank(b.astype(x.dtype).ravel(), y.ndim)


@jax.checkpoint  # Cheap to recompute, and it would keep several arrays of the states' size.
def _write_and_decay(
    x: Array, input_logits: Array, a_logits: Array, a_param: Array, is_first: Array
) -> tuple[Array, Array]:
    """The terms of the scan, in `a_param`'s dtype."""
    x, input_logits, a_logits = (v.astype(a_param.dtype) for v in (x, input_logits, a_logits))
    rate = lax.broadcast_to_rank(_GATE_SHARPNESS * nn.softplus(a_param), x.ndim)
    log_a = -rate * nn.sigmoid(a_logits)
    scale = arguments.select(is_first, 1, _sqrt_of_bounded_slope(-jnp.expm1(2 * log_a)))
    return scale * nn.sigmoid(input_logits) * x, jnp.exp(log_a)


class RGLRUCell(LinearCell):
    """The Real-Gated Linear Recurrent Unit of Griffin (De et al. 2024).

    ::

        a[t] = exp(-8 sigmoid(a_gate(x[t])) softplus(a_param))
        h[t] = a[t] h[t-1] + sqrt(1 - a[t]^2) sigmoid(input_gate(x[t])) x[t]

    On a segment's first token a is 0 and the square root is 1. The parameter tree is that of
    RecurrentGemma's `RGLRU` layer, so its weights load as they are. That layer rounds the decay
    to the activations' dtype; this one keeps it in float32.

    >>> cell, xs = RGLRUCell(features=8, num_blocks=2), jnp.ones((2, 5, 8))
    >>> carry = cell.initialize_carry(None, (2, 8))
    >>> params = cell.init(jax.random.key(0), carry, xs[:, 0])
    >>> carry, ys = cell.apply(params, carry, xs, method="scan")
    >>> ys.shape
    (2, 5, 8)

    Attributes:
        features: The width of the input, the state and the output.
        num_blocks: The diagonal blocks of each gate's matrix; it divides `features`.
    """

    features: int
    num_blocks: int = 1

    def __post_init__(self) -> None:
        if self.features < 1:
            raise ValueError(f"features is {self.features}, but must be at least 1")
        if self.num_blocks < 1 or self.features % self.num_blocks:
            raise ValueError(
                f"num_blocks is {self.num_blocks}, but must divide the {self.features} features"
            )
        super().__post_init__()

    @property
    def state_size(self) -> int:
        return self.features

    @nn.nowrap
    def initialize_carry(self, rng: Array | None, input_shape: tuple[int, ...]) -> RGLRUCarry:
        state = super().initialize_carry(rng, input_shape)
        return RGLRUCarry(state, jnp.zeros_like(state[..., 0]))

    @nn.nowrap
    def carry_from_state(self, state: Array) -> RGLRUCarry:
        state = super().carry_from_state(state)
        return RGLRUCarry(state, jnp.ones_like(state[..., 0]))

    @nn.nowrap
    def state_of(self, carry: RGLRUCarry) -> Array:
        return carry.state

    @nn.nowrap
    def _check_features(self, x: Array) -> None:
        arguments.check_shape("the input", x, (*x.shape[:-1], self.features), "for this cell")

    @nn.compact
    def _sequence(
        self, carry: RGLRUCarry, xs: Array, reset: Array | None, mask: Array | None
    ) -> tuple[RGLRUCarry, Array]:
        a_param = self.param("a_param", _a_param_init, (self.features,), self.param_dtype)
        dtype = self._output_dtype(xs, a_param)
        wide = arguments.state_dtype(dtype, a_param)
        xs = xs.astype(dtype)
        input_logits = _BlockDiagonal(self.num_blocks, self.param_dtype, name="input_gate")(xs)
        a_logits = _BlockDiagonal(self.num_blocks, self.param_dtype, name="a_gate")(xs)

        is_real = jnp.ones(xs.shape[:-1], bool) if mask is None else mask
        is_first = is_real & (jnp.cumsum(is_real, axis=-1) == 1) & (carry.started == 0)[..., None]
        reset = is_first if reset is None else reset | is_first

        write, decay = _write_and_decay(xs, input_logits, a_logits, a_param.astype(wide), reset)
        states, state = ops.real_scan(write, decay, carry.state, reset, mask, self.implementation)
        started = jnp.where(is_real.any(axis=-1), 1, carry.started)
        return RGLRUCarry(state, started), states.astype(dtype)
