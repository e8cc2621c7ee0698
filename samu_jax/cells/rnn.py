"""Flax's `RNN` and `Bidirectional`, on the fast scans and with resets and masks."""

from typing import Any

import flax.linen as nn
import jax
from jax import Array

from samu_jax.cells.base import Carry, ScanningCell, keeps_scan
from samu_jax.cells.sequences import Tokens, flagged_step, given, run_over_time, step_shape
from samu_jax.ops import arguments


class RNN(nn.RNN):
    """Runs a cell over a sequence, as `flax.linen.RNN` does, with the same parameter tree.

    This library's cells take the whole sequence in one scan. Any other, such as Flax's `GRUCell`,
    is stepped, and gets the same resets and masks. Unlike Flax's layer, this one outputs zeros
    on padding, and a sequence of length 0 keeps its first carry.

    >>> import jax.numpy as jnp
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

        def scan(tokens: Tokens, axis: int) -> tuple[Carry, Any]:
            key = jax.random.key(0) if init_key is None else init_key
            fresh = self.cell.initialize_carry(key, step_shape(tokens, axis))
            carry = fresh if initial_carry is None else initial_carry
            if isinstance(self.cell, ScanningCell) and keeps_scan(type(self.cell)):
                inputs, sides, reset, mask = tokens
                return self.cell.scan(carry, inputs, reset=reset, mask=mask, **sides)
            arguments.check_carry(carry, fresh, tokens.inputs.shape)
            return self._step_through(carry, fresh, tokens, axis)

        carry, outputs = run_over_time(
            scan,
            Tokens(inputs, given(selector=selector), reset, mask),
            self.cell.num_feature_axes,
            seq_lengths,
            self.time_major if time_major is None else time_major,
            self.reverse if reverse is None else reverse,
            self.keep_order if keep_order is None else keep_order,
        )
        return_carry = self.return_carry if return_carry is None else return_carry
        return (carry, outputs) if return_carry else outputs

    def _step_through(self, carry: Carry, fresh: Carry, tokens: Tokens, axis: int) -> Any:
        def step(cell: nn.RNNCellBase, carry: Carry, token: Tokens) -> tuple[Carry, Any]:
            return flagged_step(cell, fresh, carry, token)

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
        return scan(self.cell, carry, tokens)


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
        extras = given(reset=reset, mask=mask, selector=selector)  # Flax's own RNN can serve too.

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
