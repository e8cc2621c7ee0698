"""What a thread does with a run of tokens in its registers, in Mosaic GPU and in Triton.

A back end loads a whole run before it calls these. Its compiler moves no load past a store, so
each token would otherwise wait for its own.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jax import Array

from samu_kernels import arithmetic
from samu_kernels.arithmetic import Number, conjugate, full_like, plus, times, where, zeros_like
from samu_kernels.backend import PADDING, RESET, Variant
from samu_kernels.recurrences import RECURRENCES, Kind, Token


class Input(NamedTuple):
    token: Token
    gate: Number  # Before its GELU. It is empty if there is none.


class Replayed(NamedTuple):
    token: Token
    multiplied: Number  # The state that the token's multiplier was applied to
    d_state: Number  # Through this token's output alone
    d_gate: Number


class Walker:
    """Made in a kernel, from its lanes' constants."""

    def __init__(self, variant: Variant, parts: int, constants: Sequence[Array]) -> None:
        self._variant, self._parts = variant, parts
        self._recurrence = RECURRENCES[variant.recurrence](constants)
        self._biases = tuple(constants[len(constants) - variant.biases :])

    def read(self, rows: Sequence[Array], controls: Number) -> Input:
        variant, parts, unbiased = self._variant, self._parts, len(rows) - len(self._biases)
        rows = (*rows[:unbiased], *plus(tuple(rows[unbiased:]), self._biases))
        inputs = [tuple(rows[i : i + parts]) for i in range(0, len(rows), parts)]
        gate = inputs.pop() if variant.gated else ()
        kind = Kind(
            controls[0] == PADDING if variant.has_padding else None,
            controls[0] == RESET if variant.has_resets else None,
        )
        token = self._recurrence.token(kind, inputs, controls)
        if variant.backwards:
            token = token._replace(multiplier=conjugate(token.multiplier))
        return Input(token, gate)

    def in_order(self, run: Sequence[Any]) -> Sequence[Any]:
        return run[::-1] if self._variant.backwards else run

    def advance(
        self, run: Sequence[Input], state: Number, store: Callable[[int, Number], None]
    ) -> Number:
        """Stores each token's output, and returns the last state."""
        for k, (token, gate) in self.in_order(list(enumerate(run))):
            before, state = state, token.advance(state)
            if self._variant.recurrence == "chunks":  # A chunk needs the state that enters it.
                store(k, before)
                continue
            output = state
            if self._variant.relu:
                output = tuple(arithmetic.maximum(z, 0.0) for z in state)
            if gate:
                output = _products(output, [arithmetic.gelu(x)[0] for x in gate])
            store(k, token.kind.zero_padding(output))
        return state

    def replay(
        self, run: Sequence[Input], d_outputs: Sequence[Number], state: Number
    ) -> list[Replayed]:
        """Recomputes the states, and takes the gradient back through the gate and the ReLU."""
        replayed = []
        for (token, gate), d_output in zip(run, d_outputs, strict=True):
            multiplied, state = token.kind.zero_unless_continuing(state), token.advance(state)
            d_state, d_gate = d_output, list[Array]()
            if self._variant.relu:
                pairs = zip(state, d_state, strict=True)
                d_state = tuple(arithmetic.select(z > 0, d, full_like(d, 0)) for z, d in pairs)
            if gate:
                values, slopes = zip(*map(arithmetic.gelu, gate), strict=True)
                d_gate += token.kind.zero_padding(_products(d_state, state, slopes))
                d_state = _products(d_state, values)
            replayed.append(Replayed(token, multiplied, d_state, tuple(d_gate)))
        return replayed

    def retreat(
        self,
        run: Sequence[Replayed],
        from_future: Number,
        d_constants: Number,
        store: Callable[[int, Number, Number], None],
    ) -> tuple[Number, Number]:
        """Stores the gradients of each token's rows and controls, last token first.

        Returns the gradient that goes to the past, and `d_constants` with this run's terms.
        """
        for k in reversed(range(len(run))):
            token: Any = run[k].token
            d_write, from_future = token.retreat(from_future, run[k].d_state)
            slopes = token.slopes(d_write, run[k].multiplied)
            d_rows = (*(part for d in slopes.inputs for part in d), *run[k].d_gate)
            d_biases = d_rows[len(d_rows) - len(self._biases) :]
            d_constants = plus(d_constants, (*slopes.constants, *d_biases))
            store(k, d_rows, slopes.controls)
        return from_future, d_constants


def trained_constants(variant: Variant) -> int:
    return RECURRENCES[variant.recurrence].trained_constants + variant.biases


def summarise(tokens: Sequence[Token], d_states: Sequence[Number] | None = None) -> Token:
    """One token that does what the run does to the state, or given `d_states` to its gradient."""
    q = zeros_like(tokens[0].multiplier)
    product = (full_like(q[0], 1), *q[1:])
    for token in tokens:
        product = scaled(product, token)
    if d_states is None:
        for token in tokens:
            q = token.advance(q)
    else:
        product = conjugate(product)
        for token, d_state in zip(reversed(tokens), reversed(d_states), strict=True):
            q = token.retreat(q, d_state)[1]
    paddings, resets = zip(*(token.kind for token in tokens), strict=True)
    return Token(Kind(_join(operator.and_, paddings), _join(operator.or_, resets)), product, q)


def scaled(product: Number, token: Token) -> Number:
    """Adds a token to a product of multipliers. An empty product, which nobody needs, stays so."""
    return product and where(token.kind.is_padding, product, times(token.multiplier, product))


def _join(combine: Callable[[Any, Any], Any], flags: Sequence[Array | None]) -> Array | None:
    return None if flags[0] is None else functools.reduce(combine, flags)


def _products(*factors: Sequence[Array]) -> Number:
    """Part by part."""
    return tuple(functools.reduce(operator.mul, parts) for parts in zip(*factors, strict=True))
