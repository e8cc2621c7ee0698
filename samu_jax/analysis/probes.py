"""Drives a real cell, and reads off its states and its linear part. No equation is restated."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from samu_jax.cells.base import Carry, LinearCell
from samu_jax.cells.sequences import Tokens, flagged_step

_JACOBIANS = 256  # The tokens at which a dense Jacobian is taken


class Probe(NamedTuple):
    """A cell, and tokens of shape [batch, time] that have both flags."""

    cell: nn.RNNCellBase
    variables: Any
    tokens: Tokens

    def states(self) -> np.ndarray:
        """[batch, time, state], from a fresh carry."""
        fresh = self._fresh(self.tokens.inputs[:, 0].shape)

        def step(carry: Carry, token: Tokens) -> tuple[Carry, Array]:
            carry = flagged_step(self._step, fresh, carry, token)[0]
            if isinstance(self.cell, LinearCell):
                return carry, self.cell.state_of(carry)
            return carry, jax.vmap(lambda one: ravel_pytree(one)[0])(carry)

        by_time = jax.tree.map(lambda x: x.swapaxes(0, 1), self.tokens)
        return np.asarray(lax.scan(step, fresh, by_time)[1], np.float64).swapaxes(0, 1)

    def linear_parts(self, direction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A `LinearCell` takes a state s to A s + b. Returns each token's b and A @ direction."""
        cell: Any = self.cell

        @jax.jit
        def parts(tokens: Tokens) -> tuple[Array, Array]:
            def step(state: Array) -> Array:
                carry = cell.carry_from_state(state)
                return cell.state_of(self._step(carry, tokens.inputs, **tokens.sides)[0])

            zeros = cell.state_of(self._fresh(tokens.inputs.shape))
            return jax.jvp(step, (zeros,), (jnp.full_like(zeros, direction),))

        write, turned = parts(self.tokens)
        return np.asarray(write, np.float64), np.asarray(turned, np.float64)

    def mean_jacobian(self, states: np.ndarray) -> np.ndarray:
        """The next state's derivative by the state, averaged over tokens across the data."""
        tokens = self.tokens
        rows, times = np.nonzero(np.asarray(tokens.mask))
        chosen = np.random.default_rng(0).permutation(len(rows))[:_JACOBIANS]
        rows, times = rows[chosen], times[chosen]
        is_first = self.first_tokens()[rows, times]
        before = np.where(is_first[:, None], 0, states[rows, times - 1])
        flat, unravel = ravel_pytree(self._fresh(tokens.inputs.shape[-1:]))
        cell: Any = self.cell

        def step(state: Array, x: Array, sides: dict[str, Array]) -> Array:
            if isinstance(cell, LinearCell):
                return cell.state_of(self._step(cell.carry_from_state(state), x, **sides)[0])
            return ravel_pytree(self._step(unravel(state), x, **sides)[0])[0]

        def add(total: Array, point: tuple) -> tuple[Array, None]:
            return total + jax.jacfwd(step)(*point), None

        inputs = jax.tree.map(lambda x: x[rows, times], (tokens.inputs, tokens.sides))
        zeros = jnp.zeros((before.shape[-1],) * 2, flat.dtype)
        total = lax.scan(add, zeros, (before.astype(flat.dtype), *inputs))[0]
        return np.asarray(total, np.float64) / len(rows)

    def first_tokens(self) -> np.ndarray:
        """The real tokens that start from a fresh carry."""
        reset, mask = np.asarray(self.tokens.reset), np.asarray(self.tokens.mask)
        return mask & (reset | (mask.cumsum(axis=1) == 1))

    def _fresh(self, shape: tuple[int, ...]) -> Carry:
        return self.cell.initialize_carry(jax.random.key(0), shape)

    def _step(self, carry: Carry, x: Array, **sides: Any) -> Any:
        return self.cell.apply(self.variables, carry, x, **sides)
