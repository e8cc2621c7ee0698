"""From a config to an agent in its environment."""

import contextlib
import importlib.util
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from samu_jax import envs
from samu_jax.envs.registry import most_steps, split_name
from samu_jax.errors import UserError
from samu_jax.models import Agent
from samu_jax.training import learner
from samu_jax.training.rl.player import Player


@contextlib.contextmanager
def open_player(config: ConfigDict, real_time: bool = False) -> Iterator[Player]:
    """Closes the player's environments on leaving."""
    spec, env = learner.cell_spec(config), config.env
    batch = envs.make_batch(env.name, env.difficulty, env.time_limit or None)
    with contextlib.closing(batch):
        shown = _shown_entries(env.observation_mask, batch.observations.size)
        agent = Agent(spec, batch.actions, len(shown), config.model.width, real_time)
        yield Player(agent, batch, shown)


def refuse_idle_settings(config: ConfigDict) -> None:
    """Refuses a setting that would have no effect on training."""
    env = config.env
    if (most := most_steps(env.name, env.difficulty)) and env.time_limit > most:
        raise UserError(
            f"config.env.time_limit is {env.time_limit}, but {env.name} runs out of cards after "
            f"{most} steps: set config.env.difficulty for a longer game"
        )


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


def refuse_code_from(folder: Path, environment: str) -> None:
    """A folder that somebody else made must not get its own modules imported."""
    module = split_name(environment)[1]
    # Looking a module up imports its parents, so each is checked before its child.
    for name in itertools.accumulate(filter(None, module.split(".")), "{}.{}".format):
        try:
            spec = importlib.util.find_spec(name)
        except (ImportError, ValueError):
            return  # The import will say what is wrong, or the module is `__main__`.
        if (
            spec
            and spec.has_location
            and folder.resolve() in Path(str(spec.origin)).resolve().parents
        ):
            raise UserError(
                f"the environment's module {name} lies in the run folder, and evaluation runs no "
                "code from there: move it elsewhere on PYTHONPATH"
            )
