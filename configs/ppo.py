"""Recurrent PPO on a task that needs memory: a million steps for each of three seeds."""

from ml_collections import ConfigDict

from samu_jax.training import ppo_config


def get_config() -> ConfigDict:
    return ppo_config()
