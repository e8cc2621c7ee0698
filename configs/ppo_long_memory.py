"""For a long memory and immediate rewards. As it stands: name the card from 31 steps ago."""

from ml_collections import ConfigDict

from samu_jax.training import ppo_config


def get_config() -> ConfigDict:
    config = ppo_config()
    config.env.difficulty, config.env.count = "medium", 16
    config.total_steps = 7_000_000
    config.eval_every = config.checkpoint_every = 250
    config.model.state_size = 256
    config.ppo.discount, config.ppo.gae_lambda = 0.5, 0.5  # Later rewards are only noise here.
    config.ppo.entropy_weight = 0.001
    return config
