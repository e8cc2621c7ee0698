"""The cells, the layers and `RealTime` as NNX modules, on the same code as the Linen ones."""

from samu_jax.nnx.cells import (
    LinearCell,
    LRUCell,
    MinGRUCell,
    RealTime,
    RGLRUCell,
    RTUCell,
    SAMUCell,
)
from samu_jax.nnx.rnn import RNN, Bidirectional

__all__ = [
    "RNN",
    "Bidirectional",
    "LRUCell",
    "LinearCell",
    "MinGRUCell",
    "RGLRUCell",
    "RTUCell",
    "RealTime",
    "SAMUCell",
]
