"""Models that are built around any of the cells."""

from samu_jax.models.registry import CELLS, CellSpec
from samu_jax.models.series import SeriesModel

__all__ = ["CELLS", "CellSpec", "SeriesModel"]
