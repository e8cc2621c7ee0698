"""Supervised data: file readers, and the arrays that models take."""

from samu_jax.data.encoding import Encoded, Encoding
from samu_jax.data.series import Series, SeriesSet
from samu_jax.data.sources import read_series
from samu_jax.data.splits import batch_indices, hold_out

__all__ = ["Encoded", "Encoding", "Series", "SeriesSet", "batch_indices", "hold_out", "read_series"]
