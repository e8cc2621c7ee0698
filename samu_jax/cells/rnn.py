"""Flax's `RNN` and `Bidirectional`, on the fast scans and with resets and masks."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.linen.recurrent import flip_sequences
from jax import Array, lax

from samu_jax.cells.base import Carry, scan_stands_for_step
from samu_jax.ops import arguments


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


class RNN(nn.RNN):
    """Runs a cell over a sequence, as `flax.linen.RNN` does, with the same parameter tree.

    This library's cells take the whole sequence in one scan. Any other, such as Flax's `GRUCell`,
    is stepped, and gets the same resets and masks. Unlike Flax's layer, this one outputs zeros
    on padding, and a sequence of length 0 keeps its first carry.

    >>> from samu_jax import SAMUCell
    >>> rnn, xs = RNN(SAMUCell(modes=8)), jnp.ones((2, 5, 3))
    >>> params = rnn.init(jax.random.key(0), xs)
    >>> rnn.apply(params, xs, seq_lengths=jnp.array([5, 3])).shape
    (2, 5, 16)
    """

    def __call__(
        self,
        inputs: Array,
        *,
        initial_carry: Carry | None = None,
        init_key: Array | None = None,
        seq_lengths: Array | None = None,
        return_carry: bool | None = None,
        time_major: bool | None = None,
        reverse: bool | None = None,
        keep_order: bool | None = None,
        reset: Array | None = None,
        mask: Array | None = None,
        selector: Array | None = None,
    ) -> Any:
        """Returns the outputs, or `(carry, outputs)` if `return_carry`.

        The arguments are `flax.linen.RNN`'s, and these three, laid out as `inputs` is:

        Args:
            reset: True on a segment's first token, in the order of `inputs`. With `reverse`, the
                same segments are each read from their last real token.
            mask: False on padding, anywhere in the sequence. It combines with `seq_lengths`.
            selector: What SAMU's controller reads in place of `inputs`.
        """
        return_carry = self.return_carry if return_carry is None else return_carry
        time_major = self.time_major if time_major is None else time_major
        reverse = self.reverse if reverse is None else reverse
        keep_order = self.keep_order if keep_order is None else keep_order

        inputs = jnp.asarray(inputs)
        arguments.check_axes("inputs", inputs, "time", *["features"] * self.cell.num_feature_axes)
        token_shape = inputs.shape[: inputs.ndim - self.cell.num_feature_axes]
        axis = len(token_shape) - 1  # Of time, from here on.
        reset, mask = arguments.token_flags(reset, mask, token_shape)
        if selector is not None:
            arguments.check_side_input("selector", selector, inputs.shape)
        tokens = inputs, selector, reset, mask
        if time_major:
            tokens = jax.tree.map(lambda x: jnp.moveaxis(x, 0, axis), tokens)
        inputs, selector, reset, mask = tokens
        batch, time = inputs.shape[:axis], inputs.shape[axis]

        if seq_lengths is not None:
            seq_lengths = jnp.asarray(seq_lengths)
            arguments.check_shape("seq_lengths", seq_lengths, batch, "(the batch axes of inputs)")
            seq_lengths = jnp.minimum(seq_lengths.astype(jnp.int32), time)
            inside = lax.broadcasted_iota(jnp.int32, (*batch, time), axis) < seq_lengths[..., None]
            mask = inside if mask is None else mask & inside
        if reverse:
            inputs, selector, reset, mask = _flip((inputs, selector, reset, mask), axis)
            reset = None if reset is None else _resets_backwards(reset, mask)

        key = jax.random.key(0) if init_key is None else init_key
        fresh = self.cell.initialize_carry(key, (*batch, *inputs.shape[axis + 1 :]))
        carry = fresh if initial_carry is None else initial_carry
        sides = {} if selector is None else {"selector": selector}
        if scan_stands_for_step(self.cell):
            carry, outputs = self.cell.scan(carry, inputs, reset=reset, mask=mask, **sides)
        else:
            arguments.check_carry(carry, fresh, inputs.shape)
            carry, outputs = self._step_through(carry, fresh, inputs, sides, reset, mask, axis)

        if reverse and (keep_order or seq_lengths is not None):
            outputs = _flip(outputs, axis)
            if not keep_order:  # Flax keeps the padding at the end.
                outputs = jax.tree.map(
                    lambda y: flip_sequences(y, seq_lengths, axis, False), outputs
                )
        if time_major:
            outputs = jax.tree.map(lambda y: jnp.moveaxis(y, axis, 0), outputs)
        return (carry, outputs) if return_carry else outputs

    def _step_through(
        self,
        carry: Carry,
        fresh: Carry,
        inputs: Array,
        sides: dict[str, Array],
        reset: Array | None,
        mask: Array | None,
        axis: int,
    ) -> tuple[Carry, Any]:
        def choose(flags: Array, if_true: Carry, if_false: Carry) -> Carry:
            return jax.tree.map(lambda a, b: arguments.select(flags, a, b), if_true, if_false)

        def step(cell: nn.RNNCellBase, carry: Carry, token: tuple) -> tuple[Carry, Any]:
            x, sides, reset, mask = token
            start = carry if reset is None else choose(reset, fresh, carry)
            x, sides = arguments.zero_padding(mask, (x, sides))
            new_carry, y = cell(start, x, **sides)
            if mask is None:
                return new_carry, y
            return choose(mask, new_carry, carry), arguments.zero_padding(mask, y)

        scan = nn.scan(
            step,
            in_axes=axis,
            out_axes=axis,
            unroll=self.unroll,
            variable_axes=self.variable_axes,
            variable_broadcast=self.variable_broadcast,
            variable_carry=self.variable_carry,
            split_rngs=self.split_rngs,
        )
        return scan(self.cell, carry, (inputs, sides, reset, mask))


def _flip(tree: Any, axis: int) -> Any:
    return jax.tree.map(lambda x: jnp.flip(x, axis), tree)


class Bidirectional(nn.Bidirectional):
    """Runs two `RNN`s in opposite directions and merges their outputs, as Flax's layer does.

    It also takes `RNN`'s `reset`, `mask` and `selector`. Neither direction sees across a reset.
    """

    def __call__(
        self,
        inputs: Array,
        *,
        initial_carry: Carry | None = None,
        init_key: Array | None = None,
        seq_lengths: Array | None = None,
        return_carry: bool | None = None,
        time_major: bool | None = None,
        reverse: bool | None = None,
        keep_order: bool | None = None,
        reset: Array | None = None,
        mask: Array | None = None,
        selector: Array | None = None,
    ) -> Any:
        """Returns the merged outputs, or `((forward carry, backward carry), outputs)`.

        As in Flax, `reverse` and `keep_order` are accepted and have no effect.
        """
        return_carry = self.return_carry if return_carry is None else return_carry
        time_major = self.time_major if time_major is None else time_major
        carries = (None, None) if initial_carry is None else initial_carry
        keys = (None, None) if init_key is None else jax.random.split(init_key)
        # Only those given, so that Flax's own RNN can serve as a direction.
        extras = dict(reset=reset, mask=mask, selector=selector)
        extras = {name: value for name, value in extras.items() if value is not None}

        (forward_carry, forward), (backward_carry, backward) = (
            rnn(
                inputs,
                initial_carry=carry,
                init_key=key,
                seq_lengths=seq_lengths,
                return_carry=True,
                time_major=time_major,
                reverse=backwards,
                keep_order=True,
                **extras,
            )
            for rnn, carry, key, backwards in zip(
                (self.forward_rnn, self.backward_rnn), carries, keys, (False, True), strict=True
            )
        )
        outputs = jax.tree.map(self.merge_fn, forward, backward)
        return ((forward_carry, backward_carry), outputs) if return_carry else outputs
