"""A causal depthwise convolution that obeys resets and masks, and its gradient.

A block takes a stretch of one sequence and some of its lanes. It walks the stretch with the last
`taps - 1` real inputs in registers. To find those at its start, it first walks the `taps - 1` real
tokens that come before, wherever they lie. The backward pass does the same from the other end.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl

from samu_kernels import arithmetic
from samu_kernels.arithmetic import Number, where, zeros_like
from samu_kernels.backend import float32, like
from samu_kernels.batching import call_batched
from samu_kernels.mosaic.stretches import Stretch, Tiling, choose_tiling, launch_stretches
from samu_kernels.recurrences import Kind

_FEATURE_UNIT = 8  # The copy engine needs rows that are a multiple of 16 bytes.


class _Filter(NamedTuple):
    w: Any  # [taps, features], the oldest token's first
    b: Any  # [1, features]
    input_bias: Any | None  # [1, features]


def convolve(
    xs: Array,
    carry: Array,
    w: Array,
    b: Array,
    reset: Array | None,
    mask: Array | None,
    *,
    input_bias: Array | None = None,
    tiling: Tiling | None = None,
    interpret: bool,
) -> tuple[Array, Array]:
    """Returns the outputs, in the dtype of `xs`, and the new carry. Sums are float32.

    Args:
        xs: [batch, time, features]. Its padding may hold anything, and so may its cotangent's.
        carry: [batch, taps - 1, features] in float32: the last real inputs, the oldest first.
        w: [taps, features]. The last row multiplies the token itself.
        b: [features]
        reset: [batch, time], true where a real token starts from a carry of zeros.
        mask: [batch, time], false for padding, which changes nothing and outputs zeros.
        input_bias: [features], added to each real token before anything else.
        tiling: How to cut the work into blocks; by default it follows from the shape.
        interpret: Whether to run in the interpreter.
    """
    if len(w) < 2:
        raise ValueError(f"the convolution's kernel needs 2 taps or more, not {len(w)}")
    if not xs.size:
        return xs, carry
    features = xs.shape[-1]
    operands = xs, carry, _Filter(w, b[None], None if input_bias is None else input_bias[None])
    if missing := -features % _FEATURE_UNIT:
        operands = jax.tree.map(
            lambda x: jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, missing)]), operands
        )
    ys, carry = _convolve(tiling, interpret, *operands, (reset, mask))
    return ys[..., :features], carry[..., :features]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _convolve(
    tiling: Tiling | None, interpret: bool, xs: Array, carry: Array, weights: _Filter, flags: tuple
) -> tuple[Array, Array]:
    kernel = functools.partial(_forward, tiling, interpret)
    return call_batched(kernel, xs, carry, flags, shared=(weights,))


def _convolve_and_keep(tiling: Tiling | None, interpret: bool, *operands: Any) -> tuple:
    return _convolve(tiling, interpret, *operands), operands


def _pull_back(tiling: Tiling | None, interpret: bool, operands: tuple, cotangents: tuple) -> tuple:
    xs, carry, weights, flags = operands
    kernel = functools.partial(_backward, tiling, interpret)
    d_xs, d_carry, partial_sums = call_batched(
        kernel, xs, carry, flags, *cotangents, shared=(weights,)
    )
    sums, taps = partial_sums.sum((0, 1)), len(weights.w)
    d_input_bias = None if weights.input_bias is None else sums[taps + 1 :]
    d_weights = _Filter(sums[:taps], sums[taps : taps + 1], d_input_bias)
    return d_xs, d_carry, jax.tree.map(lambda d, x: d.astype(x.dtype), d_weights, weights), None


_convolve.defvjp(_convolve_and_keep, _pull_back)


def _forward(
    tiling: Tiling | None, interpret: bool, weights: _Filter, xs: Array, carry: Array, flags: tuple
) -> tuple[Array, Array]:
    tiling, held = tiling or choose_tiling(xs), carry.shape[1]

    def kernel(stretch: Stretch, weights: _Filter, operands: tuple, outputs: tuple) -> None:
        (xs, carry), (ys, new_carry) = operands, outputs

        def one_token(state: tuple, kind: Kind, x: Array) -> tuple[tuple, Array]:
            weights, history = state
            window = *where(kind.is_reset, zeros_like(history), history), _biased(weights, x)
            y = _add_products(weights.b[0], weights.w, window)
            history = where(kind.is_padding, history, window[1:])
            return (weights, history), kind.zero_padding((y,))[0]

        def start() -> tuple:
            state, neighbours = stretch.load_with_neighbours((weights, carry), xs, held)
            for kind, x in neighbours:
                state, _ = one_token(state, kind, x)
            return state

        _, history = stretch.walk(one_token, start, [xs], ys)
        pl.when(stretch.walk_ends_here)(lambda: stretch.store(new_carry, history))

    outputs = like(xs), like(carry)
    return launch_stretches(
        kernel, "convolution_forward", tiling, flags, weights, (xs, carry), outputs, interpret
    )


def _backward(
    tiling: Tiling | None,
    interpret: bool,
    weights: _Filter,
    xs: Array,
    carry: Array,
    flags: tuple,
    d_ys: Array,
    d_new_carry: Array,
) -> tuple[Array, Array, Array]:
    """Returns the gradients of xs and the carry, and each block's sums for w, b and input_bias."""
    tiling, held = tiling or choose_tiling(xs, inputs=2), carry.shape[1]
    (batch, time, features), rows = xs.shape, sum(map(len, jax.tree.leaves(weights)))

    def kernel(stretch: Stretch, weights: _Filter, operands: tuple, outputs: tuple) -> None:
        (xs, carry, d_ys, d_new_carry), (d_xs, d_carry, partial_sums) = operands, outputs

        def retreat(w: Number, future: _Future, kind: Kind, d_y: Array) -> tuple[_Future, Array]:
            """Returns the future of the token before this one, and this one's input's gradient."""
            through_output = tuple(row * d_y for row in w)
            d_window = through_output[0], *arithmetic.plus(through_output[1:], future.d_history)
            moved = d_window[:-1], (*future.d_ys[1:], d_y)
            earlier = (
                where(kind.is_padding, old, where(kind.is_reset, zeros_like(new), new))
                for old, new in zip(future, moved, strict=True)
            )
            return _Future(*earlier), d_window[-1]

        def one_token(state: tuple, kind: Kind, x: Array, d_y: Array) -> tuple[tuple, Array]:
            weights, future, sums = state
            earlier, d_x = retreat(weights.w, future, kind, d_y)
            x, d_y, d_x = kind.zero_padding((_biased(weights, x), d_y, d_x))
            terms = *(x * d for d in (*future.d_ys, d_y)), d_y, d_x
            return (weights, earlier, arithmetic.plus(sums, terms[:rows])), d_x

        def start() -> tuple:
            (loaded, d_history), neighbours = stretch.load_with_neighbours(
                (weights._replace(b=None), d_new_carry), d_ys, held
            )
            future = _Future(d_history, stretch.zeros(held))
            for kind, d_y in neighbours:
                future, _ = retreat(loaded.w, future, kind, d_y)
            return loaded, future, stretch.zeros(rows)

        _, future, sums = stretch.walk(one_token, start, [xs, d_ys], d_xs)

        def with_carry() -> Number:
            stretch.store(d_carry, future.d_history)
            terms = _carry_terms(stretch.load(carry), future.d_ys)
            return *arithmetic.plus(sums[:held], terms), *sums[held:]

        sums = lax.cond(stretch.walk_ends_here, with_carry, lambda: sums)
        stretch.store(partial_sums.at[stretch.index], sums)

    operands = xs, carry, d_ys, d_new_carry
    outputs = like(xs), like(carry), float32(batch, tiling.stretches(time), rows, features)
    name = "convolution_backward"
    return launch_stretches(
        kernel, name, tiling, flags, weights, operands, outputs, interpret, reverse=True
    )


class _Future(NamedTuple):
    """What the backward walk knows of the real tokens that come later, up to the next reset."""

    d_history: Number  # The gradient of the inputs that the forward walk holds here.
    d_ys: Number  # The next outputs' gradients, the furthest first, as the rows of w meet them.


def _biased(weights: _Filter, x: Array) -> Array:
    return x if weights.input_bias is None else x + weights.input_bias[0]


def _add_products(total: Array, a: Sequence[Array], b: Sequence[Array]) -> Array:
    for x, y in zip(a, b, strict=True):
        total += x * y
    return total


def _carry_terms(carry: Number, d_ys: Number) -> Number:
    """What the carry adds to w's gradient, but for the last row, which never meets it."""

    def term(x: Array, d_y: Array) -> Array:
        # A reset leaves zeros in d_ys, and the carry that it drops need not be finite.
        return lax.select(d_y == 0, d_y, x * d_y)

    return tuple(
        functools.reduce(jnp.add, map(term, carry[tap:], reversed(d_ys)))
        for tap in range(len(carry))
    )
