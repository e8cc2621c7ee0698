"""Induction heads at the size of Griffin's experiment (De et al. 2024). See docs/results.md."""

from ml_collections import ConfigDict

from samu_jax.training import memory_config


def get_config() -> ConfigDict:
    config = memory_config()
    config.memory.name, config.memory.length = "induction_heads", 256
    config.memory.test_lengths, config.memory.examples = "1024,4096,16384,65536", 128
    config.model.layers, config.model.width = 5, 64
    config.model.state_size, config.model.expansion = 96, 3
    config.steps, config.batch_size, config.eval_every = 3000, 8, 500
    config.optimizer.learning_rate = 0.001
    return config
