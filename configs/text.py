"""A small language model: set `data.train`. The last tenth is the test data."""

from ml_collections import ConfigDict

from samu_jax.training import text_config


def get_config() -> ConfigDict:
    config = text_config()
    config.steps, config.model.layers = 4000, 3
    config.model.dropout, config.optimizer.weight_decay = 0.1, 0.5  # For about a megabyte
    return config
