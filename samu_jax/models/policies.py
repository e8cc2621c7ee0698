"""Distributions over actions. An action is a flat vector, and zero noise gives the likeliest."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


class Categorical(NamedTuple):
    """Independent choices."""

    logits: tuple[Float[Array, "*batch options"], ...]

    def sample(self, noise: Float[Array, "*batch all_options"]) -> Int[Array, "*batch choices"]:
        """With Gumbel noise."""
        choices, start = [], 0
        for logits in self.logits:
            end = start + logits.shape[-1]
            choices.append(jnp.argmax(logits + noise[..., start:end], axis=-1))
            start = end
        return jnp.stack(choices, axis=-1).astype(jnp.int32)

    def log_probability(self, action: Int[Array, "*batch choices"]) -> Float[Array, "*batch"]:
        terms = (
            (jax.nn.log_softmax(x) * jax.nn.one_hot(action[..., i], x.shape[-1])).sum(axis=-1)
            for i, x in enumerate(self.logits)
        )
        return sum(terms, jnp.zeros(()))

    def entropy(self) -> Float[Array, "*batch"]:
        logs = map(jax.nn.log_softmax, self.logits)
        return -sum(((jnp.exp(x) * x).sum(axis=-1) for x in logs), jnp.zeros(()))


class Gaussian(NamedTuple):
    """Independent real numbers."""

    mean: Float[Array, "*batch size"]
    log_scale: Float[Array, "*batch size"]

    def sample(self, noise: Float[Array, "*batch size"]) -> Float[Array, "*batch size"]:
        """With standard normal noise."""
        return self.mean + jnp.exp(self.log_scale) * noise

    def log_probability(self, action: Float[Array, "*batch size"]) -> Float[Array, "*batch"]:
        return jax.scipy.stats.norm.logpdf(action, self.mean, jnp.exp(self.log_scale)).sum(axis=-1)

    def entropy(self) -> Float[Array, "*batch"]:
        return (self.log_scale + 0.5 * math.log(2 * math.pi * math.e)).sum(axis=-1)


Distribution = Categorical | Gaussian
