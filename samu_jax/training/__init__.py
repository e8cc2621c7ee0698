"""Training and evaluation, as functions of a config and a run folder."""

from samu_jax.training.config import load_config
from samu_jax.training.evaluation import evaluate
from samu_jax.training.loop import NonFiniteError, train
from samu_jax.training.tasks.memory import memory_config
from samu_jax.training.tasks.ppo import ppo_config
from samu_jax.training.tasks.series import series_config
from samu_jax.training.tasks.stream import stream_config
from samu_jax.training.tasks.text import text_config

__all__ = [
    "NonFiniteError",
    "evaluate",
    "load_config",
    "memory_config",
    "ppo_config",
    "series_config",
    "stream_config",
    "text_config",
    "train",
]
