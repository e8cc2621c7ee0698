"""Action masks: which options of a discrete action may be taken now."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

import jax
import numpy as np

from samu_jax.envs.base import Actions, Discrete
from samu_jax.envs.observations import Shape
from samu_jax.errors import UserError

KEY = "action_mask"


def mask_in(*places: Any) -> Any:
    """The mask in the first of these that has one, such as an observation or `info`; or None."""
    return next((x[KEY] for x in places if isinstance(x, Mapping) and KEY in x), None)


def allowed_by(mask: Any, actions: Actions, batch: Shape, xp: ModuleType, name: str) -> Any:
    """Returns [*batch, actions.options] booleans, or raises a UserError if it doesn't fit.

    Args:
        mask: A flag for each option, in one array or in a tuple of one for each choice. For
            choices between 0 and 1 it may be as for Gymnasium's `MultiBinary.sample`: the value
            that each must have, or 2 for either.
        actions: What it masks.
        batch: The shape of its leading axes.
        xp: `numpy`, or `jax.numpy` in compiled code.
        name: The environment's.
    """
    if not isinstance(actions, Discrete):
        raise UserError(f"{name} gives an {KEY}, but continuous actions can't be masked: rename it")
    try:
        return _flags(mask, actions, batch, xp)
    except (TypeError, ValueError) as error:
        raise UserError(f"an action mask does not fit the actions of {name}: {error}") from error


def _flags(mask: Any, actions: Discrete, batch: Shape, xp: ModuleType) -> Any:
    if batch and getattr(mask, "dtype", None) == np.object_:  # Tuples, in a vector's `info`
        return xp.stack([_flags(row, actions, (), xp) for row in mask])
    # In a batch, a list is one of rows.
    leaves = jax.tree.leaves(mask, is_leaf=lambda x: bool(batch) and isinstance(x, list))
    parts = [xp.asarray(x) for x in leaves]
    if any(x.shape[: len(batch)] != batch for x in parts):
        raise ValueError(f"its shape must begin with {batch}")
    flags = xp.concatenate([x.reshape(*batch, -1) for x in parts], axis=-1)
    if flags.shape[-1] == actions.options:
        return flags > 0
    if np.array_equal(actions.sizes, [2] * flags.shape[-1]):
        return xp.stack([flags != 1, flags != 0], axis=-1).reshape(*batch, actions.options)
    raise ValueError(f"it has {flags.shape[-1]} flags for {actions.options} options")
