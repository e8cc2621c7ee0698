"""The formulas' arguments: float64 and checked, unless JAX is tracing them."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Numbers = Any  # A number or an array, of NumPy or of JAX


def checked(
    name: str, value: Numbers, requirement: str = "finite", holds: Callable = np.isfinite
) -> Numbers:
    if isinstance(value, jax.core.Tracer):
        return value
    if np.iscomplexobj(value):
        raise ValueError(f"{name} is complex, but must be real")
    value = np.asarray(value, np.float64)
    if (wrong := value[~holds(value)]).size:
        raise ValueError(f"{name} holds {wrong[0]}, but must be {requirement}")
    return value


def library_of(*values: Numbers) -> ModuleType:
    return jnp if any(isinstance(value, jax.core.Tracer) for value in values) else np
