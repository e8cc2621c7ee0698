"""How an observation becomes the flat float32 vector that an agent keeps.

`xp` is `numpy` on the host and `jax.numpy` in compiled code. `batch` is the leading axes' shape.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any, Protocol

import jax
import numpy as np

Shape = tuple[int, ...]


class Part(Protocol):
    """One array of an observation."""

    @property
    def shape(self) -> Shape:
        """As the agent sees it."""
        ...

    def flatten(self, value: Any, batch: Shape, xp: ModuleType) -> Any:
        """Returns [*batch, size], or raises a ValueError that says what doesn't fit."""
        ...


@dataclasses.dataclass(frozen=True)
class Numbers:
    shape: Shape
    dtype: Any = np.float32

    def flatten(self, value: Any, batch: Shape, xp: ModuleType) -> Any:
        value = _rows(xp.asarray(value), batch, self.shape)
        if value.dtype == self.dtype == np.float32:  # The usual case, in a simulator's every step
            return value
        dtype = self.dtype if xp is np else jax.dtypes.canonicalize_dtype(self.dtype)
        with np.errstate(invalid="ignore", over="ignore"):
            cast = value.astype(dtype).astype(np.float32)
        # A cast to integers would hide a NaN.
        return cast if value.dtype == dtype else xp.where(xp.isfinite(value), cast, np.nan)


class Categories:
    """Whole numbers, each one of `sizes` from `start` up, which the agent sees one-hot."""

    def __init__(self, sizes: Any, start: Any = 0) -> None:
        self._raw_shape, counts = np.shape(sizes), np.ravel(sizes).tolist()
        self._owners = np.repeat(np.arange(len(counts)), counts)
        starts = np.broadcast_to(start, self._raw_shape).ravel().astype(np.int64)
        self._values = starts[self._owners] + np.concatenate([np.arange(n) for n in counts])
        self.shape: Shape = self._values.shape

    def flatten(self, value: Any, batch: Shape, xp: ModuleType) -> Any:
        value = _rows(xp.asarray(value), batch, self._raw_shape)
        one_hot = value[..., self._owners] == xp.broadcast_to(self._values, batch + self.shape)
        if xp is np and one_hot.sum() != value.size:
            raise ValueError(f"{value.squeeze().tolist()} is out of range")
        return one_hot.astype(np.float32)


@dataclasses.dataclass(frozen=True, eq=False)
class Observations:
    """The layout of an environment's observations.

    Attributes:
        parts: A pytree of `Part`s, whose leaves are in the flat vector's order.
        values_of: From an observation, the value of each part.
    """

    parts: Any
    values_of: Callable[[Any], list] = jax.tree.leaves

    @functools.cached_property
    def listed(self) -> list[Part]:
        return jax.tree.leaves(self.parts)

    @property
    def size(self) -> int:
        return sum(math.prod(part.shape) for part in self.listed)

    def flatten(self, observation: Any, batch: Shape = (), xp: ModuleType = np) -> Any:
        """Returns [*batch, size], or raises a ValueError that says what doesn't fit."""
        parts = self.listed
        try:
            values = self.values_of(observation)
            if len(values) != len(parts):
                raise ValueError(f"it has {len(values)} arrays, not {len(parts)}")
            flat = [part.flatten(x, batch, xp) for part, x in zip(parts, values, strict=True)]
        except (LookupError, TypeError) as error:
            raise ValueError(f"{type(error).__name__}: {error}") from error
        return xp.concatenate(flat, axis=-1)

    def unflatten(self, flat: Any) -> Any:
        """From [..., size], a pytree of [..., *part.shape]. Categories stay one-hot."""
        parts, layout = jax.tree.flatten(self.parts)
        values, end = [], 0
        for part in parts:
            start, end = end, end + math.prod(part.shape)
            values.append(flat[..., start:end].reshape(flat.shape[:-1] + part.shape))
        return jax.tree.unflatten(layout, values)


def _rows(value: Any, batch: Shape, shape: Shape) -> Any:
    """Returns [*batch, size]. A scalar may stand for a vector of one, as it often does."""
    own, size = value.shape[len(batch) :], math.prod(shape)
    fits = own == shape if len(own) == len(shape) else math.prod(own) == size
    if value.shape[: len(batch)] != batch or not fits:
        raise ValueError(f"its shape is {value.shape}, not {batch + shape}")
    return value.reshape(*batch, size)
