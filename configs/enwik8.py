"""The SAMU authors' setting for enwik8, for a GPU: set `data.train` to the unzipped file."""

from ml_collections import ConfigDict

from samu_jax.training import text_config


def get_config() -> ConfigDict:
    config = text_config()
    config.steps, config.batch_size, config.data.length = 3000, 32, 256
    config.data.test_fraction, config.data.validation_fraction = 0.05, 0.05 / 0.95
    config.model.width, config.model.state_size, config.model.layers = 256, 384, 6
    config.model.expansion, config.model.tied, config.model.activation = 3.0, True, "relu"
    config.optimizer.learning_rate, config.optimizer.weight_decay = 3e-4, 0.1
    config.optimizer.b2, config.optimizer.final_share = 0.95, 0.1
    return config
