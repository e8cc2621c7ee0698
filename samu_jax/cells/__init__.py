"""Flax cells, and the layers that run them over time."""

from samu_jax.cells import initializers
from samu_jax.cells.base import LinearCell
from samu_jax.cells.lru import LRUCell
from samu_jax.cells.mingru import MinGRUCell
from samu_jax.cells.real_time import RealTime, RealTimeCarry
from samu_jax.cells.rglru import RGLRUCarry, RGLRUCell
from samu_jax.cells.rnn import RNN, Bidirectional
from samu_jax.cells.samu import RTUCell, SAMUCell
from samu_jax.cells.tracers import ChannelTracer

__all__ = [
    "RNN",
    "Bidirectional",
    "ChannelTracer",
    "LRUCell",
    "LinearCell",
    "MinGRUCell",
    "RGLRUCarry",
    "RGLRUCell",
    "RTUCell",
    "RealTime",
    "RealTimeCarry",
    "SAMUCell",
    "initializers",
]
