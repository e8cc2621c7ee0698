"""Training and evaluation, as functions of a config and a run folder."""

from samu_jax.training.config import load_config, series_config
from samu_jax.training.loop import NonFiniteError, evaluate, train

__all__ = ["NonFiniteError", "evaluate", "load_config", "series_config", "train"]
