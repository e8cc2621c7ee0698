"""A byte-level language model of any file: set `data.train`. The last tenth is the test data."""

from ml_collections import ConfigDict

from samu_jax.training import text_config


def get_config() -> ConfigDict:
    return text_config()
