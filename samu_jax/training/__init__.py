"""Training, evaluating and using a model, as functions of a config and a run folder."""

from samu_jax.errors import NonFiniteError
from samu_jax.training.config_files import load_config
from samu_jax.training.evaluation import evaluate
from samu_jax.training.loop import train
from samu_jax.training.saved_run import Run, load
from samu_jax.training.settings import Setting
from samu_jax.training.supervised import Supervised
from samu_jax.training.tasks import PPO, Forecast, Memory, Series, Stream, Text

forecast_config = Forecast.default_config
memory_config = Memory.default_config
ppo_config = PPO.default_config
series_config = Series.default_config
stream_config = Stream.default_config
text_config = Text.default_config

__all__ = [
    "NonFiniteError",
    "Run",
    "Setting",
    "Supervised",
    "evaluate",
    "forecast_config",
    "load",
    "load_config",
    "memory_config",
    "ppo_config",
    "series_config",
    "stream_config",
    "text_config",
    "train",
]
