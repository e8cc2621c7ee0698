"""POPGym's card games (Morad et al. 2023). The agent sees each card's suit, and names a suit."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from samu_jax.envs.base import Discrete, Environment, Transition

_SUITS, _RANKS = 4, 13


class Table(NamedTuple):
    left: Array  # The cards of each suit that are still in the deck
    kept: Array  # The suits that will be asked for, the next one first; -1 for no question


def _deal(key: Array, left: Array) -> tuple[Array, Array]:
    """Drawing from the counts is the same as shuffling first, and needs no sort on a reset."""
    suit = (jax.random.uniform(key) * left.sum() >= left.cumsum()[:-1]).sum(dtype=jnp.int32)
    return left - jax.nn.one_hot(suit, _SUITS, dtype=left.dtype), suit


class CardGame(Environment):
    """A right answer earns what a wrong one loses, so that a return is between -1 and 1."""

    actions = Discrete(_SUITS)

    def __init__(self, decks: int, memory: int) -> None:
        self._decks, self._memory = decks, memory
        self.time_limit = decks * _SUITS * _RANKS - 1

    def _keep(self, kept: Array, suit: Array) -> Array:
        return jnp.append(kept[1:], suit)

    def reset(self, key: Array) -> tuple[Table, Array]:
        left, suit = _deal(key, jnp.full(_SUITS, self._decks * _RANKS, jnp.int32))
        kept = jnp.full(self._memory, -1, jnp.int32).at[-1].set(suit)
        return Table(left, kept), jax.nn.one_hot(suit, _SUITS)

    def step(self, key: Array, state: Table, action: Array) -> tuple[Table, Transition]:
        answer, questions = state.kept[0], self.time_limit + 1 - self._memory
        reward = jnp.where(answer < 0, 0.0, jnp.where(action == answer, 1.0, -1.0) / questions)
        left, suit = _deal(key, state.left)
        transition = Transition(jax.nn.one_hot(suit, _SUITS), reward, left.sum() == 0)
        return Table(left, self._keep(state.kept, suit)), transition


class RepeatPrevious(CardGame):
    """Name the suit of the card `delay` steps before the one now shown."""

    def __init__(self, decks: int, delay: int) -> None:
        super().__init__(decks, delay + 1)


class RepeatFirst(CardGame):
    """Name the suit of the episode's first card."""

    def __init__(self, decks: int) -> None:
        super().__init__(decks, 1)

    def _keep(self, kept: Array, suit: Array) -> Array:
        return kept
