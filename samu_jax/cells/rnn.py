"""Flax's `RNN` and `Bidirectional`, on the fast scans and with resets and masks."""

from typing import Any

import flax.linen as nn
import jax
from jax import Array

from samu_jax.cells.base import Carry, ScanningCell
from samu_jax.cells.sequences import Tokens, flagged_step, given, run_bidirectional, run_rnn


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

    _SCANNING_CELL = ScanningCell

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
        return run_rnn(
            self,
            Tokens(inputs, given(selector=selector), reset, mask),
            initial_carry,
            init_key,
            seq_lengths,
            return_carry=return_carry,
            time_major=time_major,
            reverse=reverse,
            keep_order=keep_order,
        )

    @nn.nowrap
    def _fresh_carry(self, input_shape: tuple[int, ...], key: Array | None) -> Carry:
        return self.cell.initialize_carry(jax.random.key(0) if key is None else key, input_shape)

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
        keys = (None, None) if init_key is None else jax.random.split(init_key)
        return run_bidirectional(
            self,
            Tokens(inputs, given(selector=selector), reset, mask),
            initial_carry,
            [{"init_key": key} for key in keys],
            seq_lengths,
            return_carry=return_carry,
            time_major=time_major,
        )
