"""From a config to an agent in its environment."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

import flax.linen as nn
import jax
import numpy as np
from ml_collections import ConfigDict

from samu_jax import envs
from samu_jax.cells.samu import ModalCell
from samu_jax.envs.registry import most_steps
from samu_jax.errors import UserError
from samu_jax.models import Agent, CellSpec
from samu_jax.models.encoders import ConvEncoder, Encoder, is_image
from samu_jax.outside import find_class
from samu_jax.training.config import cell_spec
from samu_jax.training.rl.player import Player

_LONGEST, _UNDECLARED = 1024, 128  # The episode lengths that a rollout and the modes are set for


class Habits(NamedTuple):
    """What every new agent does. A stored run may have begun without them."""

    obeys_masks: bool = True
    sees_starts: bool = True


def episode_length(batch: envs.Batch) -> int:
    return min(batch.episode_length or _UNDECLARED, _LONGEST)


@contextlib.contextmanager
def open_player(config: ConfigDict, habits: Habits, real_time: bool = False) -> Iterator[Player]:
    """Closes the player's environments on leaving."""
    spec, env = cell_spec(config), config.env
    batch = envs.make_batch(env.name, env.difficulty, env.time_limit or None)
    with contextlib.closing(batch):
        shown = _shown_entries(env.observation_mask, batch.observations.size)
        encoder, spec = _encoder(config, batch), _with_time_scale(spec, batch)
        agent = Agent(
            spec,
            batch.actions,
            len(shown),
            config.model.width,
            real_time,
            encoder,
            habits.sees_starts,
        )
        yield Player(agent, batch, shown, habits.obeys_masks)


def unused_settings(config: ConfigDict) -> dict[str, str]:
    """The keys that have no effect on this job, each with the reason."""
    env, ppo, unused = config.env, config.ppo, {}
    if (most := most_steps(env.name, env.difficulty)) and env.time_limit > most:
        unused["env.time_limit"] = f"{env.name} runs out of cards after {most} steps"
    if config.steps != max(1, config.total_steps // (ppo.rollout * env.count)):
        unused["total_steps"] = "steps is set"
    if ppo.discount == 0 or ppo.rollout == 1:
        unused["ppo.gae_lambda"] = "no advantage looks beyond its own step"
    if ppo.epochs == ppo.minibatches == 1:
        unused["ppo.clip"] = "a rollout is used for one descent, in which every ratio is 1"
    return unused


def _with_time_scale(spec: CellSpec, batch: envs.Batch) -> CellSpec:
    """Starts the modes for the episodes' length, unless the user has said where they start."""
    if not isinstance(cell := spec.build(), ModalCell):
        return spec
    starts = "time_scale", "r_min", "r_max", "max_phase", "nu_log_init", "theta_log_init"
    if any(getattr(cell, key) != getattr(ModalCell, key) for key in starts):
        return spec
    return dataclasses.replace(spec, options={**spec.options, "time_scale": episode_length(batch)})


def _encoder(config: ConfigDict, batch: envs.Batch) -> Encoder | None:
    if (name := config.model.encoder) == "dense":
        return None
    if config.env.observation_mask:
        raise UserError(
            f"config.env.observation_mask hides entries of a flat observation, but the encoder "
            f"{name} takes it in its own shape"
        )
    if name == "conv":
        if not any(is_image(part.shape) for part in batch.observations.listed):
            raise UserError(f"config.model.encoder is 'conv', but {batch.name} shows no image")
        return Encoder(functools.partial(ConvEncoder, config.model.dtype), batch.observations)
    encoder = Encoder(find_class(name, nn.Module, "flax.linen.Module"), batch.observations)
    _try_out(encoder, name)
    return encoder


def _try_out(encoder: Encoder, name: str) -> None:
    """Traces the user's encoder, so that a mistake in it is named before anything compiles."""

    class Trial(nn.Module):
        @nn.compact
        def __call__(self, flat: jax.Array) -> jax.Array:
            return encoder(flat)

    def trial(flat: jax.Array) -> jax.Array:
        params = Trial().init(jax.random.key(0), flat).get("params", {})
        return Trial().apply({"params": params}, flat)  # type: ignore[return-value]

    try:
        jax.eval_shape(trial, jax.ShapeDtypeStruct((1, 2, encoder.observations.size), np.float32))
    except Exception as error:  # The module is the user's own code.
        cause = " ".join(str(error).split())
        raise UserError(f"the encoder {name} failed: {type(error).__name__}: {cause}") from error


def _shown_entries(mask: str, size: int) -> np.ndarray:
    if not mask:
        return np.arange(size)
    flags = [flag.strip() for flag in mask.strip("[]() ").split(",")]
    if len(flags) != size or set(flags) - {"0", "1"} or "1" not in flags:
        raise UserError(
            f"config.env.observation_mask is {mask!r}, but must have a 1 (shown) or a 0 (hidden) "
            f"for each of the observation's {size} entries, with commas between, and show some"
        )
    return np.flatnonzero(np.array(flags) == "1")
