"""Supervised data: file readers, generated tasks, and the arrays that models take."""

from samu_jax.data.encoding import Encoded, Encoding
from samu_jax.data.layout import Expectation, Layout
from samu_jax.data.series import Series, SeriesSet
from samu_jax.data.sources import read_series
from samu_jax.data.splits import batch_indices, hold_out

__all__ = [
    "Encoded",
    "Encoding",
    "Expectation",
    "Layout",
    "Series",
    "SeriesSet",
    "batch_indices",
    "hold_out",
    "read_series",
]
