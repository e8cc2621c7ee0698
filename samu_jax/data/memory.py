"""Generated tasks that test memory. Each makes one example of any length from a key.

The targets are for the last positions of the inputs.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


class MemoryTask(NamedTuple):
    example: Callable[[Array, int], tuple[Array, Array]]  # From a key and a length
    shortest: int
    vocabulary: int | None  # None for real inputs and a real target


def selective_copying(symbols: int, items: int) -> MemoryTask:
    """`items` tokens lie at random among blanks. As many markers then ask for them in order."""
    blank, marker = symbols, symbols + 1

    def example(key: Array, length: int) -> tuple[Array, Array]:
        item_key, place_key = jax.random.split(key)
        targets = jax.random.randint(item_key, (items,), 0, symbols)
        places = jnp.sort(jax.random.choice(place_key, length - items, (items,), replace=False))
        return jnp.full(length, blank).at[places].set(targets).at[-items:].set(marker), targets

    return MemoryTask(example, 2 * items, symbols + 2)


def induction_heads(symbols: int, items: int) -> MemoryTask:
    """A marker occurs once among random tokens, and again at the end. What followed it?"""

    def example(key: Array, length: int) -> tuple[Array, Array]:
        token_key, place_key = jax.random.split(key)
        tokens = jax.random.randint(token_key, (length,), 0, symbols)
        place = jax.random.randint(place_key, (), 0, length - 2)
        return tokens.at[place].set(symbols).at[-1].set(symbols), tokens[place + 1][None]

    return MemoryTask(example, 3, symbols + 1)


def adding(symbols: int, items: int) -> MemoryTask:
    """Add the two marked numbers, one in each half (Hochreiter and Schmidhuber 1997)."""

    def example(key: Array, length: int) -> tuple[Array, Array]:
        value_key, place_key = jax.random.split(key)
        values, ends = jax.random.uniform(value_key, (length,)), jnp.array([0, length // 2, length])
        places = jax.random.randint(place_key, (2,), ends[:2], ends[1:])
        marks = jnp.zeros(length).at[places].set(1)
        return jnp.stack([values, marks], axis=1), values[places].sum(keepdims=True)

    return MemoryTask(example, 2, None)


MEMORY_TASKS: dict[str, Callable[[int, int], MemoryTask]] = {
    "selective_copying": selective_copying,
    "induction_heads": induction_heads,
    "adding": adding,
}
