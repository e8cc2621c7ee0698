"""Networks that turn an observation, in its own shape, into features for an agent."""

import dataclasses
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from samu_jax.envs.observations import Observations

_CHANNELS = 16, 32, 32
_LARGEST_UNSTRIDED = 10  # On a board this small, every square may matter.


@dataclasses.dataclass(frozen=True, eq=False)
class Encoder:
    """A module, and the layout that gives a flat observation its own shape again."""

    module: Callable[..., nn.Module]
    observations: Observations

    def __call__(self, flat: Float[Array, "batch time size"]) -> Float[Array, "batch time _"]:
        """Call it inside a compact method. The module sees each step as one row of a batch."""
        rows = jax.lax.collapse(flat, 0, 2)
        features = self.module(name="features")(self.observations.unflatten(rows))
        if getattr(features, "shape", ())[:-1] != rows.shape[:1]:
            found = jax.tree.map(jnp.shape, features)
            raise ValueError(f"it must return [batch, features], but returns {found}")
        return features.reshape(*flat.shape[:2], features.shape[-1])


def is_image(shape: tuple[int, ...]) -> bool:
    return len(shape) >= 2


class ConvEncoder(nn.Module):
    """Three 3×3 convolutions on each image of an observation. Its other parts pass as they are."""

    dtype: str = "float32"

    @nn.compact
    def __call__(self, observation: Any) -> Float[Array, "batch features"]:
        parts = jax.tree.leaves(observation)
        parts = [self._convolved(x) if is_image(x.shape[1:]) else x for x in parts]
        return jnp.concatenate([x.reshape(x.shape[0], -1).astype(self.dtype) for x in parts], 1)

    def _convolved(self, images: Array) -> Array:
        x = _channels_last(images)
        for channels in _CHANNELS:
            strides = [1 if side <= _LARGEST_UNSTRIDED else 2 for side in x.shape[1:3]]
            x = nn.relu(nn.Conv(channels, (3, 3), strides, dtype=self.dtype)(x))
        return x


def _channels_last(images: Array) -> Float[Array, "batch height width channels"]:
    """The picture is the adjacent pair of axes with most pixels. Frames become channels too."""
    shape = images.shape[1:]
    first = 1 + int(np.argmax(np.multiply(shape[:-1], shape[1:])))
    images = jnp.moveaxis(images, (first, first + 1), (1, 2))
    return images.reshape(*images.shape[:3], -1)
