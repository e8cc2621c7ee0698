"""Generalised advantage estimation (Schulman et al. 2016) and PPO's loss (Schulman et al. 2017)."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from ml_collections import ConfigDict

from samu_jax.models.policies import Distribution
from samu_jax.training.task import Metrics


class Experience(NamedTuple):
    """What the agent saw and did, and how that turned out."""

    observation: Array  # Standardised, as it was when the agent acted
    reset: Array
    action: Array
    log_probability: Array
    advantage: Array
    target: Array
    allowed: Array | None = None  # The options that it could choose from


def advantages(
    reward: Array,
    value: Array,
    next_value: Array,
    terminated: Array,
    truncated: Array,
    discount: float,
    gae_lambda: float,
) -> Array:
    """Time is the first axis.

    An episode that was truncated is still worth `next_value`, and one that terminated is not.
    Either way, nothing of the next episode counts.
    """
    errors = reward + discount * jnp.where(terminated, 0, next_value) - value

    def step(later: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        error, is_over = inputs
        advantage = error + discount * gae_lambda * jnp.where(is_over, 0, later)
        return advantage, advantage

    inputs = errors, terminated | truncated
    return lax.scan(step, jnp.zeros_like(errors[0]), inputs, reverse=True)[1]


def discounted_so_far(
    start: Array, reward: Array, reset: Array, discount: float
) -> tuple[Array, Array]:
    """The last and all of each episode's running discounted sums, whose size is a value's."""

    def step(total: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        total = inputs[0] + discount * jnp.where(inputs[1], 0, total)
        return total, total

    return lax.scan(step, start, (reward, reset))


def clipped_loss(
    policy: Distribution, value: Array, past: Experience, settings: ConfigDict
) -> tuple[Array, Metrics]:
    log_ratio = policy.log_probability(past.action) - past.log_probability
    ratio = jnp.exp(log_ratio)
    advantage = (past.advantage - past.advantage.mean()) / (past.advantage.std() + 1e-8)
    clipped = jnp.clip(ratio, 1 - settings.clip, 1 + settings.clip)
    policy_loss = -jnp.minimum(ratio * advantage, clipped * advantage).mean()
    value_loss = 0.5 * ((value - past.target) ** 2).mean()
    entropy = policy.entropy().mean()
    loss = policy_loss + settings.value_weight * value_loss - settings.entropy_weight * entropy
    return loss, {
        "loss": loss,
        "policy_loss": policy_loss,
        "value_loss": value_loss,
        "entropy": entropy,
        "kl": (ratio - 1 - log_ratio).mean(),
        "clipped_fraction": (ratio != clipped).mean(),
    }
