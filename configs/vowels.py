"""Tell nine speakers apart on the bundled JapaneseVowels."""

from ml_collections import ConfigDict

from samu_jax.training import series_config


def get_config() -> ConfigDict:
    config = series_config()
    config.data.train = "bundled:JapaneseVowels_TRAIN.ts"
    config.data.test = "bundled:JapaneseVowels_TEST.ts"
    config.steps = 600
    config.eval_every = 25
    config.model.dropout = 0.4  # Chosen by benchmarks/vowels_settings.py.
    return config
