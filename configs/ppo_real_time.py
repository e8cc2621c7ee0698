"""PPO on shuffled single steps, each replayed with its stored state and traces."""

from ml_collections import ConfigDict

from samu_jax.training import ppo_config


def get_config() -> ConfigDict:
    config = ppo_config()
    config.credit = "real_time"
    config.steps, config.ppo.rollout = 100, 64  # Every step of a rollout keeps its traces.
    return config
