"""What `xla` and `associative` share: a diagonal linear recurrence and its derivatives.

A `Recurrence` says what a token does to the state, and a `Solver` says in which order the
tokens are visited. Arrays lead with [batch, time]. Padding arrives as the identity transition
with a zero write, so nothing from here on knows of masks.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from samu_jax.ops.arguments import dependent_zero, select

Tokens = Any  # A pytree that describes the transition of each token, or of each run of tokens.


class Multiplier(Protocol):
    """A diagonal linear map of the state: a pytree whose leaves broadcast against states."""

    def apply(self, state: Array) -> Array: ...

    def transpose(self) -> Self: ...

    def sensitivity(self, state: Array, cotangent: Array, pulled_back: Array) -> Array:
        """The terms of this multiplier's gradient, shaped as a state, before any are summed.

        `cotangent` is that of `apply(state)`, and `pulled_back` is its image under the transpose.
        """
        ...


class Recurrence(Protocol):
    """A pytree of the parameters that all tokens share."""

    def token_multiplier(self, tokens: Tokens) -> Multiplier: ...

    def run_multiplier(self, runs: Tokens) -> Multiplier: ...

    def total(self, tokens: Tokens) -> Tokens:
        """Joins the tokens of each sequence into one run, dropping the time axis."""
        ...

    def pad(self, tokens: Tokens, count: int) -> Tokens:
        """Appends `count` tokens that leave the state as it is."""
        ...

    def gradient(self, tokens: Tokens, sensitivity: Array) -> tuple[Self, Tokens]:
        """Sums the multipliers' sensitivities into the parameters' and the tokens' gradients."""
        ...


class Adjoint(NamedTuple):
    """The result of a backward pass."""

    write: Array
    initial: Array
    sensitivity: Array


class Solver(NamedTuple):
    """A forward and a backward pass. Neither is ever differentiated."""

    # (recurrence, tokens, reset, initial, write) -> states
    forward: Callable[[Recurrence, Tokens, Array | None, Array, Array], Array]
    # (recurrence, tokens, reset, initial, states, cotangent) -> adjoint
    backward: Callable[[Recurrence, Tokens, Array | None, Array, Array, Array], Adjoint]
    # time -> the number that the passes need it to be a multiple of
    granularity: Callable[[int], int]


def pad_time(tree: Any, count: int, value: int = 0) -> Any:
    def pad(x: Array) -> Array:
        return jnp.pad(x, [(0, 0), (0, count)] + [(0, 0)] * (x.ndim - 2), constant_values=value)

    return jax.tree.map(pad, tree)


def unless_reset(reset: Array | None, value: Array) -> Array:
    """A reset selects zeros. Multiplying would let NaN and infinity through."""
    return value if reset is None else select(reset, 0, value)


def carry_over(multiplier: Multiplier, reset: Array | None, state: Array) -> Array:
    """What a token keeps of the state before it."""
    return unless_reset(reset, multiplier.apply(state))


def _carry_all_over(
    recurrence: Recurrence, tokens: Tokens, reset: Array | None, previous: Array
) -> Array:
    """`carry_over` for autodiff: it selects first, so a dropped NaN reaches no gradient."""
    return recurrence.token_multiplier(tokens).apply(unless_reset(reset, previous))


def scan(
    solver: Solver,
    recurrence: Recurrence,
    tokens: Tokens,
    write: Array,
    initial: Array,
    reset: Array | None,
) -> Array:
    """Returns the state after each token. Differentiable in either mode, to any order."""
    time = write.shape[1]
    if time == 1:
        return _carry_all_over(recurrence, tokens, reset, initial[:, None]) + write
    # Padded out here, so that the backward pass finds its buffers padded already.
    if padding := -time % solver.granularity(time):
        tokens, (write, reset) = recurrence.pad(tokens, padding), pad_time((write, reset), padding)
    return _scan(solver, *_tie(((recurrence, tokens, initial), write), reset), reset)[:, :time]


def _tie(tree: Any, reset: Array | None) -> Any:
    """Makes every leaf depend on all the others.

    JAX transposes a linear solve only if none of its right-hand side is constant. Under
    `shard_map` this also makes every loop carry vary over the same mesh axes.
    """
    nothing = dependent_zero(*jax.tree.leaves((tree, reset)))
    return jax.tree.map(lambda x: x + nothing, tree)


_Inputs = tuple[Recurrence, Tokens, Array]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _scan(solver: Solver, inputs: _Inputs, write: Array, reset: Array | None) -> Array:
    recurrence, tokens, initial = inputs
    return solver.forward(recurrence, tokens, reset, initial, write)


@_scan.defjvp
def _scan_jvp(solver: Solver, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """Differentiates `states = carried(inputs, states) + write` implicitly.

    `custom_vjp` would allow a hand-written backward pass but forbid forward mode. A linear solve
    takes a hand-written transpose and keeps both. The inputs' tangents are unknowns of the system
    too, so that its transposed solve is the whole backward pass, parameters included.
    """
    inputs, write, reset = primals
    recurrence, tokens, initial = inputs
    states = _scan(solver, inputs, write, reset)

    def carried(inputs: _Inputs, states: Array) -> Array:
        recurrence, tokens, initial = inputs
        previous = jnp.concatenate([initial[:, None], states[:, :-1]], axis=1)
        return _carry_all_over(recurrence, tokens, reset, previous)

    def system(unknowns: tuple[_Inputs, Array]) -> tuple[_Inputs, Array]:
        d_inputs, d_states = unknowns
        one = 1 + dependent_zero(states)  # Ties this block to the primals, for second derivatives.
        d_carried = jax.jvp(carried, (inputs, states), unknowns)[1]
        return jax.tree.map(lambda d: one * d, d_inputs), d_states - d_carried

    def solve(_: Any, known: tuple[_Inputs, Array]) -> tuple[_Inputs, Array]:
        d_inputs, d_write = known
        drive = d_write + jax.jvp(lambda x: carried(x, states), (inputs,), (d_inputs,))[1]
        return d_inputs, solver.forward(recurrence, tokens, reset, jnp.zeros_like(initial), drive)

    def solve_transposed(_: Any, cotangents: tuple[_Inputs, Array]) -> tuple[_Inputs, Array]:
        adjoint = solver.backward(recurrence, tokens, reset, initial, states, cotangents[1])
        gradients = (*recurrence.gradient(tokens, adjoint.sensitivity), adjoint.initial)
        return jax.tree.map(jnp.add, cotangents[0], gradients), adjoint.write

    return states, lax.custom_linear_solve(system, tangents[:2], solve, solve_transposed)[1]
