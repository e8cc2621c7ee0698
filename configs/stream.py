"""Recall a cue from eight chunks ago. With `credit=backprop` the gradient never reaches it."""

from ml_collections import ConfigDict

from samu_jax.training import stream_config


def get_config() -> ConfigDict:
    return stream_config()
