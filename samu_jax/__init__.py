"""Linear recurrent cells for JAX and Flax."""

from samu_jax import analysis, ops
from samu_jax.cells import (
    RNN,
    Bidirectional,
    LinearCell,
    LRUCell,
    MinGRUCell,
    RealTime,
    RealTimeCarry,
    RGLRUCarry,
    RGLRUCell,
    RTUCell,
    SAMUCell,
    initializers,
)

__version__ = "0.1.0"

__all__ = [
    "RNN",
    "Bidirectional",
    "LRUCell",
    "LinearCell",
    "MinGRUCell",
    "RGLRUCarry",
    "RGLRUCell",
    "RTUCell",
    "RealTime",
    "RealTimeCarry",
    "SAMUCell",
    "analysis",
    "initializers",
    "ops",
]
