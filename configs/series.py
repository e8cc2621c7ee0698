"""Classification or regression of your own files: set `data.train`, and `data.test` if you have it.

One recipe for every data set, chosen on training files alone. docs/results.md has its scores.
"""

from ml_collections import ConfigDict

from samu_jax.training import series_config


def get_config() -> ConfigDict:
    config = series_config()
    config.steps = 3000
    config.data.validation_fraction = 0.0  # A fixed recipe has nothing to choose.
    config.data.differences = True
    config.model.stride = 2
    config.model.width, config.model.state_size = 48, 64
    config.model.dropout = 0.4
    config.model.filters, config.model.own_scale, config.model.crop = 6144, True, 0.1
    return config
