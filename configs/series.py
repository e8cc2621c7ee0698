"""Classification or regression of your own `.ts` files: set `data.train` and `data.test`."""

from ml_collections import ConfigDict

from samu_jax.training import series_config


def get_config() -> ConfigDict:
    return series_config()
