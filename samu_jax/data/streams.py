"""Endless streams of tokens, in which a cue must be recalled after a delay."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

NO_TARGET = -1


@dataclasses.dataclass(frozen=True)
class DelayedRecall:
    """A cue, `delay` distractors and a query, over and over. The query's target is the cue.

    Cues and distractors each have `symbols` tokens of their own, and the query has one.
    """

    symbols: int
    delay: int

    @property
    def vocabulary(self) -> int:
        return 2 * self.symbols + 1

    @property
    def period(self) -> int:
        return self.delay + 2

    def read(
        self, key: Array, streams: int, start: Array | int, length: int
    ) -> tuple[Array, Array]:
        """Returns tokens and targets, [streams, length]. Any stretch can be read at any time."""

        def token(key: Array, offset: Array, position: Array) -> tuple[Array, Array]:
            def symbol_at(position: Array) -> Array:
                return jax.random.randint(jax.random.fold_in(key, position), (), 0, self.symbols)

            phase = (position + offset) % self.period
            is_query = phase == self.period - 1
            token = symbol_at(position) + jnp.where(phase == 0, 0, self.symbols)
            was_cued = is_query & (position >= phase)
            target = jnp.where(was_cued, symbol_at(position - phase), NO_TARGET)
            return jnp.where(is_query, 2 * self.symbols, token), target

        # The streams are out of step, so that every chunk has queries.
        offsets = jnp.arange(streams) * self.period // streams
        each = jax.vmap(jax.vmap(token, (None, None, 0)), (0, 0, None))
        return each(jax.random.split(key, streams), offsets, start + jnp.arange(length))
