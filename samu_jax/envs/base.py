"""What an environment is."""

import abc
import dataclasses
import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jax.typing import ArrayLike


@dataclasses.dataclass(frozen=True)
class Discrete:
    """One choice among `sizes`, counted from 0; or with a tuple, one choice for each entry."""

    sizes: int | tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.sizes)

    @property
    def size(self) -> int:
        """The choices in an action."""
        return math.prod(self.shape)

    @functools.cached_property
    def options(self) -> int:
        """Over all of the choices."""
        return int(np.sum(self.sizes))

    def by_choice(self, values: Any) -> tuple[Any, ...]:
        """Splits [..., options] into one array for each choice."""
        ends = [0, *np.cumsum(self.sizes).tolist()]
        return tuple(values[..., start:end] for start, end in itertools.pairwise(ends))

    def from_policy(self, action: Any) -> Any:
        """From the policy's flat vectors of choices, the environment's actions."""
        return action.reshape(action.shape[:-1] + self.shape)


@dataclasses.dataclass(frozen=True, eq=False)
class Box:
    """Real actions of the given shape, between bounds that broadcast to it and may be infinite."""

    low: ArrayLike
    high: ArrayLike
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        """The numbers in an action."""
        return math.prod(self.shape)

    def from_policy(self, action: Any) -> Any:
        """Stretches the policy's -1 to 1 over each finite range, and clips to the bounds."""
        with np.errstate(over="ignore"):
            low, high = (np.asarray(bound).astype(np.float32) for bound in (self.low, self.high))
        # Some libraries write the largest float for no bound.
        is_finite = np.maximum(abs(low), abs(high)) < 1e30
        start, end = np.where(is_finite, low, -1), np.where(is_finite, high, 1)
        action = action.reshape(action.shape[:-1] + tuple(self.shape))
        return (action * ((end - start) / 2) + (end + start) / 2).clip(low, high)


Actions = Discrete | Box


class Transition(NamedTuple):
    """The result of one action."""

    observation: Any  # Of the same episode, even if that is now over
    reward: Any
    terminated: Any  # The episode has ended by its own rules, so nothing more can be earned.
    truncated: Any = False  # It was cut short. Reaching `time_limit` does this by itself.


class Environment(abc.ABC):
    """One episode at a time, as pure JAX functions. The trainer batches and restarts episodes.

    A state is any pytree of arrays. An observation is an array, or a pytree of them, which the
    agent sees flattened. If it is a dict, its entry "action_mask" has a flag for each option of a
    `Discrete`, and only those that are set are taken.

    Attributes:
        actions: A `Discrete` or a `Box`.
        time_limit: The steps after which an episode is truncated.
    """

    actions: Actions
    time_limit: int

    @abc.abstractmethod
    def reset(self, key: Array) -> tuple[Any, Any]:
        """Returns a new episode's state and first observation."""

    @abc.abstractmethod
    def step(self, key: Array, state: Any, action: Array) -> tuple[Any, Transition]:
        """Returns the next state, and what the agent gets to know."""
