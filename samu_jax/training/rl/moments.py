"""Running means and variances."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

_MOST_DEVIATIONS = 10.0


class Moments(NamedTuple):
    seen: Array
    mean: Array
    variance: Array

    @classmethod
    def start(cls, shape: tuple[int, ...]) -> "Moments":
        return cls(jnp.zeros(()), jnp.zeros(shape), jnp.ones(shape))

    def including(self, values: Array) -> "Moments":
        """`values` may have any leading axes."""
        axes = tuple(range(values.ndim - self.mean.ndim))
        count = values.size // self.mean.size
        share, shift = count / (self.seen + count), values.mean(axes) - self.mean
        variance = (1 - share) * (self.variance + share * shift**2) + share * values.var(axes)
        return Moments(self.seen + count, self.mean + share * shift, variance)

    def standardize(self, values: Array) -> Array:
        mean, variance = (lax.broadcast_to_rank(x, values.ndim) for x in self[1:])
        deviations = (values - mean) * lax.rsqrt(variance + 1e-8)
        return jnp.clip(deviations, -_MOST_DEVIATIONS, _MOST_DEVIATIONS)

    @property
    def root_mean_square(self) -> Array:
        return jnp.sqrt(self.mean**2 + self.variance + 1e-16)
