"""The bodies of `RNN` and `Bidirectional`, in Linen and NNX: layouts, lengths and directions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax.linen.recurrent import flip_sequences
from jax import Array, lax

from samu_jax.cells.base import Carry, keeps_scan
from samu_jax.ops import arguments


class Tokens(NamedTuple):
    """A sequence's tokens, or one of them."""

    inputs: Array
    sides: dict[str, Array]
    reset: Array | None
    mask: Array | None


def run_rnn(
    layer: Any,
    tokens: Tokens,
    initial_carry: Carry | None,
    randomness: Any,
    seq_lengths: Array | None,
    **overrides: bool | None,
) -> Any:
    """`RNN.__call__`. `overrides` stand in for the layer's attributes, unless they are None.

    The layer gives what differs between Linen and NNX: `_fresh_carry`, `_step_through`, and
    `_SCANNING_CELL`, the class of the cells that have a `scan`.
    """
    return_carry, time_major, reverse, keep_order = _settings(
        layer, overrides, "return_carry", "time_major", "reverse", "keep_order"
    )
    feature_axes = layer.cell.num_feature_axes
    inputs = jnp.asarray(tokens.inputs)
    arguments.check_axes("inputs", inputs, "time", *["features"] * feature_axes)
    token_shape = inputs.shape[: inputs.ndim - feature_axes]
    axis = len(token_shape) - 1
    for name, side in tokens.sides.items():
        arguments.check_side_input(name, side, inputs.shape)
    flags = arguments.token_flags(tokens.reset, tokens.mask, token_shape)
    tokens = Tokens(inputs, tokens.sides, *flags)
    if time_major:
        tokens = jax.tree.map(lambda x: jnp.moveaxis(x, 0, axis), tokens)
    batch, time = tokens.inputs.shape[:axis], tokens.inputs.shape[axis]

    if seq_lengths is not None:
        seq_lengths = jnp.asarray(seq_lengths)
        arguments.check_shape("seq_lengths", seq_lengths, batch, "(the batch axes of inputs)")
        seq_lengths = jnp.minimum(seq_lengths.astype(jnp.int32), time)
        inside = lax.broadcasted_iota(jnp.int32, (*batch, time), axis) < seq_lengths[..., None]
        tokens = tokens._replace(mask=inside if tokens.mask is None else tokens.mask & inside)
    if reverse:
        tokens = _flip(tokens, axis)
        if tokens.reset is not None:
            tokens = tokens._replace(reset=_resets_backwards(tokens.reset, tokens.mask))

    carry, outputs = _run_cell(layer, tokens, axis, initial_carry, randomness)

    if reverse and (keep_order or seq_lengths is not None):
        outputs = _flip(outputs, axis)
        if not keep_order:  # Flax keeps the padding at the end.
            outputs = jax.tree.map(lambda y: flip_sequences(y, seq_lengths, axis, False), outputs)
    if time_major:
        outputs = jax.tree.map(lambda y: jnp.moveaxis(y, axis, 0), outputs)
    return (carry, outputs) if return_carry else outputs


def _run_cell(
    layer: Any, tokens: Tokens, axis: int, initial_carry: Carry | None, randomness: Any
) -> tuple[Carry, Any]:
    """The tokens are in the order to read them, with time on `axis`."""
    cell, (inputs, sides, reset, mask) = layer.cell, tokens
    fresh = layer._fresh_carry((*inputs.shape[:axis], *inputs.shape[axis + 1 :]), randomness)
    carry = fresh if initial_carry is None else initial_carry
    if isinstance(cell, layer._SCANNING_CELL) and keeps_scan(type(cell)):
        return cell.scan(carry, inputs, reset=reset, mask=mask, **sides)
    arguments.check_carry(carry, fresh, inputs.shape)
    return layer._step_through(carry, fresh, tokens, axis)


def run_bidirectional(
    layer: Any,
    tokens: Tokens,
    initial_carry: tuple[Carry, Carry] | None,
    randomness: list[dict[str, Any]],
    seq_lengths: Array | None,
    **overrides: bool | None,
) -> Any:
    """`Bidirectional.__call__`. `randomness` holds a keyword for each direction's `RNN`."""
    return_carry, time_major = _settings(layer, overrides, "return_carry", "time_major")
    # Only those that are given, so that Flax's own RNN can serve too.
    extras = given(reset=tokens.reset, mask=tokens.mask) | tokens.sides
    (forward_carry, forward), (backward_carry, backward) = (
        rnn(
            tokens.inputs,
            initial_carry=None if initial_carry is None else initial_carry[index],
            seq_lengths=seq_lengths,
            return_carry=True,
            time_major=time_major,
            reverse=index == 1,
            keep_order=True,
            **randomness[index],
            **extras,
        )
        for index, rnn in enumerate((layer.forward_rnn, layer.backward_rnn))
    )
    outputs = jax.tree.map(layer.merge_fn, forward, backward)
    return ((forward_carry, backward_carry), outputs) if return_carry else outputs


def flagged_step(
    cell: Callable[..., tuple[Carry, Any]], fresh: Carry, carry: Carry, token: Tokens
) -> tuple[Carry, Any]:
    """One step of a cell that knows nothing of resets and masks."""

    def choose(flags: Array, if_true: Carry, if_false: Carry) -> Carry:
        return jax.tree.map(lambda a, b: arguments.select(flags, a, b), if_true, if_false)

    start = carry if token.reset is None else choose(token.reset, fresh, carry)
    x, sides = arguments.zero_padding(token.mask, (token.inputs, token.sides))
    new_carry, y = cell(start, x, **sides)
    # In bfloat16, Flax's plain cell returns a narrower carry than it takes.
    new_carry = jax.tree.map(lambda new, old: new.astype(old.dtype), new_carry, carry)
    if token.mask is None:
        return new_carry, y
    return choose(token.mask, new_carry, carry), arguments.zero_padding(token.mask, y)


def given(**keywords: Any) -> dict[str, Any]:
    """Those that aren't None, so that a callee need not know of the others."""
    return {name: value for name, value in keywords.items() if value is not None}


def _settings(layer: Any, overrides: dict[str, bool | None], *names: str) -> list[Any]:
    return [getattr(layer, name) if overrides[name] is None else overrides[name] for name in names]


def _flip(tree: Any, axis: int) -> Any:
    return jax.tree.map(lambda x: jnp.flip(x, axis), tree)


def _resets_backwards(reset: Array, mask: Array | None) -> Array:
    """From flags that are already flipped in time, the tokens that start a flipped segment.

    Those are the real tokens that come straight after a real token with a reset on it.
    """
    axis = reset.ndim - 1
    if mask is not None:
        # Carry each real token's flag across the padding, as the low bit of its position.
        position = lax.broadcasted_iota(jnp.int32, reset.shape, axis)
        tagged = jnp.where(mask, 2 * position + reset.astype(jnp.int32), 0)
        reset = lax.cummax(tagged, axis) % 2 == 1
    return jnp.concatenate([jnp.zeros_like(reset[..., :1]), reset[..., :-1]], axis)
