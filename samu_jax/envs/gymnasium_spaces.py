"""Between Gymnasium's spaces and the flat vectors of an agent."""

import collections
import dataclasses
import functools
from types import ModuleType
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from samu_jax.envs.base import Actions, Box, Discrete
from samu_jax.envs.observations import Categories, Numbers, Observations, Shape
from samu_jax.errors import UserError


def actions_of(space: spaces.Space, name: str) -> Actions:
    if isinstance(space, spaces.Discrete):
        return Discrete(int(space.n))
    if isinstance(space, spaces.MultiDiscrete):
        return Discrete(tuple(space.nvec.ravel().tolist()))
    if isinstance(space, spaces.MultiBinary):
        return Discrete((2,) * spaces.flatdim(space))
    if isinstance(space, spaces.Box):
        return Box(space.low, space.high, space.shape)
    raise UserError(
        f"the actions of {name} are {type(space).__name__}, but must be Discrete, MultiDiscrete, "
        "MultiBinary or a Box"
    )


def into_space(space: spaces.Space, action: Any, batch: Shape, xp: ModuleType) -> Any:
    """From what `Actions.from_policy` gives, actions that `space.contains`."""
    shape, dtype = batch + space.shape, space.dtype
    action = action.reshape(shape)
    if xp is not np:
        dtype = jax.dtypes.canonicalize_dtype(dtype)
    if not isinstance(space, spaces.Box):
        start = np.asarray(getattr(space, "start", 0), dtype)
        return action.astype(dtype) + xp.broadcast_to(start, shape)
    if dtype.kind != "f":
        action = action.round()
    low, high = (xp.broadcast_to(bound, shape) for bound in _bounds(space, dtype))
    # Rounding to float32 may have crossed a bound, and a cast beyond one may wrap around.
    with np.errstate(invalid="ignore", over="ignore"):
        return xp.where(action <= low, low, xp.where(action >= high, high, action.astype(dtype)))


def _bounds(space: spaces.Box, dtype: np.dtype) -> list[np.ndarray]:
    """The widest finite bounds of this dtype that lie within the space's."""
    if dtype.kind == "b":
        return [space.low, space.high]
    limits: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    low, high = (x.clip(limits.min, limits.max).astype(dtype) for x in (space.low, space.high))
    if dtype.kind != "f" or dtype == space.dtype:
        return [low, high]
    return [
        np.where(low < space.low, np.nextafter(low, high), low),
        np.where(high > space.high, np.nextafter(high, low), high),
    ]


def observations_of(space: spaces.Space, name: str) -> Observations:
    """The flat vector is that of `gymnasium.spaces.flatten`."""
    observations = Observations(_parts(space, name), functools.partial(_values, space))
    if not observations.size:
        raise UserError(f"the observations of {name} are empty")
    return observations


def _parts(space: spaces.Space, name: str) -> Any:
    if isinstance(space, spaces.Dict):  # JAX would sort a plain dict's keys.
        return collections.OrderedDict((key, _parts(x, name)) for key, x in space.spaces.items())
    if isinstance(space, spaces.Tuple):
        return tuple(_parts(x, name) for x in space.spaces)
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return Numbers(space.shape, space.dtype)
    if isinstance(space, spaces.Discrete):
        return Categories(space.n, space.start)
    if isinstance(space, spaces.MultiDiscrete):
        return Categories(space.nvec, space.start)
    try:
        return _OtherPart(space, (spaces.flatdim(space),))
    except (NotImplementedError, ValueError) as error:
        raise UserError(
            f"the observations of {name} hold a {type(space).__name__}, which can't be flattened "
            "to a fixed size: register an ID whose wrapper drops or encodes it"
        ) from error


def _values(space: spaces.Space, observation: Any) -> list:
    if isinstance(space, spaces.Dict):
        pairs = [(x, observation[key]) for key, x in space.spaces.items()]
    elif isinstance(space, spaces.Tuple):
        pairs = list(zip(space.spaces, observation, strict=True))
    else:
        return [observation]
    return [value for pair in pairs for value in _values(*pair)]


@dataclasses.dataclass(frozen=True, eq=False)
class _OtherPart:
    """A space such as `Text`, which only Gymnasium can flatten."""

    space: spaces.Space
    shape: Shape

    def flatten(self, value: Any, batch: Shape, xp: ModuleType) -> np.ndarray:
        if xp is not np:
            raise UserError(f"JAX can't trace an observation of {type(self.space).__name__}")
        rows = [spaces.flatten(self.space, x) for x in (value if batch else [value])]
        return np.array(rows, np.float32).reshape(batch + self.shape)
