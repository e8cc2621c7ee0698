"""Models that are built around any of the cells."""

from samu_jax.models.agent import Agent
from samu_jax.models.forecaster import Forecaster
from samu_jax.models.generation import generate
from samu_jax.models.hawk import Hawk
from samu_jax.models.recurrent_block import RecurrentBlock
from samu_jax.models.recurrentgemma import load_recurrentgemma
from samu_jax.models.registry import CELLS, CellEntry, CellSpec
from samu_jax.models.series import SeriesModel
from samu_jax.models.stream import StreamModel

__all__ = [
    "CELLS",
    "Agent",
    "CellEntry",
    "CellSpec",
    "Forecaster",
    "Hawk",
    "RecurrentBlock",
    "SeriesModel",
    "StreamModel",
    "generate",
    "load_recurrentgemma",
]
