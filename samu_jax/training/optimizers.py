"""Clipped AdamW, and its schedules."""

from typing import Any

import optax
from flax.traverse_util import path_aware_map
from ml_collections import ConfigDict

from samu_jax.training.config import entry_of
from samu_jax.training.task import Metrics, State


def linear_schedule(config: ConfigDict, horizon: int) -> optax.Schedule:
    """A linear decay over `horizon` updates, and constant after that."""
    peak = config.optimizer.learning_rate
    return optax.linear_schedule(peak, config.optimizer.final_share * peak, horizon)


def cosine_schedule(config: ConfigDict, horizon: int) -> optax.Schedule:
    """A linear warm-up and a cosine decay over `horizon` updates, and constant after that."""
    warmup, peak = int(config.optimizer.warmup_fraction * horizon), config.optimizer.learning_rate
    return optax.warmup_cosine_decay_schedule(
        peak / (warmup + 1), peak, warmup, horizon, config.optimizer.final_share * peak
    )


def make_optimizer(config: ConfigDict, schedule: optax.Schedule) -> optax.GradientTransformation:
    """It decays matrices alone, since decay would bias time scales, gains and offsets."""
    spared = "embedding", *entry_of(config).undecayed

    def is_decayed(params: Any) -> Any:
        return path_aware_map(lambda path, x: x.ndim > 1 and path[-1] not in spared, params)

    return optax.chain(
        optax.clip_by_global_norm(config.optimizer.clip_norm),
        optax.adamw(
            schedule,
            b2=config.optimizer.b2,
            weight_decay=config.optimizer.weight_decay,
            mask=is_decayed,
        ),
    )


def descend(
    optimizer: optax.GradientTransformation, state: State, gradients: Any
) -> tuple[State, Metrics]:
    """Returns the state with new "params" and "optimizer", and the norms that show divergence."""
    updates, slots = optimizer.update(gradients, state["optimizer"], state["params"])
    params = optax.apply_updates(state["params"], updates)
    norms = {"gradient_norm": optax.tree.norm(gradients), "parameter_norm": optax.tree.norm(params)}
    return state | {"params": params, "optimizer": slots}, norms
