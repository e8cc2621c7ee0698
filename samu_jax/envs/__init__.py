"""Reinforcement-learning environments: the built-in ones, and adapters for other libraries."""

from samu_jax.envs.base import Box, Discrete, Environment, Transition
from samu_jax.envs.batch import Batch, Episodes, Outcome, PureBatch
from samu_jax.envs.registry import DIFFICULTIES, ENVIRONMENTS, make_batch

__all__ = [
    "DIFFICULTIES",
    "ENVIRONMENTS",
    "Batch",
    "Box",
    "Discrete",
    "Environment",
    "Episodes",
    "Outcome",
    "PureBatch",
    "Transition",
    "make_batch",
]
