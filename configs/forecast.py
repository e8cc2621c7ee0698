"""Forecast every channel of one table of dated rows: set `data.train` and `data.horizon`."""

from ml_collections import ConfigDict

from samu_jax.training import forecast_config


def get_config() -> ConfigDict:
    return forecast_config()
