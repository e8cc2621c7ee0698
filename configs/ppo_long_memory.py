"""Name the card from 31 steps ago. The memory is long, but each reward is immediate."""

from ml_collections import ConfigDict

from samu_jax.training import ppo_config


def get_config() -> ConfigDict:
    config = ppo_config()
    config.env.difficulty = "medium"
    config.steps = 700
    config.model.r_min, config.model.r_max = 0.9, 0.999  # Modes that outlast the delay
    config.ppo.rollout = 104  # About an episode
    config.ppo.discount, config.ppo.gae_lambda = 0.9, 0.5  # Later rewards are only noise here.
    return config
