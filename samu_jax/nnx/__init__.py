"""The cells, `RNN` and `Bidirectional` as NNX modules, on the same equations as the Linen ones."""

from samu_jax.nnx.cells import LinearCell, LRUCell, MinGRUCell, RGLRUCell, RTUCell, SAMUCell
from samu_jax.nnx.rnn import RNN, Bidirectional

__all__ = [
    "RNN",
    "Bidirectional",
    "LRUCell",
    "LinearCell",
    "MinGRUCell",
    "RGLRUCell",
    "RTUCell",
    "SAMUCell",
]
