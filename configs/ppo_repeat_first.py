"""Name the episode's first card. The modes start slow, and each reward is immediate."""

from ml_collections import ConfigDict

from samu_jax.training import ppo_config


def get_config() -> ConfigDict:
    config = ppo_config()
    config.env.name = "repeat_first"
    config.steps = 900
    config.model.r_min, config.model.r_max, config.model.max_phase = 0.9, 0.999, 0.3
    config.ppo.rollout = 51  # One episode
    config.ppo.discount, config.ppo.gae_lambda = 0.5, 0.5
    return config
