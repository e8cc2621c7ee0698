"""Selective copying. `memory.name` picks `induction_heads` or `adding` in its place."""

from ml_collections import ConfigDict

from samu_jax.training import memory_config


def get_config() -> ConfigDict:
    return memory_config()
